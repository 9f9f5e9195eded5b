use std::ops::Range;

use invocant_core::Message;
use invocant_core::store::{
    Abilities, ChatStore, DeleteIdle, DeleteSessions, Entry, FindSessions, Fork, HistoryStore,
    KeyIndex, ListSessions, Log, MemoryScope, ReadEntries, ReadLog, ReadMessages, Restore, Rewind,
    Session, SessionHold, SessionInfo, SetMetadata, StoreFuture, StoredMessage,
};
use invocant_sql::Change;

use crate::error::{Result, check_key};
use crate::store::PostgresStore;
use crate::{duties, edit, find, fork, keys, read};

impl HistoryStore for PostgresStore {
    fn hold<'a>(&'a self, session: Session<'a>) -> StoreFuture<'a, Box<dyn SessionHold>> {
        Box::pin(async move {
            session.check_id()?;
            Ok(Box::new(self.holder.hold(session).await?) as _)
        })
    }

    fn read_log<'a>(&'a self, read: ReadLog<'a>) -> StoreFuture<'a, Log> {
        Box::pin(read::log(&self.database, &self.usual_read, read))
    }

    fn abilities(&self) -> Abilities<'_> {
        Abilities::none()
            .shared()
            .with_chats(self)
            .with_key_index(self)
            .with_files(self)
            .with_inbox(self)
            .with_accounts(&self.ledger)
    }
}

impl KeyIndex for PostgresStore {
    fn look_up_key<'a>(&'a self, session: Session<'a>, key: &'a str) -> StoreFuture<'a, bool> {
        Box::pin(keys::look_up(&self.database, session, key))
    }
}

impl ChatStore for PostgresStore {
    fn list_sessions<'a>(&'a self, page: ListSessions<'a>) -> StoreFuture<'a, Vec<String>> {
        Box::pin(find::list(&self.database, page))
    }

    fn delete_session<'a>(&'a self, session: Session<'a>) -> StoreFuture<'a, ()> {
        self.change(Change::inbox(session.id()), async move {
            check_key(session.id())?;
            let scope = MemoryScope::session(session.id());
            edit::delete(&self.database, only(session.id()), only(scope.as_str())).await.map(drop)
        })
    }

    fn find_sessions<'a>(&'a self, find: FindSessions<'a>) -> StoreFuture<'a, Vec<SessionInfo>> {
        Box::pin(find::find(&self.database, find))
    }

    fn read_page<'a>(&'a self, page: ReadMessages<'a>) -> StoreFuture<'a, Vec<StoredMessage>> {
        Box::pin(read::page(&self.database, page))
    }

    fn read_entry_page<'a>(&'a self, page: ReadEntries<'a>) -> StoreFuture<'a, Vec<(u64, Entry)>> {
        Box::pin(read::entry_page(&self.database, page))
    }

    fn write_metadata<'a>(&'a self, set: SetMetadata<'a>) -> StoreFuture<'a, ()> {
        let write = edit::set_metadata(&self.database, set);
        match set.may_create() {
            true => self.change(Change::log(set.session().id()), write),
            false => Box::pin(write),
        }
    }

    fn rewind_session<'a>(&'a self, rewind: Rewind<'a>) -> StoreFuture<'a, ()> {
        self.change(Change::log(rewind.session().id()), edit::rewind(&self.database, rewind))
    }

    fn undo_turn<'a>(&'a self, session: Session<'a>) -> StoreFuture<'a, Option<Message>> {
        self.change(Change::log(session.id()), edit::undo(&self.database, self, session))
    }

    fn fork_session<'a>(&'a self, fork: Fork<'a>) -> StoreFuture<'a, ()> {
        self.change(Change::log(fork.target().id()), fork::fork(&self.database, fork))
    }

    fn delete_idle_sessions<'a>(&'a self, idle: DeleteIdle<'a>) -> StoreFuture<'a, u64> {
        self.change(Change::Any, duties::delete_idle(&self.database, idle))
    }

    fn restore_session<'a>(&'a self, restore: Restore<'a>) -> StoreFuture<'a, ()> {
        Box::pin(duties::restore(&self.database, restore))
    }

    fn delete_sessions<'a>(&'a self, delete: DeleteSessions<'a>) -> StoreFuture<'a, u64> {
        self.change(Change::Any, async move {
            let ids = delete.id_range()?;
            let delete = || edit::delete(&self.database, ids.clone(), delete.scope_range());
            // The first statement waits for a fork that is under way, and cannot see its copy.
            Ok(delete().await? + delete().await?)
        })
    }
}

impl PostgresStore {
    /// Runs `write`, and then hints at it to listeners.
    fn change<'a, T>(
        &'a self,
        change: Change,
        write: impl Future<Output = Result<T>> + Send + 'a,
    ) -> StoreFuture<'a, T> {
        Box::pin(async move { write.await.inspect(|_| self.hints.give(change)) })
    }
}

/// The range that has `key` and nothing else.
fn only(key: &str) -> Range<Vec<u8>> {
    key.into()..format!("{key}\0").into()
}
