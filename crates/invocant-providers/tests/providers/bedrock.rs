//! What is particular to Bedrock: binary frames, signatures, and no way to forbid tools.

use std::time::Duration;

use invocant_core::*;
use invocant_providers::{AwsCredentials, Bedrock};
use invocant_strict_mock::{Said, frame};
use serde_json::{Value, json};

use crate::support::child::is_child_with;
use crate::support::*;

fn event(name: &str, data: Value) -> Vec<u8> {
    frame(&[(":message-type", "event"), (":event-type", name)], &data)
}

fn calling() -> Vec<u8> {
    let calls = vec![("a".into(), "f".into(), json!({"n": 1}))];
    Said { text: "Grüße 😀".into(), calls, ..Said::default() }.render(Converse, true)
}

#[test]
fn frames_are_read_however_they_are_cut() {
    for size in [1, 5, 64, usize::MAX] {
        let played = Scene::new(Converse, [Canned::cut(calling(), || size)]).play();
        assert_eq!((&*played.shown(), played.ran()), ("Grüße 😀", json!([["f", {"n": 1}]])));
    }
}

#[test]
fn a_stream_that_is_cut_or_damaged_before_its_stop_runs_no_tool() {
    let whole = calling();
    let stop = whole.windows(11).position(|window| window == b"messageStop").unwrap();
    for at in (0..stop).step_by(3) {
        let mut damaged = whole.clone();
        damaged[at] ^= 0x41;
        for body in [&whole[..at], &damaged] {
            let played = play(Converse, body);
            assert!(played.result.is_err() && played.ran.is_empty(), "{at}");
        }
    }
}

#[test]
fn an_exception_in_the_stream_is_typed() {
    let cases = [
        ("throttlingException", "Too many tokens, please wait.", ModelErrorKind::RateLimit),
        (
            "validationException",
            "Input is too long for requested model.",
            ModelErrorKind::ContextOverflow,
        ),
        ("validationException", "No.", ModelErrorKind::InvalidRequest),
        ("modelStreamErrorException", "No.", ModelErrorKind::Overloaded),
        ("serviceUnavailableException", "No.", ModelErrorKind::Overloaded),
    ];
    for (name, message, kind) in cases {
        let played = play(
            Converse,
            frame(
                &[(":message-type", "exception"), (":exception-type", name)],
                &json!({"message": message}),
            ),
        );
        assert!(
            played.error().kind() == kind && played.error().to_string().contains(message),
            "{name}"
        );
    }
    assert_eq!(play(Converse, "<html>Sign in</html>").error().kind(), ModelErrorKind::InvalidReply);
}

#[test]
fn cached_tokens_count_as_input_and_a_router_names_its_model() {
    let usage = json!({"inputTokens": 5, "cacheReadInputTokens": 100, "cacheWriteInputTokens": 20, "outputTokens": 9});
    let metadata = json!({"usage": usage, "trace": {"promptRouter": {"invokedModelId": "chosen"}}});
    let played = play(
        Converse,
        [event("messageStop", json!({"stopReason": "end_turn"})), event("metadata", metadata)]
            .concat(),
    );
    assert_eq!(
        played.reply().usage(),
        Some(Usage::new(125, 9).with_cached_tokens(100).with_cache_write_tokens(20))
    );
    assert_eq!(played.reply().model(), Some("chosen"));
}

#[test]
fn an_endless_reply_meets_a_limit() {
    let cases = [
        (event("contentBlockDelta", json!({"delta": {"text": "x"}})), "max_reply_bytes"),
        (
            event(
                "contentBlockStart",
                json!({"start": {"toolUse": {"toolUseId": "a", "name": "f"}}}),
            ),
            "max_tool_calls",
        ),
        (
            event("contentBlockDelta", json!({"delta": {"text": "x".repeat(2000)}})),
            "max_event_bytes",
        ),
    ];
    for (piece, setting) in cases {
        let mut scene =
            Scene::new(Converse, [Canned::steps([Step::Repeat(piece.into(), Duration::ZERO)])]);
        scene.model = model!(Converse, scene.mock, |model| model
            .max_event_bytes(2000)
            .max_reply_bytes(5000)
            .max_tool_calls(3));
        assert!(scene.play().error().to_string().contains(setting));
    }
}

#[test]
fn where_tools_are_forbidden_past_calls_are_told_as_text() {
    let mut talk = Talk::new(Converse);
    talk.say("Try 3.");
    talk.choice = ToolChoice::None;
    talk.say("More.");
    assert!(talk.sent()["toolConfig"].is_null() && talk.sent_text().contains("[The tool f gave:]"));
}

#[test]
fn credentials_from_the_environment_sign_for_their_region_and_show_nowhere() {
    let variables = [
        ("AWS_ACCESS_KEY_ID", "AKIDEXAMPLE"),
        ("AWS_SECRET_ACCESS_KEY", "hunter-1"),
        ("AWS_SESSION_TOKEN", "hunter-2"),
        ("AWS_DEFAULT_REGION", "eu-west-3"),
        ("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", "http://mock.invalid"),
    ];
    if is_child_with(|| variables.map(|(name, value)| (name, value.into())).into()) {
        let mut talk = Talk::new(Converse);
        talk.model = Bedrock::from_env(talk.mock.clone(), "m").unwrap().into();
        talk.mock.push(refusal(403, "The canonical request was x-amz-security-token:hunter-2"));
        let error = talk.fail("Go.");
        let headers = talk.mock.requests()[0].headers().clone();
        assert!(
            headers["authorization"].to_str().unwrap().contains("/eu-west-3/bedrock/aws4_request")
        );
        assert_eq!(headers["x-amz-security-token"], "hunter-2");
        assert!(
            !format!(
                "{error:?} {headers:?} {:?} {:?}",
                talk.model,
                AwsCredentials::new("a", "hunter-1")
            )
            .contains("hunter")
        );
    }
}

#[test]
fn credentials_that_cannot_sign_send_nothing() {
    for credentials in [AwsCredentials::new("", ""), AwsCredentials::new("a\r\nb", "c")] {
        let mut talk = Talk::new(Converse);
        talk.model = Bedrock::new(talk.mock.clone(), "m").credentials(credentials).into();
        assert!(
            talk.fail("Go.").kind() == ModelErrorKind::Authentication
                && talk.mock.requests().is_empty()
        );
    }
    assert!(Bedrock::new(Mock::new(Converse, []), "m").region("x.invalid/").is_err());
}
