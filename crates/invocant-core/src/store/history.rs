use std::sync::Arc;

use super::StoreFuture;
use super::edit::{DeleteSessions, Fork, Rewind, SetMetadata};
use super::find::{FindSessions, SessionInfo};
use super::page::{ReadMessages, StoredMessage};
use super::session::{AppendLog, ListSessions, ReadLog, Session};
use crate::BoxFuture;
use crate::error::{StoreError, StoreErrorKind};
use crate::log::{Conversation, Log};
use crate::message::Message;

/// How many messages [`HistoryStore::undo`] reads at a time.
const UNDO_PAGE: usize = 50;

/// Keeps each session's [`Log`]. Give one to [`RuntimeBuilder::history`](crate::RuntimeBuilder::history).
///
/// A session id is any text that passes [`Session::check_id`], and two ids name one session only if
/// they are equal. The futures may be polled on any executor, inside a call that is already
/// cancelled, and dropped at any point.
///
/// Calls use [`hold`](Self::hold) and [`read_log`](Self::read_log). The methods from
/// [`find`](Self::find) on are for applications. Each of those fails with
/// [`Unsupported`](StoreErrorKind::Unsupported) until it is implemented.
///
/// Each method takes effect whole or not at all, and only `hold` waits for a running call.
pub trait HistoryStore: Send + Sync + 'static {
    /// Waits until nobody holds the session, in any process, and takes it. A wait that is dropped
    /// leaves the session free.
    ///
    /// Waiters are served in the order in which they came. The store tells them that they have to
    /// wait with [`Session::report_wait`], and fails them with a
    /// [`Conflict`](StoreErrorKind::Conflict) if the session is deleted meanwhile.
    fn hold<'a>(&'a self, session: Session<'a>) -> StoreFuture<'a, Box<dyn SessionHold>>;

    /// The session's log as it was appended, or an empty one. It does not wait for a holder.
    fn read_log<'a>(&'a self, read: ReadLog<'a>) -> StoreFuture<'a, Log>;

    /// Whether any entry of the session has this [key](super::Entry::key), even a hidden one. A call asks
    /// only if its read has skipped something.
    ///
    /// It may wrongly say `true`, which makes the call read the whole log. The default reads that to
    /// find out, so a store that skips should keep an index.
    fn has_key<'a>(&'a self, session: Session<'a>, key: &'a str) -> StoreFuture<'a, bool> {
        Box::pin(async move {
            let log = self.read_log(ReadLog::new(session)).await?;
            Ok(log.entries().iter().any(|entry| entry.key().as_deref() == Some(key)))
        })
    }

    /// The session's whole [log](Self::read_log) as a conversation. A store need not implement it.
    fn read<'a>(&'a self, session: Session<'a>) -> StoreFuture<'a, Conversation> {
        Box::pin(async move {
            let conversation = self.read_log(ReadLog::new(session)).await?.into_conversation();
            Ok(Conversation { is_copy_of_session: true, ..conversation })
        })
    }

    /// Whether the store keeps the [log](Self::read_log) where it outlives this process and others
    /// can read it. The default is `false`, so a wrapper around another store passes this on.
    fn is_shared(&self) -> bool {
        false
    }

    /// The ids of the sessions that have messages, in byte order.
    fn list<'a>(&'a self, page: ListSessions<'a>) -> StoreFuture<'a, Vec<String>>;

    /// Deletes the session's messages, and the memories of that session in this store. It does not
    /// wait for a holder, whose next append fails with a conflict.
    fn delete<'a>(&'a self, session: Session<'a>) -> StoreFuture<'a, ()>;

    /// One page of sessions, with their times, status and metadata.
    fn find<'a>(&'a self, find: FindSessions<'a>) -> StoreFuture<'a, Vec<SessionInfo>> {
        let _ = find;
        unsupported("HistoryStore::find")
    }

    /// One page of a session's messages, oldest first, with their ids and times.
    ///
    /// It fails with [`NotFound`](StoreErrorKind::NotFound) if the page is placed by a message that
    /// the session does not have, as after a rewind.
    fn read_messages<'a>(&'a self, page: ReadMessages<'a>) -> StoreFuture<'a, Vec<StoredMessage>> {
        let _ = page;
        unsupported("HistoryStore::read_messages")
    }

    /// Replaces the application's own data about a session, such as its title. That does not count
    /// as an update of the session, and does not disturb a running call.
    ///
    /// It fails with [`NotFound`](StoreErrorKind::NotFound) if there is no such session, unless it
    /// [may create one](SetMetadata::or_create).
    fn set_metadata<'a>(&'a self, set: SetMetadata<'a>) -> StoreFuture<'a, ()> {
        let _ = set;
        unsupported("HistoryStore::set_metadata")
    }

    /// Deletes a user's message or a reply, and all that came after it. The session is then idle,
    /// and a call that was running in it fails with a conflict at its next append.
    ///
    /// It fails with [`NotFound`](StoreErrorKind::NotFound) if the session has no such message, and
    /// with [`InvalidInput`](StoreErrorKind::InvalidInput) for a tool's result.
    fn rewind<'a>(&'a self, rewind: Rewind<'a>) -> StoreFuture<'a, ()> {
        let _ = rewind;
        unsupported("HistoryStore::rewind")
    }

    /// [Rewinds](Self::rewind) to before the last message that the user wrote, and gives that message.
    /// With no such message it changes nothing and gives `None`.
    ///
    /// It is made of [`read_messages`](Self::read_messages) and `rewind`, so a store need not
    /// implement it. A message that a call adds between the two is removed as well. If the future is
    /// dropped, the rewind may have happened, and a second undo would then remove one more turn.
    fn undo<'a>(&'a self, session: Session<'a>) -> StoreFuture<'a, Option<Message>> {
        let is_from_user = |stored: &&StoredMessage| {
            matches!(stored.message(), Message::User { is_from_loop: false, .. })
        };
        Box::pin(async move {
            let mut page = ReadMessages::last(session, UNDO_PAGE);
            loop {
                let messages = self.read_messages(page).await?;
                let Some(oldest) = messages.first() else { return Ok(None) };
                if let Some(last) = messages.iter().rfind(is_from_user) {
                    self.rewind(Rewind::new(session, last.id())).await?;
                    return Ok(Some(last.message().clone()));
                }
                page = page.with_before(oldest.id());
            }
        })
    }

    /// Copies the start of a session to another, with its ids and times, and with its metadata if
    /// the other has none. Memories are not copied. The copy is idle.
    ///
    /// It fails with [`Conflict`](StoreErrorKind::Conflict) if the other session has messages, with
    /// [`NotFound`](StoreErrorKind::NotFound) if there is nothing to copy from, and otherwise as
    /// [`rewind`](Self::rewind).
    fn fork<'a>(&'a self, fork: Fork<'a>) -> StoreFuture<'a, ()> {
        let _ = fork;
        unsupported("HistoryStore::fork")
    }

    /// [Deletes](Self::delete) every session whose id has a prefix, and says how many there were.
    fn delete_many<'a>(&'a self, delete: DeleteSessions<'a>) -> StoreFuture<'a, u64> {
        let _ = delete;
        unsupported("HistoryStore::delete_many")
    }
}

