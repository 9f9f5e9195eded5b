//! The ability to list, page and edit sessions.

use super::StoreFuture;
use super::duties::{DeleteIdle, Restore};
use super::edit::{DeleteSessions, Fork, Rewind, SetMetadata};
use super::find::{FindSessions, SessionInfo};
use super::page::{ReadEntries, ReadMessages, StoredMessage};
use super::session::{ListSessions, Session};
use crate::log::Entry;
use crate::message::Message;

/// What a chat product needs of a store: lists, pages and edits of sessions.
///
/// A store implements this and names it in its [`Abilities`](super::Abilities). Applications call
/// the methods of [`HistoryStore`](super::HistoryStore), whose docs say what each one here promises.
pub trait ChatStore: Send + Sync {
    /// Does [`list`](super::HistoryStore::list).
    fn list_sessions<'a>(&'a self, page: ListSessions<'a>) -> StoreFuture<'a, Vec<String>>;

    /// Does [`find`](super::HistoryStore::find).
    fn find_sessions<'a>(&'a self, find: FindSessions<'a>) -> StoreFuture<'a, Vec<SessionInfo>>;

    /// Does [`read_messages`](super::HistoryStore::read_messages).
    fn read_page<'a>(&'a self, page: ReadMessages<'a>) -> StoreFuture<'a, Vec<StoredMessage>>;

    /// Does [`read_entries`](super::HistoryStore::read_entries).
    fn read_entry_page<'a>(&'a self, page: ReadEntries<'a>) -> StoreFuture<'a, Vec<(u64, Entry)>>;

    /// Does [`set_metadata`](super::HistoryStore::set_metadata).
    fn write_metadata<'a>(&'a self, set: SetMetadata<'a>) -> StoreFuture<'a, ()>;

    /// Does [`rewind`](super::HistoryStore::rewind).
    fn rewind_session<'a>(&'a self, rewind: Rewind<'a>) -> StoreFuture<'a, ()>;

    /// Does [`undo`](super::HistoryStore::undo).
    fn undo_turn<'a>(&'a self, session: Session<'a>) -> StoreFuture<'a, Option<Message>>;

    /// Does [`fork`](super::HistoryStore::fork).
    fn fork_session<'a>(&'a self, fork: Fork<'a>) -> StoreFuture<'a, ()>;

    /// Does [`delete`](super::HistoryStore::delete).
    fn delete_session<'a>(&'a self, session: Session<'a>) -> StoreFuture<'a, ()>;

    /// Does [`delete_many`](super::HistoryStore::delete_many).
    fn delete_sessions<'a>(&'a self, delete: DeleteSessions<'a>) -> StoreFuture<'a, u64>;

    /// Does one step of [`delete_idle`](super::HistoryStore::delete_idle): it deletes up to
    /// [`DeleteIdle::BATCH`] of those sessions, and says how many.
    fn delete_idle_sessions<'a>(&'a self, idle: DeleteIdle<'a>) -> StoreFuture<'a, u64>;

    /// Gives a session that was just [imported](super::import) its earlier times. The import then no
    /// longer counts as a use of it.
    fn restore_session<'a>(&'a self, restore: Restore<'a>) -> StoreFuture<'a, ()>;
}
