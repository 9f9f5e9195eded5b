use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Content, ToolCall, is_default};

/// A model's whole reply to one request.
///
/// ```
/// # use invocant_core::{Finish, Reply, ToolCall, Usage};
/// let reply = Reply::text("Let me look.")
///     .with_tool_call(ToolCall::new("c1", "lookup", r#"{"id":7}"#))
///     .with_usage(Usage::new(9, 4));
/// assert_eq!(reply.finish(), &Finish::ToolCalls);
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Reply {
    content: Content,
    #[serde(default, skip_serializing_if = "str::is_empty")]
    reasoning: Box<str>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) tool_calls: Vec<ToolCall>,
    finish: Finish,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    usage: Option<Usage>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    opaque: Option<Arc<Opaque>>,
}

impl Reply {
    /// An answer.
    pub fn text(text: impl Into<String>) -> Self {
        Self { content: text.into().into(), ..Self::default() }
    }

    /// A call to one tool, with its arguments as JSON text. The loop makes up its id.
    pub fn tool_call(name: &str, arguments: &str) -> Self {
        Self::default().with_tool_call(ToolCall::new("", name, arguments))
    }

    /// Replaces the text.
    #[must_use]
    pub fn with_text(mut self, text: impl Into<String>) -> Self {
        self.content.text = text.into();
        self
    }

    /// Adds a tool call after those already there.
    #[must_use]
    pub fn with_tool_call(mut self, call: ToolCall) -> Self {
        self.tool_calls.push(call);
        self.reconciled()
    }

    /// Replaces the tool calls.
    #[must_use]
    pub fn with_tool_calls(mut self, calls: impl IntoIterator<Item = ToolCall>) -> Self {
        self.tool_calls = calls.into_iter().collect();
        self.reconciled()
    }

    /// Sets the reasoning that the model showed. It is not part of the answer.
    #[must_use]
    pub fn with_reasoning(mut self, reasoning: impl Into<String>) -> Self {
        self.reasoning = reasoning.into().into();
        self
    }

    /// Sets why the model stopped. Between `Stop` and `ToolCalls` the content decides.
    #[must_use]
    pub fn with_finish(mut self, finish: Finish) -> Self {
        self.finish = finish;
        self.reconciled()
    }

    /// Sets the tokens used.
    #[must_use]
    pub fn with_usage(mut self, usage: Usage) -> Self {
        self.usage = Some(usage);
        self
    }

    /// Attaches data that the provider wants back with this reply.
    #[must_use]
    pub fn with_opaque(mut self, opaque: Opaque) -> Self {
        self.opaque = Some(Arc::new(opaque));
        self
    }

    /// The answer, without reasoning.
    pub fn content(&self) -> &Content {
        &self.content
    }

    /// The reasoning that the model showed, or `""`.
    pub fn reasoning(&self) -> &str {
        &self.reasoning
    }

    /// The tool calls, in the model's order.
    pub fn tool_calls(&self) -> &[ToolCall] {
        &self.tool_calls
    }

    /// Why the model stopped.
    pub fn finish(&self) -> &Finish {
        &self.finish
    }

    /// The tokens used, where the provider said.
    pub fn usage(&self) -> Option<Usage> {
        self.usage
    }

    /// The data that `provider` attached. Another provider's is not given out.
    pub fn opaque(&self, provider: &str) -> Option<&str> {
        self.opaque.as_ref()?.data_for(provider)
    }

    #[inline]
    fn reconciled(mut self) -> Self {
        if matches!(self.finish, Finish::Stop | Finish::ToolCalls) {
            self.finish = if self.tool_calls.is_empty() { Finish::Stop } else { Finish::ToolCalls };
        }
        self
    }
}

