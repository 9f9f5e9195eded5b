//! The changes that an application makes to sessions.

use std::ops::Range;

use invocant_core::Message;
use invocant_core::store::{AppendLog, Entry, MemoryScope, ReadLog, Rewind, Session};
use invocant_sql::Step;
use invocant_sql::errors::fork_target_in_use;
use rusqlite::{Connection, params};

use super::append::append;
use super::read::{Part, Reading};
use super::session::{SERIAL, SessionRow};
use super::values::now;
use super::{files, memories};
use crate::error::Result;

pub(crate) fn set_metadata(
    connection: &Connection,
    id: &str,
    json: Option<&str>,
    may_create: bool,
) -> Result {
    if may_create && SessionRow::find(connection, id)?.is_none() {
        SessionRow::create(connection, id)?;
    }
    let number = SessionRow::get(connection, id)?.number;
    let set = "UPDATE sessions SET metadata = ? WHERE number = ?";
    connection.prepare_cached(set)?.execute(params![json, number])?;
    Ok(())
}

pub(crate) fn rewind(connection: &Connection, id: &str, before: u64) -> Result {
    let session = SessionRow::get(connection, id)?;
    erase(connection, session, end_before(connection, session, before)?)
}

pub(crate) fn undo(connection: &Connection, id: &str) -> Result<Option<Message>> {
    let Some(session) = SessionRow::find(connection, id)? else { return Ok(None) };
    let Some((position, message)) = last_from_user(connection, session)? else { return Ok(None) };
    for file in message.content().files().filter(|file| !file.is_loaded()) {
        files::get(connection, id, file.id())?.into_iter().for_each(|it| it.load_into(file));
    }
    erase(connection, session, position)?;
    Ok(Some(message))
}

fn last_from_user(connection: &Connection, session: SessionRow) -> Result<Option<(i64, Message)>> {
    let mut messages = connection.prepare_cached(
        "SELECT position, format, entry FROM entries
         WHERE session = ? AND is_message AND NOT is_hidden ORDER BY position DESC",
    )?;
    let mut rows = messages.query([session.number])?;
    while let Some(row) = rows.next()? {
        let (position, format, json): (i64, i64, String) = row.try_into()?;
        let entry = Entry::decode(position.cast_unsigned(), format, json.as_bytes())?;
        if let Some(message) = entry.as_message().filter(|message| Rewind::starts_turn(message)) {
            return Ok(Some((position, message.clone())));
        }
    }
    Ok(None)
}

/// Erases the message at `position`, all that follows it, and the hidden entries just before it,
/// which are those that it took back.
fn erase(connection: &Connection, session: SessionRow, position: i64) -> Result {
    let end: i64 = connection.query_row(
        "SELECT coalesce(max(position) + 1, 0) FROM (
             SELECT max(position) AS position FROM entries
             WHERE session = ?1 AND position < ?2 AND NOT is_hidden
             UNION ALL
             SELECT max(position) FROM child_entries
             WHERE session = ?1 AND position < ?2 AND NOT is_hidden)",
        [session.number, position],
        |row| row.get(0),
    )?;
    for table in ["entries", "child_entries", "keys", "file_names"] {
        let erase = format!("DELETE FROM {table} WHERE session = ? AND position >= ?");
        connection.execute(&erase, [session.number, end])?;
    }
    // Positions are used again, but serials must not be.
    start_over(connection, session.number, session.serial_base.wrapping_add(session.entries - end))
}

pub(crate) fn fork(connection: &Connection, from: &str, to: &str, before: Option<u64>) -> Result {
    let source = SessionRow::get(connection, from)?;
    let end = match before {
        Some(id) => end_before(connection, source, id)?,
        None => source.entries - source.unsettled,
    };
    let copy = match SessionRow::find(connection, to)? {
        Some(copy) if copy.entries > 0 => return Err(fork_target_in_use().into()),
        Some(copy) => copy,
        None => SessionRow::create(connection, to)?,
    };
    copy_entries(connection, source, copy, end)?;
    connection.execute(
        "UPDATE sessions SET is_indexed = false,
             metadata = coalesce(metadata, (SELECT metadata FROM sessions WHERE number = ?))
         WHERE number = ?",
        [source.number, copy.number],
    )?;
    // The random gap keeps the later serials of the two sessions apart.
    let gap: i64 = connection.query_row("SELECT random() & 0xFFFFFFFF", [], |row| row.get(0))?;
    start_over(connection, copy.number, source.serial_base.wrapping_add(source.entries + gap))?;
    let mut reading =
        Reading::new(to, Part::log(ReadLog::new(Session::new(to)).with_from_last_cut(true)));
    while !reading.is_done() {
        reading = reading.next_slice(connection)?;
    }
    let log = reading.into_log()?;
    let closing = log.closing_entries();
    append(connection, to, &Step::with_files_apart(AppendLog::new(log.next_position(), &closing)))
}

