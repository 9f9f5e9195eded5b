//! A session's row.

use invocant_sql::errors::{no_message, no_session};
use invocant_sql::split_message_id;
use rusqlite::{Connection, OptionalExtension, params};

use super::values::now;
use crate::error::Result;

#[derive(Clone, Copy, Default)]
pub(super) struct SessionRow {
    pub(super) number: i64,
    pub(super) messages: i64,
    pub(super) entries: i64,
    pub(super) unsettled: i64,
    pub(super) last_cut: Option<i64>,
    pub(super) rewinds: i64,
}

impl SessionRow {
    pub(super) fn find(connection: &Connection, id: &str) -> Result<Option<Self>> {
        let mut find = connection.prepare_cached(
            "SELECT number, messages, messages + facts, unsettled, last_cut, rewinds
             FROM sessions WHERE id = ?",
        )?;
        let row = find.query_row([id], |row| row.try_into()).optional()?;
        Ok(row.map(|(number, messages, entries, unsettled, last_cut, rewinds)| Self {
            number,
            messages,
            entries,
            unsettled,
            last_cut,
            rewinds,
        }))
    }

    pub(super) fn get(connection: &Connection, id: &str) -> Result<Self> {
        Ok(Self::find(connection, id)?.ok_or_else(no_session)?)
    }

    pub(super) fn create(connection: &Connection, id: &str) -> Result<Self> {
        let create = "INSERT INTO sessions (id, created_us, updated_us) VALUES (?1, ?2, ?2)";
        let number = connection.prepare_cached(create)?.insert(params![id, now()])?;
        Ok(Self { number, ..Self::default() })
    }

    /// The position of the message with this id.
    pub(super) fn position_of(&self, connection: &Connection, id: u64) -> Result<i64> {
        let (position, rewinds) = split_message_id(id);
        let mut find = connection.prepare_cached(
            "SELECT 1 FROM entries WHERE session = ? AND position = ? AND rewinds = ? AND is_message",
        )?;
        if find.exists([self.number, position, rewinds])? {
            return Ok(position);
        }
        Err(no_message(id).into())
    }
}
