//! The arguments of the methods that expire sessions and that finish an import.

use std::ops::Range;
use std::time::SystemTime;

use super::find::SessionInfo;
use super::names::{ids_with_prefix, starting_with};
use crate::error::StoreError;

/// The argument of [`HistoryStore::delete_idle`](super::HistoryStore::delete_idle).
#[derive(Clone, Copy, Debug)]
pub struct DeleteIdle<'a> {
    time: SystemTime,
    prefix: Option<&'a str>,
}

impl<'a> DeleteIdle<'a> {
    /// How many sessions a store deletes in one step, so that nothing is locked for long.
    pub const BATCH: usize = 32;

    /// The sessions that nothing has been appended, posted or uploaded to since `time`.
    pub fn since(time: SystemTime) -> Self {
        Self { time, prefix: None }
    }

    /// Only those whose id starts with `prefix`, which must end with a separator.
    #[must_use]
    pub fn with_prefix(self, prefix: &'a str) -> Self {
        Self { prefix: Some(prefix), ..self }
    }

    /// The time that a session's last use must be before.
    pub fn time(&self) -> SystemTime {
        self.time
    }

    /// The range that the bytes of an id must be in. Its end is not UTF-8.
    ///
    /// # Errors
    ///
    /// `InvalidInput` for a prefix that does not end with a separator.
    pub fn id_range(&self) -> Result<Range<Vec<u8>>, StoreError> {
        self.prefix.map_or_else(|| Ok(starting_with("")), ids_with_prefix)
    }
}

/// The argument of [`ChatStore::restore_session`](super::ChatStore::restore_session).
#[derive(Clone, Copy, Debug)]
pub struct Restore<'a> {
    pub(super) info: &'a SessionInfo,
    pub(super) times: &'a [(u64, SystemTime)],
    pub(super) unsettled: u64,
}

impl<'a> Restore<'a> {
    /// The session's id, and the two times and the [mark](SessionInfo::was_dropped) that it is to have.
    pub fn info(&self) -> &'a SessionInfo {
        self.info
    }

    /// How many of its last entries are of the call that is under way, which a fork leaves out. With
    /// none it is to be idle and have no engine, whatever its entries say, as after a rewind.
    pub fn unsettled(&self) -> u64 {
        self.unsettled
    }

    /// The time of each message that has one, with the message's position, in order.
    pub fn times(&self) -> &'a [(u64, SystemTime)] {
        self.times
    }
}
