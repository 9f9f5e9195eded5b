//! The queues that carry steering and follow-up messages into a running call.

mod pair;

use std::error::Error;
use std::sync::Arc;
use std::{fmt, mem};

use thin_vec::ThinVec;

pub(crate) use self::pair::Queues;
use crate::message::Content;
use crate::sync::Mutex;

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
struct Inbox {
    lanes: [ThinVec<Content>; 2],
    capacity: usize,
    closed: bool,
    /// Whether nobody is left to take the call's result.
    abandoned: bool,
}

impl MessageQueue {
    /// An empty queue for up to 1,024 messages.
    pub fn new() -> Self {
        Self::with_capacity(DEFAULT_CAPACITY)
    }

    /// An empty queue for up to `capacity` messages.
    pub fn with_capacity(capacity: usize) -> Self {
        Self::empty(capacity, false)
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
        } else if inbox.closed {
            QueueErrorKind::Closed
        } else if inbox.lanes[self.lane].len() >= inbox.capacity {
            QueueErrorKind::Full
        } else {
            inbox.lanes[self.lane].push(message);
            return Ok(());
        };
        Err(QueueError { kind, message })
    }

    /// Takes out all waiting messages, oldest first.
    pub fn drain(&self) -> Vec<Content> {
        self.take_all().into()
    }

    /// How many messages wait.
    pub fn len(&self) -> usize {
        self.inbox.lock().lanes[self.lane].len()
    }

    /// Whether no message waits.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    fn empty(capacity: usize, closed: bool) -> Self {
        let inbox = Inbox { lanes: Default::default(), capacity, closed, abandoned: false };
        Self { inbox: Arc::new(Mutex::new(inbox)), lane: 0 }
    }

    /// A steering and a follow-up queue that close together.
    fn pair(closed: bool) -> [Self; 2] {
        let steering = Self::empty(DEFAULT_CAPACITY, closed);
        let followup = steering.followup();
        [steering, followup]
    }

    /// The follow-up queue that is paired with this steering queue.
    pub(crate) fn followup(&self) -> Self {
        Self { inbox: self.inbox.clone(), lane: 1 }
    }

    fn take_all(&self) -> ThinVec<Content> {
        mem::take(&mut self.inbox.lock().lanes[self.lane])
    }

    pub(crate) fn pop(&self) -> Option<Content> {
        let lane = &mut self.inbox.lock().lanes[self.lane];
        (!lane.is_empty()).then(|| lane.remove(0))
    }

    /// Puts messages that were taken out back at the front, also into a queue that is closed.
    pub(crate) fn put_back(&self, messages: Vec<Content>) {
        if !messages.is_empty() {
            self.inbox.lock().lanes[self.lane].splice(..0, messages);
        }
    }

    /// Closes the pair unless either queue holds a message, and says whether it did.
    fn close_if_empty(&self) -> bool {
        let mut inbox = self.inbox.lock();
        inbox.closed = inbox.lanes.iter().all(ThinVec::is_empty);
        inbox.closed
    }

    /// Closes the pair. Waiting messages stay.
    fn close(&self) {
        self.inbox.lock().closed = true;
    }

    pub(crate) fn abandon(&self) {
        self.inbox.lock().abandoned = true;
    }

    /// Whether the waiting messages will neither be delivered nor be returned in a result.
    pub(crate) fn is_abandoned(&self) -> bool {
        let inbox = self.inbox.lock();
        inbox.closed && inbox.abandoned
    }

    /// Takes all of the pair's messages, steering first.
    pub(crate) fn take_undelivered(&self) -> ThinVec<Content> {
        let [steering, followup] = &mut self.inbox.lock().lanes;
        if !followup.is_empty() {
            steering.append(followup);
        }
        mem::take(steering)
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
    pub(crate) kind: QueueErrorKind,
    pub(crate) message: Content,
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
