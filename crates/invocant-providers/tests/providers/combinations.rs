//! The manual's promises hold together, on each family: no strict mock refuses a first attempt.

use invocant_core::message::Document;
use invocant_core::model::{ModelSettings, ReasoningEffort};
use invocant_core::*;
use serde_json::{Value, json};

use crate::support::*;

const MODELS: &[(Protocol, &str, &str)] = &[
    (Responses, "gpt-6.2-sol", ""),
    (Responses, "gpt-5-mini", ""),
    (Responses, "gpt-4.1", ""),
    (Responses, "grok-4.7", "https://api.x.ai/v1"),
    (Chat, "gpt-5.5", ""),
    (Chat, "anthropic/claude-sonnet-5.5", "https://openrouter.ai/api/v1"),
    (Chat, "mistral-medium-latest", "https://api.mistral.ai/v1"),
    (Chat, "kimi-k3", "https://api.moonshot.ai/v1"),
    (Chat, "deepseek-v4-pro", "https://api.deepseek.com/v1"),
    (Messages, CLAUDE, ""),
    (Messages, "claude-haiku-4-5", ""),
    (Messages, "claude-opus-4-1", ""),
    (Gemini, "gemini-3.8-flash", ""),
    (Gemini, "gemini-2.5-flash", ""),
    (Converse, "global.anthropic.claude-sonnet-5-6", ""),
    (Converse, "eu.anthropic.claude-haiku-4-5-20251001-v1:0", ""),
    (Converse, "us.amazon.nova-pro-v1:0", ""),
    (Converse, "us.amazon.nova-2-lite-v1:0", ""),
    (Converse, "us.meta.llama4-scout-17b-instruct-v1:0", ""),
    (Converse, "mistral.mistral-large-2407-v1:0", ""),
    (Converse, "us.writer.palmyra-x5-v1:0", ""),
    (Converse, "openai.gpt-oss-120b-1:0", ""),
];

fn talk(&(protocol, name, url): &(Protocol, &str, &str)) -> Talk {
    let talk = Talk::with(protocol, name);
    if url.is_empty() { talk } else { talk.at(url) }
}

/// What went wrong in a call that should need one request for each reply.
fn fault(talk: &mut Talk, content: impl Into<Content>) -> Option<String> {
    let (requests, replies) = (talk.mock.requests().len(), talk.replies().len());
    let result = talk.call(content, |call| call);
    let resent = (talk.mock.requests().len() - requests) - (talk.replies().len() - replies);
    match result {
        Err(error) => Some(format!("{}: {error}", talk.model.name())),
        Ok(_) => (resent > 0).then(|| format!("{}: {resent} refused", talk.model.name())),
    }
}

