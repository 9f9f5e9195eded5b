//! Reading a log, or a page of its messages.

use std::sync::Arc;

use invocant_core::store::{Log, ReadLog, ReadMessages, StoredMessage};
use invocant_sql::checked_log;
use invocant_sql::errors::{missing_entry, no_message};
use tokio_postgres::types::Type;

use crate::database::{Database, Retry, bytes, limit};
use crate::error::{Result, check_key};
use crate::rows::{entry, get};
use crate::serials::{SERIAL, message_by_id, serial};

const WHOLE: &str = "
    SELECT position, format, entry, visible_messages, other_entries
    FROM SCHEMA.invocant_sessions LEFT JOIN SCHEMA.invocant_entries ON session = number
    WHERE id = $1 ORDER BY position";

/// It starts at the oldest of the messages that the last cut keeps. `OFFSET 0` makes the server
/// find that position first, and then read only from there.
const FROM_LAST_CUT: &str = "
    SELECT position, format, entry, visible_messages, other_entries
    FROM SCHEMA.invocant_sessions LEFT JOIN LATERAL (
        SELECT position, format, entry FROM SCHEMA.invocant_entries
        WHERE session = number AND position >= (
            SELECT coalesce(min(position), 0) FROM (
                SELECT position FROM SCHEMA.invocant_entries
                WHERE session = number AND position < last_cut AND is_message AND NOT is_hidden
                ORDER BY position DESC LIMIT (
                    SELECT greatest(keeps, 1) FROM SCHEMA.invocant_entries
                    WHERE session = number AND position = last_cut)
            ) AS kept)
        OFFSET 0
    ) AS tail ON true
    WHERE id = $1 ORDER BY position";

pub(crate) async fn log(database: &Arc<Database>, read: ReadLog<'_>) -> Result<Log> {
    check_key(read.session().id())?;
    let sql = if read.is_from_last_cut() { FROM_LAST_CUT } else { WHOLE };
    let rows = database.ask(Retry::Always, sql, vec![bytes(read.session().id())]).await?;
    let Some(first) = rows.first() else { return Ok(Log::default()) };
    let (messages, others): (i64, i64) = (get(first, 3)?, get(first, 4)?);
    let start = get::<Option<i64>>(first, 0)?.filter(|_| read.is_from_last_cut()).unwrap_or(0);
    let (mut rows, mut entries) = (rows.iter(), Vec::with_capacity(rows.len()));
    let end = messages.saturating_add(others);
    for position in start..end {
        match rows.next().map(entry).transpose()?.flatten() {
            Some((found, entry)) if found == position => entries.push(entry),
            _ => return Err(missing_entry(position)),
        }
    }
    checked_log(entries, end, messages)
}

pub(crate) async fn page(
    database: &Arc<Database>,
    page: ReadMessages<'_>,
) -> Result<Vec<StoredMessage>> {
    check_key(page.session().id())?;
    let (side, order) = if page.is_forward() { (">", "ASC") } else { ("<", "DESC") };
    // There is no row at all unless the message that places the page is there.
    let sql = format!(
        "SELECT page.position, page.format, page.entry, page.serial, stored_at, page.is_hidden
        FROM SCHEMA.invocant_sessions
        LEFT JOIN LATERAL ({}) AS anchor ON $3 OR NOT is_hidden
        LEFT JOIN LATERAL (
            SELECT position, format, entry, {SERIAL} AS serial, stored_at, is_hidden
            FROM SCHEMA.invocant_entries
            WHERE session = number AND is_message AND ($3 OR NOT is_hidden)
                AND ($2 IS NULL OR position {side} anchor.position)
            ORDER BY position {order} LIMIT $4
        ) AS page ON true
        WHERE id = $1 AND ($2 IS NULL OR anchor.position IS NOT NULL)
        ORDER BY page.position",
        message_by_id()
    );
    let values = vec![
        bytes(page.session().id()),
        serial(page.anchor()),
        (Box::new(page.includes_hidden()) as _, Type::BOOL),
        limit(page.limit()),
    ];
    let rows = database.ask(Retry::Always, sql, values).await?;
    if let Some(id) = page.anchor().filter(|_| rows.is_empty()) {
        return Err(no_message(id));
    }
    let mut messages = Vec::with_capacity(rows.len());
    for row in &rows {
        if let Some((_, entry)) = entry(row)?
            && let Some(message) = entry.as_message()
        {
            let id = get::<i64>(row, 3)?.cast_unsigned();
            let stored = StoredMessage::new(id, get(row, 4)?, message.clone());
            messages.push(stored.with_is_hidden(get(row, 5)?));
        }
    }
    Ok(messages)
}
