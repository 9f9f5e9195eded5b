use std::borrow::Cow;

use invocant_core::model::ReasoningEffort;
use serde::Serialize;
use serde_json::json;
use serde_json::value::RawValue;

use super::content::{CLOSE, OPEN};
use crate::dialect::Dialect;
use crate::prompt::{
    Attachment, Choice, Kind, PLACEHOLDER_SIGNATURE, Piece, Prompt, Replayed, Said, Turn,
};
use crate::wire::is_blank;
use crate::wire::write::{Body, Object, TextOr, Verbatim, raw, unless_empty};

#[derive(Serialize)]
#[serde(tag = "role", rename_all = "snake_case")]
enum Message<'a> {
    System { content: Cow<'a, str> },
    User { content: TextOr<'a, Part<'a>> },
    Assistant(Assistant<'a>),
    Tool { tool_call_id: Cow<'a, str>, content: Cow<'a, str> },
}

#[derive(Default, Serialize)]
struct Assistant<'a> {
    content: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reasoning_content: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reasoning: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reasoning_details: Option<&'a RawValue>,
    #[serde(skip_serializing_if = "Option::is_none")]
    extra_content: Option<&'a RawValue>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tool_calls: Vec<ToolCall<'a>>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
struct ToolCall<'a> {
    id: Cow<'a, str>,
    function: Called<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    extra_content: Option<Box<RawValue>>,
}

#[derive(Serialize)]
struct Called<'a> {
    name: &'a str,
    arguments: Cow<'a, str>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Part<'a> {
    Text { text: Cow<'a, str> },
    ImageUrl { image_url: ImageUrl<'a> },
    File { file: File<'a> },
    InputAudio { input_audio: InputAudio<'a> },
}

#[derive(Serialize)]
struct ImageUrl<'a> {
    url: Cow<'a, str>,
}

#[derive(Serialize)]
struct File<'a> {
    filename: &'a str,
    file_data: Cow<'a, str>,
}

#[derive(Serialize)]
struct InputAudio<'a> {
    data: &'a str,
    format: &'static str,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
struct Tool<'a> {
    function: Function<'a>,
}

#[derive(Serialize)]
struct Function<'a> {
    name: &'a str,
    description: Cow<'a, str>,
    parameters: Verbatim<'a>,
}

