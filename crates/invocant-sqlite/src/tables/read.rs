//! Reading a part of a log.
//!
//! A long read goes in slices, each of which is a job of its own, so that other sessions' reads
//! come in between. The slices need no common snapshot: entries never change, unless the session
//! is rewound or deleted, and then the read starts again.

use std::ops::Range;
use std::time::SystemTime;

use invocant_core::store::{Entry, Log, StoredMessage};
use invocant_sql::errors::missing_entry;
use invocant_sql::{checked_log, message_id};
use rusqlite::{Connection, params};

use super::session::SessionRow;
use super::values::{limit, time};
use crate::error::Result;

/// A slice ends with the entry that takes it past this size.
const SLICE_BYTES: usize = 256 * 1024;

/// The part of a log that is wanted.
#[derive(Clone, Copy)]
pub(crate) enum Part {
    Whole,
    FromLastCut,
    Page { from: Option<u64>, is_forward: bool, limit: usize },
}

/// A read that is under way.
pub(crate) struct Reading {
    id: String,
    part: Part,
    /// The session as the first slice found it.
    session: Option<SessionRow>,
    /// The positions that are still to be read.
    unread: Range<i64>,
    entries: Vec<(u64, Option<SystemTime>, Entry)>,
}

impl Reading {
    pub(crate) fn new(id: &str, part: Part) -> Self {
        Self { id: id.to_owned(), part, session: None, unread: 0..0, entries: Vec::new() }
    }

    /// Whether a slice has been read, and none is left.
    pub(crate) fn is_done(&self) -> bool {
        self.session.is_some() && self.unread.is_empty()
    }

    pub(crate) fn next_slice(mut self, connection: &Connection) -> Result<Self> {
        let session = SessionRow::find(connection, &self.id)?.unwrap_or_default();
        let identity = |session: SessionRow| (session.number, session.rewinds);
        if self.session.map(identity) != Some(identity(session)) {
            self.unread = positions(connection, session, self.part)?;
            (self.session, self.entries) = (Some(session), Vec::new());
        }
        let mut read = connection.prepare_cached(
            "SELECT position, format, entry, rewinds, stored_us FROM entries
             WHERE session = ? AND position >= ? ORDER BY position",
        )?;
        let (mut rows, mut bytes) = (read.query([session.number, self.unread.start])?, 0);
        while bytes < SLICE_BYTES
            && let Some(position) = self.unread.next()
        {
            let row = rows.next()?.filter(|row| row.get(0) == Ok(position));
            let row = row.ok_or_else(|| missing_entry(position))?;
            let json = row.get_ref(2)?.as_bytes().map_err(rusqlite::Error::from)?;
            let entry = Entry::decode(position.cast_unsigned(), row.get(1)?, json)?;
            let stored = row.get::<_, Option<i64>>(4)?.map(time);
            self.entries.push((message_id(position, row.get(3)?), stored, entry));
            bytes += json.len();
        }
        Ok(self)
    }

    /// The log, for a part that goes on to its end.
    pub(crate) fn into_log(self) -> Result<Log> {
        let session = self.session.unwrap_or_default();
        let tail = self.entries.into_iter().map(|(_, _, entry)| entry).collect();
        Ok(checked_log(tail, session.entries, session.messages)?)
    }

    pub(crate) fn into_messages(self) -> Vec<StoredMessage> {
        let stored = self.entries.into_iter().filter_map(|(id, time, entry)| {
            Some(StoredMessage::new(id, time, entry.as_message()?.clone()))
        });
        stored.collect()
    }
}

fn positions(connection: &Connection, session: SessionRow, part: Part) -> Result<Range<i64>> {
    match (part, session.last_cut) {
        (Part::Whole, _) | (Part::FromLastCut, None) => Ok(0..session.entries),
        (Part::FromLastCut, Some(cut)) => {
            let mut start = connection.prepare_cached(
                "SELECT coalesce(min(position), 0) FROM (
                     SELECT position FROM entries
                     WHERE session = ?1 AND position < ?2 AND is_message ORDER BY position DESC
                     LIMIT coalesce(
                         (SELECT max(keeps, 1) FROM entries WHERE session = ?1 AND position = ?2),
                         -1))",
            )?;
            Ok(start.query_row([session.number, cut], |row| row.get(0))?..session.entries)
        }
        (Part::Page { from, is_forward, limit: rows }, _) => {
            let from = from.map(|id| session.position_of(connection, id)).transpose()?;
            let (side, order, from) = match is_forward {
                true => (">", "ASC", from.unwrap_or(-1)),
                false => ("<", "DESC", from.unwrap_or(i64::MAX)),
            };
            let mut page = connection.prepare_cached(&format!(
                "SELECT coalesce(min(position), 0), coalesce(max(position) + 1, 0) FROM (
                     SELECT position FROM entries WHERE session = ? AND position {side} ?
                     AND is_message ORDER BY position {order} LIMIT ?)"
            ))?;
            let values = params![session.number, from, limit(rows)];
            Ok(page.query_row(values, |row| Ok(row.get(0)?..row.get(1)?))?)
        }
    }
}
