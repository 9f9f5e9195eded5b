//! What is particular to Gemini's own protocol.

use std::time::Duration;

use invocant_core::*;
use serde_json::{Value, json};

use crate::support::*;

fn chunk(parts: Value, finish: Option<&str>) -> Value {
    json!({"candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": finish}]})
}

fn call(id: Option<&str>) -> Value {
    json!({"functionCall": {"id": id, "name": "f", "args": {"n": 1}}})
}

#[test]
fn parts_go_back_in_order_with_their_signatures_and_only_the_servers_own_ids() {
    let mut first = call(Some("own"));
    first["thoughtSignature"] = json!("c2ln");
    let parts = json!([{"text": "Hm.", "thought": true}, {"text": "Let me "}, {"text": "see."}, first, call(None)]);
    let played = play(Gemini, sse([chunk(parts, Some("STOP"))]));
    assert_eq!((played.text(), played.reply().reasoning()), ("Let me see.", "Hm."));
    let contents = &played.requests[1]["contents"];
    assert_eq!(
        contents[1]["parts"],
        json!([{"text": "Let me see."}, first, {"functionCall": {"name": "f", "args": {"n": 1}}}])
    );
    let results = json!([
        {"functionResponse": {"id": "own", "name": "f", "response": {"output": "ok"}}},
        {"functionResponse": {"name": "f", "response": {"output": "ok"}}},
    ]);
    assert_eq!(contents[2]["parts"], results);
}

#[test]
fn code_that_the_server_runs_is_reported_and_a_stop_before_its_result_is_not_the_end() {
    let code = json!({"executableCode": {"language": "PYTHON", "code": "print(1)"}});
    let result = json!({"codeExecutionResult": {"outcome": "OUTCOME_OK", "output": "1"}});
    let mut events = vec![
        chunk(json!([code]), Some("STOP")),
        chunk(json!([result]), None),
        chunk(json!([{"text": "One."}]), None),
    ];
    assert_eq!(play(Gemini, sse(events.clone())).error().kind(), ModelErrorKind::CutOff);
    events.push(chunk(json!([]), Some("STOP")));
    for body in [sse(events.clone()), json!(events).to_string()] {
        let played = play(Gemini, body);
        assert_eq!(
            (played.text(), played.reply().provider_tool_calls()[0].name()),
            ("One.", "code_execution")
        );
        let later = Scene::new(Gemini, []).after(played.conversation()).play();
        assert_eq!(
            later.requests[0]["contents"][1]["parts"],
            json!([code, result, {"text": "One."}])
        );
    }
}

#[test]
fn a_blocked_prompt_or_answer_is_a_refusal_with_its_reason() {
    for body in [
        json!({"promptFeedback": {"blockReason": "SAFETY"}}),
        chunk(json!([call(None)]), Some("SAFETY")),
    ] {
        let played = play(Gemini, body.to_string());
        assert_eq!((played.reply().finish(), played.ran.len()), (&Finish::Refused, 0));
        assert!(played.reply().finish_details().unwrap().contains("SAFETY"));
    }
}

#[test]
fn a_stream_with_no_finish_or_of_another_protocol_runs_no_tool() {
    for body in [
        sse([chunk(json!([call(None)]), None)]),
        streams::answer(Sse::Chat, "Hi."),
        "{}".into(),
        "[]".into(),
        "<html>".into(),
    ] {
        let played = play(Gemini, &body);
        assert!(
            matches!(played.error().kind(), ModelErrorKind::CutOff | ModelErrorKind::InvalidReply),
            "{body}"
        );
        assert!(played.ran.is_empty());
    }
}

#[test]
fn a_rate_limit_has_the_delay_that_its_body_gives() {
    let error = json!({"error": {"code": 429, "status": "RESOURCE_EXHAUSTED", "message": "Slow down.", "details": [{"retryDelay": "34s"}]}});
    for reply in [Canned::ok(error.to_string()).status(429), Canned::ok(sse([error]))] {
        let played = Scene::new(Gemini, [reply]).play();
        assert_eq!(
            (played.error().kind(), played.error().retry_after()),
            (ModelErrorKind::RateLimit, Some(Duration::from_secs(34)))
        );
    }
}

#[test]
fn an_endless_reply_meets_a_limit() {
    for (parts, setting) in
        [(json!([{"text": "x"}]), "max_reply_bytes"), (json!([call(None)]), "max_tool_calls")]
    {
        let mut scene = Scene::new(
            Gemini,
            [Canned::steps([Step::Repeat(sse([chunk(parts, None)]).into(), Duration::ZERO)])],
        );
        scene.model =
            model!(Gemini, scene.mock, |model| model.max_reply_bytes(5000).max_tool_calls(3));
        assert!(scene.play().error().to_string().contains(setting));
    }
}

#[test]
fn at_vertex_the_key_is_a_bearer_token() {
    let mut talk = Talk::new(Gemini)
        .at("https://us-east5-aiplatform.googleapis.com/v1/projects/p/locations/us-east5");
    talk.say("Go.");
    let request = talk.mock.requests().remove(0);
    assert_eq!(
        request.uri().path(),
        "/v1/projects/p/locations/us-east5/publishers/google/models/gemini-3.8-flash:streamGenerateContent"
    );
    assert!(
        request.headers()["authorization"] == "Bearer key"
            && !request.headers().contains_key("x-goog-api-key")
    );
}

