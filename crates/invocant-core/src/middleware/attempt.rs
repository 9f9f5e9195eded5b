//! One request to a model: its span, and what it adds to the metrics however it ends.

use std::future::poll_fn;

use tracing::Span;

use super::gate::Pass;
use crate::error::ModelError;
use crate::message::{Reply, Usage};
use crate::model::{Attempts, Model, ModelRequest, Progress, estimate, no_answer, stand_in};
use crate::price::Price;
use crate::reporter::Reporter;
use crate::trace;
use invocant_context::Metric;

/// Counts what is known of the request when it is dropped, so also when the call is cancelled.
pub(super) struct Attempt<'a> {
    model: &'a dyn Model,
    request: &'a ModelRequest<'a>,
    reporter: &'a Reporter,
    price: Option<&'a Price>,
    pass: Option<Box<Pass<'a>>>,
    progress: Progress<'a>,
    span: Span,
    is_counted: bool,
}

impl<'a> Attempt<'a> {
    /// Counts the request, unless a budget has no room for it.
    pub(super) fn begin(
        model: &'a dyn Model,
        request: &'a ModelRequest<'a>,
        reporter: &'a Reporter,
        attempts: &'a Attempts,
        pass: Option<Box<Pass<'a>>>,
    ) -> Result<Self, ModelError> {
        let context = &reporter.context;
        let (meter, prices) = (context.meter(), crate::call_state::prices(context));
        let price = prices.and_then(|prices| prices.find(model.provider(), model.name()));
        if price.is_none() && meter.limits_cost() {
            let message = format!(
                "the budget limits the cost, and the model {:?} has no price: add one to the \
                 runtime's prices",
                model.name()
            );
            return Err(ModelError::new(crate::error::ModelErrorKind::Budget, message));
        }
        let spent = |spent: invocant_context::BudgetSpent| {
            ModelError::new(crate::error::ModelErrorKind::Budget, spent.to_string())
        };
        meter.reserve_request().map_err(spent)?;
        meter.add(Metric::UnpricedCalls, u64::from(prices.is_some() && price.is_none()));
        if let Some(reporter) = request.reporter {
            reporter.discard();
            request.rewriting.inspect(|rewriting| rewriting.reset());
        }
        let span = trace::model_span(model, request, context);
        let progress = Progress::new(reporter, attempts, !span.is_disabled());
        Ok(Self { model, request, reporter, price, pass, progress, span, is_counted: false })
    }

    pub(super) async fn send(&mut self) -> Result<Reply, ModelError> {
        self.report_unsupported();
        let result = {
            let plain_messages;
            let mut reply = {
                let mut request = ModelRequest {
                    progress: Some(&self.progress),
                    resend_notes: self.progress.attempts.resend_notes(),
                    ..*self.request
                };
                plain_messages = match self.model.supports_attachments() {
                    true => None,
                    false => stand_in::messages_without_attachments(&request),
                };
                request.messages = plain_messages.as_deref().unwrap_or(request.messages);
                self.span.in_scope(|| self.model.reply(request))
            };
            poll_fn(|cx| self.span.in_scope(|| reply.as_mut().poll(cx))).await
        };
        trace::record_reply(&self.span, &result, &self.reporter.context);
        if let Ok(reply) = &result {
            self.report_the_rest(reply);
        }
        self.count(result.as_ref().ok());
        // This comes after the count, since a reply that is of no use has been paid for too.
        let reply = result?;
        let checked = no_answer::check(&reply, self.request).map(|()| reply);
        if checked.is_err() {
            trace::record_reply(&self.span, &checked, &self.reporter.context);
        }
        checked
    }

    fn report_unsupported(&self) {
        if !self.model.supports_settings() {
            for name in self.request.settings.names() {
                self.progress.left_out(name, "the model takes no settings");
            }
        }
        if !self.model.supports_provider_tools() {
            for tool in self.request.provider_tools {
                self.progress.left_out(tool.name(), "the model has no tools of its own");
            }
        }
    }

    /// Sends the events that the model owes and did not send itself.
    fn report_the_rest(&mut self, reply: &Reply) {
        let seen = self.progress.seen_at_end();
        for call in reply.provider_tool_calls().iter().skip(seen.provider_tool_calls) {
            self.progress.note_provider_tool_call(call);
            self.request.announce(call);
        }
    }

    fn count(&mut self, reply: Option<&Reply>) {
        self.is_counted = true;
        let usage = self.usage(reply);
        if let Some(pass) = &mut self.pass {
            let guess = |reply| estimate::of_request(self.request) + estimate::of_reply(reply);
            let known = usage.map(|(usage, _)| usage.input_tokens() + usage.output_tokens());
            pass.note_sent(known.or_else(|| reply.map(guess)).unwrap_or(0));
        }
        trace::record_first_chunk(&self.span, self.progress.seen_at_end().first_output_after);
        let Some((usage, estimated)) = usage else { return };
        let cost = self.cost(usage, reply);
        let meter = self.reporter.context.meter();
        meter.add(Metric::InputTokens, usage.input_tokens());
        meter.add(Metric::OutputTokens, usage.output_tokens());
        meter.add(Metric::CachedTokens, usage.cached_tokens());
        meter.add(Metric::CacheWriteTokens, usage.cache_write_tokens());
        meter.add(Metric::ReasoningTokens, usage.reasoning_tokens());
        meter.add(Metric::EstimatedTokens, estimated);
        meter.add(Metric::Cost, cost.unwrap_or(0));
        trace::record_usage(&self.span, usage, estimated, cost);
    }

    /// The tokens used, and how many of them are estimated. There are none for an attempt that the
    /// server never took up.
    fn usage(&self, reply: Option<&Reply>) -> Option<(Usage, u64)> {
        if let Some(usage) = reply.and_then(Reply::usage) {
            return Some((usage, 0));
        }
        let (seen, meter) = (*self.progress.seen(), self.reporter.context.meter());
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
            if known.input_tokens() == 0 { estimate::of_request(self.request) } else { 0 };
        let more_output = output.saturating_sub(known.output_tokens());
        Some((known.plus(more_input, more_output), more_input + more_output))
    }

    fn cost(&self, usage: Usage, reply: Option<&Reply>) -> Option<u64> {
        let (asked, prices) = (self.price?, crate::call_state::prices(&self.reporter.context)?);
        let served = reply.and_then(|reply| prices.find(self.model.provider(), reply.model()?));
        Some(served.unwrap_or(asked).of(usage, self.progress.seen().web_searches))
    }
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        if !self.is_counted {
            self.count(None);
        }
    }
}
