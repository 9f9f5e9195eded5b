use std::future::ready;
use std::sync::Arc;

use super::StoreFuture;
use super::abilities::Abilities;
use super::chats::ChatStore;
use super::duties::DeleteIdle;
use super::edit::{DeleteSessions, Fork, Rewind, SetMetadata};
use super::files::{self, PutFile, StoredFile};
use super::find::{FindSessions, SessionInfo};
use super::page::{ReadEntries, ReadMessages, StoredMessage};
use super::session::{AppendLog, ListSessions, ReadLog, Session};
use crate::BoxFuture;
use crate::error::{StoreError, StoreErrorKind};
use crate::log::{Conversation, Entry, Log};
use crate::message::{Content, File, Message};

/// Keeps each session's [`Log`]. Give one to [`RuntimeBuilder::history`](crate::RuntimeBuilder::history).
///
/// A store implements [`hold`](Self::hold), [`read_log`](Self::read_log) and
/// [`abilities`](Self::abilities), and leaves the other methods as they are. Those from
/// [`list`](Self::list) on are for applications. They go to the [`ChatStore`] among the abilities,
/// and fail with [`Unsupported`](StoreErrorKind::Unsupported) if there is none.
///
/// A session id is any text that passes [`Session::check_id`], and two ids name one session only if
/// they are equal. A store may refuse an id of over 1,000 bytes, with
/// [`InvalidInput`](StoreErrorKind::InvalidInput). The futures may be polled on any executor, inside
/// a call that is already cancelled, and dropped at any point.
///
/// Each method takes effect whole or not at all, and only `hold` waits for a running call.
pub trait HistoryStore: Send + Sync + 'static {
    /// Waits until nobody holds the session, in any process, and takes it. A wait that is dropped
    /// leaves the session free.
    ///
    /// Waiters are served in the order in which they came, and the store tells them that they have
    /// to wait with [`Session::report_wait`].
    fn hold<'a>(&'a self, session: Session<'a>) -> StoreFuture<'a, Box<dyn SessionHold>>;

    /// The session's log as it was appended, with what was taken back, or an empty one. It does not
    /// wait for a holder, and loads no [files that are kept apart](super::FileStore).
    fn read_log<'a>(&'a self, read: ReadLog<'a>) -> StoreFuture<'a, Log>;

    /// What else the store can do. [`Abilities::none`] is enough for calls.
    ///
    /// A wrapper returns those of the store that it wraps. They then bypass the wrapper, so one that
    /// changes ids or entries implements them itself.
    fn abilities(&self) -> Abilities<'_>;

    /// The session's whole [log](Self::read_log) as a conversation, without what was taken back. Its
    /// files are loaded.
    fn read<'a>(&'a self, session: Session<'a>) -> StoreFuture<'a, Conversation> {
        Box::pin(async move {
            let conversation = self.read_log(ReadLog::new(session)).await?.into_conversation();
            files::load(self.abilities().files(), session, conversation.files()).await?;
            Ok(Conversation { is_copy_of_session: true, ..conversation })
        })
    }

    /// Whether any entry of the session has this [key](super::Entry::key), even a hidden one. A call
    /// asks only if its read has skipped something.
    ///
    /// It may wrongly say `true`, which makes the call read the whole log. With no
    /// [`KeyIndex`](super::KeyIndex) among the abilities, it reads that log to find out.
    fn has_key<'a>(&'a self, session: Session<'a>, key: &'a str) -> StoreFuture<'a, bool> {
        if let Some(index) = self.abilities().key_index() {
            return index.look_up_key(session, key);
        }
        Box::pin(async move {
            let log = self.read_log(ReadLog::new(session)).await?;
            Ok(log.entries().iter().any(|entry| entry.key().as_deref() == Some(key)))
        })
    }

    /// The ids of the sessions that have messages, in byte order.
    fn list<'a>(&'a self, page: ListSessions<'a>) -> StoreFuture<'a, Vec<String>> {
        with_chats(self.abilities(), |chats| chats.list_sessions(page))
    }

    /// One page of sessions, with their times, status and metadata.
    fn find<'a>(&'a self, find: FindSessions<'a>) -> StoreFuture<'a, Vec<SessionInfo>> {
        with_chats(self.abilities(), |chats| chats.find_sessions(find))
    }

    /// One page of a session's messages, oldest first, with their ids and times. Those that were
    /// [taken back](super::Entry::taken_back) are left out, unless the page
    /// [asks for them](ReadMessages::with_hidden).
    ///
    /// It fails with [`NotFound`](StoreErrorKind::NotFound) if the page is placed by a message that
    /// is left out, or that the session does not have, as after a rewind.
    fn read_messages<'a>(&'a self, page: ReadMessages<'a>) -> StoreFuture<'a, Vec<StoredMessage>> {
        Box::pin(async move {
            let messages = with_chats(self.abilities(), |chats| chats.read_page(page)).await?;
            let named =
                Vec::from_iter(messages.iter().flat_map(|it| it.message().content().files()));
            let store = self.abilities().files().filter(|_| page.loads_files);
            files::load(store, page.session(), named).await?;
            Ok(messages)
        })
    }

    /// One page of a session's entries, oldest first, each with its position in the log. Those that
    /// were taken back and those [of children](Entry::is_of_child) are left out, and no file is loaded.
    fn read_entries<'a>(&'a self, page: ReadEntries<'a>) -> StoreFuture<'a, Vec<(u64, Entry)>> {
        with_chats(self.abilities(), |chats| chats.read_entry_page(page))
    }

    /// Keeps a file with a session, which is created if it is not there, so that a later message can
    /// name it. It is stored once, however often it is uploaded. If no later message names it, it stays
    /// until the session is deleted.
    ///
    /// It fails with [`InvalidInput`](StoreErrorKind::InvalidInput) for a file that is not loaded or has
    /// more than 100 MiB, and with [`Unsupported`](StoreErrorKind::Unsupported) without a
    /// [`FileStore`](super::FileStore).
    fn upload<'a>(&'a self, session: Session<'a>, file: &'a File) -> StoreFuture<'a, ()> {
        Box::pin(async move {
            let store = files::required(self.abilities().files())?;
            let stored =
                Some(file).filter(|it| it.size() <= files::MAX_BYTES).and_then(StoredFile::of);
            let stored = stored.ok_or_else(|| {
                let message = "a file to upload must have its bytes, and at most 100 MiB of them";
                StoreError::new(StoreErrorKind::InvalidInput, message)
            })?;
            store.put_file(PutFile::new(session, file.id(), &stored)).await
        })
    }

    /// The session's file with this [id](File::id). It fails with [`NotFound`](StoreErrorKind::NotFound)
    /// if this session has none, whatever others have.
    fn read_file<'a>(&'a self, session: Session<'a>, id: &'a str) -> StoreFuture<'a, StoredFile> {
        Box::pin(async move {
            let store = files::required(self.abilities().files())?;
            store.get_file(session, id).await?.ok_or_else(files::no_file)
        })
    }

    /// Loads the files of `content`, and so of its clones. It fails as [`read_file`](Self::read_file) does.
    fn load_files<'a>(&'a self, session: Session<'a>, content: &'a Content) -> StoreFuture<'a, ()> {
        Box::pin(async move {
            let named = Vec::from_iter(content.files());
            files::load(self.abilities().files(), session, named).await?;
            content.files().all(File::is_loaded).then_some(()).ok_or_else(files::no_file)
        })
    }

    /// Replaces the application's own data about a session, such as its title. That does not count
    /// as an update of the session, and does not disturb a running call.
    ///
    /// It fails with [`NotFound`](StoreErrorKind::NotFound) if there is no such session, unless it
    /// [may create one](SetMetadata::or_create).
    fn set_metadata<'a>(&'a self, set: SetMetadata<'a>) -> StoreFuture<'a, ()> {
        with_chats(self.abilities(), |chats| chats.write_metadata(set))
    }

    /// Erases a user's message or a reply, and all that came after it. If the message is an edit, what
    /// it took back is erased too. The session is then idle, and each further append of its holder
    /// fails with a [`Conflict`](StoreErrorKind::Conflict).
    ///
    /// It fails with [`NotFound`](StoreErrorKind::NotFound) if there is no such visible message, and
    /// with [`InvalidInput`](StoreErrorKind::InvalidInput) for a tool's result.
    fn rewind<'a>(&'a self, rewind: Rewind<'a>) -> StoreFuture<'a, ()> {
        with_chats(self.abilities(), |chats| chats.rewind_session(rewind))
    }

    /// [Rewinds](Self::rewind) to before the last message that the user wrote, and gives that message.
    /// With no such message it changes nothing and gives `None`.
    ///
    /// Finding the message and erasing it are one step, so no later message of the user's is erased
    /// unseen, and two undos at once take one turn each.
    fn undo<'a>(&'a self, session: Session<'a>) -> StoreFuture<'a, Option<Message>> {
        with_chats(self.abilities(), |chats| chats.undo_turn(session))
    }

    /// Copies the start of a session to another, with its ids and times, and with its metadata if
    /// the other has none. Memories, and what was taken back, are not copied. The copy ends with its
    /// [`closing_entries`](Log::closing_entries) and is idle. A holder of the other session fares as
    /// after a rewind.
    ///
    /// It fails with [`Conflict`](StoreErrorKind::Conflict) if the other session has messages, with
    /// [`NotFound`](StoreErrorKind::NotFound) if there is nothing to copy from, and otherwise as
    /// [`rewind`](Self::rewind).
    fn fork<'a>(&'a self, fork: Fork<'a>) -> StoreFuture<'a, ()> {
        with_chats(self.abilities(), |chats| chats.fork_session(fork))
    }

    /// Deletes the session, and the memories of that session in this store. Its holder's next append
    /// fails with a [`Conflict`](StoreErrorKind::Conflict), and so does each wait for it.
    fn delete<'a>(&'a self, session: Session<'a>) -> StoreFuture<'a, ()> {
        with_chats(self.abilities(), |chats| chats.delete_session(session))
    }

    /// [Deletes](Self::delete) every session whose id has a prefix, and says how many there were.
    fn delete_many<'a>(&'a self, delete: DeleteSessions<'a>) -> StoreFuture<'a, u64> {
        with_chats(self.abilities(), |chats| chats.delete_sessions(delete))
    }

    /// [Deletes](Self::delete) the sessions that have been idle since a time, whatever their status, and
    /// says how many there were. It leaves those that a call holds or waits for, or that an engine owns.
    ///
    /// Each is checked and deleted in one step, so a user who comes back keeps all or starts anew. It
    /// takes a few sessions at a time, and those stay deleted if a later step fails.
    fn delete_idle<'a>(&'a self, idle: DeleteIdle<'a>) -> StoreFuture<'a, u64> {
        Box::pin(async move {
            let mut deleted = 0;
            loop {
                match with_chats(self.abilities(), |chats| chats.delete_idle_sessions(idle)).await?
                {
                    0 => return Ok(deleted),
                    more => deleted += more,
                }
            }
        })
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
    /// and a [`ChatStore`] [marks](SessionInfo::was_dropped) the session as it frees it. It must not
    /// block. A wrapper around a hold passes this on, as it does [`release`](Self::release).
    fn note_dropped(&self) {}

    /// Frees the session and waits for that, so that the process can exit right after a call. The
    /// hold is dropped next.
    fn release(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {})
    }
}

