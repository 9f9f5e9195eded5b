//! What a reply says of itself: its id, its model, its sources and the provider's own tools.

use invocant_core::message::{Document, Source};
use invocant_core::*;
use serde_json::{Value, json};

use crate::support::streams::{block, block_delta, complete, delta, text};
use crate::support::*;

const PAGE: &str = "https://x.invalid/a";

fn answered(protocol: Protocol, body: impl AsRef<[u8]>, asked: impl Into<Content>) -> Talk {
    let mut talk = Talk::new(protocol);
    talk.mock.push(Canned::ok(body));
    talk.say(asked);
    talk
}

/// Each citation's text, URL and title.
fn cited(talk: &Talk) -> Value {
    let reply = talk.replies()[0];
    Value::from_iter(reply.citations().iter().map(|citation| {
        let text = citation.range().and_then(|range| reply.content().text().get(range));
        json!([text, citation.source().url(), citation.source().title()])
    }))
}

/// Each announced call's name, arguments and the URLs of its sources. The reply must have the same.
fn provider_calls(talk: &Talk) -> Value {
    let announced = Vec::from_iter(talk.events.iter().filter_map(|event| match event {
        EventKind::ProviderToolCall { call, .. } => Some(call.clone()),
        _ => None,
    }));
    assert_eq!(announced, talk.replies()[0].provider_tool_calls());
    Value::from_iter(announced.iter().map(|call| {
        let urls = Vec::from_iter(call.sources().iter().map(Source::url));
        json!([call.name(), serde_json::from_str::<Value>(call.arguments()).unwrap(), urls])
    }))
}

#[test]
fn a_reply_has_its_response_id_and_the_model_that_served_it() {
    for protocol in [Chat, Responses, Messages, Gemini] {
        for streaming in [true, false] {
            let mut talk = Talk::new(protocol).changed(|model| model.streaming(streaming));
            talk.say("Go.");
            assert_eq!(
                (talk.replies()[0].response_id(), talk.replies()[0].model()),
                (Some("r1"), Some(current(protocol)))
            );
        }
    }
}

#[test]
fn openais_annotations_count_characters_and_become_ranges_of_bytes() {
    let place = json!({"url": PAGE, "title": "A", "start_index": 6, "end_index": 10});
    let chat = [
        text(Sse::Chat, "Grüße Oslo."),
        delta(json!({"annotations": [{"type": "url_citation", "url_citation": place}]})),
    ];
    assert_eq!(
        cited(&answered(Chat, complete(Sse::Chat, chat), "Go.")),
        json!([["Oslo", PAGE, "A"]])
    );

    let search = json!({"type": "web_search_call", "id": "ws_1", "status": "completed",
        "action": {"type": "search", "query": "oslo", "sources": [{"type": "url", "url": PAGE}]}});
    let parts = json!([{"type": "output_text", "text": "Né. "}, {"type": "output_text", "text": "Grüße Oslo.", "annotations": [place]}]);
    let output = [search, json!({"type": "message", "content": parts})];
    let done = output.iter().enumerate().map(|(index, item)| json!({"type": "response.output_item.done", "output_index": index, "item": item}));
    for body in [json!({"output": output}).to_string(), complete(Sse::Responses, done)] {
        let talk = answered(Responses, body, "Go.");
        assert_eq!(cited(&talk), json!([["Oslo", PAGE, "A"]]));
        assert_eq!(provider_calls(&talk), json!([["web_search", {"query": "oslo"}, [PAGE]]]));
    }
}

