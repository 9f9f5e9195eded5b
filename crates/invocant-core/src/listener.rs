//! Where a call's events go: its callbacks, the queue behind its stream, and its session's watchers.

use std::sync::{Arc, OnceLock};

use invocant_context::unwind::{Contained, catch};

use crate::event::{Chunk, Event, EventKind};
use crate::event_queue::EventQueue;
use crate::feed::Feed;

pub(crate) type OnChunk = Box<dyn Fn(Chunk<'_>) + Send + Sync>;
pub(crate) type OnEvent = Box<dyn Fn(&Event) + Send + Sync>;

#[derive(Default)]
pub(crate) struct Listener {
    pub(crate) on_chunk: Option<OnChunk>,
    pub(crate) on_tool_event: Option<OnEvent>,
    pub(crate) on_event: Option<OnEvent>,
    /// Whether it asked for tool arguments and partial values.
    pub(crate) wants_partial: bool,
    /// A stream holds only this, so that the callbacks are dropped with the call, in its context.
    pub(crate) queue: Arc<EventQueue>,
    /// For those who watch the call's session.
    pub(crate) feed: OnceLock<Arc<Feed>>,
}

impl Listener {
    pub(crate) fn wants(&self, tool_event: bool) -> bool {
        self.on_event.is_some()
            || (tool_event && self.on_tool_event.is_some())
            || self.queue.has_reader()
            || self.feed.get().is_some_and(|feed| feed.is_on())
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
        self.feed.get().filter(|feed| feed.is_on()).inspect(|feed| feed.send(&event));
        let is_of_tool =
            matches!(event.kind, EventKind::ToolCall { .. } | EventKind::ToolResult { .. });
        for callback in self.on_tool_event.iter().filter(|_| is_of_tool).chain(&self.on_event) {
            if !self.queue.is_closed() {
                contain(|| callback(&event));
            }
        }
        self.queue.push(event);
    }

    /// Delivers `last` as the final event.
    pub(crate) fn close(&self, last: Option<Event>) {
        let for_callback =
            self.on_event.as_ref().and_then(|callback| Some((callback, last.clone()?)));
        let was_open = self.queue.close(last);
        if let Some((callback, last)) = for_callback.filter(|_| was_open) {
            contain(|| callback(&last));
        }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        drop(Contained::new(self.on_chunk.take()));
        drop(Contained::new(self.on_tool_event.take()));
        drop(Contained::new(self.on_event.take()));
    }
}

/// A callback only watches, so its panic is no reason to lose the call's work.
fn contain(callback: impl FnOnce()) {
    if catch(callback).is_err() {
        tracing::warn!("an event callback panicked; the call goes on");
    }
}
