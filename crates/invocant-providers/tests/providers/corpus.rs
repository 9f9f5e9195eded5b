//! Recorded replies of real servers, each with what its vendor's SDK reads from it.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::support::*;

fn cases(file: &str) -> Vec<Value> {
    let folder =
        std::env::var("WIRE_CORPUS").expect("WIRE_CORPUS must name the folder of recordings");
    let lines = std::fs::read_to_string(format!("{folder}/{file}.jsonl")).unwrap();
    let mut cases: Vec<Value> =
        lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    // One reply is cut off just after it opens its reasoning. The SDK takes that tag for an answer.
    for case in cases.iter_mut().filter(|case| case["expect"]["text"] == "<think>") {
        case["expect"]["text"] = json!("");
    }
    cases
}

fn replay(protocol: Protocol, case: &Value, body: Canned) -> Played {
    let body = body.status(case["status"].as_u64().unwrap() as u16);
    let body = body.header("content-type", case["content_type"].as_str().unwrap_or_default());
    let mut scene = Scene::new(protocol, [body]);
    scene.model = model!(protocol, scene.mock, |model| model.streaming(case["stream"] == true));
    let calls = case["expect"]["tool_calls"].as_array().into_iter().flatten();
    let names = calls.map(|call| call["name"].as_str().unwrap().to_owned());
    scene.tools = std::collections::BTreeSet::from_iter(names).into_iter().collect();
    scene.play()
}

/// What happened, in the form of `expect`. A call's arguments are those that its tool received.
fn observed(played: &Played) -> Value {
    if let Err(error) = &played.result {
        // The loop refuses a reply that is cut off before its first word, and bills it.
        if error.to_string().contains("reached its token limit before") {
            let metrics = error.metrics();
            let usage = json!({"input_tokens": metrics.input_tokens(), "output_tokens": metrics.output_tokens()});
            return json!({"text": "", "tool_calls": [], "finish": "length", "usage": usage});
        }
        assert!(played.error().status().is_some() && played.conversation().messages().len() == 1);
        return json!({"error": true});
    }
    let (reply, mut ran) = (played.reply(), played.ran.iter());
    assert_eq!(played.shown(), played.text());
    let is_empty = reply.content().is_blank() && reply.tool_calls().is_empty();
    assert!(!is_empty || reply.finish() != &invocant_core::Finish::Length);
    let results =
        played.conversation().messages().iter().filter_map(|message| message.as_tool_result());
    let calls = Value::from_iter(reply.tool_calls().iter().zip(results).map(|(call, result)| {
        let arguments = (!result.is_error()).then(|| &ran.next().unwrap().1);
        json!({"name": call.name(), "arguments": arguments})
    }));
    assert_eq!(ran.next(), None);
    let usage = reply.usage().map(|usage| json!({"input_tokens": usage.input_tokens(), "output_tokens": usage.output_tokens()}));
    json!({"text": played.text(), "tool_calls": calls, "finish": reply.finish().as_str(), "usage": usage})
}

fn check(protocol: Protocol, file: &str) {
    let (cases, mut misread) = (cases(file), Vec::new());
    assert!(!cases.is_empty());
    let mut seed = 0x2545_f491_4f6c_dd1d_u64;
    for case in &cases {
        let text = case["body"].as_str().unwrap();
        let body = &if case["base64"] == true {
            BASE64_STANDARD.decode(text).unwrap()
        } else {
            text.into()
        };
        let whole = replay(protocol, case, Canned::ok(body));
        if observed(&whole) != case["expect"] {
            misread.push(format!(
                "{}: read {:.300}, expected {:.300}",
                case["name"],
                observed(&whole),
                case["expect"]
            ));
            continue;
        }
        for longest in [7, 100, 2000] {
            let size = || {
                seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
                (seed >> 33) as usize % longest + 1
            };
            let cut = replay(protocol, case, Canned::cut(body, size));
            assert_eq!(observed(&cut), case["expect"], "{} in pieces", case["name"]);
        }
        // Playing a scene holds each of its requests to the rules of its protocol.
        let stored = serde_json::to_string(whole.conversation()).unwrap();
        for next in ALL {
            let later = Scene::new(next, []).after(&serde_json::from_str(&stored).unwrap()).play();
            assert_eq!(later.result.unwrap().text(), "Done.");
            let sent = later.requests[0].to_string();
            for member in
                ["signature", "encrypted_content", "reasoning_details", "redacted_thinking"]
            {
                let member = format!("\"{member}\"");
                assert!(next == protocol || !sent.contains(&member), "{}", case["name"]);
                let is_owed = next == protocol && !whole.ran.is_empty() && text.contains(&member);
                assert!(!is_owed || sent.contains(&member), "{}: no {member}", case["name"]);
            }
            for rest in
                text.split(r#""thoughtSignature":""#).skip(1).filter(|_| !whole.ran.is_empty())
            {
                let signature = rest.split('"').next().unwrap();
                assert_eq!(sent.contains(signature), next == protocol, "{}", case["name"]);
            }
        }
    }
    assert!(misread.is_empty(), "{} of {}:\n{}", misread.len(), cases.len(), misread.join("\n"));
}

#[test]
#[ignore = "needs the recordings in WIRE_CORPUS"]
fn every_recorded_chat_reply_is_read_and_can_be_continued() {
    check(Chat, "openai-chat");
}

#[test]
#[ignore = "needs the recordings in WIRE_CORPUS"]
fn every_recorded_responses_reply_is_read_and_can_be_continued() {
    check(Responses, "openai-responses");
}

#[test]
#[ignore = "needs the recordings in WIRE_CORPUS"]
fn every_recorded_anthropic_reply_is_read_and_can_be_continued() {
    check(Messages, "anthropic");
}

#[test]
#[ignore = "needs the recordings in WIRE_CORPUS"]
fn every_recorded_gemini_reply_is_read_and_can_be_continued() {
    check(Gemini, "gemini");
}

#[test]
#[ignore = "needs the recordings in WIRE_CORPUS"]
fn every_recorded_bedrock_reply_is_read_and_can_be_continued() {
    check(Converse, "bedrock");
}
