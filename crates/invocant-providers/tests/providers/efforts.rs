//! Each model gets the nearest effort that it takes, and no sampling that it refuses.

use invocant_core::model::ModelSettings;
use invocant_core::model::ReasoningEffort::{High, Low, Max, Medium, Off};

use crate::settings::{asked, every_setting};
use crate::support::*;

#[test]
fn every_effort_becomes_a_word_that_the_model_takes() {
    let (openai, google) =
        ("https://api.openai.com/v1", "https://generativelanguage.googleapis.com");
    let (xai, moonshot) = ("https://api.x.ai/v1", "https://api.moonshot.ai/v1");
    let (mistral, groq) = ("https://api.mistral.ai/v1", "https://api.groq.com/openai/v1");
    // The words for Off, Low, Medium, High and Max.
    let cases = [
        (Responses, openai, "o3", "low low medium high high"),
        (Responses, openai, "gpt-5", "low low medium high high"),
        (Responses, openai, "gpt-5-2025-08-07", "low low medium high high"),
        (Responses, openai, "gpt-5-chat-latest", "- - - - -"),
        (Responses, openai, "gpt-5-pro", "high high high high high"),
        (Responses, openai, "gpt-5.1", "none low medium high high"),
        (Responses, openai, "gpt-5.2-chat-latest", "medium medium medium medium medium"),
        (Responses, openai, "gpt-5.5-pro", "medium medium medium high xhigh"),
        (Responses, openai, "gpt-5.6", "none low medium high max"),
        (Responses, openai, "gpt-6.2-sol", "low low medium high max"),
        (Chat, openai, "gpt-5.5", "none - - - -"),
        (Responses, xai, "grok-4.3", "none low medium high high"),
        (Chat, xai, "grok-4.7", "low low medium high xhigh"),
        (Responses, xai, "grok-4.20-0309-reasoning", "- - - - -"),
        (Responses, xai, "grok-3-mini", "none low high high high"),
        (Chat, moonshot, "kimi-k2.6", "- - - - -"),
        (Chat, moonshot, "kimi-k2.7-code", "- - - - -"),
        (Chat, moonshot, "kimi-k3.1-pro", "low low high high max"),
        (Chat, mistral, "mistral-medium-latest", "none high high high high"),
        (Chat, mistral, "mistral-large-latest", "low low medium high high"),
        (Chat, mistral, "codestral-latest", "- - - - -"),
        (Chat, groq, "qwen/qwen3-32b", "none - - - -"),
        (Gemini, google, "gemini-2.0-flash", "- - - - -"),
        (Gemini, google, "gemini-3-pro-preview", "LOW LOW HIGH HIGH HIGH"),
        (Gemini, google, "gemini-4-neon", "LOW LOW MEDIUM HIGH XHIGH"),
        (Gemini, google, "gemma-4-31b-it", "MINIMAL MINIMAL HIGH HIGH HIGH"),
    ];
    let places = [
        "/reasoning_effort",
        "/reasoning/effort",
        "/generationConfig/thinkingConfig/thinkingLevel",
    ];
    for (protocol, url, name, expected) in cases {
        let words = [Off, Low, Medium, High, Max].map(|effort| {
            let talk =
                asked(Talk::with(protocol, name).at(url), every_setting().with_reasoning(effort));
            let sent = talk.sent();
            let word = places.iter().find_map(|place| sent.pointer(place)?.as_str());
            assert!(word.is_some() || effort == Off || talk.left_out().contains(&"reasoning"));
            word.unwrap_or("-").to_owned()
        });
        assert_eq!(words.join(" "), expected, "{name}");
        asked(Talk::with(protocol, name).at(url), every_setting());
    }
}

#[test]
fn a_model_that_has_stopped_reasoning_takes_a_temperature() {
    let settings = ModelSettings::new().with_temperature(0.5).with_reasoning(Off);
    let talk = asked(Talk::with(Responses, "gpt-6-luna"), settings);
    assert_eq!((&talk.sent()["temperature"], talk.left_out().len()), (&0.5.into(), 0));
}

#[test]
fn another_vendors_model_on_messages_gets_a_budget_and_not_claudes_own_words() {
    let talk = asked(
        Talk::with(Messages, "gpt-oss:20b").at(URL),
        ModelSettings::new().with_reasoning(Low),
    );
    assert_eq!(
        talk.sent()["thinking"],
        serde_json::json!({"type": "enabled", "budget_tokens": 2048})
    );
}
