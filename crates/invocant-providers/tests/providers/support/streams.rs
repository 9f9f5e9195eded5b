//! Well-formed replies of the three protocols that stream small JSON events, and the events that they are made of.

use serde_json::{Value, json};

use super::Protocol;

/// A protocol that streams text and arguments in pieces, as server-sent events. Gemini sends each
/// call whole and Converse has binary frames, so their tests write their own events.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Sse {
    Chat,
    Responses,
    Messages,
}

pub(crate) const SSE: [Sse; 3] = [Sse::Chat, Sse::Responses, Sse::Messages];

impl From<Sse> for Protocol {
    fn from(protocol: Sse) -> Self {
        match protocol {
            Sse::Chat => Self::Chat,
            Sse::Responses => Self::Responses,
            Sse::Messages => Self::Messages,
        }
    }
}

/// An event stream. A string stands for itself, as `"[DONE]"` does.
pub(crate) fn sse(events: impl IntoIterator<Item = Value>) -> String {
    let event = |event: Value| match (event.as_str(), event["type"].as_str()) {
        (Some(text), _) => format!("data: {text}\n\n"),
        (_, Some(name)) => format!("event: {name}\ndata: {event}\n\n"),
        _ => format!("data: {event}\n\n"),
    };
    events.into_iter().map(event).collect()
}

pub(crate) fn delta(delta: Value) -> Value {
    json!({"choices": [{"index": 0, "delta": delta, "finish_reason": null}]})
}

pub(crate) fn finish(reason: &str) -> Value {
    json!({"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]})
}

pub(crate) fn block(index: usize, block: Value) -> Value {
    json!({"type": "content_block_start", "index": index, "content_block": block})
}

pub(crate) fn block_delta(index: usize, delta: Value) -> Value {
    json!({"type": "content_block_delta", "index": index, "delta": delta})
}

/// A piece of the answer.
pub(crate) fn text(protocol: Sse, text: &str) -> Value {
    match protocol {
        Sse::Chat => delta(json!({"content": text})),
        Sse::Responses => {
            json!({"type": "response.output_text.delta", "output_index": 0, "delta": text})
        }
        Sse::Messages => block_delta(0, json!({"type": "text_delta", "text": text})),
    }
}

/// The start of a call to `f`.
pub(crate) fn call(protocol: Sse, index: usize, id: &str) -> Value {
    match protocol {
        Sse::Chat => {
            delta(json!({"tool_calls": [{"index": index, "id": id, "function": {"name": "f"}}]}))
        }
        Sse::Responses => json!({"type": "response.output_item.added", "output_index": index,
            "item": {"type": "function_call", "call_id": id, "name": "f", "arguments": ""}}),
        Sse::Messages => {
            block(index, json!({"type": "tool_use", "id": id, "name": "f", "input": {}}))
        }
    }
}

pub(crate) fn arguments(protocol: Sse, index: usize, piece: &str) -> Value {
    match protocol {
        Sse::Chat => {
            delta(json!({"tool_calls": [{"index": index, "function": {"arguments": piece}}]}))
        }
        Sse::Responses => {
            json!({"type": "response.function_call_arguments.delta", "output_index": index, "delta": piece})
        }
        Sse::Messages => {
            block_delta(index, json!({"type": "input_json_delta", "partial_json": piece}))
        }
    }
}

/// The finish reason, and then the end marker if that is another event.
pub(crate) fn end(protocol: Sse) -> Vec<Value> {
    match protocol {
        Sse::Chat => vec![finish("stop"), json!("[DONE]")],
        Sse::Responses => vec![
            json!({"type": "response.completed", "response": {"status": "completed", "output": []}}),
        ],
        Sse::Messages => stop("end_turn"),
    }
}

pub(crate) fn stop(reason: &str) -> Vec<Value> {
    vec![
        json!({"type": "message_delta", "delta": {"stop_reason": reason}}),
        json!({"type": "message_stop"}),
    ]
}

pub(crate) fn complete(protocol: Sse, events: impl IntoIterator<Item = Value>) -> String {
    sse(events.into_iter().chain(end(protocol)))
}

pub(crate) fn answer(protocol: Sse, answer: &str) -> String {
    complete(protocol, [text(protocol, answer)])
}

pub(crate) fn whole_answer(protocol: Sse, text: &str) -> String {
    match protocol {
        Sse::Chat => json!({"choices": [{"message": {"content": text}, "finish_reason": "stop"}]}),
        Sse::Responses => json!({"output": [{"type": "message", "content": [{"type": "output_text", "text": text}]}]}),
        Sse::Messages => json!({"content": [{"type": "text", "text": text}], "stop_reason": "end_turn"}),
    }
    .to_string()
}
