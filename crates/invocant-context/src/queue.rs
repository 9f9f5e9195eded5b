//! The queues that carry steering and follow-up messages into a running call.

use std::collections::VecDeque;
use std::error::Error;
use std::sync::Arc;
use std::{fmt, mem};

use crate::sync::Mutex;
use crate::token::CancellationToken;
use crate::values::Content;

const DEFAULT_CAPACITY: usize = 1024;

/// User messages that wait to enter a call. Clones are the same queue.
///
/// A call's own queues close when it ends. One that you make never closes, and can serve many
/// calls through a supplied context: each message goes to one of them.
#[derive(Clone)]
pub struct MessageQueue {
    inbox: Arc<Mutex<Inbox>>,
    lane: usize,
}

/// A call's two queues share a lock, so that "both are empty, so close" is one step.
#[derive(Default)]
struct Inbox {
    lanes: [VecDeque<Content>; 2],
    capacity: usize,
    is_closed: bool,
    /// The token of the call whose own queues these are. They close when it fires.
    call: Option<CancellationToken>,
    /// Fires at the next message, if anyone waits for one.
    arrival: Option<CancellationToken>,
}

impl MessageQueue {
    /// An empty queue for up to 1,024 messages.
    pub fn new() -> Self {
        Self::with_capacity(DEFAULT_CAPACITY)
    }

    /// An empty queue for up to `capacity` messages.
    pub fn with_capacity(capacity: usize) -> Self {
        let queue = Self { inbox: Arc::default(), lane: 0 };
        queue.inbox.lock().capacity = capacity;
        queue
    }

    /// Adds a message at the back.
    ///
    /// # Errors
    ///
    /// Hands the message back if the queue is full or closed, or the message is blank.
    pub fn push(&self, message: impl Into<Content>) -> Result<(), QueueError> {
        let message = message.into();
        let mut inbox = self.inbox.lock();
        let kind = if message.is_blank() {
            QueueErrorKind::Blank
        } else if inbox.is_closed || inbox.call.as_ref().is_some_and(|it| it.is_cancelled()) {
            QueueErrorKind::Closed
        } else if inbox.lanes[self.lane].len() >= inbox.capacity {
            QueueErrorKind::Full
        } else {
            inbox.lanes[self.lane].push_back(message);
            let arrival = inbox.arrival.take();
            drop(inbox);
            arrival.inspect(CancellationToken::cancel);
            return Ok(());
        };
        Err(QueueError { kind, message })
    }

    /// Takes out all waiting messages, oldest first.
    pub fn drain(&self) -> Vec<Content> {
        mem::take(&mut self.inbox.lock().lanes[self.lane]).into()
    }

    /// Takes out the oldest message.
    pub fn pop(&self) -> Option<Content> {
        self.inbox.lock().lanes[self.lane].pop_front()
    }

    /// Waits until a message waits, and leaves it in the queue.
    pub fn arrival(&self) -> impl Future<Output = ()> + Send + use<> {
        let queue = self.clone();
        let signal = move || {
            let mut inbox = queue.inbox.lock();
            inbox.lanes[queue.lane]
                .is_empty()
                .then(|| inbox.arrival.get_or_insert_default().clone())
        };
        async move {
            while let Some(arrival) = signal() {
                arrival.cancelled().await;
            }
        }
    }

    /// How many messages wait.
    pub fn len(&self) -> usize {
        self.inbox.lock().lanes[self.lane].len()
    }

    /// Whether no message waits.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The steering and the follow-up queue of the call that has this token.
    pub(crate) fn pair(call: CancellationToken) -> [Self; 2] {
        let steering = Self::new();
        steering.inbox.lock().call = Some(call);
        let followup = Self { inbox: steering.inbox.clone(), lane: 1 };
        [steering, followup]
    }

    /// Puts messages that were taken out back at the front, also into a queue that is closed.
    pub(crate) fn put_back(&self, messages: Vec<Content>) {
        let lane = &mut self.inbox.lock().lanes[self.lane];
        messages.into_iter().rev().for_each(|message| lane.push_front(message));
    }

    /// Closes the pair unless either queue holds a message, and says whether it did.
    pub(crate) fn close_if_empty(&self) -> bool {
        let mut inbox = self.inbox.lock();
        inbox.is_closed = inbox.lanes.iter().all(VecDeque::is_empty);
        inbox.is_closed
    }
}

impl Default for MessageQueue {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for MessageQueue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MessageQueue").field("len", &self.len()).finish()
    }
}

/// A message that a queue did not take.
pub struct QueueError {
    kind: QueueErrorKind,
    message: Content,
}

/// The kinds of [`QueueError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum QueueErrorKind {
    /// The queue is at its capacity.
    Full,
    /// The call has ended.
    Closed,
    /// The message has no text and no image.
    Blank,
}

impl QueueError {
    /// Why the message was not taken.
    pub fn kind(&self) -> QueueErrorKind {
        self.kind
    }

    /// The message.
    pub fn into_message(self) -> Content {
        self.message
    }
}

impl fmt::Display for QueueError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.kind {
            QueueErrorKind::Full => "the queue is full: send the message again later",
            QueueErrorKind::Closed => "the call has ended: send the message in a new call",
            QueueErrorKind::Blank => "the message is blank, and providers refuse that",
        })
    }
}

impl fmt::Debug for QueueError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("QueueError").field("kind", &self.kind).finish_non_exhaustive()
    }
}

impl Error for QueueError {}
