//! Moves the files of older formats out of their entries, a slice at a time.
//!
//! An entry means the same before and after, so no reader or holder has to know.

use invocant_core::Conversation;
use invocant_core::store::Entry;
use invocant_sql::EntryRow;
use rusqlite::{Connection, params};

use super::files;
use crate::error::Result;

const SLICE_ROWS: i64 = 512;
/// A slice also ends with the entry that takes it past this size.
const SLICE_BYTES: usize = 1 << 20;

pub(crate) fn are_left(connection: &Connection) -> Result<bool> {
    Ok(connection.query_row("SELECT EXISTS (SELECT 1 FROM file_move)", [], |row| row.get(0))?)
}

pub(crate) fn move_slice(connection: &Connection) -> Result {
    let mut read = connection.prepare_cached(
        "SELECT session, position, format, iif(format < 3, entry, '') FROM entries
         WHERE (session, position) > (SELECT session, position FROM file_move)
         ORDER BY session, position LIMIT ?",
    )?;
    let (mut rows, mut moved, mut last, mut bytes) =
        (read.query([SLICE_ROWS])?, Vec::new(), None, 0);
    while bytes < SLICE_BYTES
        && let Some(row) = rows.next()?
    {
        let place: [i64; 2] = [row.get(0)?, row.get(1)?];
        let json = row.get_ref(3)?.as_bytes().unwrap_or_default();
        // An entry that cannot be read stays as it is, and fails only the reads of its own session.
        let entry = Entry::decode(0, row.get(2)?, json).ok().filter(|it| !it.files().is_empty());
        moved.extend(entry.map(|entry| (place, EntryRow::with_files_apart(&entry))));
        (last, bytes) = (Some(place), bytes + json.len());
    }
    drop(rows);
    for ([session, position], row) in moved {
        files::keep(connection, session, position, row.files())?;
        connection.execute(
            "UPDATE entries SET format = ?, entry = ? WHERE session = ? AND position = ?",
            params![Conversation::VERSION, row.json(), session, position],
        )?;
    }
    match last {
        Some(last) => connection.execute("UPDATE file_move SET session = ?, position = ?", last)?,
        None => connection.execute("DELETE FROM file_move", [])?,
    };
    Ok(())
}
