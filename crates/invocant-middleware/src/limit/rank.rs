//! The order in which an attempt passes its limits.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Limits are passed in this order, whatever the order of the middleware. So a request holds no
/// place while it waits for a rate, and holds nobody else's while it waits for its own tenant's.
#[derive(Clone, Copy)]
pub(super) enum Stage {
    KeyedRate,
    SharedRate,
    KeyedPlaces,
    SharedPlaces,
}

impl Stage {
    /// A rank for a new limit, after those of the older limits of this stage.
    pub(super) fn new_rank(self) -> u64 {
        (self as u64) << 62 | next_number()
    }
}

/// A number for a new limit or a place in line, higher than all earlier ones.
pub(super) fn next_number() -> u64 {
    static MADE: AtomicU64 = AtomicU64::new(0);
    MADE.fetch_add(1, Relaxed)
}
