//! Copying the start of a session to another.

use std::sync::Arc;

use invocant_core::Conversation;
use invocant_core::store::{AppendLog, Fork, Log};
use invocant_sql::errors::fork_target_in_use;
use invocant_sql::{EntryRow, Step};
use tokio_postgres::types::Type;

use crate::database::{Database, Retry, Value, bytes, integer};
use crate::edit::{LAST_CUT, MAX_ATTEMPTS, MESSAGES, Place, START_OVER, keeps_changing};
use crate::error::{Result, check_key};
use crate::rows::{entry, get};
use crate::serials::SERIAL;

/// The visible entries of session `$1` before the position `$2`, from what their last cut keeps.
const END_OF_COPY: &str = "
    SELECT position, format, entry FROM (
        SELECT session, position, format, entry, is_hidden FROM SCHEMA.invocant_entries
        UNION ALL SELECT session, position, format, entry, is_hidden FROM SCHEMA.invocant_child_entries
    ) AS log
    WHERE session = $1 AND position < $2 AND NOT is_hidden AND position >= (
        SELECT coalesce(min(kept.position), 0) FROM (
            SELECT position, keeps FROM SCHEMA.invocant_entries
            WHERE session = $1 AND position < $2 AND keeps IS NOT NULL AND NOT is_hidden
            ORDER BY position DESC LIMIT 1
        ) AS cut, LATERAL (
            SELECT position FROM SCHEMA.invocant_entries
            WHERE session = $1 AND position < cut.position AND is_message AND NOT is_hidden
            ORDER BY position DESC LIMIT greatest(cut.keeps, 1)
        ) AS kept)
    ORDER BY position";

/// Copies to `$4`, and adds the closing entries `$6`. It has a row if the source is as it was looked
/// up, which says whether the copy was made. The random gap keeps the later serials of the two
/// sessions apart. The files that it names are locked, so that none is erased before the copy names it.
/// So is the source, or a copy could outlive a delete of all its user's sessions that was under way.
/// The source is locked first, as in a delete, so that the two cannot deadlock.
fn statement() -> String {
    format!(
        "WITH names AS (
            SELECT id, position AS named_at, file FROM SCHEMA.invocant_file_names
            WHERE session = $1 AND position >= 0 AND position < $3
        ), held AS (
            SELECT 1 FROM SCHEMA.invocant_sessions WHERE number = $1 FOR KEY SHARE
        ), locked AS (
            SELECT 1 FROM SCHEMA.invocant_files
            WHERE EXISTS (SELECT FROM held) AND number IN (SELECT file FROM names) FOR KEY SHARE
        ), source AS (
            SELECT metadata,
                serial_base + visible_messages + other_entries + (random() * 2 ^ 32)::bigint AS base
            FROM SCHEMA.invocant_sessions WHERE number = $1 AND revision = $2
                AND (SELECT count(*) FROM locked) = (SELECT count(DISTINCT file) FROM names)
            FOR KEY SHARE
        ), kept AS (
            SELECT row_number() OVER (ORDER BY position) - 1 AS position, format, entry, is_message,
                is_hidden, keeps, serial, stored_at, is_of_child, position AS named_at
            FROM (
                SELECT session, position, format, entry, is_message, is_hidden, keeps,
                    {SERIAL} AS serial, stored_at, false AS is_of_child
                FROM SCHEMA.invocant_entries
                UNION ALL
                SELECT session, position, format, entry, false, is_hidden, NULL, NULL, NULL, true
                FROM SCHEMA.invocant_child_entries
            ) AS log
            WHERE session = $1 AND position < $3 AND NOT is_hidden
        ), whole AS (
            TABLE kept UNION ALL
            SELECT last + place, $5, entry, is_message, false, NULL, base + last + place, now(),
                is_of_child, NULL
            FROM source, (SELECT count(*) - 1 AS last FROM kept) AS so_far,
                unnest($6, $7, $8) WITH ORDINALITY AS closing (entry, is_message, is_of_child, place)
        ), copy AS (
            INSERT INTO SCHEMA.invocant_sessions AS old (id, visible_messages, other_entries,
                last_cut, serial_base, is_indexed, metadata, created_at, updated_at)
            SELECT $4, counts.*, base, false, metadata, now(), now()
            FROM source, (SELECT {MESSAGES}, count(*) - {MESSAGES}, {LAST_CUT} FROM whole) AS counts
            ON CONFLICT (id) DO UPDATE
            SET visible_messages = excluded.visible_messages, other_entries = excluded.other_entries,
                last_cut = excluded.last_cut, serial_base = excluded.serial_base, is_indexed = false,
                metadata = coalesce(old.metadata, excluded.metadata),
                created_at = coalesce(old.created_at, now()), {START_OVER}
            WHERE old.visible_messages + old.other_entries = 0
            RETURNING number
        ), copied AS (
            INSERT INTO SCHEMA.invocant_entries
                (session, position, format, entry, is_message, is_hidden, keeps, serial, stored_at)
            SELECT number, position, format, entry, is_message, is_hidden, keeps, serial, stored_at
            FROM copy, whole WHERE NOT is_of_child
        ), copied_names AS (
            INSERT INTO SCHEMA.invocant_file_names (session, id, position, file)
            SELECT number, id, position, file FROM copy, kept JOIN names USING (named_at)
        ), copied_children AS (
            INSERT INTO SCHEMA.invocant_child_entries
                (session, position, ordinal, is_hidden, format, entry)
            SELECT number, position, row_number() OVER (ORDER BY position), false, format, entry
            FROM copy, whole WHERE is_of_child
        )
        SELECT EXISTS (TABLE copy), DURABLY FROM source"
    )
}

pub(crate) async fn fork(database: &Arc<Database>, fork: Fork<'_>) -> Result {
    fork.target().check_id()?;
    check_key(fork.target().id())?;
    for _ in 0..MAX_ATTEMPTS {
        let end = Place::look_up(database, fork.source(), fork.before()).await?;
        let closing = closing(database, &end).await?;
        let rows = || closing.rows().iter();
        let mut values = end.values();
        values.extend::<[Value; 5]>([
            bytes(fork.target().id()),
            (Box::new(Conversation::VERSION.cast_signed()), Type::INT4),
            (Box::new(Vec::from_iter(rows().map(|row| row.json().to_owned()))), Type::TEXT_ARRAY),
            (Box::new(Vec::from_iter(rows().map(EntryRow::is_message))), Type::BOOL_ARRAY),
            (Box::new(Vec::from_iter(rows().map(EntryRow::is_of_child))), Type::BOOL_ARRAY),
        ]);
        if let Some(row) = database.ask(Retry::UnlessSent, statement(), values).await?.pop() {
            return get::<bool>(&row, 0)?.then_some(()).ok_or_else(fork_target_in_use);
        }
    }
    Err(keeps_changing())
}

/// The entries that close a copy which ends at this place.
async fn closing(database: &Arc<Database>, end: &Place) -> Result<Step> {
    let values = vec![integer(Some(end.number)), integer(Some(end.position))];
    let rows = database.ask(Retry::Always, END_OF_COPY, values).await?;
    let (positions, entries): (Vec<_>, Vec<_>) =
        rows.iter().filter_map(|row| entry(row).transpose()).collect::<Result<_>>()?;
    let skipped = positions.first().map_or(0, |position| position.cast_unsigned());
    let closing = Log::new(entries).with_skipped(skipped, 0).closing_entries();
    Ok(Step::new(AppendLog::new(0, &closing)))
}