/// The right to append to one session. Dropping it frees the session without blocking.
pub trait SessionHold: Send + Sync + 'static {
    /// Stores all of the entries or none, durably, at a cost that does not grow with the history.
    /// To import messages, make an entry of each with [`Entry::from`](super::Entry).
    ///
    /// It fails with [`Conflict`](StoreErrorKind::Conflict) if the hold was lost, or the log does
    /// not have as many entries as expected.
    fn append_log<'a>(&'a self, append: AppendLog<'a>) -> StoreFuture<'a, ()>;

    /// Says that the caller has dropped its call, and so meant to stop it. The hold is dropped next,
    /// and a store that lists sessions marks this one as it frees it. It must not block.
    fn note_dropped(&self) {}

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

    fn has_key<'a>(&'a self, session: Session<'a>, key: &'a str) -> StoreFuture<'a, bool> {
        (**self).has_key(session, key)
    }

    fn is_shared(&self) -> bool {
        (**self).is_shared()
    }

    fn list<'a>(&'a self, page: ListSessions<'a>) -> StoreFuture<'a, Vec<String>> {
        (**self).list(page)
    }

    fn delete<'a>(&'a self, session: Session<'a>) -> StoreFuture<'a, ()> {
        (**self).delete(session)
    }

    fn find<'a>(&'a self, find: FindSessions<'a>) -> StoreFuture<'a, Vec<SessionInfo>> {
        (**self).find(find)
    }

    fn read_messages<'a>(&'a self, page: ReadMessages<'a>) -> StoreFuture<'a, Vec<StoredMessage>> {
        (**self).read_messages(page)
    }

    fn set_metadata<'a>(&'a self, set: SetMetadata<'a>) -> StoreFuture<'a, ()> {
        (**self).set_metadata(set)
    }

    fn rewind<'a>(&'a self, rewind: Rewind<'a>) -> StoreFuture<'a, ()> {
        (**self).rewind(rewind)
    }

    fn undo<'a>(&'a self, session: Session<'a>) -> StoreFuture<'a, Option<Message>> {
        (**self).undo(session)
    }

    fn fork<'a>(&'a self, fork: Fork<'a>) -> StoreFuture<'a, ()> {
        (**self).fork(fork)
    }

    fn delete_many<'a>(&'a self, delete: DeleteSessions<'a>) -> StoreFuture<'a, u64> {
        (**self).delete_many(delete)
    }
}
