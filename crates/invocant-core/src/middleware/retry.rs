//! The end of a model's middleware chain: a request with its retries.

use std::time::Duration;

use invocant_context::Deadline;

use super::carry_over::CarryOver;
use super::gate::{self, Attempt, Gates};
use super::{attempt, charged};
use crate::accounts::Tab;
use crate::call_state::has_clock;
use crate::error::{ModelError, ModelErrorKind};
use crate::event::EventKind;
use crate::message::Reply;
use crate::model::{Model, ModelRequest, Purpose, estimate, limits_in};
use crate::reporter::Reporter;

const FIRST_BACKOFF: Duration = Duration::from_millis(500);
const LONGEST_BACKOFF: Duration = Duration::from_secs(8);
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(60);
const LONGEST_ADDED_WAIT: Duration = Duration::from_millis(900);

/// Asks a model until it replies, or another attempt would not help.
pub(super) struct Retrying<'a> {
    pub(super) model: &'a dyn Model,
    pub(super) max_retries: u32,
    /// Whether the model stands in for one that failed with something other than an overflow.
    pub(super) stands_in: bool,
    pub(super) reporter: &'a Reporter,
    pub(super) gates: Option<&'a Gates<'a>>,
}

impl<'a> Retrying<'a> {
    #[expect(clippy::manual_async_fn, reason = "an async fn would keep two copies of the request")]
    pub(super) fn ask(
        self,
        mut request: ModelRequest<'a>,
    ) -> impl Future<Output = Result<Reply, ModelError>> {
        async move {
            if request.purpose == Purpose::Compact {
                return Err(cannot_compact());
            }
            request.settings.check()?;
            let context = &self.reporter.context;
            let (mut carry_over, mut retries) = (CarryOver::default(), 0);
            loop {
                let attempt = Attempt {
                    request: ModelRequest { resend_notes: carry_over.resend_notes(), ..request },
                    model: self.model,
                    context,
                };
                let passes = gate::enter_all(self.gates, attempt).await?;
                let (reporter, notes) = (self.reporter, &carry_over);
                let sent = match Tab::of(context) {
                    Some(tab) => {
                        Box::pin(charged::send(tab, attempt, passes, reporter, notes)).await
                    }
                    None => attempt::send(&attempt, passes, None, reporter, notes).await,
                };
                let mut error = match sent {
                    Ok(reply) => {
                        self.note_context(&request, &reply);
                        return Ok(reply);
                    }
                    Err(error) if self.stands_in => {
                        error.at_fallback(limits_in(context, self.model))
                    }
                    Err(error) => error,
                };
                request.retries += 1;
                if !carry_over.grant_resend(&mut error) {
                    let delay = self.plan_retry(error, retries)?;
                    retries += 1;
                    context.sleep(delay).await;
                }
            }
        }
    }

    fn note_context(&self, request: &ModelRequest<'_>, reply: &Reply) {
        // A middleware's own request has no sink, and says nothing of the conversation.
        if request.sink.is_some() {
            self.reporter.note_context(|| {
                let window = limits_in(&self.reporter.context, self.model).context_window();
                (estimate::of_context(|| request.estimated_tokens(), reply), window)
            });
        }
    }

    /// The wait before the next attempt, or the error if there is to be none.
    fn plan_retry(&self, error: ModelError, retries: u32) -> Result<Duration, ModelError> {
        if !error.is_retryable() || retries >= self.max_retries {
            return Err(error);
        }
        let context = &self.reporter.context;
        // With no clock, the wait would never end.
        if !has_clock(context) {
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
