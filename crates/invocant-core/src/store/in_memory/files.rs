//! The files of a session.

use std::sync::Arc;

use super::record::{KeptFile, Record};
use super::store::{InMemoryStore, done};
use crate::store::{FileStore, PutFile, Session, StoreFuture, StoredFile};

impl FileStore for InMemoryStore {
    fn put_file<'a>(&'a self, put: PutFile<'a>) -> StoreFuture<'a, ()> {
        Box::pin(async move {
            put.session().check_id()?;
            let (file, mut data) = (Arc::new(put.file().clone()), self.0.lock());
            let now = data.now();
            let record =
                data.sessions.entry(put.session().id().into()).or_insert_with(|| Record::new(now));
            let new = KeptFile { file, first_named: None, is_uploaded: true };
            record.files.entry(put.id().into()).or_insert(new).is_uploaded = true;
            record.touched_at = now;
            self.tell(data, put.session().id());
            Ok(())
        })
    }

    fn get_file<'a>(
        &'a self,
        session: Session<'a>,
        id: &'a str,
    ) -> StoreFuture<'a, Option<StoredFile>> {
        let data = self.0.lock();
        let file =
            data.sessions.get(session.id()).and_then(|it| Some(it.files.get(id)?.file.clone()));
        drop(data);
        done(file.map(Arc::unwrap_or_clone))
    }

    fn list_files<'a>(&'a self, session: Session<'a>) -> StoreFuture<'a, Vec<String>> {
        let data = self.0.lock();
        done(
            data.sessions
                .get(session.id())
                .iter()
                .flat_map(|it| it.files.keys())
                .cloned()
                .collect(),
        )
    }
}
