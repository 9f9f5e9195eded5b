//! Failures are typed, say what the server said, and keep the conversation.

use invocant_core::ModelErrorKind::*;
use serde_json::json;

use crate::support::streams::{answer, call, complete, text, whole_answer};
use crate::support::*;

#[test]
fn each_kind_of_refusal_has_its_type_its_status_and_its_request_id() {
    let said = |code: &str, message: &str| json!({"error": {"type": code, "message": message}});
    let cases = [
        (401, said("authentication_error", "Who?"), Authentication),
        (403, said("insufficient_permissions", "Not for you."), Authentication),
        (400, json!([{"error": {"code": 400, "message": "API key not valid."}}]), Authentication),
        (
            429,
            said("rate_limit_error", "Too many tokens for this context window a minute."),
            RateLimit,
        ),
        (
            429,
            said("RESOURCE_EXHAUSTED", "You exceeded your current quota. Please retry in 4s."),
            RateLimit,
        ),
        (429, said("insufficient_quota", "Pay."), Quota),
        (400, said("invalid_request_error", "Your credit balance is too low."), Quota),
        (402, json!({"error": "Pay."}), Quota),
        (
            400,
            json!({"error": {"code": "context_length_exceeded", "message": "Long."}}),
            ContextOverflow,
        ),
        (
            400,
            said("invalid_request_error", "prompt is too long: 9 tokens > 8 maximum"),
            ContextOverflow,
        ),
        (400, said("exceed_context_size_error", "Long."), ContextOverflow),
        (
            400,
            json!({"object": "error", "message": "This model's maximum context length is 8."}),
            ContextOverflow,
        ),
        (413, json!("Too big."), ContextOverflow),
        (408, json!({}), Timeout),
        (500, json!(null), Overloaded),
        (529, said("overloaded_error", "Busy."), Overloaded),
        (404, json!({"detail": "Not Found"}), InvalidRequest),
        (422, json!({"detail": [{"msg": "Extra inputs"}]}), InvalidRequest),
    ];
    for protocol in SSE {
        for (status, body, kind) in &cases {
            let reply =
                Canned::ok(body.to_string()).status(*status).header("x-request-id", "req_1");
            let played = Scene::new(protocol, [reply]).play();
            let error = played.error();
            assert_eq!(
                (error.kind(), error.status(), error.request_id()),
                (*kind, Some(*status), Some("req_1")),
                "{body}"
            );
            assert!(
                error.to_string().contains(body["error"]["message"].as_str().unwrap_or_default())
            );
        }
    }
}

#[test]
fn a_request_id_in_the_body_is_given_once() {
    let body = json!({"error": {"message": "No."}, "request_id": "req_2"}).to_string();
    let played = Scene::new(Messages, [Canned::ok(body).status(400)]).play();
    assert_eq!(
        played.error().to_string(),
        "the server refused the request: No. (HTTP 400, request req_2)"
    );
}

#[test]
fn a_failure_after_a_tool_keeps_the_conversation_so_far() {
    for protocol in SSE {
        for (failure, kind) in
            [(Canned::ok("{}").status(401), Authentication), (Canned::ok("Hello"), InvalidReply)]
        {
            let played = Scene::new(
                protocol,
                [
                    Canned::ok(complete(
                        protocol,
                        [call(protocol, 0, "a"), streams::arguments(protocol, 0, "{}")],
                    )),
                    failure,
                ],
            )
            .play();
            assert_eq!(played.error().kind(), kind);
            assert_eq!(
                Vec::from_iter(played.conversation().messages().iter().map(|m| m.text())),
                ["Go.", "", "ok"]
            );
        }
    }
}

#[test]
fn an_error_inside_a_success_is_typed_and_is_no_answer() {
    let errors = [
        (json!({"error": {"code": 429, "message": "Oh no."}}), RateLimit),
        (
            json!({"type": "error", "error": {"type": "overloaded_error", "message": "Oh no."}}),
            Overloaded,
        ),
        (
            json!({"type": "error", "code": "context_length_exceeded", "message": "Oh no."}),
            ContextOverflow,
        ),
        (json!({"error": "Oh no."}), Other),
    ];
    for protocol in SSE {
        let (start, end) = (sse([text(protocol, "Hi")]), sse(streams::end(protocol)));
        for (error, kind) in &errors {
            let bodies = [
                error.to_string(),
                format!("{start}data: {error}\n\n{end}"),
                format!("{start}event: error\ndata: {error}\n\n"),
                format!("{start}error: {error}\n\n{end}"),
                format!("{start}{error}"),
            ];
            for body in bodies {
                let played = play(protocol, &body);
                assert_eq!(played.error().kind(), *kind, "{body}");
                assert!(played.error().to_string().contains("Oh no."));
            }
        }
    }
    assert_eq!(
        play(Chat, complete(Sse::Chat, [call(Sse::Chat, 0, "a"), streams::finish("error")]))
            .error()
            .kind(),
        Overloaded
    );
}

#[test]
fn json_for_a_stream_and_a_stream_for_json_are_both_read() {
    for protocol in SSE {
        let padded = format!("\n \n{}", whole_answer(protocol, "Hi."));
        for (streaming, body) in [(true, padded), (false, answer(protocol, "Hi."))] {
            let mut scene = Scene::new(
                protocol,
                [Canned::cut(body, || 3).header("content-type", "text/plain")],
            );
            scene.model = model!(protocol, scene.mock, |model| model.streaming(streaming));
            assert_eq!(scene.play().shown(), "Hi.");
        }
    }
}

