//! Sends a call's events to its listener, and to those above it that asked.

use std::future::poll_fn;
use std::iter::successors;
use std::mem;
use std::sync::Arc;
use std::task::{Poll, ready};

use super::InvokeContext;
use crate::event::{Chunk, Event, EventKind};
use crate::listener::Listener;
use crate::message::Reply;
use crate::sync::Mutex;

/// A model whose chunks are always ready gives way this often, so that a cancel is seen.
const CHUNKS_PER_YIELD: u32 = 128;

pub(crate) struct Reporter {
    pub(crate) context: InvokeContext,
    pub(crate) listener: Option<Arc<Listener>>,
    /// Whether a call above listens.
    forwards: bool,
    streamed: Mutex<Streamed>,
}

/// What the listener has been told of the current reply.
#[derive(Default)]
struct Streamed {
    text: String,
    chunks: u32,
}

impl Reporter {
    pub(crate) fn new(context: InvokeContext, listener: Option<Arc<Listener>>) -> Self {
        let forwards = listeners_above(&context).next().is_some();
        Self { context, listener, forwards, streamed: Mutex::default() }
    }

    /// A way to the listeners of the call that `context` belongs to.
    pub(crate) fn of(context: &InvokeContext) -> Self {
        let listener = context.call().and_then(|call| call.listener.as_ref()?.upgrade());
        Self::new(context.clone(), listener)
    }

    fn is_heard(&self) -> bool {
        self.forwards || self.listener.is_some()
    }

    pub(crate) fn emit(&self, kind: impl FnOnce() -> EventKind) {
        if self.wants(false) {
            self.send(kind());
        }
    }

    pub(crate) fn emit_tool(&self, kind: impl FnOnce() -> EventKind) {
        if self.wants(true) {
            self.send(kind());
        }
    }

    /// Lets the call's own listener hear nothing more. Those above it still do.
    pub(crate) fn close_own_listener(&self) {
        self.listener.as_ref().inspect(|listener| listener.close(None));
    }

    /// Sends the last event, and lets nothing follow it.
    pub(crate) fn close(&self, last: impl FnOnce() -> EventKind) {
        let last = self.wants(false).then(last).and_then(|kind| self.event(kind));
        if let Some(event) = &last {
            self.forward(event);
        }
        if let Some(listener) = &self.listener {
            listener.close(last);
        }
    }

    /// Waits until every stream that gets this call's events has read them.
    pub(crate) fn read(&self) -> impl Future<Output = ()> {
        poll_fn(|cx| {
            if let Some(listener) = &self.listener {
                ready!(listener.poll_read(cx));
            }
            if self.forwards {
                for (_, listener) in listeners_above(&self.context) {
                    ready!(listener.poll_read(cx));
                }
            }
            Poll::Ready(())
        })
    }

    pub(crate) async fn stream(&self, text: &str, is_reasoning: bool) {
        if text.is_empty() {
            return;
        }
        let chunks = {
            let mut streamed = self.streamed.lock();
            streamed.text.push_str(if is_reasoning { "" } else { text });
            streamed.chunks = streamed.chunks.wrapping_add(1);
            streamed.chunks
        };
        if is_reasoning {
            self.emit(|| EventKind::Reasoning { text: text.to_owned() });
        } else {
            self.text(text);
        }
        self.read().await;
        if chunks.is_multiple_of(CHUNKS_PER_YIELD) || self.context.is_cancelled() {
            yield_now().await;
        }
    }

    /// Withdraws what has streamed of the current reply.
    pub(crate) fn discard(&self) {
        if self.streamed.lock().chunks > 0 {
            self.withdraw();
        }
    }

    fn withdraw(&self) {
        let text = self.take_streamed();
        self.chunk(Chunk { text: "", discarded: &text });
        self.emit(|| EventKind::Discard { text });
    }

    pub(crate) fn finish_reply(&mut self, reply: &Reply) {
        if self.is_heard() {
            self.announce(reply);
        }
        *self.streamed.get_mut() = Streamed::default();
    }

    /// Makes what the listener was told equal to the reply's text, and then sends the reply.
    fn announce(&mut self, reply: &Reply) {
        let text = reply.content().text();
        let rest = text.strip_prefix(self.streamed.get_mut().text.as_str()).unwrap_or_else(|| {
            self.withdraw();
            text
        });
        if !rest.is_empty() {
            self.text(rest);
        }
        self.emit(|| EventKind::ModelReply {
            text: text.to_owned(),
            tool_calls: reply.tool_calls().to_vec(),
            finish: reply.finish().clone(),
            usage: reply.usage(),
            response_id: reply.response_id().map(str::to_owned),
            model: reply.model().map(str::to_owned),
            citations: reply.citations().to_vec(),
        });
    }

    pub(crate) fn take_streamed(&self) -> String {
        mem::take(&mut *self.streamed.lock()).text
    }

    fn text(&self, text: &str) {
        self.chunk(Chunk { text, discarded: "" });
        self.emit(|| EventKind::Text { text: text.to_owned() });
    }

    fn chunk(&self, chunk: Chunk<'_>) {
        if let Some(listener) = &self.listener {
            listener.chunk(chunk);
        }
    }

    fn wants(&self, tool_event: bool) -> bool {
        self.forwards || self.listener.as_ref().is_some_and(|listener| listener.wants(tool_event))
    }

    fn event(&self, kind: EventKind) -> Option<Event> {
        Some(Event { kind, call_id: self.context.call_id()?, parent_id: self.context.parent_id() })
    }

    fn send(&self, kind: EventKind) {
        let Some(event) = self.event(kind) else { return };
        self.forward(&event);
        if let Some(listener) = &self.listener {
            listener.send(event);
        }
    }

    fn forward(&self, event: &Event) {
        for (context, listener) in listeners_above(&self.context) {
            context.in_scope(|| listener.send(event.clone()));
        }
    }
}

fn listeners_above(
    context: &InvokeContext,
) -> impl Iterator<Item = (&InvokeContext, Arc<Listener>)> {
    fn parent(context: &InvokeContext) -> Option<&InvokeContext> {
        context.call()?.parent.as_ref()
    }
    successors(parent(context), |context| parent(context)).filter_map(|context| {
        let call = context.call().filter(|call| call.hears_children)?;
        Some((context, call.listener.as_ref()?.upgrade()?))
    })
}

fn yield_now() -> impl Future<Output = ()> {
    let mut yielded = false;
    poll_fn(move |cx| {
        if mem::replace(&mut yielded, true) {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
}
