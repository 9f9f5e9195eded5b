//! Moves the files of older formats out of their entries, one entry at a time.
//!
//! An entry means the same before and after, so no reader or holder has to know. Several stores may do
//! this at once.

use std::sync::{Arc, Weak};
use std::time::Duration;

use invocant_core::Conversation;
use invocant_sql::EntryRow;
use tokio::time::{Instant, sleep};
use tokio_postgres::types::Type;

use crate::database::{Database, Retry, Value, integer};
use crate::error::Result;
use crate::new_files::{NewFiles, keep_files};
use crate::rows::{entry, get};

const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(10);

const ARE_LEFT: &str = "SELECT 1 FROM SCHEMA.invocant_file_move";

/// The next entries, each with whether it may have a file. A large one is not fetched to find out.
const NEXT: &str = r#"
    SELECT next.* FROM SCHEMA.invocant_file_move AS done, LATERAL (
        SELECT session, position, CASE WHEN format >= 3 THEN false WHEN octet_length(entry) > 8192 THEN true
            ELSE entry LIKE '%base64%' OR entry LIKE '%"data":{"text"%' END
        FROM SCHEMA.invocant_entries WHERE (session, position) > (done.session, done.position)
        ORDER BY session, position LIMIT 512
    ) AS next ORDER BY 1, 2"#;

const READ: &str = "
    SELECT position, format, entry, revision
    FROM SCHEMA.invocant_entries JOIN SCHEMA.invocant_sessions ON number = session
    WHERE session = $1 AND position = $2 AND format < 3";

/// Counting the move makes a rewind start again, which could not see the new names to erase them.
const REWRITE: &str = "
    WITH unchanged AS (
        UPDATE SCHEMA.invocant_sessions SET files_moved = files_moved + 1
        WHERE number = $1 AND revision = $3 RETURNING number
    ), keeper AS (
        UPDATE SCHEMA.invocant_entries SET format = $4, entry = $5
        WHERE session = (TABLE unchanged) AND position = $2 AND format < 3
        RETURNING session AS number, position AS first_position)";

const ADVANCE: &str = "
    UPDATE SCHEMA.invocant_file_move SET session = $1, position = $2 WHERE (session, position) < ($1, $2)";

pub(crate) async fn start_moving(database: &Arc<Database>) -> Result {
    if !database.ask(Retry::Always, ARE_LEFT, Vec::new()).await?.is_empty() {
        database.runtime.spawn(keep_moving(Arc::downgrade(database)));
    }
    Ok(())
}

/// It rests as long as it has worked, and does not keep the store alive meanwhile.
async fn keep_moving(database: Weak<Database>) {
    while let Some(database) = database.upgrade() {
        let started = Instant::now();
        let rest = match move_next(&database).await {
            Ok(true) => started.elapsed(),
            Ok(false) => return,
            Err(_) => PAUSE_AFTER_FAILURE,
        };
        drop(database);
        sleep(rest).await;
    }
}

/// Goes as far as the next entry that may have a file. It is false once no entry is left.
async fn move_next(database: &Arc<Database>) -> Result<bool> {
    let rows = database.ask(Retry::Always, NEXT, Vec::new()).await?;
    let with_file = rows.iter().find(|row| get(row, 2).unwrap_or(false));
    let Some(row) = with_file.or(rows.last()) else {
        database.ask(Retry::Always, "DELETE FROM SCHEMA.invocant_file_move", Vec::new()).await?;
        return Ok(false);
    };
    let place: [i64; 2] = [get(row, 0)?, get(row, 1)?];
    if with_file.is_none() || move_entry(database, place).await? {
        database.ask(Retry::Always, ADVANCE, values_of(place)).await?;
    }
    Ok(true)
}

/// It is false if the session has changed, so that the entry has to be looked at again.
async fn move_entry(database: &Arc<Database>, place: [i64; 2]) -> Result<bool> {
    let Some(row) = database.ask(Retry::Always, READ, values_of(place)).await?.pop() else {
        return Ok(true);
    };
    // An entry that cannot be read stays as it is, and fails only the reads of its own session.
    let Some((_, entry)) = entry(&row).ok().flatten().filter(|(_, it)| !it.files().is_empty())
    else {
        return Ok(true);
    };
    let (new, mut values) = (EntryRow::with_files_apart(&entry), values_of(place));
    values.extend::<[Value; 3]>([
        integer(Some(get(&row, 3)?)),
        (Box::new(Conversation::VERSION.cast_signed()), Type::INT4),
        (Box::new(new.json().to_owned()), Type::TEXT),
    ]);
    let sql = format!("{REWRITE}{} SELECT 1 FROM keeper", keep_files(values.len()));
    values.extend(NewFiles::of(&[new]).into_values());
    drop((row, entry));
    Ok(!database.ask(Retry::Always, sql, values).await?.is_empty())
}

fn values_of(place: [i64; 2]) -> Vec<Value> {
    place.map(|number| integer(Some(number))).into()
}
