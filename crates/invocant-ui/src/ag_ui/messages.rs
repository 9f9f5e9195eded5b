//! Messages, as the client holds them.

use invocant_core::Content;
use invocant_core::message::Source;
use serde_json::{Value, json};

use crate::attachment::{Data, File};
use crate::body::without_nulls;
use crate::turn::{Item, Said, Step, ToolState, ToolUse, Turn};

pub(crate) fn history(turns: &[Turn]) -> Vec<Value> {
    turns.iter().flat_map(|turn| of_turn(turn, turn.items.len())).collect()
}

/// The user's message and the first `items` after it.
pub(super) fn of_turn(turn: &Turn, items: usize) -> Vec<Value> {
    let user =
        |said: &Said| json!({ "id": said.id, "role": "user", "content": content(&said.content) });
    let mut messages =
        Vec::from_iter((!turn.opening.content.is_blank()).then(|| user(&turn.opening)));
    if let Some((opening, metadata)) = messages.first_mut().zip(turn.metadata()) {
        opening["metadata"] = metadata;
    }
    for (index, item) in turn.items.iter().enumerate().take(items) {
        match item {
            Item::Step(step) => add_step(&mut messages, turn, index, step),
            Item::Steering(said) => messages.push(user(said)),
        }
    }
    messages
}

fn add_step(messages: &mut Vec<Value>, turn: &Turn, index: usize, step: &Step) {
    let id = turn.item_id(index);
    if !step.reasoning.is_empty() {
        messages.push(reasoning(&id, &step.reasoning));
    }
    // A client runs a call that has no result, so one that was never whole is left out.
    let whole = step.tools.iter().filter(|_| step.finish.is_some());
    let tools =
        step.provider_tools.iter().chain(whole).map(|tool| (turn.tool_id(index, tool), tool));
    let calls = Vec::from_iter(tools.clone().map(|(id, tool)| {
        json!({ "id": id, "type": "function", "function": { "name": name(tool), "arguments": tool.arguments } })
    }));
    if step.text.is_empty() && calls.is_empty() {
        return;
    }
    messages.push(without_nulls(json!({
        "id": id,
        "role": "assistant",
        "content": (!step.text.is_empty()).then_some(&step.text),
        "toolCalls": (!calls.is_empty()).then_some(calls),
        "metadata": metadata(step),
    })));
    for (id, tool) in tools {
        if let ToolState::Done { content: result, is_error, .. } = &tool.state {
            messages.push(without_nulls(json!({
                "id": result_id(&id),
                "role": "tool",
                "toolCallId": id,
                "content": content(result),
                "error": is_error.then(|| result.text()),
                "metadata": is_error.then(failed),
            })));
        }
    }
}

/// CopilotKit runs any call that has the name of a browser's tool and no result, even under an
/// interrupt. So the approval of such a tool has another name.
pub(super) fn name(tool: &ToolUse) -> String {
    match &tool.state {
        ToolState::Waiting(pending) if pending.approves_external() => {
            format!("approve_{}", tool.name)
        }
        _ => tool.name.clone(),
    }
}

/// The metadata of a result that is an error. The event that brings a result has no member for that.
pub(super) fn failed() -> Value {
    json!({ "isError": true })
}

pub(super) fn reasoning(step_id: &str, text: &str) -> Value {
    json!({ "id": reasoning_id(step_id), "role": "reasoning", "content": text })
}

pub(super) fn reasoning_id(step_id: &str) -> String {
    format!("{step_id}-reasoning")
}

pub(super) fn result_id(tool_id: &str) -> String {
    format!("{tool_id}-result")
}

pub(super) fn metadata(step: &Step) -> Option<Value> {
    (!step.sources.is_empty()).then(|| json!({ "sources": sources(&step.sources) }))
}

pub(super) fn sources(sources: &[Source]) -> Value {
    sources
        .iter()
        .map(|source| without_nulls(json!({ "url": source.url(), "title": source.title() })))
        .collect()
}

/// Plain text, or a list of parts if there are files.
pub(super) fn content(content: &Content) -> Value {
    let files = File::all_of(content);
    if files.is_empty() {
        return content.text().into();
    }
    let text =
        (!content.text().is_empty()).then(|| json!({ "type": "text", "text": content.text() }));
    let files = files.into_iter().map(|File { media_type, name, data }| {
        let kind =
            ["image", "audio", "video"].into_iter().find(|kind| media_type.starts_with(kind));
        let (source, value) = match data {
            Data::Base64(data) => ("data", data),
            Data::Url(url) | Data::Stored(url) => ("url", url),
        };
        without_nulls(json!({
            "type": kind.unwrap_or("document"),
            "source": { "type": source, "value": value, "mimeType": media_type },
            "metadata": name.map(|name| json!({ "filename": name })),
        }))
    });
    text.into_iter().chain(files).collect()
}
