//! Spans, named and attributed by OpenTelemetry's conventions for generative AI.

use std::time::Duration;

use invocant_context::{InvokeContext, Metrics};
use serde_json::{Value, json};
use tracing::field::{Empty, display};
use tracing::{Span, info_span};

use crate::call_state::traces_contents;
use crate::error::{ModelError, ToolError};
use crate::message::{Content, Finish, Message, Reply, ToolCall, Usage};
use crate::model::{Model, ModelRequest, ReasoningEffort};

fn conversation_id(context: &InvokeContext) -> Option<&str> {
    Some(context.session_id()).filter(|id| *id != "unknown")
}

pub(crate) fn call_span(
    parent: &Span,
    agent: &str,
    model: &dyn Model,
    context: &InvokeContext,
) -> Span {
    info_span!(
        target: "invocant",
        parent: parent,
        "invoke_agent",
        otel.name = %format_args!("invoke_agent {agent}"),
        otel.status_code = Empty,
        gen_ai.operation.name = "invoke_agent",
        gen_ai.agent.name = agent,
        gen_ai.provider.name = model.provider(),
        gen_ai.request.model = model.name(),
        gen_ai.conversation.id = conversation_id(context),
        gen_ai.usage.input_tokens = Empty,
        gen_ai.usage.output_tokens = Empty,
        gen_ai.usage.cache_read.input_tokens = Empty,
        gen_ai.usage.cache_write.input_tokens = Empty,
        gen_ai.usage.reasoning.output_tokens = Empty,
        invocant.usage.estimated_tokens = Empty,
        invocant.usage.cost = Empty,
        invocant.call.id = context.call_id().map(display),
        error.type = Empty,
    )
}

pub(crate) fn model_span(
    model: &dyn Model,
    request: &ModelRequest<'_>,
    context: &InvokeContext,
) -> Span {
    let settings = request.settings;
    let stops = Some(settings.stop_sequences()).filter(|stops| !stops.is_empty());
    let span = info_span!(
        target: "invocant",
        "chat",
        otel.name = %format_args!("chat {}", model.name()),
        otel.kind = "client",
        otel.status_code = Empty,
        gen_ai.operation.name = "chat",
        gen_ai.provider.name = model.provider(),
        gen_ai.request.model = model.name(),
        gen_ai.conversation.id = conversation_id(context),
        server.address = model.server_address().map(|(host, _)| host),
        server.port = model.server_address().map(|(_, port)| i64::from(port)),
        gen_ai.request.stream = model.streams().then_some(true),
        gen_ai.request.temperature = settings.temperature(),
        gen_ai.request.top_p = settings.top_p(),
        gen_ai.request.max_tokens = settings.max_output_tokens().map(i64::from),
        gen_ai.request.stop_sequences = stops.map(|stops| display(json!(stops))),
        gen_ai.request.reasoning.level = settings.reasoning().map(ReasoningEffort::as_str),
        gen_ai.output.type = request.output_schema().map(|_| "json"),
        gen_ai.response.id = Empty,
        gen_ai.response.model = Empty,
        gen_ai.response.finish_reasons = Empty,
        gen_ai.response.time_to_first_chunk = Empty,
        gen_ai.usage.input_tokens = Empty,
        gen_ai.usage.output_tokens = Empty,
        gen_ai.usage.cache_read.input_tokens = Empty,
        gen_ai.usage.cache_write.input_tokens = Empty,
        gen_ai.usage.reasoning.output_tokens = Empty,
        invocant.usage.estimated_tokens = Empty,
        invocant.usage.cost = Empty,
        gen_ai.system_instructions = Empty,
        gen_ai.input.messages = Empty,
        gen_ai.output.messages = Empty,
        error.type = Empty,
    );
    if !span.is_disabled() && traces_contents(context) {
        let instructions = json!([{ "type": "text", "content": request.system_prompt() }]);
        let messages = Value::from_iter(request.messages().iter().map(message));
        span.record("gen_ai.system_instructions", display(instructions));
        span.record("gen_ai.input.messages", display(messages));
    }
    span
}

pub(crate) fn record_reply(
    span: &Span,
    result: &Result<Reply, ModelError>,
    context: &InvokeContext,
) {
    if span.is_disabled() {
        return;
    }
    let reply = match result {
        Ok(reply) => reply,
        Err(error) => return record_error(span, &format!("{:?}", error.kind())),
    };
    span.record("gen_ai.response.id", reply.response_id());
    span.record("gen_ai.response.model", reply.model());
    // The conventions ask for a list, and `tracing` has no such value, so it goes as JSON text.
    span.record("gen_ai.response.finish_reasons", display(json!([finish_reason(reply)])));
    if traces_contents(context) {
        let mut output = message(&reply.clone().into());
        output["finish_reason"] = json!(finish_reason(reply));
        span.record("gen_ai.output.messages", display(json!([output])));
    }
}

