//! Reads what `DefaultChatTransport` posts, with all its messages or with only the last.

use invocant_core::Answer;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::attachment::{self, Data, File};
use crate::error::Error;
use crate::json;
use crate::request::{ChatRequest, MAX_READ, Protocol, Trigger, approval};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Posted<'a> {
    id: String,
    #[serde(borrow)]
    messages: Option<&'a RawValue>,
    message: Option<Message<'a>>,
    trigger: Option<String>,
    message_id: Option<String>,
}

#[derive(Deserialize)]
struct Message<'a> {
    id: String,
    role: String,
    #[serde(borrow)]
    parts: &'a RawValue,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Part<'a> {
    r#type: String,
    text: String,
    media_type: String,
    filename: Option<String>,
    url: String,
    tool_call_id: String,
    state: String,
    provider_executed: Option<bool>,
    #[serde(borrow)]
    output: Option<&'a RawValue>,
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
    let Posted { id, messages, message, trigger, message_id } = json::read(body)?;
    let mut messages = match messages {
        Some(all) => json::last(all, MAX_READ)?,
        None => Vec::from_iter(message),
    };
    let trigger = match messages.last() {
        _ if trigger.is_some_and(|trigger| trigger.starts_with("regenerate")) => {
            Trigger::Regenerate { is_named: message_id.is_some() }
        }
        Some(last) if message_id.as_ref() == Some(&last.id) => Trigger::Edit,
        _ => Trigger::Send,
    };
    let mut request = ChatRequest::new(Protocol::AiSdk, id, trigger)?;
    request.client.said =
        messages.iter().filter(|it| it.role == "user").map(|it| it.id.clone()).collect();
    let new = messages
        .split_off(messages.iter().rposition(|it| it.role != "user").map_or(0, |at| at + 1));
    request.set_messages(
        new.into_iter().rev().map(|it| (it.id, attachment::message(it.parts, read_part))),
    )?;
    match messages.pop_if(|last| last.role == "assistant") {
        Some(reply) => {
            let mut items = 0;
            json::for_each(reply.parts, |part: Part<'_>| {
                // Only the last step can wait.
                if part.r#type == "step-start" {
                    (items, request.approvals, request.results) = (items + 1, [].into(), [].into());
                }
                take_answer(&mut request, part)
            })?;
            request.client.reply = Some((reply.id, items));
        }
        None if request.messages.is_empty() => {
            return Err(Error::invalid("The last message must be the user's or the assistant's."));
        }
        None => {}
    }
    Ok(request)
}

fn read_part(
    Part { r#type, text, media_type, filename, url, .. }: Part<'_>,
) -> Result<attachment::Part, Error> {
    Ok(match r#type.as_str() {
        "text" => attachment::Part::Text(text),
        "file" => {
            attachment::Part::File(File { media_type, name: filename, data: Data::from_url(url) })
        }
        other if other.starts_with("data-") => attachment::Part::Other,
        _ => return Err(Error::invalid("A message can have only text and files.")),
    })
}

fn take_answer(request: &mut ChatRequest, part: Part<'_>) -> Result<(), Error> {
    let result = match (part.state.as_str(), part.approval) {
        _ if request.approvals.len() + request.results.len() > MAX_READ => {
            return Err(Error::invalid(format!("A request can have at most {MAX_READ} answers.")));
        }
        ("approval-responded", Some(Approval { id, approved: Some(is_approved), reason })) => {
            request.approvals.insert(id, approval(is_approved, reason));
            None
        }
        _ if part.provider_executed == Some(true) => None,
        ("output-available", _) => {
            Some(Answer::result(part.output.map_or("null".into(), json::text)))
        }
        ("output-error", _) => {
            Some(Answer::error(part.error_text.unwrap_or_else(|| "it failed".into())))
        }
        _ => None,
    };
    request.results.extend(result.map(|result| (part.tool_call_id, result)));
    Ok(())
}
