use std::collections::BTreeSet;
use std::mem;

use invocant_core::message::ProviderToolCall;
use invocant_core::{ModelError, ModelErrorKind, Usage};

use super::arguments::Arguments;
use super::limits::Limits;
use crate::wire::read::Field;
use crate::wire::text::Text;
use crate::wire::{Result, too_large};

/// The most blocks, items or citations in one reply, tool calls apart.
const MAX_PARTS: usize = 16_384;

/// Where a decoder reports its progress, and is held to the limits.
#[derive(Default)]
pub(crate) struct Sink {
    limits: Limits,
    kept: usize,
    has_advanced: bool,
    /// What the listener has yet to hear of the answer.
    pub(crate) text: String,
    /// What the listener has yet to hear of the reasoning.
    pub(crate) reasoning: String,
    /// The finished uses of the provider's own tools that the listener has yet to hear of.
    pub(crate) provider_calls: Vec<ProviderToolCall>,
    pub(crate) arguments: Arguments,
    /// What the server has sent that a reply cannot hold.
    pub(crate) left_out: BTreeSet<&'static str>,
    /// The server's latest count.
    pub(crate) usage: Option<Usage>,
    pub(crate) response_id: Option<String>,
    pub(crate) model: Option<String>,
    /// Whether the stream's end marker has come.
    pub(crate) has_ended: bool,
}

impl Sink {
    pub(crate) fn new(limits: Limits) -> Self {
        Self { limits, ..Self::default() }
    }

    /// Counts bytes that the reply now holds.
    pub(crate) fn keep(&mut self, bytes: usize) -> Result {
        self.has_advanced |= bytes > 0;
        self.kept += bytes;
        if self.kept > self.limits.reply_bytes {
            return Err(too_large("the reply", self.limits.reply_bytes, "max_reply_bytes"));
        }
        Ok(())
    }

    /// Takes back the count for something that is being replaced.
    pub(crate) fn release(&mut self, bytes: usize) {
        self.kept = self.kept.saturating_sub(bytes);
    }

    /// Whether the reply holds nothing so far.
    pub(crate) fn is_empty(&self) -> bool {
        self.kept == 0
    }

    /// Whether the reply has grown since this was last asked.
    pub(crate) fn take_advance(&mut self) -> bool {
        mem::take(&mut self.has_advanced)
    }

    /// Notes the response's id and its model, each the first time that it is given.
    pub(crate) fn identify(&mut self, id: Field<'_>, model: Field<'_>) {
        for (kept, given) in [(&mut self.response_id, id), (&mut self.model, model)] {
            if kept.is_none() {
                *kept = given.some_string();
            }
        }
    }

    /// Takes note of a part that the reply cannot hold, if `kind` names one. It is a media type or
    /// the protocol's own word, such as `image_url`.
    pub(crate) fn note_media(&mut self, kind: &str) {
        let media = [
            ("image", "an image in the reply"),
            ("audio", "audio in the reply"),
            ("video", "a video in the reply"),
        ];
        let named = media.into_iter().find(|(word, _)| kind.contains(word));
        self.left_out.extend(named.map(|(_, what)| what));
    }

    /// Adds a piece of the answer.
    pub(crate) fn say(&mut self, into: &mut Text, piece: Field<'_>) -> Result {
        let piece = into.push(piece);
        self.text.push_str(piece);
        self.keep(piece.len())
    }

    /// Adds a piece of reasoning.
    pub(crate) fn think(&mut self, into: &mut Text, piece: Field<'_>) -> Result {
        let piece = into.push(piece);
        self.reasoning.push_str(piece);
        self.keep(piece.len())
    }

    /// Adds a piece of the arguments of the reply's call at `index`, or else of a provider's tool.
    pub(crate) fn add_arguments(
        &mut self,
        index: Option<usize>,
        into: &mut Text,
        piece: Field<'_>,
    ) -> Result {
        let bytes = into.push_arguments(piece);
        self.arguments.push(index, &into.as_str()[into.as_str().len() - bytes..]);
        self.keep(bytes)
    }

    /// Checks the size of a reply that has just got another part.
    pub(crate) fn count(&self, calls: usize, other_parts: usize) -> Result {
        let message = if calls > self.limits.tool_calls {
            let limit = self.limits.tool_calls;
            format!("the reply has more than {limit} tool calls, the limit set by max_tool_calls")
        } else if other_parts > MAX_PARTS {
            format!("the reply has more than {MAX_PARTS} parts, which is the limit")
        } else {
            return Ok(());
        };
        Err(ModelError::new(ModelErrorKind::TooLarge, message))
    }
}
