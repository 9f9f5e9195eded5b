//! Reading values out of rows, which another program may have altered.

use invocant_core::store::Entry;
use tokio_postgres::Row;
use tokio_postgres::types::FromSql;

use crate::error::{Result, damaged, damaged_row};

pub(crate) fn get<'a, T: FromSql<'a>>(row: &'a Row, column: usize) -> Result<T> {
    row.try_get(column).map_err(damaged_row)
}

/// The text in a row's first column, which is a `bytea` since `text` cannot hold a NUL.
pub(crate) fn text(row: &Row) -> Result<String> {
    String::from_utf8(get(row, 0)?).map_err(|_| damaged("a stored id or memory is not UTF-8"))
}

/// The position and the entry of a row that starts with `position, format, entry`. An outer join
/// that found none gives none.
pub(crate) fn entry(row: &Row) -> Result<Option<(u64, Entry)>> {
    let Some(position) = get::<Option<i64>>(row, 0)?.map(i64::cast_unsigned) else {
        return Ok(None);
    };
    let (format, json): (i32, &str) = (get(row, 1)?, get(row, 2)?);
    Ok(Some((position, Entry::decode(position, format.into(), json.as_bytes())?)))
}

/// Positions are used again after a rewind, but ids must never be. So an id also includes the
/// number of rewinds that came before its message.
pub(crate) fn message_id(position: u64, rewinds: i64) -> u64 {
    rewinds.cast_unsigned() << 32 | position
}

/// The position and the rewinds that [`message_id`] was given.
pub(crate) fn split_message_id(id: u64) -> (i64, i64) {
    ((id & 0xFFFF_FFFF).cast_signed(), (id >> 32).cast_signed())
}
