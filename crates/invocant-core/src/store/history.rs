use std::sync::Arc;

use super::{StoreError, StoreErrorKind, StoreFuture};
use crate::BoxFuture;
use crate::log::{Conversation, Entry, Log};
use crate::message::Message;

/// Keeps each session's messages. Give one to [`RuntimeBuilder::history`](crate::RuntimeBuilder::history).
///
/// A session id is any text, and two ids name one session only if they are equal. The futures may
/// be polled on any executor, inside a call that is already cancelled, and dropped at any point.
///
/// A store that has only the required methods keeps messages. To let calls suspend, survive a kill
/// and keep their summaries, it keeps the whole log: see [`read_log`](Self::read_log).
pub trait HistoryStore: Send + Sync + 'static {
    /// Waits until nobody holds the session, in any process, and takes it. A wait that is dropped
    /// leaves the session free.
    fn hold<'a>(&'a self, session: Session<'a>) -> StoreFuture<'a, Box<dyn SessionHold>>;

    /// The session's messages as they were appended, or none. It does not wait for a holder.
    fn read<'a>(&'a self, session: Session<'a>) -> StoreFuture<'a, Conversation>;

    /// The session's log as it was appended, or an empty one. It does not wait for a holder.
    ///
    /// A store that implements this also implements [`SessionHold::append_log`], and calls then use
    /// these two in place of [`read`](Self::read) and [`SessionHold::append`]. Those remain views
    /// of the same log. The default fails with [`Unsupported`](StoreErrorKind::Unsupported).
    fn read_log<'a>(&'a self, read: ReadLog<'a>) -> StoreFuture<'a, Log> {
        let _ = read;
        unsupported("HistoryStore::read_log")
    }

    /// The ids of the sessions that have messages, in byte order.
    fn list<'a>(&'a self, page: ListSessions<'a>) -> StoreFuture<'a, Vec<String>>;

    /// Deletes the session's messages, and the memories of that session in this store. It does not
    /// wait for a holder, whose next append fails with a conflict.
    fn delete<'a>(&'a self, session: Session<'a>) -> StoreFuture<'a, ()>;
}

/// The right to append to one session. Dropping it frees the session without blocking.
pub trait SessionHold: Send + Sync + 'static {
    /// Stores all of the messages or none, durably, at a cost that does not grow with the history.
    ///
    /// It fails with [`Conflict`](super::StoreErrorKind::Conflict) if the hold was lost or the
    /// session is not at the expected version.
    fn append<'a>(&'a self, append: Append<'a>) -> StoreFuture<'a, ()>;

    /// Like [`append`](Self::append), for entries of any kind. It fails with a conflict unless the
    /// log has as many entries as expected. The default fails with
    /// [`Unsupported`](StoreErrorKind::Unsupported).
    fn append_log<'a>(&'a self, append: AppendLog<'a>) -> StoreFuture<'a, ()> {
        let _ = append;
        unsupported("SessionHold::append_log")
    }

    /// Frees the session and waits for that, so that the process can exit right after a call. The
    /// hold is dropped next.
    fn release(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {})
    }
}

fn unsupported<'a, T>(method: &'static str) -> StoreFuture<'a, T> {
    Box::pin(async move {
        let message = format!("this store does not implement {method}");
        Err(StoreError::new(StoreErrorKind::Unsupported, message))
    })
}

impl<S: HistoryStore + ?Sized> HistoryStore for Arc<S> {
    fn hold<'a>(&'a self, session: Session<'a>) -> StoreFuture<'a, Box<dyn SessionHold>> {
        (**self).hold(session)
    }

    fn read<'a>(&'a self, session: Session<'a>) -> StoreFuture<'a, Conversation> {
        (**self).read(session)
    }

    fn read_log<'a>(&'a self, read: ReadLog<'a>) -> StoreFuture<'a, Log> {
        (**self).read_log(read)
    }

    fn list<'a>(&'a self, page: ListSessions<'a>) -> StoreFuture<'a, Vec<String>> {
        (**self).list(page)
    }

    fn delete<'a>(&'a self, session: Session<'a>) -> StoreFuture<'a, ()> {
        (**self).delete(session)
    }
}

/// Names a session to a [`HistoryStore`].
#[derive(Clone, Copy, Debug)]
pub struct Session<'a> {
    id: &'a str,
}

impl<'a> Session<'a> {
    /// The session with this id.
    pub fn new(id: &'a str) -> Self {
        Self { id }
    }

    /// Its id.
    pub fn id(&self) -> &'a str {
        self.id
    }
}

/// One step to add to a session.
#[derive(Clone, Copy, Debug)]
pub struct Append<'a> {
    expected_version: u64,
    messages: &'a [Message],
}

impl<'a> Append<'a> {
    /// Adds `messages` to a session that is at `expected_version`.
    pub fn new(expected_version: u64, messages: &'a [Message]) -> Self {
        Self { expected_version, messages }
    }

    /// A session's version is the number of its messages.
    pub fn expected_version(&self) -> u64 {
        self.expected_version
    }

    /// The messages to add.
    pub fn messages(&self) -> &'a [Message] {
        self.messages
    }
}

/// Which log to read, and how much of it.
#[derive(Clone, Copy, Debug)]
pub struct ReadLog<'a> {
    session: Session<'a>,
    from_last_cut: bool,
}

impl<'a> ReadLog<'a> {
    /// The whole log of `session`.
    pub fn new(session: Session<'a>) -> Self {
        Self { session, from_last_cut: false }
    }

    /// Lets the store skip what comes before the messages that the last cut
    /// [keeps](Entry::kept_messages). It then says so with [`Log::with_skipped`].
    #[must_use]
    pub fn with_from_last_cut(self, from_last_cut: bool) -> Self {
        Self { from_last_cut, ..self }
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
}

impl<'a> AppendLog<'a> {
    /// Adds `entries` to a log that has `position` entries.
    pub fn new(position: u64, entries: &'a [Entry]) -> Self {
        Self { position, entries }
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
