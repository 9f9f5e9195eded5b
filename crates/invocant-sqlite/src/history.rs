use invocant_core::store::{
    HistoryStore, ListSessions, MemoryScope, Session, SessionHold, StoreErrorKind, StoreFuture,
};
use invocant_core::{Conversation, Message};
use rusqlite::{Connection, OptionalExtension, params};

use crate::error::{Error, Result};
use crate::hold::Hold;
use crate::{SqliteStore, memory};

impl HistoryStore for SqliteStore {
    fn hold<'a>(&'a self, session: Session<'a>) -> StoreFuture<'a, Box<dyn SessionHold>> {
        Box::pin(async move { Ok(Box::new(Hold::wait(self, session).await?) as _) })
    }

    fn read<'a>(&'a self, session: Session<'a>) -> StoreFuture<'a, Conversation> {
        let id = session.id().to_owned();
        Box::pin(self.worker.run(move |database| read(&database.connection, &id)))
    }

    fn list<'a>(&'a self, page: ListSessions<'a>) -> StoreFuture<'a, Vec<String>> {
        let first = page.after().map(|id| format!("{id}\0")).unwrap_or_default();
        let limit = i64::try_from(page.limit()).unwrap_or(i64::MAX);
        Box::pin(self.worker.run(move |database| {
            let list = "SELECT id FROM sessions WHERE id >= ? ORDER BY id LIMIT ?";
            let mut list = database.connection.prepare_cached(list)?;
            let ids = list.query_map(params![first, limit], |row| row.get(0))?;
            Ok(ids.collect::<rusqlite::Result<_>>()?)
        }))
    }

    fn delete<'a>(&'a self, session: Session<'a>) -> StoreFuture<'a, ()> {
        let id = session.id().to_owned();
        Box::pin(self.worker.run(move |database| {
            database.write(|transaction, _| {
                transaction.execute("DELETE FROM sessions WHERE id = ?", [&id])?;
                transaction.execute("DELETE FROM holds WHERE session = ?", [&id])?;
                memory::forget(transaction, &MemoryScope::session(&id), None).map(drop)
            })
        }))
    }
}

fn read(connection: &Connection, id: &str) -> Result<Conversation> {
    let mut read = connection.prepare_cached(
        "SELECT length, format, message FROM sessions LEFT JOIN messages ON session = number
         WHERE id = ? ORDER BY position",
    )?;
    let (mut rows, mut messages, mut length) = (read.query([id])?, Vec::new(), 0);
    while let Some(row) = rows.next()? {
        length = row.get(0)?;
        if let Some(format) = row.get(1)? {
            messages.push(decode(messages.len(), format, &row.get::<_, String>(2)?)?);
        }
    }
    if messages.len() as i64 != length {
        return Err(damaged(format!(
            "the session has {} of its {length} messages",
            messages.len()
        )));
    }
    Ok(messages.into())
}

fn decode(position: usize, format: i64, json: &str) -> Result<Message> {
    if format > Conversation::VERSION.into() {
        let cause = format!(
            "message {position} of the session has format version {format}, and this release of \
             Invocant reads version {}: upgrade Invocant",
            Conversation::VERSION
        );
        return Err(Error::new(StoreErrorKind::Incompatible, cause));
    }
    // The parser's own words may quote the message.
    serde_json::from_str(json)
        .map_err(|_| damaged(format!("message {position} of the session is not a message's JSON")))
}

fn damaged(cause: String) -> Error {
    Error::new(StoreErrorKind::Damaged, cause + ": restore it from a backup, or delete the session")
}

pub(crate) fn append(
    connection: &Connection,
    id: &str,
    expected: u64,
    messages: &[Message],
) -> Result {
    let mut length = connection.prepare_cached("SELECT length FROM sessions WHERE id = ?")?;
    let length: i64 = length.query_row([id], |row| row.get(0)).optional()?.unwrap_or(0);
    if i64::try_from(expected) != Ok(length) {
        let cause = format!("the session is at version {length}, not {expected}: read it again");
        return Err(Error::new(StoreErrorKind::Conflict, cause));
    }
    if messages.is_empty() {
        return Ok(());
    }
    let mut grow = connection.prepare_cached(
        "INSERT INTO sessions (id, length, updated_at) VALUES (?1, ?2, unixepoch())
         ON CONFLICT (id) DO UPDATE SET length = length + ?2, updated_at = unixepoch()
         RETURNING number",
    )?;
    let number: i64 = grow.query_row(params![id, messages.len() as i64], |row| row.get(0))?;
    let mut insert = connection.prepare_cached(
        "INSERT INTO messages (session, position, format, message) VALUES (?, ?, ?, ?)",
    )?;
    for (message, position) in messages.iter().zip(length..) {
        let json = serde_json::to_string(message).expect("a message is plain data");
        insert.execute(params![number, position, Conversation::VERSION, json])?;
    }
    Ok(())
}
