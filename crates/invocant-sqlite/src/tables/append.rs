//! Adding entries to a log.

use invocant_core::store::{SessionStatus, StoreErrorKind};
use invocant_core::{Conversation, Metrics};
use invocant_sql::{EntryRow, Step};
use rusqlite::{Connection, params};

use super::session::SessionRow;
use super::values::{decode, encode, now};
use super::{files, inbox, keys};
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
    if let Some(start) = step.hides_from() {
        hide(connection, session, start)?;
    }
    let now = now();
    for (row, position) in step.rows().iter().zip(session.entries..) {
        match row.is_of_child() {
            true => insert_of_child(connection, session, position, row)?,
            false => insert(connection, session, position, row, now)?,
        }
        files::keep(connection, session.number, position, row.files())?;
        if let Some(item) = row.taken_item() {
            inbox::remove_item(connection, id, item)?;
        }
        if let Some(hash) = row.key_hash() {
            keys::add(connection, session.number, hash, position)?;
        }
    }
    let used = step.used().map(|more| total_used(connection, session, more)).transpose()?;
    let mut grow = connection.prepare_cached(
        "UPDATE sessions
         SET visible_messages = visible_messages + ?2, other_entries = other_entries + ?3,
             status = coalesce(?4, status),
             unsettled = iif(coalesce(?4, status) = 'idle', 0, unsettled + ?2 + ?3),
             last_cut = coalesce(?5, last_cut), updated_us = ?6, engine = iif(?7, ?8, engine),
             was_dropped = false, used = coalesce(?9, used)
         WHERE number = ?1",
    )?;
    grow.execute(params![
        session.number,
        step.messages(),
        step.others(),
        step.status().map(SessionStatus::as_str),
        step.last_cut(),
        now,
        step.engine().is_some(),
        step.engine().flatten(),
        used,
    ])?;
    Ok(())
}

/// A total that another program has made unreadable starts anew, so that the session can go on.
fn total_used(connection: &Connection, session: SessionRow, more: Metrics) -> Result<String> {
    let mut read = connection.prepare_cached("SELECT used FROM sessions WHERE number = ?")?;
    let so_far = read.query_row([session.number], |row| Ok(decode(row.get_ref(0)?)))?;
    Ok(encode(so_far.unwrap_or_default() + more))
}

fn insert(
    connection: &Connection,
    session: SessionRow,
    position: i64,
    row: &EntryRow,
    now: i64,
) -> Result {
    let mut insert = connection.prepare_cached(
        "INSERT INTO entries
             (session, position, format, entry, is_message, is_hidden, keeps, serial, stored_us)
         VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
    )?;
    insert.execute(params![
        session.number,
        position,
        Conversation::VERSION,
        row.json(),
        row.is_message(),
        row.is_hidden(),
        row.keeps(),
        session.serial_base.wrapping_add(position),
        now,
    ])?;
    Ok(())
}

fn insert_of_child(
    connection: &Connection,
    session: SessionRow,
    position: i64,
    row: &EntryRow,
) -> Result {
    let mut insert = connection.prepare_cached(
        "INSERT INTO child_entries (session, position, ordinal, is_hidden, format, entry)
         VALUES (?, ?, ?, ?, ?, ?)",
    )?;
    insert.execute(params![
        session.number,
        position,
        session.children_before(connection, position)?.saturating_add(1),
        row.is_hidden(),
        Conversation::VERSION,
        row.json(),
    ])?;
    Ok(())
}

/// Hides the stored entries from the position `start` on.
fn hide(connection: &Connection, session: SessionRow, start: i64) -> Result {
    connection.execute(
        "UPDATE sessions
         SET visible_messages = visible_messages - lost, other_entries = other_entries + lost,
             revision = revision + 1,
             last_cut = CASE WHEN last_cut >= ?2 THEN (
                 SELECT position FROM entries
                 WHERE session = ?1 AND position < ?2 AND keeps IS NOT NULL AND NOT is_hidden
                 ORDER BY position DESC LIMIT 1
             ) ELSE last_cut END
         FROM (SELECT count(*) AS lost FROM entries
               WHERE session = ?1 AND position >= ?2 AND is_message AND NOT is_hidden)
         WHERE number = ?1",
        [session.number, start],
    )?;
    for table in ["entries", "child_entries"] {
        let hide = format!(
            "UPDATE {table} SET is_hidden = true
             WHERE session = ? AND position >= ? AND NOT is_hidden"
        );
        connection.execute(&hide, [session.number, start])?;
    }
    Ok(())
}
