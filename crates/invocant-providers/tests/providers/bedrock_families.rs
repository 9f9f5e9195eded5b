//! Converse is one protocol, but each family of models takes its own part of it. The mock knows which.

use invocant_core::message::Document;
use invocant_core::model::{ModelSettings, ReasoningEffort};
use invocant_core::*;
use serde_json::json;

use crate::settings::{asked, every_setting};
use crate::support::*;

const NOVA: &str = "us.amazon.nova-2-lite-v1:0";
const LLAMA: &str = "us.meta.llama3-3-70b-instruct-v1:0";
const PROFILE: &str = "arn:aws:bedrock:eu-west-3:123456789012:application-inference-profile/a1";
const FAMILIES: [&str; 20] = [
    NOVA,
    LLAMA,
    PROFILE,
    "us.amazon.nova-pro-v1:0",
    "global.amazon.ergo-1.0",
    "global.anthropic.claude-sonnet-5-6",
    "us.anthropic.claude-fable-5",
    "us.anthropic.claude-opus-4-1-20250805-v1:0",
    "us.mistral.pixtral-large-2502-v1:0",
    "mistral.mistral-large-3-675b-instruct",
    "us.writer.palmyra-x5-v1:0",
    "deepseek.v3.2",
    "openai.gpt-oss-120b-1:0",
    "global.openai.gpt-6.2-sol",
    "us.xai.grok-4.7",
    "qwen.qwen3-32b-v1:0",
    "zai.glm-5",
    "moonshotai.kimi-k2.5",
    "minimax.minimax-m2",
    "google.gemma-3-27b-it",
];

#[test]
fn every_family_runs_a_tool_loop_with_every_setting_and_effort() {
    use ReasoningEffort::*;
    for name in FAMILIES {
        for effort in [Off, Low, Medium, High, Max] {
            let mut talk =
                asked(Talk::with(Converse, name), every_setting().with_reasoning(effort));
            assert_eq!(talk.say("Try 3."), r#"The tool says {"n":3}."#, "{name}");
            talk.assert_only_grew(0);
        }
    }
}

#[test]
fn every_family_takes_a_message_after_a_result_and_attachments_in_both() {
    let files = Content::from("See.")
        .with_image(Image::from_bytes("image/png", png(8, 8)))
        .with_document(Document::from_bytes("application/pdf", "%PDF-1.7"));
    let (first, second) = (ToolCall::new("a", "f", "{}"), ToolCall::new("b", "f", "{}"));
    let history = [
        Message::user("Go."),
        Reply::default().with_tool_calls([first.clone(), second.clone()]).into(),
        ToolResult::error(&first, "No.").into(),
        ToolResult::new(&second, files.clone()).into(),
    ];
    for name in FAMILIES {
        for next in [Content::from("Never mind."), files.clone()] {
            let mut talk = Talk::with(Converse, name).after(history.clone());
            talk.say(next.clone());
            assert!(talk.sent_text().contains(next.text()), "{name}");
            talk.assert_only_grew(0);
        }
    }
}

#[test]
fn an_effort_goes_in_the_familys_own_field() {
    let cases = [
        (NOVA, json!({"reasoningConfig": {"type": "enabled", "maxReasoningEffort": "medium"}})),
        ("openai.gpt-oss-120b-1:0", json!({"reasoning_effort": "medium"})),
        (
            "global.openai.gpt-6.2-sol",
            json!({"reasoning": {"effort": "medium", "summary": "auto"}}),
        ),
        ("us.xai.grok-4.7", json!({"reasoning": {"effort": "medium"}})),
        ("deepseek.v3.2", json!({"reasoning_effort": "high"})),
        ("qwen.qwen3-32b-v1:0", json!({"reasoning_config": "high"})),
        (LLAMA, json!(null)),
    ];
    for (name, fields) in cases {
        let settings = ModelSettings::new().with_reasoning(ReasoningEffort::Medium);
        let talk = asked(Talk::with(Converse, name), settings);
        assert_eq!(talk.sent()["additionalModelRequestFields"], fields);
        assert_eq!(talk.left_out() == ["reasoning"], fields.is_null());
    }
}

#[test]
fn nova_keeps_its_marks_on_the_users_own_messages() {
    let mut talk = Talk::with(Converse, NOVA);
    talk.say("One.");
    talk.say("Two.");
    assert_eq!(crate::caching::marked(&talk), [0, 4]);
}

#[test]
fn llama_streams_only_when_it_has_no_tools() {
    let mut talk = Talk::with(Converse, LLAMA);
    talk.say("One.");
    talk.tools.clear();
    talk.say("Two.");
    assert_eq!(
        Vec::from_iter(talk.mock.parsed().iter().map(|it| it.streams)),
        [false, false, true]
    );
}

#[test]
fn a_profile_that_hides_its_model_is_asked_in_its_own_region_as_claude_until_it_refuses() {
    let mut talk = Talk::with(Converse, PROFILE);
    talk.say("One.");
    assert_eq!(talk.model.server_address(), Some(("bedrock-runtime.eu-west-3.amazonaws.com", 443)));
    assert!(talk.sent_text().contains("cachePoint") && talk.sent_text().contains("64000"));

    let mut talk = Talk::with(Converse, PROFILE);
    talk.mock.push(refusal(400, "Malformed input request, please reformat your input."));
    talk.say("One.");
    talk.say("Two.");
    assert!(!talk.sent_text().contains("cachePoint") && !talk.sent_text().contains("maxTokens"));
    assert_eq!(talk.mock.requests().len(), 5);
}
