//! Replies that only look finished, errors that are easily misread, and tokens that are still owed.

use invocant_core::ModelErrorKind::*;
use invocant_core::{EventKind, Finish, Usage};
use serde_json::json;

use crate::support::streams::{arguments, call, finish, stop, text};
use crate::support::*;

#[test]
fn a_reply_that_the_server_threw_away_runs_no_tool_and_is_tried_again() {
    let anthropic = |reason| {
        sse([call(Sse::Messages, 0, "a"), arguments(Sse::Messages, 0, "{}")]
            .into_iter()
            .chain(stop(reason)))
    };
    let upstream = json!({"choices": [{"delta": {}, "finish_reason": "stop", "native_finish_reason": "MALFORMED_FUNCTION_CALL"}]});
    let call = json!({"toolUse": {"toolUseId": "a", "name": "f", "input": {}}});
    let cases = [
        (Messages, anthropic("schema_enforcement_failed"), InvalidReply),
        (Messages, anthropic("server_timeout"), Timeout),
        (Chat, sse([finish("function_call_filter: MALFORMED_FUNCTION_CALL")]), InvalidReply),
        (Chat, sse([upstream]), InvalidReply),
        (
            Gemini,
            json!({"candidates": [{"finishReason": "MALFORMED_FUNCTION_CALL"}]}).to_string(),
            InvalidReply,
        ),
        (Gemini, sse([json!({"candidates": [{"finishReason": "OTHER"}]})]), InvalidReply),
        (
            Converse,
            json!({"output": {"message": {"content": [call]}}, "stopReason": "malformed_tool_use"})
                .to_string(),
            InvalidReply,
        ),
    ];
    for (protocol, body, kind) in cases {
        let played = play(protocol, &body);
        assert_eq!((played.error().kind(), played.ran.len()), (kind, 0), "{body}");
        let played = Scene { retries: 1, ..Scene::new(protocol, [Canned::ok(&body)]) }.play();
        assert_eq!((played.text(), played.ran.len()), ("Done.", 0));
    }
}

