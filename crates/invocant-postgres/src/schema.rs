//! Finding out whose the tables are, and creating them where there are none.

use std::sync::Arc;

use deadpool_postgres::Object;
use invocant_core::store::{StoreError, StoreErrorKind};
use tokio::time::Instant;
use tokio_postgres::error::SqlState;

use crate::database::{Database, Retry};
use crate::error::{Result, damaged_row};

const VERSION: i32 = 1;

/// Only the first schema of the search path counts, since that is where the tables would be made.
const INSPECT: &str = "
    SELECT current_setting('server_encoding'),
        EXISTS (SELECT FROM pg_attribute WHERE attrelid = ANY (ids)
            AND attname = 'invocant_version' AND atttypid = 'integer'::regtype),
        names
    FROM (
        SELECT array_agg(class.oid), string_agg(relname::text, ', ')
        FROM pg_class class JOIN pg_namespace namespace ON namespace.oid = relnamespace
        WHERE nspname = current_schema() AND relname IN
            ('invocant_schema', 'invocant_sessions', 'invocant_messages', 'invocant_memories')
    ) AS found (ids, names)";

/// One transaction. The lock, whose key is "invocant" in ASCII, makes creators take turns.
const CREATE: &str = concat!(
    "SELECT pg_advisory_xact_lock(x'696e766f63616e74'::bigint);",
    include_str!("schema.sql")
);

pub(crate) async fn prepare(database: Arc<Database>) -> Result {
    let deadline = database.deadline();
    if is_empty(&database, deadline).await? {
        let create = |client: Arc<Object>| async move {
            match client.batch_execute(CREATE).await {
                Err(error) if error.code() == Some(&SqlState::DUPLICATE_TABLE) => Ok(()),
                result => result,
            }
        };
        database.run(deadline, Retry::Never, create).await?;
        if is_empty(&database, deadline).await? {
            return Err(foreign(
                &database,
                "an index or sequence whose name starts with invocant_",
            ));
        }
    }
    let version = "SELECT max(invocant_version) FROM invocant_schema";
    let rows = database.query(deadline, Retry::Never, version, &[]).await?;
    match rows.first().and_then(|row| row.try_get(0).ok()) {
        Some(VERSION) => Ok(()),
        Some(version) if version > VERSION => Err(incompatible(
            &database,
            &format!(
                "the tables have schema version {version}, and this release of Invocant reads \
                 version {VERSION}: upgrade Invocant"
            ),
        )),
        _ => Err(foreign(&database, "invocant_schema")),
    }
}

/// Whether there are no tables yet. Tables that are not Invocant's are an error.
async fn is_empty(database: &Database, deadline: Instant) -> Result<bool> {
    let rows = database.query(deadline, Retry::Never, INSPECT, &[]).await?;
    let Some(row) = rows.first() else { return Ok(true) };
    let encoding: &str = row.try_get(0).map_err(damaged_row)?;
    // `SQL_ASCII` stores bytes as they come.
    if !["UTF8", "SQL_ASCII"].contains(&encoding) {
        let cause = format!("the database's encoding is {encoding}: use one with UTF8");
        return Err(incompatible(database, &cause));
    }
    match (row.try_get(1).map_err(damaged_row)?, row.try_get(2).map_err(damaged_row)?) {
        (true, _) => Ok(false),
        (false, None) => Ok(true),
        (false, Some(names)) => Err(foreign(database, names)),
    }
}

fn foreign(database: &Database, names: &str) -> StoreError {
    let cause = format!("another program has made {names}: use another database or search_path");
    incompatible(database, &cause)
}

fn incompatible(database: &Database, cause: &str) -> StoreError {
    StoreError::new(StoreErrorKind::Incompatible, format!("{}: {cause}", database.server))
}
