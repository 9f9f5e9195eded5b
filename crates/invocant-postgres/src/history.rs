use invocant_core::store::{
    HistoryStore, ListSessions, MemoryScope, Session, SessionHold, StoreError, StoreErrorKind,
    StoreFuture,
};
use invocant_core::{Conversation, Message};
use tokio_postgres::Row;

use crate::PostgresStore;
use crate::database::{Retry, bytes, limit};
use crate::error::{Result, check_key, damaged_row};
use crate::hold::Hold;

const READ: &str = "
    SELECT length, format, message
    FROM invocant_sessions LEFT JOIN invocant_messages ON session = number
    WHERE id = $1 ORDER BY position";

const LIST: &str =
    "SELECT id FROM invocant_sessions WHERE id >= $1 AND length > 0 ORDER BY id LIMIT $2";

/// The foreign key deletes the messages, and also sees those of an append that this waited for.
const DELETE: &str = "
    WITH memories AS (DELETE FROM invocant_memories WHERE scope = $2)
    DELETE FROM invocant_sessions WHERE id = $1";

impl HistoryStore for PostgresStore {
    fn hold<'a>(&'a self, session: Session<'a>) -> StoreFuture<'a, Box<dyn SessionHold>> {
        Box::pin(async move { Ok(Box::new(Hold::wait(self, session).await?) as _) })
    }

    fn read<'a>(&'a self, session: Session<'a>) -> StoreFuture<'a, Conversation> {
        Box::pin(async move {
            check_key(session.id())?;
            conversation(&self.database.ask(Retry::Always, READ, vec![bytes(session.id())]).await?)
        })
    }

    fn list<'a>(&'a self, page: ListSessions<'a>) -> StoreFuture<'a, Vec<String>> {
        Box::pin(async move {
            let first = page.after().map(|id| format!("{id}\0")).unwrap_or_default();
            let values = vec![bytes(&first), limit(page.limit())];
            self.database.ask(Retry::Always, LIST, values).await?.iter().map(text).collect()
        })
    }

    fn delete<'a>(&'a self, session: Session<'a>) -> StoreFuture<'a, ()> {
        Box::pin(async move {
            check_key(session.id())?;
            let values =
                vec![bytes(session.id()), bytes(MemoryScope::session(session.id()).as_str())];
            self.database.ask(Retry::UnlessSent, DELETE, values).await.map(drop)
        })
    }
}

/// The text in a row's first column, which is a `bytea` since `text` cannot hold a NUL.
pub(crate) fn text(row: &Row) -> Result<String> {
    String::from_utf8(row.try_get(0).map_err(damaged_row)?)
        .map_err(|_| damaged("a stored id or memory is not UTF-8".to_owned()))
}

fn conversation(rows: &[Row]) -> Result<Conversation> {
    let (mut messages, mut length) = (Vec::with_capacity(rows.len()), 0_i64);
    for row in rows {
        length = row.try_get(0).map_err(damaged_row)?;
        if let Some(format) = row.try_get(1).map_err(damaged_row)? {
            messages.push(decode(messages.len(), format, row.try_get(2).map_err(damaged_row)?)?);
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

fn decode(position: usize, format: i32, json: &str) -> Result<Message> {
    if format > Conversation::VERSION.cast_signed() {
        let message = format!(
            "message {position} of the session has format version {format}, and this release of \
             Invocant reads version {}: upgrade Invocant",
            Conversation::VERSION
        );
        return Err(StoreError::new(StoreErrorKind::Incompatible, message));
    }
    // The parser's own words may quote the message.
    serde_json::from_str(json)
        .map_err(|_| damaged(format!("message {position} of the session is not a message's JSON")))
}

fn damaged(cause: String) -> StoreError {
    StoreError::new(StoreErrorKind::Damaged, cause + ": restore it from a backup, or delete it")
}
