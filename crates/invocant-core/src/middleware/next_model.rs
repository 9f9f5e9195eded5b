//! The rest of a model's middleware chain, and what is at its end: a request with retries.

use std::fmt;
use std::time::Duration;

use super::Middleware;
use super::attempt::Attempt;
use crate::BoxFuture;
use crate::context::Reporter;
use crate::context::time::sleep_on;
use crate::error::ModelError;
use crate::event::EventKind;
use crate::message::Reply;
use crate::model::{Model, ModelRequest};

const FIRST_BACKOFF: Duration = Duration::from_millis(500);
const LONGEST_BACKOFF: Duration = Duration::from_secs(8);
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(60);

/// The middleware after this one, and then the model. Copy it to send more than one request.
#[derive(Clone, Copy)]
pub struct NextModel<'a> {
    pub(crate) rest: &'a [Box<dyn Middleware>],
    pub(crate) model: &'a dyn Model,
    pub(crate) max_retries: u32,
    pub(crate) reporter: &'a Reporter,
}

impl<'a> NextModel<'a> {
    /// The whole chain of an agent.
    pub(crate) fn new(
        middleware: &'a [Box<dyn Middleware>],
        model: &'a dyn Model,
        max_retries: u32,
        reporter: &'a Reporter,
    ) -> Self {
        Self { rest: middleware, model, max_retries, reporter }
    }

    /// Sends the request on. Each attempt is checked against the budget and counted in the metrics.
    pub fn run(self, request: ModelRequest<'a>) -> BoxFuture<'a, Result<Reply, ModelError>> {
        match self.rest.split_first() {
            Some((first, rest)) => first.model(request, Self { rest, ..self }),
            None => Box::pin(self.run_unboxed(request)),
        }
    }

    /// Ends the chain at another model.
    #[must_use]
    pub fn with_model(self, model: &'a dyn Model) -> Self {
        Self { model, ..self }
    }

    /// [`run`](Self::run) for the loop, which saves a box where there is no middleware.
    #[expect(clippy::manual_async_fn, reason = "an async fn would hold its arguments twice")]
    pub(crate) fn run_unboxed(
        self,
        mut request: ModelRequest<'a>,
    ) -> impl Future<Output = Result<Reply, ModelError>> {
        async move {
            if !self.rest.is_empty() {
                return self.run(request).await;
            }
            let context = &self.reporter.context;
            request.settings.check()?;
            loop {
                context.parts().meter.reserve_request()?;
                if let Some(reporter) = request.reporter {
                    reporter.discard();
                }
                let delay = {
                    let mut attempt = Attempt::new(self.model, &request, self.reporter);
                    match attempt.send(self.model).await {
                        Ok(reply) => return Ok(reply),
                        Err(error) => self.plan_retry(error, request.retries)?,
                    }
                };
                request.retries += 1;
                sleep_on(context.executor(), delay).await;
            }
        }
    }

    /// The wait before the next attempt, or the error if there is to be none.
    #[cold]
    fn plan_retry(&self, error: ModelError, retries: u32) -> Result<Duration, ModelError> {
        if !error.is_retryable() || retries >= self.max_retries {
            return Err(error);
        }
        let context = &self.reporter.context;
        let delay =
            error.retry_after().map(|asked| asked.min(LONGEST_RETRY_AFTER)).unwrap_or_else(|| {
                let half = (FIRST_BACKOFF * (1 << retries.min(16))).min(LONGEST_BACKOFF) / 2;
                half + half * u32::from(context.executor().random() as u8) / 255
            });
        // Failing now keeps the real cause, and leaves time for a fallback.
        if context.deadline().is_some_and(|deadline| deadline.remaining() <= delay) {
            return Err(error);
        }
        self.reporter.emit(|| EventKind::Retry {
            attempt: retries + 1,
            delay_ms: delay.as_millis() as u64,
            error: error.to_string(),
        });
        Ok(delay)
    }
}

impl fmt::Debug for NextModel<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("NextModel").field("model", &self.model.name()).finish_non_exhaustive()
    }
}
