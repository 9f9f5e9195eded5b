//! Each setting is sent in its protocol's words, or an event says that it is not.

use invocant_core::model::ReasoningEffort::{High, Low, Max, Off};
use invocant_core::model::{ModelSettings, ProviderTool};
use invocant_core::*;
use serde_json::{Value, json};

use crate::support::*;

pub(crate) fn every_setting() -> ModelSettings {
    let sampled =
        ModelSettings::new().with_temperature(0.5).with_top_p(0.9).with_max_output_tokens(3000);
    sampled
        .with_stop_sequences(["END"])
        .with_parallel_tool_calls(false)
        .with_user("u1")
        .with_cache_key("k1")
}

pub(crate) fn asked(mut talk: Talk, settings: ModelSettings) -> Talk {
    talk.extras.settings = settings;
    talk.say("Go.");
    talk
}

#[track_caller]
fn assert_has(body: &Value, expected: &Value) {
    for (name, value) in expected.as_object().unwrap() {
        assert_eq!(&body[name], value, "{name} in {body}");
    }
}

#[test]
fn every_setting_is_sent_or_reported() {
    let cases = [
        (
            Talk::with(Chat, "m").at(URL),
            json!({"temperature": 0.5, "top_p": 0.9, "max_tokens": 3000, "stop": ["END"],
                "parallel_tool_calls": false, "user": "u1", "prompt_cache_key": "k1"}),
            &[][..],
        ),
        (
            Talk::with(Responses, "gpt-5.4"),
            json!({"temperature": 0.5, "top_p": 0.9, "max_output_tokens": 3000,
                "parallel_tool_calls": false, "safety_identifier": "u1", "prompt_cache_key": "k1"}),
            &["stop_sequences"],
        ),
        (
            Talk::new(Responses),
            json!({"max_output_tokens": 3000}),
            &["stop_sequences", "temperature", "top_p"],
        ),
        (
            Talk::with(Messages, "claude-haiku-4-5"),
            json!({"temperature": 0.5, "max_tokens": 3000, "stop_sequences": ["END"], "metadata": {"user_id": "u1"},
                "tool_choice": {"type": "auto", "disable_parallel_tool_use": true}}),
            &["cache_key", "top_p"],
        ),
        (Talk::new(Messages), json!({"max_tokens": 3000}), &["cache_key", "temperature", "top_p"]),
        (
            Talk::new(Gemini),
            json!({"generationConfig": {"temperature": 0.5, "topP": 0.9, "maxOutputTokens": 3000, "stopSequences": ["END"]}}),
            &["cache_key", "parallel_tool_calls", "user"],
        ),
        (
            Talk::with(Converse, "us.amazon.nova-pro-v1:0"),
            json!({"inferenceConfig": {"temperature": 0.5, "topP": 0.9, "maxTokens": 3000, "stopSequences": ["END"]}}),
            &["cache_key", "parallel_tool_calls", "user"],
        ),
    ];
    for (talk, expected, left_out) in cases {
        let talk = asked(talk.changed(|model| model.max_output_tokens(77)), every_setting());
        assert_has(&talk.sent(), &expected);
        assert_eq!(talk.left_out(), left_out);
    }
}

#[test]
fn an_effort_is_put_in_each_models_own_terms() {
    let gemini = |config: Value| json!({"generationConfig": {"thinkingConfig": config}});
    let cases = [
        (Talk::with(Chat, "m").at(URL), High, json!({"reasoning_effort": "high"}), false),
        (
            Talk::with(Chat, "deepseek-v4-pro").at("https://api.deepseek.com"),
            Off,
            json!({"thinking": {"type": "disabled"}, "reasoning_effort": null}),
            false,
        ),
        (
            Talk::new(Responses),
            Max,
            json!({"reasoning": {"effort": "max", "summary": "auto"}}),
            false,
        ),
        (Talk::new(Responses), Off, json!({"reasoning": {"effort": "low"}}), true),
        (Talk::with(Responses, "gpt-6-luna"), Off, json!({"reasoning": {"effort": "none"}}), false),
        (Talk::with(Responses, "gpt-4.1"), Low, json!({"reasoning": null}), true),
        (
            Talk::new(Messages),
            High,
            json!({"thinking": {"type": "adaptive", "display": "summarized"}, "output_config": {"effort": "high"}}),
            false,
        ),
        (
            Talk::with(Messages, "claude-sonnet-5-5"),
            Off,
            json!({"thinking": {"type": "between_tools"}}),
            false,
        ),
        (
            Talk::with(Messages, "claude-haiku-4-5"),
            High,
            json!({"thinking": {"type": "enabled", "budget_tokens": 16384}, "max_tokens": 64000}),
            false,
        ),
        (
            Talk::with(Messages, "claude-haiku-4-5").changed(|model| model.max_output_tokens(500)),
            High,
            json!({"thinking": null}),
            true,
        ),
        (
            Talk::new(Gemini),
            Max,
            gemini(json!({"thinkingLevel": "HIGH", "includeThoughts": true})),
            false,
        ),
        (
            Talk::new(Gemini),
            Off,
            gemini(json!({"thinkingLevel": "LOW", "includeThoughts": true})),
            true,
        ),
        (Talk::with(Gemini, "gemini-2.5-flash"), Off, gemini(json!({"thinkingBudget": 0})), false),
        (
            Talk::new(Converse),
            Low,
            json!({"additionalModelRequestFields": {"thinking": {"type": "adaptive", "display": "summarized"}}, "outputConfig": {"effort": "low"}}),
            false,
        ),
    ];
    for (talk, effort, expected, is_reported) in cases {
        let talk = asked(talk, ModelSettings::new().with_reasoning(effort));
        assert_has(&talk.sent(), &expected);
        assert_eq!(talk.left_out() == ["reasoning"], is_reported, "{expected}");
    }
}

