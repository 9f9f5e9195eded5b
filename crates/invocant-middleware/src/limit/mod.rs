//! Limits on model requests: how many at once, and how much a minute.

mod bucket;
mod key;
mod places;
mod rank;

use std::fmt;
use std::sync::Arc;

use invocant_core::middleware::{Middleware, NextModel};
use invocant_core::{BoxFuture, InvokeContext, ModelError, ModelRequest, Reply};

use bucket::{Buckets, Unit};
use key::KeyOf;
use places::Places;

/// Limits how many model requests are under way at once. Clones share the limit, across agents too.
///
/// Places go to requests in the order in which they came. A request holds none while it waits to
/// be retried, and tools hold none, so a sub-agent under the same limit cannot wait for its own
/// parent. A stream keeps its place while its reader is behind, so drop the stream of a client
/// that has stopped reading.
///
/// ```
/// use invocant_middleware::ConcurrencyLimit;
///
/// struct Tenant(String);
///
/// let in_all = ConcurrencyLimit::new(100);
/// let for_each_tenant = ConcurrencyLimit::new(8)
///     .keyed_by(|context| context.extension::<Tenant>().map(|tenant| tenant.0.clone()).unwrap_or_default());
/// ```
#[derive(Clone)]
pub struct ConcurrencyLimit(Arc<Places>);

impl ConcurrencyLimit {
    /// At most `requests` at once. Zero counts as one.
    pub fn new(requests: usize) -> Self {
        Self(Arc::new(Places::new(requests.max(1), KeyOf::default())))
    }

    /// A new limit of the same size for each key, such as a tenant's id. A request waits for its
    /// key's place before it takes one of a limit that all share.
    #[must_use]
    pub fn keyed_by(self, key: impl Fn(&InvokeContext) -> String + Send + Sync + 'static) -> Self {
        Self(Arc::new(Places::new(self.0.count, KeyOf::new(key))))
    }
}

impl Middleware for ConcurrencyLimit {
    fn model<'a>(
        &'a self,
        request: ModelRequest<'a>,
        next: NextModel<'a>,
    ) -> BoxFuture<'a, Result<Reply, ModelError>> {
        next.run_gated(request, &*self.0)
    }
}

impl fmt::Debug for ConcurrencyLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ConcurrencyLimit")
            .field("requests", &self.0.count)
            .field("keyed", &self.0.key_of.is_keyed())
            .finish()
    }
}

/// Limits model requests, or their tokens, by the minute. Clones share the limit, across agents too.
///
/// A whole minute's allowance can be used at once, and it comes back evenly over a minute. Each
/// attempt waits its turn, and holds no place of a [`ConcurrencyLimit`] meanwhile. If its turn
/// would come after the call's deadline it fails at once, with a
/// [`RateLimit`](invocant_core::ModelErrorKind::RateLimit) error whose `retry_after` is the wait.
///
/// The time is the executor's, so runtimes that share a limit must share their executor.
///
/// ```
/// use invocant_middleware::RateLimit;
///
/// let for_each_session = RateLimit::tokens_per_minute(50_000).keyed_by(|context| context.session_id().to_owned());
/// ```
#[derive(Clone)]
pub struct RateLimit(Arc<Buckets>);

impl RateLimit {
    /// At most `requests` a minute, retries included. Zero counts as one.
    pub fn requests_per_minute(requests: u64) -> Self {
        Self(Arc::new(Buckets::new(Unit::Requests, requests.max(1), KeyOf::default())))
    }

    /// At most `tokens` of input and output a minute. Zero counts as one.
    ///
    /// A request waits for room for an estimate of its input, or for the whole allowance if it is
    /// larger than that. What it then uses beyond the estimate, later requests wait for.
    pub fn tokens_per_minute(tokens: u64) -> Self {
        Self(Arc::new(Buckets::new(Unit::Tokens, tokens.max(1), KeyOf::default())))
    }

    /// A new limit of the same size for each key, such as a tenant's id.
    ///
    /// A key takes up memory only until its allowance has refilled.
    #[must_use]
    pub fn keyed_by(self, key: impl Fn(&InvokeContext) -> String + Send + Sync + 'static) -> Self {
        Self(Arc::new(Buckets::new(self.0.unit, self.0.per_minute, KeyOf::new(key))))
    }
}

impl Middleware for RateLimit {
    fn model<'a>(
        &'a self,
        request: ModelRequest<'a>,
        next: NextModel<'a>,
    ) -> BoxFuture<'a, Result<Reply, ModelError>> {
        next.run_gated(request, &*self.0)
    }
}

impl fmt::Debug for RateLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RateLimit")
            .field("unit", &self.0.unit)
            .field("per_minute", &self.0.per_minute)
            .field("keyed", &self.0.key_of.is_keyed())
            .finish()
    }
}
