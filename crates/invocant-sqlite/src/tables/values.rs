//! Between Rust's values and the columns'.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use invocant_core::Metrics;
use rusqlite::types::ValueRef;

pub(super) fn encode(metrics: Metrics) -> String {
    serde_json::to_string(&metrics).expect("metrics are only numbers")
}

pub(super) fn decode(json: ValueRef<'_>) -> Option<Metrics> {
    serde_json::from_slice(json.as_bytes().ok()?).ok()
}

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
