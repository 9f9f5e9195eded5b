//! What Responses replies can hold, and what must go back.

use invocant_core::{Finish, ModelErrorKind, Usage};
use serde_json::{Value, json};

use crate::support::streams::{arguments, call, complete, text};
use crate::support::*;

fn message(text: &str) -> Value {
    json!({"type": "message", "id": "msg_1", "content": [{"type": "output_text", "text": text}]})
}

fn function_call(id: &str, arguments: &str) -> Value {
    json!({"type": "function_call", "call_id": id, "name": "f", "arguments": arguments})
}

fn done(index: usize, item: &Value) -> Value {
    json!({"type": "response.output_item.done", "output_index": index, "item": item})
}

fn last(status: &str, mut response: Value) -> Value {
    response["status"] = status.into();
    json!({"type": format!("response.{status}"), "response": response})
}

/// A response whole, as its last event alone, as items alone, and as both.
fn forms(status: &str, response: Value) -> [String; 4] {
    let items = || {
        response["output"]
            .as_array()
            .unwrap()
            .iter()
            .enumerate()
            .map(|(index, item)| done(index, item))
    };
    let mut bare = response.clone();
    bare["output"] = json!([]);
    let full = last(status, response.clone());
    [
        full["response"].to_string(),
        sse([full.clone()]),
        sse(items().chain([last(status, bare)])),
        sse(items().chain([full])),
    ]
}

#[test]
fn reasoning_items_and_phases_go_back_unchanged_and_in_order() {
    let reasoning = |id: &str| {
        json!({"type": "reasoning", "id": id, "encrypted_content": "sealed",
        "summary": [{"type": "summary_text", "text": id}]})
    };
    let mut remark = message("Let me see.");
    remark["phase"] = "commentary".into();
    let output = json!([reasoning("rs_1"), remark, reasoning("rs_2"), function_call("a", "{}")]);
    for body in forms("completed", json!({"output": output})) {
        let played = play(Responses, body);
        assert_eq!((played.text(), played.reply().reasoning()), ("Let me see.", "rs_1\n\nrs_2"));
        let remark = json!({"type": "message", "role": "assistant", "content": "Let me see.", "phase": "commentary"});
        let sent = &played.requests[1]["input"].as_array().unwrap()[1..5];
        assert_eq!(sent, [reasoning("rs_1"), remark, reasoning("rs_2"), function_call("a", "{}")]);
    }
}

#[test]
fn reasoning_that_refers_to_stored_state_or_leads_to_nothing_is_not_sent() {
    let stored = json!({"type": "reasoning", "id": "rs_1", "summary": []});
    let sealed =
        json!({"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sealed"});
    for output in [json!([stored, message("Hi.")]), json!([sealed])] {
        let played = play(Responses, json!({"output": output}).to_string());
        let later = Scene::new(Responses, []).after(played.conversation()).play();
        assert!(!later.requests[0].to_string().contains("rs_1"));
    }
}

