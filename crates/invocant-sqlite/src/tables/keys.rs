//! The index of entries' keys.

use rusqlite::{Connection, OptionalExtension, params};

use super::session::SessionRow;
use crate::error::Result;

/// The keys of a whole session, as a read found them.
pub(crate) struct SessionKeys {
    pub(super) session: SessionRow,
    /// Each key's hash, and its entry's position.
    pub(super) keys: Vec<(i64, i64)>,
}

impl SessionKeys {
    pub(crate) fn contains(&self, hash: i64) -> bool {
        self.keys.iter().any(|key| key.0 == hash)
    }

    /// Fills the index, unless entries have gone since the read. Later ones brought their own keys.
    pub(crate) fn store(&self, connection: &Connection) -> Result {
        let mark = "UPDATE sessions SET is_indexed = true WHERE number = ? AND revision = ?";
        if connection.execute(mark, [self.session.number, self.session.revision])? == 0 {
            return Ok(());
        }
        let number = self.session.number;
        self.keys.iter().try_for_each(|&(hash, position)| add(connection, number, hash, position))
    }
}

pub(super) fn add(connection: &Connection, session: i64, hash: i64, position: i64) -> Result {
    let add = "INSERT OR IGNORE INTO keys (session, hash, position) VALUES (?, ?, ?)";
    connection.prepare_cached(add)?.execute([session, hash, position])?;
    Ok(())
}

/// Whether the session has a key with this hash, or `None` if it has yet to be indexed.
pub(crate) fn look_up(connection: &Connection, id: &str, hash: i64) -> Result<Option<bool>> {
    let mut look_up = connection.prepare_cached(
        "SELECT is_indexed, EXISTS (SELECT 1 FROM keys WHERE session = number AND hash = ?)
         FROM sessions WHERE id = ?",
    )?;
    let row = look_up.query_row(params![hash, id], |row| row.try_into()).optional()?;
    let (is_indexed, is_found): (bool, bool) = row.unwrap_or((true, false));
    Ok(is_indexed.then_some(is_found))
}
