use std::ops::{Add, Sub};

use serde::{Deserialize, Serialize};

/// What a call, a context or a runtime had used at the moment of asking. A call's figures include
/// its children's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Metrics {
    llm_calls: u64,
    tool_calls: u64,
    tasks_completed: u64,
    tasks_failed: u64,
    input_tokens: u64,
    output_tokens: u64,
    cached_tokens: u64,
    cache_write_tokens: u64,
    reasoning_tokens: u64,
    estimated_tokens: u64,
    cost: u64,
    unpriced_calls: u64,
}

impl Metrics {
    /// Requests sent to a model. Each retry is one.
    pub fn llm_calls(&self) -> u64 {
        self.llm_calls
    }

    /// Tool calls that the loop took up, whether they worked, failed or were blocked.
    pub fn tool_calls(&self) -> u64 {
        self.tool_calls
    }

    /// Tasks from [`spawn`](crate::spawn) and [`spawn_blocking`](crate::spawn_blocking) that
    /// returned.
    pub fn tasks_completed(&self) -> u64 {
        self.tasks_completed
    }

    /// Tasks that panicked or had no executor. One that the call's end cancelled is not counted.
    pub fn tasks_failed(&self) -> u64 {
        self.tasks_failed
    }

    /// Input tokens, cached or not.
    pub fn input_tokens(&self) -> u64 {
        self.input_tokens
    }

    /// Output tokens, reasoning included.
    pub fn output_tokens(&self) -> u64 {
        self.output_tokens
    }

    /// The input tokens that were read from a provider's cache.
    pub fn cached_tokens(&self) -> u64 {
        self.cached_tokens
    }

    /// The input tokens that were written to a provider's cache.
    pub fn cache_write_tokens(&self) -> u64 {
        self.cache_write_tokens
    }

    /// The output tokens that were reasoning.
    pub fn reasoning_tokens(&self) -> u64 {
        self.reasoning_tokens
    }

    /// The input and output tokens that are estimates, for requests that were cancelled or cut off
    /// before the provider had counted them, and for replies that came with no count although their
    /// model has a price, or their call an account or a limit on tokens.
    pub fn estimated_tokens(&self) -> u64 {
        self.estimated_tokens
    }

    /// What the requests cost, in the unit of the runtime's prices. Retries,
    /// fallbacks, summaries and requests that were cancelled or cut off are part of it.
    pub fn cost(&self) -> u64 {
        self.cost
    }

    /// The requests that [`cost`](Self::cost) lacks, because the runtime has prices but none for
    /// their model.
    pub fn unpriced_calls(&self) -> u64 {
        self.unpriced_calls
    }

    /// These figures, with one of them set to `count`.
    #[must_use]
    pub fn with(self, metric: Metric, count: u64) -> Self {
        let counts = self.to_array();
        Self::from_fn(|index| if index == metric as usize { count } else { counts[index] })
    }

    pub(super) fn to_array(self) -> [u64; COUNTS] {
        [
            self.llm_calls,
            self.tool_calls,
            self.tasks_completed,
            self.tasks_failed,
            self.input_tokens,
            self.output_tokens,
            self.cached_tokens,
            self.cache_write_tokens,
            self.reasoning_tokens,
            self.estimated_tokens,
            self.cost,
            self.unpriced_calls,
        ]
    }

    pub(super) fn from_fn(count: impl Fn(usize) -> u64) -> Self {
        Self {
            llm_calls: count(Metric::LlmCalls as usize),
            tool_calls: count(Metric::ToolCalls as usize),
            tasks_completed: count(Metric::TasksCompleted as usize),
            tasks_failed: count(Metric::TasksFailed as usize),
            input_tokens: count(Metric::InputTokens as usize),
            output_tokens: count(Metric::OutputTokens as usize),
            cached_tokens: count(Metric::CachedTokens as usize),
            cache_write_tokens: count(Metric::CacheWriteTokens as usize),
            reasoning_tokens: count(Metric::ReasoningTokens as usize),
            estimated_tokens: count(Metric::EstimatedTokens as usize),
            cost: count(Metric::Cost as usize),
            unpriced_calls: count(Metric::UnpricedCalls as usize),
        }
    }
}

impl Add for Metrics {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        let (left, right) = (self.to_array(), other.to_array());
        Self::from_fn(|index| left[index].saturating_add(right[index]))
    }
}

/// What was used between two readings. No figure goes below zero.
impl Sub for Metrics {
    type Output = Self;

    fn sub(self, earlier: Self) -> Self {
        let (later, earlier) = (self.to_array(), earlier.to_array());
        Self::from_fn(|index| later[index].saturating_sub(earlier[index]))
    }
}

/// One of the figures in [`Metrics`], for [`Meter::add`](crate::Meter::add).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Metric {
    /// [`Metrics::llm_calls`].
    LlmCalls,
    /// [`Metrics::tool_calls`].
    ToolCalls,
    /// [`Metrics::tasks_completed`].
    TasksCompleted,
    /// [`Metrics::tasks_failed`].
    TasksFailed,
    /// [`Metrics::input_tokens`].
    InputTokens,
    /// [`Metrics::output_tokens`].
    OutputTokens,
    /// [`Metrics::cached_tokens`].
    CachedTokens,
    /// [`Metrics::cache_write_tokens`].
    CacheWriteTokens,
    /// [`Metrics::reasoning_tokens`].
    ReasoningTokens,
    /// [`Metrics::estimated_tokens`].
    EstimatedTokens,
    /// [`Metrics::cost`].
    Cost,
    /// [`Metrics::unpriced_calls`].
    UnpricedCalls,
}

pub(super) const COUNTS: usize = 12;
