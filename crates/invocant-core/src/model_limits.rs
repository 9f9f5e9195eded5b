//! How much a model can read and write.

/// What is known of a model's limits, in tokens. [`Model::limits`](crate::Model::limits) gives them.
///
/// ```
/// # use invocant_core::model::ModelLimits;
/// let limits = ModelLimits::new().with_context_window(32_768).with_max_output_tokens(4096);
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct ModelLimits {
    // Zero stands for a limit that is not known.
    context_window: u32,
    max_input_tokens: u32,
    max_output_tokens: u32,
}

impl ModelLimits {
    /// Limits of which none is known. Setting one to zero also makes it unknown.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets how long a request and its reply may be together.
    pub fn with_context_window(self, tokens: u32) -> Self {
        Self { context_window: tokens, ..self }
    }

    /// Sets how long a request may be, for a model that keeps a part of its window for the reply.
    pub fn with_max_input_tokens(self, tokens: u32) -> Self {
        Self { max_input_tokens: tokens, ..self }
    }

    /// Sets how long a reply can be, reasoning included.
    pub fn with_max_output_tokens(self, tokens: u32) -> Self {
        Self { max_output_tokens: tokens, ..self }
    }

    /// How long a request and its reply may be together.
    pub fn context_window(&self) -> Option<u32> {
        known(self.context_window)
    }

    /// How long a request may be. That is the whole window, unless a lower limit is known.
    pub fn max_input_tokens(&self) -> Option<u32> {
        known(self.max_input_tokens).into_iter().chain(self.context_window()).min()
    }

    /// How long a reply can be, reasoning included.
    pub fn max_output_tokens(&self) -> Option<u32> {
        known(self.max_output_tokens)
    }

    /// These limits, with `other` for those that are not known.
    pub(crate) fn or(self, other: Self) -> Self {
        // A limit on the input belongs to the window that it came with.
        let sized = if self.max_input_tokens().is_some() { self } else { other };
        sized.with_max_output_tokens(self.max_output_tokens().unwrap_or(other.max_output_tokens))
    }
}

fn known(tokens: u32) -> Option<u32> {
    (tokens > 0).then_some(tokens)
}
