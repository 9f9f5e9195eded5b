use invocant_core::store::{
    Forget, Memory, MemoryScope, MemoryStore, Recall, Remember, StoreFuture,
};
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use crate::database::{Retry, Value, bytes, integer, limit};
use crate::error::{Result, check_key, damaged_row, invalid, unavailable};
use crate::rows::text;
use crate::store::PostgresStore;

/// Keeps the terms well under the 1 MB of a `tsvector`.
const MAX_TEXT_BYTES: usize = 64 * 1024;

/// `english` adds the stems, and `simple` keeps the words that `english` drops, such as "and".
const REMEMBER: &str = "
    INSERT INTO SCHEMA.invocant_memories (scope, text, search)
    VALUES ($1, $2, to_tsvector('simple', $3) || to_tsvector('english', $3))
    RETURNING text, id, DURABLY";

/// `ts_rank` looks at one row only, so no other scope has any bearing on the order.
const RECALL: &str = "
    SELECT text, id FROM SCHEMA.invocant_memories,
        (SELECT to_tsquery('simple', $3) || to_tsquery('english', $3)) AS asked (query)
    WHERE scope = $1 AND search @@ query ORDER BY ts_rank(search, query) DESC, id DESC LIMIT $2";

const NEWEST: &str =
    "SELECT text, id FROM SCHEMA.invocant_memories WHERE scope = $1 ORDER BY id DESC LIMIT $2";

const SCOPES: &str =
    "SELECT DISTINCT scope FROM SCHEMA.invocant_memories WHERE scope >= $1 ORDER BY scope LIMIT $2";

const FORGET: &str = "
    WITH gone AS (
        DELETE FROM SCHEMA.invocant_memories WHERE scope = $1 AND ($2 IS NULL OR id = $2)
        RETURNING DURABLY
    )
    SELECT count(*) FROM gone";

impl MemoryStore for PostgresStore {
    fn remember<'a>(&'a self, remember: Remember<'a>) -> StoreFuture<'a, Memory> {
        Box::pin(async move {
            remember.scope().check_name()?;
            let length = remember.text().len();
            if length > MAX_TEXT_BYTES {
                return Err(invalid(format!(
                    "the memory has {length} bytes, and the limit in PostgreSQL is \
                     {MAX_TEXT_BYTES}: split it"
                )));
            }
            let values = vec![
                scope(remember.scope())?,
                bytes(remember.text()),
                joined(remember.terms(), " "),
            ];
            memory(only(&self.database.ask(Retry::UnlessSent, REMEMBER, values).await?)?)
        })
    }

    fn recall<'a>(&'a self, recall: Recall<'a>) -> StoreFuture<'a, Vec<Memory>> {
        Box::pin(async move {
            let values =
                vec![scope(recall.scope())?, limit(recall.limit()), joined(recall.terms(), " | ")];
            let sql = if recall.query().trim().is_empty() { NEWEST } else { RECALL };
            self.database.ask(Retry::Always, sql, values).await?.iter().map(memory).collect()
        })
    }

    fn list_scopes<'a>(&'a self, first: &'a str, rows: usize) -> StoreFuture<'a, Vec<String>> {
        Box::pin(async move {
            let values = vec![bytes(first), limit(rows)];
            self.database.ask(Retry::Always, SCOPES, values).await?.iter().map(text).collect()
        })
    }

    fn forget<'a>(&'a self, forget: Forget<'a>) -> StoreFuture<'a, u64> {
        Box::pin(async move {
            let id = integer(forget.id().map(u64::cast_signed));
            let values = vec![scope(forget.scope())?, id];
            let rows = self.database.ask(Retry::UnlessSent, FORGET, values).await?;
            only(&rows)?.try_get(0).map(i64::cast_unsigned).map_err(damaged_row)
        })
    }
}

fn scope(scope: &MemoryScope) -> Result<Value> {
    check_key(scope.as_str().split_once(':').map_or("", |(_, name)| name))?;
    Ok(bytes(scope.as_str()))
}

/// Terms in ASCII letters and digits alone. Those are never operators, and are the only text that
/// PostgreSQL splits in the same way in every locale.
fn joined(terms: Vec<String>, separator: &str) -> Value {
    let ascii = terms.into_iter().map(|term| match term.is_ascii() {
        true => term,
        false => term.chars().map(|character| format!("u{:x}", u32::from(character))).collect(),
    });
    (Box::new(Vec::from_iter(ascii).join(separator)), Type::TEXT)
}

fn only(rows: &[Row]) -> Result<&Row> {
    rows.first().ok_or_else(|| unavailable("invocant_memories ignored a write: check its triggers"))
}

fn memory(row: &Row) -> Result<Memory> {
    Ok(Memory::new(row.try_get(1).map(i64::cast_unsigned).map_err(damaged_row)?, text(row)?))
}
