//! A reply keeps no image or recording, and an event says so.

use invocant_core::EventKind;
use serde_json::{Value, json};

use crate::support::streams::{complete, delta, text};
use crate::support::*;

fn left_out(protocol: Protocol, body: impl AsRef<[u8]>) -> Vec<String> {
    let played = play(protocol, body);
    assert_eq!(played.text(), "Here.");
    let names = played.events.into_iter().filter_map(|event| match event {
        EventKind::LeftOut { what, .. } => Some(what),
        _ => None,
    });
    names.collect()
}

fn chat(message: Value) -> Value {
    json!({"choices": [{"message": message, "finish_reason": "stop"}]})
}

fn gemini(part: Value) -> Value {
    json!({"candidates": [{"content": {"parts": [{"text": "Here."}, part]}, "finishReason": "STOP"}]})
}

#[test]
fn an_image_in_a_reply_is_reported_as_left_out() {
    let image = json!({"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}});
    let here = json!({"type": "text", "text": "Here."});
    let bodies = [
        (Chat, chat(json!({"content": "Here.", "images": [image]}))),
        (Chat, chat(json!({"content": [here, image]}))),
        (Gemini, gemini(json!({"inlineData": {"mimeType": "image/png", "data": "AAAA"}}))),
        (
            Responses,
            json!({"output": [{"type": "image_generation_call", "id": "i", "result": "AAAA"},
                {"type": "message", "content": [here]}]}),
        ),
        (Messages, json!({"content": [here, {"type": "image"}], "stop_reason": "end_turn"})),
        (
            Converse,
            json!({"stopReason": "end_turn", "output": {"message": {"content": [{"text": "Here."},
                {"image": {"format": "png", "source": {"bytes": "AAAA"}}}]}}}),
        ),
    ];
    for (protocol, body) in bodies {
        assert_eq!(left_out(protocol, body.to_string()), ["an image in the reply"], "{body}");
    }
    let piece = delta(json!({"images": [image]}));
    let stream = complete(Sse::Chat, [text(Sse::Chat, "Here."), piece.clone(), piece]);
    assert_eq!(left_out(Chat, stream), ["an image in the reply"]);
}

#[test]
fn audio_in_a_reply_is_reported_too_and_an_empty_list_of_images_is_not() {
    let spoken = chat(json!({"content": "Here.", "audio": {"id": "a", "data": "AAAA"}}));
    assert_eq!(left_out(Chat, spoken.to_string()), ["audio in the reply"]);
    let spoken = gemini(json!({"inlineData": {"mimeType": "audio/L16", "data": "AAAA"}}));
    assert_eq!(left_out(Gemini, spoken.to_string()), ["audio in the reply"]);
    let plain = chat(json!({"content": "Here.", "images": [], "audio": null}));
    assert!(left_out(Chat, plain.to_string()).is_empty());
}
