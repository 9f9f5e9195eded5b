use std::fmt;
use std::str::FromStr;

use crate::error::{ModelError, ModelErrorKind};

/// How a model is asked to answer, in the same words on every protocol.
///
/// What is not set is left to the model. A setting that a model cannot take fails the request, or
/// is left out with an [`EventKind::LeftOut`](crate::EventKind::LeftOut) that names it.
///
/// ```
/// use invocant_core::model::{ModelSettings, ReasoningEffort};
///
/// let settings = ModelSettings::new().with_max_output_tokens(800).with_reasoning(ReasoningEffort::Low);
/// assert_eq!((settings.max_output_tokens(), settings.temperature()), (Some(800), None));
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
#[must_use]
pub struct ModelSettings {
    temperature: Option<f64>,
    top_p: Option<f64>,
    max_output_tokens: Option<u32>,
    stop_sequences: Option<Vec<String>>,
    reasoning: Option<ReasoningEffort>,
    parallel_tool_calls: Option<bool>,
    user: Option<String>,
    cache_key: Option<String>,
}

impl ModelSettings {
    /// Nothing set.
    pub const fn new() -> Self {
        Self {
            temperature: None,
            top_p: None,
            max_output_tokens: None,
            stop_sequences: None,
            reasoning: None,
            parallel_tool_calls: None,
            user: None,
            cache_key: None,
        }
    }

    /// Sets how random the answer is, from 0 up. Most providers stop at 1 or 2.
    pub fn with_temperature(self, temperature: f64) -> Self {
        Self { temperature: Some(temperature), ..self }
    }

    /// Samples only from the likeliest tokens that make up this share, from 0 to 1.
    pub fn with_top_p(self, top_p: f64) -> Self {
        Self { top_p: Some(top_p), ..self }
    }

    /// Limits the tokens of each reply, reasoning included.
    pub fn with_max_output_tokens(self, tokens: u32) -> Self {
        Self { max_output_tokens: Some(tokens), ..self }
    }

    /// Ends a reply before any of these texts. An empty list on a call overrides the agent's.
    pub fn with_stop_sequences(self, texts: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { stop_sequences: Some(texts.into_iter().map(Into::into).collect()), ..self }
    }

    /// Sets how much the model reasons before it answers.
    pub fn with_reasoning(self, effort: ReasoningEffort) -> Self {
        Self { reasoning: Some(effort), ..self }
    }

    /// Sets whether one reply may call several tools.
    pub fn with_parallel_tool_calls(self, allowed: bool) -> Self {
        Self { parallel_tool_calls: Some(allowed), ..self }
    }

    /// Names the end user for the provider's abuse checks. Give a hash, not an address or a name.
    pub fn with_user(self, user: impl Into<String>) -> Self {
        Self { user: Some(user.into()), ..self }
    }

    /// Has the provider route requests with the same key to the same prompt cache.
    pub fn with_cache_key(self, key: impl Into<String>) -> Self {
        Self { cache_key: Some(key.into()), ..self }
    }

    /// These settings, and those of `defaults` where these have none.
    pub fn or(self, defaults: &Self) -> Self {
        Self {
            temperature: self.temperature.or(defaults.temperature),
            top_p: self.top_p.or(defaults.top_p),
            max_output_tokens: self.max_output_tokens.or(defaults.max_output_tokens),
            stop_sequences: self.stop_sequences.or_else(|| defaults.stop_sequences.clone()),
            reasoning: self.reasoning.or(defaults.reasoning),
            parallel_tool_calls: self.parallel_tool_calls.or(defaults.parallel_tool_calls),
            user: self.user.or_else(|| defaults.user.clone()),
            cache_key: self.cache_key.or_else(|| defaults.cache_key.clone()),
        }
    }

    /// How random the answer is.
    pub fn temperature(&self) -> Option<f64> {
        self.temperature
    }

    /// The share of the likeliest tokens that is sampled from.
    pub fn top_p(&self) -> Option<f64> {
        self.top_p
    }

    /// The limit on the tokens of each reply.
    pub fn max_output_tokens(&self) -> Option<u32> {
        self.max_output_tokens
    }

    /// The texts that end a reply.
    pub fn stop_sequences(&self) -> &[String] {
        self.stop_sequences.as_deref().unwrap_or_default()
    }

    /// How much the model reasons.
    pub fn reasoning(&self) -> Option<ReasoningEffort> {
        self.reasoning
    }

    /// Whether one reply may call several tools.
    pub fn parallel_tool_calls(&self) -> Option<bool> {
        self.parallel_tool_calls
    }

    /// The end user, for the provider's abuse checks.
    pub fn user(&self) -> Option<&str> {
        self.user.as_deref()
    }

    /// The key of the provider's prompt cache.
    pub fn cache_key(&self) -> Option<&str> {
        self.cache_key.as_deref()
    }

    /// The names of the settings that have a value.
    pub(crate) fn names(&self) -> impl Iterator<Item = &'static str> {
        let settings = [
            ("temperature", self.temperature.is_some()),
            ("top_p", self.top_p.is_some()),
            ("max_output_tokens", self.max_output_tokens.is_some()),
            ("stop_sequences", !self.stop_sequences().is_empty()),
            ("reasoning", self.reasoning.is_some()),
            ("parallel_tool_calls", self.parallel_tool_calls.is_some()),
            ("user", self.user.is_some()),
            ("cache_key", self.cache_key.is_some()),
        ];
        settings.into_iter().filter_map(|(name, is_set)| is_set.then_some(name))
    }

    /// Refuses values that no model takes. JSON would carry a NaN as `null`, which reads as not set.
    pub(crate) fn check(&self) -> Result<(), ModelError> {
        let why = if self.temperature.is_some_and(|value| !(0.0..f64::INFINITY).contains(&value)) {
            "temperature must be a number from 0 up"
        } else if self.top_p.is_some_and(|value| !(0.0..=1.0).contains(&value)) {
            "top_p must be a number from 0 to 1"
        } else if self.max_output_tokens == Some(0) {
            "max_output_tokens must be at least 1"
        } else if self.stop_sequences().iter().any(String::is_empty) {
            "stop_sequences must not hold an empty text"
        } else {
            return Ok(());
        };
        Err(ModelError::new(ModelErrorKind::InvalidRequest, format!("the setting {why}")))
    }
}

/// How much a model reasons before it answers. It parses from the word in [`as_str`](Self::as_str).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum ReasoningEffort {
    /// Not at all.
    Off,
    /// A little.
    Low,
    /// A fair amount.
    Medium,
    /// A lot.
    High,
    /// As much as the model can.
    Max,
}

impl ReasoningEffort {
    /// `off`, `low`, `medium`, `high` or `max`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Off => "off",
            Self::Low => "low",
            Self::Medium => "medium",
            Self::High => "high",
            Self::Max => "max",
        }
    }
}

impl fmt::Display for ReasoningEffort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

impl FromStr for ReasoningEffort {
    type Err = ModelError;

    fn from_str(word: &str) -> Result<Self, ModelError> {
        let efforts = [Self::Off, Self::Low, Self::Medium, Self::High, Self::Max];
        efforts.into_iter().find(|effort| effort.as_str() == word).ok_or_else(|| {
            let why = format!("{word:?} is no reasoning effort: use off, low, medium, high or max");
            ModelError::new(ModelErrorKind::InvalidRequest, why)
        })
    }
}