/// Why a model stopped. It converts from, and is serialized as, the word in [`as_str`](Self::as_str).
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
#[non_exhaustive]
pub enum Finish {
    /// It has answered.
    #[default]
    Stop,
    /// It wants the results of its tool calls.
    ToolCalls,
    /// It met its token limit. The reply's last tool call counts as cut off, and is not run.
    Length,
    /// It refused, or a filter stopped it. None of the reply's tool calls is run.
    Refused,
    /// The provider paused a long turn. The loop asks again.
    Paused,
    /// Anything else. The loop goes by the reply's content.
    #[non_exhaustive]
    Other {
        /// The provider's own word.
        reason: Box<str>,
    },
}

impl Finish {
    /// `stop`, `tool_calls`, `length`, `refused`, `pause_turn` or the provider's own word.
    pub fn as_str(&self) -> &str {
        match self {
            Self::Stop => "stop",
            Self::ToolCalls => "tool_calls",
            Self::Length => "length",
            Self::Refused => "refused",
            Self::Paused => "pause_turn",
            Self::Other { reason } => reason,
        }
    }
}

impl From<&str> for Finish {
    fn from(word: &str) -> Self {
        [Self::Stop, Self::ToolCalls, Self::Length, Self::Refused, Self::Paused]
            .into_iter()
            .find(|known| known.as_str() == word)
            .unwrap_or_else(|| Self::Other { reason: word.into() })
    }
}

impl From<String> for Finish {
    fn from(word: String) -> Self {
        word.as_str().into()
    }
}

impl From<Finish> for String {
    fn from(finish: Finish) -> Self {
        finish.as_str().to_owned()
    }
}

/// The tokens of one request. Each count stops at `u32::MAX`, so that sums cannot overflow.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Usage {
    input_tokens: u32,
    output_tokens: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    cached_tokens: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    cache_write_tokens: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    reasoning_tokens: u32,
}

fn clamp(tokens: u64) -> u32 {
    tokens.try_into().unwrap_or(u32::MAX)
}

impl Usage {
    /// All input tokens, cached or not, and all output tokens, reasoning included.
    pub fn new(input_tokens: u64, output_tokens: u64) -> Self {
        let (input_tokens, output_tokens) = (clamp(input_tokens), clamp(output_tokens));
        Self { input_tokens, output_tokens, ..Self::default() }
    }

    /// Sets how many of the input tokens were read from the provider's cache.
    #[must_use]
    pub fn with_cached_tokens(self, tokens: u64) -> Self {
        Self { cached_tokens: clamp(tokens), ..self }
    }

    /// Sets how many of the input tokens were written to the provider's cache.
    #[must_use]
    pub fn with_cache_write_tokens(self, tokens: u64) -> Self {
        Self { cache_write_tokens: clamp(tokens), ..self }
    }

    /// Sets how many of the output tokens were reasoning.
    #[must_use]
    pub fn with_reasoning_tokens(self, tokens: u64) -> Self {
        Self { reasoning_tokens: clamp(tokens), ..self }
    }

    /// All input tokens, cached or not.
    pub fn input_tokens(&self) -> u64 {
        self.input_tokens.into()
    }

    /// All output tokens, reasoning included.
    pub fn output_tokens(&self) -> u64 {
        self.output_tokens.into()
    }

    /// The input tokens that were read from the provider's cache.
    pub fn cached_tokens(&self) -> u64 {
        self.cached_tokens.into()
    }

    /// The input tokens that were written to the provider's cache.
    pub fn cache_write_tokens(&self) -> u64 {
        self.cache_write_tokens.into()
    }

    /// The output tokens that were reasoning.
    pub fn reasoning_tokens(&self) -> u64 {
        self.reasoning_tokens.into()
    }
}

/// Data that only one provider understands, such as signed thinking.
///
/// It is stored with the conversation, unchanged, and read back by naming the same provider.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Opaque {
    provider: String,
    data: String,
}

impl Opaque {
    /// Data in any form that `provider` likes.
    pub fn new(provider: impl Into<String>, data: impl Into<String>) -> Self {
        Self { provider: provider.into(), data: data.into() }
    }

    pub(super) fn data_for(&self, provider: &str) -> Option<&str> {
        (self.provider == provider).then_some(&self.data)
    }
}
