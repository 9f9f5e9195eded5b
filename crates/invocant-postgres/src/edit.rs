//! The changes that an application makes to sessions.

use std::ops::Range;
use std::sync::Arc;

use invocant_core::Message;
use invocant_core::store::{Fork, Rewind, Session, SetMetadata};
use invocant_sql::errors::{fork_target_in_use, no_message, no_session};
use invocant_sql::split_message_id;
use tokio_postgres::types::Type;

use crate::database::{Database, Retry, bytes, integer};
use crate::error::{Result, check_key, conflict};
use crate::rows::{entry, get};

const SET_METADATA: &str = "
    UPDATE SCHEMA.invocant_sessions SET metadata = $2
    WHERE id = $1 AND updated_at IS NOT NULL RETURNING 1";

const SET_METADATA_OR_CREATE: &str = "
    INSERT INTO SCHEMA.invocant_sessions AS old (id, metadata, created_at, updated_at)
    VALUES ($1, $2, now(), now())
    ON CONFLICT (id) DO UPDATE SET metadata = $2, updated_at = coalesce(old.updated_at, now()),
        created_at = CASE WHEN old.updated_at IS NULL THEN now() ELSE old.created_at END
    RETURNING 1";

/// A session, and the message `$2`, `$3` if it has that.
const LOOK_UP: &str = "
    SELECT position, format, entry, number, session.rewinds
    FROM SCHEMA.invocant_sessions AS session LEFT JOIN SCHEMA.invocant_entries AS entry
        ON session = number AND position = $2 AND entry.rewinds = $3 AND is_message
    WHERE id = $1 AND updated_at IS NOT NULL";

/// A session, and the last message that its user wrote. The patterns cannot match inside a text,
/// where JSON escapes the quotes.
const LAST_FROM_USER: &str = r#"
    SELECT position, format, entry, number, session.rewinds, messages + facts
    FROM SCHEMA.invocant_sessions AS session JOIN LATERAL (
        SELECT position, format, entry FROM SCHEMA.invocant_entries
        WHERE session = number AND entry LIKE '{"role":"user"%'
            AND entry NOT LIKE '%"is_from_loop":true%'
        ORDER BY position DESC LIMIT 1
    ) AS last ON true
    WHERE id = $1"#;

/// What a session's row says of the entries of session `$1` before the position `finish`.
macro_rules! recount {
    () => {
        "SELECT count(*) FILTER (WHERE is_message) AS messages,
            count(*) FILTER (WHERE NOT is_message) AS facts,
            max(position) FILTER (WHERE keeps IS NOT NULL) AS last_cut
        FROM SCHEMA.invocant_entries WHERE session = $1 AND position < finish"
    };
}

/// It changes nothing if an append gets in between its snapshot and its lock on the row, since it
/// could not see those entries to delete them. A holder needs no notice: the log is now shorter
/// than it expects, and only it can lengthen that.
const REWIND: &str = concat!(
    "WITH seen AS (
        SELECT messages + facts AS entries, $3 AS finish FROM SCHEMA.invocant_sessions
        WHERE number = $1
    ), shortened AS (
        UPDATE SCHEMA.invocant_sessions AS session
        SET messages = kept.messages, facts = kept.facts, last_cut = kept.last_cut, status = 'idle',
            unsettled = 0, rewinds = $2 + 1, updated_at = now()
        FROM seen, LATERAL (",
    recount!(),
    ") AS kept
        WHERE number = $1 AND rewinds = $2 AND session.messages + session.facts = seen.entries
            AND seen.entries = coalesce($4, seen.entries)
        RETURNING 1
    ), deleted AS (
        DELETE FROM SCHEMA.invocant_entries
        WHERE session = $1 AND position >= $3 AND EXISTS (TABLE shortened)
    )
    TABLE shortened"
);

/// It has a row if the source is as it was looked up, which says whether the copy was made.
const FORK: &str = concat!(
    "WITH source AS (
        SELECT coalesce($3, messages + facts - unsettled) AS finish, metadata
        FROM SCHEMA.invocant_sessions WHERE number = $1 AND rewinds = $2
    ), copy AS (
        INSERT INTO SCHEMA.invocant_sessions AS old
            (id, messages, facts, last_cut, rewinds, metadata, created_at, updated_at)
        SELECT $4, messages, facts, last_cut, $2 + 1, metadata, now(), now()
        FROM source, LATERAL (",
    recount!(),
    ") AS kept
        ON CONFLICT (id) DO UPDATE
        SET messages = excluded.messages, facts = excluded.facts, last_cut = excluded.last_cut,
            rewinds = greatest(old.rewinds, $2) + 1, updated_at = now(),
            metadata = coalesce(old.metadata, excluded.metadata),
            created_at = coalesce(old.created_at, now())
        WHERE old.messages + old.facts = 0
        RETURNING number
    ), copied AS (
        INSERT INTO SCHEMA.invocant_entries
            (session, position, format, entry, is_message, keeps, rewinds, stored_at)
        SELECT copy.number, position, format, entry, is_message, keeps, rewinds, stored_at
        FROM copy, source, SCHEMA.invocant_entries WHERE session = $1 AND position < finish
    )
    SELECT EXISTS (TABLE copy) FROM source"
);

