//! The index of entries' keys.

use std::sync::Arc;

use invocant_core::store::Session;
use invocant_sql::key_hash;
use tokio_postgres::types::Type;

use crate::database::{Database, Retry, Value, bytes, integer};
use crate::error::{Result, check_key};
use crate::rows::{entry, get};

const LOOK_UP: &str = "
    SELECT number, revision, is_indexed,
        EXISTS (SELECT FROM SCHEMA.invocant_keys WHERE session = number AND hash = $2)
    FROM SCHEMA.invocant_sessions WHERE id = $1";

/// No message has a key.
const FACTS: &str = "
    SELECT position, format, entry FROM SCHEMA.invocant_entries WHERE session = $1 AND NOT is_message
    UNION ALL SELECT position, format, entry FROM SCHEMA.invocant_child_entries WHERE session = $1";

/// It does nothing if entries have gone since the look-up. Later ones brought their own keys.
const FILL: &str = "
    WITH indexed AS (
        UPDATE SCHEMA.invocant_sessions SET is_indexed = true
        WHERE number = $1 AND revision = $2 RETURNING number
    )
    INSERT INTO SCHEMA.invocant_keys (session, hash, position)
    SELECT number, hash, place FROM indexed, unnest($3, $4) AS found (hash, place)
    ON CONFLICT DO NOTHING";

pub(crate) async fn look_up(
    database: &Arc<Database>,
    session: Session<'_>,
    key: &str,
) -> Result<bool> {
    check_key(session.id())?;
    let hash = key_hash(key);
    let values = vec![bytes(session.id()), integer(Some(hash))];
    let Some(row) = database.ask(Retry::Always, LOOK_UP, values).await?.pop() else {
        return Ok(false);
    };
    if get(&row, 2)? {
        return get(&row, 3);
    }
    Ok(fill(database, get(&row, 0)?, get(&row, 1)?).await?.contains(&hash))
}

/// Indexes a fork, or a session of an older format, and gives the hashes of its keys.
async fn fill(database: &Arc<Database>, number: i64, revision: i64) -> Result<Vec<i64>> {
    let (mut hashes, mut positions) = (Vec::new(), Vec::new());
    for row in database.ask(Retry::Always, FACTS, vec![integer(Some(number))]).await? {
        if let Some((position, entry)) = entry(&row)?
            && let Some(key) = entry.key()
        {
            hashes.push(key_hash(&key));
            positions.push(position);
        }
    }
    let values: Vec<Value> = vec![
        integer(Some(number)),
        integer(Some(revision)),
        (Box::new(hashes.clone()), Type::INT8_ARRAY),
        (Box::new(positions), Type::INT8_ARRAY),
    ];
    database.ask(Retry::Always, FILL, values).await?;
    Ok(hashes)
}