#[test]
fn on_chat_completions_a_model_that_cannot_reason_beside_tools_stops_reasoning_or_names_the_way_out()
 {
    let talk = asked(Talk::with(Chat, "gpt-6-luna"), ModelSettings::new());
    assert_eq!(
        (&talk.sent()["reasoning_effort"], talk.left_out()),
        (&json!("none"), vec!["reasoning"])
    );
    let mut talk = Talk::with(Chat, "gpt-6.2-sol");
    assert!(
        talk.fail("Go.").to_string().contains("OpenAiResponses") && talk.mock.requests().is_empty()
    );
    talk.tools.clear();
    talk.say("");
}

#[test]
fn a_forced_call_is_sent_where_it_works_and_names_the_setting_where_it_does_not() {
    let thinking = |model: invocant_providers::HttpModel| {
        model.body_field("thinking", json!({"type": "enabled", "budget_tokens": 1024}))
    };
    let cases = [
        (Talk::with(Messages, "claude-haiku-4-5"), true),
        (Talk::new(Gemini), true),
        (Talk::with(Converse, "us.amazon.nova-pro-v1:0"), true),
        (Talk::new(Messages), false),
        (Talk::new(Converse), false),
        (Talk::with(Messages, "claude-haiku-4-5").changed(thinking), false),
        (Talk::with(Chat, "deepseek-v4-pro").at("https://api.deepseek.com"), false),
    ];
    for (mut talk, works) in cases {
        talk.choice = ToolChoice::named("f");
        if works {
            talk.say("Go.");
            let sent = talk.mock.bodies().remove(0);
            assert!(format!("{} {}", sent["tool_choice"], sent["toolConfig"]).contains(r#""f""#));
        } else {
            let error = talk.fail("Go.");
            assert!(
                error.kind() == ModelErrorKind::InvalidRequest
                    && error.to_string().contains("tool_choice")
            );
            assert!(talk.mock.requests().is_empty());
        }
    }
}

#[test]
fn a_providers_tool_is_defined_in_its_words_or_reported() {
    let cases = [
        (Talk::new(Chat), "", &["code_execution", "web_fetch", "web_search"][..]),
        (
            Talk::new(Responses),
            "web_search code_interpreter web_search_call.action.sources",
            &["web_fetch"],
        ),
        (
            Talk::new(Messages),
            "web_search_20250305 web_fetch_20250910 code_execution_20250825",
            &[],
        ),
        (Talk::new(Gemini), "googleSearch urlContext codeExecution", &[]),
        (
            Talk::with(Converse, "us.amazon.nova-2-lite-v1:0"),
            "nova_grounding nova_code_interpreter",
            &["web_fetch"],
        ),
    ];
    for (mut talk, words, left_out) in cases {
        talk.extras.provider_tools = vec![
            ProviderTool::web_search(),
            ProviderTool::web_fetch(),
            ProviderTool::code_execution(),
        ];
        talk.say("Go.");
        assert!(words.split(' ').all(|word| talk.sent_text().contains(word)), "{words}");
        assert_eq!(talk.left_out(), left_out);
    }
}

#[test]
fn a_search_never_runs_without_its_list_of_domains() {
    for (protocol, is_enforced) in [(Messages, true), (Responses, true), (Gemini, false)] {
        let mut talk = Talk::new(protocol);
        talk.extras.provider_tools =
            vec![ProviderTool::web_search().with_allowed_domains(["docs.rs"])];
        if is_enforced {
            talk.say("Go.");
            assert!(talk.sent_text().contains(r#""allowed_domains":["docs.rs"]"#));
        } else {
            assert!(
                talk.fail("Go.").to_string().contains("allowed_domains")
                    && talk.mock.requests().is_empty()
            );
        }
    }
}
