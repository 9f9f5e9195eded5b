//! From columns to what a store returns.

use std::ops::Range;

use invocant_core::store::{Entry, Log, SessionInfo, SessionStatus, StoreError};

use crate::errors::{damaged, missing_entry};

/// The entries at the positions `span`, from `rows` that have their positions and are in order. So
/// many children's entries were `skipped`, and any other gap fails with `Damaged`.
pub fn with_gaps(
    rows: Vec<(i64, Entry)>,
    span: Range<i64>,
    skipped: i64,
) -> Result<Vec<Entry>, StoreError> {
    let (mut entries, mut next, mut absent) = (Vec::with_capacity(rows.len()), span.start, 0);
    let rows = rows.into_iter().filter(|(position, _)| span.contains(position));
    for (position, entry) in rows.map(|(at, entry)| (at, Some(entry))).chain([(span.end, None)]) {
        if position > next {
            if skipped == 0 {
                return Err(missing_entry(next));
            }
            absent += position - next;
            entries.push(Entry::skipped(position.abs_diff(next)));
        }
        entries.extend(entry);
        next = position.saturating_add(1);
    }
    if absent != skipped {
        let Range { start, end } = span;
        return Err(damaged(&format!(
            "an entry of the session from {start} up to {end} is missing"
        )));
    }
    Ok(entries)
}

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

/// Adds the columns that have to be parsed: the `status`, and the `metadata`, which is NULL or JSON.
/// If one cannot be, the session [is damaged](SessionInfo::is_damaged), and its list is not.
pub fn described(
    session: SessionInfo,
    status: &[u8],
    is_held: bool,
    metadata: Option<&[u8]>,
) -> SessionInfo {
    let status = str::from_utf8(status).ok().and_then(|text| text.parse::<SessionStatus>().ok());
    let metadata = serde_json::from_slice(metadata.unwrap_or(b"null")).ok();
    session
        .with_is_damaged(status.is_none() || metadata.is_none())
        .with_status(status.unwrap_or_default(), is_held)
        .with_metadata(metadata.unwrap_or_default())
}

/// A position, an item's number or a piece's as a column. One that is too large is beyond any.
pub fn integer(number: u64) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}
