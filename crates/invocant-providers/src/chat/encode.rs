use std::borrow::Cow;

use invocant_core::model::ReasoningEffort;
use serde::Serialize;
use serde_json::json;
use serde_json::value::RawValue;

use super::content::{CLOSE, OPEN};
use crate::dialect::Dialect;
use crate::prompt::{
    Attachment, Breakpoint, Choice, Kind, Mark, PLACEHOLDER_REPLY, PLACEHOLDER_SIGNATURE, Piece,
    Prompt, Replayed, Turn, Url,
};
use crate::wire::is_blank;
use crate::wire::write::{Body, Object, TextOr, Verbatim, raw, unless_empty};

#[derive(Serialize)]
#[serde(tag = "role", rename_all = "snake_case")]
enum Message<'a> {
    System { content: Content<'a> },
    User { content: Content<'a> },
    Assistant(Assistant<'a>),
    Tool { tool_call_id: Cow<'a, str>, content: Content<'a> },
}

type Content<'a> = TextOr<'a, Part<'a>>;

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
struct Part<'a> {
    #[serde(flatten)]
    body: PartBody<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cache_control: Option<Mark>,
    #[serde(skip_serializing_if = "Option::is_none")]
    prompt_cache_breakpoint: Option<Breakpoint>,
}

impl<'a> From<PartBody<'a>> for Part<'a> {
    fn from(body: PartBody<'a>) -> Self {
        Self { body, cache_control: None, prompt_cache_breakpoint: None }
    }
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum PartBody<'a> {
    Text { text: Cow<'a, str> },
    ImageUrl { image_url: ImageUrl<'a> },
    File { file: File<'a> },
    InputAudio { input_audio: InputAudio<'a> },
}

#[derive(Serialize)]
struct ImageUrl<'a> {
    url: Url<'a>,
}

#[derive(Serialize)]
struct File<'a> {
    filename: &'a str,
    file_data: Url<'a>,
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
    #[serde(skip_serializing_if = "Option::is_none")]
    strict: Option<bool>,
}

pub(super) fn encode<'a>(prompt: &Prompt<'a>) -> Body<'a> {
    let (target, settings, dialect) = (prompt.target, &prompt.settings, &prompt.target.dialect);
    let tools = Vec::from_iter(prompt.tools.own.iter().map(|tool| Tool {
        function: Function {
            name: &tool.name,
            description: tool.description.into(),
            parameters: Verbatim(&tool.schema),
            strict: tool.is_strict.then_some(true),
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
    let asks_for_usage = prompt.streams && !dialect.settings.refuses_stream_options;
    prompt
        .body()
        .with("model", &target.model)
        .with("stream", prompt.streams.then_some(true))
        .with("stream_options", asks_for_usage.then_some(Verbatim(r#"{"include_usage":true}"#)))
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
    // Only a part can have a mark. A message keeps that form once the mark has moved on.
    let content_of = |text: &'a str| match prompt.marks.conversation {
        1.. if !is_blank(text) => TextOr::Parts(vec![PartBody::Text { text: text.into() }.into()]),
        _ => TextOr::Text(text.into()),
    };
    let mut messages = Vec::with_capacity(prompt.turns.len() + 1);
    messages.extend(system(prompt).map(|content| Message::System { content }));
    for turn in &prompt.turns {
        let message = match (turn, messages.last_mut()) {
            // Many chat templates refuse two user messages in a row.
            (Turn::User(said), Some(Message::User { content })) => {
                append(content, &said.text, &said.attachments);
                continue;
            }
            (Turn::User(said), last) => {
                if matches!(last, Some(Message::Tool { .. }))
                    && said.cannot_follow_results(dialect.history.refuses_after_results)
                {
                    let content = Some(PLACEHOLDER_REPLY.into());
                    messages
                        .push(Message::Assistant(Assistant { content, ..Assistant::default() }));
                }
                let mut content = content_of(&said.text);
                append(&mut content, "", &said.attachments);
                Message::User { content }
            }
            (Turn::Note(text), _) => Message::System { content: TextOr::Text((*text).into()) },
            (Turn::Reply(reply), _) => Message::Assistant(assistant(reply, dialect)),
            (Turn::Result(result), _) => Message::Tool {
                tool_call_id: (*result.id).into(),
                content: content_of(&result.said.text),
            },
        };
        messages.push(message);
    }
    let between_replies = messages.rsplit_mut(|message| matches!(message, Message::Assistant(_)));
    between_replies
        .filter(|run| !run.is_empty())
        .take(prompt.marks.conversation)
        .for_each(mark_end);
    messages
}

fn mark_end(messages: &mut [Message<'_>]) {
    let last = messages.iter_mut().rev().find_map(|message| match message {
        Message::User { content: TextOr::Parts(parts) }
        | Message::Tool { content: TextOr::Parts(parts), .. } => parts.last_mut(),
        _ => None,
    });
    if let Some(part) = last {
        part.cache_control = Some(Mark::SHORT);
    }
}

fn system<'a>(prompt: &'a Prompt<'_>) -> Option<Content<'a>> {
    if !prompt.system_blocks().any(|(_, mark)| mark.is_some()) {
        return prompt.system().map(TextOr::Text);
    }
    let has_breakpoints = prompt.target.dialect.cache.has_breakpoints;
    let parts = prompt.system_blocks().map(|(text, mark)| Part {
        body: PartBody::Text { text: text.into() },
        cache_control: mark.filter(|_| !has_breakpoints),
        prompt_cache_breakpoint: mark.filter(|_| has_breakpoints).map(|_| Breakpoint {}),
    });
    Some(TextOr::Parts(parts.collect()))
}

fn append<'a>(content: &mut Content<'a>, more: &'a str, attachments: &'a [Attachment<'_>]) {
    let text_part = |text: Cow<'a, str>| (!is_blank(&text)).then_some(PartBody::Text { text });
    let added = text_part(more.into()).into_iter().chain(attachments.iter().map(part));
    match content {
        TextOr::Parts(parts) => parts.extend(added.map(Part::from)),
        TextOr::Text(text) if !attachments.is_empty() => {
            let all = text_part(text.clone()).into_iter().chain(added);
            *content = TextOr::Parts(all.map(Part::from).collect());
        }
        TextOr::Text(_) if more.is_empty() => {}
        TextOr::Text(text) => text.to_mut().extend(["\n\n", more]),
    }
}

fn part<'a>(attachment: &'a Attachment<'_>) -> PartBody<'a> {
    match attachment.kind {
        Kind::Image => PartBody::ImageUrl { image_url: ImageUrl { url: attachment.url() } },
        Kind::Audio => {
            let format = if attachment.media_type == "audio/wav" { "wav" } else { "mp3" };
            PartBody::InputAudio {
                input_audio: InputAudio { data: attachment.data.as_str(), format },
            }
        }
        _ => PartBody::File {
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
