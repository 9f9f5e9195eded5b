//! The changes that an application makes to sessions.

use std::ops::Range;

use invocant_core::Message;
use invocant_core::store::{Entry, MemoryScope, Rewind};
use invocant_sql::errors::fork_target_in_use;
use rusqlite::{Connection, params};

use super::memories;
use super::session::SessionRow;
use super::values::now;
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

/// A call that holds the session need not be told. Its next append fails, because the log is now
/// shorter than it expects and no other call can add to it.
pub(crate) fn rewind(connection: &Connection, id: &str, before: u64) -> Result {
    let session = SessionRow::get(connection, id)?;
    erase(connection, session, end_before(connection, session, before)?)
}

pub(crate) fn undo(connection: &Connection, id: &str) -> Result<Option<Message>> {
    let Some(session) = SessionRow::find(connection, id)? else { return Ok(None) };
    let Some((position, message)) = last_from_user(connection, session)? else { return Ok(None) };
    erase(connection, session, position)?;
    Ok(Some(message))
}

fn last_from_user(connection: &Connection, session: SessionRow) -> Result<Option<(i64, Message)>> {
    let mut messages = connection.prepare_cached(
        "SELECT position, format, entry FROM entries
         WHERE session = ? AND is_message ORDER BY position DESC",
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

fn erase(connection: &Connection, session: SessionRow, end: i64) -> Result {
    let delete = "DELETE FROM entries WHERE session = ? AND position >= ?";
    connection.execute(delete, [session.number, end])?;
    recount(connection, session.number, session.rewinds + 1)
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
    connection.execute(
        "INSERT INTO entries (session, position, format, entry, is_message, keeps, rewinds, stored_us)
         SELECT ?, position, format, entry, is_message, keeps, rewinds, stored_us
         FROM entries WHERE session = ? AND position < ?",
        [copy.number, source.number, end],
    )?;
    connection.execute(
        "UPDATE sessions SET metadata = (SELECT metadata FROM sessions WHERE number = ?)
         WHERE number = ? AND metadata IS NULL",
        [source.number, copy.number],
    )?;
    recount(connection, copy.number, source.rewinds.max(copy.rewinds) + 1)
}

/// The position of the message with this id, if a log may end before it.
fn end_before(connection: &Connection, session: SessionRow, id: u64) -> Result<i64> {
    let position = session.position_of(connection, id)?;
    let (format, json): (i64, String) = connection.query_row(
        "SELECT format, entry FROM entries WHERE session = ? AND position = ?",
        [session.number, position],
        |row| row.try_into(),
    )?;
    let entry = Entry::decode(position.cast_unsigned(), format, json.as_bytes())?;
    entry.as_message().map_or(Ok(()), Rewind::check)?;
    Ok(position)
}

/// Makes a session's row that of an idle session with the entries that it now has.
fn recount(connection: &Connection, number: i64, rewinds: i64) -> Result {
    connection.execute(
        "UPDATE sessions SET status = 'idle', unsettled = 0, rewinds = ?2, updated_us = ?3,
             (messages, facts, last_cut) = (
                 SELECT count(*) FILTER (WHERE is_message), count(*) FILTER (WHERE NOT is_message),
                     max(position) FILTER (WHERE keeps IS NOT NULL)
                 FROM entries WHERE session = ?1)
         WHERE number = ?1",
        [number, rewinds, now()],
    )?;
    Ok(())
}

/// The foreign key deletes the entries. Without their tickets, the holder can no longer append, and
/// the waiters fail.
pub(crate) fn delete(connection: &Connection, id: &str) -> Result {
    connection.execute("DELETE FROM sessions WHERE id = ?", [id])?;
    connection.execute("DELETE FROM tickets WHERE session = ?", [id])?;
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
    connection.execute(
        "DELETE FROM tickets WHERE session >= CAST(? AS TEXT) AND session < CAST(? AS TEXT)",
        [&ids.start, &ids.end],
    )?;
    memories::forget_scopes(connection, scopes)?;
    Ok(deleted as u64)
}
