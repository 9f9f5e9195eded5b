//! Lists of sessions.

use std::sync::Arc;

use invocant_core::store::{FindSessions, ListSessions, SessionInfo, SessionStatus};
use invocant_sql::described;
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use crate::counts::metrics;
use crate::database::{Database, Retry, Value, bytes, limit};
use crate::error::Result;
use crate::rows::{get, text};

const LIST: &str = "
    SELECT id FROM SCHEMA.invocant_sessions WHERE id >= $1 AND visible_messages > 0 ORDER BY id LIMIT $2";

/// It starts from the items, since any number of suspended sessions may have none.
const RECOVERABLE: &str = "
    AND number = ANY (ARRAY(
        SELECT number FROM SCHEMA.invocant_sessions WHERE status = 'running' AND NOT was_dropped
        UNION ALL
        SELECT session FROM SCHEMA.invocant_items WHERE wakes
            AND (SELECT status FROM SCHEMA.invocant_sessions WHERE number = session) = 'suspended'))";

pub(crate) async fn list(database: &Arc<Database>, page: ListSessions<'_>) -> Result<Vec<String>> {
    let first = page.after().map(|id| format!("{id}\0")).unwrap_or_default();
    let values = vec![bytes(first), limit(page.limit())];
    database.ask(Retry::Always, LIST, values).await?.iter().map(text).collect()
}

pub(crate) async fn find(
    database: &Arc<Database>,
    find: FindSessions<'_>,
) -> Result<Vec<SessionInfo>> {
    let (after, order) = match find.is_newest_first() {
        true => ("updated_at <= $6 AND (updated_at, id) < ($6, $5)", "updated_at DESC, id DESC"),
        false => ("id > $5", "id"),
    };
    let recoverable = if find.is_recoverable_only() { RECOVERABLE } else { "" };
    // The server plans with the values at hand, so a condition that is switched off costs nothing.
    let sql = format!(
        "SELECT id, visible_messages, updated_at, created_at,
            convert_to(status, current_setting('server_encoding')),
            convert_to(metadata, current_setting('server_encoding')),
            coalesce(lease_until > clock_timestamp(), false), engine, was_dropped, used
        FROM SCHEMA.invocant_sessions
        WHERE id >= $1 AND id < $2 AND updated_at IS NOT NULL AND ($3 IS NULL OR status = $3)
            AND NOT ($4 AND (engine IS NOT NULL OR coalesce(lease_until > clock_timestamp(), false)))
            AND ($5 IS NULL OR {after}) {recoverable}
        ORDER BY {order} LIMIT $7"
    );
    let (ids, after) = (find.id_range()?, find.after());
    let values: Vec<Value> = vec![
        bytes(ids.start),
        bytes(ids.end),
        (Box::new(find.status().map(SessionStatus::as_str)), Type::TEXT),
        (Box::new(find.is_abandoned_only()), Type::BOOL),
        (Box::new(after.map(|after| after.id().as_bytes().to_vec())), Type::BYTEA),
        (Box::new(after.map(|after| after.updated_at())), Type::TIMESTAMPTZ),
        limit(find.limit()),
    ];
    database.ask(Retry::Always, sql, values).await?.iter().map(describe).collect()
}

fn describe(row: &Row) -> Result<SessionInfo> {
    let session = SessionInfo::new(text(row)?, get::<i64>(row, 1)?.cast_unsigned(), get(row, 2)?)
        .with_created_at(get(row, 3)?)
        .with_engine(get::<Option<&[u8]>>(row, 7)?.map(|name| String::from_utf8_lossy(name).into()))
        .with_was_dropped(get(row, 8)?)
        .with_metrics(metrics(get(row, 9)?));
    Ok(described(session, get(row, 4)?, get(row, 6)?, get(row, 5)?))
}
