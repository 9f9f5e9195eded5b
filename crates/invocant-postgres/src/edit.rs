//! The changes that an application makes to sessions.

use std::ops::Range;
use std::sync::Arc;

use invocant_core::Message;
use invocant_core::store::{FileStore, Rewind, Session, SetMetadata, StoreError};
use invocant_sql::errors::{no_message, no_session};
use tokio_postgres::types::Type;

use crate::database::{Database, Retry, Value, bytes, integer};
use crate::error::{Result, check_key, conflict};
use crate::rows::{entry, get};
use crate::serials::{message_by_id, serial};

const SET_METADATA: &str = "
    UPDATE SCHEMA.invocant_sessions SET metadata = $2
    WHERE id = $1 AND updated_at IS NOT NULL RETURNING DURABLY";

const SET_METADATA_OR_CREATE: &str = "
    INSERT INTO SCHEMA.invocant_sessions AS old (id, metadata, created_at, updated_at)
    VALUES ($1, $2, now(), now())
    ON CONFLICT (id) DO UPDATE SET metadata = $2, updated_at = coalesce(old.updated_at, now()),
        created_at = CASE WHEN old.updated_at IS NULL THEN now() ELSE old.created_at END
    RETURNING DURABLY";

/// A session, and the last visible message that its user wrote. The patterns cannot match inside a
/// text, where JSON escapes the quotes.
const LAST_FROM_USER: &str = r#"
    SELECT position, format, entry, number, revision, visible_messages + other_entries
    FROM SCHEMA.invocant_sessions JOIN LATERAL (
        SELECT position, format, entry FROM SCHEMA.invocant_entries
        WHERE session = number AND is_message AND NOT is_hidden
            AND entry LIKE '{"role":"user"%' AND entry NOT LIKE '%"is_from_loop":true%'
        ORDER BY position DESC LIMIT 1
    ) AS last ON true
    WHERE id = $1"#;

/// Of some entries, the number of `visible_messages`.
pub(crate) const MESSAGES: &str = "count(*) FILTER (WHERE is_message AND NOT is_hidden)";

/// Of some entries, the `last_cut`.
pub(crate) const LAST_CUT: &str =
    "max(position) FILTER (WHERE keeps IS NOT NULL AND NOT is_hidden)";

/// Makes the session `old` idle. Its holder may no longer append, but keeps its lease, so that no
/// other call starts while its tools may still run.
pub(crate) const START_OVER: &str = "
    status = 'idle', unsettled = 0, engine = NULL, was_dropped = false, is_revoked = true,
    revision = old.revision + 1, updated_at = now()";

/// Erases the message at a [`Place`], all that follows it, and the hidden entries just before it,
/// which are those that it took back. With `$4`, the log must have that many entries.
///
/// It changes nothing if an append gets in between its snapshot and its lock on the row, since it
/// could not see those entries to delete them.
fn erase_statement() -> String {
    format!(
        "WITH seen AS (
            SELECT visible_messages + other_entries AS entries, files_moved AS moves, greatest((
                SELECT position + 1 FROM SCHEMA.invocant_entries
                WHERE session = $1 AND position < $3 AND NOT is_hidden ORDER BY position DESC LIMIT 1
            ), (
                SELECT position + 1 FROM SCHEMA.invocant_child_entries
                WHERE session = $1 AND position < $3 AND NOT is_hidden ORDER BY position DESC LIMIT 1
            ), 0) AS finish
            FROM SCHEMA.invocant_sessions WHERE number = $1
        ), shortened AS (
            UPDATE SCHEMA.invocant_sessions AS old
            SET (visible_messages, other_entries, last_cut) = (
                    SELECT {MESSAGES}, finish - {MESSAGES}, {LAST_CUT} FROM SCHEMA.invocant_entries
                    WHERE session = $1 AND position < finish),
                serial_base = serial_base + entries - finish, {START_OVER}
            FROM seen
            WHERE number = $1 AND revision = $2 AND visible_messages + other_entries = entries
                AND entries = coalesce($4, entries) AND files_moved = moves
            RETURNING finish
        ), erased AS (
            DELETE FROM SCHEMA.invocant_entries WHERE session = $1 AND position >= (TABLE shortened)
        ), erased_children AS (
            DELETE FROM SCHEMA.invocant_child_entries
            WHERE session = $1 AND position >= (TABLE shortened)
        ), unnamed AS (
            DELETE FROM SCHEMA.invocant_file_names WHERE session = $1 AND position >= (TABLE shortened)
        ), forgotten AS (
            DELETE FROM SCHEMA.invocant_keys WHERE session = $1 AND position >= (TABLE shortened)
        )
        SELECT DURABLY FROM shortened"
    )
}

