//! Finding out whose the tables are, and bringing them to the current format.

use std::sync::Arc;

use invocant_core::store::{StoreError, StoreErrorKind};
use tokio::time::Instant;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::Type;

use crate::database::{Client, Database, Retry};
use crate::error::{Result, describe, unavailable};
use crate::rows::get;

/// Each step leads from one format to the next. New tables take them all, as old ones did.
const STEPS: [&str; 3] =
    [include_str!("format-1.sql"), include_str!("format-2.sql"), include_str!("format-3.sql")];
const VERSION: i32 = STEPS.len() as i32;

/// With no name, only the first schema of the search path counts, since the tables would go there.
const INSPECT: &str = "
    SELECT current_setting('server_encoding'),
        EXISTS (SELECT FROM pg_attribute WHERE attrelid = ANY (ids)
            AND attname = 'invocant_version' AND atttypid = 'integer'::regtype),
        names,
        EXISTS (SELECT FROM pg_namespace WHERE nspname = $1)
    FROM (
        SELECT array_agg(class.oid), string_agg(relname::text, ', ')
        FROM pg_class class JOIN pg_namespace namespace ON namespace.oid = relnamespace
        WHERE nspname = coalesce($1, current_schema()) AND relname IN (
            'invocant_schema', 'invocant_sessions', 'invocant_messages', 'invocant_entries',
            'invocant_files', 'invocant_file_names', 'invocant_file_move',
            'invocant_waiters', 'invocant_keys', 'invocant_memories', 'invocant_child_entries',
            'invocant_items', 'invocant_item_keys', 'invocant_pieces', 'invocant_watchers',
            'invocant_accounts', 'invocant_reservations', 'invocant_deleted_holds')
    ) AS found (ids, names)";

/// Makes upgraders take turns. The key is "invocant" in ASCII.
const LOCK: &str = "SELECT pg_advisory_xact_lock(x'696e766f63616e74'::bigint), DURABLY;";

#[derive(PartialEq)]
struct Found {
    /// 0 if there are no tables.
    version: i32,
    has_schema: bool,
}

pub(crate) async fn prepare(database: Arc<Database>) -> Result {
    let deadline = database.deadline();
    let mut found = inspect(&database, deadline).await?;
    while found.version < VERSION {
        let outcome = upgrade(&database, deadline, &found).await?;
        // A step fails if another process took it first. So what counts is what is there now.
        let before = std::mem::replace(&mut found, inspect(&database, deadline).await?);
        if found == before {
            return Err(match outcome {
                Err(error) => refused(&database, found.version, &error),
                Ok(()) => foreign(&database, "tables that hide Invocant's"),
            });
        }
    }
    Ok(())
}

/// Sends the missing steps as one message, which the server runs as one transaction. A kill leaves
/// the tables in one format or the other, and a client that stalls keeps nothing locked.
async fn upgrade(
    database: &Database,
    deadline: Instant,
    found: &Found,
) -> Result<Result<(), tokio_postgres::Error>> {
    let schema = match database.schema.quoted() {
        Some(name) if !found.has_schema => format!("CREATE SCHEMA {name};"),
        _ => String::new(),
    };
    let steps = database.schema.qualify(&STEPS[found.version as usize..].concat());
    let script = &format!("{}{schema}{steps}", database.schema.qualify(LOCK));
    let run = |client: Client| async move {
        match client.batch_execute(script).await {
            // Class 42 is a name that is taken or missing, or a right that is missing.
            Err(error) if error.code().is_some_and(|code| code.code().starts_with("42")) => {
                Ok(Err(error))
            }
            Err(error) if error.code() == Some(&SqlState::UNIQUE_VIOLATION) => Ok(Err(error)),
            result => result.map(Ok),
        }
    };
    database.run(deadline, Retry::UnlessSent, run).await
}

/// Tables that are not Invocant's, or are newer, are an error.
async fn inspect(database: &Database, deadline: Instant) -> Result<Found> {
    let name = database.schema.as_str();
    let rows = database.query(deadline, Retry::Never, INSPECT, &[(&name, Type::TEXT)]).await?;
    let row = rows.first().ok_or_else(|| foreign(database, "a catalogue of its own"))?;
    let (encoding, has_schema): (&str, _) = (get(row, 0)?, get(row, 3)?);
    // `SQL_ASCII` stores bytes as they come.
    if !["UTF8", "SQL_ASCII"].contains(&encoding) {
        let cause = format!("the database's encoding is {encoding}: use one with UTF8");
        return Err(incompatible(database, &cause));
    }
    match (get(row, 1)?, get(row, 2)?) {
        (true, _) => Ok(Found { version: version(database, deadline).await?, has_schema }),
        (false, None) => Ok(Found { version: 0, has_schema }),
        (false, Some(names)) => Err(foreign(database, names)),
    }
}

async fn version(database: &Database, deadline: Instant) -> Result<i32> {
    let version = "SELECT max(invocant_version) FROM SCHEMA.invocant_schema";
    let rows = database.query(deadline, Retry::Never, version, &[]).await?;
    match rows.first().and_then(|row| row.try_get(0).ok()) {
        Some(version @ 1..=VERSION) => Ok(version),
        Some(version) if version > VERSION => Err(incompatible(
            database,
            &format!(
                "the tables have schema version {version}, and this release of Invocant reads \
                 version {VERSION}: upgrade Invocant"
            ),
        )),
        _ => Err(foreign(database, "invocant_schema")),
    }
}

fn refused(database: &Database, version: i32, error: &tokio_postgres::Error) -> StoreError {
    let (server, cause) = (&database.server, describe(error));
    match error.code() {
        Some(&SqlState::DUPLICATE_TABLE) => {
            foreign(database, &format!("something with a name that Invocant needs ({cause})"))
        }
        Some(&SqlState::INSUFFICIENT_PRIVILEGE) if version > 0 => unavailable(format!(
            "{server}: the tables have schema version {version} and must be upgraded to \
             {VERSION}, but {cause}: connect once as their owner, with the right to create in \
             their schema"
        )),
        _ => unavailable(format!("{server}: {cause}")),
    }
}

fn foreign(database: &Database, names: &str) -> StoreError {
    let cause = format!("another program has made {names}: use another database or schema");
    incompatible(database, &cause)
}

fn incompatible(database: &Database, cause: &str) -> StoreError {
    StoreError::new(StoreErrorKind::Incompatible, format!("{}: {cause}", database.server))
}
