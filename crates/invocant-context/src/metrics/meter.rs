//! The live counters, and the check of a budget against them.

use std::any::Any;
use std::fmt;
use std::iter::successors;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};

use super::budget::{Budget, BudgetSpent, UNLIMITED};
use super::counts::{COUNTS, Metric, Metrics};

/// The live counters behind a context's [`metrics`](crate::InvokeContext::metrics). What is added
/// to one is also added to those above it. Clones are the same meter.
#[derive(Clone, Default)]
pub struct Meter(Arc<Counters>);

#[derive(Default)]
struct Counters {
    counts: [AtomicU64; COUNTS],
    budget: Budget,
    /// What a call had used before it was resumed, and the one budget towards which that counts.
    resumed: OnceLock<(Metrics, Budget)>,
    /// Whether the call that was resumed is over, and another has taken its place.
    is_anew: AtomicBool,
    above: Option<Meter>,
    totals: Option<Meter>,
    slot: OnceLock<Box<dyn Any + Send + Sync>>,
}

impl Meter {
    pub(crate) fn starting_at(
        metrics: Metrics,
        budget: Budget,
        above: Option<Self>,
        totals: Option<Self>,
    ) -> Self {
        Self(Arc::new(Counters {
            counts: metrics.to_array().map(AtomicU64::new),
            budget,
            resumed: OnceLock::new(),
            is_anew: AtomicBool::new(false),
            above,
            totals,
            slot: OnceLock::new(),
        }))
    }

    /// What has been counted.
    pub fn read(&self) -> Metrics {
        Metrics::from_fn(|index| self.0.counts[index].load(Relaxed))
    }

    /// Counts `amount` here and above.
    pub fn add(&self, metric: Metric, amount: u64) {
        for meter in self.chain().chain(&self.0.totals).filter(|_| amount > 0) {
            meter.add_here(metric, amount);
        }
    }

    /// Counts one request to a model, which may then be sent.
    ///
    /// # Errors
    ///
    /// If a budget here or above has no room for it. Nothing is then counted.
    pub fn reserve_request(&self) -> Result<(), BudgetSpent> {
        for (reserved, meter) in self.chain().enumerate() {
            if let Err(spent) = meter.reserve_here() {
                for meter in self.chain().take(reserved) {
                    meter.count(Metric::LlmCalls).fetch_sub(1, Relaxed);
                }
                return Err(spent);
            }
        }
        self.0.totals.iter().for_each(|totals| totals.add_here(Metric::LlmCalls, 1));
        Ok(())
    }

    /// This meter's own budget.
    pub fn budget(&self) -> Budget {
        self.0.budget
    }

    /// Whether a budget here or above limits tokens.
    pub fn limits_tokens(&self) -> bool {
        self.chain().flat_map(Self::budgets).any(|(budget, _)| budget.tokens != UNLIMITED)
    }

    /// Whether a budget here or above limits the cost.
    pub fn limits_cost(&self) -> bool {
        self.chain().flat_map(Self::budgets).any(|(budget, _)| budget.cost != UNLIMITED)
    }

    /// Goes on from what a call had `used` before it stopped, and under its `budget`. This meter's own
    /// budget holds as well, for what is counted here. Only the first use has an effect.
    pub fn resume(&self, used: Metrics, budget: Budget) {
        self.0.resumed.get_or_init(|| (used, budget));
    }

    /// Undoes [`resume`](Self::resume) for good, when that call is over and a new one takes its place.
    pub fn start_anew(&self) {
        self.0.is_anew.store(true, Relaxed);
    }

    /// What has been counted, and what the call had used before it was [resumed](Self::resume).
    pub fn total(&self) -> Metrics {
        self.resumed().map_or_else(|| self.read(), |(earlier, _)| *earlier + self.read())
    }

    /// Keeps a loop's own state for all that counts towards this meter, such as further limits. Only
    /// the first use has an effect.
    pub fn fill_slot<T: Any + Send + Sync>(&self, state: impl FnOnce() -> T) {
        self.0.slot.get_or_init(|| Box::new(state()));
    }

    /// What [`fill_slot`](Self::fill_slot) has kept here, if it has this type.
    pub fn slot<T: Any>(&self) -> Option<&T> {
        self.0.slot.get()?.downcast_ref()
    }

    /// The [slots](Self::slot) of this type here and above, nearest first.
    pub fn slots<T: Any>(&self) -> impl Iterator<Item = &T> {
        self.chain().filter_map(Self::slot)
    }

    fn resumed(&self) -> Option<&(Metrics, Budget)> {
        self.0.resumed.get().filter(|_| !self.0.is_anew.load(Relaxed))
    }

    /// The budgets that limit anything here, each with what counts towards it beside this meter's counts.
    fn budgets(&self) -> impl Iterator<Item = (Budget, Option<&Metrics>)> {
        let resumed = self.resumed().map(|(earlier, budget)| (*budget, Some(earlier)));
        let all = resumed.into_iter().chain([(self.0.budget, None)]);
        all.filter(|(budget, _)| *budget != Budget::new())
    }

    fn reserve_here(&self) -> Result<(), BudgetSpent> {
        let (mut allowed, mut limit) = (UNLIMITED, UNLIMITED);
        for (Budget { tokens, llm_calls, cost }, earlier) in self.budgets() {
            let earlier = earlier.copied().unwrap_or_default();
            let total = earlier + self.read();
            if total.input_tokens().saturating_add(total.output_tokens()) >= tokens {
                return Err(BudgetSpent { limit: tokens, unit: "tokens" });
            }
            if cost != UNLIMITED && total.cost() >= cost {
                return Err(BudgetSpent { limit: cost, unit: "units of cost" });
            }
            let left = llm_calls.saturating_sub(earlier.llm_calls());
            (allowed, limit) = (allowed, limit).min((left, llm_calls));
        }
        let one_more = |made| (made < allowed).then(|| made + 1);
        match self.count(Metric::LlmCalls).fetch_update(Relaxed, Relaxed, one_more) {
            Ok(_) => Ok(()),
            Err(_) => Err(BudgetSpent { limit, unit: "model calls" }),
        }
    }

    /// Saturates, since a cost that wrapped around would reopen a spent budget.
    fn add_here(&self, metric: Metric, amount: u64) {
        _ = self
            .count(metric)
            .fetch_update(Relaxed, Relaxed, |sum| Some(sum.saturating_add(amount)));
    }

    fn count(&self, metric: Metric) -> &AtomicU64 {
        &self.0.counts[metric as usize]
    }

    fn chain(&self) -> impl Iterator<Item = &Self> {
        successors(Some(self), |meter| meter.0.above.as_ref())
    }
}

/// A loop, since dropping a long chain of meters by recursion would overflow the stack.
impl Drop for Counters {
    fn drop(&mut self) {
        let mut above = self.above.take();
        while let Some(mut counters) = above.and_then(|meter| Arc::into_inner(meter.0)) {
            above = counters.above.take();
        }
    }
}

impl fmt::Debug for Meter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Meter").field(&self.read()).finish()
    }
}
