//! Adding entries to a log.

use invocant_core::Conversation;
use invocant_core::store::{Entry, SessionStatus, StoreErrorKind};
use rusqlite::{Connection, params};

use super::session::SessionRow;
use super::values::now;
use crate::error::{Error, Result};

/// Entries that are ready to be stored. They are encoded by the caller, since the one thread that
/// writes is everybody's.
pub(crate) struct Step {
    /// How many entries the caller believes that the log has.
    expected: u64,
    rows: Vec<Row>,
    status: Option<SessionStatus>,
}

struct Row {
    json: String,
    is_message: bool,
    keeps: Option<i64>,
}

impl Step {
    pub(crate) fn new(expected: u64, entries: &[Entry]) -> Self {
        let row = |entry: &Entry| Row {
            json: entry.encode(),
            is_message: entry.as_message().is_some(),
            keeps: entry.kept_messages().map(|kept| kept.try_into().unwrap_or(i64::MAX)),
        };
        let status = entries.iter().rev().find_map(Entry::status);
        Self { expected, rows: entries.iter().map(row).collect(), status }
    }

    pub(crate) fn append_to(&self, connection: &Connection, id: &str) -> Result {
        let found = SessionRow::find(connection, id)?;
        self.check(found.unwrap_or_default())?;
        if self.rows.is_empty() {
            return Ok(());
        }
        let session = found.map_or_else(|| SessionRow::create(connection, id), Ok)?;
        let (now, mut messages, mut last_cut) = (now(), 0, session.last_cut);
        let mut insert = connection.prepare_cached(
            "INSERT INTO entries
                 (session, position, format, entry, is_message, keeps, rewinds, stored_us)
             VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
        )?;
        for (row, position) in self.rows.iter().zip(session.entries..) {
            insert.execute(params![
                session.number,
                position,
                Conversation::VERSION,
                row.json,
                row.is_message,
                row.keeps,
                session.rewinds,
                now,
            ])?;
            messages += i64::from(row.is_message);
            last_cut = row.keeps.map(|_| position).or(last_cut);
        }
        let mut grow = connection.prepare_cached(
            "UPDATE sessions
             SET messages = messages + ?2, facts = facts + ?3, status = coalesce(?4, status),
                 unsettled = iif(coalesce(?4, status) = 'idle', 0, unsettled + ?2 + ?3),
                 last_cut = ?5, updated_us = ?6
             WHERE number = ?1",
        )?;
        let (facts, status) = (self.rows.len() as i64 - messages, self.status.map(|s| s.as_str()));
        grow.execute(params![session.number, messages, facts, status, last_cut, now])?;
        Ok(())
    }

    fn check(&self, session: SessionRow) -> Result {
        let (actual, expected) = (session.entries, self.expected);
        if i64::try_from(expected) == Ok(actual) {
            return Ok(());
        }
        let cause = format!("the session is at position {actual}, not {expected}: read it again");
        Err(Error::new(StoreErrorKind::Conflict, cause))
    }
}
