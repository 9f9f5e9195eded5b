//! Expiring sessions, and finishing an import.

use std::ops::Range;
use std::time::SystemTime;

use invocant_core::store::{DeleteIdle, SessionInfo};
use invocant_sql::integer;
use rusqlite::{Connection, params};

use super::edit::delete;
use super::pulses::Pulses;
use super::session::SessionRow;
use super::values::microseconds;
use crate::error::Result;
use crate::lock_file::LockFiles;

pub(crate) fn delete_idle(
    connection: &Connection,
    locks: &LockFiles,
    ids: &Range<Vec<u8>>,
    time: SystemTime,
) -> Result<u64> {
    let mut find = connection.prepare_cached(
        "SELECT id FROM sessions
         WHERE id >= CAST(?1 AS TEXT) AND id < CAST(?2 AS TEXT) AND updated_us < ?3
             AND touched_us < ?3 AND engine IS NULL",
    )?;
    let mut rows = find.query(params![ids.start, ids.end, microseconds(time)])?;
    let (mut idle, mut pulses) = (Vec::new(), Pulses::new(connection, locks));
    while idle.len() < DeleteIdle::BATCH
        && let Some(row) = rows.next()?
    {
        let id: String = row.get(0)?;
        if !pulses.is_held(&id)? {
            idle.push(id);
        }
    }
    drop(rows);
    idle.iter().try_for_each(|id| delete(connection, id))?;
    Ok(idle.len() as u64)
}

pub(crate) fn restore(
    connection: &Connection,
    info: &SessionInfo,
    times: &[(u64, SystemTime)],
    unsettled: u64,
) -> Result {
    let number = SessionRow::get(connection, info.id())?.number;
    let (created, updated) = (info.created_at().map(microseconds), microseconds(info.updated_at()));
    connection.execute(
        "UPDATE sessions
         SET created_us = ?2, updated_us = ?3, touched_us = 0, was_dropped = ?4, unsettled = ?5,
             status = iif(?5 = 0, 'idle', status), engine = iif(?5 = 0, NULL, engine)
         WHERE number = ?1",
        params![number, created, updated, info.was_dropped(), integer(unsettled)],
    )?;
    let mut set = connection
        .prepare_cached("UPDATE entries SET stored_us = ? WHERE session = ? AND position = ?")?;
    for &(position, time) in times {
        set.execute([microseconds(time), number, integer(position)])?;
    }
    Ok(())
}
