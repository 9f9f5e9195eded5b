//! The arguments of the methods that a call uses.

use std::fmt;

use invocant_context::Metrics;

use super::names::check_name;
use crate::error::StoreError;
use crate::log::Entry;

/// Names a session to a [`HistoryStore`](super::HistoryStore).
#[derive(Clone, Copy)]
pub struct Session<'a> {
    id: &'a str,
    on_wait: Option<&'a (dyn Fn() + Sync)>,
}

impl<'a> Session<'a> {
    /// The session with this id.
    pub fn new(id: &'a str) -> Self {
        Self { id, on_wait: None }
    }

    /// Sets the function that [`report_wait`](Self::report_wait) calls, for a caller of
    /// [`hold`](super::HistoryStore::hold) that wants to know when it has to wait.
    #[must_use]
    pub fn with_on_wait(self, on_wait: &'a (dyn Fn() + Sync)) -> Self {
        Self { on_wait: Some(on_wait), ..self }
    }

    /// Its id.
    pub fn id(&self) -> &'a str {
        self.id
    }

    /// For stores: checks that something may be stored under this id, before a hold, a fork to it
    /// or the creation of its metadata. What is there already can still be read and deleted.
    ///
    /// # Errors
    ///
    /// `InvalidInput` for `""` and `"unknown"`, which all callers that have no id would share.
    pub fn check_id(&self) -> Result<(), StoreError> {
        check_name("session id", self.id)
    }

    /// Tells the caller of [`hold`](super::HistoryStore::hold) that it is in the queue behind
    /// another. A store calls this once at most, from that method's future.
    pub fn report_wait(&self) {
        if let Some(on_wait) = self.on_wait {
            on_wait();
        }
    }
}

impl fmt::Debug for Session<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session").field("id", &self.id).finish_non_exhaustive()
    }
}

/// Which log to read, and how much of it.
#[derive(Clone, Copy, Debug)]
pub struct ReadLog<'a> {
    session: Session<'a>,
    from_last_cut: bool,
    start: u64,
    children_from: u64,
}

impl<'a> ReadLog<'a> {
    /// The whole log of `session`.
    pub fn new(session: Session<'a>) -> Self {
        Self { session, from_last_cut: false, start: 0, children_from: 0 }
    }

    /// Lets the store skip what comes before the visible messages that the last visible cut
    /// [keeps](Entry::kept_messages). It then says so with [`Log::with_skipped`](super::Log::with_skipped).
    #[must_use]
    pub fn with_from_last_cut(self, from_last_cut: bool) -> Self {
        Self { from_last_cut, ..self }
    }

    /// Lets the store skip the entries before this position, for a reader that has them. It says so
    /// with [`Log::with_skipped`](super::Log::with_skipped), where the number of messages may be zero.
    #[must_use]
    pub fn with_start(self, start: u64) -> Self {
        Self { start, ..self }
    }

    /// Lets the store skip the [children's entries](Entry::is_of_child) before this position. It puts
    /// an [`Entry::skipped`] in the place of each run of them.
    #[must_use]
    pub fn with_children_from(self, children_from: u64) -> Self {
        Self { children_from, ..self }
    }

    /// The position of the first entry that is needed.
    pub fn start(&self) -> u64 {
        self.start
    }

    /// The position from which the children's entries are needed.
    pub fn children_from(&self) -> u64 {
        self.children_from
    }

    /// The session.
    pub fn session(&self) -> Session<'a> {
        self.session
    }

    /// Whether the store may skip the start of the log.
    pub fn is_from_last_cut(&self) -> bool {
        self.from_last_cut
    }
}

/// Entries to add to a session's log, all or none.
#[derive(Clone, Copy, Debug)]
pub struct AppendLog<'a> {
    position: u64,
    entries: &'a [Entry],
    used: Metrics,
}

impl<'a> AppendLog<'a> {
    /// Adds `entries` to a log that has `position` entries.
    pub fn new(position: u64, entries: &'a [Entry]) -> Self {
        Self { position, entries, used: Metrics::default() }
    }

    /// Sets what the call has used since its last append. A wrapper that makes its own append passes this on.
    #[must_use]
    pub fn with_used(self, used: Metrics) -> Self {
        Self { used, ..self }
    }

    /// What a [`ChatStore`](super::ChatStore) adds to the session's [metrics](super::SessionInfo::metrics)
    /// in the same step, unless there are no entries.
    pub fn used(&self) -> Metrics {
        self.used
    }

    /// The position of the first new entry, counted from 0.
    pub fn position(&self) -> u64 {
        self.position
    }

    /// The entries to add.
    pub fn entries(&self) -> &'a [Entry] {
        self.entries
    }
}

/// One page of session ids.
#[derive(Clone, Copy, Debug)]
pub struct ListSessions<'a> {
    limit: usize,
    after: Option<&'a str>,
}

impl<'a> ListSessions<'a> {
    /// The first `limit` ids.
    pub fn new(limit: usize) -> Self {
        Self { limit, after: None }
    }

    /// Starts after `id`, the last of the page before.
    #[must_use]
    pub fn with_after(self, id: &'a str) -> Self {
        Self { after: Some(id), ..self }
    }

    /// The most ids to return.
    pub fn limit(&self) -> usize {
        self.limit
    }

    /// The id to start after.
    pub fn after(&self) -> Option<&'a str> {
        self.after
    }
}
