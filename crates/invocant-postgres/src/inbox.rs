//! Items and pieces.
//!
//! A statement that has waited for a row's lock sees that row as it is then, and all else as it was
//! before. So the numbers of the items that wait are in the session's own row, which each post and
//! each append locks. The later of the two then always knows of the earlier.

use std::any::Any;

use invocant_core::store::inbox::{
    Inbox, Items, Listener, Post, Posted, Publish, Pulse, ReadPieces, RemoveItems,
};
use invocant_core::store::{Session, StoreFuture};
use invocant_sql::Change;
use invocant_sql::errors::no_session;
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use crate::database::{Retry, boolean, bytes, integer, limit, position};
use crate::error::{Result, check_key};
use crate::poller::{PULSE, pulse};
use crate::rows::{get, text};
use crate::store::PostgresStore;

/// The number of a session's next item or piece. By the clock, it is also above those of an earlier
/// session of that name.
const NEXT_PLACE: &str =
    "greatest(last_place + 1, (extract(epoch FROM clock_timestamp()) * 1000000)::bigint)";

/// Adds the item `$2` with the key `$3`. `$4` and `$5` say whether it needs a call and wakes one, and
/// `$6` is the limit. Inserting the key is what tells whether it is new, since that sees all commits.
fn post_statement() -> String {
    format!(
        "WITH target AS (
            SELECT number, status = 'idle' AS is_idle, cardinality(items) AS waiting,
                {NEXT_PLACE} AS place
            FROM SCHEMA.invocant_sessions WHERE id = $1 AND updated_at IS NOT NULL FOR NO KEY UPDATE
        ), welcome AS (
            SELECT number, place FROM target WHERE NOT (is_idle AND $4) AND (waiting < $6 OR $5)
        ), keyed AS (
            INSERT INTO SCHEMA.invocant_item_keys (session, key)
            SELECT number, $3 FROM welcome WHERE $3 IS NOT NULL ON CONFLICT DO NOTHING RETURNING 1
        ), added AS (
            INSERT INTO SCHEMA.invocant_items (session, place, wakes, item)
            SELECT number, place, $5, $2 FROM welcome WHERE $3 IS NULL OR EXISTS (TABLE keyed)
            RETURNING session, place, DURABLY
        ), listed AS (
            UPDATE SCHEMA.invocant_sessions
            SET items = items || place, last_place = place, alerted = holder, touched_at = now()
            FROM added WHERE number = session
        )
        SELECT EXISTS (TABLE added), is_idle, waiting, number FROM target"
    )
}

const HAS_KEY: &str = "SELECT 1 FROM SCHEMA.invocant_item_keys WHERE session = $1 AND key = $2";

const REMOVE: &str = "
    WITH target AS (
        SELECT number FROM SCHEMA.invocant_sessions WHERE id = $1 FOR NO KEY UPDATE
    ), removed AS (
        DELETE FROM SCHEMA.invocant_items WHERE session = (TABLE target) AND place = ANY ($2)
        RETURNING place
    ), listed AS (
        UPDATE SCHEMA.invocant_sessions SET items = ARRAY(
            SELECT item FROM unnest(items) AS item WHERE item <> ALL (TABLE removed) ORDER BY item)
        WHERE number = (TABLE target) RETURNING DURABLY
    )
    SELECT place FROM removed ORDER BY place";

/// A piece may be lost, so its commit waits for no disk. The first one also deletes any that the last
/// holder did not get to.
fn publish_statement() -> String {
    format!(
        "WITH target AS (
            SELECT number, $3 OR last_piece = 0 AS replaces, {NEXT_PLACE} AS place
            FROM SCHEMA.invocant_sessions WHERE id = $1 AND updated_at IS NOT NULL FOR NO KEY UPDATE
        ), listed AS (
            UPDATE SCHEMA.invocant_sessions AS old SET last_place = place, last_piece = place
            FROM target WHERE old.number = target.number
        ), replaced AS (
            DELETE FROM SCHEMA.invocant_pieces
            WHERE session = (SELECT number FROM target WHERE replaces)
        )
        INSERT INTO SCHEMA.invocant_pieces (session, place, piece)
        SELECT number, place, $2 FROM target RETURNING set_config('synchronous_commit', 'off', true)"
    )
}

