//! Brings back what a model in a scope writes.
//!
//! A request borrows from its call, so only a copy can travel. The copy's sink is a [`Relay`], and
//! the call's own future passes everything on from there to the original.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::mem;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll};

use futures_util::task::AtomicWaker;
use invocant_core::message::ProviderToolCall;
use invocant_core::model::{Output, OutputSink};
use invocant_core::{BoxFuture, ModelRequest, Usage};

/// How many pieces a model may stream ahead of its call's reader.
const MAX_PIECES_AHEAD: usize = 256;

/// What a model streams. It waits for the reader.
enum Piece {
    Restart,
    Text(String),
    Reasoning(String),
    ToolArguments { index: usize, id: String, name: String, text: String },
    ProviderToolCall(ProviderToolCall),
}

impl Piece {
    fn as_output(&self) -> Output<'_> {
        match self {
            Self::Restart => Output::Restart,
            Self::Text(text) => Output::Text(text),
            Self::Reasoning(text) => Output::Reasoning(text),
            Self::ToolArguments { index, id, name, text } => {
                Output::ToolArguments { index: *index, id, name, text }
            }
            Self::ProviderToolCall(call) => Output::ProviderToolCall(call),
        }
    }
}

/// What a model reports without waiting. It is added up here, since a queue of it would have no limit.
#[derive(Default)]
struct Notes {
    usage: Option<Usage>,
    output_bytes: usize,
    left_out: Vec<(String, String)>,
}

#[derive(Default)]
pub(crate) struct Relay {
    state: Mutex<State>,
    call: AtomicWaker,
    model: AtomicWaker,
}

#[derive(Default)]
struct State {
    pieces: VecDeque<Piece>,
    notes: Notes,
    is_closed: bool,
}

impl OutputSink for Relay {
    fn write(&self, output: Output<'_>) {
        let mut state = self.state();
        let State { pieces, notes, .. } = &mut *state;
        match output {
            Output::Restart => pieces.push_back(Piece::Restart),
            Output::Text(text) => pieces.push_back(Piece::Text(text.into())),
            Output::Reasoning(text) => pieces.push_back(Piece::Reasoning(text.into())),
            Output::ToolArguments { index, id, name, text } => {
                let (id, name, text) = (id.into(), name.into(), text.into());
                pieces.push_back(Piece::ToolArguments { index, id, name, text });
            }
            Output::ProviderToolCall(call) => {
                pieces.push_back(Piece::ProviderToolCall(call.clone()))
            }
            Output::Usage(usage) => notes.usage = Some(usage),
            Output::LeftOut { what, why } => notes.left_out.push((what.into(), why.into())),
            _ => notes.output_bytes = notes.output_bytes.saturating_add(output.bytes()),
        }
        drop(state);
        self.call.wake();
    }

    fn wrapped(&self) -> Option<&dyn OutputSink> {
        None
    }

    fn pause(&self) -> Option<BoxFuture<'_, ()>> {
        Some(Box::pin(poll_fn(|cx| {
            self.model.register(cx.waker());
            if self.state().pieces.len() < MAX_PIECES_AHEAD {
                Poll::Ready(())
            } else {
                Poll::Pending
            }
        })))
    }
}

impl Relay {
    /// Says that the model has finished, or will never start.
    pub(crate) fn close(&self) {
        self.state().is_closed = true;
        self.call.wake();
    }

    /// Passes everything on to `request`, until the relay is closed and empty.
    pub(crate) async fn pass_on(&self, request: &ModelRequest<'_>) {
        while let Some(piece) = poll_fn(|cx| self.poll_piece(request, cx)).await {
            request.write(piece.as_output());
            if let Some(pause) = request.pause() {
                pause.await;
            }
        }
    }

    fn poll_piece(&self, request: &ModelRequest<'_>, cx: &mut Context<'_>) -> Poll<Option<Piece>> {
        self.call.register(cx.waker());
        let mut state = self.state();
        let was_full = state.pieces.len() >= MAX_PIECES_AHEAD;
        let (piece, notes) = (state.pieces.pop_front(), mem::take(&mut state.notes));
        let is_ready = piece.is_some() || state.is_closed;
        drop(state);
        if was_full {
            self.model.wake();
        }
        notes.pass_on(request);
        if is_ready { Poll::Ready(piece) } else { Poll::Pending }
    }

    /// Counts what was never passed on, for the bill of an attempt that is cancelled.
    pub(crate) fn count_the_rest(&self, request: &ModelRequest<'_>) {
        let State { pieces, mut notes, .. } = mem::take(&mut *self.state());
        for piece in pieces {
            notes.output_bytes = notes.output_bytes.saturating_add(piece.as_output().bytes());
        }
        notes.pass_on(request);
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Notes {
    fn pass_on(self, request: &ModelRequest<'_>) {
        if let Some(usage) = self.usage {
            request.report_usage(usage);
        }
        request.report_output(self.output_bytes);
        for (what, why) in &self.left_out {
            request.report_left_out(what, why);
        }
    }
}
