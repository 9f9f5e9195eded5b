use std::sync::Arc;

use async_lock::Semaphore;

use crate::middleware::{Middleware, NextModel};
use crate::{BoxFuture, ModelError, ModelRequest, Reply};

/// Limits how many model requests are under way at once. Clones share the limit, across agents too.
///
/// A request keeps its place through its retries. Tools hold none, so a sub-agent under the same
/// limit cannot wait for its own parent. A stream keeps its place while its reader is behind, so
/// drop the stream of a client that has stopped reading.
#[derive(Clone, Debug)]
pub struct ConcurrencyLimit(Arc<Semaphore>);

impl ConcurrencyLimit {
    /// At most `requests` at once. Zero counts as one.
    pub fn new(requests: usize) -> Self {
        Self(Arc::new(Semaphore::new(requests.max(1))))
    }
}

impl Middleware for ConcurrencyLimit {
    fn model<'a>(
        &'a self,
        request: ModelRequest<'a>,
        next: NextModel<'a>,
    ) -> BoxFuture<'a, Result<Reply, ModelError>> {
        Box::pin(async move {
            let _place = self.0.acquire().await;
            next.run(request).await
        })
    }
}
