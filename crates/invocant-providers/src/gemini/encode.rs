use std::borrow::Cow;

use invocant_core::model::{ProviderToolKind, ReasoningEffort};
use serde::Serialize;
use serde_json::json;
use serde_json::value::RawValue;

use crate::dialect::Control;
use crate::prompt::{
    Attachment, Choice, Data, PLACEHOLDER_SIGNATURE, Piece, Prompt, Replayed, Said, Turn,
};
use crate::wire::is_blank;
use crate::wire::write::{self, Either, Object, Verbatim, unless_empty};

#[derive(Serialize)]
struct Content<'a> {
    role: &'static str,
    parts: Vec<Part<'a>>,
}

#[derive(Serialize)]
#[serde(untagged, rename_all_fields = "camelCase")]
enum Part<'a> {
    Ours {
        #[serde(flatten)]
        body: Body<'a>,
        #[serde(skip_serializing_if = "Option::is_none")]
        thought_signature: Option<&'a str>,
    },
    Unchanged(&'a RawValue),
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
enum Body<'a> {
    Text(Cow<'a, str>),
    InlineData {
        mime_type: &'a str,
        data: Cow<'a, str>,
    },
    FileData {
        mime_type: &'a str,
        file_uri: &'a str,
    },
    FunctionCall {
        #[serde(skip_serializing_if = "Option::is_none")]
        id: Option<&'a str>,
        name: &'a str,
        args: Verbatim<'a>,
    },
    FunctionResponse {
        #[serde(skip_serializing_if = "Option::is_none")]
        id: Option<&'a str>,
        name: &'a str,
        response: Outcome<'a>,
    },
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
enum Outcome<'a> {
    Output(Cow<'a, str>),
    Error(Cow<'a, str>),
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Declaration<'a> {
    name: &'a str,
    description: Cow<'a, str>,
    /// Unlike `parameters`, this takes JSON Schema as it is.
    parameters_json_schema: Verbatim<'a>,
}

impl<'a> From<Body<'a>> for Part<'a> {
    fn from(body: Body<'a>) -> Self {
        Self::Ours { body, thought_signature: None }
    }
}

pub(super) fn encode<'a>(prompt: &Prompt<'a>) -> write::Body<'a> {
    let declarations = Vec::from_iter(prompt.tools.own.iter().map(|tool| Declaration {
        name: &tool.name,
        description: tool.description.into(),
        parameters_json_schema: Verbatim(&tool.schema),
    }));
    let own =
        Object::new().with("functionDeclarations", unless_empty(&declarations)).unless_empty();
    let built_in = prompt.tools.built_in.iter().map(|tool| match tool.kind() {
        ProviderToolKind::CodeExecution => json!({"codeExecution": {}}),
        ProviderToolKind::WebFetch => json!({"urlContext": {}}),
        _ => json!({"googleSearch": {}}),
    });
    let tools =
        Vec::from_iter(own.map(Either::Left).into_iter().chain(built_in.map(Either::Right)));
    let system = prompt.system().filter(|text| !is_blank(text));
    let (turns, token) = before_pause(&prompt.turns);
    prompt
        .body()
        .with("continuationToken", token)
        .with("generationConfig", generation_config(prompt).unless_empty())
        .with("toolConfig", tool_config(prompt).unless_empty().filter(|_| !declarations.is_empty()))
        .with("tools", unless_empty(&tools))
        .with(
            "systemInstruction",
            system.map(|text| Object::new().with("parts", [Body::Text(text)])),
        )
        .with("contents", contents(prompt, turns))
}

/// The server goes on with a paused reply if it gets the same request again, with the last token.
fn before_pause<'a, 't>(mut turns: &'a [Turn<'t>]) -> (&'a [Turn<'t>], Option<&'a str>) {
    let mut last_token = None;
    while let [earlier @ .., Turn::Reply(reply)] = turns
        && let Some(token) = reply.memo.as_ref().and_then(|memo| memo.continuation.as_deref())
    {
        (turns, last_token) = (earlier, last_token.or(Some(token)));
    }
    (turns, last_token)
}

