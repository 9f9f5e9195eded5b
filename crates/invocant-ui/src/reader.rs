//! One response that streams: a watch of the session, written in the client's protocol.

use std::collections::BTreeSet;
use std::future::poll_fn;
use std::mem;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_channel::oneshot::Receiver;
use futures_util::{FutureExt, StreamExt, stream};
use invocant_core::session::{Update, Watch};
use invocant_core::store::SessionStatus;
use invocant_core::{Content, EventKind, InvokeErrorKind, Pending};
use serde_json::{Value, json};

use crate::backend::Backend;
use crate::body::{Body, Frames, without_nulls};
use crate::cursor::{Change, Cursor, Encoder, ToolChange};
use crate::error::Error;
use crate::files;
use crate::request::Protocol;
use crate::turn::{End, Item, Thread, ToolState, ToolUse, Turn};

/// How often a silent stream looks whether its runtime is shutting down.
const TICK: Duration = Duration::from_secs(1);
/// Proxies close a connection that is silent for long, and only a write finds one that is dead.
const KEEP_ALIVE_TICKS: u32 = 15;
/// How many updates go into one piece of the body.
const MAX_UPDATES: usize = 1024;
const COMMENT: &str = ":\n\n";

/// What the request's own call knows at its end.
pub(crate) struct Outcome {
    pub(crate) failure: Option<(InvokeErrorKind, Error)>,
    /// The messages that it has handed back.
    pub(crate) undelivered: Vec<Content>,
    /// No entry records this, and a watch misses it if the call ends before the response is read.
    pub(crate) left_out: BTreeSet<String>,
}

/// A turn to show, which is the last of `thread`.
pub(crate) struct Source {
    pub(crate) thread: Thread,
    /// `None` once the turn has no more to come.
    pub(crate) watch: Option<Watch>,
    /// From the request's own call, which knows more about a failure than the log, and may not have saved it.
    pub(crate) outcome: Option<Receiver<Outcome>>,
    pub(crate) notices: Vec<(&'static str, String)>,
}

impl Source {
    /// The turn with this id, or the last one.
    pub(crate) async fn of(
        backend: &Backend,
        session: &str,
        turn_id: Option<&str>,
    ) -> Result<Self, Error> {
        let (mut thread, watch) = backend.watch(session).await?;
        if thread.turns.is_empty() || turn_id.is_some_and(|id| thread.last_id() != Some(id)) {
            let count = if turn_id.is_some() { usize::MAX } else { 1 };
            thread = Thread::with_turns(backend.read(session, count, u64::MAX).await?.0.turns);
            if let Some(id) = turn_id {
                thread.turns.truncate(thread.find(id).ok_or_else(Error::stale)?.0 + 1);
            }
        }
        thread.rest();
        let watch = (thread.status == SessionStatus::Running).then_some(watch);
        Ok(Self { thread, watch, outcome: None, notices: Vec::new() })
    }
}

pub(crate) struct Reader {
    backend: Backend,
    session: String,
    protocol: Protocol,
    source: Source,
    /// The last entry whose files have their URLs.
    linked: u64,
    encoder: Box<dyn Encoder>,
    cursor: Cursor,
    /// What is ready to go.
    out: Frames,
    /// Why the stream ends, where the log does not say or says less.
    failure: Option<Error>,
    /// Whether the call was abandoned at the last keep-alive.
    was_abandoned: bool,
    left_out: BTreeSet<String>,
    /// What tools have reported since the cursor last moved, by the ids of their calls.
    progress: Vec<(String, Value)>,
}

impl Reader {
    pub(crate) fn body(
        backend: Backend,
        session: &str,
        protocol: Protocol,
        mut source: Source,
        mut encoder: Box<dyn Encoder>,
    ) -> Body {
        if source.thread.turns.is_empty() {
            source.thread.turns.push(Turn::default());
        }
        // Some servers send the headers only with the first bytes.
        let mut out = Frames(COMMENT.to_owned());
        let cursor = encoder.begin(last(&source.thread), &mut out);
        let mut reader = Self {
            backend,
            session: session.to_owned(),
            protocol,
            linked: source.thread.last_position,
            source,
            encoder,
            cursor,
            out,
            failure: None,
            was_abandoned: false,
            left_out: BTreeSet::new(),
            progress: Vec::new(),
        };
        for (kind, message) in mem::take(&mut reader.source.notices) {
            reader.notify(kind, &message);
        }
        if reader.source.watch.is_some() {
            reader.source.thread.pending.clone().iter().for_each(|request| reader.ask(request));
        }
        Body::new(stream::unfold(Some(reader), async |reader| Some(reader?.next().await)))
    }

