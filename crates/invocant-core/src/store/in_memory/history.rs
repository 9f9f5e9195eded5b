use std::cmp::Reverse;
use std::mem;
use std::ops::Bound;
use std::task::Waker;

use super::hold::Hold;
use super::record::Record;
use super::store::{Data, InMemoryStore, done};
use crate::error::{StoreError, StoreErrorKind};
use crate::log::{Entry, Log};
use crate::message::Message;
use crate::store::{
    Abilities, ChatStore, DeleteIdle, DeleteSessions, FindSessions, Fork, HistoryStore, KeyIndex,
    ListSessions, MemoryScope, ReadEntries, ReadLog, ReadMessages, Restore, Rewind, Session,
    SessionHold, SessionInfo, SetMetadata, StoreFuture, StoredMessage,
};

impl HistoryStore for InMemoryStore {
    fn hold<'a>(&'a self, session: Session<'a>) -> StoreFuture<'a, Box<dyn SessionHold>> {
        Box::pin(async move { Ok(Box::new(Hold::wait(self, session).await?) as _) })
    }

    fn read_log<'a>(&'a self, read: ReadLog<'a>) -> StoreFuture<'a, Log> {
        let data = self.0.lock();
        let record = data.sessions.get(read.session().id());
        done(record.map(|record| record.read(read)).unwrap_or_default())
    }

    fn abilities(&self) -> Abilities<'_> {
        Abilities::none()
            .with_chats(self)
            .with_key_index(self)
            .with_files(self)
            .with_inbox(self)
            .with_accounts(self)
    }
}

impl KeyIndex for InMemoryStore {
    fn look_up_key<'a>(&'a self, session: Session<'a>, key: &'a str) -> StoreFuture<'a, bool> {
        let data = self.0.lock();
        done(data.sessions.get(session.id()).is_some_and(|record| record.keys.contains_key(key)))
    }
}

impl ChatStore for InMemoryStore {
    fn list_sessions<'a>(&'a self, page: ListSessions<'a>) -> StoreFuture<'a, Vec<String>> {
        let start = page.after().map_or(Bound::Unbounded, Bound::Excluded);
        let data = self.0.lock();
        let sessions = data.sessions.range::<str, _>((start, Bound::Unbounded));
        let sessions = sessions.filter(|(_, record)| !record.messages.is_empty());
        done(sessions.take(page.limit()).map(|(id, _)| id.clone()).collect())
    }

    fn delete_session<'a>(&'a self, session: Session<'a>) -> StoreFuture<'a, ()> {
        let mut data = self.0.lock();
        data.note_deleted(session.id());
        data.sessions.remove(session.id());
        data.memories.remove(&MemoryScope::session(session.id()));
        let queue = data.queues.remove(session.id()).unwrap_or_default();
        self.tell(data, session.id());
        queue.into_values().flatten().for_each(Waker::wake);
        done(())
    }

    fn find_sessions<'a>(&'a self, find: FindSessions<'a>) -> StoreFuture<'a, Vec<SessionInfo>> {
        Box::pin(async move { self.0.lock().find(find) })
    }

    fn read_page<'a>(&'a self, page: ReadMessages<'a>) -> StoreFuture<'a, Vec<StoredMessage>> {
        Box::pin(async move {
            match self.0.lock().session(page.session()) {
                Err(_) if page.anchor().is_none() => Ok(Vec::new()),
                record => record?.page(page),
            }
        })
    }

    fn read_entry_page<'a>(&'a self, page: ReadEntries<'a>) -> StoreFuture<'a, Vec<(u64, Entry)>> {
        let data = self.0.lock();
        let record = data.sessions.get(page.session().id());
        done(record.map(|record| record.entry_page(page)).unwrap_or_default())
    }

    fn write_metadata<'a>(&'a self, set: SetMetadata<'a>) -> StoreFuture<'a, ()> {
        Box::pin(async move {
            let (json, mut data) = (set.json()?, self.0.lock());
            if set.may_create() {
                set.session().check_id()?;
                let now = data.now();
                data.sessions.entry(set.session().id().into()).or_insert_with(|| Record::new(now));
            }
            data.session(set.session())?.metadata = json;
            self.tell(data, set.session().id());
            Ok(())
        })
    }

    fn rewind_session<'a>(&'a self, rewind: Rewind<'a>) -> StoreFuture<'a, ()> {
        Box::pin(async move {
            let mut data = self.0.lock();
            let (now, record) = (data.now(), data.session(rewind.session())?);
            record.truncate(record.end_before(rewind.before())?, now);
            data.revoke_hold(rewind.session());
            self.tell(data, rewind.session().id());
            Ok(())
        })
    }

    fn undo_turn<'a>(&'a self, session: Session<'a>) -> StoreFuture<'a, Option<Message>> {
        Box::pin(async move {
            let mut data = self.0.lock();
            let now = data.now();
            let Ok(record) = data.session(session) else { return Ok(None) };
            let Some((id, message)) = record.last_from_user() else { return Ok(None) };
            record.truncate(record.end_before(id)?, now);
            data.revoke_hold(session);
            self.tell(data, session.id());
            Ok(Some(message))
        })
    }

