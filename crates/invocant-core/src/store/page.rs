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
}

impl<'a> ReadMessages<'a> {
    /// The newest `limit` messages of `session`.
    pub fn last(session: Session<'a>, limit: usize) -> Self {
        Self { session, limit, is_forward: false, anchor: None }
    }

    /// The oldest `limit` messages of `session`.
    pub fn first(session: Session<'a>, limit: usize) -> Self {
        Self { session, limit, is_forward: true, anchor: None }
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

/// A message, with the id and the time that its store gave it.
#[derive(Clone, Debug, PartialEq)]
pub struct StoredMessage {
    id: u64,
    time: Option<SystemTime>,
    message: Message,
}

impl StoredMessage {
    /// A message as a store returns it.
    pub fn new(id: u64, time: Option<SystemTime>, message: Message) -> Self {
        Self { id, time, message }
    }

    /// Names the message in its session. Ids grow along a session, with gaps. One that was rewound
    /// is not used again, so a request from a stale page cannot hit another message.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// When it was stored. Stored format 1 did not keep that.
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
