//! One exchange with a server in memory, to be run under valgrind. `provider_cost.sh` does that.
//!
//! `provider_cost chat|responses|anthropic arguments MIB|text CHUNKS|history MESSAGES`

use std::error::Error;
use std::iter::{once, repeat_n};

use bytes::Bytes;
use http::{Request, Response};
use invocant_core::{
    BoxFuture, Message, Model, ModelError, ModelRequest, Reply, Tool, ToolCall, ToolResult,
};
use invocant_providers::{Anthropic, OpenAiChat, OpenAiResponses, ResponseBody, Transport};
use serde_json::{Value, json};

/// Sends `start`, then `piece` so many times, then `end`, and allocates for none of them.
struct Server {
    start: Bytes,
    piece: Bytes,
    times: usize,
    end: Bytes,
}

impl Transport for Server {
    fn send(&self, _: Request<Bytes>) -> BoxFuture<'_, Result<Response<ResponseBody>, ModelError>> {
        let pieces = repeat_n(self.piece.clone(), self.times);
        let pieces = once(self.start.clone()).chain(pieces).chain(once(self.end.clone()));
        let body = ResponseBody::from_stream(futures::stream::iter(pieces.map(Ok)));
        Box::pin(async { Ok(Response::new(body)) })
    }
}

fn event(data: &Value) -> Bytes {
    let name = data["type"].as_str().map(|name| format!("event: {name}\n")).unwrap_or_default();
    format!("{name}data: {data}\n\n").leak().as_bytes().into()
}

/// Events with the members that the vendors send.
fn server(protocol: &str, is_call: bool, times: usize) -> Server {
    let chunk = |delta: Value, finish: Value| {
        json!({"id": "chatcmpl-CJx0v3Lr8mQe1T7bYw2sKd9HnZpUa", "object": "chat.completion.chunk",
            "created": 1_758_000_000, "model": "gpt-4.1-2025-04-14", "service_tier": "default",
            "system_fingerprint": "fp_3502f4eb73", "usage": null, "obfuscation": "Xk3",
            "choices": [{"index": 0, "delta": delta, "logprobs": null, "finish_reason": finish}]})
    };
    let item_delta = |kind: &str, delta: &str| {
        json!({"type": kind, "sequence_number": 7, "output_index": 0, "delta": delta,
            "item_id": "fc_68c9a1f4e2b88190a3d57c0e41b6f92d0c7e15ab3d48f620", "obfuscation": "Xk3"})
    };
    let block_delta =
        |delta: Value| json!({"type": "content_block_delta", "index": 0, "delta": delta});
    let (word, arguments) = (" word", "ab\": \"cd");
    let (start, piece) = match (protocol, is_call) {
        ("chat", false) => (json!({}), chunk(json!({"content": word}), Value::Null)),
        ("chat", true) => (
            chunk(
                json!({"tool_calls": [{"index": 0, "id": "a", "function": {"name": "f"}}]}),
                Value::Null,
            ),
            chunk(
                json!({"tool_calls": [{"index": 0, "function": {"arguments": arguments}}]}),
                Value::Null,
            ),
        ),
        ("responses", false) => (json!({}), item_delta("response.output_text.delta", word)),
        ("responses", true) => (
            json!({"type": "response.output_item.added", "output_index": 0,
                "item": {"type": "function_call", "call_id": "a", "name": "f"}}),
            item_delta("response.function_call_arguments.delta", arguments),
        ),
        (_, false) => (
            json!({"type": "message_start"}),
            block_delta(json!({"type": "text_delta", "text": word})),
        ),
        (_, true) => (
            json!({"type": "content_block_start", "index": 0,
                "content_block": {"type": "tool_use", "id": "a", "name": "f", "input": {}}}),
            block_delta(json!({"type": "input_json_delta", "partial_json": arguments})),
        ),
    };
    let end = match protocol {
        "chat" => chunk(json!({}), json!("stop")),
        "responses" => json!({"type": "response.completed"}),
        _ => json!({"type": "message_stop"}),
    };
    Server { start: event(&start), piece: event(&piece), times, end: event(&end) }
}

/// Rounds of a question, a call, its result and an answer, with 400 bytes of text in all but the call.
fn history(messages: usize) -> Vec<Message> {
    let text =
        "Each line of this text is eighty bytes long, and all end in a \"quoted\" word too\n"
            .repeat(5);
    let round = |round: usize| {
        let call = ToolCall::new(
            &format!("call_{round:024}"),
            "tool_1",
            r#"{"query":"order 7","limit":10}"#,
        );
        let result = ToolResult::new(&call, &text).into();
        [
            Message::user(&text),
            Reply::default().with_tool_call(call).into(),
            result,
            Reply::text(&text).into(),
        ]
    };
    (0..).flat_map(round).take(messages).collect()
}

fn tool(number: usize) -> Tool {
    let schema = json!({"type": "object", "required": ["query"], "properties": {
        "query": {"type": "string", "description": "What to look for"},
        "limit": {"type": "integer", "description": "The most results to give"}}});
    let description = "Looks something up, and gives the results that match it best.";
    Tool::with_schema(format!("tool_{number}"), description, schema, |_: Value| async { Ok(()) })
}

#[inline(never)]
fn measured(model: &dyn Model, request: ModelRequest<'_>) -> Result<Reply, ModelError> {
    std::hint::black_box(futures::executor::block_on(model.reply(request)))
}

fn main() -> Result<(), Box<dyn Error>> {
    let [protocol, work, size] = &Vec::from_iter(std::env::args().skip(1))[..] else {
        return Err("give a protocol, a kind of work and its size".into());
    };
    let size: usize = size.parse()?;
    let (server, messages, tools, bytes) = match work.as_str() {
        "arguments" => (server(protocol, true, (size << 20) / 8), 1, 0, size << 20),
        "text" => (server(protocol, false, size), 1, 0, size * 5),
        "history" => (server(protocol, false, 1), size, 20, 5),
        _ => return Err("the work must be arguments, text or history".into()),
    };
    let model: Box<dyn Model> = match protocol.as_str() {
        "chat" => Box::new(OpenAiChat::new(server, "m").api_key("key")),
        "responses" => Box::new(OpenAiResponses::new(server, "m").api_key("key")),
        "anthropic" => Box::new(Anthropic::new(server, "m").api_key("key")),
        _ => return Err("the protocol must be chat, responses or anthropic".into()),
    };
    let (messages, tools) = (history(messages), Vec::from_iter((0..tools).map(tool)));
    let reply = measured(&*model, ModelRequest::new(&messages).with_tools(&tools))?;
    let read = reply.tool_calls().first().map_or(reply.content().text(), ToolCall::arguments);
    assert_eq!(read.len(), bytes);
    Ok(())
}
