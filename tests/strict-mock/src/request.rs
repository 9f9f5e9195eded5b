use std::hash::{DefaultHasher, Hash, Hasher};

use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Protocol {
    Chat,
    Responses,
    Messages,
    Gemini,
    Converse,
}

#[derive(Clone, Debug)]
pub struct Request {
    pub protocol: Protocol,
    pub url: String,
    pub model: String,
    pub streams: bool,
    pub body: Value,
}

impl Request {
    /// Reads a request, whose path says which protocol it is of. The JSON parser is a strict one.
    pub fn parse(url: &str, body: &[u8]) -> Result<Self, String> {
        let body: Value =
            serde_json::from_slice(body).map_err(|why| format!("invalid JSON: {why}"))?;
        let (path, query) = url.split_once('?').unwrap_or((url, ""));
        let decoded = |name| percent_decode_str(name).decode_utf8_lossy().into_owned();
        let in_body =
            |protocol| (protocol, word(&body["model"]).to_owned(), body["stream"] == true);
        let (protocol, model, streams) = match Vec::from_iter(path.split('/'))[..] {
            [.., "chat", "completions"] => in_body(Protocol::Chat),
            [.., "responses"] => in_body(Protocol::Responses),
            [.., "v1", "messages"] => in_body(Protocol::Messages),
            [.., "model", name, "converse"] => (Protocol::Converse, decoded(name), false),
            [.., "model", name, "converse-stream"] => (Protocol::Converse, decoded(name), true),
            [.., "models", last] => match last.split_once(':') {
                Some((name, "rawPredict" | "streamRawPredict"))
                    if path.contains("/publishers/anthropic/") =>
                {
                    (Protocol::Messages, decoded(name), last.ends_with(":streamRawPredict"))
                }
                Some((name, "generateContent")) => (Protocol::Gemini, decoded(name), false),
                Some((name, "streamGenerateContent"))
                    if query.split('&').any(|pair| pair == "alt=sse") =>
                {
                    (Protocol::Gemini, decoded(name), true)
                }
                _ => return Err(format!("no such method: {last}")),
            },
            _ => return Err(format!("no such path: {path}")),
        };
        Ok(Self { protocol, url: url.to_owned(), model, streams, body })
    }

    pub(crate) fn is_for(&self, models: &[&str]) -> bool {
        models.iter().any(|part| self.model.contains(part))
    }

    /// All that the model reads, in order and without cache marks: the tools, the system prompt, and
    /// each block of each message. A cache serves as much of it as an earlier request started with.
    pub fn prompt(&self) -> Vec<Value> {
        let body = &self.body;
        let (tools, system, messages) = match self.protocol {
            Protocol::Chat | Protocol::Messages => {
                (&body["tools"], &body["system"], &body["messages"])
            }
            Protocol::Responses => (&body["tools"], &body["instructions"], &body["input"]),
            Protocol::Gemini => (&body["tools"], &body["systemInstruction"], &body["contents"]),
            Protocol::Converse => {
                (&body["toolConfig"]["tools"], &body["system"], &body["messages"])
            }
        };
        // These models read `instructions` after the input, so no cache ever serves it.
        let is_system_last =
            self.protocol == Protocol::Responses && self.is_for(&["gpt-6.2", "gpt-6.3"]);
        let mut prompt =
            vec![unmarked(tools), if is_system_last { Value::Null } else { unmarked(system) }];
        for message in list(messages) {
            let blocks = match (self.protocol, &message["content"]) {
                (Protocol::Chat | Protocol::Responses, _) => json!([plain(message)]),
                (Protocol::Gemini, _) => message["parts"].clone(),
                (_, Value::String(text)) => json!([{"type": "text", "text": text}]),
                (_, blocks) => unmarked(blocks),
            };
            prompt.extend(list(&blocks).iter().map(|block| json!([message["role"], block])));
        }
        if is_system_last && system.is_string() {
            prompt.push(json!(["developer", system]));
        }
        prompt
    }
}

/// The signature of reasoning that followed `prompt`. It is base64, as Gemini's must be.
pub(crate) fn signature(model: &str, prompt: &[Value]) -> String {
    let mut hasher = DefaultHasher::new();
    (model, json!(prompt).to_string()).hash(&mut hasher);
    format!("{SIGNED}{:016x}", hasher.finish())
}

/// How this server's own signatures start.
pub(crate) const SIGNED: &str = "mock";

/// A message of OpenAI's without its marks, and with a lone text as a string.
fn plain(message: &Value) -> Value {
    let mut message = message.clone();
    if let Some(content) = message.get_mut("content") {
        *content = match list(content) {
            [part] if part["text"].is_string() => part["text"].clone(),
            _ => unmarked(content),
        };
    }
    message
}

fn unmarked(blocks: &Value) -> Value {
    let Value::Array(blocks) = blocks else { return blocks.clone() };
    let blocks = blocks.iter().filter(|block| block.get("cachePoint").is_none()).cloned();
    Value::from_iter(blocks.map(|mut block| {
        if let Some(members) = block.as_object_mut() {
            members.retain(|name, _| name != "cache_control" && name != "prompt_cache_breakpoint");
        }
        block
    }))
}

pub(crate) fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub(crate) fn word(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
