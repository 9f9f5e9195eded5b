//! Past a limit an endless reply is refused by name, and just under it a reply is read.

use std::time::Duration;

use invocant_core::ModelErrorKind;
use serde_json::json;

use crate::support::streams::{answer, arguments, call, complete, text};
use crate::support::*;

fn limited(protocol: Sse, reply: Canned) -> Played {
    let mut scene = Scene::new(protocol, [reply]);
    scene.model = model!(protocol, scene.mock, |model| model
        .max_event_bytes(2000)
        .max_reply_bytes(5000)
        .max_tool_calls(3));
    scene.play()
}

fn endless(start: &str, piece: &str) -> Canned {
    Canned::steps([Step::send(start), Step::Repeat(piece.to_owned().into(), Duration::ZERO)])
}

#[track_caller]
fn assert_refused(played: &Played, setting: &str) {
    assert_eq!((played.error().kind(), played.ran.len()), (ModelErrorKind::TooLarge, 0));
    assert!(played.error().to_string().contains(setting), "{}", played.error());
}

#[test]
fn an_event_has_a_limit() {
    for protocol in SSE {
        for (start, piece) in [("data: ", "x"), (": ", "x"), ("", "data: x\n")] {
            assert_refused(&limited(protocol, endless(start, piece)), "max_event_bytes");
        }
        assert_eq!(
            limited(protocol, Canned::ok(answer(protocol, &"x".repeat(1900)))).text().len(),
            1900
        );
    }
}

#[test]
fn a_reply_has_a_limit_on_what_it_holds_and_not_on_its_framing() {
    for protocol in SSE {
        let (start, more) = (sse([call(protocol, 0, "a")]), sse([arguments(protocol, 0, "x")]));
        assert_refused(&limited(protocol, endless(&start, &more)), "max_reply_bytes");
        assert_refused(
            &limited(protocol, endless("", &sse([text(protocol, "x")]))),
            "max_reply_bytes",
        );
        assert_refused(&limited(protocol, endless("{", " ")), "max_reply_bytes");
        let just_under = complete(protocol, vec![text(protocol, "xxxxx"); 1000]);
        assert_eq!(limited(protocol, Canned::ok(just_under)).text().len(), 5000);
    }
}

#[test]
fn tool_calls_have_a_limit() {
    for protocol in SSE {
        let calls = |count| {
            let each = |index| {
                [call(protocol, index, &format!("c{index}")), arguments(protocol, index, "{}")]
            };
            Canned::ok(complete(protocol, (0..count).flat_map(each)))
        };
        assert_refused(&limited(protocol, calls(4)), "max_tool_calls");
        assert_eq!(limited(protocol, calls(3)).ran.len(), 3);
    }
}

#[test]
fn empty_blocks_and_error_bodies_cannot_go_on_for_ever() {
    let empty = sse([streams::block(0, json!({"type": "text", "text": ""}))]);
    assert_refused(&limited(Sse::Messages, endless("", &empty)), "parts");
    assert_eq!(
        limited(Sse::Chat, endless("", "Down. ").status(503)).error().kind(),
        ModelErrorKind::Overloaded
    );
}