    /// The next piece, and the reader unless that is the last.
    async fn next(mut self) -> (Bytes, Option<Self>) {
        let mut ticks = 0;
        while self.source.watch.is_some() {
            self.advance(false);
            if !self.out.0.is_empty() {
                return (mem::take(&mut self.out.0).into(), Some(self));
            }
            let mut tick = self.backend.executor().sleep(TICK);
            let has_news = poll_fn(|cx| match self.take_news(cx) {
                true => Poll::Ready(true),
                false => tick.poll_unpin(cx).map(|()| false),
            });
            if !has_news.await {
                ticks += 1;
                self.on_silence(ticks >= KEEP_ALIVE_TICKS).await;
            }
            self.link_files().await;
        }
        self.end().await;
        (self.out.0.into(), None)
    }

    async fn link_files(&mut self) {
        let thread = &mut self.source.thread;
        if thread.status == SessionStatus::Running {
            thread.settle();
        }
        let has_entries =
            mem::replace(&mut self.linked, thread.last_position) != thread.last_position;
        if let Some(turn) = thread.turns.last_mut().filter(|_| has_entries)
            && let Err(error) =
                files::link(&self.backend, &self.session, turn, Some(self.protocol)).await
        {
            self.fail(error);
        }
    }

    /// Takes all that is ready, and says whether there was anything.
    fn take_news(&mut self, cx: &mut Context<'_>) -> bool {
        for count in 0..MAX_UPDATES {
            let Some(watch) = &mut self.source.watch else { return true };
            match watch.poll_next_unpin(cx) {
                Poll::Ready(Some(Ok(Update::Saved { position, entry, .. }))) => {
                    let turns = self.source.thread.turns.len();
                    self.source.thread.take_entry(position, &entry);
                    // The application has appended a turn of its own.
                    if self.source.thread.turns.drain(turns..).count() > 0 {
                        self.source.watch = None;
                    }
                }
                Poll::Ready(Some(Ok(Update::Event(event)))) => self.take_event(&event),
                Poll::Ready(Some(Ok(_))) => {}
                Poll::Ready(Some(Err(error))) => self.fail(self.backend.hide_session(error)),
                Poll::Ready(None) => self.source.watch = None,
                Poll::Pending => match self.source.outcome.as_mut().map(|it| it.poll_unpin(cx)) {
                    Some(Poll::Ready(outcome)) => self.take_outcome(outcome.ok()),
                    _ => return count > 0,
                },
            }
        }
        true
    }

    fn take_event(&mut self, event: &EventKind) {
        self.source.thread.take_event(event);
        match event {
            EventKind::ToolProgress { id, progress, .. } => {
                self.progress.push((id.clone(), progress.clone()))
            }
            EventKind::Request { request, .. } => self.ask(request),
            EventKind::RequestEnded { id, .. } => {
                self.encoder.aside("request", json!({ "id": id, "ended": true }), &mut self.out);
            }
            EventKind::Refused { reason, .. } => self.notify("refused", reason),
            EventKind::Retry { .. } | EventKind::Fallback { .. } => {
                self.notify("retry", "The model did not answer. Trying again.");
            }
            EventKind::LeftOut { what, .. } => self.leave_out(what),
            _ => {}
        }
    }

    /// Settings and tools are left out too, but those are the application's business.
    fn leave_out(&mut self, what: &str) {
        let kinds = ["an image", "a document", "audio", "a video"];
        if kinds.iter().any(|kind| what.starts_with(kind)) && self.left_out.insert(what.into()) {
            let message = format!("This was left out, since the model cannot use it: {what}.");
            self.notify("left_out", &message);
        }
    }

    /// `None` if the call's task was dropped.
    fn take_outcome(&mut self, outcome: Option<Outcome>) {
        use InvokeErrorKind::{Cancelled, NoExecutor, ShuttingDown, Store, Suspended};
        self.source.outcome = None;
        let Some(outcome) = outcome else { return self.fail(Error::interrupted()) };
        outcome.left_out.iter().for_each(|what| self.leave_out(what));
        outcome.undelivered.iter().for_each(|message| self.notify("undelivered", message.text()));
        match outcome.failure {
            None | Some((Cancelled | Suspended, _)) => {}
            // The log has no end for these, so the watch would wait for another replica.
            Some((NoExecutor | ShuttingDown | Store, error)) => self.fail(error),
            Some((_, error)) => self.failure = Some(error),
        }
    }

