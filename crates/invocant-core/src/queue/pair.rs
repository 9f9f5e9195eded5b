//! A context's steering and follow-up queues.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

use thin_vec::ThinVec;

use super::MessageQueue;
use crate::message::Content;
use crate::sync::AtomicU8;

const UNUSED: u8 = 0;
const USED: u8 = 1;
const CLOSED_UNUSED: u8 = 2;

/// Most calls are never steered, so a call's queues are made when somebody first asks for one.
pub(crate) struct Queues {
    /// Says which came first, the first use of a queue or the call's end. It changes only once.
    state: AtomicU8,
    pair: OnceLock<[MessageQueue; 2]>,
}

impl Queues {
    /// A call's own queues, which close together.
    pub(crate) fn for_call() -> Self {
        Self { state: AtomicU8::new(UNUSED), pair: OnceLock::new() }
    }

    /// The application's queues, which are never closed.
    pub(crate) fn given(steering: MessageQueue, followup: MessageQueue) -> Self {
        Self { state: AtomicU8::new(USED), pair: [steering, followup].into() }
    }

    pub(crate) fn steering(&self) -> &MessageQueue {
        &self.pair()[0]
    }

    pub(crate) fn followup(&self) -> &MessageQueue {
        &self.pair()[1]
    }

    pub(crate) fn take_steering(&self) -> ThinVec<Content> {
        self.pair.get().map(|[steering, _]| steering.take_all()).unwrap_or_default()
    }

    /// Takes all of a call's messages, steering first.
    pub(crate) fn take_undelivered(&self) -> ThinVec<Content> {
        self.pair.get().map(|[steering, _]| steering.take_undelivered()).unwrap_or_default()
    }

    /// Closes a call's queues unless either holds a message, and says whether it did.
    pub(crate) fn close_if_empty(&self) -> bool {
        self.settle(CLOSED_UNUSED) == CLOSED_UNUSED || self.steering().close_if_empty()
    }

    /// Closes a call's queues. Waiting messages stay.
    pub(crate) fn close(&self) {
        if self.settle(CLOSED_UNUSED) == USED {
            self.steering().close();
        }
    }

    fn pair(&self) -> &[MessageQueue; 2] {
        self.pair.get().unwrap_or_else(|| {
            let is_closed = self.settle(USED) == CLOSED_UNUSED;
            self.pair.get_or_init(|| MessageQueue::pair(is_closed))
        })
    }

    /// Moves from `UNUSED` to `state`, and returns the state that won.
    fn settle(&self, state: u8) -> u8 {
        self.state.compare_exchange(UNUSED, state, AcqRel, Acquire).err().unwrap_or(state)
    }
}
