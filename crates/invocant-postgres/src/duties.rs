//! Expiring sessions, and finishing an import.

use std::sync::Arc;

use invocant_core::store::{DeleteIdle, MemoryScope, Restore, StoreErrorKind};
use invocant_sql::errors::no_session;
use tokio_postgres::types::Type;

use crate::database::{Database, Retry, Value, boolean, bytes, limit};
use crate::error::Result;
use crate::rows::get;

/// Each use of a session writes to its row, so taking the lock looks at the condition again.
const DELETE_IDLE: &str = "
    WITH idle AS (
        SELECT number FROM SCHEMA.invocant_sessions
        WHERE id >= $1 AND id < $2 AND updated_at < $3 AND coalesce(touched_at < $3, true)
            AND engine IS NULL AND coalesce(lease_until <= clock_timestamp(), true)
            AND NOT EXISTS (
                SELECT FROM SCHEMA.invocant_waiters
                WHERE session = id AND waits_until > clock_timestamp())
        LIMIT $4 FOR UPDATE SKIP LOCKED
    ), gone AS (
        DELETE FROM SCHEMA.invocant_sessions WHERE number = ANY (ARRAY(TABLE idle)) RETURNING id
    ), memories AS (
        DELETE FROM SCHEMA.invocant_memories WHERE scope = ANY (ARRAY(SELECT $5 || id FROM gone))
    )
    SELECT count(*), DURABLY FROM gone";

const RESTORE: &str = "
    WITH restored AS (
        UPDATE SCHEMA.invocant_sessions
        SET created_at = $2, updated_at = $3, touched_at = NULL, was_dropped = $4, unsettled = $7,
            status = CASE $7 WHEN 0 THEN 'idle' ELSE status END,
            engine = CASE WHEN $7 > 0 THEN engine END
        WHERE id = $1 AND updated_at IS NOT NULL RETURNING number
    ), stamped AS (
        UPDATE SCHEMA.invocant_entries SET stored_at = stamp FROM unnest($5, $6) AS old (place, stamp)
        WHERE session = (TABLE restored) AND position = place
    )
    SELECT DURABLY FROM restored";

pub(crate) async fn delete_idle(database: &Arc<Database>, idle: DeleteIdle<'_>) -> Result<u64> {
    match delete_some(database, idle, DeleteIdle::BATCH).await {
        // Sessions with gigabytes of files would time out at each try, and keep all later ones from expiring.
        Err(error) if error.kind() == StoreErrorKind::Unavailable => {
            let mut deleted = 0;
            while deleted < DeleteIdle::BATCH as u64 && delete_some(database, idle, 1).await? > 0 {
                deleted += 1;
            }
            Ok(deleted)
        }
        deleted => deleted,
    }
}

async fn delete_some(database: &Arc<Database>, idle: DeleteIdle<'_>, most: usize) -> Result<u64> {
    let ids = idle.id_range()?;
    let values: Vec<Value> = vec![
        bytes(ids.start),
        bytes(ids.end),
        (Box::new(idle.time()), Type::TIMESTAMPTZ),
        limit(most),
        bytes(MemoryScope::session("").as_str()),
    ];
    let rows = database.ask(Retry::UnlessSent, DELETE_IDLE, values).await?;
    rows.first().map_or(Ok(0), |row| get(row, 0).map(i64::cast_unsigned))
}

pub(crate) async fn restore(database: &Arc<Database>, restore: Restore<'_>) -> Result {
    let (info, times) = (restore.info(), restore.times().iter());
    let (positions, times): (Vec<_>, Vec<_>) =
        times.map(|it| (invocant_sql::integer(it.0), it.1)).unzip();
    let values: Vec<Value> = vec![
        bytes(info.id()),
        (Box::new(info.created_at()), Type::TIMESTAMPTZ),
        (Box::new(info.updated_at()), Type::TIMESTAMPTZ),
        boolean(info.was_dropped()),
        (Box::new(positions), Type::INT8_ARRAY),
        (Box::new(times), Type::TIMESTAMPTZ_ARRAY),
        (Box::new(invocant_sql::integer(restore.unsettled())), Type::INT8),
    ];
    database.ask(Retry::Always, RESTORE, values).await?.pop().map(drop).ok_or_else(no_session)
}
