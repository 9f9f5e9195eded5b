//! The ways in which servers bend Chat Completions.

use invocant_core::{Finish, ModelErrorKind, Usage};
use invocant_providers::OpenAiChat;
use serde_json::{Value, json};

use crate::support::streams::{complete, delta, finish, text};
use crate::support::*;

fn fragment(index: Option<u32>, id: Option<&str>, name: Option<&str>, arguments: &str) -> Value {
    let mut call = json!({"id": id, "function": {"name": name, "arguments": arguments}});
    if let Some(index) = index {
        call["index"] = index.into();
    }
    delta(json!({"tool_calls": [call]}))
}

fn whole(message: Value, reason: &str) -> String {
    json!({"choices": [{"message": message, "finish_reason": reason}]}).to_string()
}

fn calling(arguments: Value) -> Value {
    json!({"content": null, "tool_calls": [{"id": "a", "function": {"name": "f", "arguments": arguments}}]})
}

#[test]
fn a_new_id_starts_a_call_and_otherwise_the_open_one_goes_on() {
    for index in [None, Some(0)] {
        let played = play(
            Chat,
            complete(
                Sse::Chat,
                [
                    fragment(index, Some("a"), Some("f"), r#"{"n""#),
                    fragment(index, None, None, ":1}"),
                    fragment(index, Some("b"), Some("f"), r#"{"n""#),
                    fragment(index, None, None, ":2}"),
                ],
            ),
        );
        assert_eq!(played.ran(), json!([["f", {"n": 1}], ["f", {"n": 2}]]));
    }
}

#[test]
fn interleaved_calls_are_told_apart_by_index_or_else_by_id() {
    for (first, second, a, b) in
        [(Some(3), Some(7), None, None), (None, None, Some("a"), Some("b"))]
    {
        let played = play(
            Chat,
            complete(
                Sse::Chat,
                [
                    fragment(first, Some("a"), Some("f"), r#"{"n""#),
                    fragment(second, Some("b"), Some("g"), r#"{"n""#),
                    fragment(first, a, None, ":1}"),
                    fragment(second, b, None, ":2}"),
                ],
            ),
        );
        assert_eq!(played.ran(), json!([["f", {"n": 1}], ["g", {"n": 2}]]));
    }
}

#[test]
fn calls_with_no_ids_get_ids_that_are_unique_over_several_turns() {
    let turn = |id| {
        let calls =
            [r#"{"n":"}"}"#, r#"{"n":2}"#].map(|json| fragment(Some(0), id, Some("f"), json));
        Canned::ok(complete(Sse::Chat, calls))
    };
    let played = Scene::new(Chat, [turn(None), turn(Some(""))]).play();
    let results =
        played.conversation().messages().iter().filter_map(|message| message.as_tool_result());
    assert_eq!(
        std::collections::HashSet::<_>::from_iter(results.map(|result| result.id())).len(),
        4
    );
    assert_eq!(played.ran.len(), 4);
}

#[test]
fn an_empty_id_or_name_is_absent_and_either_may_come_late() {
    let played = play(
        Chat,
        complete(
            Sse::Chat,
            [
                fragment(Some(0), Some(""), Some(""), r#"{"n""#),
                fragment(Some(0), Some("a"), None, ":"),
                fragment(Some(0), Some(""), Some("f"), "1"),
                fragment(Some(0), Some(""), Some(""), "}"),
            ],
        ),
    );
    assert_eq!(played.ran(), json!([["f", {"n": 1}]]));
    assert_eq!(played.reply().tool_calls()[0].id(), "a");
}

#[test]
fn nameless_fragments_with_a_fresh_id_or_index_belong_to_the_unfinished_call() {
    for (index, id) in [(Some(1), None), (Some(0), Some("b"))] {
        let fragments =
            [fragment(Some(0), Some("a"), Some("f"), ""), fragment(index, id, None, r#"{"n":1}"#)];
        assert_eq!(play(Chat, complete(Sse::Chat, fragments)).ran(), json!([["f", {"n": 1}]]));
    }
}

#[test]
fn a_repeated_id_and_name_or_a_call_sent_again_whole_is_one_call() {
    let pieces = [r#"{"n":"#, "{}", "}", r#"{"n":{}}"#];
    let played = play(
        Chat,
        complete(Sse::Chat, pieces.map(|piece| fragment(Some(0), Some("a"), Some("f"), piece))),
    );
    assert_eq!(played.ran(), json!([["f", {"n": {}}]]));
}

#[test]
fn arguments_given_as_an_object_are_read_and_go_back_as_a_string() {
    let message = calling(json!({"n": 1}));
    for body in [whole(message.clone(), "tool_calls"), complete(Sse::Chat, [delta(message)])] {
        let played = play(Chat, body);
        assert_eq!(played.ran(), json!([["f", {"n": 1}]]));
        assert_eq!(
            played.requests[1]["messages"][2]["tool_calls"][0]["function"]["arguments"],
            r#"{"n":1}"#
        );
    }
}

#[test]
fn content_given_as_parts_is_read_without_its_thinking() {
    let message = json!({"content": [
        {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]},
        {"type": "text", "text": "Yes, "}, {"type": "reference", "reference_ids": [1]}, "and no.",
    ]});
    for body in [whole(message.clone(), "stop"), complete(Sse::Chat, [delta(message)])] {
        let played = play(Chat, body);
        assert_eq!((played.text(), played.reply().reasoning()), ("Yes, and no.", "Hm."));
    }
}

#[test]
fn between_stop_and_tool_calls_the_content_decides() {
    let played = play(Chat, whole(calling(json!("{}")), "stop"));
    assert_eq!((played.reply().finish(), played.ran.len()), (&Finish::ToolCalls, 1));
    let played = play(Chat, whole(json!({"content": "Hi.", "tool_calls": []}), "tool_calls"));
    assert_eq!((played.reply().finish(), played.requests.len()), (&Finish::Stop, 1));
}

#[test]
fn chunks_with_no_choices_are_passed_and_late_usage_is_read() {
    let usage = json!({"prompt_tokens": 9, "completion_tokens": 4.0,
        "prompt_tokens_details": {"cached_tokens": 5}, "completion_tokens_details": {"reasoning_tokens": 2}});
    let played = play(
        Chat,
        sse([
            json!({"choices": [], "prompt_filter_results": []}),
            json!({"choices": null, "error": null}),
            text(Sse::Chat, "Hi."),
            json!({"choices": [{"index": 1, "delta": {"content": "Another choice."}}]}),
            finish("stop"),
            json!({"usage": usage}),
            json!({"choices": [], "usage": {}}),
            json!("[DONE]"),
        ]),
    );
    assert_eq!(played.text(), "Hi.");
    assert_eq!(
        played.reply().usage(),
        Some(Usage::new(9, 4).with_cached_tokens(5).with_reasoning_tokens(2))
    );
}

#[test]
fn a_last_chunk_that_repeats_the_whole_message_adds_nothing() {
    let last =
        json!({"choices": [{"delta": {}, "message": {"content": "Hi."}, "finish_reason": "stop"}]});
    assert_eq!(play(Chat, sse([text(Sse::Chat, "Hi."), last.clone()])).text(), "Hi.");
    assert_eq!(play(Chat, sse([last])).text(), "Hi.");
}

#[test]
fn every_spelling_of_an_event_stream_reads_the_same() {
    for protocol in SSE {
        let clean = streams::answer(protocol, "Grüße 😀");
        let spellings = [
            clean.replace('\n', "\r\n"),
            clean.replace('\n', "\r"),
            clean.replace("data: ", "data:").replace("event: ", "event:"),
            clean.replace("data: ", ": comment\nid: 7\nretry: 5\ndata: "),
            clean.replace("data: {", "data: {\ndata: "),
            clean.replace("😀", r"\ud83d\ude00"),
            clean.trim_end().to_owned(),
            format!("\u{feff}\n\n: hello\n\ndata:\n\nevent: ping\ndata: pong\n\n{clean}"),
        ];
        for spelling in spellings {
            for size in [1, usize::MAX] {
                let played = Scene::new(protocol, [Canned::cut(&spelling, || size)]).play();
                assert_eq!(
                    (played.text(), &*played.shown()),
                    ("Grüße 😀", "Grüße 😀"),
                    "{spelling}"
                );
            }
        }
    }
}

#[test]
fn a_surrogate_pair_split_over_two_events_is_one_character() {
    let body = complete(Sse::Chat, ["a<", ">b", "<c"].map(|piece| text(Sse::Chat, piece)));
    assert_eq!(
        play(Chat, body.replace('<', r"\ud83d").replace('>', r"\ude00")).text(),
        "a😀b\u{fffd}c"
    );
}

#[test]
fn a_finish_reason_or_an_end_marker_completes_a_stream_and_neither_runs_no_tool() {
    let call = fragment(Some(0), Some("a"), Some("f"), "{}");
    for last in [finish("tool_calls"), json!("[DONE]")] {
        for ending in [None, Some(Step::Break), Some(Step::Hang)] {
            let steps = [Step::send(sse([call.clone(), last.clone()]))].into_iter().chain(ending);
            assert_eq!(Scene::new(Chat, [Canned::steps(steps)]).play().ran.len(), 1);
        }
    }
    let played = play(Chat, sse([call, finish("")]));
    assert_eq!((played.error().kind(), played.ran.len()), (ModelErrorKind::CutOff, 0));
}

#[test]
fn no_arguments_in_a_finished_call_are_an_empty_object() {
    for nothing in [json!(""), json!(null), json!("null")] {
        assert_eq!(play(Chat, whole(calling(nothing), "tool_calls")).ran(), json!([["f", {}]]));
    }
}

#[test]
fn a_call_cut_by_the_token_limit_is_not_run_and_goes_back_as_valid_json() {
    for arguments in ["", r#"{"n":"#] {
        let call = fragment(Some(0), Some("a"), Some("f"), arguments);
        let played = play(Chat, complete(Sse::Chat, [call, finish("length")]));
        assert!(played.ran.is_empty());
        let sent = &played.requests[1]["messages"];
        assert_eq!(sent[2]["tool_calls"][0]["function"]["arguments"], "{}");
        assert!(sent[3]["content"].as_str().unwrap().contains("cut off"));
    }
}

#[test]
fn a_call_that_a_gateway_passes_off_as_finished_is_not_run() {
    for arguments in ["", "{}", r#"{"n":"#] {
        let choice = json!({"message": calling(json!(arguments)), "finish_reason": "tool_calls",
            "native_finish_reason": "max_output_tokens"});
        let played = play(Chat, json!({"choices": [choice]}).to_string());
        assert_eq!((played.reply().tool_calls().len(), played.ran.len()), (1, 0));
    }
}

#[test]
fn a_refusal_or_a_filter_runs_no_tool_and_an_unknown_reason_is_kept() {
    let played = play(Chat, complete(Sse::Chat, [delta(json!({"refusal": "No."}))]));
    assert_eq!((played.text(), played.reply().finish()), ("No.", &Finish::Refused));
    let played = play(Chat, whole(calling(json!("{}")), "content_filter"));
    assert_eq!((played.reply().finish(), played.ran.len()), (&Finish::Refused, 0));
    assert_eq!(play(Chat, whole(json!(null), "content_filter")).reply().finish(), &Finish::Refused);
    assert_eq!(
        play(Chat, whole(json!({"content": "Hi."}), "Tired")).reply().finish().as_str(),
        "Tired"
    );
}

#[test]
fn reasoning_under_either_name_or_both_is_kept_once_and_apart() {
    let both = json!({"reasoning": "Hm.", "reasoning_content": "Hm."});
    for thought in [json!({"reasoning": "Hm."}), json!({"reasoning_content": "Hm."}), both] {
        let played = play(Chat, complete(Sse::Chat, [delta(thought), text(Sse::Chat, "Hi.")]));
        assert_eq!((played.text(), played.reply().reasoning()), ("Hi.", "Hm."));
        assert_eq!(played.shown(), "Hi.");
    }
}

#[test]
fn opaque_data_goes_back_whole_to_its_own_server_and_to_no_other() {
    let sealed =
        json!({"type": "reasoning.encrypted", "data": "sealed", "index": 1, "new": [1.50]});
    let signed = json!({"google": {"thought_signature": "sealed"}});
    let long_id = "x".repeat(60);
    let detail = |detail| delta(json!({"reasoning_details": [detail]}));
    let played = play(
        Chat,
        complete(
            Sse::Chat,
            [
                delta(json!({"reasoning_content": "One. "})),
                detail(json!({"type": "reasoning.text", "index": 0, "format": "v1", "text": "T"})),
                detail(json!({"type": "reasoning.text", "index": 0, "text": "wo."})),
                detail(json!({"type": "reasoning.text", "index": 0, "signature": "sealed"})),
                detail(sealed.clone()),
                delta(
                    json!({"tool_calls": [{"id": long_id, "function": {"name": "f"}, "extra_content": signed}]}),
                ),
            ],
        ),
    );
    let sent = &played.requests[1]["messages"][2];
    let joined = json!({"type": "reasoning.text", "index": 0, "format": "v1", "text": "Two.", "signature": "sealed"});
    assert_eq!(sent["reasoning_content"], "One. Two.");
    assert_eq!(sent["reasoning_details"], json!([joined, sealed]));
    assert_eq!(
        (&sent["tool_calls"][0]["extra_content"], &sent["tool_calls"][0]["id"]),
        (&signed, &json!(long_id))
    );

    for url in ["http://other.invalid/v1", "http://mock.invalid/other/v1"] {
        let mut scene = Scene::new(Chat, []).after(played.conversation());
        scene.model =
            std::sync::Arc::new(OpenAiChat::new(scene.mock.clone(), "m").base_url(url).unwrap());
        let sent = scene.play().requests[0].to_string();
        assert!(
            !sent.contains("sealed") && !sent.contains("reasoning") && !sent.contains(&long_id),
            "{sent}"
        );
    }
}
