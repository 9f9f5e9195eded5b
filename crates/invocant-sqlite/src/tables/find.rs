//! Lists of sessions.

use std::ops::Range;

use invocant_core::store::{FindSessions, SessionInfo, SessionStatus, StoreError};
use rusqlite::{Connection, Row, params};

use super::values::{limit, microseconds, time};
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
            Some(status) if status != SessionStatus::Idle => {
                ("sessions_by_status", "status <> 'idle' AND status = ?3")
            }
            _ if find.is_newest_first() && ids.start.is_empty() => {
                ("sessions_by_time", "status = coalesce(?3, status)")
            }
            _ => ("sqlite_autoindex_sessions_1", "status = coalesce(?3, status)"),
        };
        let order = if find.is_newest_first() { "updated_us DESC, id DESC" } else { "id" };
        let sql = format!(
            "SELECT id, visible_messages, updated_us, created_us, status, metadata, engine,
                 was_dropped
             FROM sessions INDEXED BY {index}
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
        let mut found = Vec::new();
        while found.len() < self.limit
            && let Some(row) = rows.next()?
        {
            let session = describe(connection, locks, row)?;
            if session.is_abandoned() || !self.is_abandoned_only {
                found.push(session);
            }
        }
        Ok(found)
    }
}

fn describe(connection: &Connection, locks: &LockFiles, row: &Row<'_>) -> Result<SessionInfo> {
    let (id, status): (String, String) = (row.get(0)?, row.get(4)?);
    let metadata = invocant_sql::metadata(row.get::<_, Option<String>>(5)?.as_deref())?;
    let status = status.parse()?;
    let is_held = status == SessionStatus::Running && has_live_ticket(connection, locks, &id)?;
    Ok(SessionInfo::new(id, row.get::<_, i64>(1)?.cast_unsigned(), time(row.get(2)?))
        .with_created_at(row.get::<_, Option<i64>>(3)?.map(time))
        .with_status(status, is_held)
        .with_engine(row.get(6)?)
        .with_was_dropped(row.get(7)?)
        .with_metadata(metadata))
}

fn has_live_ticket(connection: &Connection, locks: &LockFiles, id: &str) -> Result<bool> {
    let mut slots =
        connection.prepare_cached("SELECT DISTINCT slot FROM tickets WHERE session = ?")?;
    let slots = slots.query_map([id], |row| row.get(0))?.collect::<rusqlite::Result<Vec<_>>>()?;
    Ok(slots.into_iter().any(|slot| !locks.is_vacant(slot)))
}
