//! Lists of sessions.

use std::ops::Range;

use invocant_core::store::{FindSessions, SessionInfo, SessionStatus, StoreError};
use invocant_sql::described;
use rusqlite::{Connection, Row, params};

use super::pulses::Pulses;
use super::values::{decode, limit, microseconds, time};
use crate::error::Result;
use crate::lock_file::LockFiles;

/// The ids of the first `rows` sessions that have messages, from `first` on.
pub(crate) fn list(connection: &Connection, first: &str, rows: usize) -> Result<Vec<String>> {
    let list = "SELECT id FROM sessions WHERE id >= ? AND visible_messages > 0 ORDER BY id LIMIT ?";
    let mut list = connection.prepare_cached(list)?;
    let ids = list.query_map(params![first, limit(rows)], |row| row.get(0))?;
    Ok(ids.collect::<rusqlite::Result<_>>()?)
}

/// A [`FindSessions`] as a statement and its values, which can go to another thread.
pub(crate) struct Search {
    sql: String,
    ids: Range<Vec<u8>>,
    status: Option<SessionStatus>,
    /// The time and the id that a session must come before, in a list that is newest first.
    newer: (i64, String),
    is_abandoned_only: bool,
    limit: usize,
}

impl Search {
    pub(crate) fn new(find: FindSessions<'_>) -> Result<Self, StoreError> {
        let (mut ids, mut newer) = (find.id_range()?, (i64::MAX, String::new()));
        match find.after() {
            Some(after) if find.is_newest_first() => {
                newer = (microseconds(after.updated_at()), after.id().to_owned());
            }
            Some(after) => ids.start = ids.start.max(format!("{}\0", after.id()).into()),
            None => {}
        }
        // SQLite plans a statement without looking at its values, so it is told which index fits.
        let (index, condition) = match find.status() {
            // It starts from the items, since any number of suspended sessions may have none.
            _ if find.is_recoverable_only() => (
                "NOT INDEXED",
                "number IN (
                     SELECT number FROM sessions INDEXED BY sessions_by_status
                     WHERE status <> 'idle' AND status = 'running' AND NOT was_dropped
                     UNION ALL
                     SELECT number FROM items CROSS JOIN sessions ON number = session
                     WHERE wakes AND status = 'suspended')",
            ),
            Some(status) if status != SessionStatus::Idle => {
                ("INDEXED BY sessions_by_status", "status <> 'idle' AND status = ?3")
            }
            _ if find.is_newest_first() && ids.start.is_empty() => {
                ("INDEXED BY sessions_by_time", "status = coalesce(?3, status)")
            }
            _ => ("INDEXED BY sqlite_autoindex_sessions_1", "status = coalesce(?3, status)"),
        };
        let order = if find.is_newest_first() { "updated_us DESC, id DESC" } else { "id" };
        let sql = format!(
            "SELECT id, visible_messages, updated_us, created_us, status, metadata, engine,
                 was_dropped, used
             FROM sessions {index}
             WHERE id >= CAST(?1 AS TEXT) AND id < CAST(?2 AS TEXT) AND {condition}
                 AND (updated_us, id) < (?4, ?5)
             ORDER BY {order} LIMIT ?6"
        );
        let (status, is_abandoned_only) = (find.status(), find.is_abandoned_only());
        Ok(Self { sql, ids, status, newer, is_abandoned_only, limit: find.limit() })
    }

    pub(crate) fn run(
        &self,
        connection: &Connection,
        locks: &LockFiles,
    ) -> Result<Vec<SessionInfo>> {
        let mut find = connection.prepare_cached(&self.sql)?;
        let mut rows = find.query(params![
            self.ids.start,
            self.ids.end,
            self.status.map(SessionStatus::as_str),
            self.newer.0,
            self.newer.1,
            // Whether a session is abandoned depends on the lock files, which SQL cannot see. So
            // the limit is applied afterwards.
            if self.is_abandoned_only { i64::MAX } else { limit(self.limit) },
        ])?;
        let (mut found, mut pulses) = (Vec::new(), Pulses::new(connection, locks));
        while found.len() < self.limit
            && let Some(row) = rows.next()?
        {
            let id: String = row.get(0)?;
            let is_held = bytes(row, 4)? != Some(b"idle") && pulses.is_held(&id)?;
            let session = describe(row, id, is_held)?;
            if !self.is_abandoned_only || !(is_held || session.engine().is_some()) {
                found.push(session);
            }
        }
        Ok(found)
    }
}

fn describe(row: &Row<'_>, id: String, is_held: bool) -> Result<SessionInfo> {
    let session = SessionInfo::new(id, row.get::<_, i64>(1)?.cast_unsigned(), time(row.get(2)?))
        .with_created_at(row.get::<_, Option<i64>>(3)?.map(time))
        .with_engine(bytes(row, 6)?.map(|name| String::from_utf8_lossy(name).into()))
        .with_was_dropped(row.get(7)?)
        .with_metrics(decode(row.get_ref(8)?).unwrap_or_default());
    Ok(described(session, bytes(row, 4)?.unwrap_or_default(), is_held, bytes(row, 5)?))
}

/// A text as it is stored, which need not be UTF-8.
fn bytes<'a>(row: &'a Row<'_>, column: usize) -> Result<Option<&'a [u8]>> {
    Ok(row.get_ref(column)?.as_bytes_or_null().map_err(rusqlite::Error::from)?)
}