/// The foreign key deletes the entries, and also sees those of an append that this waited for. The
/// waiters go first, since one that takes a session locks its rows in that order too.
const DELETE: &str = "
    WITH waiters AS (
        DELETE FROM SCHEMA.invocant_waiters WHERE session >= $1 AND session < $2 RETURNING 1
    ), sessions AS (
        DELETE FROM SCHEMA.invocant_sessions
        WHERE id >= $1 AND id < $2 AND (SELECT count(*) FROM waiters) >= 0 RETURNING updated_at
    ), memories AS (
        DELETE FROM SCHEMA.invocant_memories WHERE scope >= $3 AND scope < $4
    )
    SELECT count(updated_at) FROM sessions";

/// How often a rewind or a fork starts again because the session changed under it.
const MAX_ATTEMPTS: usize = 100;

pub(crate) async fn set_metadata(database: &Arc<Database>, set: SetMetadata<'_>) -> Result {
    check_key(set.session().id())?;
    if set.may_create() {
        set.session().check_id()?;
    }
    let sql = if set.may_create() { SET_METADATA_OR_CREATE } else { SET_METADATA };
    let values = vec![bytes(set.session().id()), (Box::new(set.json()?) as _, Type::TEXT)];
    database.ask(Retry::UnlessSent, sql, values).await?.pop().map(drop).ok_or_else(no_session)
}

pub(crate) async fn rewind(database: &Arc<Database>, rewind: Rewind<'_>) -> Result {
    for _ in 0..MAX_ATTEMPTS {
        let values = look_up(database, rewind.session(), Some(rewind.before())).await?;
        let values = values.into_iter().chain([None]).map(integer).collect();
        if !database.ask(Retry::UnlessSent, REWIND, values).await?.is_empty() {
            return Ok(());
        }
    }
    Err(keeps_changing())
}

pub(crate) async fn undo(
    database: &Arc<Database>,
    session: Session<'_>,
) -> Result<Option<Message>> {
    check_key(session.id())?;
    for _ in 0..MAX_ATTEMPTS {
        let rows = database.ask(Retry::Always, LAST_FROM_USER, vec![bytes(session.id())]).await?;
        let Some(row) = rows.first() else { return Ok(None) };
        let Some((position, entry)) = entry(row)? else { return Ok(None) };
        let values = [get(row, 3)?, get(row, 4)?, Some(position), get(row, 5)?].map(integer);
        if !database.ask(Retry::UnlessSent, REWIND, values.into()).await?.is_empty() {
            return Ok(entry.as_message().cloned());
        }
    }
    Err(keeps_changing())
}

pub(crate) async fn fork(database: &Arc<Database>, fork: Fork<'_>) -> Result {
    fork.target().check_id()?;
    check_key(fork.target().id())?;
    for _ in 0..MAX_ATTEMPTS {
        let mut values =
            Vec::from(look_up(database, fork.source(), fork.before()).await?.map(integer));
        values.push(bytes(fork.target().id()));
        if let Some(row) = database.ask(Retry::UnlessSent, FORK, values).await?.pop() {
            return get::<bool>(&row, 0)?.then_some(()).ok_or_else(fork_target_in_use);
        }
    }
    Err(keeps_changing())
}

/// A session's number and rewinds, and the position of the message `before` if a log may end there.
/// While the first two stay the same, so does that message.
async fn look_up(
    database: &Arc<Database>,
    session: Session<'_>,
    before: Option<u64>,
) -> Result<[Option<i64>; 3]> {
    check_key(session.id())?;
    let (position, rewinds) = before.map(split_message_id).unzip();
    let values = vec![bytes(session.id()), integer(position), integer(rewinds)];
    let row = database.ask(Retry::Always, LOOK_UP, values).await?.pop().ok_or_else(no_session)?;
    if let Some(id) = before {
        let (_, entry) = entry(&row)?.ok_or_else(|| no_message(id))?;
        entry.as_message().map_or(Ok(()), Rewind::check)?;
    }
    Ok([get(&row, 3)?, get(&row, 4)?, position])
}

fn keeps_changing() -> invocant_core::store::StoreError {
    conflict(format!("the session changed under each of {MAX_ATTEMPTS} attempts: stop its call"))
}

/// Deletes the sessions and the memory scopes in these ranges, and counts the sessions.
pub(crate) async fn delete(
    database: &Arc<Database>,
    ids: Range<Vec<u8>>,
    scopes: Range<Vec<u8>>,
) -> Result<u64> {
    let values = [ids.start, ids.end, scopes.start, scopes.end].map(bytes);
    let rows = database.ask(Retry::UnlessSent, DELETE, values.into()).await?;
    rows.first().map_or(Ok(0), |row| get(row, 0).map(i64::cast_unsigned))
}
