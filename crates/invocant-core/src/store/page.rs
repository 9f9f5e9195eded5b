//! Reading a session a page at a time, to show it.

use std::time::SystemTime;

use super::session::Session;
use crate::message::Message;

/// Which messages [`HistoryStore::read_messages`](super::HistoryStore::read_messages) gives.
#[derive(Clone, Copy, Debug)]
pub struct ReadMessages<'a> {
    session: Session<'a>,
    limit: usize,
    is_forward: bool,
    anchor: Option<u64>,
    includes_hidden: bool,
    pub(super) loads_files: bool,
}

impl<'a> ReadMessages<'a> {
    /// The newest `limit` messages of `session`.
    pub fn last(session: Session<'a>, limit: usize) -> Self {
        Self {
            session,
            limit,
            is_forward: false,
            anchor: None,
            includes_hidden: false,
            loads_files: true,
        }
    }

    /// The oldest `limit` messages of `session`.
    pub fn first(session: Session<'a>, limit: usize) -> Self {
        Self { is_forward: true, ..Self::last(session, limit) }
    }

    /// Takes the messages just before the one with this [id](StoredMessage::id).
    #[must_use]
    pub fn with_before(self, id: u64) -> Self {
        Self { is_forward: false, anchor: Some(id), ..self }
    }

    /// Takes the messages just after the one with this [id](StoredMessage::id).
    #[must_use]
    pub fn with_after(self, id: u64) -> Self {
        Self { is_forward: true, anchor: Some(id), ..self }
    }

    /// Includes the messages that an edit or a regenerate took back. Each message then
    /// [says](StoredMessage::is_hidden) whether it is one of them.
    #[must_use]
    pub fn with_hidden(self) -> Self {
        Self { includes_hidden: true, ..self }
    }

    /// Does not load the files that the store keeps apart. Each still has its id, type and size.
    #[must_use]
    pub fn without_bytes(self) -> Self {
        Self { loads_files: false, ..self }
    }

    /// Whether the messages that were taken back count as any other.
    pub fn includes_hidden(&self) -> bool {
        self.includes_hidden
    }

    /// The session.
    pub fn session(&self) -> Session<'a> {
        self.session
    }

    /// The most messages to return.
    pub fn limit(&self) -> usize {
        self.limit
    }

    /// Whether the page is counted from its oldest message on, and not from its newest back.
    pub fn is_forward(&self) -> bool {
        self.is_forward
    }

    /// The id of the message to count from, which is not on the page. With none, the count starts
    /// at an end of the session.
    pub fn anchor(&self) -> Option<u64> {
        self.anchor
    }
}

/// Which entries [`HistoryStore::read_entries`](super::HistoryStore::read_entries) gives.
#[derive(Clone, Copy, Debug)]
pub struct ReadEntries<'a> {
    session: Session<'a>,
    limit: usize,
    before: u64,
}

impl<'a> ReadEntries<'a> {
    /// The newest `limit` entries of `session`.
    pub fn last(session: Session<'a>, limit: usize) -> Self {
        Self { session, limit, before: u64::MAX }
    }

    /// Takes the entries just before this position.
    #[must_use]
    pub fn with_before(self, position: u64) -> Self {
        Self { before: position, ..self }
    }

    /// The session.
    pub fn session(&self) -> Session<'a> {
        self.session
    }

    /// The most entries to return.
    pub fn limit(&self) -> usize {
        self.limit
    }

    /// The position that all of them come before.
    pub fn before(&self) -> u64 {
        self.before
    }
}

/// A message, with the id and the time that its store gave it.
#[derive(Clone, Debug, PartialEq)]
pub struct StoredMessage {
    id: u64,
    time: Option<SystemTime>,
    message: Message,
    is_hidden: bool,
}

impl StoredMessage {
    /// A message as a store returns it.
    pub fn new(id: u64, time: Option<SystemTime>, message: Message) -> Self {
        Self { id, time, message, is_hidden: false }
    }

    /// Sets whether it was taken back.
    #[must_use]
    pub fn with_is_hidden(self, is_hidden: bool) -> Self {
        Self { is_hidden, ..self }
    }

    /// Whether it was taken back. Only a page [with hidden messages](ReadMessages::with_hidden) has any.
    pub fn is_hidden(&self) -> bool {
        self.is_hidden
    }

    /// Names the message in its session. Ids grow along a session, with gaps. One that was erased
    /// names no other message later, even in a new session of the same name, so a request from a
    /// stale page cannot hit one.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// When it was appended, as the session's [`updated_at`](super::SessionInfo::updated_at) said
    /// then. Stored format 1 did not keep that.
    pub fn time(&self) -> Option<SystemTime> {
        self.time
    }

    /// The message.
    pub fn message(&self) -> &Message {
        &self.message
    }

    /// Takes the message out.
    pub fn into_message(self) -> Message {
        self.message
    }
}