fn with_chats<'a, T: Send + 'a>(
    abilities: Abilities<'a>,
    work: impl FnOnce(&'a dyn ChatStore) -> StoreFuture<'a, T>,
) -> StoreFuture<'a, T> {
    abilities.chats().map(work).unwrap_or_else(|| {
        let message = "this store cannot list, page or edit sessions: implement ChatStore for it, \
                       and name that in HistoryStore::abilities";
        Box::pin(ready(Err(StoreError::new(StoreErrorKind::Unsupported, message))))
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

    fn abilities(&self) -> Abilities<'_> {
        (**self).abilities()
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

    fn read_entries<'a>(&'a self, page: ReadEntries<'a>) -> StoreFuture<'a, Vec<(u64, Entry)>> {
        (**self).read_entries(page)
    }

    fn upload<'a>(&'a self, session: Session<'a>, file: &'a File) -> StoreFuture<'a, ()> {
        (**self).upload(session, file)
    }

    fn read_file<'a>(&'a self, session: Session<'a>, id: &'a str) -> StoreFuture<'a, StoredFile> {
        (**self).read_file(session, id)
    }

    fn load_files<'a>(&'a self, session: Session<'a>, content: &'a Content) -> StoreFuture<'a, ()> {
        (**self).load_files(session, content)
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

    fn delete_idle<'a>(&'a self, idle: DeleteIdle<'a>) -> StoreFuture<'a, u64> {
        (**self).delete_idle(idle)
    }
}
