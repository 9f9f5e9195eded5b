//! Keeps the order of a reply whose text and calls stand among blocks that must go back unchanged.
//!
//! A layout is a reply's opaque data, and so a stored format: a JSON array of `{"block":..}`,
//! `{"text":{"bytes":N,"phase":..}}` and `"call"`. Text and calls are not repeated in it, so what
//! a middleware changes is what gets sent.

use std::mem;

use invocant_core::{Finish, Opaque, Reply, ToolCall};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::write::Json;

/// Puts a reply together from its parts, in order.
#[derive(Default)]
pub(crate) struct Assembly {
    text: String,
    calls: Vec<ToolCall>,
    layout: Json,
    /// How much of the text the layout has placed.
    placed: usize,
    phase: String,
    is_needed: bool,
}

impl Assembly {
    pub(crate) fn new() -> Self {
        let mut assembly = Self::default();
        assembly.layout.raw("[");
        assembly
    }

    /// Adds text. `phase` is the label that Responses may give it.
    pub(crate) fn text(&mut self, text: String, phase: &str) {
        if phase != self.phase {
            self.place_text();
            phase.clone_into(&mut self.phase);
            self.is_needed = true;
        }
        if self.text.is_empty() {
            self.text = text;
        } else {
            self.text.push_str(&text);
        }
    }

    pub(crate) fn call(&mut self, call: ToolCall) {
        self.place_text();
        self.layout.next("\"call\"");
        self.calls.push(call);
    }

    pub(crate) fn block(&mut self, json: &str) {
        self.place_text();
        self.layout.next("{\"block\":").raw(json).raw("}");
        self.is_needed = true;
    }

    fn place_text(&mut self) {
        let bytes = self.text.len() - mem::replace(&mut self.placed, self.text.len());
        if bytes > 0 {
            self.layout.next("{\"text\":{\"bytes\":").display(bytes);
            self.layout.raw(",\"phase\":").string(&self.phase).raw("}}");
        }
    }

    pub(crate) fn finish(mut self, origin: &str) -> Reply {
        if !self.is_needed {
            return Reply::text(self.text).with_tool_calls(self.calls);
        }
        self.place_text();
        self.layout.raw("]");
        let opaque = Opaque::new(origin, self.layout.into_string());
        Reply::text(self.text).with_tool_calls(self.calls).with_opaque(opaque)
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Step<'a> {
    Block(#[serde(borrow)] &'a RawValue),
    Text { bytes: usize, phase: String },
    Call,
}

pub(crate) enum Piece<'a, 'step> {
    Block(&'a str),
    Text { text: &'a str, phase: &'step str },
    Call(&'a ToolCall),
}

/// Gives the pieces of `reply` that go back to `origin`, in their first order.
///
/// Servers refuse blank text, and reasoning that leads to nothing. So those are left out, and an
/// empty reply gives no piece at all. A paused reply keeps its last blocks: it goes on from them.
pub(crate) fn replay<'a>(reply: &'a Reply, origin: &str, mut each: impl FnMut(Piece<'a, '_>)) {
    let layout = reply.opaque(origin).and_then(|layout| serde_json::from_str(layout).ok());
    let steps: Vec<Step<'a>> = layout.unwrap_or_default();
    let (mut text, mut calls) = (reply.content().text(), reply.tool_calls().iter());
    let fits = steps.iter().try_fold(text, |rest, step| match step {
        Step::Text { bytes, .. } => rest.get(*bytes..),
        _ => Some(rest),
    }) == Some("");

    let mut waiting = Vec::new();
    let mut give = |waiting: &mut Vec<&'a str>, piece: Option<Piece<'a, '_>>| {
        if !matches!(piece, Some(Piece::Text { text, .. }) if text.trim_start().is_empty()) {
            waiting.drain(..).for_each(|block| each(Piece::Block(block)));
            piece.into_iter().for_each(&mut each);
        }
    };
    for step in &steps {
        match step {
            Step::Block(block) => waiting.push(block.get()),
            Step::Text { bytes, phase } => {
                let (piece, rest) = text.split_at(if fits { *bytes } else { text.len() });
                give(&mut waiting, Some(Piece::Text { text: piece, phase }));
                text = rest;
            }
            Step::Call => {
                if !fits {
                    give(&mut waiting, Some(Piece::Text { text: mem::take(&mut text), phase: "" }));
                }
                if let Some(call) = calls.next() {
                    give(&mut waiting, Some(Piece::Call(call)));
                }
            }
        }
    }
    give(&mut waiting, Some(Piece::Text { text, phase: "" }));
    calls.for_each(|call| give(&mut waiting, Some(Piece::Call(call))));
    if reply.finish() == &Finish::Paused {
        give(&mut waiting, None);
    }
}
