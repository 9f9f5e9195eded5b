//! From columns to what a store returns.

use invocant_core::store::{Entry, Log, StoreError};

use crate::errors::damaged;

/// The log that ends with `tail`, in a session whose row counts this many `entries` and `messages`.
/// It fails with `Damaged` if those counts cannot be true of such a log.
pub fn checked_log(tail: Vec<Entry>, entries: i64, messages: i64) -> Result<Log, StoreError> {
    let log = Log::new(tail);
    let skipped = |all: i64, read| u64::try_from(all).ok()?.checked_sub(read);
    match (skipped(entries, log.next_position()), skipped(messages, log.version())) {
        (Some(entries), Some(messages)) if messages <= entries => {
            Ok(log.with_skipped(entries, messages))
        }
        _ => Err(damaged("the session's count of messages is wrong")),
    }
}

/// A session's metadata, from a column that is NULL or JSON. Other text fails with `Damaged`.
pub fn metadata(json: Option<&str>) -> Result<serde_json::Value, StoreError> {
    serde_json::from_str(json.unwrap_or("null"))
        .map_err(|_| damaged("a session's metadata is not JSON"))
}

/// The id of the message in a row. Positions are used again after a rewind, but ids must never be,
/// so an id also includes the rewinds that came before its message. Each has 32 bits.
pub fn message_id(position: i64, rewinds: i64) -> u64 {
    (rewinds << 32 | position).cast_unsigned()
}

/// The position and the rewinds that [`message_id`] was given.
pub fn split_message_id(id: u64) -> (i64, i64) {
    ((id & 0xFFFF_FFFF).cast_signed(), (id >> 32).cast_signed())
}
