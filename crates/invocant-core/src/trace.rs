//! Spans, named and attributed by OpenTelemetry's conventions for generative AI.

use serde_json::{Value, json};
use tracing::field::{Empty, display};
use tracing::level_filters::LevelFilter;
use tracing::{Span, info_span};

use crate::context::InvokeContext;
use crate::error::{ModelError, ToolError};
use crate::message::{Content, Message, Reply, ToolCall, Usage};
use crate::model::{Model, ModelRequest};

/// `Span::current`, which is dear, only if a subscriber could have one.
#[inline]
pub(crate) fn current_span() -> Span {
    if LevelFilter::current() == LevelFilter::OFF { Span::none() } else { Span::current() }
}

#[inline]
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
        gen_ai.conversation.id = context.session().map(|session| &**session),
        gen_ai.usage.input_tokens = Empty,
        gen_ai.usage.output_tokens = Empty,
        invocant.call.id = context.call_id().map(display),
        error.type = Empty,
    )
}

#[inline]
pub(crate) fn model_span(
    model: &dyn Model,
    request: &ModelRequest<'_>,
    context: &InvokeContext,
) -> Span {
    let span = info_span!(
        target: "invocant",
        "chat",
        otel.name = %format_args!("chat {}", model.name()),
        otel.kind = "client",
        otel.status_code = Empty,
        gen_ai.operation.name = "chat",
        gen_ai.provider.name = model.provider(),
        gen_ai.request.model = model.name(),
        gen_ai.conversation.id = context.session().map(|session| &**session),
        gen_ai.output.type = request.output_schema().map(|_| "json"),
        gen_ai.response.finish_reasons = Empty,
        gen_ai.usage.input_tokens = Empty,
        gen_ai.usage.output_tokens = Empty,
        gen_ai.usage.cache_read.input_tokens = Empty,
        gen_ai.system_instructions = Empty,
        gen_ai.input.messages = Empty,
        gen_ai.output.messages = Empty,
        error.type = Empty,
    );
    if !span.is_disabled() && context.traces_contents() {
        let instructions = json!([{ "type": "text", "content": request.system_prompt() }]);
        let messages = Value::from_iter(request.messages().iter().map(message));
        span.record("gen_ai.system_instructions", display(instructions));
        span.record("gen_ai.input.messages", display(messages));
    }
    span
}

#[inline]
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
    span.record("gen_ai.response.finish_reasons", display(json!([reply.finish()])));
    if context.traces_contents() {
        let mut output = message(&reply.clone().into());
        output["finish_reason"] = json!(reply.finish());
        span.record("gen_ai.output.messages", display(json!([output])));
    }
}

pub(crate) fn record_usage(span: &Span, usage: Usage) {
    record_tokens(span, usage.input_tokens(), usage.output_tokens());
    span.record("gen_ai.usage.cache_read.input_tokens", usage.cached_tokens().cast_signed());
}

pub(crate) fn tool_span(call: &ToolCall, context: &InvokeContext) -> Span {
    info_span!(
        target: "invocant",
        "execute_tool",
        otel.name = %format_args!("execute_tool {}", call.name()),
        otel.status_code = Empty,
        gen_ai.operation.name = "execute_tool",
        gen_ai.tool.name = call.name(),
        gen_ai.tool.type = "function",
        gen_ai.tool.call.id = call.id(),
        gen_ai.tool.call.arguments = context.traces_contents().then(|| call.arguments()),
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
        Ok(content) if context.traces_contents() => {
            span.record("gen_ai.tool.call.result", content.text());
        }
        Ok(_) => {}
        Err(_) => record_error(span, "ToolError"),
    }
}

/// Signed, since OpenTelemetry has no unsigned attribute and would get a string.
pub(crate) fn record_tokens(span: &Span, input: u64, output: u64) {
    span.record("gen_ai.usage.input_tokens", input.cast_signed());
    span.record("gen_ai.usage.output_tokens", output.cast_signed());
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
