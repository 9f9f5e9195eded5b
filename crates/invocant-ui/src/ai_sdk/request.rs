//! Reads what `DefaultChatTransport` posts.

use invocant_core::{Answer, Content};
use serde::Deserialize;
use serde_json::Value;

use crate::attachment::{self, Data, File};
use crate::error::Error;
use crate::request::{ChatRequest, Intent, Protocol, approval, from_json};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Posted {
    id: String,
    messages: Vec<Message>,
    trigger: Option<String>,
    message_id: Option<String>,
}

#[derive(Deserialize)]
struct Message {
    id: String,
    role: String,
    parts: Vec<Part>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Part {
    r#type: String,
    text: String,
    media_type: String,
    filename: Option<String>,
    url: String,
    tool_call_id: String,
    state: String,
    provider_executed: Option<bool>,
    output: Value,
    error_text: Option<String>,
    approval: Option<Approval>,
}

#[derive(Deserialize)]
struct Approval {
    id: String,
    approved: Option<bool>,
    reason: Option<String>,
}

pub(crate) fn parse(body: &[u8]) -> Result<ChatRequest, Error> {
    let Posted { id, mut messages, trigger, message_id } = from_json(body)?;
    let message = messages.pop_if(|last| last.role == "user");
    let intent = match &message {
        Some(_) if trigger.as_deref() == Some("regenerate-message") => {
            Intent::Regenerate { is_named: message_id.is_some() }
        }
        Some(message) if message_id.as_ref() == Some(&message.id) => Intent::Edit,
        _ => Intent::Send,
    };
    let mut request = ChatRequest::new(Protocol::AiSdk, id, intent)?;
    if let Some(Message { id, parts, .. }) = message {
        request.set_message(id, content(parts)?)?;
    }
    match messages.pop_if(|last| last.role == "assistant") {
        Some(reply) => reply.parts.into_iter().for_each(|part| take_answer(&mut request, part)),
        None if request.message.is_none() => {
            return Err(Error::invalid("The last message must be the user's or the assistant's."));
        }
        None => {}
    }
    Ok(request)
}

fn content(parts: Vec<Part>) -> Result<Content, Error> {
    let (mut texts, mut files) = (Vec::new(), Vec::new());
    for Part { r#type, text, media_type, filename, url, .. } in parts {
        match r#type.as_str() {
            "text" => texts.push(text),
            "file" => files.push(File { media_type, name: filename, data: Data::from_url(url) }),
            // The application's own data is for its page, as in the SDK's own server.
            other if other.starts_with("data-") => {}
            _ => return Err(Error::invalid("A message can have only text and files.")),
        }
    }
    attachment::message(texts, files)
}

fn take_answer(request: &mut ChatRequest, part: Part) {
    request.client.items += usize::from(part.r#type == "step-start");
    let result = match (part.state.as_str(), part.approval) {
        ("approval-responded", Some(Approval { id, approved: Some(is_approved), reason })) => {
            request.approvals.insert(id, approval(is_approved, reason));
            return;
        }
        _ if part.provider_executed == Some(true) => return,
        ("output-available", _) => match part.output {
            Value::String(text) => Answer::result(text),
            output => Answer::result(output.to_string()),
        },
        ("output-error", _) => Answer::error(part.error_text.unwrap_or_else(|| "it failed".into())),
        _ => return,
    };
    request.results.insert(part.tool_call_id, result);
}
