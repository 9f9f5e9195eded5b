//! A server that refuses what the table thought it would take costs one request, not the call.

use invocant_core::model::{ModelSettings, ReasoningEffort};

use crate::support::*;

fn with_settings(protocol: Protocol, name: &str) -> Talk {
    let mut talk = Talk::with(protocol, name);
    let settings = ModelSettings::new().with_temperature(0.5).with_stop_sequences(["END"]);
    talk.extras.settings = settings.with_reasoning(ReasoningEffort::High);
    talk
}

#[test]
fn what_invocant_chose_to_add_stays_out_for_the_session_once_it_is_refused() {
    let gpt = current(Responses);
    let cases = [
        (
            Responses,
            gpt,
            "summary\":\"auto",
            400,
            "Your organization must be verified to generate reasoning summaries.",
        ),
        (
            Responses,
            gpt,
            "\"stream\"",
            400,
            "Your organization must be verified to stream this model.",
        ),
        (
            Responses,
            gpt,
            "breakpoint",
            400,
            "Unknown parameter: 'input[0].content[0].prompt_cache_breakpoint'.",
        ),
        (Messages, CLAUDE, "\"strict\"", 400, "Schema is too complex for compilation."),
        (
            Chat,
            "anthropic/claude-haiku-4.5",
            "cache_control",
            400,
            "Extra inputs are not permitted: cache_control",
        ),
        (
            Converse,
            current(Converse),
            "cachePoint",
            403,
            "You invoked an unsupported model or your request did not allow prompt caching.",
        ),
    ];
    for (protocol, name, sign, status, complaint) in cases {
        let mut talk = with_settings(protocol, name);
        talk.mock.push(refusal(status, complaint));
        talk.say("One.");
        talk.say("Two.");
        let has_it = talk.mock.bodies().into_iter().map(|body| body.to_string().contains(sign));
        assert_eq!(Vec::from_iter(has_it), [true, false, false, false, false], "{complaint}");
    }
}

#[test]
fn a_setting_that_an_unknown_model_lacks_is_reported_and_is_tried_again_in_the_next_call() {
    let cases = [
        (
            "temperature",
            "temperature",
            "Unsupported parameter: 'temperature' is not supported with this model.",
        ),
        ("reasoning_effort", "reasoning", "Model m does not support parameter reasoningEffort."),
        (
            "stop",
            "stop_sequences",
            "Unsupported parameter: 'stop' is not supported with this model.",
        ),
    ];
    for (field, what, complaint) in cases {
        let mut talk = with_settings(Chat, "m");
        talk.mock.push(refusal(400, complaint));
        talk.say("One.");
        assert_eq!(talk.left_out(), [what]);
        talk.say("Two.");
        let has_it = talk.mock.bodies().into_iter().map(|body| body.get(field).is_some());
        assert_eq!(Vec::from_iter(has_it), [true, false, false, true, true]);
    }
}

#[test]
fn a_value_out_of_range_or_a_complaint_about_something_else_fails_the_call() {
    for complaint in
        ["temperature: must be at most 0.3", "This model is restricted to some regions."]
    {
        let mut talk = with_settings(Chat, "gpt-4.1");
        talk.mock.push(refusal(400, complaint));
        assert!(talk.fail("Go.").to_string().contains(complaint));
    }
}

#[test]
fn a_message_that_is_over_a_rate_limit_by_itself_does_not_fail_the_next_call_too() {
    let error = serde_json::json!({"error": {"code": "rate_limit_exceeded", "message": "Limit 6000, Requested 25000"}});
    let mut talk = Talk::with(Chat, "m");
    (0..2).for_each(|_| talk.mock.push(Canned::ok(error.to_string()).status(413)));
    assert!(!talk.fail("word ".repeat(20_000)).is_retryable());
    talk.say("Shorter.");
    assert_eq!(talk.left_out(), ["an earlier message"]);
}
