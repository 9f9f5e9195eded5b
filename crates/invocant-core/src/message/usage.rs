use serde::{Deserialize, Serialize};

use super::is_default;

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
    #[serde(default, skip_serializing_if = "is_default")]
    long_cache_write_tokens: u32,
    /// 0 if the server read the input only once.
    #[serde(default, skip_serializing_if = "is_default")]
    context_tokens: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    web_searches: Option<u16>,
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

    /// Sets how many of the tokens that were written to the cache are kept there for longer than
    /// usual, which costs more.
    #[must_use]
    pub fn with_long_cache_write_tokens(self, tokens: u64) -> Self {
        Self { long_cache_write_tokens: clamp(tokens), ..self }
    }

    /// Sets how many of the input tokens the model held at once, if the server ran it several
    /// times for this request and has added them up.
    #[must_use]
    pub fn with_context_tokens(self, tokens: u64) -> Self {
        let is_all = tokens >= self.input_tokens();
        Self { context_tokens: if is_all { 0 } else { clamp(tokens) }, ..self }
    }

    /// Sets how many web searches the provider bills, up to 65,535. Without this, each search among
    /// the reply's [provider tool calls](crate::Reply::provider_tool_calls) counts as one.
    #[must_use]
    pub fn with_web_searches(self, searches: u64) -> Self {
        Self { web_searches: Some(searches.try_into().unwrap_or(u16::MAX)), ..self }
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

    /// Those of the [written tokens](Self::cache_write_tokens) that are kept for longer than usual.
    pub fn long_cache_write_tokens(&self) -> u64 {
        self.long_cache_write_tokens.min(self.cache_write_tokens).into()
    }

    /// The input tokens that the model held at once. That is all of them, unless the server ran the
    /// model several times, as around its own tools, and has said how long one of those inputs was.
    pub fn context_tokens(&self) -> u64 {
        if self.context_tokens == 0 { self.input_tokens() } else { self.context_tokens.into() }
    }

    /// The web searches that the provider bills, where it has said.
    pub fn web_searches(&self) -> Option<u64> {
        self.web_searches.map(u64::from)
    }

    /// The output tokens that were reasoning.
    pub fn reasoning_tokens(&self) -> u64 {
        self.reasoning_tokens.into()
    }

    /// This usage with further tokens of no special kind.
    pub(crate) fn plus(self, input_tokens: u64, output_tokens: u64) -> Self {
        Self {
            input_tokens: clamp(self.input_tokens() + input_tokens),
            output_tokens: clamp(self.output_tokens() + output_tokens),
            ..self
        }
    }
}
