//! Reading values out of rows, which another program may have altered.

use invocant_core::store::{Entry, StoreError, StoreErrorKind};
use tokio_postgres::Row;
use tokio_postgres::types::FromSql;

use crate::error::{Result, damaged_row};

pub(crate) fn get<'a, T: FromSql<'a>>(row: &'a Row, column: usize) -> Result<T> {
    row.try_get(column).map_err(damaged_row)
}

/// The text in a row's first column, which is a `bytea` since `text` cannot hold a NUL.
pub(crate) fn text(row: &Row) -> Result<String> {
    let message =
        "a stored id, item or memory is not UTF-8: restore it from a backup, or delete it";
    String::from_utf8(get(row, 0)?).map_err(|_| StoreError::new(StoreErrorKind::Damaged, message))
}

/// The position and the entry of a row that starts with `position, format, entry`. An outer join
/// that found none gives none.
pub(crate) fn entry(row: &Row) -> Result<Option<(i64, Entry)>> {
    let Some(position) = get::<Option<i64>>(row, 0)? else {
        return Ok(None);
    };
    let (format, json): (i32, &str) = (get(row, 1)?, get(row, 2)?);
    Ok(Some((position, Entry::decode(position.cast_unsigned(), format.into(), json.as_bytes())?)))
}
