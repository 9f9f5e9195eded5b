//! What follows when a provider says that a request is too long.
//!
//! That alone is no reason for a cut, which is saved for good: the fault may lie with the tools, or
//! with the one message that must stay. So shorter requests are tried, and a cut is committed only
//! once the model has answered one of them. If only a fallback found the request too long, the cut is
//! not saved at all.

use invocant_core::middleware::Compaction;
use invocant_core::{ModelError, ModelErrorKind, ModelRequest, Reply};

use crate::size::room_at;
use crate::sizing::{Room, tokens};

/// Each try sends a quarter of the last, so these reach any model's window from any other's.
const MAX_TRIES: usize = 6;

/// The shorter requests that have been tried in place of one.
#[derive(Default)]
pub(crate) struct Tries {
    count: usize,
    /// The size of the last request that was refused.
    refused: usize,
}

impl Tries {
    /// Takes the result of sending the compaction's messages. It gives the room to cut them to if
    /// they are too long, and commits the cut if they were answered.
    pub(crate) fn room_after(
        &mut self,
        request: ModelRequest<'_>,
        result: &Result<Reply, ModelError>,
        compaction: &mut Compaction<'_>,
    ) -> Option<Room> {
        if result.is_ok() {
            compaction.commit();
        }
        let error =
            result.as_ref().err().filter(|_| is_overflow(result) && self.count < MAX_TRIES)?;
        (self.count, self.refused) = (self.count + 1, tokens(&compaction.messages()));
        let mut limit = self.refused / 2;
        if let Some(limits) = error.fallback_limits() {
            compaction.keep_unsaved();
            // Each try asks the model that is down once more, so one should be enough.
            limit = limit.min(room_at(limits, request).unwrap_or(limit));
        }
        Some(Room { limit, target: limit / 2 })
    }

    /// Whether the messages are shorter than those that were refused.
    pub(crate) fn has_gained(&self, compaction: &Compaction<'_>) -> bool {
        tokens(&compaction.messages()) < self.refused
    }
}

pub(crate) fn is_overflow(result: &Result<Reply, ModelError>) -> bool {
    result.as_ref().is_err_and(|error| error.kind() == ModelErrorKind::ContextOverflow)
}
