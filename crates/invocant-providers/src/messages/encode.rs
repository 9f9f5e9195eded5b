use std::collections::BTreeSet;

use invocant_core::{Content, Message, ModelRequest, Reply, Tool, ToolChoice};

use crate::endpoint::Endpoint;
use crate::wire::ids::{self, Ids};
use crate::wire::layout::{Piece, replay};
use crate::wire::schema::{self, Required};
use crate::wire::write::{Body, Json};

const DEFAULT_MAX_TOKENS: u32 = 8192;
const CACHE_MARK: &str = r#","cache_control":{"type":"ephemeral"}"#;

pub(super) fn encode(endpoint: &Endpoint, request: &ModelRequest<'_>, body: &mut Body<'_>) {
    let tokens = endpoint.max_output_tokens.unwrap_or(DEFAULT_MAX_TOKENS);
    body.field("max_tokens", |out| _ = out.display(tokens));

    let mut instruction = String::new();
    if let Some(output) = request.output_schema().filter(|_| endpoint.has_schema_mode) {
        match schema::strict(output, Required::AsGiven) {
            Some(strict) => body.field("output_config", |out| {
                out.raw(r#"{"format":{"type":"json_schema","schema":"#).display(strict).raw("}}");
            }),
            None => {
                instruction = format!(
                    "Give your final answer as one JSON object that fits this schema, and nothing \
                     else:\n{output}\n\n"
                );
            }
        }
    }

    // The cached prefix is the tools and then the prompt, so one mark covers both.
    let mark = if endpoint.marks_cache { CACHE_MARK } else { "" };
    let (shared, appendix) = request.system_prompt_parts();
    let blocks = [(instruction.as_str(), ""), (shared, mark), (appendix, "")];
    if blocks.iter().any(|(text, _)| !is_blank(text)) {
        body.field("system", |out| {
            out.raw("[");
            for (text, mark) in blocks.into_iter().filter(|(text, _)| !is_blank(text)) {
                out.next(r#"{"type":"text","text":"#).string(text).raw(mark).raw("}");
            }
            out.raw("]");
        });
    }
    body.field("messages", |out| messages(out, request.messages(), &endpoint.origin));

    if request.tools().is_empty() {
        past_tools(body, request.messages());
    } else {
        body.field("tools", |out| {
            tools(out, request.tools(), if is_blank(shared) { mark } else { "" })
        });
        match request.tool_choice() {
            ToolChoice::None => body.constant("tool_choice", r#"{"type":"none"}"#),
            ToolChoice::Required => body.constant("tool_choice", r#"{"type":"any"}"#),
            ToolChoice::Named { name, .. } => body.field("tool_choice", |out| {
                out.raw(r#"{"type":"tool","name":"#).string(name).raw("}");
            }),
            _ => {}
        }
    }
    if endpoint.streams {
        body.constant("stream", "true");
    }
}

fn is_blank(text: &str) -> bool {
    text.trim_start().is_empty()
}

fn tools(out: &mut Json, tools: &[Tool], last_mark: &str) {
    out.raw("[");
    for (index, tool) in tools.iter().enumerate() {
        out.next(r#"{"name":"#).string(tool.name());
        out.raw(r#","description":"#).string(tool.description());
        out.raw(r#","input_schema":"#).raw(tool.schema_json());
        out.raw(if index + 1 == tools.len() { last_mark } else { "" }).raw("}");
    }
    out.raw("]");
}

/// Servers refuse tool blocks in a request that defines no tools. So those in the history are
/// defined, and forbidden.
fn past_tools(body: &mut Body<'_>, messages: &[Message]) {
    let calls = messages.iter().filter_map(Message::as_reply).flat_map(Reply::tool_calls);
    let names = BTreeSet::from_iter(calls.map(ids::name));
    if names.is_empty() {
        return;
    }
    body.field("tools", |out| {
        out.raw("[");
        for name in &names {
            out.next(r#"{"name":"#).string(name).raw(r#","description":"No longer available.""#);
            out.raw(r#","input_schema":{"type":"object","properties":{}}}"#);
        }
        out.raw("]");
    });
    body.constant("tool_choice", r#"{"type":"none"}"#);
}

/// Writes blocks, and starts a message only where the role changes. So none is empty, and the
/// results of one reply's calls share one.
struct Turns<'a> {
    out: &'a mut Json,
    role: &'static str,
    /// All of the current message so far. Text alone goes as a string, which every chat template takes.
    lone_text: Option<&'a str>,
}

impl<'a> Turns<'a> {
    fn text(&mut self, role: &'static str, text: &'a str) {
        if self.role == role {
            return text_block(self.blocks(role), text);
        }
        self.start(role);
        self.lone_text = Some(text);
    }

    fn blocks(&mut self, role: &'static str) -> &mut Json {
        if self.role != role {
            self.start(role).raw("[");
        } else if let Some(text) = self.lone_text.take() {
            text_block(self.out.raw("["), text);
        }
        self.out
    }

    fn start(&mut self, role: &'static str) -> &mut Json {
        self.close();
        self.role = role;
        self.out.next(r#"{"role":""#).raw(role).raw(r#"","content":"#)
    }

    fn close(&mut self) -> &mut Json {
        match self.lone_text.take() {
            Some(text) => self.out.string(text).raw("}"),
            None if self.role.is_empty() => self.out,
            None => self.out.raw("]}"),
        }
    }
}

fn messages(out: &mut Json, messages: &[Message], origin: &str) {
    let (mut turns, mut ids) =
        (Turns { out: out.raw("["), role: "", lone_text: None }, Ids::default());
    for (index, message) in messages.iter().enumerate() {
        let content = message.content();
        match message {
            Message::Assistant { reply, .. } => replay(reply, origin, |piece| match piece {
                Piece::Block(block) => _ = turns.blocks("assistant").next(block),
                // A paused reply is last, and may not end in white space.
                Piece::Text { text, .. } if index + 1 == messages.len() => {
                    turns.text("assistant", text.trim_end())
                }
                Piece::Text { text, .. } => turns.text("assistant", text),
                Piece::Call(call) => {
                    let out = turns.blocks("assistant").next(r#"{"type":"tool_use","id":"#);
                    ids.call(out, call, ids::is_plain(call.id()));
                    out.raw(r#","name":""#).raw(&ids::name(call));
                    out.raw(r#"","input":"#).raw(call.valid_arguments()).raw("}");
                }
            }),
            Message::Tool { result, .. } => {
                let out = turns.blocks("user").next(r#"{"type":"tool_result","tool_use_id":"#);
                ids.result(out, result);
                if !content.images().is_empty() {
                    blocks(out.raw(r#","content":["#), content).raw("]");
                } else if !content.is_blank() {
                    out.raw(r#","content":"#).string(content.text());
                } else if result.is_error() {
                    out.raw(r#","content":"failed""#);
                }
                out.raw(if result.is_error() { r#","is_error":true}"# } else { "}" });
            }
            _ if content.is_blank() => {}
            _ if content.images().is_empty() => turns.text("user", content.text()),
            _ => _ = blocks(turns.blocks("user"), content),
        }
    }
    turns.close().raw("]");
}

fn text_block(out: &mut Json, text: &str) {
    out.next(r#"{"type":"text","text":"#).string(text).raw("}");
}

fn blocks<'a>(out: &'a mut Json, content: &Content) -> &'a mut Json {
    if !is_blank(content.text()) {
        text_block(out, content.text());
    }
    for image in content.images() {
        out.next(r#"{"type":"image","source":{"type":"#);
        match image.as_base64() {
            Some((media_type, data)) => out
                .raw(r#""base64","media_type":"#)
                .string(media_type)
                .raw(r#","data":"#)
                .string(data),
            None => out.raw(r#""url","url":"#).string(image.url()),
        }
        .raw("}}");
    }
    out
}