#[test]
fn reasoning_is_counted_as_output_however_it_is_reported() {
    let cases = [
        (json!({"total_tokens": 915}), 905),
        (json!({"total_tokens": 915, "completion_tokens_details": {"reasoning_tokens": 900}}), 905),
        (json!({"completion_tokens_details": {"reasoning_tokens": 900}}), 905),
        (json!({"total_tokens": 15}), 5),
    ];
    for (mut usage, output) in cases {
        (usage["prompt_tokens"], usage["completion_tokens"]) = (json!(10), json!(5));
        let expected = Some(Usage::new(10, output).with_reasoning_tokens(output - 5));
        assert_eq!(
            play(Chat, sse([text(Sse::Chat, "Hi."), finish("stop"), json!({"usage": usage})]))
                .reply()
                .usage(),
            expected
        );
        let usage = usage.to_string().replace("prompt", "input").replace("completion", "output");
        assert_eq!(
            play(Responses, format!(r#"{{"output":[],"usage":{usage}}}"#)).reply().usage(),
            expected
        );
    }
}

#[test]
fn a_stream_that_is_cancelled_or_cut_counts_what_is_known_and_estimates_the_rest() {
    let said = "A long answer. ".repeat(100);
    let start = json!({"type": "message_start", "message": {"usage": {"input_tokens": 5000, "output_tokens": 1}}});
    let gemini = json!({"candidates": [{"content": {"parts": [{"text": said}]}}], "usageMetadata": {"promptTokenCount": 5000}});
    let cases = [
        (Messages, vec![start.clone(), text(Sse::Messages, &said)], true),
        (
            Messages,
            vec![
                start,
                call(Sse::Messages, 1, "a"),
                arguments(Sse::Messages, 1, &said),
                text(Sse::Messages, "."),
            ],
            true,
        ),
        (Gemini, vec![gemini], true),
        (Chat, vec![text(Sse::Chat, &said)], false),
    ];
    for (protocol, events, is_input_known) in cases {
        for is_cancelled in [true, false] {
            let ending = if is_cancelled { Step::Hang } else { Step::Break };
            let mut scene =
                Scene::new(protocol, [Canned::steps([Step::send(sse(events.clone())), ending])]);
            if is_cancelled {
                scene.cancels_on = |event| matches!(event, EventKind::Text { .. });
            }
            let error = scene.play().result.unwrap_err();
            let metrics = error.metrics();
            assert!(
                metrics.input_tokens() > 0 && (metrics.input_tokens() == 5000) == is_input_known,
                "{metrics:?}"
            );
            assert!(
                metrics.output_tokens() > 200 && metrics.estimated_tokens() > 200,
                "{metrics:?}"
            );
        }
    }
}

#[test]
fn a_refused_request_costs_no_tokens() {
    for reply in [refusal(400, "No."), Canned::ok(sse([json!({"error": {"message": "No."}})]))] {
        assert_eq!(
            Scene::new(Chat, [reply]).play().result.unwrap_err().metrics().input_tokens(),
            0
        );
    }
}

#[test]
fn each_servers_wording_has_the_right_kind() {
    let said = |message: &str| json!({"error": {"message": message}});
    let spend_limit = json!({"type": "rate_limit_error", "message": "No more.", "details": {"error_code": "enforced_spend_limit_reached"}});
    let cases = [
        (400, said("prompt token count of 9 exceeds the limit of 8"), ContextOverflow),
        (400, said("Prompt exceeds max length"), ContextOverflow),
        (400, said("Your request exceeded model token limit: 8"), ContextOverflow),
        (400, said("Range of input length should be [1, 8]"), ContextOverflow),
        (
            400,
            said("The input token count (9) exceeds the maximum number of tokens allowed (8)."),
            ContextOverflow,
        ),
        (400, json!({"message": "Input is too long for requested model."}), ContextOverflow),
        (400, json!({"error": {"code": "image_too_large", "message": "Large."}}), InvalidRequest),
        (400, said("The number of tools exceeds the limit of 128"), InvalidRequest),
        (429, json!({"error": spend_limit}), Quota),
        (429, json!({"message": "Too many tokens, please wait before trying again."}), RateLimit),
        (
            403,
            json!({"Message": "The security token included in the request is expired"}),
            Authentication,
        ),
        (424, json!({"message": "The model failed."}), Overloaded),
    ];
    for protocol in ALL {
        for (status, body, kind) in &cases {
            let played =
                Scene::new(protocol, [Canned::ok(body.to_string()).status(*status)]).play();
            assert_eq!(played.error().kind(), *kind, "{body}");
        }
    }
}

#[test]
fn a_refusals_details_are_kept_and_its_explanation_is_the_text() {
    let details = json!({"type": "refusal", "category": "cyber", "explanation": "Not that."});
    let played = play(
        Messages,
        sse([
            json!({"type": "message_delta", "delta": {"stop_reason": "refusal", "stop_details": details}}),
        ]),
    );
    assert_eq!((played.text(), played.reply().finish()), ("Not that.", &Finish::Refused));
    assert_eq!(played.reply().finish_details(), Some(&*details.to_string()));
}

#[test]
fn a_404_names_the_url_without_what_could_be_a_secret() {
    let url = "http://mock.invalid/a1b2c3d4e5f6a1b2c3d4e5f6/v1/chat/completions?key=hunter-1";
    let mut talk = Talk::with(Chat, "m").at(url);
    talk.mock.push(Canned::ok("").status(404));
    let shown = talk.fail("Go.").to_string();
    assert!(
        shown.contains("http://mock.invalid/…/v1/chat/completions/chat/completions:"),
        "{shown}"
    );
    assert!(!shown.contains("hunter") && !shown.contains("a1b2"));
}