const PIECES: &str = "
    SELECT piece, place FROM SCHEMA.invocant_sessions JOIN SCHEMA.invocant_pieces ON session = number
    WHERE id = $1 AND place > $2 AND place <= last_piece ORDER BY place";

impl Inbox for PostgresStore {
    fn post<'a>(&'a self, post: Post<'a>) -> StoreFuture<'a, Posted> {
        Box::pin(async move {
            check_key(post.session().id())?;
            post.check()?;
            let key = post.key().map(|key| key.as_bytes().to_vec());
            let values = vec![
                bytes(post.session().id()),
                bytes(post.item()),
                (Box::new(key.clone()) as _, Type::BYTEA),
                boolean(post.needs_call()),
                boolean(post.wakes()),
                limit(post.room()),
            ];
            let rows = self.database.ask(Retry::UnlessSent, post_statement(), values).await?;
            let row = rows.first().ok_or_else(no_session)?;
            if get(row, 0)? {
                self.hints.give(Change::inbox(post.session().id()));
                return Ok(Posted::Added);
            }
            // A repeat comes before any other refusal, and its first may have been under way.
            let is_key_used = match key {
                Some(key) => {
                    let values = vec![integer(get(row, 3)?), bytes(key)];
                    !self.database.ask(Retry::Always, HAS_KEY, values).await?.is_empty()
                }
                None => false,
            };
            match post.outcome(is_key_used, get(row, 1)?, get::<i32>(row, 2)? as usize) {
                // Only its key was in the way, and that has since gone with the session.
                Posted::Added => Err(no_session()),
                refusal => Ok(refusal),
            }
        })
    }

    fn read_items<'a>(&'a self, session: Session<'a>) -> StoreFuture<'a, Items> {
        Box::pin(async move {
            check_key(session.id())?;
            let sql = format!(
                "SELECT item, place, {PULSE}
                FROM SCHEMA.invocant_sessions LEFT JOIN SCHEMA.invocant_items ON session = number
                WHERE id = $1 AND updated_at IS NOT NULL ORDER BY place"
            );
            let rows = self.database.ask(Retry::Always, sql, vec![bytes(session.id())]).await?;
            Ok(Items::new(rows.first().map_or(Ok(Pulse::gone()), pulse)?, numbered_texts(&rows)?))
        })
    }

    fn remove_items<'a>(&'a self, remove: RemoveItems<'a>) -> StoreFuture<'a, Vec<u64>> {
        Box::pin(async move {
            check_key(remove.session().id())?;
            let places =
                Vec::from_iter(remove.numbers().iter().copied().map(invocant_sql::integer));
            let values = vec![bytes(remove.session().id()), (Box::new(places), Type::INT8_ARRAY)];
            let rows = self.database.ask(Retry::UnlessSent, REMOVE, values).await?;
            self.hints.give(Change::inbox(remove.session().id()));
            rows.iter().map(|row| get(row, 0).map(i64::cast_unsigned)).collect()
        })
    }

    fn listen(&self, listener: Listener<'_>) -> Box<dyn Any + Send + Sync> {
        self.hints.listeners.listen(&listener)
    }

    fn publish<'a>(&'a self, publish: Publish<'a>) -> StoreFuture<'a, ()> {
        Box::pin(async move {
            let id = publish.session().id();
            check_key(id)?;
            let values = vec![bytes(id), bytes(publish.piece()), boolean(publish.replaces())];
            self.database.ask(Retry::UnlessSent, publish_statement(), values).await?;
            self.hints.give(Change::log(id));
            Ok(())
        })
    }

    fn read_pieces<'a>(&'a self, read: ReadPieces<'a>) -> StoreFuture<'a, Vec<(u64, String)>> {
        Box::pin(async move {
            check_key(read.session().id())?;
            let values = vec![bytes(read.session().id()), position(read.after())];
            numbered_texts(&self.database.ask(Retry::Always, PIECES, values).await?)
        })
    }
}

/// From rows that start with a text and its number. An outer join that found none gives none.
fn numbered_texts(rows: &[Row]) -> Result<Vec<(u64, String)>> {
    let mut texts = Vec::with_capacity(rows.len());
    for row in rows {
        if let Some(place) = get::<Option<i64>>(row, 1)? {
            texts.push((place.cast_unsigned(), text(row)?));
        }
    }
    Ok(texts)
}
