//! Between Rust's values and the columns' integers.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

pub(super) fn limit(rows: usize) -> i64 {
    i64::try_from(rows).unwrap_or(i64::MAX)
}

pub(super) fn microseconds(time: SystemTime) -> i64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_micros() as i64
}

pub(super) fn now() -> i64 {
    microseconds(SystemTime::now())
}

pub(super) fn time(microseconds: i64) -> SystemTime {
    let since_1970 = Duration::from_micros(microseconds.try_into().unwrap_or(0));
    UNIX_EPOCH.checked_add(since_1970).unwrap_or(UNIX_EPOCH)
}

/// Positions are used again after a rewind, but ids must never be. So an id also includes the
/// number of rewinds that came before its message.
pub(super) fn message_id(position: i64, rewinds: i64) -> u64 {
    (rewinds << 32 | position).cast_unsigned()
}

/// The position and the rewinds that [`message_id`] was given.
pub(super) fn split_message_id(id: u64) -> (i64, i64) {
    ((id & 0xFFFF_FFFF).cast_signed(), (id >> 32).cast_signed())
}
