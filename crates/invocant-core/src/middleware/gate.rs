//! What a request passes before each of its attempts.

use std::iter::successors;
use std::{fmt, ptr};

use invocant_context::InvokeContext;

use crate::BoxFuture;
use crate::error::ModelError;
use crate::message::Usage;
use crate::model::{Model, ModelRequest};

/// Acts on each attempt at a request: before it is sent, and on what it used.
///
/// Middleware runs around the retries, so it sees only how the last one ended. To see them all, it
/// gives a gate to [`NextModel::run_gated`](super::NextModel::run_gated). The gate then also
/// applies to the requests of middleware further in, such as a fallback's or a summarizer's.
///
/// ```
/// use invocant_core::middleware::{Attempt, Gate, Pass};
/// use invocant_core::{BoxFuture, ModelError};
///
/// struct Audit;
///
/// impl Gate for Audit {
///     fn enter<'a>(&'a self, attempt: Attempt<'a>) -> BoxFuture<'a, Result<Pass<'a>, ModelError>> {
///         let model = attempt.model().name();
///         Box::pin(async move { Ok(Pass::new(move |used| println!("{model} used {used:?}"))) })
///     }
/// }
/// ```
pub trait Gate: Send + Sync {
    /// Waits until the attempt may be sent. Cancelling the call drops the future.
    ///
    /// # Errors
    ///
    /// An error ends the request, with no retry.
    fn enter<'a>(&'a self, attempt: Attempt<'a>) -> BoxFuture<'a, Result<Pass<'a>, ModelError>>;

    /// Give a gate a rank if its passes make other attempts wait. Such gates are entered once each
    /// and lowest rank first, whatever the order of the middleware, so that two agents cannot each
    /// hold what the other waits for. Gates with no rank come after them, outermost first.
    fn rank(&self) -> Option<u64> {
        None
    }
}

/// One try at a request, which has yet to be sent.
#[derive(Clone, Copy)]
pub struct Attempt<'a> {
    pub(super) request: ModelRequest<'a>,
    pub(super) model: &'a dyn Model,
    pub(super) context: &'a InvokeContext,
}

impl<'a> Attempt<'a> {
    /// The request, as all the middleware has left it.
    pub fn request(&self) -> ModelRequest<'a> {
        self.request
    }

    /// The model that is asked.
    pub fn model(&self) -> &'a dyn Model {
        self.model
    }

    /// The context of the call that asks.
    pub fn context(&self) -> &'a InvokeContext {
        self.context
    }
}

impl fmt::Debug for Attempt<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Attempt").field("model", &self.model.name()).finish_non_exhaustive()
    }
}

/// What an attempt holds of a [`Gate`] until it ends. It holds none while it waits to be retried.
pub struct Pass<'a> {
    at_end: Option<Box<dyn FnOnce(Option<Usage>) + Send + 'a>>,
    used: Option<Usage>,
}

impl<'a> Pass<'a> {
    /// A pass that calls `at_end` once, however the attempt ends, also when the call is cancelled.
    ///
    /// It is given the tokens used, which are estimated where the provider gave no count. It is
    /// given `None` if the attempt was never sent, as when a later gate or a budget refused it.
    pub fn new(at_end: impl FnOnce(Option<Usage>) + Send + 'a) -> Self {
        Self { at_end: Some(Box::new(at_end)), used: None }
    }

    pub(super) fn settle(mut self, used: Usage) {
        self.used = Some(used);
    }
}

impl Drop for Pass<'_> {
    fn drop(&mut self) {
        if let Some(at_end) = self.at_end.take() {
            at_end(self.used);
        }
    }
}

impl fmt::Debug for Pass<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pass").finish_non_exhaustive()
    }
}

/// The gates of the middleware that a request has come through, innermost first.
pub(super) struct Gates<'a> {
    pub(super) gate: &'a dyn Gate,
    pub(super) outer: Option<&'a Gates<'a>>,
}

/// Waits at every gate. Dropping the future gives back what it has taken.
pub(super) async fn enter_all<'a>(
    gates: Option<&'a Gates<'a>>,
    attempt: Attempt<'a>,
) -> Result<Vec<Pass<'a>>, ModelError> {
    let mut gates = Vec::from_iter(successors(gates, |gates| gates.outer).map(|gates| gates.gate));
    gates.reverse();
    gates.sort_by_key(|gate| (gate.rank().is_none(), gate.rank()));
    let mut passes = Vec::new();
    for (index, &gate) in gates.iter().enumerate() {
        // An agent may have one limit twice, and the attempt would then wait for its own pass.
        let is_same = |&other: &&dyn Gate| other.rank() == gate.rank() && is_one(other, gate);
        if gate.rank().is_none() || !gates[..index].iter().any(is_same) {
            passes.push(gate.enter(attempt).await?);
        }
    }
    Ok(passes)
}

/// Values of no size may all have one address, so only their types tell those apart.
fn is_one(gate: &dyn Gate, other: &dyn Gate) -> bool {
    match (size_of_val(gate), size_of_val(other)) {
        (0, 0) => ptr::eq(gate, other),
        (size, others) => size == others && ptr::addr_eq(gate, other),
    }
}