    fn fork_session<'a>(&'a self, fork: Fork<'a>) -> StoreFuture<'a, ()> {
        Box::pin(async move {
            fork.target().check_id()?;
            let mut data = self.0.lock();
            let (now, source) = (data.now(), data.session(fork.source())?);
            let end = fork.before().map_or(Ok(source.settled), |id| source.position_of(id))?;
            let mut copy = source.fork(end, now);
            if let Ok(target) = data.session(fork.target()) {
                if !target.entries.is_empty() {
                    let message = "the session to fork to has messages: choose a new id";
                    return Err(StoreError::new(StoreErrorKind::Conflict, message));
                }
                copy.metadata = target.metadata.take().or(copy.metadata);
                copy.used = target.used;
                for (id, uploaded) in mem::take(&mut target.files) {
                    copy.files.entry(id).or_insert(uploaded).is_uploaded = true;
                }
                copy.mail = mem::take(&mut target.mail);
            }
            let end = copy.read(ReadLog::new(fork.target()).with_from_last_cut(true));
            copy.append(end.closing_entries(), now, &mut data.last_message);
            data.revoke_hold(fork.target());
            data.sessions.insert(fork.target().id().into(), copy);
            self.tell(data, fork.target().id());
            Ok(())
        })
    }

    fn delete_idle_sessions<'a>(&'a self, idle: DeleteIdle<'a>) -> StoreFuture<'a, u64> {
        Box::pin(async move {
            let (ids, mut locked) = (idle.id_range()?, self.0.lock());
            let data = &mut *locked;
            let gone = data.sessions.extract_if(.., |id, record| {
                let is_in_use = data.queues.contains_key(id) || record.engine.is_some();
                let last_use = record.updated_at.max(record.touched_at);
                id.as_bytes().starts_with(&ids.start) && last_use < idle.time() && !is_in_use
            });
            let gone = Vec::from_iter(gone.take(DeleteIdle::BATCH).map(|(id, _)| id));
            gone.iter().for_each(|id| drop(data.memories.remove(&MemoryScope::session(id))));
            drop(locked);
            gone.iter().for_each(|id| self.tell(self.0.lock(), id));
            Ok(gone.len() as u64)
        })
    }

    fn restore_session<'a>(&'a self, restore: Restore<'a>) -> StoreFuture<'a, ()> {
        let session = Session::new(restore.info().id());
        Box::pin(
            async move { self.0.lock().session(session).map(|record| record.restore(restore)) },
        )
    }

    fn delete_sessions<'a>(&'a self, delete: DeleteSessions<'a>) -> StoreFuture<'a, u64> {
        Box::pin(async move {
            let (ids, scopes, mut data) = (delete.id_range()?, delete.scope_range(), self.0.lock());
            let is_meant = |id: &String| id.as_bytes().starts_with(&ids.start);
            let heard = Vec::from_iter(data.subscribers.keys().filter(|id| is_meant(id)).cloned());
            heard.iter().for_each(|id| data.note_deleted(id));
            let deleted = data.sessions.extract_if(.., |id, _| is_meant(id)).count();
            data.memories.retain(|scope, _| !scope.as_str().as_bytes().starts_with(&scopes.start));
            let queues = Vec::from_iter(data.queues.extract_if(.., |id, _| is_meant(id)));
            drop(data);
            heard.iter().for_each(|id| self.tell(self.0.lock(), id));
            let waiters = queues.into_iter().flat_map(|(_, queue)| queue.into_values());
            waiters.flatten().for_each(Waker::wake);
            Ok(deleted as u64)
        })
    }
}

impl Data {
    /// The holder keeps its place, so that no other call starts while its tools may still run.
    fn revoke_hold(&mut self, session: Session<'_>) {
        self.revoked.extend(self.holder(session.id()));
    }

    fn find(&self, find: FindSessions<'_>) -> Result<Vec<SessionInfo>, StoreError> {
        let ids = find.id_range()?;
        let is_after_cursor = |id: &str, record: &Record| match find.after() {
            Some(after) if find.is_newest_first() => {
                (record.updated_at, id) < (after.updated_at(), after.id())
            }
            after => after.is_none_or(|after| id > after.id()),
        };
        let mut found = Vec::from_iter(
            self.sessions
                .range(String::from_utf8_lossy(&ids.start).into_owned()..)
                .take_while(|(id, _)| id.as_bytes() < &ids.end[..])
                .filter(|(id, record)| is_after_cursor(id, record))
                .filter(|(_, record)| find.status().is_none_or(|status| status == record.status))
                .filter(|(_, record)| !find.is_recoverable_only() || record.can_go_on())
                .filter(|(id, record)| {
                    let is_owned = self.queues.contains_key(*id) || record.engine.is_some();
                    !(find.is_abandoned_only() && is_owned)
                }),
        );
        if find.is_newest_first() {
            found.sort_by_key(|(id, record)| Reverse((record.updated_at, *id)));
        }
        let page = found.into_iter().take(find.limit());
        Ok(page.map(|(id, record)| record.info(id, self.queues.contains_key(id))).collect())
    }
}
