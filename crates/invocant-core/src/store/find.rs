//! Finding sessions: a user's chats, those that wait for an answer, and those to recover.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use invocant_context::Metrics;
use serde_json::Value;

use super::names::{ids_with_prefix, starting_with};
use super::session::Session;
use crate::error::{StoreError, StoreErrorKind};
use crate::log::SessionStatus;

/// The last microsecond of the year 9999, which every database can hold.
const LATEST_MICROSECOND: u64 = 253_402_300_799_999_999;

/// Which sessions [`HistoryStore::find`](super::HistoryStore::find) gives, and in which order.
///
/// A session is there from its first message until it is deleted, also if it is rewound to nothing.
#[derive(Clone, Copy, Debug)]
pub struct FindSessions<'a> {
    limit: usize,
    ids: Ids<'a>,
    status: Option<SessionStatus>,
    is_abandoned_only: bool,
    is_recoverable_only: bool,
    is_newest_first: bool,
    after: Option<&'a SessionCursor>,
}

#[derive(Clone, Copy, Debug)]
enum Ids<'a> {
    All,
    One(&'a str),
    WithPrefix(&'a str),
}

impl<'a> FindSessions<'a> {
    /// The first `limit` sessions, in the byte order of their ids.
    pub fn new(limit: usize) -> Self {
        Self {
            limit,
            ids: Ids::All,
            status: None,
            is_abandoned_only: false,
            is_recoverable_only: false,
            is_newest_first: false,
            after: None,
        }
    }

    /// That session alone, if it is there.
    pub fn one(session: Session<'a>) -> Self {
        Self { ids: Ids::One(session.id()), ..Self::new(1) }
    }

    /// Only the sessions whose id starts with `prefix`. No character in it is a wildcard.
    ///
    /// It must end with a separator: an ASCII character that is no letter or digit, as in `1/`.
    /// Otherwise the search fails with `InvalidInput`, since `1` would also find `12/a`.
    #[must_use]
    pub fn with_prefix(self, prefix: &'a str) -> Self {
        Self { ids: Ids::WithPrefix(prefix), ..self }
    }

    /// Only the sessions with this status. Those that wait for an answer are `Suspended`.
    #[must_use]
    pub fn with_status(self, status: SessionStatus) -> Self {
        Self { status: Some(status), is_abandoned_only: false, is_recoverable_only: false, ..self }
    }

    /// Only the [abandoned](SessionInfo::is_abandoned) sessions.
    #[must_use]
    pub fn abandoned(self) -> Self {
        Self {
            status: Some(SessionStatus::Running),
            is_abandoned_only: true,
            is_recoverable_only: false,
            ..self
        }
    }

    /// Only the sessions that [`keep_recovering`](crate::Runtime::keep_recovering) goes on with. Nobody
    /// holds them and no engine owns them. They are running and [were not dropped](SessionInfo::was_dropped),
    /// or are suspended with an item in their [inbox](super::inbox) that [wakes](super::inbox::Post::wakes) them.
    #[must_use]
    pub fn recoverable(self) -> Self {
        Self { status: None, is_abandoned_only: true, is_recoverable_only: true, ..self }
    }

    /// Orders by the time of the last update and then by id, both falling.
    ///
    /// With a prefix, each page takes a pass over all sessions that have it.
    #[must_use]
    pub fn newest_first(self) -> Self {
        Self { is_newest_first: true, ..self }
    }

    /// Starts after the last session of the page before, wherever that session has gone since.
    #[must_use]
    pub fn with_after(self, cursor: &'a SessionCursor) -> Self {
        Self { after: Some(cursor), ..self }
    }

    /// The most sessions to return.
    pub fn limit(&self) -> usize {
        self.limit
    }

    /// The range that an id's bytes must be in. Its end need not be UTF-8.
    ///
    /// # Errors
    ///
    /// `InvalidInput` for a [prefix](Self::with_prefix) that does not end with a separator.
    pub fn id_range(&self) -> Result<Range<Vec<u8>>, StoreError> {
        match self.ids {
            Ids::All => Ok(starting_with("")),
            Ids::One(id) => Ok(id.into()..[id.as_bytes(), &[0]].concat()),
            Ids::WithPrefix(prefix) => ids_with_prefix(prefix),
        }
    }

    /// The status that a session must have.
    pub fn status(&self) -> Option<SessionStatus> {
        self.status
    }

    /// Whether a session must also have no holder and no [engine](SessionInfo::engine).
    pub fn is_abandoned_only(&self) -> bool {
        self.is_abandoned_only
    }

    /// Whether a session must be [recoverable](Self::recoverable).
    pub fn is_recoverable_only(&self) -> bool {
        self.is_recoverable_only
    }

    /// Whether the order is that of [`newest_first`](Self::newest_first).
    pub fn is_newest_first(&self) -> bool {
        self.is_newest_first
    }

    /// The place in that order to start after.
    pub fn after(&self) -> Option<&'a SessionCursor> {
        self.after
    }
}

/// What a store knows of a session without reading its log.
#[derive(Clone, PartialEq)]
pub struct SessionInfo {
    id: String,
    messages: u64,
    updated_at: SystemTime,
    created_at: Option<SystemTime>,
    status: SessionStatus,
    is_held: bool,
    engine: Option<String>,
    was_dropped: bool,
    is_damaged: bool,
    metadata: Value,
    metrics: Metrics,
}

impl SessionInfo {
    /// An idle session, as a store returns it. `updated_at` is in whole microseconds.
    pub fn new(id: impl Into<String>, messages: u64, updated_at: SystemTime) -> Self {
        Self {
            id: id.into(),
            messages,
            updated_at,
            created_at: None,
            status: SessionStatus::Idle,
            is_held: false,
            engine: None,
            was_dropped: false,
            is_damaged: false,
            metadata: Value::Null,
            metrics: Metrics::default(),
        }
    }

