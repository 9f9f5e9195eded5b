use invocant_core::store::{FileStore, PutFile, Session, StoreFuture, StoredFile};
use invocant_sql::Change;

use crate::store::SqliteStore;
use crate::tables::files;

impl FileStore for SqliteStore {
    fn put_file<'a>(&'a self, put: PutFile<'a>) -> StoreFuture<'a, ()> {
        Box::pin(async move {
            put.session().check_id()?;
            let (session, id) = (put.session().id().to_owned(), put.id().to_owned());
            let (change, file) = (Change::log(&session), put.file().clone());
            let upload = move |connection: &_| files::upload(connection, &session, &id, &file);
            self.database.change(change, upload).await
        })
    }

    fn get_file<'a>(
        &'a self,
        session: Session<'a>,
        id: &'a str,
    ) -> StoreFuture<'a, Option<StoredFile>> {
        let (session, id) = (session.id().to_owned(), id.to_owned());
        Box::pin(self.database.read(move |connection| files::get(connection, &session, &id)))
    }

    fn list_files<'a>(&'a self, session: Session<'a>) -> StoreFuture<'a, Vec<String>> {
        let session = session.id().to_owned();
        Box::pin(self.database.read(move |connection| files::list(connection, &session)))
    }
}
