//! Adding entries to a log.

use invocant_core::Conversation;
use invocant_core::store::{SessionStatus, StoreErrorKind};
use invocant_sql::Step;
use rusqlite::{Connection, params};

use super::session::SessionRow;
use super::values::now;
use crate::error::{Error, Result};

pub(crate) fn append(connection: &Connection, id: &str, step: &Step) -> Result {
    let found = SessionRow::find(connection, id)?;
    let (actual, expected) = (found.unwrap_or_default().entries, step.expected());
    if actual != expected {
        let cause = format!("the session is at position {actual}, not {expected}: read it again");
        return Err(Error::new(StoreErrorKind::Conflict, cause));
    }
    if step.rows().is_empty() {
        return Ok(());
    }
    let session = found.map_or_else(|| SessionRow::create(connection, id), Ok)?;
    let now = now();
    let mut insert = connection.prepare_cached(
        "INSERT INTO entries (session, position, format, entry, is_message, keeps, rewinds, stored_us)
         VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
    )?;
    for (row, position) in step.rows().iter().zip(session.entries..) {
        insert.execute(params![
            session.number,
            position,
            Conversation::VERSION,
            row.json(),
            row.is_message(),
            row.keeps(),
            session.rewinds,
            now,
        ])?;
    }
    let mut grow = connection.prepare_cached(
        "UPDATE sessions
         SET messages = messages + ?2, facts = facts + ?3, status = coalesce(?4, status),
             unsettled = iif(coalesce(?4, status) = 'idle', 0, unsettled + ?2 + ?3),
             last_cut = coalesce(?5, last_cut), updated_us = ?6
         WHERE number = ?1",
    )?;
    let (status, cut) = (step.status().map(SessionStatus::as_str), step.last_cut());
    grow.execute(params![session.number, step.messages(), step.facts(), status, cut, now])?;
    Ok(())
}
