//! Seeded random replies. `PROPTEST_CASES` sets how many.

use invocant_core::{Conversation, Message, ModelErrorKind};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use crate::support::streams::{arguments, block, block_delta, call, complete, delta, end, text};
use crate::support::*;

fn protocol() -> impl Strategy<Value = Sse> {
    select(&SSE[..])
}

fn any_text() -> impl Strategy<Value = String> {
    let awkward = select(
        &['"', '\\', '\n', '\r', '\0', '\u{1f}', ' ', '!', '#', '/', 'é', '😀', '\u{2028}'][..],
    );
    let character = prop_oneof![8 => prop::char::range('a', 'z'), 1 => awkward, 1 => any::<char>()];
    prop::collection::vec(character, 1..80).prop_map(String::from_iter)
}

/// The events of a reply that uses most of its protocol, without its end.
fn events(protocol: Sse, said: &str) -> Vec<Value> {
    let json = json!({"said": said}).to_string();
    let (start, rest) = json.split_at(json.floor_char_boundary(json.len() / 2));
    let mut events = vec![text(protocol, said), call(protocol, 1, "a")];
    events.extend([arguments(protocol, 1, start), arguments(protocol, 1, rest)]);
    events.extend(match protocol {
        Sse::Chat => [
            delta(json!({"reasoning": "Hm", "reasoning_details": [{"type": "reasoning.text", "text": "Hm"}]})),
            json!({"choices": [], "usage": {"prompt_tokens": 1, "prompt_tokens_details": {"cached_tokens": 1}}}),
        ],
        Sse::Responses => [
            json!({"type": "response.output_item.done", "output_index": 1,
                "item": {"type": "function_call", "call_id": "a", "name": "f", "arguments": json}}),
            json!({"type": "response.output_item.done", "output_index": 2,
                "item": {"type": "reasoning", "encrypted_content": "x", "summary": [{"text": "Hm"}]}}),
        ],
        Sse::Messages => [
            block(2, json!({"type": "thinking", "thinking": "Hm"})),
            block_delta(2, json!({"type": "signature_delta", "signature": "x"})),
        ],
    });
    events
}

/// Puts `other` in place of one of the values inside `value`.
fn replace(value: &mut Value, path: &[Index], other: Value) {
    let mut inner: Vec<&mut Value> = match value {
        Value::Array(elements) => elements.iter_mut().collect(),
        Value::Object(members) => members.values_mut().collect(),
        _ => Vec::new(),
    };
    match path.split_first() {
        Some((step, rest)) if !inner.is_empty() => {
            replace(inner.swap_remove(step.index(inner.len())), rest, other)
        }
        _ => *value = other,
    }
}

fn odd_value() -> impl Strategy<Value = Value> {
    select(vec![
        json!(null),
        json!(""),
        json!("a"),
        json!("{"),
        json!(-1),
        json!(u64::MAX),
        json!(1e300),
        json!([]),
        json!([[]]),
        json!({}),
        json!(true),
    ])
}

// Playing a scene fails on a panic, and on a next request that its protocol would refuse.
proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_bytes_are_an_error(protocol in protocol(), start in select(&["", "data: ", "data: {", "{", "["][..]), bytes: Vec<u8>, size in 1..40usize) {
        let body = [start.as_bytes(), &bytes].concat();
        prop_assert!(Scene::new(protocol, [Canned::cut(body, || size)]).play().result.is_err());
    }

    #[test]
    fn damaged_bytes_cause_no_panic_and_no_invalid_request(protocol in protocol(), said in any_text(), damage in prop::collection::vec(any::<(Index, u8)>(), 1..4)) {
        let mut body = complete(protocol, events(protocol, &said)).into_bytes();
        for (at, byte) in damage {
            *at.get_mut(&mut body) = byte;
        }
        prop_assert!(play(protocol, body).ran.len() <= 1);
    }

    #[test]
    fn odd_values_and_orders_cause_no_panic_and_no_invalid_request(
        protocol in protocol(),
        order in prop::collection::vec(any::<Index>(), 1..12),
        changes in prop::collection::vec((any::<Index>(), prop::collection::vec(any::<Index>(), 1..7), odd_value()), 0..3),
    ) {
        let pool = [events(protocol, "Hi"), end(protocol)].concat();
        let mut events = Vec::from_iter(order.iter().map(|at| at.get(&pool).clone()));
        for (at, path, other) in changes {
            replace(at.get_mut(&mut events), &path, other);
        }
        let played = play(protocol, complete(protocol, events));
        for next in ALL {
            prop_assert!(Scene::new(next, []).after(played.conversation()).play().result.is_ok());
        }
    }

    #[test]
    fn a_stream_cut_before_its_finish_runs_no_tool(protocol in protocol(), said in any_text(), at: Index, breaks: bool) {
        let unfinished = sse(events(protocol, &said).into_iter().chain([end(protocol).remove(0)]));
        let body = &unfinished.as_bytes()[..at.index(unfinished.trim_end().len())];
        let steps = [Step::send(body)].into_iter().chain(breaks.then_some(Step::Break));
        let played = Scene::new(protocol, [Canned::steps(steps)]).play();
        prop_assert_eq!((played.error().kind(), played.ran.len()), (ModelErrorKind::CutOff, 0));
    }

    #[test]
    fn any_text_is_read_as_it_was_written(protocol in protocol(), said in any_text(), size in 1..200usize) {
        let body = complete(protocol, events(protocol, &said));
        let played = Scene::new(protocol, [Canned::cut(body, || size)]).play();
        prop_assert_eq!((played.text(), &*played.shown()), (&*said, &*said));
        prop_assert_eq!(played.ran(), json!([["f", {"said": said}]]));
    }

    #[test]
    fn any_text_is_sent_as_text(said in any_text()) {
        let said = format!("{said}.");
        let earlier = Conversation::from_iter([Message::user(&said), invocant_core::Reply::text("Hi.").into()]);
        let played = Scene::new(Chat, []).after(&earlier).play();
        prop_assert_eq!(&played.requests[0]["messages"][1]["content"], &json!(said));
    }
}