    /// Sets when the session was created, if that is known.
    #[must_use]
    pub fn with_created_at(self, created_at: Option<SystemTime>) -> Self {
        Self { created_at, ..self }
    }

    /// Sets the status, and whether a live process holds the session.
    #[must_use]
    pub fn with_status(self, status: SessionStatus, is_held: bool) -> Self {
        Self { status, is_held, ..self }
    }

    /// Sets the [engine](super::Entry::engine) of the last call, if that has not ended.
    #[must_use]
    pub fn with_engine(self, engine: Option<String>) -> Self {
        Self { engine, ..self }
    }

    /// Sets whether a holder was [dropped](super::SessionHold::note_dropped) since the last append.
    #[must_use]
    pub fn with_was_dropped(self, was_dropped: bool) -> Self {
        Self { was_dropped, ..self }
    }

    /// Sets whether the store could not read the status or the metadata.
    #[must_use]
    pub fn with_is_damaged(self, is_damaged: bool) -> Self {
        Self { is_damaged, ..self }
    }

    /// Sets the metadata.
    #[must_use]
    pub fn with_metadata(self, metadata: Value) -> Self {
        Self { metadata, ..self }
    }

    /// Sets the sum of what its appends [said was used](super::AppendLog::used).
    #[must_use]
    pub fn with_metrics(self, metrics: Metrics) -> Self {
        Self { metrics, ..self }
    }

    /// The session's id.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// How many messages it has, without those that were taken back.
    pub fn message_count(&self) -> u64 {
        self.messages
    }

    /// What its calls and their children had used, and what that cost, at its last saved step.
    ///
    /// No edit or rewind lowers it. A fork starts from zero, and so does a session of stored format 1 or 2.
    pub fn metrics(&self) -> Metrics {
        self.metrics
    }

    /// When it was created. Stored format 1 did not keep that.
    pub fn created_at(&self) -> Option<SystemTime> {
        self.created_at
    }

    /// When it was last created, appended to or rewound.
    pub fn updated_at(&self) -> SystemTime {
        self.updated_at
    }

    /// Where its last call stands.
    pub fn status(&self) -> SessionStatus {
        self.status
    }

    /// Whether its last call is running, but nobody holds it and no [engine](Self::engine) owns it:
    /// the call's process died or shut down, or its future was [dropped](Self::was_dropped).
    pub fn is_abandoned(&self) -> bool {
        self.status == SessionStatus::Running && !self.is_held && self.engine.is_none()
    }

    /// The engine, such as Temporal, that owns its last call, until that call ends.
    pub fn engine(&self) -> Option<&str> {
        self.engine.as_deref()
    }

    /// Whether its last call is unfinished because the caller dropped its future, and so meant to
    /// stop it. The next append clears this.
    pub fn was_dropped(&self) -> bool {
        self.was_dropped && self.status == SessionStatus::Running
    }

    /// What the application [set](super::HistoryStore::set_metadata), or `Null`.
    pub fn metadata(&self) -> &Value {
        &self.metadata
    }

    /// Whether another program has made its status or its metadata unreadable. It then shows as
    /// idle, or with no metadata, until a call or [`set_metadata`](super::HistoryStore::set_metadata) sets that anew.
    pub fn is_damaged(&self) -> bool {
        self.is_damaged
    }

    /// Where the next page starts, if this session is the last of one.
    pub fn cursor(&self) -> SessionCursor {
        let time = self.updated_at.duration_since(UNIX_EPOCH).unwrap_or_default();
        let microseconds = time.as_micros().min(LATEST_MICROSECOND.into()) as u64;
        SessionCursor { microseconds, id: self.id.clone() }
    }
}

/// Leaves out the metadata, which often tells what the conversation is about.
impl fmt::Debug for SessionInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SessionInfo")
            .field("id", &self.id)
            .field("messages", &self.messages)
            .field("updated_at", &self.updated_at)
            .field("status", &self.status)
            .finish_non_exhaustive()
    }
}

/// A place in a list of sessions. To hand one to a client and get it back, use `to_string` and
/// `parse`. That text shows the session's id, and no change to it reaches outside a prefix.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SessionCursor {
    microseconds: u64,
    id: String,
}

impl SessionCursor {
    /// The id of the session that it was taken from.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// When that session had last been updated.
    pub fn updated_at(&self) -> SystemTime {
        UNIX_EPOCH + Duration::from_micros(self.microseconds)
    }
}

impl fmt::Display for SessionCursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.microseconds, self.id)
    }
}

impl FromStr for SessionCursor {
    type Err = StoreError;

    fn from_str(text: &str) -> Result<Self, StoreError> {
        match text.split_once(':').map(|(time, id)| (time.parse(), id)) {
            Some((Ok(microseconds @ ..=LATEST_MICROSECOND), id)) => {
                Ok(Self { microseconds, id: id.to_owned() })
            }
            _ => Err(StoreError::new(
                StoreErrorKind::InvalidInput,
                "that is not a session cursor: take one from SessionInfo::cursor",
            )),
        }
    }
}

impl SessionStatus {
    /// `idle`, `running` or `suspended`, as the shipped databases store it. `parse` reads it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Idle => "idle",
            Self::Running => "running",
            Self::Suspended => "suspended",
        }
    }
}

impl FromStr for SessionStatus {
    type Err = StoreError;

    fn from_str(text: &str) -> Result<Self, StoreError> {
        let known = [Self::Idle, Self::Running, Self::Suspended];
        known.into_iter().find(|status| status.as_str() == text).ok_or_else(|| {
            let message = "a session's status is not one of idle, running and suspended";
            StoreError::new(StoreErrorKind::Damaged, message)
        })
    }
}
