//! Well-formed replies of the three protocols that stream small JSON events, and the events that they are made of.

use serde_json::{Value, json};

use super::{Chat, Converse, Gemini, Messages, Protocol, Responses};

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
pub(crate) fn text(protocol: Protocol, text: &str) -> Value {
    match protocol {
        Chat => delta(json!({"content": text})),
        Responses => {
            json!({"type": "response.output_text.delta", "output_index": 0, "delta": text})
        }
        Messages => block_delta(0, json!({"type": "text_delta", "text": text})),
        Gemini | Converse => unimplemented!("their tests write their own events"),
    }
}

/// The start of a call to `f`.
pub(crate) fn call(protocol: Protocol, index: usize, id: &str) -> Value {
    match protocol {
        Chat => {
            delta(json!({"tool_calls": [{"index": index, "id": id, "function": {"name": "f"}}]}))
        }
        Responses => json!({"type": "response.output_item.added", "output_index": index,
            "item": {"type": "function_call", "call_id": id, "name": "f", "arguments": ""}}),
        Messages => block(index, json!({"type": "tool_use", "id": id, "name": "f", "input": {}})),
        Gemini | Converse => unimplemented!("their tests write their own events"),
    }
}

pub(crate) fn arguments(protocol: Protocol, index: usize, piece: &str) -> Value {
    match protocol {
        Chat => delta(json!({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})),
        Responses => {
            json!({"type": "response.function_call_arguments.delta", "output_index": index, "delta": piece})
        }
        Messages => block_delta(index, json!({"type": "input_json_delta", "partial_json": piece})),
        Gemini | Converse => unimplemented!("their tests write their own events"),
    }
}

/// The finish reason, and then the end marker if that is another event.
pub(crate) fn end(protocol: Protocol) -> Vec<Value> {
    match protocol {
        Chat => vec![finish("stop"), json!("[DONE]")],
        Responses => vec![
            json!({"type": "response.completed", "response": {"status": "completed", "output": []}}),
        ],
        Messages => stop("end_turn"),
        Gemini | Converse => unimplemented!("their tests write their own events"),
    }
}

pub(crate) fn stop(reason: &str) -> Vec<Value> {
    vec![
        json!({"type": "message_delta", "delta": {"stop_reason": reason}}),
        json!({"type": "message_stop"}),
    ]
}

pub(crate) fn complete(protocol: Protocol, events: impl IntoIterator<Item = Value>) -> String {
    sse(events.into_iter().chain(end(protocol)))
}

pub(crate) fn answer(protocol: Protocol, answer: &str) -> String {
    complete(protocol, [text(protocol, answer)])
}

pub(crate) fn whole_answer(protocol: Protocol, text: &str) -> String {
    match protocol {
        Chat => json!({"choices": [{"message": {"content": text}, "finish_reason": "stop"}]}),
        Responses => json!({"output": [{"type": "message", "content": [{"type": "output_text", "text": text}]}]}),
        Messages => json!({"content": [{"type": "text", "text": text}], "stop_reason": "end_turn"}),
        Gemini | Converse => unimplemented!("their tests write their own events"),
    }
    .to_string()
}
