//! Reading a log, or a page of it.

use std::sync::Arc;

use invocant_core::store::{Entry, Log, ReadEntries, ReadLog, ReadMessages, StoredMessage};
use invocant_sql::errors::no_message;
use invocant_sql::{checked_log, with_gaps};
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use crate::database::{Database, Retry, boolean, bytes, limit, position};
use crate::error::{Result, check_key};
use crate::planned::plan_once;
use crate::rows::{entry, get};
use crate::serials::{SERIAL, message_by_id, serial};

/// The position of the oldest of the messages that a session's last cut keeps.
const FIRST_KEPT: &str = "(
    SELECT min(position) FROM (
        SELECT position FROM SCHEMA.invocant_entries
        WHERE session = number AND position < last_cut AND is_message AND NOT is_hidden
        ORDER BY position DESC LIMIT (
            SELECT greatest(keeps, 1) FROM SCHEMA.invocant_entries
            WHERE session = number AND position = last_cut)
    ) AS kept)";

const ENTRY_PAGE: &str = "
    SELECT position, format, entry FROM SCHEMA.invocant_entries
    WHERE session = (SELECT number FROM SCHEMA.invocant_sessions WHERE id = $1)
        AND position < $2 AND NOT is_hidden
    ORDER BY position DESC LIMIT $3";

/// The log from `$2` on, with the children's entries from `$3` on, and how many of those that skips.
/// `OFFSET 0` makes the server find where to start first, and then read only from there.
fn log_statement(is_from_last_cut: bool, skips_children: bool) -> String {
    let first_kept = if is_from_last_cut { FIRST_KEPT } else { "0" };
    let children_before = |position| {
        format!(
            "coalesce((SELECT ordinal FROM SCHEMA.invocant_child_entries
                WHERE session = number AND position < {position} ORDER BY position DESC LIMIT 1), 0)"
        )
    };
    let skipped = match skips_children {
        true => {
            format!("{} - {}", children_before("greatest(start, $3)"), children_before("start"))
        }
        false => "0::bigint".to_owned(),
    };
    format!(
        "SELECT position, format, entry, visible_messages, other_entries, start, skipped
        FROM (
            SELECT *, {skipped} AS skipped FROM (
                SELECT number, visible_messages, other_entries, greatest($2, {first_kept}) AS start
                FROM SCHEMA.invocant_sessions WHERE id = $1 OFFSET 0
            ) AS found OFFSET 0
        ) AS counted LEFT JOIN LATERAL (
            SELECT position, format, entry FROM SCHEMA.invocant_entries
            WHERE session = number AND position >= start
            UNION ALL SELECT position, format, entry FROM SCHEMA.invocant_child_entries
            WHERE session = number AND position >= greatest(start, $3) OFFSET 0
        ) AS tail ON true"
    )
}

/// The SQL for the read with which each call starts. It runs on the store's thread.
pub(crate) async fn plan_usual(database: &Database) -> Arc<str> {
    let (sql, takes) = (log_statement(true, true), [Type::BYTEA, Type::INT8, Type::INT8]);
    let returns = "place int8, version int4, body text, message_count int8, other_count int8, \
                   first_place int8, left_out int8";
    plan_once(database, "read", &sql, &takes, returns).await.unwrap_or(sql).into()
}

pub(crate) async fn log(
    database: &Arc<Database>,
    usual: &Arc<str>,
    read: ReadLog<'_>,
) -> Result<Log> {
    check_key(read.session().id())?;
    let values =
        vec![bytes(read.session().id()), position(read.start()), position(read.children_from())];
    let sql = match (read.is_from_last_cut(), read.children_from() > read.start()) {
        (true, true) => usual.clone(),
        (is_from_last_cut, skips_children) => {
            log_statement(is_from_last_cut, skips_children).into()
        }
    };
    let rows = database.ask(Retry::Always, sql, values).await?;
    let Some(first) = rows.first() else { return Ok(Log::default()) };
    let (messages, others): (i64, i64) = (get(first, 3)?, get(first, 4)?);
    let end = messages.saturating_add(others);
    let span = end.min(get(first, 5)?)..end;
    checked_log(with_gaps(in_order(&rows)?, span, get(first, 6)?)?, end, messages)
}

pub(crate) async fn entry_page(
    database: &Arc<Database>,
    page: ReadEntries<'_>,
) -> Result<Vec<(u64, Entry)>> {
    check_key(page.session().id())?;
    let values = vec![bytes(page.session().id()), position(page.before()), limit(page.limit())];
    let entries = in_order(&database.ask(Retry::Always, ENTRY_PAGE, values).await?)?;
    Ok(entries.into_iter().map(|(position, entry)| (position.cast_unsigned(), entry)).collect())
}

/// The rows are sorted here, since the server would spill large entries to its disk for that.
fn in_order(rows: &[Row]) -> Result<Vec<(i64, Entry)>> {
    let mut entries: Vec<_> =
        rows.iter().filter_map(|row| entry(row).transpose()).collect::<Result<_>>()?;
    entries.sort_by_key(|(position, _)| *position);
    Ok(entries)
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
        boolean(page.includes_hidden()),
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