/// The foreign keys delete all that is a session's, also of an append that this waited for. The
/// waiters go first, since one that takes a session locks its rows in that order too. Each holder is
/// left a note, and the notes of holders that died long ago are cleared away.
const DELETE: &str = "
    WITH waiters AS (
        DELETE FROM SCHEMA.invocant_waiters WHERE session >= $1 AND session < $2 RETURNING 1
    ), sessions AS (
        DELETE FROM SCHEMA.invocant_sessions
        WHERE id >= $1 AND id < $2 AND (SELECT count(*) FROM waiters) >= 0
        RETURNING updated_at, holder, hold
    ), noted AS (
        INSERT INTO SCHEMA.invocant_deleted_holds (holder, hold)
        SELECT holder, hold FROM sessions WHERE holder IS NOT NULL ON CONFLICT DO NOTHING
    ), cleared AS (
        DELETE FROM SCHEMA.invocant_deleted_holds WHERE (holder, hold) IN (
            SELECT holder, hold FROM SCHEMA.invocant_deleted_holds
            WHERE deleted_at < now() - interval '1 day' FOR UPDATE SKIP LOCKED)
    ), memories AS (
        DELETE FROM SCHEMA.invocant_memories WHERE scope >= $3 AND scope < $4
    )
    SELECT count(updated_at), DURABLY FROM sessions";

/// How often a rewind, an undo or a fork starts again because the session changed under it.
pub(crate) const MAX_ATTEMPTS: usize = 100;

pub(crate) async fn set_metadata(database: &Arc<Database>, set: SetMetadata<'_>) -> Result {
    check_key(set.session().id())?;
    if set.may_create() {
        set.session().check_id()?;
    }
    let sql = if set.may_create() { SET_METADATA_OR_CREATE } else { SET_METADATA };
    let values = vec![bytes(set.session().id()), (Box::new(set.json()?) as _, Type::TEXT)];
    database.ask(Retry::UnlessSent, sql, values).await?.pop().map(drop).ok_or_else(no_session)
}

/// A position in a session. What comes before it stays the same for as long as the revision does.
pub(crate) struct Place {
    pub(crate) number: i64,
    revision: i64,
    pub(crate) position: i64,
}

impl Place {
    /// The place of the message `before`, if a log may end there. With none, where the log ended
    /// when the session was last idle.
    pub(crate) async fn look_up(
        database: &Arc<Database>,
        session: Session<'_>,
        before: Option<u64>,
    ) -> Result<Self> {
        check_key(session.id())?;
        let sql = format!(
            "SELECT position, format, entry, number, revision,
                coalesce(position, visible_messages + other_entries - unsettled)
            FROM SCHEMA.invocant_sessions LEFT JOIN LATERAL ({}) AS message ON NOT is_hidden
            WHERE id = $1 AND updated_at IS NOT NULL",
            message_by_id()
        );
        let values = vec![bytes(session.id()), serial(before)];
        let row = database.ask(Retry::Always, sql, values).await?.pop().ok_or_else(no_session)?;
        if let Some(id) = before {
            let (_, entry) = entry(&row)?.ok_or_else(|| no_message(id))?;
            entry.as_message().map_or(Ok(()), Rewind::check)?;
        }
        Ok(Self { number: get(&row, 3)?, revision: get(&row, 4)?, position: get(&row, 5)? })
    }

    /// A statement's `$1` to `$3`.
    pub(crate) fn values(&self) -> Vec<Value> {
        [self.number, self.revision, self.position].map(|value| integer(Some(value))).into()
    }

    /// It is false if the session has changed, and then nothing is erased.
    async fn erase(&self, database: &Arc<Database>, entries: Option<i64>) -> Result<bool> {
        let mut values = self.values();
        values.push(integer(entries));
        Ok(!database.ask(Retry::UnlessSent, erase_statement(), values).await?.is_empty())
    }
}

pub(crate) async fn rewind(database: &Arc<Database>, rewind: Rewind<'_>) -> Result {
    for _ in 0..MAX_ATTEMPTS {
        let place = Place::look_up(database, rewind.session(), Some(rewind.before())).await?;
        if place.erase(database, None).await? {
            return Ok(());
        }
    }
    Err(keeps_changing())
}

pub(crate) async fn undo(
    database: &Arc<Database>,
    files: &dyn FileStore,
    session: Session<'_>,
) -> Result<Option<Message>> {
    check_key(session.id())?;
    for _ in 0..MAX_ATTEMPTS {
        let rows = database.ask(Retry::Always, LAST_FROM_USER, vec![bytes(session.id())]).await?;
        let Some(row) = rows.first() else { return Ok(None) };
        let Some((position, entry)) = entry(row)? else { return Ok(None) };
        let place = Place { number: get(row, 3)?, revision: get(row, 4)?, position };
        for file in entry.files() {
            if let Some(stored) = files.get_file(session, file.id()).await? {
                stored.load_into(file);
            }
        }
        if place.erase(database, get(row, 5)?).await? {
            return Ok(entry.as_message().cloned());
        }
    }
    Err(keeps_changing())
}

pub(crate) fn keeps_changing() -> StoreError {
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
