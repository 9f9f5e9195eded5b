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
