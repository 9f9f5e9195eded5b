//! Messages and their parts, as the client holds them.

use invocant_core::Content;
use invocant_core::message::Source;
use serde_json::{Value, json};

use crate::attachment::File;
use crate::body::without_nulls;
use crate::turn::{Item, Said, Step, ToolState, ToolUse, Turn};

pub(crate) fn history(turns: &[Turn]) -> Vec<Value> {
    let mut messages = Vec::new();
    for turn in turns {
        let message = &turn.opening.content;
        if !message.is_blank() {
            messages.push(without_nulls(json!({
                "id": turn.id(), "role": "user", "parts": content(message), "metadata": turn.metadata(),
            })));
        }
        let mut parts = Vec::new();
        for (index, item) in turn.items.iter().enumerate() {
            parts.push(json!({ "type": "step-start" }));
            match item {
                Item::Step(step) => add_step(&mut parts, turn, index, step),
                Item::Steering(said) => parts.push(steering(said)),
            }
        }
        if !parts.is_empty() {
            messages
                .push(json!({ "id": reply_id(turn.id()), "role": "assistant", "parts": parts }));
        }
    }
    messages
}

pub(crate) fn reply_id(turn_id: &str) -> String {
    format!("{turn_id}-reply")
}

fn add_step(parts: &mut Vec<Value>, turn: &Turn, index: usize, step: &Step) {
    let id = turn.item_id(index);
    let tool = |tool| tool_part(&turn.tool_id(index, tool), tool);
    if !step.reasoning.is_empty() {
        parts.push(
            json!({ "type": "reasoning", "id": id, "text": step.reasoning, "state": "done" }),
        );
    }
    parts.extend(step.provider_tools.iter().map(tool));
    if !step.text.is_empty() {
        parts.push(json!({ "type": "text", "text": step.text, "state": "done" }));
    }
    parts.extend(sources(&id, &step.sources));
    parts.extend(step.tools.iter().map(tool));
}

fn tool_part(id: &str, tool: &ToolUse) -> Value {
    let (state, member) = match &tool.state {
        ToolState::Waiting(pending) if !pending.is_external() => {
            let approval = json!({ "id": pending.id(), "requestReason": pending.reason(), "descriptor": pending.preview() });
            ("approval-requested", Some(("approval", without_nulls(approval))))
        }
        ToolState::Open | ToolState::Waiting(_) => ("input-available", None),
        ToolState::Done { content, is_error: false, .. } => {
            ("output-available", Some(("output", output(content))))
        }
        ToolState::Done { content, denial, .. } => match denial {
            Some(reason) => {
                let approval = json!({ "id": id, "approved": false, "reason": reason });
                ("output-denied", Some(("approval", approval)))
            }
            None => ("output-error", Some(("errorText", content.text().into()))),
        },
    };
    let is_clients = matches!(&tool.state, ToolState::Waiting(pending) if pending.is_external());
    let mut part = json!({
        "type": format!("tool-{}", tool.name),
        "toolCallId": id,
        "state": state,
        "input": input(tool),
        "providerExecuted": !is_clients,
    });
    for (name, value) in member.into_iter().chain(question(tool).map(|it| ("toolMetadata", it))) {
        part[name] = value;
    }
    part
}

/// The metadata of a tool that waits for the reply to a question.
pub(super) fn question(tool: &ToolUse) -> Option<Value> {
    let ToolState::Waiting(pending) = &tool.state else { return None };
    Some(json!({ "question": pending.question()? }))
}

/// The arguments as a value, or as the text that the model wrote if that is no JSON object.
pub(super) fn input(tool: &ToolUse) -> Value {
    serde_json::from_str(&tool.arguments)
        .map_or_else(|_| tool.arguments.as_str().into(), Value::Object)
}

/// A result that is a JSON object or array goes as that, so that a component can read its members.
pub(super) fn output(result: &Content) -> Value {
    let files = files(result);
    match serde_json::from_str(result.text()) {
        _ if !files.is_empty() => json!({ "text": result.text(), "files": files }),
        Ok(value @ (Value::Object(_) | Value::Array(_))) => value,
        _ => result.text().into(),
    }
}

/// These have the same form as a part and as a chunk of the stream.
pub(super) fn sources(step_id: &str, sources: &[Source]) -> impl Iterator<Item = Value> {
    sources.iter().enumerate().map(move |(index, source)| {
        let id = format!("{step_id}-source{index}");
        without_nulls(match source.url() {
            Some(url) => {
                json!({ "type": "source-url", "sourceId": id, "url": url, "title": source.title() })
            }
            None => json!({
                "type": "source-document",
                "sourceId": id,
                "mediaType": "application/octet-stream",
                "title": source.title().unwrap_or("Document"),
            }),
        })
    })
}

/// This too is both a part and a chunk.
pub(super) fn steering(said: &Said) -> Value {
    json!({ "type": "steering-message", "id": said.id, "parts": content(&said.content) })
}

fn content(message: &Content) -> Vec<Value> {
    let mut parts = files(message);
    if !message.text().is_empty() {
        parts.push(json!({ "type": "text", "text": message.text() }));
    }
    parts
}

fn files(content: &Content) -> Vec<Value> {
    let part = |file: File| json!({ "type": "file", "url": file.url(), "mediaType": file.media_type, "filename": file.name });
    File::all_of(content).into_iter().map(part).map(without_nulls).collect()
}
