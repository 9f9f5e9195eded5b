use std::error::Error;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::counts::Metrics;

pub(super) const UNLIMITED: u64 = u64::MAX;

/// A limit on what a call and its children use together, checked before each model request.
///
/// The count of requests is exact. Tokens and cost are known only after a reply, so the requests
/// under way when the limit is met can pass it. A request that is cancelled or cut off spends an
/// estimate, and so does one whose provider reports no usage. As the budget of an account, it is
/// also reserved before each request, and so is not passed.
///
/// ```
/// let budget = invocant_context::Budget::new().tokens(50_000).llm_calls(20);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[must_use]
pub struct Budget {
    #[serde(skip_serializing_if = "is_unlimited")]
    pub(super) tokens: u64,
    #[serde(skip_serializing_if = "is_unlimited")]
    pub(super) llm_calls: u64,
    #[serde(skip_serializing_if = "is_unlimited")]
    pub(super) cost: u64,
}

fn is_unlimited(limit: &u64) -> bool {
    *limit == UNLIMITED
}

impl Budget {
    /// No limit yet.
    pub fn new() -> Self {
        Self { tokens: UNLIMITED, llm_calls: UNLIMITED, cost: UNLIMITED }
    }

    /// Limits the sum of input and output tokens.
    pub fn tokens(self, tokens: u64) -> Self {
        Self { tokens, ..self }
    }

    /// Limits the requests to models, retries included.
    pub fn llm_calls(self, llm_calls: u64) -> Self {
        Self { llm_calls, ..self }
    }

    /// Limits the [cost](crate::Metrics::cost), in the unit of the runtime's
    /// prices. A request to a model that has no price then fails unsent.
    pub fn cost(self, cost: u64) -> Self {
        Self { cost, ..self }
    }

    /// The lower of each limit of the two.
    pub fn and(self, other: Self) -> Self {
        Self {
            tokens: self.tokens.min(other.tokens),
            llm_calls: self.llm_calls.min(other.llm_calls),
            cost: self.cost.min(other.cost),
        }
    }

    /// The limit on tokens, if there is one.
    pub fn max_tokens(&self) -> Option<u64> {
        (self.tokens != UNLIMITED).then_some(self.tokens)
    }

    /// The limit on requests, if there is one.
    pub fn max_llm_calls(&self) -> Option<u64> {
        (self.llm_calls != UNLIMITED).then_some(self.llm_calls)
    }

    /// The limit on the cost, if there is one.
    pub fn max_cost(&self) -> Option<u64> {
        (self.cost != UNLIMITED).then_some(self.cost)
    }

    /// Whether `used` passes none of the limits.
    pub fn allows(&self, used: Metrics) -> bool {
        used.input_tokens().saturating_add(used.output_tokens()) <= self.tokens
            && used.llm_calls() <= self.llm_calls
            && used.cost() <= self.cost
    }
}

impl Default for Budget {
    fn default() -> Self {
        Self::new()
    }
}

/// A [`Budget`] has no room for another request.
#[derive(Clone, Debug)]
pub struct BudgetSpent {
    pub(super) limit: u64,
    pub(super) unit: &'static str,
}

impl fmt::Display for BudgetSpent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the budget of {} {} is spent", self.limit, self.unit)
    }
}

impl Error for BudgetSpent {}
