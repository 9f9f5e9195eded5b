//! What calls use, counted as it happens, and the budgets that limit it.

use std::iter::successors;
use std::ops::Add;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use serde::{Deserialize, Serialize};

use crate::error::{ModelError, ModelErrorKind};
use crate::message::Usage;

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
    /// before the provider had counted them.
    pub fn estimated_tokens(&self) -> u64 {
        self.estimated_tokens
    }

    fn to_array(self) -> [u64; COUNTS] {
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
        ]
    }

    fn from_fn(count: impl Fn(usize) -> u64) -> Self {
        Self {
            llm_calls: count(Count::LlmCalls as usize),
            tool_calls: count(Count::ToolCalls as usize),
            tasks_completed: count(Count::TasksCompleted as usize),
            tasks_failed: count(Count::TasksFailed as usize),
            input_tokens: count(Count::InputTokens as usize),
            output_tokens: count(Count::OutputTokens as usize),
            cached_tokens: count(Count::CachedTokens as usize),
            cache_write_tokens: count(Count::CacheWriteTokens as usize),
            reasoning_tokens: count(Count::ReasoningTokens as usize),
            estimated_tokens: count(Count::EstimatedTokens as usize),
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

/// A limit on what a call and its children use together, checked before each model request.
///
/// The count of requests is exact. Tokens are known only after a reply, so the requests under way
/// when the limit is met can pass it, and a provider that reports no usage spends none.
///
/// ```
/// let budget = invocant_core::Budget::new().tokens(50_000).llm_calls(20);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Budget {
    tokens: u64,
    llm_calls: u64,
}

impl Budget {
    /// No limit yet.
    pub fn new() -> Self {
        Self { tokens: u64::MAX, llm_calls: u64::MAX }
    }

    /// Limits the sum of input and output tokens.
    pub fn tokens(self, tokens: u64) -> Self {
        Self { tokens, ..self }
    }

    /// Limits the requests to models, retries included.
    pub fn llm_calls(self, llm_calls: u64) -> Self {
        Self { llm_calls, ..self }
    }
}

impl Default for Budget {
    fn default() -> Self {
        Self::new()
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Count {
    LlmCalls,
    ToolCalls,
    TasksCompleted,
    TasksFailed,
    InputTokens,
    OutputTokens,
    CachedTokens,
    CacheWriteTokens,
    ReasoningTokens,
    EstimatedTokens,
}

const COUNTS: usize = 10;

#[derive(Default)]
pub(crate) struct Counters([AtomicU64; COUNTS]);

impl Counters {
    pub(crate) fn read(&self) -> Metrics {
        Metrics::from_fn(|index| self.0[index].load(Relaxed))
    }

    fn of(&self, count: Count) -> &AtomicU64 {
        &self.0[count as usize]
    }
}

/// A part of a runtime's totals, on cache lines of its own.
#[derive(Default)]
#[repr(align(128))]
pub(crate) struct Totals(pub(crate) Counters);

/// The live counters of a call or a context. What is added here is added above as well, and once
/// to the runtime's totals.
pub(crate) struct Meter {
    counters: Counters,
    budget: Budget,
    above: Option<Arc<Meter>>,
    totals: Option<Arc<Totals>>,
}

impl Meter {
    pub(crate) fn starting_at(metrics: Metrics) -> Arc<Self> {
        let counters = Counters(metrics.to_array().map(AtomicU64::new));
        Arc::new(Self { counters, budget: Budget::new(), above: None, totals: None })
    }

    pub(crate) fn for_call(
        budget: Budget,
        above: Option<Arc<Self>>,
        totals: Arc<Totals>,
    ) -> Arc<Self> {
        Arc::new(Self { counters: Counters::default(), budget, above, totals: Some(totals) })
    }

    pub(crate) fn read(&self) -> Metrics {
        self.counters.read()
    }

    pub(crate) fn add(&self, count: Count, amount: u64) {
        if amount == 0 {
            return;
        }
        for meter in self.chain() {
            meter.counters.of(count).fetch_add(amount, Relaxed);
        }
        self.add_to_totals(count, amount);
    }

    pub(crate) fn add_usage(&self, usage: Usage) {
        self.add(Count::InputTokens, usage.input_tokens());
        self.add(Count::OutputTokens, usage.output_tokens());
        self.add(Count::CachedTokens, usage.cached_tokens());
        self.add(Count::CacheWriteTokens, usage.cache_write_tokens());
        self.add(Count::ReasoningTokens, usage.reasoning_tokens());
    }

    /// Counts one model request, unless a budget here or above has no room for it.
    #[inline]
    pub(crate) fn reserve_request(&self) -> Result<(), ModelError> {
        for (reserved, meter) in self.chain().enumerate() {
            if let Err(spent) = meter.reserve_here() {
                for meter in self.chain().take(reserved) {
                    meter.counters.of(Count::LlmCalls).fetch_sub(1, Relaxed);
                }
                let message = format!("the budget of {spent} is spent");
                return Err(ModelError::new(ModelErrorKind::Budget, message));
            }
        }
        self.add_to_totals(Count::LlmCalls, 1);
        Ok(())
    }

    #[inline]
    fn reserve_here(&self) -> Result<(), String> {
        let Budget { tokens, llm_calls } = self.budget;
        let read = |count| self.counters.of(count).load(Relaxed);
        if read(Count::InputTokens).saturating_add(read(Count::OutputTokens)) >= tokens {
            return Err(format!("{tokens} tokens"));
        }
        let calls = self.counters.of(Count::LlmCalls);
        match calls.fetch_update(Relaxed, Relaxed, |made| (made < llm_calls).then(|| made + 1)) {
            Ok(_) => Ok(()),
            Err(_) => Err(format!("{llm_calls} model calls")),
        }
    }

    fn add_to_totals(&self, count: Count, amount: u64) {
        if let Some(totals) = &self.totals {
            totals.0.of(count).fetch_add(amount, Relaxed);
        }
    }

    fn chain(&self) -> impl Iterator<Item = &Self> {
        successors(Some(self), |meter| meter.above.as_deref())
    }
}
