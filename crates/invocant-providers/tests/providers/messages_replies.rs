//! What Anthropic's replies can hold, and what must go back.

use invocant_core::*;
use serde_json::{Value, json};

use crate::support::streams::{arguments, block, block_delta, call, complete, stop, text};
use crate::support::*;

fn whole(content: Value, reason: &str) -> String {
    json!({"type": "message", "content": content, "stop_reason": reason}).to_string()
}

fn thinking(index: usize, text: &str) -> [Value; 2] {
    [
        block(index, json!({"type": "thinking", "thinking": "", "signature": ""})),
        block_delta(index, json!({"type": "thinking_delta", "thinking": text})),
    ]
}

fn signature(index: usize, signature: &str) -> Value {
    block_delta(index, json!({"type": "signature_delta", "signature": signature}))
}

#[test]
fn signed_and_redacted_thinking_goes_back_unchanged_and_in_order() {
    let blocks = json!([
        {"type": "thinking", "thinking": "Hm \"é\".\n", "signature": "s1"},
        {"type": "text", "text": "First."},
        {"type": "redacted_thinking", "data": "sealed"},
        {"type": "tool_use", "id": "a", "name": "f", "input": {"n": 1}},
        {"type": "thinking", "thinking": "", "signature": "s2"},
        {"type": "text", "text": "Second."},
    ]);
    let mut events = Vec::from(thinking(0, "Hm \"é\".\n"));
    events.extend([
        signature(0, "s"),
        signature(0, "1"),
        block(1, blocks[1].clone()),
        block(2, blocks[2].clone()),
    ]);
    events.extend([call(Sse::Messages, 3, "a"), arguments(Sse::Messages, 3, r#"{"n":1}"#)]);
    events.extend(
        thinking(4, "").into_iter().chain([signature(4, "s2"), block(5, blocks[5].clone())]),
    );
    for body in [whole(blocks.clone(), "tool_use"), complete(Sse::Messages, events)] {
        let played = play(Messages, body);
        assert_eq!((played.text(), played.reply().reasoning()), ("First.Second.", "Hm \"é\".\n"));
        assert_eq!(played.requests[1]["messages"][1]["content"], blocks);
    }
}

#[test]
fn thinking_that_was_never_signed_is_left_out() {
    let played = play(
        Messages,
        complete(
            Sse::Messages,
            thinking(0, "Unsigned.").into_iter().chain([call(Sse::Messages, 1, "a")]),
        ),
    );
    assert!(!played.requests[1].to_string().contains("Unsigned."));

    let mut scene = Scene::new(
        Messages,
        [Canned::steps([Step::send(sse(thinking(0, "Unsigned."))), Step::Hang])],
    );
    scene.cancels_on = |event| matches!(event, EventKind::Reasoning { .. });
    let cancelled = scene.play();
    assert_eq!(cancelled.result.as_ref().unwrap_err().kind(), InvokeErrorKind::Cancelled);
    let later = Scene::new(Messages, []).after(cancelled.conversation()).play();
    assert!(!later.requests[0].to_string().contains("Unsigned."));
}

#[test]
fn text_that_a_middleware_changed_is_what_goes_back() {
    let signed = json!({"type": "thinking", "thinking": "", "signature": "s"});
    let played =
        play(Messages, whole(json!([signed, {"type": "text", "text": "Secret."}]), "end_turn"));
    let edited = [Message::user("Go."), played.reply().clone().with_text("Removed é.").into()];
    let later = Scene::new(Messages, []).after(&edited.into_iter().collect()).play();
    assert_eq!(
        later.requests[0]["messages"][1]["content"],
        json!([signed, {"type": "text", "text": "Removed é."}])
    );
}

#[test]
fn empty_text_and_replies_that_say_nothing_are_not_sent() {
    let signed = json!({"type": "thinking", "thinking": "Hm.", "signature": "s"});
    for content in [json!([]), json!([{"type": "text", "text": " \n"}]), json!([signed])] {
        let played = play(Messages, whole(content, "end_turn"));
        let later = Scene::new(Messages, []).after(played.conversation()).play();
        assert_eq!(later.requests[0]["messages"].as_array().unwrap().len(), 1);
    }
}

#[test]
fn a_call_stopped_by_a_limit_is_not_run_though_its_input_parses() {
    for reason in ["max_tokens", "model_context_window_exceeded"] {
        let content = json!([{"type": "tool_use", "id": "a", "name": "f", "input": {}}]);
        for body in [
            whole(content, reason),
            sse([call(Sse::Messages, 0, "a")].into_iter().chain(stop(reason))),
        ] {
            let played = play(Messages, body);
            assert_eq!((played.reply().finish(), played.ran.len()), (&Finish::Length, 0));
        }
    }
}

#[test]
fn overlapping_blocks_are_tracked_by_index_and_unknown_things_are_passed() {
    let played = play(
        Messages,
        complete(
            Sse::Messages,
            [
                block(0, json!({"type": "text", "text": ""})),
                call(Sse::Messages, 1, "a"),
                call(Sse::Messages, 2, "b"),
                block(3, json!({"type": "hologram"})),
                json!({"type": "ping"}),
                arguments(Sse::Messages, 1, r#"{"n":"#),
                text(Sse::Messages, "Hi."),
                json!({"type": "content_block_stop", "index": 0}),
                block_delta(3, json!({"type": "text_delta", "text": "Not the answer."})),
                arguments(Sse::Messages, 2, r#"{"n":2}"#),
                json!({"type": "novelty", "delta": "a string", "index": []}),
                block_delta(0, json!({"type": "citations_delta", "citation": {}})),
                arguments(Sse::Messages, 1, "1}"),
            ],
        ),
    );
    assert_eq!(played.text(), "Hi.");
    assert_eq!(played.ran(), json!([["f", {"n": 1}], ["f", {"n": 2}]]));
}

#[test]
fn a_paused_turn_goes_on_from_the_servers_own_tool_which_is_not_run_here() {
    let search = |input| json!({"type": "server_tool_use", "id": "s", "name": "f", "input": input});
    let events = [
        text(Sse::Messages, "Looking. "),
        block(1, search(json!({}))),
        arguments(Sse::Messages, 1, r#"{"q":"x"}"#),
    ];
    let played = play(Messages, sse(events.into_iter().chain(stop("pause_turn"))));
    assert!(played.ran.is_empty() && played.result.is_ok());
    let content = json!([{"type": "text", "text": "Looking."}, search(json!({"q": "x"}))]);
    assert_eq!(played.requests[1]["messages"][1], json!({"role": "assistant", "content": content}));
}

#[test]
fn a_refusal_is_one_and_an_unknown_stop_reason_is_kept() {
    let played =
        play(Messages, sse([call(Sse::Messages, 0, "a")].into_iter().chain(stop("refusal"))));
    assert_eq!((played.reply().finish(), played.ran.len()), (&Finish::Refused, 0));
    assert_eq!(play(Messages, whole(json!([]), "tired")).reply().finish().as_str(), "tired");
}

#[test]
fn later_usage_replaces_earlier_and_cached_tokens_count_as_input() {
    let first = json!({"input_tokens": 5, "cache_read_input_tokens": 100, "cache_creation_input_tokens": 20, "output_tokens": 1});
    let last = json!({"input_tokens": 7, "cache_read_input_tokens": null, "output_tokens": 9});
    let played = play(
        Messages,
        sse([
            json!({"type": "message_start", "message": {"content": [], "usage": first}}),
            json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": last}),
        ]),
    );
    assert_eq!(
        played.reply().usage(),
        Some(Usage::new(127, 9).with_cached_tokens(100).with_cache_write_tokens(20))
    );
}

#[test]
fn another_providers_history_has_its_ids_mapped_and_its_reasoning_left_out() {
    let call = |id| json!({"id": id, "function": {"name": "f", "arguments": "{}"}});
    let message = json!({"reasoning_content": "Foreign.", "tool_calls": [call("functions.f:0"), call("functions:f.0")]});
    let played = play(Chat, json!({"choices": [{"message": message}]}).to_string());
    let sent = Scene::new(Messages, []).after(played.conversation()).play().requests.remove(0);
    assert_eq!(sent["messages"][2]["content"].as_array().unwrap().len(), 2);
    assert!(!sent.to_string().contains("Foreign.") && !sent.to_string().contains("functions"));
}

#[test]
fn arguments_for_a_call_that_never_began_are_an_error() {
    let played = play(
        Messages,
        complete(
            Sse::Messages,
            [call(Sse::Messages, 0, "a"), arguments(Sse::Messages, 1, r#"{"n":1}"#)],
        ),
    );
    assert_eq!((played.error().kind(), played.ran.len()), (ModelErrorKind::InvalidReply, 0));
}