#[test]
fn an_html_page_gives_its_status_and_a_short_excerpt() {
    let page =
        format!("<html>\n<title>Bad Gateway</title>\u{1b}{}</html>", "<p>é</p>\n".repeat(20_000));
    for protocol in SSE {
        for (status, kind) in [(502, Overloaded), (200, InvalidReply)] {
            let played = Scene::new(protocol, [Canned::ok(&page).status(status)]).play();
            let shown = played.error().to_string();
            assert_eq!((played.error().kind(), played.error().status()), (kind, Some(status)));
            assert!(shown.contains("Bad Gateway") && shown.chars().count() < 600, "{shown}");
            assert!(!shown.contains(char::is_control));
        }
    }
}

#[test]
fn a_reply_of_another_protocol_or_of_none_is_never_an_empty_answer() {
    for protocol in SSE {
        let others = SSE.into_iter().filter(|other| *other != protocol);
        let foreign = others.flat_map(|other| [answer(other, "Hi."), whole_answer(other, "Hi.")]);
        for body in
            foreign.chain(["", "{}", "[]", "null", "{no}", "data: [DONE]\n\n"].map(String::from))
        {
            let kind = play(protocol, &body).error().kind();
            assert!(matches!(kind, InvalidReply | CutOff), "{protocol:?} {body}: {kind:?}");
        }
    }
}

#[test]
fn an_event_that_cannot_be_read_fails_the_reply_and_is_not_skipped() {
    for protocol in SSE {
        let body = complete(protocol, [text(protocol, "Hi"), json!("{\"garbled\" 1}")]);
        assert_eq!(play(protocol, body).error().kind(), InvalidReply);
    }
}

#[test]
fn only_a_conversation_that_is_too_long_is_an_overflow() {
    let too_long = |parameter: &str| json!({"error": {"code": "string_above_max_length", "param": parameter, "message": "String too long."}});
    let said = |message: &str| json!({"error": {"message": message}});
    let window = "This model's maximum context length is 8000 tokens. However, you requested";
    let cases = [
        (400, too_long("tools[0].function.description"), InvalidRequest),
        (400, too_long("instructions"), InvalidRequest),
        (400, too_long("safety_identifier"), InvalidRequest),
        (400, too_long("input[3].call_id"), InvalidRequest),
        (400, too_long("input[3].output"), ContextOverflow),
        (400, said("tools.0.description: too many tokens"), InvalidRequest),
        (
            400,
            said(&format!("{window} 9020 tokens (20 in the messages, 9000 in the completion).")),
            InvalidRequest,
        ),
        (
            400,
            said(&format!("{window} 9020 tokens (9000 in the messages, 20 in the completion).")),
            ContextOverflow,
        ),
        (
            422,
            json!({"detail": [{"msg": "Extra inputs", "input": "What is a context window?"}]}),
            InvalidRequest,
        ),
        (
            413,
            json!({"error": {"code": "rate_limit_exceeded", "message": "Request too large on TPM."}}),
            RateLimit,
        ),
        (500, said("Context size has been exceeded."), Overloaded),
    ];
    for (status, body, kind) in cases {
        let played = Scene::new(Chat, [Canned::ok(body.to_string()).status(status)]).play();
        assert_eq!(played.error().kind(), kind, "{body}");
    }
}

#[test]
fn a_days_quota_is_spent_even_if_the_server_names_a_delay_and_a_minutes_is_not() {
    let google = |quota: &str| {
        let details = json!([{"violations": [{"quotaId": quota}]}, {"retryDelay": "34s"}]);
        let message = "You exceeded your current quota. Please retry in 34s.";
        json!({"error": {"code": 429, "status": "RESOURCE_EXHAUSTED", "message": message, "details": details}})
    };
    let cases = [
        (google("GenerateRequestsPerDayPerProjectPerModel-FreeTier"), Quota),
        (google("GenerateRequestsPerMinutePerProjectPerModel-FreeTier"), RateLimit),
        (json!({"message": "Too many tokens per day, please wait before trying again."}), Quota),
        (json!({"error": {"message": "Rate limit exceeded: free-models-per-day."}}), Quota),
    ];
    for (body, kind) in cases {
        let played = Scene::new(Gemini, [Canned::ok(body.to_string()).status(429)]).play();
        assert_eq!(
            (played.error().kind(), played.error().is_retryable()),
            (kind, kind == RateLimit)
        );
    }
}

#[test]
fn output_that_the_server_throws_away_is_asked_for_again() {
    for code in ["tool_use_failed", "json_validate_failed"] {
        let error = json!({"error": {"type": "invalid_request_error", "code": code, "message": "Failed.", "status_code": 400}});
        let replies = [
            Canned::ok(error.to_string()).status(400).header("x-should-retry", "false"),
            Canned::ok(format!("event: error\ndata: {error}\n\n")),
        ];
        let played = Scene { retries: 2, ..Scene::new(Chat, replies) }.play();
        assert_eq!((played.text(), played.requests.len()), ("Done.", 3));
    }
}
