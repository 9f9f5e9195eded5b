//! On Chat Completions, a `<think>` block at the start of a reply is its reasoning.

use invocant_core::EventKind;
use serde_json::json;

use crate::support::streams::{call, complete, delta, text, whole_answer};
use crate::support::*;

/// Checks the reply and its events, for `content` sent whole and in pieces of every size.
#[track_caller]
fn check(content: &str, reasoning: &str, answer: &str) {
    let characters = Vec::from_iter(content.chars());
    let stream = |size| {
        let pieces = characters.chunks(size).map(String::from_iter);
        complete(Sse::Chat, pieces.map(|piece| text(Sse::Chat, &piece)))
    };
    for body in (1..=characters.len()).map(stream).chain([whole_answer(Sse::Chat, content)]) {
        let played = play(Chat, &body);
        assert_eq!((played.reply().reasoning(), played.text()), (reasoning, answer), "{body}");
        let (mut thought, mut said) = (String::new(), String::new());
        for event in &played.events {
            match event {
                EventKind::Reasoning { text, .. } => thought.push_str(text),
                EventKind::Text { text, .. } => said.push_str(text),
                _ => {}
            }
        }
        assert_eq!((&*thought, &*said), (reasoning, answer), "{body}");
    }
}

#[test]
fn a_leading_block_is_reasoning_however_it_is_cut() {
    check("\n<think>\nIs é </b> 1 < 2?\n</think>\n\nYes.", "Is é </b> 1 < 2?\n", "Yes.");
    check("<think>\n\n</think>\n\nYes.", "", "Yes.");
    check("<think>a</think>b<think>c</think>", "a", "b<think>c</think>");
    check("<think>Never closed </thi", "Never closed </thi", "");
}

#[test]
fn other_text_stays_the_answer() {
    for content in ["Write <think>a</think>.", " <thing>", "<thi", "\n Yes."] {
        check(content, "", content);
    }
}

#[test]
fn a_block_goes_back_only_with_the_tool_calls_that_it_led_to() {
    let thought = text(Sse::Chat, "<think>Use f.</think>Wait.");
    let played = play(Chat, complete(Sse::Chat, [thought.clone(), call(Sse::Chat, 0, "a")]));
    assert_eq!(played.text(), "Wait.");
    assert_eq!(played.requests[1]["messages"][2]["content"], "<think>\nUse f.</think>\n\nWait.");

    let first = play(Chat, complete(Sse::Chat, [thought]));
    let second = Scene::new(Chat, []).after(first.conversation()).play();
    assert_eq!(second.requests[0]["messages"][2]["content"], "Wait.");
}

#[test]
fn a_citation_keeps_its_place_in_the_answer() {
    let place = json!({"url": "https://a.invalid", "start_index": 20, "end_index": 23});
    let cited = delta(json!({"annotations": [{"type": "url_citation", "url_citation": place}]}));
    let played =
        play(Chat, complete(Sse::Chat, [text(Sse::Chat, "<think>é</think>Oh, yes."), cited]));
    assert_eq!(&played.text()[played.reply().citations()[0].range().unwrap()], "yes");
}
