//! Files, and the names that sessions have for them. A trigger erases a file with its last name.

use invocant_core::store::{FileStore, PutFile, Session, StoreFuture, StoredFile};
use invocant_sql::Change;

use crate::database::{Retry, bytes};
use crate::error::check_key;
use crate::new_files::{NewFiles, keep_files};
use crate::rows::{get, text};
use crate::store::PostgresStore;

const UPLOAD: &str = "
    INSERT INTO SCHEMA.invocant_sessions AS old (id, created_at, updated_at, touched_at)
    VALUES ($1, now(), now(), now())
    ON CONFLICT (id) DO UPDATE SET touched_at = now(), updated_at = coalesce(old.updated_at, now()),
        created_at = CASE WHEN old.updated_at IS NULL THEN now() ELSE old.created_at END
    RETURNING number, -1::bigint AS first_position";

const GET: &str = "
    SELECT media_type, bytes FROM SCHEMA.invocant_files WHERE number = (
        SELECT file FROM SCHEMA.invocant_file_names
        WHERE session = (SELECT number FROM SCHEMA.invocant_sessions WHERE id = $1) AND id = $2 LIMIT 1)";

const LIST: &str = "
    SELECT DISTINCT id FROM SCHEMA.invocant_file_names
    WHERE session = (SELECT number FROM SCHEMA.invocant_sessions WHERE id = $1) ORDER BY id";

impl FileStore for PostgresStore {
    fn put_file<'a>(&'a self, put: PutFile<'a>) -> StoreFuture<'a, ()> {
        Box::pin(async move {
            put.session().check_id()?;
            check_key(put.session().id())?;
            let (mut values, mut files) = (vec![bytes(put.session().id())], NewFiles::default());
            files.add(put.id(), 0, Some(put.file().clone()));
            values.extend(files.into_values());
            let sql =
                format!("WITH keeper AS ({UPLOAD}){} SELECT DURABLY FROM keeper", keep_files(1));
            self.database.ask(Retry::UnlessSent, sql, values).await?;
            self.hints.give(Change::log(put.session().id()));
            Ok(())
        })
    }

    fn get_file<'a>(
        &'a self,
        session: Session<'a>,
        id: &'a str,
    ) -> StoreFuture<'a, Option<StoredFile>> {
        Box::pin(async move {
            check_key(session.id())?;
            let rows =
                self.database.ask(Retry::Always, GET, vec![bytes(session.id()), bytes(id)]).await?;
            rows.first().map(|row| Ok(StoredFile::new(text(row)?, get(row, 1)?))).transpose()
        })
    }

    fn list_files<'a>(&'a self, session: Session<'a>) -> StoreFuture<'a, Vec<String>> {
        Box::pin(async move {
            check_key(session.id())?;
            let rows = self.database.ask(Retry::Always, LIST, vec![bytes(session.id())]).await?;
            rows.iter().map(text).collect()
        })
    }
}
