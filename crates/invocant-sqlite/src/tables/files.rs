//! Files, and the names that sessions have for them. A trigger erases a file with its last name.

use invocant_core::message::File;
use invocant_core::store::StoredFile;
use rusqlite::{Connection, OptionalExtension, params};

use super::session::SessionRow;
use super::values::now;
use crate::error::Result;

/// The position of a file that no entry has named since it was uploaded.
const UPLOADED: i64 = -1;

pub(crate) fn upload(
    connection: &Connection,
    session: &str,
    id: &str,
    file: &StoredFile,
) -> Result {
    let found = SessionRow::find(connection, session)?;
    let session = found.map_or_else(|| SessionRow::create(connection, session), Ok)?.number;
    let number = find(connection, session, id)?.map_or_else(|| insert(connection, file), Ok)?;
    name(connection, session, id, UPLOADED, number)?;
    touch(connection, session)
}

/// Notes that the session is in use, though its log has not changed.
pub(super) fn touch(connection: &Connection, session: i64) -> Result {
    let touch = "UPDATE sessions SET touched_us = ? WHERE number = ?";
    connection.prepare_cached(touch)?.execute([now(), session])?;
    Ok(())
}

/// Keeps the files of the entry at `position`.
pub(super) fn keep(connection: &Connection, session: i64, position: i64, files: &[File]) -> Result {
    for file in files {
        let number = match find(connection, session, file.id())? {
            None => StoredFile::of(file).map(|file| insert(connection, &file)).transpose()?,
            found => found,
        };
        let Some(number) = number else { continue };
        name(connection, session, file.id(), position, number)?;
        let taken = "DELETE FROM file_names WHERE session = ? AND id = ? AND position = ?";
        connection.prepare_cached(taken)?.execute(params![session, file.id(), UPLOADED])?;
    }
    Ok(())
}

pub(crate) fn get(connection: &Connection, session: &str, id: &str) -> Result<Option<StoredFile>> {
    let mut get = connection.prepare_cached(
        "SELECT media_type, bytes FROM files WHERE number = (
             SELECT file FROM file_names
             WHERE session = (SELECT number FROM sessions WHERE sessions.id = ?) AND id = ?)",
    )?;
    let file = get
        .query_row([session, id], |row| Ok(StoredFile::new(row.get::<_, String>(0)?, row.get(1)?)));
    Ok(file.optional()?)
}

pub(crate) fn list(connection: &Connection, session: &str) -> Result<Vec<String>> {
    let mut list = connection.prepare_cached(
        "SELECT DISTINCT id FROM file_names
         WHERE session = (SELECT number FROM sessions WHERE sessions.id = ?) ORDER BY id",
    )?;
    Ok(list.query_map([session], |row| row.get(0))?.collect::<rusqlite::Result<_>>()?)
}

fn find(connection: &Connection, session: i64, id: &str) -> Result<Option<i64>> {
    let find = "SELECT file FROM file_names WHERE session = ? AND id = ?";
    Ok(connection
        .prepare_cached(find)?
        .query_row(params![session, id], |row| row.get(0))
        .optional()?)
}

fn insert(connection: &Connection, file: &StoredFile) -> Result<i64> {
    let insert = "INSERT INTO files (media_type, bytes) VALUES (?, ?)";
    Ok(connection.prepare_cached(insert)?.insert(params![file.media_type(), file.bytes()])?)
}

fn name(connection: &Connection, session: i64, id: &str, position: i64, file: i64) -> Result {
    let name = "INSERT OR IGNORE INTO file_names (session, id, position, file) VALUES (?, ?, ?, ?)";
    connection.prepare_cached(name)?.execute(params![session, id, position, file])?;
    Ok(())
}
