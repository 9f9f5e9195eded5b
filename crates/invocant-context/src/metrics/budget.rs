use std::error::Error;
use std::fmt;

use serde::{Deserialize, Serialize};

pub(super) const UNLIMITED: u64 = u64::MAX;

/// A limit on what a call and its children use together, checked before each model request.
///
/// The count of requests is exact. Tokens and cost are known only after a reply, so the requests
/// under way when the limit is met can pass it. A request that is cancelled or cut off spends an
/// estimate, and so does one whose provider reports no usage.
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
