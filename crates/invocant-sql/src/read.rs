//! From columns to what a store returns.

use invocant_core::store::{Entry, Log, StoreError};

use crate::errors::damaged;

/// The log that ends with `tail`, in a session whose row counts this many `entries` and visible
/// `messages`. It fails with `Damaged` if those counts cannot be true of such a log.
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