#[track_caller]
fn assert_none(faults: Vec<String>) {
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

fn step(id: &str, result: impl Into<Content>) -> [Message; 2] {
    let call = ToolCall::new(id, "f", r#"{"n":1}"#);
    [Reply::default().with_tool_call(call.clone()).into(), ToolResult::new(&call, result).into()]
}

#[test]
fn every_effort_goes_with_every_other_setting_and_limit() {
    use ReasoningEffort::{High, Low, Max, Off};
    let mut faults = Vec::new();
    for model in MODELS {
        for (effort, limit) in [(Off, 1), (Low, 1025), (High, 2000), (Max, 900_000), (Max, 16)] {
            let mut talk = talk(model);
            let settings = ModelSettings::new().with_temperature(0.3).with_top_p(0.9);
            let settings = settings.with_stop_sequences(["END"]).with_parallel_tool_calls(false);
            talk.extras.settings = settings.with_reasoning(effort).with_max_output_tokens(limit);
            faults.extend(fault(&mut talk, "Go 1.").map(|it| format!("{effort:?} {limit} {it}")));
        }
    }
    assert_none(faults);
}

#[test]
fn a_session_goes_on_at_any_family_after_all_the_others() {
    let (mut faults, mut conversation) = (Vec::new(), Conversation::default());
    for (turn, model) in MODELS.iter().chain(MODELS.iter().rev()).enumerate() {
        let mut talk = Talk { conversation, ..talk(model) };
        faults.extend(fault(&mut talk, format!("Go {turn}.")));
        conversation = talk.conversation;
    }
    assert_none(faults);
}

#[test]
fn each_family_takes_the_note_that_it_repeats_itself() {
    let mut faults = Vec::new();
    for model in MODELS {
        let steps = ["a", "b", "c"].into_iter().flat_map(|id| step(id, "the same"));
        let mut talk = talk(model).after([Message::user("Go.")].into_iter().chain(steps));
        faults.extend(fault(&mut talk, ""));
        assert!(talk.sent_text().contains("the same tool call"), "{model:?}");
        faults.extend(fault(&mut talk, "Go 2."));
    }
    assert_none(faults);
}

#[test]
fn the_newest_of_many_documents_from_tools_is_sent_whatever_their_names() {
    let mut faults = Vec::new();
    for model in MODELS.iter().filter(|(protocol, ..)| *protocol == Converse) {
        let pdf = |n: usize| Document::from_bytes("application/pdf", format!("%PDF-1.4 {n}"));
        let names = ["a.pdf", "a.pdf", "a  b?.pdf", "", "a", "é.pdf", "a.pdf"].iter().enumerate();
        let steps = names.flat_map(|(n, name)| step(&format!("c{n}"), pdf(n).with_name(name)));
        let mut talk = talk(model).after([Message::user("Go.")].into_iter().chain(steps));
        faults.extend(fault(&mut talk, ""));
        assert!(talk.sent_text().contains(pdf(6).base64().unwrap()), "{model:?}");
        faults.extend(fault(&mut talk, pdf(7)));
    }
    assert_none(faults);
}

#[test]
fn a_tool_is_strict_only_where_its_schema_fits() {
    let object =
        |n: Value| json!({ "type": "object", "properties": { "n": n }, "required": ["n"] });
    let either = |other: Value| object(json!({ "anyOf": [{ "type": "integer" }, other] }));
    let schemas = [
        object(
            json!({ "type": "integer", "minimum": 0, "multipleOf": 1, "default": 1, "format": "uint8" }),
        ),
        object(json!({ "type": ["integer", "null"], "enum": [1, null] })),
        object(json!({ "allOf": [{ "type": "integer" }, { "maximum": 9 }] })),
        object(json!({ "oneOf": [{ "type": "integer" }, { "type": "string", "format": "uri" }] })),
        object(json!({ "not": { "type": "string" } })),
        object(json!({ "const": 1 })),
        object(json!({})),
        either(
            json!({ "type": "array", "items": { "$ref": "#" }, "minItems": 2, "uniqueItems": true }),
        ),
        either(json!({ "type": "object", "additionalProperties": { "type": "string" } })),
        either(json!({ "type": "object", "properties": { "a b": { "type": "string" } } })),
    ];
    let mut faults = Vec::new();
    for model in MODELS {
        let all = schemas.iter().cycle().take(40).enumerate();
        let all = Vec::from_iter(all.map(|(n, schema)| echo(&format!("f{n}"), schema.clone())));
        for tools in all[..schemas.len()].chunks(1).chain([&all[..]]) {
            let mut talk = Talk { tools: tools.to_vec(), ..talk(model) };
            faults.extend(fault(&mut talk, "Go 1.").map(|it| format!("{} {it}", tools.len())));
        }
    }
    assert_none(faults);
}

#[test]
fn errors_as_vendors_word_them_are_an_overflow_only_if_the_conversation_is_too_long() {
    let wrapped = |words: &str| format!("The model returned the following errors: {words}");
    let mut faults = Vec::new();
    for (protocol, status, message, is_overflow) in [
        (Converse, 400, wrapped("prompt is too long: 210000 tokens > 200000 maximum"), true),
        (Converse, 400, wrapped("tools.0.custom.description: too many tokens"), false),
        (Converse, 429, "Too many tokens, please wait before trying again.".to_owned(), false),
        (Messages, 400, "tools.3.description: too many tokens".to_owned(), false),
        (Messages, 400, "messages.3.content: prompt is too long".to_owned(), true),
        (
            Chat,
            400,
            "Provider returned error: tools.0.description: too many tokens".to_owned(),
            false,
        ),
        (Chat, 400, "Input is too long: fewer tools would also help".to_owned(), true),
    ] {
        let mut talk = Talk::new(protocol);
        (0..8).for_each(|_| talk.mock.push(refusal(status, &message)));
        if (talk.fail("Go.").kind() == ModelErrorKind::ContextOverflow) != is_overflow {
            faults.push(message);
        }
    }
    assert_none(faults);
}
