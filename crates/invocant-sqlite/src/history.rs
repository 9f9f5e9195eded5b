use invocant_core::Message;
use invocant_core::store::{
    Abilities, ChatStore, DeleteIdle, DeleteSessions, Entry, FindSessions, Fork, HistoryStore,
    KeyIndex, ListSessions, Log, ReadEntries, ReadLog, ReadMessages, Restore, Rewind, Session,
    SessionHold, SessionInfo, SetMetadata, StoreError, StoreFuture, StoredMessage,
};
use invocant_sql::{Change, integer, key_hash};

use crate::hold::Hold;
use crate::store::SqliteStore;
use crate::tables::read::{Part, Reading};
use crate::tables::{duties, edit, find, keys};

impl SqliteStore {
    async fn read_part(&self, session: Session<'_>, part: Part) -> Result<Reading, StoreError> {
        let mut reading = Reading::new(session.id(), part);
        while !reading.is_done() {
            reading = self.database.read(|connection| reading.next_slice(connection)).await?;
        }
        Ok(reading)
    }
}

impl HistoryStore for SqliteStore {
    fn hold<'a>(&'a self, session: Session<'a>) -> StoreFuture<'a, Box<dyn SessionHold>> {
        Box::pin(async move { Ok(Box::new(Hold::wait(&self.database, session).await?) as _) })
    }

    fn read_log<'a>(&'a self, read: ReadLog<'a>) -> StoreFuture<'a, Log> {
        Box::pin(async move {
            let log = self.read_part(read.session(), Part::log(read)).await?.into_log();
            log.map_err(|error| error.at(self.database.path()))
        })
    }

    fn abilities(&self) -> Abilities<'_> {
        Abilities::none()
            .shared()
            .with_chats(self)
            .with_key_index(self)
            .with_files(self)
            .with_inbox(self)
            .with_accounts(self)
    }
}

impl KeyIndex for SqliteStore {
    fn look_up_key<'a>(&'a self, session: Session<'a>, key: &'a str) -> StoreFuture<'a, bool> {
        let (id, hash) = (session.id().to_owned(), key_hash(key));
        Box::pin(async move {
            let look_up = move |connection: &_| keys::look_up(connection, &id, hash);
            if let Some(is_found) = self.database.read(look_up).await? {
                return Ok(is_found);
            }
            let keys = self.read_part(session, Part::log(ReadLog::new(session))).await?.into_keys();
            let is_found = keys.contains(hash);
            self.database.write(move |connection| keys.store(connection)).await?;
            Ok(is_found)
        })
    }
}

impl ChatStore for SqliteStore {
    fn list_sessions<'a>(&'a self, page: ListSessions<'a>) -> StoreFuture<'a, Vec<String>> {
        let (first, limit) =
            (page.after().map(|id| format!("{id}\0")).unwrap_or_default(), page.limit());
        Box::pin(self.database.read(move |connection| find::list(connection, &first, limit)))
    }

    fn delete_session<'a>(&'a self, session: Session<'a>) -> StoreFuture<'a, ()> {
        let id = session.id().to_owned();
        Box::pin(
            self.database
                .change(Change::inbox(&id), move |connection| edit::delete(connection, &id)),
        )
    }

    fn find_sessions<'a>(&'a self, find: FindSessions<'a>) -> StoreFuture<'a, Vec<SessionInfo>> {
        Box::pin(async move {
            let (search, locks) = (find::Search::new(find)?, self.database.lock_files().clone());
            self.database.read(move |connection| search.run(connection, &locks)).await
        })
    }

    fn read_page<'a>(&'a self, page: ReadMessages<'a>) -> StoreFuture<'a, Vec<StoredMessage>> {
        let part = Part::Page {
            from: page.anchor(),
            is_forward: page.is_forward(),
            limit: page.limit(),
            includes_hidden: page.includes_hidden(),
        };
        Box::pin(async move { Ok(self.read_part(page.session(), part).await?.into_messages()) })
    }

    fn read_entry_page<'a>(&'a self, page: ReadEntries<'a>) -> StoreFuture<'a, Vec<(u64, Entry)>> {
        let part = Part::Entries { before: integer(page.before()), limit: page.limit() };
        Box::pin(async move { Ok(self.read_part(page.session(), part).await?.into_entries()) })
    }

    fn write_metadata<'a>(&'a self, set: SetMetadata<'a>) -> StoreFuture<'a, ()> {
        Box::pin(async move {
            if set.may_create() {
                set.session().check_id()?;
            }
            let (id, json, may_create) =
                (set.session().id().to_owned(), set.json()?, set.may_create());
            let change = Change::log(&id);
            let set = move |connection: &_| {
                edit::set_metadata(connection, &id, json.as_deref(), may_create)
            };
            self.database.change(change, set).await
        })
    }

    fn rewind_session<'a>(&'a self, rewind: Rewind<'a>) -> StoreFuture<'a, ()> {
        let (id, before) = (rewind.session().id().to_owned(), rewind.before());
        Box::pin(
            self.database
                .change(Change::log(&id), move |connection| edit::rewind(connection, &id, before)),
        )
    }

    fn undo_turn<'a>(&'a self, session: Session<'a>) -> StoreFuture<'a, Option<Message>> {
        let id = session.id().to_owned();
        Box::pin(
            self.database.change(Change::log(&id), move |connection| edit::undo(connection, &id)),
        )
    }

    fn fork_session<'a>(&'a self, fork: Fork<'a>) -> StoreFuture<'a, ()> {
        let (from, to, before) =
            (fork.source().id().to_owned(), fork.target().id().to_owned(), fork.before());
        Box::pin(async move {
            fork.target().check_id()?;
            self.database
                .change(Change::log(&to), move |connection| {
                    edit::fork(connection, &from, &to, before)
                })
                .await
        })
    }

    fn delete_idle_sessions<'a>(&'a self, idle: DeleteIdle<'a>) -> StoreFuture<'a, u64> {
        Box::pin(async move {
            let (ids, time) = (idle.id_range()?, idle.time());
            let locks = self.database.lock_files().clone();
            let delete = move |connection: &_| duties::delete_idle(connection, &locks, &ids, time);
            self.database.change(Change::Any, delete).await
        })
    }

    fn restore_session<'a>(&'a self, restore: Restore<'a>) -> StoreFuture<'a, ()> {
        let (info, times) = (restore.info().clone(), restore.times().to_vec());
        let unsettled = restore.unsettled();
        let restore = move |connection: &_| duties::restore(connection, &info, &times, unsettled);
        Box::pin(self.database.write(restore))
    }

    fn delete_sessions<'a>(&'a self, delete: DeleteSessions<'a>) -> StoreFuture<'a, u64> {
        Box::pin(async move {
            let (ids, scopes) = (delete.id_range()?, delete.scope_range());
            self.database
                .change(Change::Any, move |connection| edit::delete_many(connection, &ids, &scopes))
                .await
        })
    }
}
