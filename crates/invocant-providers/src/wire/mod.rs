//! The parts that the three codecs share. Nothing here does I/O.

pub(crate) mod failure;
pub(crate) mod ids;
pub(crate) mod layout;
pub(crate) mod read;
pub(crate) mod scan;
pub(crate) mod schema;
pub(crate) mod sse;
pub(crate) mod write;

use std::mem;

use invocant_core::{ModelError, ModelErrorKind, Reply};

use read::{Field, Text};

pub(crate) type Result<T = (), E = ModelError> = std::result::Result<T, E>;

/// The most blocks or items in one reply, tool calls apart.
const MAX_PARTS: usize = 16_384;

/// Builds one reply from a stream's events, or from a whole JSON body.
pub(crate) trait Decoder: Default + Send {
    /// A decoder for the reply to a request with this limit on tokens.
    fn new(_max_output_tokens: Option<u32>) -> Self {
        Self::default()
    }

    /// Takes the data of an event, and its name, which may be empty.
    fn event(&mut self, name: &str, data: &str, sink: &mut Sink) -> Result;

    fn whole(&mut self, body: &str, sink: &mut Sink) -> Result;

    /// Whether the server has said that the reply is whole. More may follow, such as usage.
    fn is_complete(&self) -> bool;

    /// The reply, with its opaque data marked as from `origin`.
    fn finish(self, origin: &str) -> Result<Reply>;
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    pub(crate) event_bytes: usize,
    pub(crate) reply_bytes: usize,
    pub(crate) tool_calls: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { event_bytes: 32 << 20, reply_bytes: 32 << 20, tool_calls: 1024 }
    }
}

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
    /// Whether the stream's end marker has come.
    pub(crate) has_ended: bool,
}

impl Sink {
    pub(crate) fn new(limits: Limits) -> Self {
        Self { limits, ..Self::default() }
    }

    /// Counts bytes that the reply now holds.
    #[inline]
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

    /// Whether the reply has grown since this was last asked.
    pub(crate) fn take_advance(&mut self) -> bool {
        mem::take(&mut self.has_advanced)
    }

    /// Adds a piece of the answer.
    #[inline]
    pub(crate) fn say(&mut self, into: &mut Text, piece: Field<'_>) -> Result {
        let piece = into.push(piece);
        self.text.push_str(piece);
        self.keep(piece.len())
    }

    /// Adds a piece of reasoning.
    #[inline]
    pub(crate) fn think(&mut self, into: &mut Text, piece: Field<'_>) -> Result {
        let piece = into.push(piece);
        self.reasoning.push_str(piece);
        self.keep(piece.len())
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

#[cold]
pub(crate) fn too_large(what: &str, limit: usize, setting: &str) -> ModelError {
    let message = format!("{what} is over the limit of {limit} bytes: raise {setting}");
    ModelError::new(ModelErrorKind::TooLarge, message)
}
