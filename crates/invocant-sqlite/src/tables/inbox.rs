//! Items and pieces.

use invocant_core::store::Session;
use invocant_core::store::inbox::{Post, Posted};
use invocant_sql::integer;
use rusqlite::{Connection, params};

use super::files::touch;
use super::session::SessionRow;
use crate::error::Result;

/// A [`Post`] that can go to another thread.
pub(crate) struct OwnedPost {
    session: String,
    item: String,
    key: Option<String>,
    needs_call: bool,
    wakes: bool,
    room: usize,
}

impl OwnedPost {
    pub(crate) fn new(post: Post<'_>) -> Self {
        Self {
            session: post.session().id().to_owned(),
            item: post.item().to_owned(),
            key: post.key().map(str::to_owned),
            needs_call: post.needs_call(),
            wakes: post.wakes(),
            room: post.room(),
        }
    }

    pub(crate) fn run(&self, connection: &Connection) -> Result<Posted> {
        let number = SessionRow::get(connection, &self.session)?.number;
        let mut look = connection.prepare_cached(
            "SELECT EXISTS (SELECT 1 FROM item_keys WHERE session = ?1 AND key = ?2),
                 status = 'idle', (SELECT count(*) FROM items WHERE session = ?1)
             FROM sessions WHERE number = ?1",
        )?;
        let (is_key_used, is_idle, waiting): (_, _, u32) =
            look.query_row(params![number, self.key], |row| row.try_into())?;
        let post = Post::new(Session::new(&self.session), &self.item);
        let post =
            post.with_needs_call(self.needs_call).with_wakes(self.wakes).with_room(self.room);
        let posted = post.outcome(is_key_used, is_idle, waiting as usize);
        if posted != Posted::Added {
            return Ok(posted);
        }
        if let Some(key) = &self.key {
            let add = "INSERT INTO item_keys (session, key) VALUES (?, ?)";
            connection.prepare_cached(add)?.execute(params![number, key])?;
        }
        let add = "INSERT INTO items (session, wakes, item) VALUES (?, ?, ?)";
        connection.prepare_cached(add)?.execute(params![number, self.wakes, self.item])?;
        touch(connection, number)?;
        let alert = "UPDATE tickets SET is_alerted = true WHERE session = ?";
        connection.prepare_cached(alert)?.execute([&self.session])?;
        Ok(posted)
    }
}

pub(crate) fn items(connection: &Connection, id: &str) -> Result<Vec<(u64, String)>> {
    let read = "SELECT place, item FROM items
        WHERE session = (SELECT number FROM sessions WHERE id = ?) AND place > ? ORDER BY place";
    numbered_texts(connection, read, id, 0)
}

/// The highest number of an item that waits, or zero.
pub(crate) fn last_item(connection: &Connection, id: &str) -> Result<u64> {
    let mut last = connection.prepare_cached(
        "SELECT coalesce(max(place), 0) FROM items
         WHERE session = (SELECT number FROM sessions WHERE id = ?)",
    )?;
    Ok(last.query_row([id], |row| row.get::<_, i64>(0))?.cast_unsigned())
}

/// Whether the item still waited.
pub(crate) fn remove_item(connection: &Connection, id: &str, place: i64) -> Result<bool> {
    let mut remove = connection.prepare_cached(
        "DELETE FROM items WHERE session = (SELECT number FROM sessions WHERE id = ?) AND place = ?",
    )?;
    Ok(remove.execute(params![id, place])? > 0)
}

pub(crate) fn publish(connection: &Connection, id: &str, piece: &str, replaces: bool) -> Result {
    if replaces {
        delete_pieces(connection, id)?;
    }
    let add = "INSERT INTO pieces (session, piece) SELECT number, ? FROM sessions WHERE id = ?";
    connection.prepare_cached(add)?.execute([piece, id])?;
    Ok(())
}

pub(crate) fn pieces(connection: &Connection, id: &str, after: u64) -> Result<Vec<(u64, String)>> {
    let read = "SELECT place, piece FROM pieces
        WHERE session = (SELECT number FROM sessions WHERE id = ?) AND place > ? ORDER BY place";
    numbered_texts(connection, read, id, after)
}

pub(crate) fn delete_pieces(connection: &Connection, id: &str) -> Result {
    let delete = "DELETE FROM pieces WHERE session = (SELECT number FROM sessions WHERE id = ?)";
    connection.prepare_cached(delete)?.execute([id])?;
    Ok(())
}

fn numbered_texts(
    connection: &Connection,
    sql: &str,
    id: &str,
    after: u64,
) -> Result<Vec<(u64, String)>> {
    let mut read = connection.prepare_cached(sql)?;
    let rows = read.query_map(params![id, integer(after)], |row| {
        Ok((row.get::<_, i64>(0)?.cast_unsigned(), row.get(1)?))
    })?;
    Ok(rows.collect::<rusqlite::Result<_>>()?)
}