fn stop_with(parts: Value) -> Canned {
    let mut body = chunk(parts, Some("STOP"));
    body["usageMetadata"] = json!({"promptTokenCount": 7, "thoughtsTokenCount": 20});
    Canned::ok(sse([body]))
}

#[test]
fn a_stop_with_no_answer_is_billed_and_retried_and_then_an_error() {
    let thought = json!([{"text": "Hm.", "thought": true, "thoughtSignature": "c2ln"}]);
    for parts in [json!(null), json!([]), json!([{"text": ""}]), thought] {
        let played = Scene::new(Gemini, [stop_with(parts.clone())]).play();
        assert!(played.error().to_string().contains("no text and no tool call"));
        let metrics = played.result.unwrap_err().metrics();
        assert_eq!((metrics.input_tokens(), metrics.output_tokens()), (7, 20));

        let replies = [stop_with(json!([call(None)])), stop_with(parts)];
        let played = Scene { retries: 1, ..Scene::new(Gemini, replies) }.play();
        assert_eq!(played.result.unwrap().text(), "Done.");
    }
}

#[test]
fn a_stop_with_no_answer_is_an_error_behind_a_gateway_too() {
    let mut talk = Talk::with(Chat, "google/gemini-3.8-flash");
    let body = json!({"choices": [{"message": {"content": ""}, "finish_reason": "stop"}]});
    talk.mock.push(Canned::ok(body.to_string()));
    assert!(talk.fail("Go.").is_retryable());
}

#[test]
fn a_stop_sequence_or_the_end_of_a_long_text_may_leave_a_reply_empty() {
    let mut talk = Talk::new(Gemini);
    talk.extras.settings = model::ModelSettings::new().with_stop_sequences(["Yes"]);
    talk.mock.push(stop_with(json!([])));
    assert_eq!(talk.say("Go."), "");

    let talk = Talk::new(Gemini);
    talk.mock.push(Canned::ok(sse([chunk(json!([{"text": "All."}]), Some("MAX_TOKENS"))])));
    talk.mock.push(stop_with(json!([])));
    let call = Invocation::new(talk.agent().build().unwrap(), "Go.");
    let output =
        futures::executor::block_on(Runtime::builder().build().unwrap().invoke_generate(call));
    assert_eq!(output.unwrap().text(), "All.");
}

fn paused(parts: Value, token: Option<&str>) -> Canned {
    let mut chunk = chunk(parts, Some("CONTINUATION"));
    chunk["candidates"][0]["continuationToken"] = token.into();
    Canned::ok(sse([chunk]))
}

#[test]
fn a_reply_that_the_server_pauses_goes_on_from_its_token_and_is_whole() {
    let mut talk = Talk::with(Gemini, "gemini-4-argon");
    talk.mock.push(paused(json!([{"text": "Hm.", "thought": true}]), Some("b25l")));
    talk.mock.push(paused(json!([{"text": "First half, "}]), Some("dHdv")));
    talk.mock.push(Canned::ok(sse([chunk(json!([{"text": "second half."}]), Some("STOP"))])));
    assert_eq!(talk.say("Go."), "First half, second half.");
    let mut bodies = talk.mock.bodies();
    let tokens =
        bodies.iter_mut().map(|body| body.as_object_mut().unwrap().remove("continuationToken"));
    assert_eq!(Vec::from_iter(tokens), [None, Some(json!("b25l")), Some(json!("dHdv"))]);
    assert!(bodies.iter().all(|body| *body == bodies[0]));

    talk.say("More.");
    let said = json!([{"text": "First half, "}, {"text": "second half."}]);
    assert_eq!(
        (&talk.sent()["contents"][1]["parts"], talk.sent().get("continuationToken")),
        (&said, None)
    );
}

#[test]
fn a_pause_with_no_token_is_a_cut_and_a_refused_token_gives_way_to_the_text() {
    let played = Scene::new(Gemini, [paused(json!([{"text": "Half"}]), None)]).play();
    assert_eq!(played.reply().finish(), &Finish::Length);

    let replies = [
        paused(json!([{"text": "Half"}]), Some("b25l")),
        refusal(400, "Invalid continuation token."),
    ];
    let played = Scene::new(Gemini, replies).play();
    assert!(played.result.is_ok() && played.requests[2].to_string().contains("Go on."));
}

#[test]
fn a_source_that_is_cited_many_times_counts_each_time_towards_the_limit() {
    let mut reply = chunk(json!([{"text": "Hi."}]), Some("STOP"));
    reply["candidates"][0]["groundingMetadata"] = json!({
        "groundingChunks": [{"web": {"uri": "u", "title": "t".repeat(200_000)}}],
        "groundingSupports": [{"groundingChunkIndices": vec![0; 16_384]}],
    });
    assert_eq!(play(Gemini, sse([reply])).error().kind(), ModelErrorKind::TooLarge);
}

#[test]
fn the_rest_of_a_paused_reply_may_be_empty_or_come_in_the_same_stream() {
    let end = |parts| chunk(parts, Some("STOP"));
    let replies =
        [paused(json!([{"text": "All."}]), Some("b25l")), Canned::ok(sse([end(json!([]))]))];
    assert_eq!(Scene::new(Gemini, replies).play().result.unwrap().text(), "All.");

    let first = chunk(json!([{"text": "One, "}]), Some("CONTINUATION"));
    let played = play(Gemini, sse([first, end(json!([{"text": "two."}]))]));
    assert_eq!((played.text(), played.reply().finish()), ("One, two.", &Finish::Stop));
}
