//! What one attempt adds to the metrics, however it ends.

use invocant_context::{Metric, Metrics};
use tracing::Span;

use super::gate::{Attempt, Pass};
use super::progress::Progress;
use crate::accounts::Reserved;
use crate::call_state::prices;
use crate::error::{ModelError, ModelErrorKind};
use crate::message::{Reply, Usage};
use crate::model::estimate;
use crate::price::Price;
use crate::telemetry::Timing;
use crate::trace;

/// The model's price, which it must have if an account `limits_cost` or the call's budget does.
pub(super) fn price(attempt: Attempt<'_>, limits_cost: bool) -> Result<Option<&Price>, ModelError> {
    let Attempt { model, context, .. } = attempt;
    let price = prices(context).and_then(|prices| prices.find(model.provider(), model.name()));
    if price.is_none() && (limits_cost || context.meter().limits_cost()) {
        let message = format!(
            "the budget limits the cost, and the model {:?} has no price: add one to the \
             runtime's prices",
            model.name()
        );
        return Err(ModelError::new(ModelErrorKind::Budget, message));
    }
    Ok(price)
}

/// Counts the attempt as a request, unless a budget has no room for it. Gives the model's price.
pub(super) fn count_request(attempt: Attempt<'_>) -> Result<Option<&Price>, ModelError> {
    let (meter, price) = (attempt.context.meter(), price(attempt, false)?);
    meter
        .reserve_request()
        .map_err(|spent| ModelError::new(ModelErrorKind::Budget, spent.to_string()))?;
    meter.add(Metric::UnpricedCalls, unpriced_calls(attempt, price));
    Ok(price)
}

fn unpriced_calls(attempt: Attempt<'_>, price: Option<&Price>) -> u64 {
    u64::from(prices(attempt.context).is_some() && price.is_none())
}

fn counts(usage: Usage, estimated: u64, cost: Option<u64>) -> [(Metric, u64); 7] {
    [
        (Metric::InputTokens, usage.input_tokens()),
        (Metric::OutputTokens, usage.output_tokens()),
        (Metric::CachedTokens, usage.cached_tokens()),
        (Metric::CacheWriteTokens, usage.cache_write_tokens()),
        (Metric::ReasoningTokens, usage.reasoning_tokens()),
        (Metric::EstimatedTokens, estimated),
        (Metric::Cost, cost.unwrap_or(0)),
    ]
}

/// Settles itself with what is known when it is dropped, so also when the call is cancelled.
pub(super) struct Bill<'a> {
    pub(super) attempt: &'a Attempt<'a>,
    pub(super) price: Option<&'a Price>,
    pub(super) reserved: Option<&'a Reserved<'a>>,
    pub(super) progress: &'a Progress<'a>,
    pub(super) span: &'a Span,
    pub(super) timing: Timing,
    /// The gates' passes, until the bill is settled.
    pub(super) passes: Option<Vec<Pass<'a>>>,
}

impl Bill<'_> {
    /// There is no `result` if the attempt was stopped.
    pub(super) fn settle(&mut self, result: Option<&Result<Reply, ModelError>>) {
        let Some(passes) = self.passes.take() else { return };
        let reply = result.and_then(|result| result.as_ref().ok());
        let usage = self.usage(reply);
        trace::record_first_chunk(self.span, self.progress.seen().first_output_after);
        if self.timing.is_on() {
            self.record_metrics(reply);
        }
        if let Some((usage, estimated)) = usage {
            let (cost, meter) = (self.cost(usage, reply), self.attempt.context.meter());
            counts(usage, estimated, cost).into_iter().for_each(|(of, count)| meter.add(of, count));
            trace::record_usage(self.span, usage, estimated, cost);
        }
        if let Some(reserved) = self.reserved {
            reserved.settle(self.charge(usage.or_else(|| self.unheard(result)), reply));
        }
        let guess =
            |reply| Usage::new(self.attempt.request.estimated_tokens(), estimate::of_reply(reply));
        for pass in passes {
            pass.settle(
                usage.map(|(usage, _)| usage).or_else(|| reply.map(guess)).unwrap_or_default(),
            );
        }
    }

    /// What the accounts are charged.
    fn charge(&self, usage: Option<(Usage, u64)>, reply: Option<&Reply>) -> Metrics {
        let request = Metrics::default()
            .with(Metric::LlmCalls, 1)
            .with(Metric::UnpricedCalls, unpriced_calls(*self.attempt, self.price));
        let counts =
            usage.map(|(usage, estimated)| counts(usage, estimated, self.cost(usage, reply)));
        counts.into_iter().flatten().fold(request, |charge, (of, count)| charge.with(of, count))
    }

    /// The input of an attempt that ended with no word from the server, which may bill it all the same.
    /// Without a stream, the server may also have written its whole reply.
    /// If accounts left that out, a user who stops each request early could spend without end.
    fn unheard(&self, result: Option<&Result<Reply, ModelError>>) -> Option<(Usage, u64)> {
        use ModelErrorKind::{CutOff, Timeout};
        let is_unheard = |error: &ModelError| {
            matches!(error.kind(), Timeout | CutOff) && error.status().is_none()
        };
        let input = result.is_none_or(|result| result.as_ref().is_err_and(is_unheard));
        let input = input.then(|| self.attempt.request.estimated_tokens())?;
        let unseen = self.reserved.filter(|_| !self.attempt.model.streams());
        let output = unseen.map_or(0, |reserved| reserved.output.into());
        Some((Usage::new(input, output), input + output))
    }

    /// The conventions ask for no tokens rather than a guess, so only the provider's count is used.
    fn record_metrics(&mut self, reply: Option<&Reply>) {
        let (seen, Attempt { model, context, .. }) = (self.progress.seen(), *self.attempt);
        let usage =
            reply.and_then(Reply::usage).or(seen.usage.filter(|it| *it != Usage::default()));
        let tokens = usage.map(|usage| (usage.input_tokens(), usage.output_tokens()));
        let first_chunk = seen.first_output_after.filter(|_| model.streams());
        self.timing.record_reply(context, reply.and_then(Reply::model), tokens, first_chunk);
    }

    pub(super) fn finish_timing(&mut self, error: Option<&ModelError>) {
        self.timing.finish(self.attempt.context, || error.map(|it| format!("{:?}", it.kind())));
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
            Some(reply)
                if self.price.is_some() || self.reserved.is_some() || meter.limits_tokens() =>
            {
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
        self.timing.finish(self.attempt.context, || Some("Cancelled".to_owned()));
    }
}