fn generation_config(prompt: &Prompt<'_>) -> Object {
    let (settings, rules) = (&prompt.settings, &prompt.target.dialect.reasoning);
    let thinking = settings.effort.map(|effort| match rules.control {
        _ if effort == ReasoningEffort::Off => json!({"thinkingBudget": 0}),
        Control::Budget => json!({"thinkingBudget": settings.budget(), "includeThoughts": true}),
        _ => json!({"thinkingLevel": settings.effort_word(rules).map(str::to_uppercase), "includeThoughts": true}),
    });
    Object::new()
        .with("maxOutputTokens", settings.max_output_tokens)
        .with("temperature", settings.temperature)
        .with("topP", settings.top_p)
        .with("stopSequences", settings.stop_sequences)
        .with("thinkingConfig", thinking)
        .with("responseMimeType", prompt.format.as_ref().map(|_| "application/json"))
        .with("responseJsonSchema", prompt.format.as_ref().map(|format| Verbatim(&format.schema)))
}

fn tool_config(prompt: &Prompt<'_>) -> Object {
    let calling = match prompt.tools.choice {
        Choice::Auto => {
            prompt.tools.own.iter().any(|tool| tool.is_strict).then(|| json!({"mode": "VALIDATED"}))
        }
        Choice::None => Some(json!({"mode": "NONE"})),
        Choice::Required => Some(json!({"mode": "ANY"})),
        Choice::Named(name) => Some(json!({"mode": "ANY", "allowedFunctionNames": [name]})),
    };
    let is_mixed =
        !prompt.tools.built_in.is_empty() && prompt.target.dialect.tools.needs_flag_to_mix;
    Object::new()
        .with("functionCallingConfig", calling)
        .with("includeServerSideToolInvocations", is_mixed.then_some(true))
}

fn contents<'a>(prompt: &Prompt<'_>, turns: &'a [Turn<'_>]) -> Vec<Content<'a>> {
    let mut contents: Vec<Content<'a>> = Vec::new();
    let mut last: Option<&Turn<'_>> = None;
    // A result has an id only if the server gave its call one.
    let mut own_ids = Vec::new();
    for turn in turns {
        let (role, parts) = match turn {
            Turn::Reply(reply) if reply.pieces.is_empty() => continue,
            Turn::User(said) => ("user", parts(said)),
            Turn::Note(text) => ("user", vec![Body::Text((*text).into()).into()]),
            Turn::Reply(reply) => {
                own_ids.clear();
                (
                    "model",
                    reply_parts(
                        reply,
                        prompt.target.dialect.reasoning.needs_signature_on_calls,
                        &mut own_ids,
                    ),
                )
            }
            Turn::Result(result) => {
                let id = Some(&*result.id).filter(|id| own_ids.contains(id));
                let outcome = if result.is_error { Outcome::Error } else { Outcome::Output };
                let response = outcome((*result.said.text).into());
                ("user", vec![Body::FunctionResponse { id, name: &result.name, response }.into()])
            }
        };
        // The results of one reply share a content, and the server counts its parts against the calls.
        let is_result = |turn: &Turn<'_>| matches!(turn, Turn::Result(_));
        match contents.last_mut() {
            Some(open) if open.role == role && last.is_some_and(is_result) == is_result(turn) => {
                open.parts.extend(parts)
            }
            _ => contents.push(Content { role, parts }),
        }
        last = Some(turn);
    }
    contents
}

fn parts<'a>(said: &'a Said<'_>) -> Vec<Part<'a>> {
    let text = (!is_blank(&said.text)).then(|| Body::Text((*said.text).into()));
    let attachment = |each: &'a Attachment<'_>| match &each.data {
        Data::Url(file_uri) => Body::FileData { mime_type: each.media_type_or_guess(), file_uri },
        data => Body::InlineData { mime_type: each.media_type, data: data.as_str().into() },
    };
    text.into_iter().chain(said.attachments.iter().map(attachment)).map(Part::from).collect()
}

/// Only the first call of a reply needs a signature.
fn reply_parts<'a>(
    reply: &'a Replayed<'_>,
    mut needs_signature: bool,
    own_ids: &mut Vec<&'a str>,
) -> Vec<Part<'a>> {
    let part = |piece: &'a Piece<'_>| match piece {
        Piece::Text { text, signature, .. } => Part::Ours {
            body: Body::Text((**text).into()),
            thought_signature: signature.as_deref(),
        },
        Piece::Call(call) => {
            let id = call.memo.has_id.then_some(&*call.id);
            own_ids.extend(id);
            let placeholder = std::mem::take(&mut needs_signature).then_some(PLACEHOLDER_SIGNATURE);
            Part::Ours {
                body: Body::FunctionCall { id, name: &call.name, args: Verbatim(&call.arguments) },
                thought_signature: call.memo.signature.as_deref().or(placeholder),
            }
        }
        Piece::Block(part) => Part::Unchanged(part),
    };
    reply.pieces.iter().map(part).collect()
}
