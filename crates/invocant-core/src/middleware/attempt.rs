//! One request to a model: its span, and what it adds to the metrics however it ends.

use std::future::poll_fn;

use tracing::Span;

use crate::context::Reporter;
use crate::error::ModelError;
use crate::message::{Reply, Usage};
use crate::metrics::Count;
use crate::model::{Model, ModelRequest, Progress, estimate, stand_in};
use crate::trace;

/// Counts what is known of the request when it is dropped, so also when the call is cancelled.
pub(super) struct Attempt<'a> {
    request: &'a ModelRequest<'a>,
    reporter: &'a Reporter,
    progress: Progress<'a>,
    span: Span,
    is_counted: bool,
}

impl<'a> Attempt<'a> {
    pub(super) fn new(
        model: &dyn Model,
        request: &'a ModelRequest<'a>,
        reporter: &'a Reporter,
    ) -> Self {
        let span = trace::model_span(model, request, &reporter.context);
        Self { request, reporter, progress: Progress::new(reporter), span, is_counted: false }
    }

    pub(super) async fn send(&mut self, model: &dyn Model) -> Result<Reply, ModelError> {
        let result = {
            let plain_messages;
            let mut reply = {
                let mut request = ModelRequest { progress: Some(&self.progress), ..*self.request };
                plain_messages = match model.supports_attachments() {
                    true => None,
                    false => stand_in::messages_without_attachments(&request),
                };
                request.messages = plain_messages.as_deref().unwrap_or(request.messages);
                self.span.in_scope(|| model.reply(request))
            };
            poll_fn(|cx| self.span.in_scope(|| reply.as_mut().poll(cx))).await
        };
        trace::record_reply(&self.span, &result, &self.reporter.context);
        if let Ok(reply) = &result {
            self.report_the_rest(reply);
        }
        self.count(result.as_ref().ok());
        result
    }

    /// Sends the events that the model owes and did not send itself.
    fn report_the_rest(&self, reply: &Reply) {
        let seen = *self.progress.seen();
        if !seen.has_read_settings {
            for name in self.request.settings.names() {
                self.progress.left_out(name, "the model does not read ModelRequest::settings");
            }
        }
        if !seen.has_read_provider_tools {
            for tool in self.request.provider_tools {
                self.progress.left_out(tool.name(), "the model has no tools of its own");
            }
        }
        for call in reply.provider_tool_calls().iter().skip(seen.provider_tool_calls) {
            self.request.announce(call);
        }
    }

    fn count(&mut self, reply: Option<&Reply>) {
        self.is_counted = true;
        let Some((usage, estimated)) = self.usage(reply) else { return };
        let meter = &self.reporter.context.parts().meter;
        meter.add_usage(usage);
        meter.add(Count::EstimatedTokens, estimated);
        trace::record_usage(&self.span, usage);
    }

    /// The tokens used, and how many of them are estimated. There are none for an attempt that the
    /// server never took up.
    fn usage(&self, reply: Option<&Reply>) -> Option<(Usage, u64)> {
        let seen = *self.progress.seen();
        let output = match reply {
            Some(reply) => return Some((reply.usage().or(seen.usage)?, 0)),
            None if seen.usage.is_none() && seen.output_bytes == 0 => return None,
            None => estimate::of_bytes(seen.output_bytes),
        };
        let known = seen.usage.unwrap_or_default();
        let more_input =
            if known.input_tokens() == 0 { estimate::of_request(self.request) } else { 0 };
        let more_output = output.saturating_sub(known.output_tokens());
        Some((known.plus(more_input, more_output), more_input + more_output))
    }
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        if !self.is_counted {
            self.count(None);
        }
    }
}
