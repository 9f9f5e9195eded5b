//! Sends a call's events to its listener, and to those above it that asked.

use std::future::poll_fn;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::task::Poll;

use invocant_context::InvokeContext;

use crate::BoxFuture;
use crate::call_state::{CallState, parents};
use crate::event::{Chunk, Event, EventKind};
use crate::feed::Feed;
use crate::listener::Listener;
use crate::message::Reply;
use crate::message::partial_json::PartialValue;
use crate::sync::Mutex;

/// A model whose chunks are always ready gives way this often, so that a cancel is seen.
const CHUNKS_PER_YIELD: u32 = 128;
/// Calls whose models and tools are always ready give way this often, so that other tasks run.
const STEPS_PER_YIELD: u32 = 32;

pub(crate) struct Reporter {
    pub(crate) context: InvokeContext,
    /// `None` once the call has gone.
    listener: Option<Arc<Listener>>,
    /// Whether a call above listens.
    forwards: bool,
    /// Whether any listener has asked for tool arguments and partial values.
    wants_partial: bool,
    /// In a structured call, whether the answer's value is inside an object that wraps it.
    pub(crate) value_is_wrapped: Option<bool>,
    chunks: AtomicU32,
    streamed: Mutex<Streamed>,
}

/// What the listener has been told of the current reply.
#[derive(Default)]
struct Streamed {
    text: String,
    has_any: bool,
    value: Option<Box<PartialValue>>,
    /// The tokens in the model's context once it had replied, and its window. Zero is unknown.
    context: (u32, u32),
}

impl Reporter {
    pub(crate) fn new(context: InvokeContext, listener: Option<Arc<Listener>>) -> Self {
        let forwards = listeners_above(&context).next().is_some();
        let wants_partial = listener.as_ref().is_some_and(|listener| listener.wants_partial)
            || (forwards && listeners_above(&context).any(|(_, above)| above.wants_partial));
        let (value_is_wrapped, chunks, streamed) = Default::default();
        Self { context, listener, forwards, wants_partial, value_is_wrapped, chunks, streamed }
    }

    /// A way to the listeners of the call that `context` belongs to.
    pub(crate) fn of(context: &InvokeContext) -> Self {
        let listener = CallState::of(context).and_then(|call| call.listener.upgrade());
        Self::new(context.clone(), listener)
    }

    fn is_heard(&self) -> bool {
        self.wants(false) || self.listener.as_ref().is_some_and(|it| it.on_chunk.is_some())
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
    pub(crate) async fn read(&self) {
        if let Some(listener) = &self.listener {
            listener.queue.read().await;
        }
        if self.forwards {
            for (_, listener) in Vec::from_iter(listeners_above(&self.context)) {
                listener.queue.read().await;
            }
        }
    }

    pub(crate) fn stream(&self, reasoning: &str, text: &str) {
        {
            let mut streamed = self.streamed.lock();
            streamed.text.push_str(text);
            streamed.has_any |= !reasoning.is_empty() || !text.is_empty();
        }
        if !reasoning.is_empty() {
            self.emit(|| EventKind::Reasoning { text: reasoning.to_owned() });
        }
        if !text.is_empty() {
            self.text(text);
            self.partial_value(None);
        }
    }

    /// Sends a part of the reply that a listener has to ask for.
    pub(crate) fn stream_partial(&self, kind: impl FnOnce() -> EventKind) {
        if self.wants_partial {
            self.streamed.lock().has_any = true;
            self.emit(kind);
        }
    }

    /// The wait for the readers after a piece of a reply, if there can be one.
    pub(crate) fn pause_after_chunk(&self) -> Option<BoxFuture<'_, ()>> {
        let chunks = self.chunks.fetch_add(1, Ordering::Relaxed).wrapping_add(1);
        let yields = move || chunks.is_multiple_of(CHUNKS_PER_YIELD) || self.context.is_cancelled();
        let has_reader = self.listener.as_ref().is_some_and(|listener| listener.queue.has_reader());
        if !(has_reader || self.forwards || yields()) {
            return None;
        }
        Some(Box::pin(async move {
            self.read().await;
            if yields() {
                yield_now().await;
            }
        }))
    }

    /// Sends the value of a structured answer: of the `whole` text, or else of what has streamed.
    fn partial_value(&self, whole: Option<&str>) {
        let Some(is_wrapped) = self.value_is_wrapped.filter(|_| self.wants_partial) else { return };
        let value = {
            let Streamed { text, value, .. } = &mut *self.streamed.lock();
            value.get_or_insert_default().update(whole.unwrap_or(text), is_wrapped, whole.is_some())
        };
        if let Some(value) = value {
            self.emit(|| EventKind::PartialValue { value });
        }
    }

    /// Comes before each request to the model.
    pub(crate) async fn give_way(&self) {
        if CallState::count_step(&self.context).is_multiple_of(STEPS_PER_YIELD) {
            yield_now().await;
        }
    }

    /// Withdraws what has streamed of the current reply.
    pub(crate) fn discard(&self) {
        if self.streamed.lock().has_any {
            self.withdraw();
        }
    }

    fn withdraw(&self) {
        self.take_back(&self.take_streamed());
    }

    /// Withdraws `text`, which is the last that the listener was told.
    pub(crate) fn take_back(&self, text: &str) {
        self.chunk(Chunk { text: "", discarded: text });
        self.emit(|| EventKind::Discard { text: text.to_owned() });
    }

    /// Notes the context's size and the model's window, for the event of the reply that has just come.
    pub(crate) fn note_context(&self, measure: impl FnOnce() -> (u64, Option<u32>)) {
        if self.wants(false) {
            let (tokens, window) = measure();
            self.streamed.lock().context =
                (tokens.try_into().unwrap_or(u32::MAX), window.unwrap_or(0));
        }
    }

    pub(crate) fn finish_reply(&mut self, reply: &Reply) {
        if self.is_heard() {
            self.announce(reply);
        }
        *self.streamed.get_mut() = Streamed::default();
    }

    /// Makes what the listener was told equal to the reply's text, and then sends the reply.
    fn announce(&mut self, reply: &Reply) {
        let (text, (tokens, window)) = (reply.content().text(), self.streamed.get_mut().context);
        let known = |count: u32| (count > 0).then_some(u64::from(count));
        let rest = text.strip_prefix(self.streamed.get_mut().text.as_str()).unwrap_or_else(|| {
            self.withdraw();
            text
        });
        if !rest.is_empty() {
            self.text(rest);
        }
        self.partial_value(Some(text));
        self.emit(|| EventKind::ModelReply {
            text: text.to_owned(),
            reasoning: reply.reasoning().to_owned(),
            provider_tool_calls: reply.provider_tool_calls().to_vec(),
            tool_calls: reply.tool_calls().to_vec(),
            finish: reply.finish().clone(),
            usage: reply.usage(),
            response_id: reply.response_id().map(str::to_owned),
            model: reply.model().map(str::to_owned),
            citations: reply.citations().to_vec(),
            context_tokens: known(tokens),
            context_window: known(window),
        });
    }

    pub(crate) fn streamed(&self) -> String {
        self.streamed.lock().text.clone()
    }

    /// Also sends the call's events to those who watch its session.
    pub(crate) fn feed(&self, feed: &Arc<Feed>) {
        self.listener.as_ref().inspect(|listener| _ = listener.feed.set(feed.clone()));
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
    parents(context).filter_map(|context| {
        let call = CallState::of(context).filter(|call| call.hears_children)?;
        Some((context, call.listener.upgrade()?))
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
