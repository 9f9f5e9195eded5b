//! What a request waits for before each attempt. The limit middleware only names its gate here, so
//! that a request holds nothing while it sleeps between two attempts.

mod bucket;
mod places;

use std::iter::successors;
use std::sync::Arc;

pub(super) use bucket::{Buckets, Unit};
pub(super) use places::Places;

use crate::error::ModelError;
use crate::model::{ModelRequest, estimate};
use invocant_context::InvokeContext;

/// Tells whose request it is. Without a function, all share one key.
#[derive(Clone, Default)]
pub(super) struct KeyOf(Option<Arc<KeyFunction>>);

type KeyFunction = dyn Fn(&InvokeContext) -> String + Send + Sync;

impl KeyOf {
    pub(super) fn new(key: impl Fn(&InvokeContext) -> String + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(key)))
    }

    pub(super) fn is_keyed(&self) -> bool {
        self.0.is_some()
    }

    fn key(&self, context: &InvokeContext) -> String {
        self.0.as_ref().map(|key| key(context)).unwrap_or_default()
    }
}

#[derive(Clone, Copy)]
pub(super) enum Gate<'a> {
    Rate(&'a Buckets),
    Concurrency(&'a Places),
}

impl Gate<'_> {
    /// Gates are passed in this order, whatever the order of the middleware. So a request holds no
    /// place while it waits for a rate, holds nobody else's while it waits for its own tenant's,
    /// and two agents with the same limits cannot each hold what the other waits for.
    fn rank(self) -> (u8, bool, usize) {
        match self {
            Self::Rate(rate) => (0, !rate.key_of.is_keyed(), rate.number),
            Self::Concurrency(places) => (1, !places.key_of.is_keyed(), places.number),
        }
    }
}

/// A number for a new limit or a place in line, higher than all earlier ones.
fn next_number() -> usize {
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    static MADE: AtomicUsize = AtomicUsize::new(0);
    MADE.fetch_add(1, Relaxed)
}

/// The gates of the middleware that a request has come through, innermost first.
pub(crate) struct Gates<'a> {
    pub(super) gate: Gate<'a>,
    pub(super) outer: Option<&'a Gates<'a>>,
}

impl<'a> Gates<'a> {
    /// Waits at every gate. Dropping the future gives back what it has taken.
    pub(super) async fn pass(
        &self,
        request: &ModelRequest<'_>,
        context: &'a InvokeContext,
    ) -> Result<Pass<'a>, ModelError> {
        let gates = successors(Some(self), |gates| gates.outer).map(|gates| gates.gate);
        let mut gates = Vec::from_iter(gates);
        gates.sort_by_key(|gate| gate.rank());
        gates.dedup_by_key(|gate| gate.rank());
        let mut pass = Pass::default();
        for gate in gates {
            match gate {
                Gate::Rate(rate) => {
                    let amount = match rate.unit {
                        Unit::Requests => 1,
                        Unit::Tokens => estimate::of_request(request),
                    };
                    pass.draws.push(rate.draw(amount, context).await?);
                }
                Gate::Concurrency(places) => pass.places.push(places.take(context).await),
            }
        }
        Ok(pass)
    }
}

/// What one attempt holds until it ends.
#[derive(Default)]
pub(super) struct Pass<'a> {
    draws: Vec<bucket::Draw<'a>>,
    places: Vec<places::Place<'a>>,
}

impl Pass<'_> {
    /// Notes that the request was sent. Otherwise dropping the pass gives its draws back.
    pub(super) fn note_sent(&mut self, tokens: u64) {
        self.draws.iter_mut().for_each(|draw| draw.note_sent(tokens));
    }
}
