use invocant_core::{Content, Message, ModelRequest, Tool, ToolChoice};

use crate::endpoint::Endpoint;
use crate::wire::ids::{self, Ids};
use crate::wire::layout::{Piece, replay};
use crate::wire::schema;
use crate::wire::write::{Body, Json};

pub(super) fn encode(endpoint: &Endpoint, request: &ModelRequest<'_>, body: &mut Body<'_>) {
    if !request.system_prompt().is_empty() {
        body.field("instructions", |out| _ = out.string(request.system_prompt()));
    }
    body.field("input", |out| input(out, request.messages(), &endpoint.origin));
    if !request.tools().is_empty() {
        body.field("tools", |out| tools(out, request.tools()));
        match request.tool_choice() {
            ToolChoice::None => body.constant("tool_choice", "\"none\""),
            ToolChoice::Required => body.constant("tool_choice", "\"required\""),
            ToolChoice::Named { name, .. } => body.field("tool_choice", |out| {
                out.raw(r#"{"type":"function","name":"#).string(name).raw("}");
            }),
            _ => {}
        }
    }
    if let Some(output) = request.output_schema().filter(|_| endpoint.has_schema_mode) {
        body.field("text", |out| {
            schema::write_for_openai(out.raw(r#"{"format":{"type":"json_schema""#), output);
            out.raw("}}");
        });
    }
    if let Some(tokens) = endpoint.max_output_tokens {
        body.field("max_output_tokens", |out| _ = out.display(tokens));
    }
    body.constant("store", "false");
    // Models from before reasoning have refused this.
    if !["gpt-3", "gpt-4", "chatgpt-4"].iter().any(|family| endpoint.model.starts_with(family)) {
        body.constant("include", r#"["reasoning.encrypted_content"]"#);
    }
    if endpoint.streams {
        body.constant("stream", "true");
    }
}

fn tools(out: &mut Json, tools: &[Tool]) {
    out.raw("[");
    for tool in tools {
        // Left to itself the server makes a schema strict, and so its optional fields required.
        out.next(r#"{"type":"function","strict":false,"name":"#).string(tool.name());
        out.raw(r#","description":"#).string(tool.description());
        out.raw(r#","parameters":"#).raw(tool.schema_json()).raw("}");
    }
    out.raw("]");
}

/// Messages and calls go without their item ids, which a server that stores nothing cannot find.
fn input(out: &mut Json, messages: &[Message], origin: &str) {
    let mut ids = Ids::default();
    out.raw("[");
    for message in messages {
        match message {
            Message::Assistant { reply, .. } => replay(reply, origin, |piece| match piece {
                Piece::Block(item) => _ = out.next(item),
                Piece::Text { text, phase } => {
                    out.next(r#"{"type":"message","role":"assistant","content":"#).string(text);
                    if !phase.is_empty() {
                        out.raw(r#","phase":"#).string(phase);
                    }
                    out.raw("}");
                }
                Piece::Call(call) => {
                    out.next(r#"{"type":"function_call","call_id":"#);
                    ids.call(out, call, ids::is_plain(call.id()));
                    out.raw(r#","name":""#).raw(&ids::name(call));
                    out.raw(r#"","arguments":"#).string(call.valid_arguments()).raw("}");
                }
            }),
            Message::Tool { result, .. } => {
                ids.result(out.next(r#"{"type":"function_call_output","call_id":"#), result);
                content(out.raw(r#","output":"#), result.content()).raw("}");
            }
            _ if message.content().is_blank() => {}
            _ => {
                out.next(r#"{"type":"message","role":"user","content":"#);
                content(out, message.content()).raw("}");
            }
        }
    }
    out.raw("]");
}

fn content<'a>(out: &'a mut Json, content: &Content) -> &'a mut Json {
    if content.images().is_empty() {
        return out.string(content.text());
    }
    out.raw("[");
    if !content.text().is_empty() {
        out.next(r#"{"type":"input_text","text":"#).string(content.text()).raw("}");
    }
    for image in content.images() {
        out.next(r#"{"type":"input_image","detail":"auto","image_url":"#).string(image.url());
        out.raw("}");
    }
    out.raw("]")
}
