use std::borrow::Cow;

use serde::Serialize;
use serde_json::json;
use serde_json::value::RawValue;

use super::built_in;
use crate::dialect::Control;
use crate::prompt::{Attachment, Breakpoint, Choice, Data, Kind, Piece, Prompt, Said, Turn, Url};
use crate::wire::write::{Body, Either, Object, TextOr, Verbatim, unless_empty};

/// Messages and calls go without their item ids, which a server that stores nothing cannot find.
#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Item<'a> {
    Message {
        role: &'static str,
        content: TextOr<'a, Part<'a>>,
        #[serde(skip_serializing_if = "str::is_empty")]
        phase: &'a str,
    },
    FunctionCall {
        call_id: &'a str,
        name: &'a str,
        arguments: Cow<'a, str>,
    },
    FunctionCallOutput {
        call_id: &'a str,
        output: TextOr<'a, Part<'a>>,
    },
    #[serde(untagged)]
    Unchanged(&'a RawValue),
}

#[derive(Serialize)]
#[serde(tag = "type")]
enum Part<'a> {
    #[serde(rename = "input_text")]
    Text {
        text: &'a str,
        #[serde(skip_serializing_if = "Option::is_none")]
        prompt_cache_breakpoint: Option<Breakpoint>,
    },
    #[serde(rename = "input_image")]
    Image { detail: &'static str, image_url: Url<'a> },
    #[serde(rename = "input_file")]
    File { filename: &'a str, file_data: Url<'a> },
    #[serde(rename = "input_file")]
    LinkedFile { file_url: &'a str },
    #[serde(rename = "input_audio")]
    Audio { audio_url: Url<'a> },
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
struct Function<'a> {
    name: &'a str,
    description: Cow<'a, str>,
    parameters: Verbatim<'a>,
    strict: bool,
}

pub(super) fn encode<'a>(prompt: &Prompt<'a>) -> Body<'a> {
    let (target, settings, dialect) = (prompt.target, &prompt.settings, &prompt.target.dialect);
    // Left to itself the server makes a schema strict, and so its optional fields required.
    let own = prompt.tools.own.iter().map(|tool| {
        Either::Left(Function {
            name: &tool.name,
            description: tool.description.into(),
            parameters: Verbatim(&tool.schema),
            strict: tool.is_strict,
        })
    });
    let tools =
        Vec::from_iter(own.chain(
            prompt.tools.built_in.iter().map(|tool| Either::Right(built_in::definition(tool))),
        ));
    let tool_choice = match prompt.tools.choice {
        Choice::Auto => None,
        Choice::None => Some(json!("none")),
        Choice::Required => Some(json!("required")),
        Choice::Named(name) => Some(json!({"type": "function", "name": name})),
    };
    let format = prompt
        .format
        .as_ref()
        .map(|format| format.for_openai(Object::new().with("type", "json_schema")));
    // Models from before reasoning have refused to include it.
    let reasoning =
        (dialect.reasoning.control != Control::None).then_some("reasoning.encrypted_content");
    let sources = prompt.tools.built_in.iter().filter_map(|tool| built_in::include(tool));
    let include = Vec::from_iter(reasoning.into_iter().chain(sources));
    prompt
        .body()
        .with("model", &target.model)
        .with("stream", prompt.streams.then_some(true))
        .with("store", false)
        .with("include", unless_empty(&include))
        .with("max_output_tokens", settings.max_output_tokens)
        .with("temperature", settings.temperature)
        .with("top_p", settings.top_p)
        .with("reasoning", settings.reasoning(&dialect.reasoning))
        .with("parallel_tool_calls", settings.parallel_tool_calls)
        .with(dialect.settings.user_field.unwrap_or_default(), settings.user)
        .with("prompt_cache_key", settings.cache_key)
        .with("text", Object::new().with("format", format).unless_empty())
        .with("tool_choice", tool_choice)
        .with("tools", unless_empty(&tools))
        .with("instructions", (!dialect.cache.skips_instructions).then(|| prompt.system()))
        .with("input", input(prompt))
}

/// The system prompt as the first message, where that is the only place that the cache serves.
fn system<'a>(prompt: &'a Prompt<'_>) -> Option<Item<'a>> {
    let rules = Some(&prompt.target.dialect.cache).filter(|rules| rules.skips_instructions)?;
    let parts = Vec::from_iter(prompt.system_blocks().map(|(text, mark)| Part::Text {
        text,
        prompt_cache_breakpoint: mark.filter(|_| rules.has_breakpoints).map(|_| Breakpoint {}),
    }));
    (!parts.is_empty()).then_some(Item::Message {
        role: "developer",
        content: TextOr::Parts(parts),
        phase: "",
    })
}

fn input<'a>(prompt: &'a Prompt<'_>) -> Vec<Item<'a>> {
    let mut items = Vec::with_capacity(prompt.turns.len() + 1);
    items.extend(system(prompt));
    let text = |text: &'a str| TextOr::Text(text.into());
    for turn in &prompt.turns {
        match turn {
            Turn::User(said) => {
                items.push(Item::Message { role: "user", content: content(said), phase: "" })
            }
            Turn::Note(note) => {
                items.push(Item::Message { role: "developer", content: text(note), phase: "" })
            }
            Turn::Result(result) => {
                items.push(Item::FunctionCallOutput {
                    call_id: &result.id,
                    output: content(&result.said),
                });
            }
            Turn::Reply(reply) => items.extend(reply.pieces.iter().map(|piece| match piece {
                Piece::Text { text: said, phase, .. } => {
                    Item::Message { role: "assistant", content: text(said), phase }
                }
                Piece::Call(call) => Item::FunctionCall {
                    call_id: &call.id,
                    name: &call.name,
                    arguments: (*call.arguments).into(),
                },
                Piece::Block(item) => Item::Unchanged(item),
            })),
        }
    }
    items
}

fn content<'a>(said: &'a Said<'_>) -> TextOr<'a, Part<'a>> {
    let text: &str = &said.text;
    if said.attachments.is_empty() {
        return TextOr::Text(text.into());
    }
    let text = (!text.is_empty()).then_some(Part::Text { text, prompt_cache_breakpoint: None });
    TextOr::Parts(text.into_iter().chain(said.attachments.iter().map(part)).collect())
}

fn part<'a>(attachment: &'a Attachment<'_>) -> Part<'a> {
    match (attachment.kind, &attachment.data) {
        (Kind::Image, _) => Part::Image { detail: "auto", image_url: attachment.url() },
        (Kind::Audio, _) => Part::Audio { audio_url: attachment.url() },
        (_, Data::Url(file_url)) => Part::LinkedFile { file_url },
        _ => Part::File {
            filename: attachment.name.unwrap_or("document.pdf"),
            file_data: attachment.url(),
        },
    }
}
