//! Puts a reply together from its parts, in order.

use std::ops::Range;

use invocant_core::message::{Citation, ProviderToolCall};
use invocant_core::{Finish, ModelError, ModelErrorKind, Opaque, Reply, ToolCall};
use serde_json::value::RawValue;

use super::memo::{CallMemo, Memo, Origin, Step};
use super::receipt::Receipt;
use super::sink::Sink;
use crate::wire::{Result, is_blank, is_word};

/// Every server takes a plain id of this length, whoever made it.
const PORTABLE_ID_LEN: usize = 40;

/// One stretch of the answer, with what a protocol may attach to it.
#[derive(Default)]
pub(crate) struct TextPart {
    pub(crate) text: String,
    pub(crate) phase: String,
    pub(crate) signature: Option<String>,
    pub(crate) citations: Option<Box<RawValue>>,
}

#[derive(Default)]
pub(crate) struct Draft {
    text: String,
    reasoning: String,
    calls: Vec<(ToolCall, CallMemo)>,
    /// Each with its document's place among those that were sent, if it cites one.
    citations: Vec<(Citation, Option<usize>)>,
    pub(crate) provider_calls: Vec<ProviderToolCall>,
    pub(crate) memo: Memo,
    pub(crate) finish: Finish,
    /// The server's own account of a refusal, as JSON.
    pub(crate) finish_details: Option<String>,
}

impl Draft {
    /// Adds to the answer, and gives where in it the addition is.
    pub(crate) fn text(&mut self, part: TextPart) -> Range<usize> {
        let TextPart { text, phase, signature, citations } = part;
        let range = self.text.len()..self.text.len() + text.len();
        let is_plain = signature.is_none() && citations.is_none();
        match self.memo.layout.last_mut() {
            _ if text.is_empty() && signature.is_none() => {}
            // Blank text cannot be sent by itself, so it stays with what it follows.
            Some(Step::Text { bytes, .. }) if is_plain && is_blank(&text) => *bytes += text.len(),
            Some(Step::Text {
                bytes,
                phase: earlier,
                signature: unsigned @ None,
                citations: None,
            }) if *earlier == phase && citations.is_none() => {
                (*bytes, *unsigned) = (*bytes + text.len(), signature);
            }
            _ => {
                self.memo.layout.push(Step::Text { bytes: text.len(), phase, signature, citations })
            }
        }
        if self.text.is_empty() {
            self.text = text;
        } else {
            self.text.push_str(&text);
        }
        range
    }

    pub(crate) fn plain_text(&mut self, text: String) -> Range<usize> {
        self.text(TextPart { text, ..TextPart::default() })
    }

    pub(crate) fn answer(&self) -> &str {
        &self.text
    }

    /// Adds a paragraph to the reasoning that a person can read.
    pub(crate) fn reasoning(&mut self, text: &str) {
        if !self.reasoning.is_empty() && !text.is_empty() {
            self.reasoning.push_str("\n\n");
        }
        self.reasoning.push_str(text);
    }

    pub(crate) fn call(&mut self, call: ToolCall, memo: CallMemo) {
        self.memo.layout.push(Step::Call);
        self.calls.push((call, memo));
    }

    pub(crate) fn last_call(&self) -> Option<&ToolCall> {
        self.calls.last().map(|(call, _)| call)
    }

    pub(crate) fn block(&mut self, step: Step) {
        self.memo.layout.push(step);
    }

    pub(crate) fn cite(&mut self, citation: Citation, document: Option<u64>) {
        self.citations.push((citation, document.and_then(|index| index.try_into().ok())));
    }

    /// Fails if the model stopped with nothing to show, where `receipt` says that it must not.
    pub(crate) fn check_answer(&self, receipt: &Receipt) -> Result {
        let is_empty = || {
            let is_words = |step: &Step| matches!(step, Step::Text { .. } | Step::Reasoning(_));
            is_blank(&self.text) && self.memo.layout.iter().all(is_words)
        };
        let has_stopped = matches!(self.finish, Finish::Stop | Finish::ToolCalls);
        if !(receipt.needs_answer && has_stopped && is_empty()) {
            return Ok(());
        }
        let message = "the model stopped with no text and no tool call: try again, reword the \
                       prompt, or add a Fallback to another model";
        Err(ModelError::new(ModelErrorKind::InvalidReply, message).with_retryable(true))
    }

    pub(crate) fn into_reply(mut self, sink: Sink, receipt: &Receipt, origin: &Origin) -> Reply {
        let is_implied = |step: &Step| match step {
            Step::Text { phase, signature: None, citations: None, .. } => phase.is_empty(),
            step => matches!(step, Step::Call),
        };
        if self.memo.layout.iter().all(is_implied) {
            self.memo.layout.clear();
        }
        let has_blocks = !self.memo.layout.is_empty() || self.memo.reasoning_details.is_some();
        self.memo.prefix = receipt.prefix.filter(|_| has_blocks);
        self.memo.refused = receipt.refused;

        let calls =
            self.calls.into_iter().map(|(call, memo)| finish_call(call, &memo, receipt, origin));
        let mut reply =
            Reply::text(self.text).with_reasoning(self.reasoning).with_tool_calls(calls);
        reply = reply.with_finish(self.finish);
        let memo = serde_json::to_string(&self.memo).unwrap_or_default();
        if memo != "{}" {
            reply = reply.with_opaque(Opaque::new(&origin.model, memo));
        }
        for (citation, document) in self.citations {
            let index = document.and_then(|sent| *receipt.documents.get(sent)?);
            reply = reply.with_citation(with_document(citation, index));
        }
        reply = self.provider_calls.into_iter().fold(reply, Reply::with_provider_tool_call);
        reply = self.finish_details.into_iter().fold(reply, Reply::with_finish_details);
        reply = sink.response_id.into_iter().fold(reply, Reply::with_response_id);
        reply = sink.model.into_iter().fold(reply, Reply::with_model);
        sink.usage.into_iter().fold(reply, Reply::with_usage)
    }
}

fn finish_call(
    mut call: ToolCall,
    memo: &CallMemo,
    receipt: &Receipt,
    origin: &Origin,
) -> ToolCall {
    if let Some((_, aliases)) = receipt.aliases.iter().find(|(tool, _)| tool == call.name()) {
        let arguments = aliases.undo(call.arguments());
        call = call.with_arguments(&arguments);
    }
    let (id, memo) = (call.id(), serde_json::to_string(memo).unwrap_or_default());
    let is_portable = id.is_empty() || (id.len() <= PORTABLE_ID_LEN && is_word(id, "_-"));
    if is_portable && memo == "{}" {
        call
    } else {
        call.with_opaque(Opaque::new(&origin.model, memo))
    }
}

fn with_document(citation: Citation, index: Option<usize>) -> Citation {
    let Some(index) = index else { return citation };
    let placed = Citation::new(citation.source().clone().with_document_index(index));
    let placed = citation.range().into_iter().fold(placed, Citation::with_range);
    citation.quote().into_iter().fold(placed, Citation::with_quote)
}
