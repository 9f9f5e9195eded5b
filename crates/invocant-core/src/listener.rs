//! Where a call's events go: its callbacks, and the queue behind its stream.

use std::collections::{BTreeSet, VecDeque};
use std::mem;
use std::task::{Context, Poll, Waker};

use crate::event::{Chunk, Event, EventKind};
use crate::sync::Mutex;
use crate::unwind::{Contained, catch};

pub(crate) type OnChunk = Box<dyn Fn(Chunk<'_>) + Send + Sync>;
pub(crate) type OnEvent = Box<dyn Fn(&Event) + Send + Sync>;

#[derive(Default)]
pub(crate) struct Listener {
    pub(crate) on_chunk: Option<OnChunk>,
    pub(crate) on_tool_event: Option<OnEvent>,
    pub(crate) on_event: Option<OnEvent>,
    /// Whether it asked for tool arguments and partial values.
    pub(crate) wants_partial: bool,
    pub(crate) streams: bool,
    queue: Mutex<Queue>,
}

/// Writers wait for this to be empty before their next step, so it holds one step's events.
#[derive(Default)]
struct Queue {
    events: VecDeque<Event>,
    closed: bool,
    /// Whether the reader has said that it wants no more.
    unread: bool,
    reader: Option<Waker>,
    writers: Vec<Waker>,
}

impl Listener {
    pub(crate) fn wants(&self, tool_event: bool) -> bool {
        self.streams || self.on_event.is_some() || (tool_event && self.on_tool_event.is_some())
    }

    pub(crate) fn chunk(&self, chunk: Chunk<'_>) {
        if let Some(callback) = &self.on_chunk {
            contain(|| callback(chunk));
        }
    }

    pub(crate) fn send(&self, event: Event) {
        if !self.wants_partial
            && matches!(
                event.kind,
                EventKind::ToolArguments { .. } | EventKind::PartialValue { .. }
            )
        {
            return;
        }
        if let Some(callback) = &self.on_tool_event
            && matches!(event.kind, EventKind::ToolCall { .. } | EventKind::ToolResult { .. })
            && !self.queue.lock().closed
        {
            contain(|| callback(&event));
        }
        self.call_on_event(&event);
        if self.streams {
            self.update(|queue| queue.push(event));
        }
    }

    fn call_on_event(&self, event: &Event) {
        if let Some(callback) = &self.on_event
            && !self.queue.lock().closed
        {
            contain(|| callback(event));
        }
    }

    /// Delivers `last` as the final event. Later events are dropped, even those that a child sends
    /// from another thread.
    pub(crate) fn close(&self, last: Option<Event>) {
        let for_callback =
            self.on_event.as_ref().and_then(|callback| Some((callback, last.clone()?)));
        let (was_closed, writers) = self.update(|queue| {
            last.into_iter().for_each(|event| queue.push(event));
            (mem::replace(&mut queue.closed, true), mem::take(&mut queue.writers))
        });
        if let Some((callback, last)) = for_callback.filter(|_| !was_closed) {
            contain(|| callback(&last));
        }
        writers.into_iter().for_each(Waker::wake);
    }

    pub(crate) fn stop_streaming(&self) {
        self.queue.lock().unread = true;
        while self.next(None).is_some() {}
    }

    /// Ready when the stream's reader has caught up.
    pub(crate) fn poll_read(&self, cx: &mut Context<'_>) -> Poll<()> {
        if !self.streams {
            return Poll::Ready(());
        }
        let mut queue = self.queue.lock();
        if queue.closed || queue.events.is_empty() {
            return Poll::Ready(());
        }
        queue.add_writer(cx.waker());
        Poll::Pending
    }

    /// The next event. If there is none, `reader` is woken when there is.
    pub(crate) fn next(&self, reader: Option<&Waker>) -> Option<Event> {
        let mut queue = self.queue.lock();
        let Some(event) = queue.events.pop_front() else {
            queue.reader = reader.cloned();
            return None;
        };
        if queue.events.is_empty() {
            let writers = mem::take(&mut queue.writers);
            drop(queue);
            writers.into_iter().for_each(Waker::wake);
        }
        Some(event)
    }

    fn update<T>(&self, change: impl FnOnce(&mut Queue) -> T) -> T {
        let mut queue = self.queue.lock();
        let (value, reader) = (change(&mut queue), queue.reader.take());
        drop(queue);
        reader.into_iter().for_each(Waker::wake);
        value
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        drop(Contained::new(self.on_chunk.take()));
        drop(Contained::new(self.on_tool_event.take()));
        drop(Contained::new(self.on_event.take()));
    }
}

impl Queue {
    /// A writer that is polled again is listed again. Repeats are taken out when the list is full,
    /// since looking for one each time would cost the square of their number.
    fn add_writer(&mut self, waker: &Waker) {
        if !self.writers.is_empty() && self.writers.len() == self.writers.capacity() {
            let mut seen = BTreeSet::new();
            self.writers.retain(|it| seen.insert((it.data(), std::ptr::from_ref(it.vtable()))));
            self.writers.reserve(self.writers.len());
        }
        self.writers.push(waker.clone());
    }

    fn push(&mut self, event: Event) {
        if !self.closed && !self.unread {
            self.events.push_back(event);
        }
    }
}

/// A callback only watches, so its panic is no reason to lose the call's work.
fn contain(callback: impl FnOnce()) {
    if catch(callback).is_err() {
        tracing::warn!("an event callback panicked; the call goes on");
    }
}
