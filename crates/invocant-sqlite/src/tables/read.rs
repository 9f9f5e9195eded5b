//! Reading a part of a log.
//!
//! A long read goes in slices, each of which is a job of its own, so that other sessions' reads
//! come in between. The slices need no common snapshot: entries never change, unless the session
//! is rewound, deleted or has some taken back, and then the read starts again.

use std::ops::Range;
use std::time::SystemTime;

use invocant_core::store::{Entry, Log, StoredMessage};
use invocant_sql::errors::missing_entry;
use invocant_sql::{checked_log, key_hash};
use rusqlite::{Connection, params};

use super::keys::SessionKeys;
use super::session::{SERIAL, SessionRow};
use super::values::{limit, time};
use crate::error::Result;

/// A slice ends with the entry that takes it past this size.
const SLICE_BYTES: usize = 256 * 1024;

/// The part of a log that is wanted.
#[derive(Clone, Copy)]
pub(crate) enum Part {
    Whole,
    FromLastCut,
    Page { from: Option<u64>, is_forward: bool, limit: usize, includes_hidden: bool },
}

/// A read that is under way.
pub(crate) struct Reading {
    id: String,
    part: Part,
    /// The session as the first slice found it.
    session: Option<SessionRow>,
    /// The positions that are still to be read.
    unread: Range<i64>,
    rows: Vec<Row>,
}

struct Row {
    serial: i64,
    time: Option<SystemTime>,
    is_hidden: bool,
    entry: Entry,
}

impl Reading {
    pub(crate) fn new(id: &str, part: Part) -> Self {
        Self { id: id.to_owned(), part, session: None, unread: 0..0, rows: Vec::new() }
    }

    /// Whether a slice has been read, and none is left.
    pub(crate) fn is_done(&self) -> bool {
        self.session.is_some() && self.unread.is_empty()
    }

    pub(crate) fn next_slice(mut self, connection: &Connection) -> Result<Self> {
        let session = SessionRow::find(connection, &self.id)?.unwrap_or_default();
        let identity = |session: SessionRow| (session.number, session.revision);
        if self.session.map(identity) != Some(identity(session)) {
            self.unread = positions(connection, session, self.part)?;
            (self.session, self.rows) = (Some(session), Vec::new());
        }
        let mut read = connection.prepare_cached(&format!(
            "SELECT position, format, entry, {SERIAL}, stored_us, is_hidden FROM entries
             WHERE session = ? AND position >= ? ORDER BY position"
        ))?;
        let (mut rows, mut bytes) = (read.query([session.number, self.unread.start])?, 0);
        while bytes < SLICE_BYTES
            && let Some(position) = self.unread.next()
        {
            let row = rows.next()?.filter(|row| row.get(0) == Ok(position));
            let row = row.ok_or_else(|| missing_entry(position))?;
            let json = row.get_ref(2)?.as_bytes().map_err(rusqlite::Error::from)?;
            let entry = Entry::decode(position.cast_unsigned(), row.get(1)?, json)?;
            let time = row.get::<_, Option<i64>>(4)?.map(time);
            self.rows.push(Row { serial: row.get(3)?, time, is_hidden: row.get(5)?, entry });
            bytes += json.len();
        }
        Ok(self)
    }

    /// The log, for a part that goes on to its end.
    pub(crate) fn into_log(self) -> Result<Log> {
        let session = self.session.unwrap_or_default();
        let tail = self.rows.into_iter().map(|row| row.entry).collect();
        Ok(checked_log(tail, session.entries, session.messages)?)
    }

    pub(crate) fn into_messages(self) -> Vec<StoredMessage> {
        let includes_hidden = matches!(self.part, Part::Page { includes_hidden: true, .. });
        let rows = self.rows.into_iter().filter(|row| includes_hidden || !row.is_hidden);
        let stored = rows.filter_map(|row| {
            let (id, message) = (row.serial.cast_unsigned(), row.entry.as_message()?.clone());
            Some(StoredMessage::new(id, row.time, message).with_is_hidden(row.is_hidden))
        });
        stored.collect()
    }

    /// The keys, for a read of the whole log.
    pub(crate) fn into_keys(self) -> SessionKeys {
        let rows = self.rows.iter().zip(0..);
        let keys = rows.filter_map(|(row, position)| Some((key_hash(&row.entry.key()?), position)));
        SessionKeys { session: self.session.unwrap_or_default(), keys: keys.collect() }
    }
}

fn positions(connection: &Connection, session: SessionRow, part: Part) -> Result<Range<i64>> {
    match (part, session.last_cut) {
        (Part::Whole, _) | (Part::FromLastCut, None) => Ok(0..session.entries),
        (Part::FromLastCut, Some(cut)) => {
            let mut start = connection.prepare_cached(
                "SELECT coalesce(min(position), 0) FROM (
                     SELECT position FROM entries
                     WHERE session = ?1 AND position < ?2 AND is_message AND NOT is_hidden
                     ORDER BY position DESC
                     LIMIT coalesce(
                         (SELECT max(keeps, 1) FROM entries WHERE session = ?1 AND position = ?2),
                         -1))",
            )?;
            Ok(start.query_row([session.number, cut], |row| row.get(0))?..session.entries)
        }
        (Part::Page { from, is_forward, limit: rows, includes_hidden }, _) => {
            let from =
                from.map(|id| session.position_of(connection, id, includes_hidden)).transpose()?;
            let (side, order, from) = match is_forward {
                true => (">", "ASC", from.unwrap_or(-1)),
                false => ("<", "DESC", from.unwrap_or(i64::MAX)),
            };
            let mut page = connection.prepare_cached(&format!(
                "SELECT coalesce(min(position), 0), coalesce(max(position) + 1, 0) FROM (
                     SELECT position FROM entries WHERE session = ? AND position {side} ?
                     AND is_message AND (? OR NOT is_hidden) ORDER BY position {order} LIMIT ?)"
            ))?;
            let values = params![session.number, from, includes_hidden, limit(rows)];
            Ok(page.query_row(values, |row| Ok(row.get(0)?..row.get(1)?))?)
        }
    }
}