/// The conventions' word for it, where they have one.
fn finish_reason(reply: &Reply) -> &str {
    match reply.finish() {
        Finish::ToolCalls => "tool_call",
        Finish::Refused => "content_filter",
        finish => finish.as_str(),
    }
}

pub(crate) fn record_first_chunk(span: &Span, waited: Option<Duration>) {
    if let Some(waited) = waited {
        span.record("gen_ai.response.time_to_first_chunk", waited.as_secs_f64());
    }
}

pub(crate) fn record_usage(span: &Span, usage: Usage, estimated: u64, cost: Option<u64>) {
    if span.is_disabled() {
        return;
    }
    record_tokens(span, usage.input_tokens(), usage.output_tokens());
    span.record("gen_ai.usage.cache_read.input_tokens", signed(usage.cached_tokens()));
    span.record("gen_ai.usage.cache_write.input_tokens", unless_zero(usage.cache_write_tokens()));
    span.record("gen_ai.usage.reasoning.output_tokens", unless_zero(usage.reasoning_tokens()));
    span.record("invocant.usage.estimated_tokens", unless_zero(estimated));
    span.record("invocant.usage.cost", cost.map(signed));
}

/// Puts what a call and its children have used on the call's span.
pub(crate) fn record_metrics(span: &Span, used: &Metrics) {
    record_tokens(span, used.input_tokens(), used.output_tokens());
    span.record("gen_ai.usage.cache_read.input_tokens", signed(used.cached_tokens()));
    span.record("gen_ai.usage.cache_write.input_tokens", unless_zero(used.cache_write_tokens()));
    span.record("gen_ai.usage.reasoning.output_tokens", unless_zero(used.reasoning_tokens()));
    span.record("invocant.usage.estimated_tokens", unless_zero(used.estimated_tokens()));
    span.record("invocant.usage.cost", unless_zero(used.cost()));
}

pub(crate) fn tool_span(agent: &str, call: &ToolCall, context: &InvokeContext) -> Span {
    info_span!(
        target: "invocant",
        "execute_tool",
        otel.name = %format_args!("execute_tool {}", call.name()),
        otel.status_code = Empty,
        gen_ai.operation.name = "execute_tool",
        gen_ai.agent.name = agent,
        gen_ai.conversation.id = conversation_id(context),
        gen_ai.tool.name = call.name(),
        gen_ai.tool.type = "function",
        gen_ai.tool.call.id = call.id(),
        gen_ai.tool.call.arguments = traces_contents(context).then(|| call.arguments()),
        gen_ai.tool.call.result = Empty,
        error.type = Empty,
    )
}

pub(crate) fn record_tool(
    span: &Span,
    result: &Result<Content, ToolError>,
    context: &InvokeContext,
) {
    match result {
        Ok(content) if traces_contents(context) => {
            span.record("gen_ai.tool.call.result", content.text());
        }
        Ok(_) => {}
        Err(_) => record_error(span, "ToolError"),
    }
}

/// OpenTelemetry has no unsigned attributes, so a `u64` would be exported as a string.
fn signed(count: u64) -> i64 {
    count.try_into().unwrap_or(i64::MAX)
}

fn unless_zero(count: u64) -> Option<i64> {
    (count > 0).then(|| signed(count))
}

fn record_tokens(span: &Span, input: u64, output: u64) {
    span.record("gen_ai.usage.input_tokens", signed(input));
    span.record("gen_ai.usage.output_tokens", signed(output));
}

/// Only the kind: an error's message can quote the conversation.
pub(crate) fn record_error(span: &Span, kind: &str) {
    span.record("error.type", kind);
    span.record("otel.status_code", "error");
}

fn message(message: &Message) -> Value {
    let text = message.text();
    let role = match message {
        Message::User { .. } => "user",
        Message::Assistant { .. } => "assistant",
        Message::Tool { result } => {
            let part = json!({ "type": "tool_call_response", "id": result.id(), "response": text });
            return json!({ "role": "tool", "parts": [part] });
        }
    };
    let text = (!text.is_empty()).then(|| json!({ "type": "text", "content": text }));
    let calls = message.tool_calls().iter().map(|call| {
        json!({ "type": "tool_call", "id": call.id(), "name": call.name(), "arguments": call.arguments() })
    });
    json!({ "role": role, "parts": Value::from_iter(text.into_iter().chain(calls)) })
}