#[test]
fn anthropics_search_is_announced_before_the_text_that_cites_it_and_goes_back_whole() {
    let citation = json!({"type": "web_search_result_location", "url": PAGE, "title": "A", "cited_text": "In Oslo", "encrypted_index": "e"});
    let found =
        json!([{"type": "web_search_result", "url": PAGE, "title": "A", "encrypted_content": "e"}]);
    let events = [
        block(0, json!({"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}})),
        streams::arguments(Sse::Messages, 0, r#"{"query":"oslo"}"#),
        block(1, json!({"type": "web_search_tool_result", "tool_use_id": "s", "content": found})),
        block(2, json!({"type": "text", "text": "It is in "})),
        block(3, json!({"type": "text", "text": "", "citations": []})),
        block_delta(3, json!({"type": "citations_delta", "citation": citation})),
        block_delta(3, json!({"type": "text_delta", "text": "Oslo"})),
    ];
    let mut talk = answered(Messages, complete(Sse::Messages, events), "Go.");
    assert_eq!(cited(&talk), json!([["Oslo", PAGE, "A"]]));
    assert_eq!(provider_calls(&talk), json!([["web_search", {"query": "oslo"}, [PAGE]]]));
    assert!(matches!(talk.events[0], EventKind::ProviderToolCall { .. }));
    assert_eq!(talk.replies()[0].citations()[0].quote(), Some("In Oslo"));
    talk.say("More.");
    assert_eq!(
        talk.sent()["messages"][1]["content"][3],
        json!({"type": "text", "text": "Oslo", "citations": [citation]})
    );
}

#[test]
fn a_cited_document_is_numbered_as_in_the_conversation_and_its_citation_is_not_sent_without_it() {
    let asked = Content::from("Go.")
        .with_document(Document::from_bytes("application/zip", "PK"))
        .with_document(Document::from_text("Five days."));
    let citation =
        json!({"type": "char_location", "document_index": 0, "cited_text": "Five days."});
    let anthropic = json!({"content": [{"type": "text", "text": "Five.", "citations": [citation]}], "stop_reason": "end_turn"});
    let citation = json!({"sourceContent": [{"text": "Five days."}], "location": {"documentChar": {"documentIndex": 0}}});
    let content =
        json!([{"citationsContent": {"content": [{"text": "Five."}], "citations": [citation]}}]);
    let bedrock = json!({"output": {"message": {"content": content}}, "stopReason": "end_turn"});
    for (protocol, body) in [(Messages, anthropic), (Converse, bedrock)] {
        let talk = answered(protocol, body.to_string(), asked.clone());
        let citation = talk.replies()[0].citations()[0].clone();
        assert_eq!(
            (citation.source().document_index(), citation.quote(), citation.range()),
            (Some(1), Some("Five days."), Some(0..5))
        );
        let reply = talk.replies()[0].clone().into();
        talk.after([Message::user("A summary."), reply]).say("More.");
    }
}

#[test]
fn geminis_grounding_gives_citations_and_a_search_with_its_sources() {
    let grounding = json!({"webSearchQueries": ["oslo"], "groundingChunks": [{"web": {"uri": PAGE, "title": "A"}}],
        "groundingSupports": [{"segment": {"endIndex": 7}, "groundingChunkIndices": [0, 9]}]});
    let candidate = json!({"content": {"parts": [{"text": "Grüße Oslo."}]}, "finishReason": "STOP", "groundingMetadata": grounding});
    let talk = answered(Gemini, sse([json!({"candidates": [candidate]})]), "Go.");
    assert_eq!(cited(&talk), json!([["Grüße", PAGE, "A"]]));
    assert_eq!(provider_calls(&talk), json!([["web_search", {"queries": ["oslo"]}, [PAGE]]]));
}

#[test]
fn novas_search_is_not_run_here_and_its_pages_are_cited() {
    let content = json!([
        {"toolUse": {"toolUseId": "s", "name": "nova_grounding", "type": "server_tool_use", "input": {"query": "oslo"}}},
        {"toolResult": {"toolUseId": "s", "type": "nova_grounding_result", "status": "success", "content": [{"text": "[HIDDEN]"}]}},
        {"citationsContent": {"content": [{"text": "Oslo"}], "citations": [{"location": {"web": {"url": PAGE}}}]}},
    ]);
    let mut talk = answered(
        Converse,
        json!({"output": {"message": {"content": content}}, "stopReason": "end_turn"}).to_string(),
        "Go.",
    );
    assert_eq!((cited(&talk), talk.mock.requests().len()), (json!([["Oslo", PAGE, null]]), 1));
    assert_eq!(provider_calls(&talk), json!([["web_search", {"query": "oslo"}, []]]));
    talk.say("More.");
}

#[test]
fn a_calls_arguments_reach_a_listener_that_asks_for_them_as_they_come() {
    for protocol in ALL {
        let mut talk = Talk::new(protocol);
        let in_pieces = SSE.into_iter().find(|sse| Protocol::from(*sse) == protocol);
        if let Some(protocol) = in_pieces {
            let pieces = [r#"{"n""#, ":3}"].map(|piece| streams::arguments(protocol, 4, piece));
            talk.mock.push(Canned::ok(complete(
                protocol,
                [streams::call(protocol, 4, "a")].into_iter().chain(pieces),
            )));
        }
        talk.call("Try 3.", |call| call.partial_events(true)).unwrap();
        let pieces = Vec::from_iter(talk.events.iter().filter_map(|event| match event {
            EventKind::ToolArguments { index: 0, name, text, .. } if name == "f" => {
                Some(text.as_str())
            }
            _ => None,
        }));
        let expected: &[&str] =
            if in_pieces.is_some() { &["", r#"{"n""#, ":3}"] } else { &["", r#"{"n":3}"#] };
        assert_eq!(pieces, expected, "{protocol:?}");
    }
}

#[test]
fn an_empty_object_before_the_arguments_reaches_neither_the_listener_nor_the_tool() {
    for protocol in SSE {
        let mut talk = Talk::new(Protocol::from(protocol));
        let pieces = ["{}", r#"{"n""#, ":3}"].map(|piece| streams::arguments(protocol, 4, piece));
        let events = [streams::call(protocol, 4, "a")].into_iter().chain(pieces);
        talk.mock.push(Canned::ok(complete(protocol, events)));
        talk.call("Try 3.", |call| call.partial_events(true)).unwrap();
        let heard = String::from_iter(talk.events.iter().filter_map(|event| match event {
            EventKind::ToolArguments { text, .. } => Some(text.as_str()),
            EventKind::ToolCall { arguments, .. } => Some(arguments.as_str()),
            _ => None,
        }));
        assert_eq!(heard, r#"{"n":3}"#.repeat(2), "{protocol:?}");
    }
}
