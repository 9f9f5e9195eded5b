//! Takes a request to a model that runs in another task, and brings back what that model reports.
//!
//! A [`ModelRequest`] borrows from its call, so only a copy can travel. The copy reports to a
//! [`Relay`], and the call's own future passes each report on to the original.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::mem;
use std::task::{Poll, Waker};

use serde_json::Value;

use super::attempts::ResendNote;
use super::{ModelRequest, ModelSettings, ProviderTool, ToolChoice};
use crate::message::{Message, ProviderToolCall, Usage};
use crate::sync::Mutex;
use crate::tool::Tool;

/// How many pieces a model may stream ahead of its call's reader.
const MAX_PIECES_AHEAD: usize = 256;

/// All that a model can read of a request.
pub(crate) struct OwnedRequest {
    system_prompt: String,
    appendix_at: usize,
    messages: Vec<Message>,
    tools: Vec<Tool>,
    tool_choice: ToolChoice,
    output_schema: Option<Value>,
    output_schema_json: Option<String>,
    settings: ModelSettings,
    provider_tools: Vec<ProviderTool>,
    retries: u32,
    resend_notes: Vec<ResendNote>,
}

impl OwnedRequest {
    pub(crate) fn new(request: &ModelRequest<'_>) -> Self {
        Self {
            system_prompt: request.system_prompt.to_owned(),
            appendix_at: request.appendix_at,
            messages: request.messages.to_vec(),
            tools: request.tools.to_vec(),
            tool_choice: request.tool_choice.clone(),
            output_schema: request.output_schema.cloned(),
            output_schema_json: request.output_schema_json.map(str::to_owned),
            settings: request.settings.clone(),
            provider_tools: request.provider_tools.to_vec(),
            retries: request.retries,
            resend_notes: request.resend_notes.to_vec(),
        }
    }

    pub(crate) fn reporting_to<'a>(&'a self, relay: &'a Relay) -> ModelRequest<'a> {
        ModelRequest {
            system_prompt: &self.system_prompt,
            appendix_at: self.appendix_at,
            tools: &self.tools,
            tool_choice: &self.tool_choice,
            output_schema: self.output_schema.as_ref(),
            output_schema_json: self.output_schema_json.as_deref(),
            settings: &self.settings,
            provider_tools: &self.provider_tools,
            retries: self.retries,
            resend_notes: &self.resend_notes,
            relay: Some(relay),
            ..ModelRequest::new(&self.messages)
        }
    }
}

/// What a model streams. It waits for the reader.
pub(super) enum Piece {
    Text { reasoning: String, text: String },
    ToolArguments { index: usize, id: String, name: String, text: String },
    ProviderToolCall(Box<ProviderToolCall>),
}

/// What a model reports without waiting.
#[derive(Default)]
pub(super) struct Notes {
    pub(super) usage: Option<Usage>,
    pub(super) output_bytes: usize,
    pub(super) left_out: Vec<(String, String)>,
}

#[derive(Default)]
pub(crate) struct Relay(Mutex<State>);

#[derive(Default)]
struct State {
    pieces: VecDeque<Piece>,
    notes: Notes,
    is_closed: bool,
    call: Option<Waker>,
    model: Option<Waker>,
}

impl Relay {
    fn change(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.0.lock();
        change(&mut state);
        let call = state.call.take();
        drop(state);
        call.into_iter().for_each(Waker::wake);
    }

    pub(super) fn note(&self, note: impl FnOnce(&mut Notes)) {
        self.change(|state| note(&mut state.notes));
    }

    pub(super) async fn stream(&self, piece: Piece) {
        self.change(|state| state.pieces.push_back(piece));
        poll_fn(|cx| {
            let mut state = self.0.lock();
            if state.pieces.len() < MAX_PIECES_AHEAD {
                return Poll::Ready(());
            }
            state.model = Some(cx.waker().clone());
            Poll::Pending
        })
        .await;
    }

    /// Says that the model has finished, or will never start.
    pub(crate) fn close(&self) {
        self.change(|state| state.is_closed = true);
    }

    /// Passes everything on to `request`, until the relay is closed and empty.
    pub(crate) async fn pass_on(&self, request: &ModelRequest<'_>) {
        while let Some(piece) = poll_fn(|cx| self.poll_piece(request, cx.waker())).await {
            match piece {
                Piece::Text { reasoning, text } => request.stream(&reasoning, &text).await,
                Piece::ToolArguments { index, id, name, text } => {
                    request.stream_tool_arguments(index, &id, &name, &text).await;
                }
                Piece::ProviderToolCall(call) => request.stream_provider_tool_call(&call).await,
            }
        }
    }

    fn poll_piece(&self, request: &ModelRequest<'_>, waker: &Waker) -> Poll<Option<Piece>> {
        let mut state = self.0.lock();
        let (piece, notes) = (state.pieces.pop_front(), mem::take(&mut state.notes));
        let (is_ready, model) = (piece.is_some() || state.is_closed, state.model.take());
        state.call = (!is_ready).then(|| waker.clone());
        drop(state);
        model.into_iter().for_each(Waker::wake);
        notes.pass_on(request);
        if is_ready { Poll::Ready(piece) } else { Poll::Pending }
    }

    /// Counts what was never passed on, for the bill of an attempt that is cancelled.
    pub(crate) fn count_the_rest(&self, request: &ModelRequest<'_>) {
        let State { pieces, mut notes, .. } = mem::take(&mut *self.0.lock());
        for piece in pieces {
            let bytes = match piece {
                Piece::Text { reasoning, text } => reasoning.len() + text.len(),
                Piece::ToolArguments { text, .. } => text.len(),
                Piece::ProviderToolCall(_) => 0,
            };
            notes.output_bytes = notes.output_bytes.saturating_add(bytes);
        }
        notes.pass_on(request);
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
