//! One try at a request to a model.

use std::future::poll_fn;

use super::billing::{self, Bill};
use super::carry_over::CarryOver;
use super::gate::{Attempt, Pass};
use super::progress::Progress;
use super::{no_answer, stand_in};
use crate::accounts::Reserved;
use crate::error::ModelError;
use crate::message::{Finish, Reply};
use crate::model::{Model, ModelRequest, Output, OutputSink};
use crate::reporter::Reporter;
use crate::telemetry::Timing;
use crate::trace;

/// Sends an attempt that has passed its gates, inside its span, and bills it.
pub(super) async fn send(
    attempt: &Attempt<'_>,
    passes: Vec<Pass<'_>>,
    reserved: Option<&Reserved<'_>>,
    reporter: &Reporter,
    carry_over: &CarryOver,
) -> Result<Reply, ModelError> {
    // A request is large and a call waits here, so this borrows the request where it can.
    let &Attempt { model, ref request, context } = attempt;
    let price = billing::count_request(*attempt)?;
    request.write(Output::Restart);
    let span = trace::model_span(model, request, context);
    let timing =
        Timing::of_request(context, || (model.provider(), model.name(), model.server_address()));
    let progress =
        Progress::new(request, reporter, carry_over, !span.is_disabled() || timing.is_on());
    let mut bill = Bill {
        attempt,
        price,
        reserved,
        progress: &progress,
        span: &span,
        timing,
        passes: Some(passes),
    };

    let mut request = request.with_sink(&progress);
    report_unsupported(model, &request);
    let plain_messages = match model.supports_attachments() {
        true => None,
        false => stand_in::messages_without_attachments(&request),
    };
    request.messages = plain_messages.as_deref().unwrap_or(request.messages);
    let result = {
        let mut reply = span.in_scope(|| model.reply(request));
        poll_fn(|cx| span.in_scope(|| reply.as_mut().poll(cx))).await
    };

    trace::record_reply(&span, &result, context);
    // The listener also hears of the provider's tools that the model did not stream.
    let provider_tool_calls = result.as_ref().map_or(&[][..], Reply::provider_tool_calls);
    for call in provider_tool_calls.iter().skip(progress.seen().provider_tool_calls) {
        progress.write(Output::ProviderToolCall(call));
    }
    bill.settle(Some(&result));
    // This comes after the bill, since a reply that is of no use has been paid for too.
    let reply = result.inspect_err(|error| bill.finish_timing(Some(error)))?;
    let checked = no_answer::check(&reply, &request);
    // A middleware's own request has no sink, and half a summary is as useless as no answer.
    let is_useless =
        checked.is_err() || attempt.request.sink.is_none() && reply.finish() == &Finish::Length;
    let too_little = reserved.filter(|_| is_useless).and_then(Reserved::too_little);
    let checked = too_little.map_or(checked, Err).map(|()| reply);
    bill.finish_timing(checked.as_ref().err());
    if checked.is_err() {
        trace::record_reply(&span, &checked, context);
    }
    checked
}

fn report_unsupported(model: &dyn Model, request: &ModelRequest<'_>) {
    if !model.supports_settings() {
        for name in request.settings.names() {
            request.report_left_out(name, "the model takes no settings");
        }
    }
    if !model.supports_provider_tools() {
        for tool in request.provider_tools {
            request.report_left_out(tool.name(), "the model has no tools of its own");
        }
    }
}
