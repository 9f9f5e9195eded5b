//! Reading a part of a log.
//!
//! A long read goes in slices, each of which is a job of its own, so that other sessions' reads
//! come in between. The slices need no common snapshot: entries never change, unless the session
//! is rewound, deleted or has some taken back, and then the read starts again.

use std::ops::Range;
use std::time::SystemTime;

use invocant_core::store::{Entry, Log, ReadLog, StoredMessage};
use invocant_sql::{checked_log, integer, key_hash, with_gaps};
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
    Log { from_last_cut: bool, start: i64, children_from: i64 },
    Page { from: Option<u64>, is_forward: bool, limit: usize, includes_hidden: bool },
    Entries { before: i64, limit: usize },
}

impl Part {
    pub(crate) fn log(read: ReadLog<'_>) -> Self {
        Self::Log {
            from_last_cut: read.is_from_last_cut(),
            start: integer(read.start()),
            children_from: integer(read.children_from()),
        }
    }

    fn children_from(self) -> i64 {
        if let Self::Log { children_from, .. } = self { children_from } else { i64::MAX }
    }
}

/// A read that is under way.
pub(crate) struct Reading {
    id: String,
    part: Part,
    /// The session as the first slice found it.
    session: Option<SessionRow>,
    /// The positions that are wanted.
    span: Range<i64>,
    /// The first of them that is still to be read.
    next: i64,
    /// How many of them are children's entries that are not wanted.
    skipped: i64,
    rows: Vec<Row>,
}

struct Row {
    position: i64,
    serial: i64,
    time: Option<SystemTime>,
    is_hidden: bool,
    entry: Entry,
}

impl Reading {
    pub(crate) fn new(id: &str, part: Part) -> Self {
        let (id, rows) = (id.to_owned(), Vec::new());
        Self { id, part, session: None, span: 0..0, next: 0, skipped: 0, rows }
    }

    /// Whether a slice has been read, and none is left.
    pub(crate) fn is_done(&self) -> bool {
        self.session.is_some() && self.next >= self.span.end
    }

    pub(crate) fn next_slice(mut self, connection: &Connection) -> Result<Self> {
        let session = SessionRow::find(connection, &self.id)?.unwrap_or_default();
        let identity = |session: SessionRow| (session.number, session.revision);
        if self.session.map(identity) != Some(identity(session)) {
            self.span = positions(connection, session, self.part)?;
            (self.session, self.next, self.rows) = (Some(session), self.span.start, Vec::new());
            let skips_until = self.part.children_from().min(self.span.end).max(self.span.start);
            self.skipped = (session.children_before(connection, skips_until)?)
                .saturating_sub(session.children_before(connection, self.span.start)?);
        }
        // SQLite merges the two as it goes, so a slice costs no more than its own rows.
        let mut read = connection.prepare_cached(&format!(
            "SELECT position, format, entry, {SERIAL}, stored_us, is_hidden FROM entries
             WHERE session = ?1 AND position >= ?2 AND position < ?4
             UNION ALL
             SELECT position, format, entry, 0, NULL, is_hidden FROM child_entries
             WHERE session = ?1 AND position >= ?3 AND position < ?4
             ORDER BY position"
        ))?;
        let children_from = self.part.children_from().max(self.next);
        let mut rows = read.query([session.number, self.next, children_from, self.span.end])?;
        let mut bytes = 0;
        while bytes < SLICE_BYTES {
            let Some(row) = rows.next()? else {
                self.next = self.span.end;
                break;
            };
            let position: i64 = row.get(0)?;
            let json = row.get_ref(2)?.as_bytes().map_err(rusqlite::Error::from)?;
            let entry = Entry::decode(position.cast_unsigned(), row.get(1)?, json)?;
            let (serial, time) = (row.get(3)?, row.get::<_, Option<i64>>(4)?.map(time));
            self.rows.push(Row { position, serial, time, is_hidden: row.get(5)?, entry });
            (self.next, bytes) = (position + 1, bytes + json.len());
        }
        Ok(self)
    }

    /// The log, for a part that goes on to its end.
    pub(crate) fn into_log(self) -> Result<Log> {
        let session = self.session.unwrap_or_default();
        let rows = self.rows.into_iter().map(|row| (row.position, row.entry)).collect();
        let tail = with_gaps(rows, self.span, self.skipped)?;
        Ok(checked_log(tail, session.entries, session.messages)?)
    }

    pub(crate) fn into_entries(self) -> Vec<(u64, Entry)> {
        let rows = self.rows.into_iter().filter(|row| !row.is_hidden);
        rows.map(|row| (row.position.cast_unsigned(), row.entry)).collect()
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
        let keys =
            self.rows.iter().filter_map(|row| Some((key_hash(&row.entry.key()?), row.position)));
        SessionKeys { session: self.session.unwrap_or_default(), keys: keys.collect() }
    }
}

fn positions(connection: &Connection, session: SessionRow, part: Part) -> Result<Range<i64>> {
    match part {
        Part::Log { from_last_cut, start, .. } => {
            let cut = session.last_cut.filter(|_| from_last_cut);
            let first_kept = cut.map_or(Ok(0), |cut| first_kept(connection, session, cut))?;
            Ok(start.max(first_kept).min(session.entries)..session.entries)
        }
        Part::Entries { before, limit: rows } => {
            let mut page = connection.prepare_cached(
                "SELECT coalesce(min(position), 0), coalesce(max(position) + 1, 0) FROM (
                     SELECT position FROM entries WHERE session = ? AND position < ? AND NOT is_hidden
                     ORDER BY position DESC LIMIT ?)",
            )?;
            let values = [session.number, before, limit(rows)];
            Ok(page.query_row(values, |row| Ok(row.get(0)?..row.get(1)?))?)
        }
        Part::Page { from, is_forward, limit: rows, includes_hidden } => {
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

/// The position of the oldest message that the cut at this position keeps.
fn first_kept(connection: &Connection, session: SessionRow, cut: i64) -> Result<i64> {
    let mut first = connection.prepare_cached(
        "SELECT coalesce(min(position), 0) FROM (
             SELECT position FROM entries
             WHERE session = ?1 AND position < ?2 AND is_message AND NOT is_hidden
             ORDER BY position DESC
             LIMIT coalesce(
                 (SELECT max(keeps, 1) FROM entries WHERE session = ?1 AND position = ?2), -1))",
    )?;
    Ok(first.query_row([session.number, cut], |row| row.get(0))?)
}
