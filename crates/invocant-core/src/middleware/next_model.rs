//! The rest of a model's middleware chain, and what is at its end: a request with retries.

use std::fmt;
use std::time::Duration;

use super::Middleware;
use super::attempt::Attempt;
use super::gate::Gates;
use crate::BoxFuture;
use crate::error::{ModelError, ModelErrorKind};
use crate::event::EventKind;
use crate::message::Reply;
use crate::model::{Attempts, Model, ModelRequest};
use crate::reporter::Reporter;
use invocant_context::Deadline;

const FIRST_BACKOFF: Duration = Duration::from_millis(500);
const LONGEST_BACKOFF: Duration = Duration::from_secs(8);
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(60);
const LONGEST_ADDED_WAIT: Duration = Duration::from_millis(900);

/// The middleware after this one, and then the model. Copy it to send more than one request.
#[derive(Clone, Copy)]
pub struct NextModel<'a> {
    pub(crate) rest: &'a [Box<dyn Middleware>],
    pub(crate) model: &'a dyn Model,
    pub(crate) max_retries: u32,
    pub(crate) reporter: &'a Reporter,
    /// The limits that each attempt waits for.
    pub(crate) gates: Option<&'a Gates<'a>>,
}

impl<'a> NextModel<'a> {
    /// The whole chain of an agent.
    pub(crate) fn new(
        middleware: &'a [Box<dyn Middleware>],
        model: &'a dyn Model,
        max_retries: u32,
        reporter: &'a Reporter,
    ) -> Self {
        Self { rest: middleware, model, max_retries, reporter, gates: None }
    }

    /// Sends the request on. Each attempt is checked against the budget and counted in the metrics.
    pub fn run(self, request: ModelRequest<'a>) -> BoxFuture<'a, Result<Reply, ModelError>> {
        match self.rest.split_first() {
            Some((first, rest)) => first.model(request, Self { rest, ..self }),
            None => Box::pin(self.send(request)),
        }
    }

    /// Ends the chain at another model.
    #[must_use]
    pub fn with_model(self, model: &'a dyn Model) -> Self {
        Self { model, ..self }
    }

    /// [`run`](Self::run) without the box, for the loop.
    #[allow(clippy::manual_async_fn, reason = "an async fn would hold the request twice")]
    pub(crate) fn send(
        self,
        mut request: ModelRequest<'a>,
    ) -> impl Future<Output = Result<Reply, ModelError>> {
        async move {
            if !self.rest.is_empty() {
                return self.run(request).await;
            }
            let context = &self.reporter.context;
            if request.history.is_some_and(|history| history.is_forced) {
                return Err(cannot_compact());
            }
            request.settings.check()?;
            let (mut attempts, mut retries) = (Attempts::default(), 0);
            loop {
                // The attempt, and with it any place under a limit, is gone before the wait begins.
                let mut error = {
                    let pass = match self.gates {
                        Some(gates) => {
                            Some(Box::new(Box::pin(gates.pass(&request, context)).await?))
                        }
                        None => None,
                    };
                    let mut attempt =
                        Attempt::begin(self.model, &request, self.reporter, &attempts, pass)?;
                    match attempt.send().await {
                        Ok(reply) => return Ok(reply),
                        Err(error) => error,
                    }
                };
                request.retries += 1;
                if !attempts.grant_resend(&mut error) {
                    let delay = self.plan_retry(error, retries)?;
                    retries += 1;
                    context.sleep(delay).await;
                }
            }
        }
    }

    /// The wait before the next attempt, or the error if there is to be none.
    fn plan_retry(&self, error: ModelError, retries: u32) -> Result<Duration, ModelError> {
        if !error.is_retryable() || retries >= self.max_retries {
            return Err(error);
        }
        let context = &self.reporter.context;
        // With no clock, the wait would never end.
        if !crate::call_state::has_clock(context) {
            return Err(error);
        }
        let (least, jitter) = match error.retry_after() {
            Some(asked) if asked > LONGEST_RETRY_AFTER => (LONGEST_RETRY_AFTER, Duration::ZERO),
            // Callers that were given the same wait must not all come back in the same instant.
            Some(asked) => (asked, (asked / 4).min(LONGEST_ADDED_WAIT)),
            None => {
                let half = (FIRST_BACKOFF * (1 << retries.min(16))).min(LONGEST_BACKOFF) / 2;
                (half, half)
            }
        };
        let remaining = context.deadline().map_or(Duration::MAX, Deadline::remaining);
        // Failing now keeps the real cause, and leaves time for a fallback.
        if remaining <= least {
            return Err(error);
        }
        let jitter = jitter.min((remaining - least) / 2).as_millis() as u64;
        let delay = least + Duration::from_millis(context.random() % (jitter + 1));
        self.reporter.emit(|| EventKind::Retry {
            attempt: retries + 1,
            delay_ms: delay.as_millis() as u64,
            error: error.to_string(),
        });
        Ok(delay)
    }
}

/// The error for a request to compact that no middleware has answered. No model may be asked instead.
pub(crate) fn cannot_compact() -> ModelError {
    let message = "the agent cannot compact: give it Summarize or a Window";
    ModelError::new(ModelErrorKind::InvalidRequest, message).without_fallback()
}

impl fmt::Debug for NextModel<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("NextModel").field("model", &self.model.name()).finish_non_exhaustive()
    }
}
