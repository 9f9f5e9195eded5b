//! A session's row.

use std::cmp::Ordering;

use invocant_sql::errors::{no_message, no_session};
use rusqlite::{Connection, OptionalExtension, params};

use super::values::now;
use crate::error::Result;

/// An entry's serial, in any format.
pub(super) const SERIAL: &str = "coalesce(serial, (old_rewinds << 32) | position)";

#[derive(Clone, Copy, Default)]
pub(super) struct SessionRow {
    pub(super) number: i64,
    /// Only the visible ones.
    pub(super) messages: i64,
    pub(super) entries: i64,
    pub(super) unsettled: i64,
    pub(super) last_cut: Option<i64>,
    pub(super) revision: i64,
    pub(super) serial_base: i64,
}

impl SessionRow {
    pub(super) fn find(connection: &Connection, id: &str) -> Result<Option<Self>> {
        let mut find = connection.prepare_cached(
            "SELECT number, visible_messages, visible_messages + other_entries, unsettled, last_cut,
                 revision, serial_base
             FROM sessions WHERE id = ?",
        )?;
        let row = find.query_row([id], |row| row.try_into()).optional()?;
        Ok(row.map(|(number, messages, entries, unsettled, last_cut, revision, serial_base)| {
            Self { number, messages, entries, unsettled, last_cut, revision, serial_base }
        }))
    }

    pub(super) fn get(connection: &Connection, id: &str) -> Result<Self> {
        Ok(Self::find(connection, id)?.ok_or_else(no_session)?)
    }

    /// Its serials start above those of older formats, and stay below 2^53, so that JavaScript
    /// reads them exactly.
    pub(super) fn create(connection: &Connection, id: &str) -> Result<Self> {
        let mut create = connection.prepare_cached(
            "INSERT INTO sessions (id, created_us, updated_us, is_indexed, serial_base)
             VALUES (?1, ?2, ?2, true, (1 << 50) + (random() & ((1 << 51) - 1)))",
        )?;
        create.execute(params![id, now()])?;
        Self::get(connection, id)
    }

    /// How many children's entries come before this position.
    pub(super) fn children_before(&self, connection: &Connection, position: i64) -> Result<i64> {
        let mut last = connection.prepare_cached(
            "SELECT ordinal FROM child_entries WHERE session = ? AND position < ?
             ORDER BY position DESC LIMIT 1",
        )?;
        Ok(last.query_row([self.number, position], |row| row.get(0)).optional()?.unwrap_or(0))
    }

    /// The position of the message with this id. Serials grow along a session, so halving finds it
    /// with no index of its own.
    pub(super) fn position_of(
        &self,
        connection: &Connection,
        id: u64,
        may_be_hidden: bool,
    ) -> Result<i64> {
        let mut look = connection.prepare_cached(&format!(
            "SELECT position, {SERIAL}, is_message AND (? OR NOT is_hidden) FROM entries
             WHERE session = ? AND position >= ? ORDER BY position LIMIT 1"
        ))?;
        let mut span = 0..self.entries;
        while !span.is_empty() {
            let middle = span.start.midpoint(span.end);
            let found =
                look.query_row(params![may_be_hidden, self.number, middle], |row| row.try_into());
            // Where only children's entries follow, the message can only be earlier.
            let (position, serial, counts): (i64, i64, bool) =
                found.optional()?.unwrap_or((middle, i64::MAX, false));
            match serial.cast_unsigned().cmp(&id) {
                Ordering::Less => span.start = position.saturating_add(1),
                Ordering::Greater => span.end = middle,
                Ordering::Equal if counts => return Ok(position),
                Ordering::Equal => break,
            }
        }
        Err(no_message(id).into())
    }
}
