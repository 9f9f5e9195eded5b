//! Reads a `RunAgentInput`. Its tools, context, state and properties are the client's word, and
//! are not used.

use invocant_core::{Answer, Content};
use serde::Deserialize;
use serde_json::Value;

use crate::attachment::{self, Data, File};
use crate::error::Error;
use crate::request::{ChatRequest, Intent, Protocol, approval, from_json};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Posted {
    thread_id: String,
    run_id: Option<String>,
    messages: Vec<Message>,
    resume: Option<Vec<Resume>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Message {
    id: String,
    role: String,
    #[serde(default)]
    content: Value,
    tool_call_id: Option<String>,
    error: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Resume {
    interrupt_id: String,
    status: String,
    #[serde(default)]
    payload: Value,
}

pub(crate) fn parse(body: &[u8]) -> Result<ChatRequest, Error> {
    let Posted { thread_id, run_id, mut messages, resume } = from_json(body)?;
    messages.retain(|message| matches!(message.role.as_str(), "user" | "assistant" | "tool"));
    let intent = if messages.is_empty() { Intent::Watch } else { Intent::Unstated };
    let mut request = ChatRequest::new(Protocol::AgUi, thread_id, intent)?;
    request.client.run_id = run_id;
    request.client.messages = messages.iter().map(|message| message.id.clone()).collect();
    for entry in resume.into_iter().flatten() {
        let answer = answer(&entry)?;
        request.approvals.insert(entry.interrupt_id, answer);
    }
    if let Some(last) = messages.pop_if(|last| last.role == "user") {
        request.set_message(last.id, content(last.content)?)?;
    }
    for message in messages.into_iter().rev().take_while(|message| message.role != "assistant") {
        if let Some(id) = message.tool_call_id {
            let result = match message.error {
                Some(error) => Answer::error(error),
                None => Answer::result(result(message.content)?),
            };
            request.results.insert(id, result);
        }
    }
    Ok(request)
}

/// Only a clear yes approves.
fn answer(Resume { status, payload, .. }: &Resume) -> Result<Answer, Error> {
    let is_approved = payload.as_bool().or(payload["approved"].as_bool());
    match (status.as_str(), is_approved, &payload["editedArgs"]) {
        ("cancelled", ..) => Ok(approval(false, None)),
        ("resolved", Some(true), edit) if !edit.is_null() => {
            Ok(Answer::approve_with(edit.to_string()))
        }
        ("resolved", Some(is_approved), _) => {
            Ok(approval(is_approved, payload["reason"].as_str().map(str::to_owned)))
        }
        _ => Err(Error::invalid(
            r#"An answer must be "cancelled", or "resolved" with "approved" as true or false."#,
        )),
    }
}

/// A result's files must be data, since nothing checks an address in one.
fn result(parts: Value) -> Result<Content, Error> {
    let content = content(parts)?;
    if attachment::urls(&content).next().is_some() {
        return Err(Error::invalid("The files of a tool's result must be sent as data."));
    }
    Ok(content)
}

fn content(content: Value) -> Result<Content, Error> {
    let invalid = || Error::invalid("A message can have only text, and files as data or as a URL.");
    let parts = match content {
        Value::String(text) => return Ok(text.into()),
        Value::Array(parts) => parts,
        _ => return Err(invalid()),
    };
    let (mut texts, mut files) = (Vec::new(), Vec::new());
    for part in parts {
        let text = |value: &Value| value.as_str().map(str::to_owned);
        let source = &part["source"];
        let data = match (part["type"].as_str(), source["type"].as_str(), text(&source["value"])) {
            (Some("text"), ..) => {
                texts.push(text(&part["text"]).ok_or_else(invalid)?);
                continue;
            }
            (_, Some("data"), Some(data)) => Data::Base64(data),
            (_, Some("url"), Some(url)) => Data::from_url(url),
            _ => return Err(invalid()),
        };
        let in_url =
            source["value"].as_str().and_then(|url| url.strip_prefix("data:")?.split(';').next());
        let media_type = source["mimeType"].as_str().or(in_url);
        let media_type =
            media_type.or((part["type"] == "image").then_some("image/*")).unwrap_or_default();
        files.push(File {
            media_type: media_type.into(),
            name: text(&part["metadata"]["filename"]),
            data,
        });
    }
    attachment::message(texts, files)
}