    /// The request's own call says itself when it is handed over, so only other readers have to look.
    async fn on_silence(&mut self, is_long: bool) {
        let is_own = self.source.outcome.is_some();
        if !is_own && self.backend.runtime.is_shutting_down() {
            self.fail(Error::of_kind(InvokeErrorKind::ShuttingDown, None));
        } else if is_long {
            self.out.0.push_str(COMMENT);
            let is_abandoned =
                !is_own && self.backend.is_abandoned(&self.session).await.unwrap_or(false);
            if mem::replace(&mut self.was_abandoned, is_abandoned) && is_abandoned {
                self.fail(Error::interrupted());
            }
        }
    }

    fn fail(&mut self, error: Error) {
        (self.failure, self.source.watch) = (Some(error), None);
    }

    async fn end(&mut self) {
        if let Some(outcome) = self.source.outcome.take().filter(|_| self.failure.is_none()) {
            self.take_outcome(outcome.await.ok());
        }
        if self.source.thread.status == SessionStatus::Running && self.failure.is_none() {
            // The call's caller has dropped it, or its session was edited or deleted.
            let is_abandoned = self.backend.is_abandoned(&self.session).await.unwrap_or(false);
            self.failure = Some(if is_abandoned { Error::interrupted() } else { Error::stale() });
        }
        let thread = &mut self.source.thread;
        if let Some((turn, error)) = thread.turns.last_mut().zip(self.failure.take()) {
            (turn.end, thread.status) = (Some(End::Failed(error)), SessionStatus::Idle);
        }
        thread.rest();
        self.advance(true);
        if let Some((kind @ ("cut" | "declined"), message)) = last(&self.source.thread).ending() {
            self.notify(kind, &message);
        }
        let undelivered = self.backend.runtime.session(&self.session).take_undelivered().await;
        for message in
            undelivered.map_err(|error| self.backend.hide_session(error)).unwrap_or_default()
        {
            self.notify("undelivered", message.text());
        }
        let turn = last(&self.source.thread);
        if let Some(mut metadata) = turn.metadata() {
            metadata["id"] = turn.id().into();
            self.encoder.aside("turn", metadata, &mut self.out);
        }
        self.encoder.end(turn, &mut self.out);
    }

    fn advance(&mut self, is_last: bool) {
        self.cursor.advance(last(&self.source.thread), is_last, &mut *self.encoder, &mut self.out);
        for (call_id, progress) in mem::take(&mut self.progress) {
            self.show_progress(&call_id, &progress);
        }
    }

    /// The progress of a background child is for a tool call that the cursor has left behind.
    fn show_progress(&mut self, call_id: &str, progress: &Value) {
        let Some(turn) = self.source.thread.turns.last() else { return };
        for (index, item) in turn.items.iter().enumerate().rev() {
            let Item::Step(step) = item else { continue };
            let shows = |tool: &&ToolUse| match tool.state {
                ToolState::Done { is_error, .. } => tool.has_background_child && !is_error,
                _ => step.finish.is_some(),
            };
            if let Some(tool) = step.tools.iter().filter(shows).find(|tool| tool.call_id == call_id)
            {
                let id = turn.tool_id(index, tool);
                let change = Change::Tool(&id, tool, ToolChange::Progress(progress));
                return self.encoder.change(turn, index, change, &mut self.out);
            }
        }
    }

    fn ask(&mut self, request: &Pending) {
        let input = serde_json::from_str::<Value>(request.arguments()).ok();
        let request = json!({
            "id": request.id(), "toolName": request.tool(), "input": input, "isApproval": !request.is_external(),
            "reason": request.reason(), "preview": request.preview(), "question": request.question(),
        });
        self.encoder.aside("request", without_nulls(request), &mut self.out);
    }

    fn notify(&mut self, kind: &str, message: &str) {
        self.encoder.aside("notice", json!({ "kind": kind, "message": message }), &mut self.out);
    }
}

fn last(thread: &Thread) -> &Turn {
    thread.turns.last().expect("Reader::body has made sure of a turn")
}
