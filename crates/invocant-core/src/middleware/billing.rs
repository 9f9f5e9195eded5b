//! What one attempt adds to the metrics, however it ends.

use invocant_context::Metric;
use tracing::Span;

use super::gate::{Attempt, Pass};
use super::progress::Progress;
use crate::call_state::prices;
use crate::error::{ModelError, ModelErrorKind};
use crate::message::{Reply, Usage};
use crate::model::estimate;
use crate::price::Price;
use crate::trace;

/// Counts the attempt as a request, unless a budget has no room for it. Gives the model's price.
pub(super) fn reserve(attempt: Attempt<'_>) -> Result<Option<&Price>, ModelError> {
    let Attempt { model, context, .. } = attempt;
    let (meter, prices) = (context.meter(), prices(context));
    let price = prices.and_then(|prices| prices.find(model.provider(), model.name()));
    if price.is_none() && meter.limits_cost() {
        let message = format!(
            "the budget limits the cost, and the model {:?} has no price: add one to the \
             runtime's prices",
            model.name()
        );
        return Err(ModelError::new(ModelErrorKind::Budget, message));
    }
    meter
        .reserve_request()
        .map_err(|spent| ModelError::new(ModelErrorKind::Budget, spent.to_string()))?;
    meter.add(Metric::UnpricedCalls, u64::from(prices.is_some() && price.is_none()));
    Ok(price)
}

/// Settles itself with what is known when it is dropped, so also when the call is cancelled.
pub(super) struct Bill<'a> {
    pub(super) attempt: Attempt<'a>,
    pub(super) price: Option<&'a Price>,
    pub(super) progress: &'a Progress<'a>,
    pub(super) span: &'a Span,
    /// The gates' passes, until the bill is settled.
    pub(super) passes: Option<Vec<Pass<'a>>>,
}

impl Bill<'_> {
    pub(super) fn settle(&mut self, reply: Option<&Reply>) {
        let Some(passes) = self.passes.take() else { return };
        let usage = self.usage(reply);
        trace::record_first_chunk(self.span, self.progress.seen().first_output_after);
        if let Some((usage, estimated)) = usage {
            let (cost, meter) = (self.cost(usage, reply), self.attempt.context.meter());
            meter.add(Metric::InputTokens, usage.input_tokens());
            meter.add(Metric::OutputTokens, usage.output_tokens());
            meter.add(Metric::CachedTokens, usage.cached_tokens());
            meter.add(Metric::CacheWriteTokens, usage.cache_write_tokens());
            meter.add(Metric::ReasoningTokens, usage.reasoning_tokens());
            meter.add(Metric::EstimatedTokens, estimated);
            meter.add(Metric::Cost, cost.unwrap_or(0));
            trace::record_usage(self.span, usage, estimated, cost);
        }
        let guess =
            |reply| Usage::new(self.attempt.request.estimated_tokens(), estimate::of_reply(reply));
        for pass in passes {
            pass.settle(
                usage.map(|(usage, _)| usage).or_else(|| reply.map(guess)).unwrap_or_default(),
            );
        }
    }

    /// The tokens used, and how many of them are estimated. There are none for an attempt that the
    /// server never took up.
    fn usage(&self, reply: Option<&Reply>) -> Option<(Usage, u64)> {
        if let Some(usage) = reply.and_then(Reply::usage) {
            return Some((usage, 0));
        }
        let (seen, meter) = (self.progress.seen(), self.attempt.context.meter());
        let output = match reply {
            // Neither a bill nor a budget may read zero just because a server keeps no count.
            Some(reply) if self.price.is_some() || meter.limits_tokens() => {
                estimate::of_reply(reply)
            }
            Some(_) => return None,
            None if seen.usage.is_none() && seen.output_bytes == 0 => return None,
            None => estimate::of_bytes(seen.output_bytes),
        };
        let known = seen.usage.unwrap_or_default();
        let more_input =
            if known.input_tokens() == 0 { self.attempt.request.estimated_tokens() } else { 0 };
        let more_output = output.saturating_sub(known.output_tokens());
        Some((known.plus(more_input, more_output), more_input + more_output))
    }

    fn cost(&self, usage: Usage, reply: Option<&Reply>) -> Option<u64> {
        let (asked, prices) = (self.price?, prices(self.attempt.context)?);
        let served =
            reply.and_then(|reply| prices.find(self.attempt.model.provider(), reply.model()?));
        Some(served.unwrap_or(asked).of(usage, self.progress.seen().web_searches))
    }
}

impl Drop for Bill<'_> {
    fn drop(&mut self) {
        self.settle(None);
    }
}
