use std::borrow::Cow;

use serde::Serialize;
use serde_json::{Value, json};

use super::built_in;
use super::turns::{self, Block};
use crate::prompt::{Choice, Mark, Prompt};
use crate::wire::is_blank;
use crate::wire::write::{Body, Either, Object, Verbatim, unless_empty};

#[derive(Serialize)]
struct Tool<'a> {
    name: &'a str,
    description: Cow<'a, str>,
    input_schema: Verbatim<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    strict: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cache_control: Option<Mark>,
}

pub(super) fn encode<'a>(prompt: &Prompt<'a>) -> Body<'a> {
    let (target, settings, marks) = (prompt.target, &prompt.settings, &prompt.marks);
    let (shared, _) = prompt.system_parts;
    let system =
        Vec::from_iter(prompt.system_blocks().map(|(text, mark)| Block::text(text).marked(mark)));

    let own = prompt.tools.own.iter().enumerate().map(|(index, tool)| {
        let cache_control =
            marks.head.filter(|_| is_blank(shared) && index + 1 == prompt.tools.own.len());
        Either::Left(Tool {
            name: &tool.name,
            description: tool.description.into(),
            input_schema: Verbatim(&tool.schema),
            strict: tool.is_strict.then_some(true),
            cache_control,
        })
    });
    let built_in =
        prompt.tools.built_in.iter().map(|tool| Either::Right(built_in::definition(tool)));
    let tools = Vec::from_iter(built_in.chain(own));

    let (thinking, effort) = settings.thinking(&target.dialect.reasoning);
    let format = prompt.format.as_ref().map(|format| {
        Object::new().with("type", "json_schema").with("schema", Verbatim(&format.schema))
    });
    prompt
        .body()
        .with("model", Some(&target.model).filter(|_| !target.is_claude_at_vertex))
        .with("anthropic_version", target.is_claude_at_vertex.then_some("vertex-2023-10-16"))
        .with("stream", prompt.streams.then_some(true))
        .with("container", container(prompt))
        .with("max_tokens", settings.max_tokens_or_default())
        .with("temperature", settings.temperature)
        .with("top_p", settings.top_p)
        .with("stop_sequences", settings.stop_sequences)
        .with("thinking", thinking)
        .with(
            "output_config",
            Object::new().with("effort", effort).with("format", format).unless_empty(),
        )
        .with("metadata", Object::new().with("user_id", settings.user).unless_empty())
        .with("tool_choice", tool_choice(prompt))
        .with("tools", unless_empty(&tools))
        .with("system", unless_empty(&system))
        .with("messages", turns::messages(prompt))
}

/// An id alone must be a string. Beside the user's skills it is a member of their object.
fn container(prompt: &Prompt<'_>) -> Option<Value> {
    let id = prompt.container.as_deref()?;
    Some(if prompt.target.body_field("container").is_object() {
        json!({"id": id})
    } else {
        json!(id)
    })
}

fn tool_choice(prompt: &Prompt<'_>) -> Option<Object> {
    let is_serial = (prompt.settings.parallel_tool_calls == Some(false)).then_some(true);
    let (kind, name) = match prompt.tools.choice {
        Choice::Auto => (is_serial.and(Some("auto"))?, None),
        Choice::None => ("none", None),
        Choice::Required => ("any", None),
        Choice::Named(name) => ("tool", Some(name)),
    };
    Some(
        Object::new()
            .with("type", kind)
            .with("name", name)
            .with("disable_parallel_tool_use", is_serial),
    )
}
