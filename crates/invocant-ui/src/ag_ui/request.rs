//! Reads a `RunAgentInput`. Its tools, context, state and properties are the client's word, and
//! are not used.

use invocant_core::{Answer, Content};
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::attachment::{self, Data, File};
use crate::error::Error;
use crate::json;
use crate::request::{ChatRequest, Held, MAX_READ, Protocol, Trigger, approval, checked_id};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Posted<'a> {
    thread_id: String,
    run_id: Option<String>,
    #[serde(borrow)]
    messages: &'a RawValue,
    resume: Option<&'a RawValue>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Message<'a> {
    id: String,
    role: String,
    #[serde(borrow)]
    content: Option<&'a RawValue>,
    tool_calls: Option<&'a RawValue>,
    tool_call_id: Option<String>,
    error: Option<String>,
}

#[derive(Deserialize)]
struct Call {
    id: String,
    function: Function,
}

#[derive(Deserialize)]
struct Function {
    arguments: String,
}

#[derive(Deserialize)]
struct Part<'a> {
    r#type: String,
    text: Option<String>,
    source: Option<Source>,
    #[serde(borrow)]
    metadata: Option<&'a RawValue>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Source {
    r#type: String,
    value: String,
    mime_type: Option<String>,
}

#[derive(Deserialize)]
struct Named {
    filename: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Resume<'a> {
    interrupt_id: String,
    status: String,
    #[serde(borrow)]
    payload: Option<&'a RawValue>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Verdict<'a> {
    approved: bool,
    reason: Option<String>,
    #[serde(borrow)]
    edited_args: Option<&'a RawValue>,
}

pub(crate) fn parse(body: &[u8]) -> Result<ChatRequest, Error> {
    let Posted { thread_id, run_id, messages, resume } = json::read(body)?;
    let mut messages: Vec<Message<'_>> = json::last(messages, MAX_READ)?;
    // CopilotKit asks for suggestions in a new thread, with one message that has the thread's id.
    let asks_to_suggest = |text: &RawValue| text.get().contains("`copilotkitSuggest`");
    if messages
        .last()
        .is_some_and(|last| last.id == thread_id && last.content.is_some_and(asks_to_suggest))
    {
        return Err(Error::invalid("This route keeps conversations, and gives no suggestions."));
    }
    messages.retain(|it| matches!(it.role.as_str(), "user" | "assistant" | "tool" | "reasoning"));
    let trigger = if messages.is_empty() { Trigger::Watch } else { Trigger::Unstated };
    let mut request = ChatRequest::new(Protocol::AgUi, thread_id, trigger)?;
    request.client.run_id = run_id.map(|id| checked_id("run", id)).transpose()?;
    for entry in resume.map_or(Ok(Vec::new()), |all| json::last::<Resume<'_>>(all, MAX_READ))? {
        let answer = answer(&entry)?;
        request.approvals.insert(entry.interrupt_id, answer);
    }
    let spoken = messages.iter().rev().filter(|it| it.role != "reasoning");
    let new = spoken.clone().take_while(|it| it.role == "user");
    request.set_messages(new.map(|it| (it.id.clone(), content(it.content))))?;
    for message in spoken.take_while(|it| it.role != "assistant") {
        let Some(id) = message.tool_call_id.clone() else { continue };
        let result = match (&message.error, content(message.content)?) {
            (Some(error), _) => Answer::error(error),
            // Nothing checks an address in a result. Those of the server's own tools come back with some.
            (_, result) if attachment::urls(&result).next().is_some() => {
                Answer::error("the files of a result must be sent as data")
            }
            (_, result) => Answer::result(result),
        };
        request.results.insert(id, result);
    }
    for Message { id, role, content, tool_calls, tool_call_id, .. } in messages {
        if role == "user" {
            request.client.said.insert(id);
            continue;
        }
        let calls =
            tool_calls.map_or(Ok(Vec::new()), |calls| json::last::<Call>(calls, MAX_READ))?;
        let calls = calls.into_iter().map(|call| (call.id, call.function.arguments)).collect();
        let text = content.map(json::text).unwrap_or_default();
        request.client.held.push(Held { id, text, result_of: tool_call_id, calls });
    }
    Ok(request)
}

/// Only a clear yes approves. CopilotKit sends what a tool's `respond` was given as JSON in a string.
fn answer(Resume { status, payload, .. }: &Resume<'_>) -> Result<Answer, Error> {
    let payload = payload.map(json::text).unwrap_or_default();
    let plain =
        payload.parse().map(|approved| Verdict { approved, reason: None, edited_args: None });
    match (status.as_str(), plain.ok().or_else(|| serde_json::from_str(&payload).ok())) {
        ("cancelled", _) => Ok(approval(false, None)),
        ("resolved", Some(Verdict { approved: true, edited_args: Some(edit), .. })) => {
            Ok(Answer::approve_with(edit.get()))
        }
        ("resolved", Some(Verdict { approved, reason, .. })) => Ok(approval(approved, reason)),
        _ => Err(Error::invalid(
            r#"An answer must be "cancelled", or "resolved" with "approved" as true or false."#,
        )),
    }
}

fn content(content: Option<&RawValue>) -> Result<Content, Error> {
    match content {
        Some(text) if text.get().starts_with('"') => Ok(json::text(text).into()),
        Some(parts) => attachment::message(parts, read_part),
        None => Ok(Content::default()),
    }
}

fn read_part(Part { r#type, text, source, metadata }: Part<'_>) -> Result<attachment::Part, Error> {
    let invalid = || Error::invalid("A message can have only text, and files as data or as a URL.");
    if r#type == "text" {
        return text.map(attachment::Part::Text).ok_or_else(invalid);
    }
    let source = source.ok_or_else(invalid)?;
    let in_url = source.value.strip_prefix("data:").and_then(|rest| rest.split([';', ',']).next());
    let label = source.mime_type.as_deref().or(in_url).or((r#type == "image").then_some("image/*"));
    let media_type = label.unwrap_or_default().to_owned();
    let name =
        metadata.and_then(|it| serde_json::from_str(it.get()).ok()).map(|it: Named| it.filename);
    let data = match source.r#type.as_str() {
        "data" => Data::Base64(source.value),
        "url" => Data::from_url(source.value),
        _ => return Err(invalid()),
    };
    Ok(attachment::Part::File(File { media_type, name, data }))
}