/// Copies the visible entries before `end`, and closes the gaps that the hidden ones leave.
fn copy_entries(connection: &Connection, source: SessionRow, copy: SessionRow, end: i64) -> Result {
    let places = "(
        SELECT position, row_number() OVER (ORDER BY position) - 1 AS place FROM (
            SELECT position FROM entries WHERE session = ?2 AND position < ?3 AND NOT is_hidden
            UNION ALL
            SELECT position FROM child_entries
            WHERE session = ?2 AND position < ?3 AND NOT is_hidden))";
    let own = format!(
        "INSERT INTO entries (session, position, format, entry, is_message, keeps, serial, stored_us)
         SELECT ?1, place, format, entry, is_message, keeps, {SERIAL}, stored_us
         FROM {places} CROSS JOIN entries USING (position) WHERE session = ?2"
    );
    let children = format!(
        "INSERT INTO child_entries (session, position, ordinal, is_hidden, format, entry)
         SELECT ?1, place, row_number() OVER (ORDER BY place), false, format, entry
         FROM {places} CROSS JOIN child_entries USING (position) WHERE session = ?2"
    );
    let files = format!(
        "INSERT INTO file_names (session, id, position, file)
         SELECT ?1, id, place, file FROM file_names JOIN {places} USING (position) WHERE session = ?2"
    );
    for statement in [own, children, files] {
        connection.execute(&statement, [copy.number, source.number, end])?;
    }
    Ok(())
}

/// The position of the message with this id, if a log may end before it.
fn end_before(connection: &Connection, session: SessionRow, id: u64) -> Result<i64> {
    let position = session.position_of(connection, id, false)?;
    let (format, json): (i64, String) = connection.query_row(
        "SELECT format, entry FROM entries WHERE session = ? AND position = ?",
        [session.number, position],
        |row| row.try_into(),
    )?;
    let entry = Entry::decode(position.cast_unsigned(), format, json.as_bytes())?;
    entry.as_message().map_or(Ok(()), Rewind::check)?;
    Ok(position)
}

/// Makes a session's row that of an idle session with the entries that it now has. Its holder may no
/// longer append, but keeps its place, so that no other call starts while its tools may still run.
fn start_over(connection: &Connection, number: i64, serial_base: i64) -> Result {
    connection.execute(
        "UPDATE sessions
         SET status = 'idle', unsettled = 0, engine = NULL, was_dropped = false,
             revision = revision + 1, serial_base = ?2, updated_us = ?3,
             (visible_messages, other_entries, last_cut) = (
                 SELECT count(*) FILTER (WHERE is_message AND NOT is_hidden),
                     count(*) FILTER (WHERE NOT is_message OR is_hidden)
                         + (SELECT count(*) FROM child_entries WHERE session = ?1),
                     max(position) FILTER (WHERE keeps IS NOT NULL AND NOT is_hidden)
                 FROM entries WHERE session = ?1)
         WHERE number = ?1",
        [number, serial_base, now()],
    )?;
    connection.execute(
        "UPDATE tickets SET is_revoked = true WHERE (session, place) = (
             SELECT session, place FROM tickets
             WHERE session = (SELECT id FROM sessions WHERE number = ?) ORDER BY place LIMIT 1)",
        [number],
    )?;
    Ok(())
}

/// The foreign keys delete all that is the session's. Without their tickets, the holder can no longer
/// append, and the waiters fail.
pub(crate) fn delete(connection: &Connection, id: &str) -> Result {
    connection.execute("DELETE FROM sessions WHERE id = ?", [id])?;
    delete_tickets(connection, &(id.into()..format!("{id}\0").into()))?;
    memories::forget(connection, &MemoryScope::session(id), None).map(drop)
}

/// [`delete`] for a range of ids, and the range of their memory scopes.
pub(crate) fn delete_many(
    connection: &Connection,
    ids: &Range<Vec<u8>>,
    scopes: &Range<Vec<u8>>,
) -> Result<u64> {
    let deleted = connection.execute(
        "DELETE FROM sessions WHERE id >= CAST(? AS TEXT) AND id < CAST(? AS TEXT)",
        [&ids.start, &ids.end],
    )?;
    delete_tickets(connection, ids)?;
    memories::forget_scopes(connection, scopes)?;
    Ok(deleted as u64)
}

/// Leaves a note for each ticket, by which its holder tells a delete from a lost lease.
fn delete_tickets(connection: &Connection, ids: &Range<Vec<u8>>) -> Result {
    let tickets = "FROM tickets WHERE session >= CAST(? AS TEXT) AND session < CAST(? AS TEXT)";
    let note = format!("INSERT OR IGNORE INTO deleted_tickets SELECT slot, number {tickets}");
    connection.execute(&note, [&ids.start, &ids.end])?;
    connection.execute(&format!("DELETE {tickets}"), [&ids.start, &ids.end])?;
    Ok(())
}
