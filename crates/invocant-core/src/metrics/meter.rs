//! The live counters, and the check of a budget against them.

use std::iter::successors;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use super::budget::{Budget, UNLIMITED};
use super::counts::{COUNTS, Count, Metrics};
use crate::error::{ModelError, ModelErrorKind};
use crate::message::Usage;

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

/// Saturates, since a cost that wrapped around would reopen a spent budget.
#[inline]
fn add(counter: &AtomicU64, amount: u64) {
    _ = counter.fetch_update(Relaxed, Relaxed, |sum| Some(sum.saturating_add(amount)));
}

/// A part of a runtime's totals, on cache lines of its own.
#[derive(Default)]
#[repr(align(128))]
pub(crate) struct Totals(pub(crate) Counters);

/// The live counters of a call or a context. What is added here is added above as well, and once
/// to the runtime's totals.
pub(crate) struct Meter {
    counters: Counters,
    /// What the call had used before this invocation resumed it. It counts only towards the budget.
    earlier: OnceLock<Box<Metrics>>,
    /// Empty for a call with no limits of its own, which can then take up those that it resumes.
    budget: OnceLock<Box<Budget>>,
    above: Option<Arc<Meter>>,
    totals: Option<Arc<Totals>>,
}

impl Meter {
    pub(crate) fn starting_at(metrics: Metrics, budget: Budget) -> Arc<Self> {
        let counters = Counters(metrics.to_array().map(AtomicU64::new));
        let (earlier, budget) = (OnceLock::new(), Box::new(budget).into());
        Arc::new(Self { counters, earlier, budget, above: None, totals: None })
    }

    #[inline]
    pub(crate) fn for_call(
        budget: Budget,
        above: Option<Arc<Self>>,
        totals: Arc<Totals>,
    ) -> Arc<Self> {
        let budget =
            if budget == Budget::new() { OnceLock::new() } else { Box::new(budget).into() };
        let (counters, earlier) = Default::default();
        Arc::new(Self { counters, earlier, budget, above, totals: Some(totals) })
    }

    /// Goes on from what a suspended call had used, and under its budget unless this call has one.
    pub(crate) fn resume(&self, used: Metrics, budget: Budget) {
        self.earlier.get_or_init(|| Box::new(used));
        self.budget.get_or_init(|| Box::new(budget));
    }

    pub(crate) fn budget(&self) -> Budget {
        self.budget.get().map_or(Budget::new(), |budget| **budget)
    }

    pub(crate) fn read(&self) -> Metrics {
        self.counters.read()
    }

    /// What the whole call has used, in this invocation and before it.
    pub(crate) fn total(&self) -> Metrics {
        self.earlier() + self.read()
    }

    fn earlier(&self) -> Metrics {
        self.earlier.get().map_or_else(Metrics::default, |earlier| **earlier)
    }

    pub(crate) fn add(&self, count: Count, amount: u64) {
        if amount == 0 {
            return;
        }
        for meter in self.chain() {
            add(meter.counters.of(count), amount);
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

    pub(crate) fn limits_tokens(&self) -> bool {
        self.chain().any(|meter| meter.budget().tokens != UNLIMITED)
    }

    /// Fails if a budget here or above limits the cost, which a model with no price would evade.
    #[inline]
    pub(crate) fn allow_unpriced(&self, model: &str) -> Result<(), ModelError> {
        if self.chain().all(|meter| meter.budget().cost == UNLIMITED) {
            return Ok(());
        }
        let message = format!(
            "the budget limits the cost, and the model {model:?} has no price: add one to the \
             runtime's prices"
        );
        Err(ModelError::new(ModelErrorKind::Budget, message))
    }

    /// Counts one model request, unless a budget here or above has no room for it.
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

    fn reserve_here(&self) -> Result<(), String> {
        let Budget { tokens, llm_calls, cost } = self.budget();
        let total = self.total();
        if total.input_tokens().saturating_add(total.output_tokens()) >= tokens {
            return Err(format!("{tokens} tokens"));
        }
        if cost != UNLIMITED && total.cost() >= cost {
            return Err(format!("{cost} units of cost"));
        }
        let allowed = llm_calls.saturating_sub(self.earlier().llm_calls());
        let calls = self.counters.of(Count::LlmCalls);
        match calls.fetch_update(Relaxed, Relaxed, |made| (made < allowed).then(|| made + 1)) {
            Ok(_) => Ok(()),
            Err(_) => Err(format!("{llm_calls} model calls")),
        }
    }

    fn add_to_totals(&self, count: Count, amount: u64) {
        if let Some(totals) = &self.totals {
            add(totals.0.of(count), amount);
        }
    }

    fn chain(&self) -> impl Iterator<Item = &Self> {
        successors(Some(self), |meter| meter.above.as_deref())
    }
}