#[test]
fn deltas_find_their_item_by_index_or_else_by_id() {
    let events = [
        call(Sse::Responses, 0, "a"),
        call(Sse::Responses, 1, "b"),
        arguments(Sse::Responses, 0, r#"{"n":"#),
        arguments(Sse::Responses, 1, r#"{"n":2}"#),
        arguments(Sse::Responses, 0, "1}"),
    ];
    let by_id = events.clone().map(|mut event| {
        let index = event.as_object_mut().unwrap().remove("output_index").unwrap();
        event["item_id"] = if index == 0 { "a" } else { "b" }.into();
        event
    });
    for events in [events, by_id] {
        assert_eq!(
            play(Responses, complete(Sse::Responses, events)).ran(),
            json!([["f", {"n": 1}], ["f", {"n": 2}]])
        );
    }
}

#[test]
fn the_final_form_of_an_item_wins_and_is_counted_once() {
    let (whole, said) = (function_call("a", r#"{"n":1}"#), message("Hi there."));
    let played = play(
        Responses,
        sse([
            text(Sse::Responses, "Hi"),
            done(0, &said),
            call(Sse::Responses, 1, "a"),
            arguments(Sse::Responses, 1, r#"{"n"#),
            done(1, &whole),
            done(1, &whole),
            last("completed", json!({"output": [whole]})),
        ]),
    );
    assert_eq!((played.text(), &*played.shown()), ("Hi there.", "Hi there."));
    assert_eq!(played.ran(), json!([["f", {"n": 1}]]));
}

#[test]
fn a_call_that_ends_under_another_index_runs_once() {
    let events = [
        call(Sse::Responses, 0, "a"),
        arguments(Sse::Responses, 0, "{}"),
        done(5, &function_call("a", "{}")),
    ];
    assert_eq!(play(Responses, complete(Sse::Responses, events)).ran.len(), 1);
}

#[test]
fn an_incomplete_response_does_not_run_its_last_call() {
    let reasons = [
        ("max_output_tokens", Finish::Length),
        ("content_filter", Finish::Refused),
        ("other", Finish::Length),
    ];
    for (reason, finish) in reasons {
        let response =
            json!({"output": [function_call("a", "")], "incomplete_details": {"reason": reason}});
        for body in forms("incomplete", response) {
            let played = play(Responses, body);
            assert_eq!((played.reply().finish(), played.ran.len()), (&finish, 0));
        }
    }
}

#[test]
fn a_response_that_spent_all_its_tokens_was_cut_whatever_its_status() {
    let response = json!({"output": [message("Once upon")], "usage": {"input_tokens": 9, "output_tokens": 16}});
    for (limit, finish) in [(16, Finish::Length), (17, Finish::Stop)] {
        let mut scene =
            Scene::new(Responses, [Canned::ok(sse([last("completed", response.clone())]))]);
        scene.model = model!(Responses, scene.mock, |model| model.max_output_tokens(limit));
        assert_eq!(scene.play().reply().finish(), &finish);
    }
}

#[test]
fn a_refusal_is_one_and_the_servers_own_tools_are_not_run_here() {
    let refusal = json!({"type": "message", "content": [{"type": "refusal", "refusal": "No."}]});
    let search = json!({"type": "mcp_call", "id": "m", "name": "f", "arguments": "{}", "error": "it failed"});
    for body in forms("completed", json!({"output": [search, refusal]})) {
        let played = play(Responses, body);
        assert_eq!(
            (played.text(), played.reply().finish(), played.ran.len()),
            ("No.", &Finish::Refused, 0)
        );
    }
}

#[test]
fn a_failed_response_is_a_typed_error() {
    let error = json!({"code": "rate_limit_exceeded", "message": "Slow down."});
    for body in forms("failed", json!({"output": [function_call("a", "{}")], "error": error})) {
        let played = play(Responses, body);
        assert_eq!((played.error().kind(), played.ran.len()), (ModelErrorKind::RateLimit, 0));
    }
}

#[test]
fn an_end_marker_completes_only_items_that_are_done() {
    let played = play(Responses, sse([call(Sse::Responses, 0, "a"), json!("[DONE]")]));
    assert_eq!((played.error().kind(), played.ran.len()), (ModelErrorKind::CutOff, 0));
    assert_eq!(
        play(Responses, sse([done(0, &function_call("a", "{}")), json!("[DONE]")])).ran.len(),
        1
    );
}

#[test]
fn usage_has_its_cached_and_reasoning_tokens() {
    let usage = json!({"input_tokens": 9, "input_tokens_details": {"cached_tokens": 5},
        "output_tokens": 4, "output_tokens_details": {"reasoning_tokens": 2}});
    for body in forms("completed", json!({"output": [], "usage": usage})) {
        let usage = Usage::new(9, 4).with_cached_tokens(5).with_reasoning_tokens(2);
        assert_eq!(play(Responses, body).reply().usage(), Some(usage));
    }
}
