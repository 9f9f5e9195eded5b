use invocant_core::{Content, Message, ModelRequest, Reply, Tool, ToolChoice, ToolResult};

use super::{Echo, MAX_ID_LEN};
use crate::endpoint::Endpoint;
use crate::wire::ids::{self, Ids};
use crate::wire::read::parse;
use crate::wire::schema;
use crate::wire::write::{Body, Json};

pub(super) fn encode(endpoint: &Endpoint, request: &ModelRequest<'_>, body: &mut Body<'_>) {
    body.field("messages", |out| History::write(out, endpoint, request));
    if !request.tools().is_empty() {
        body.field("tools", |out| tools(out, request.tools()));
        match request.tool_choice() {
            ToolChoice::None => body.constant("tool_choice", "\"none\""),
            ToolChoice::Required => body.constant("tool_choice", "\"required\""),
            ToolChoice::Named { name, .. } => body.field("tool_choice", |out| {
                out.raw(r#"{"type":"function","function":{"name":"#).string(name).raw("}}");
            }),
            _ => {}
        }
    }
    if let Some(output) = request.output_schema().filter(|_| endpoint.has_schema_mode) {
        body.field("response_format", |out| {
            out.raw(r#"{"type":"json_schema","json_schema":{"#);
            schema::write_for_openai(out, output);
            out.raw("}}");
        });
    }
    if let Some(tokens) = endpoint.max_output_tokens {
        body.field(token_limit_field(endpoint), |out| _ = out.display(tokens));
    }
    if endpoint.streams {
        body.constant("stream", "true");
        body.constant("stream_options", r#"{"include_usage":true}"#);
    }
}

/// OpenAI's reasoning models refuse `max_tokens`, and many other servers know nothing else.
fn token_limit_field(endpoint: &Endpoint) -> &'static str {
    let (host, model) = (endpoint.host(), endpoint.model.as_str());
    let version = |family| model.strip_prefix(family).and_then(|rest: &str| rest.chars().next());
    let is_openai = host.ends_with("api.openai.com")
        || host.ends_with(".openai.azure.com")
        || host.ends_with(".cognitiveservices.azure.com")
        || matches!(version("o"), Some('1'..='9'))
        || matches!(version("gpt-"), Some('5'..='9'));
    if is_openai { "max_completion_tokens" } else { "max_tokens" }
}

fn tools(out: &mut Json, tools: &[Tool]) {
    out.raw("[");
    for tool in tools {
        out.next(r#"{"type":"function","function":{"name":"#).string(tool.name());
        out.raw(r#","description":"#).string(tool.description());
        out.raw(r#","parameters":"#).raw(tool.schema_json()).raw("}}");
    }
    out.raw("]");
}

struct History<'a> {
    out: &'a mut Json,
    origin: &'a str,
    ids: Ids<'a>,
    /// Mistral's models take only ids of nine letters and digits, and no user right after a tool.
    is_mistral: bool,
    is_after_tool: bool,
    /// What goes into the next user message. Many chat templates refuse two in a row.
    said: Vec<&'a Content>,
    /// Results with images, which only a user message can carry.
    shown: Vec<&'a ToolResult>,
}

impl<'a> History<'a> {
    fn write(out: &'a mut Json, endpoint: &'a Endpoint, request: &ModelRequest<'a>) {
        out.raw("[");
        if !request.system_prompt().is_empty() {
            out.next(r#"{"role":"system","content":"#).string(request.system_prompt()).raw("}");
        }
        let model = endpoint.model.to_ascii_lowercase();
        let mut history = Self {
            out,
            origin: &endpoint.origin,
            ids: Ids::default(),
            is_mistral: endpoint.host().ends_with("mistral.ai")
                || model.contains("stral")
                || model.contains("ixtral"),
            is_after_tool: false,
            said: Vec::new(),
            shown: Vec::new(),
        };
        for message in request.messages() {
            match message {
                Message::Assistant { reply, .. } => history.reply(reply),
                Message::Tool { result, .. } => history.result(result),
                _ if message.content().is_blank() => {}
                _ => history.said.push(message.content()),
            }
        }
        history.user();
        history.out.raw("]");
    }

    fn reply(&mut self, reply: &'a Reply) {
        let (text, calls) = (reply.content().text(), reply.tool_calls());
        let has_text = !text.trim_start().is_empty();
        if !has_text && calls.is_empty() {
            return;
        }
        self.user();
        self.is_after_tool = false;
        let out = self.out.next(r#"{"role":"assistant","content":"#);
        _ = if has_text { out.string(text) } else { out.raw("null") };
        echo(out, reply.opaque(self.origin), reply.reasoning());
        if !calls.is_empty() {
            out.raw(r#","tool_calls":["#);
            for call in calls {
                let (id, opaque) = (call.id(), call.opaque(self.origin));
                let is_valid = match self.is_mistral {
                    true => id.len() == 9 && id.bytes().all(|byte| byte.is_ascii_alphanumeric()),
                    false => id.len() <= MAX_ID_LEN,
                };
                self.ids.call(out.next(r#"{"id":"#), call, is_valid || opaque.is_some());
                out.raw(r#","type":"function","function":{"name":""#).raw(&ids::name(call));
                out.raw(r#"","arguments":"#).string(call.valid_arguments()).raw("}");
                echo(out, opaque, "");
                out.raw("}");
            }
            out.raw("]");
        }
        out.raw("}");
    }

    fn result(&mut self, result: &'a ToolResult) {
        let content = result.content();
        let has_images = !content.images().is_empty();
        let text = match content.text() {
            "" if has_images => "The result is in the images that follow.",
            text => text,
        };
        self.ids.result(self.out.next(r#"{"role":"tool","tool_call_id":"#), result);
        self.out.raw(r#","content":"#).string(text).raw("}");
        self.is_after_tool = true;
        if has_images {
            self.shown.push(result);
        }
    }

    fn user(&mut self) {
        if self.said.is_empty() && self.shown.is_empty() {
            return;
        }
        if self.is_mistral && self.is_after_tool {
            self.out.next(r#"{"role":"assistant","content":"I have the tools' results."}"#);
        }
        let out = self.out.next(r#"{"role":"user","content":"#);
        if self.shown.is_empty() && self.said.iter().all(|content| content.images().is_empty()) {
            for (index, content) in self.said.iter().enumerate() {
                out.raw(if index == 0 { "\"" } else { "\\n\\n" }).escaped(content.text());
            }
            out.raw("\"}");
        } else {
            out.raw("[");
            for result in self.shown.drain(..) {
                parts(
                    out,
                    &format!("From the result of the tool {}:", result.name()),
                    result.content(),
                );
            }
            self.said.iter().for_each(|content| parts(out, content.text(), content));
            out.raw("]}");
        }
        self.said.clear();
    }
}

fn parts(out: &mut Json, text: &str, with_images: &Content) {
    if !text.trim_start().is_empty() {
        out.next(r#"{"type":"text","text":"#).string(text).raw("}");
    }
    for image in with_images.images() {
        out.next(r#"{"type":"image_url","image_url":{"url":"#).string(image.url()).raw("}}");
    }
}

/// Writes the members that this server gave with a reply or a call.
#[inline]
fn echo(out: &mut Json, opaque: Option<&str>, reasoning: &str) {
    let Some(Ok(echo)) = opaque.map(parse::<Echo<'_>>) else { return };
    if !echo.reasoning_content.is_empty() {
        out.raw(r#","reasoning_content":"#).string(reasoning);
    }
    if !echo.reasoning_details.is_empty() {
        out.raw(r#","reasoning_details":"#).raw(echo.reasoning_details.json());
    }
    if !echo.extra_content.is_empty() {
        out.raw(r#","extra_content":"#).raw(echo.extra_content.json());
    }
}
