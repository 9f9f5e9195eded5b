//! A message that a server refuses fails its own call, and no later one.

use invocant_core::message::Document;
use invocant_core::*;

use crate::support::*;

const FILTERED: &str = "The response was filtered due to the prompt triggering Azure OpenAI's \
                        content management policy.";
const TOO_LONG: &str = "prompt is too long: 900000 tokens > 200000 maximum";
const STAND_IN: &str = "[A message is left out: the server refused it.]";

#[test]
fn a_filtered_message_fails_its_call_and_the_session_goes_on_without_it() {
    for protocol in ALL {
        let mut talk = Talk::new(protocol);
        talk.say("First.");
        talk.mock.push(refusal(400, FILTERED));
        assert!(talk.fail("Forbidden.").to_string().contains("content management policy"));
        assert_eq!(talk.mock.requests().len(), 3, "the newest message is never left out");

        talk.mock.push(refusal(400, FILTERED));
        talk.say("Second.");
        assert_eq!(talk.left_out()[0], "an earlier message");
        talk.say("Third.");
        let sent = talk.sent_text();
        assert!(!sent.contains("Forbidden.") && sent.matches(STAND_IN).count() == 1, "{sent}");
        assert!(["First.", "Second.", "Third."].iter().all(|text| sent.contains(text)), "{sent}");
        assert_eq!(talk.mock.requests().len(), 8, "only one request is spent on finding out");
        talk.assert_only_grew(4);
        assert!(talk.conversation.messages().iter().any(|it| it.text() == "Forbidden."));
    }
}

#[test]
fn a_filtered_tool_result_is_replaced_and_still_answers_its_call() {
    for protocol in ALL {
        let call = ToolCall::new("call12345", "f", "{}");
        let mut talk = Talk::new(protocol).after([
            Message::user("Read it."),
            Reply::default().with_tool_call(call.clone()).into(),
            ToolResult::new(&call, "Forbidden.").into(),
        ]);
        talk.mock.push(refusal(400, FILTERED));
        talk.say("Never mind.");
        let sent = talk.sent_text();
        assert!(!sent.contains("Forbidden.") && sent.contains(STAND_IN), "{sent}");
    }
}

#[test]
fn a_document_that_is_too_long_for_the_model_is_left_out_of_the_next_call() {
    let pdf = [&b"%PDF-1.7"[..], &[b' '; 10_000]].concat();
    for protocol in ALL {
        let mut talk = Talk::new(protocol);
        talk.say("First.");
        talk.mock.push(refusal(400, TOO_LONG));
        let error = talk.fail(Document::from_bytes("application/pdf", &pdf));
        assert_eq!(error.kind(), ModelErrorKind::ContextOverflow);

        talk.mock.push(refusal(400, TOO_LONG));
        talk.say("Second.");
        let sent = talk.sent_text();
        assert!(!sent.contains("JVBERi0") && sent.contains(STAND_IN), "{sent}");
    }
}

#[test]
fn a_result_that_overflows_is_left_out_only_once_the_user_has_written_past_it() {
    let call = ToolCall::new("call12345", "f", "{}");
    let history = [
        Message::user("Read it."),
        Reply::default().with_tool_call(call.clone()).into(),
        ToolResult::new(&call, "Long. ".repeat(1000)).into(),
    ];
    for protocol in ALL {
        let mut talk = Talk::new(protocol).after(history.clone());
        talk.mock.push(refusal(400, TOO_LONG));
        assert_eq!(talk.fail("").kind(), ModelErrorKind::ContextOverflow);

        talk.mock.push(refusal(400, TOO_LONG));
        talk.say("Be brief.");
        let sent = talk.sent_text();
        assert!(!sent.contains("Long.") && sent.contains(STAND_IN), "{sent}");
    }
}

#[test]
fn a_short_unanswered_message_is_not_blamed_for_an_overflow_or_another_refusal() {
    for why in [TOO_LONG, "No such model."] {
        let mut talk = Talk::new(Chat);
        talk.say("A first message, which is longer than the one that gets no answer.");
        for message in ["Short.", "Again."] {
            talk.mock.push(refusal(400, why));
            assert!(talk.fail(message).to_string().contains(why));
        }
        assert_eq!(talk.mock.requests().len(), 4);
    }
}

/// What the server says when it gives no figures.
const OVER_THE_WINDOW: &str = "Your input exceeds the context window of this model.";

/// A reply with one call for each of `results`, and then those results.
fn batch(results: &[&str]) -> Vec<Message> {
    let call = |number| ToolCall::new(&format!("call1234{number}"), "f", "{}");
    let calls = Vec::from_iter((0..results.len()).map(call));
    let results = calls.iter().zip(results).map(|(call, text)| ToolResult::new(call, *text).into());
    let reply = Reply::default().with_tool_calls(calls.clone());
    [Message::user("Do it."), reply.into()].into_iter().chain(results).collect()
}

#[test]
fn a_small_result_beside_one_that_overflows_is_still_sent_then_and_later() {
    for (protocol, why) in ALL.into_iter().flat_map(|it| [(it, TOO_LONG), (it, OVER_THE_WINDOW)]) {
        let mut talk = Talk::new(protocol).after(batch(&["Refund paid.", &"Long. ".repeat(9000)]));
        talk.mock.push(refusal(400, why));
        for message in ["Be brief.", "Thanks."] {
            talk.say(message);
            let sent = talk.sent_text();
            assert!(sent.contains("Refund paid.") && !sent.contains("Long."), "{sent:.2000}");
        }
        talk.assert_only_grew(1);
    }
}

#[test]
fn an_overflow_that_no_message_causes_by_itself_is_passed_on() {
    let part = "Part. ".repeat(2000);
    let cases = [
        (batch(&[&part, &part, &part]), OVER_THE_WINDOW),
        (batch(&[&part, &part, &part]), "prompt is too long: 210000 tokens > 200000 maximum"),
        (batch(&[&part, &part[..6000]]), "prompt is too long: 210,000 tokens > 200,000 maximum"),
        (vec![Message::user("The first message of a call, which a steer follows.")], TOO_LONG),
    ];
    for (history, why) in cases {
        let mut talk = Talk::new(Chat).after(history);
        talk.mock.push(refusal(400, why));
        assert_eq!(talk.fail("Be brief.").kind(), ModelErrorKind::ContextOverflow);
        assert_eq!(talk.mock.requests().len(), 1);
    }
}

#[test]
fn a_message_is_not_blamed_for_an_overflow_that_the_system_prompt_causes() {
    let mut talk = Talk::new(Chat).after([Message::user("Mine. ".repeat(1000))]);
    talk.prompt = "Rules. ".repeat(9000).leak();
    talk.mock.push(refusal(400, OVER_THE_WINDOW));
    assert_eq!(talk.fail("Be brief.").kind(), ModelErrorKind::ContextOverflow);
}

#[test]
fn a_session_goes_on_however_often_a_message_that_overflows_is_sent() {
    for why in [TOO_LONG, OVER_THE_WINDOW] {
        let mut talk = Talk::new(Chat);
        for (repeats, times) in [(90_000, 1), (9000, 3)] {
            let long = Message::user("Long. ".repeat(repeats));
            let earlier = talk.conversation.messages().to_vec();
            talk = talk.after(earlier.into_iter().chain(vec![long; times]));
            talk.mock.push(refusal(400, why));
            talk.say("Never mind.");
            assert!(!talk.sent_text().contains("Long."));
        }
    }
}