pub(super) fn encode<'a>(prompt: &Prompt<'a>) -> Body<'a> {
    let (target, settings, dialect) = (prompt.target, &prompt.settings, &prompt.target.dialect);
    let tools = Vec::from_iter(prompt.tools.own.iter().map(|tool| Tool {
        function: Function {
            name: &tool.name,
            description: tool.description.into(),
            parameters: Verbatim(&tool.schema),
        },
    }));
    let tool_choice = match prompt.tools.choice {
        Choice::Auto => None,
        Choice::None => Some(json!("none")),
        Choice::Required => Some(json!("required")),
        Choice::Named(name) => Some(json!({"type": "function", "function": {"name": name}})),
    };
    let format = prompt.format.as_ref().map(|format| {
        Object::new()
            .with("type", "json_schema")
            .with("json_schema", format.for_openai(Object::new()))
    });
    // OpenAI's reasoning models refuse `max_tokens`, and many other servers know nothing else.
    let token_limit = if dialect.settings.needs_max_completion_tokens {
        "max_completion_tokens"
    } else {
        "max_tokens"
    };
    let off_switch =
        dialect.reasoning.off_switch.filter(|_| settings.effort == Some(ReasoningEffort::Off));
    prompt
        .body()
        .with("model", &target.model)
        .with("stream", target.streams.then_some(true))
        .with("stream_options", target.streams.then_some(Verbatim(r#"{"include_usage":true}"#)))
        .with(token_limit, settings.max_output_tokens)
        .with("temperature", settings.temperature)
        .with("top_p", settings.top_p)
        .with("stop", settings.stop_sequences)
        .with(
            "reasoning_effort",
            settings.effort_word(&dialect.reasoning).filter(|_| off_switch.is_none()),
        )
        .with("thinking", off_switch.map(|kind| json!({"type": kind})))
        .with("parallel_tool_calls", settings.parallel_tool_calls)
        .with(dialect.settings.user_field.unwrap_or_default(), settings.user)
        .with("prompt_cache_key", settings.cache_key)
        .with("response_format", format)
        .with("tool_choice", tool_choice)
        .with("tools", unless_empty(&tools))
        .with("messages", messages(prompt))
}

fn messages<'a>(prompt: &'a Prompt<'_>) -> Vec<Message<'a>> {
    let dialect = &prompt.target.dialect;
    let mut messages = Vec::with_capacity(prompt.turns.len() + 1);
    messages.extend(prompt.system().map(|content| Message::System { content }));
    for turn in &prompt.turns {
        let message = match (turn, messages.last_mut()) {
            // Many chat templates refuse two user messages in a row.
            (Turn::User(said), Some(Message::User { content })) => {
                append(content, said);
                continue;
            }
            (Turn::User(said), last) => {
                if dialect.history.needs_reply_after_results
                    && matches!(last, Some(Message::Tool { .. }))
                {
                    let content = Some("I have the tools' results.".into());
                    messages
                        .push(Message::Assistant(Assistant { content, ..Assistant::default() }));
                }
                let mut content = TextOr::Text("".into());
                append(&mut content, said);
                Message::User { content }
            }
            (Turn::Note(text), _) => Message::System { content: (*text).into() },
            (Turn::Reply(reply), _) => Message::Assistant(assistant(reply, dialect)),
            (Turn::Result(result), _) => Message::Tool {
                tool_call_id: (*result.id).into(),
                content: (*result.said.text).into(),
            },
        };
        messages.push(message);
    }
    messages
}

fn append<'a>(content: &mut TextOr<'a, Part<'a>>, said: &'a Said<'_>) {
    let text_part = |text: Cow<'a, str>| (!is_blank(&text)).then_some(Part::Text { text });
    let added = || {
        text_part(Cow::Borrowed(&said.text)).into_iter().chain(said.attachments.iter().map(part))
    };
    match content {
        TextOr::Parts(parts) => parts.extend(added()),
        TextOr::Text(text) if !said.attachments.is_empty() => {
            *content = TextOr::Parts(text_part(text.clone()).into_iter().chain(added()).collect());
        }
        TextOr::Text(text) if text.is_empty() => *text = Cow::Borrowed(&said.text),
        TextOr::Text(text) => text.to_mut().extend(["\n\n", &said.text]),
    }
}

fn part<'a>(attachment: &'a Attachment<'_>) -> Part<'a> {
    match attachment.kind {
        Kind::Image => Part::ImageUrl { image_url: ImageUrl { url: attachment.url() } },
        Kind::Audio => {
            let format = if attachment.media_type == "audio/wav" { "wav" } else { "mp3" };
            Part::InputAudio { input_audio: InputAudio { data: attachment.data.as_str(), format } }
        }
        _ => Part::File {
            file: File {
                filename: attachment.name.unwrap_or("document.pdf"),
                file_data: attachment.url(),
            },
        },
    }
}

fn assistant<'a>(reply: &'a Replayed<'_>, dialect: &Dialect) -> Assistant<'a> {
    let calls = reply.pieces.iter().filter(|piece| matches!(piece, Piece::Call(_))).count();
    let mut message = Assistant { tool_calls: Vec::with_capacity(calls), ..Assistant::default() };
    for piece in &reply.pieces {
        match piece {
            Piece::Text { text, .. } => message.content = Some((**text).into()),
            Piece::Call(call) => message.tool_calls.push(ToolCall {
                id: (*call.id).into(),
                function: Called { name: &call.name, arguments: (*call.arguments).into() },
                extra_content: call.memo.extra_content.clone(),
            }),
            Piece::Block(_) => {}
        }
    }
    if let Some(memo) = &reply.memo {
        message.reasoning_content = memo.reasoning_content.then_some(reply.reasoning);
        message.reasoning = memo.reasoning.then_some(reply.reasoning);
        message.reasoning_details = memo.reasoning_details.as_deref();
        message.extra_content = memo.extra_content.as_deref();
        if memo.think_tags {
            let answer = message.content.as_deref().unwrap_or_default();
            let content = format!("{OPEN}\n{}{CLOSE}\n\n{answer}", reply.reasoning);
            message.content = Some(content.into());
        }
    }
    // Calls that another model made lack what this one insists on, and get a stand-in for it.
    let has_reasoning = message.reasoning.is_some() || message.reasoning_details.is_some();
    if let Some(first) = message.tool_calls.first_mut().filter(|_| !has_reasoning) {
        if dialect.reasoning.needs_content_on_calls {
            // Kimi takes an empty string for none.
            message.reasoning_content.get_or_insert(" ");
        }
        if dialect.reasoning.needs_signature_on_calls {
            first.extra_content.get_or_insert_with(|| {
                raw(json!({"google": {"thought_signature": PLACEHOLDER_SIGNATURE}}))
            });
        }
    }
    message
}
