//! Requests only grow, and are marked for the cache where a server wants that.

use invocant_core::*;
use serde_json::{Value, json};

use crate::support::*;

/// Which of the last request's messages have a mark.
pub(crate) fn marked(talk: &Talk) -> Vec<usize> {
    let messages = talk.sent()["messages"].as_array().unwrap().clone();
    let has_mark = |message: &Value| {
        ["cache_control", "cachePoint"].iter().any(|mark| message.to_string().contains(mark))
    };
    (0..messages.len()).filter(|index| has_mark(&messages[*index])).collect()
}

#[test]
fn the_conversation_is_marked_at_its_end_and_where_the_request_before_ended() {
    for protocol in [Messages, Converse] {
        let mut talk = Talk::new(protocol);
        talk.say("One.");
        talk.say("Two.");
        assert_eq!(marked(&talk), [4, 6]);
        assert!(talk.sent()["system"].to_string().contains("cache"));

        let mut talk = Talk::new(protocol).changed(|model| model.prompt_caching(false));
        talk.say("One.");
        assert!(!talk.sent_text().contains("cache"));
    }
    let mut talk = Talk::with(Converse, "us.meta.llama4-scout-17b-instruct-v1:0");
    talk.say("One.");
    assert!(!talk.sent_text().contains("cachePoint"));
}

#[test]
fn each_body_starts_with_the_bytes_of_the_one_before_but_for_marks() {
    for protocol in ALL {
        let mut talk = Talk::new(protocol);
        for turn in 0..3 {
            talk.call(format!("Try {turn}."), |call| call.note(format!("It is {turn} o'clock.")))
                .unwrap();
        }
        let bodies = Vec::from_iter(talk.mock.requests().into_iter().map(|request| {
            let body = String::from_utf8(request.body().to_vec()).unwrap();
            body.replace(r#","cache_control":{"type":"ephemeral"}"#, "")
                .replace(r#",{"cachePoint":{"type":"default"}}"#, "")
        }));
        for pair in bodies.windows(2) {
            assert!(pair[1].starts_with(pair[0].strip_suffix("]}").unwrap()), "{pair:#?}");
        }
    }
}

#[test]
fn a_users_own_marks_are_kept_within_the_limit_and_in_an_order_that_is_accepted() {
    let hour = json!({"type": "ephemeral", "ttl": "1h"});
    let mut talk =
        Talk::new(Messages).changed(|model| model.body_field("cache_control", hour.clone()));
    talk.say("One.");
    assert_eq!((&talk.sent()["system"][0]["cache_control"], marked(&talk).len()), (&hour, 0));

    for (theirs, ours) in [(1, 2), (2, 1), (4, 0)] {
        let blocks = vec![json!({"type": "text", "text": "More.", "cache_control": hour}); theirs];
        let mut talk = Talk::with(Messages, "claude-haiku-4-5")
            .changed(|model| model.body_field("system", blocks));
        talk.say("One.");
        assert_eq!(marked(&talk).len(), ours);
    }
}

/// The role of the message that holds the note.
fn role_of_note(talk: &Talk) -> String {
    let sent = talk.sent();
    let messages =
        ["messages", "input", "contents"].iter().find_map(|name| sent[name].as_array()).unwrap();
    messages.iter().rfind(|message| message.to_string().contains("It is late.")).unwrap()["role"]
        .as_str()
        .unwrap()
        .to_owned()
}

#[test]
fn a_note_is_a_system_message_where_the_model_takes_one_and_else_the_users() {
    let cases = [
        (Talk::new(Chat), "system"),
        (Talk::new(Responses), "developer"),
        (Talk::new(Messages), "system"),
        (Talk::with(Messages, "claude-haiku-4-5"), "user"),
        (Talk::with(Chat, "qwen3").at(URL), "user"),
        (Talk::new(Gemini), "user"),
        (Talk::new(Converse), "user"),
    ];
    for (mut talk, role) in cases {
        for _ in 0..2 {
            talk.call("Go.", |call| call.note("It is late.")).unwrap();
            assert_eq!(role_of_note(&talk), role);
        }
        talk.assert_only_grew(0);
    }
}

#[test]
fn a_note_with_no_user_before_it_is_still_accepted() {
    for protocol in ALL {
        let history = [
            Message::user("Hi."),
            Reply::text("Hello.").into(),
            Message::note("It is late."),
            Reply::text("So it is.").into(),
        ];
        Talk::new(protocol).after(history).say("Go.");
    }
}

#[test]
fn a_chat_template_that_refuses_a_late_system_message_gets_notes_as_text_from_then_on() {
    let mut talk = Talk::with(Chat, "local").at(URL);
    talk.mock.push(refusal(500, "Jinja Exception: System message must be at the beginning."));
    for _ in 0..2 {
        talk.call("Go.", |call| call.note("It is late.")).unwrap();
        assert_eq!(role_of_note(&talk), "user");
    }
    talk.assert_only_grew(1);
}

#[test]
fn claude_through_a_gateway_is_marked_as_at_anthropic() {
    for url in ["https://openrouter.ai/api/v1", URL] {
        let mut talk = Talk::with(Chat, "anthropic/claude-sonnet-5.6").at(url);
        talk.say("One.");
        talk.say("Two.");
        assert_eq!(marked(&talk), [0, 5, 7]);
        talk.assert_only_grew(0);

        let mut talk = talk.changed(|model| model.prompt_caching(false));
        talk.say("Three.");
        assert!(!talk.sent_text().contains("cache"));
    }
    let mut talk = Talk::with(Chat, "qwen/qwen3").at("https://openrouter.ai/api/v1");
    talk.say("One.");
    assert!(!talk.sent_text().contains("cache"));
}

#[test]
fn a_recent_gpt_gets_the_system_prompt_first_and_marked_for_all_sessions_to_share() {
    let cases = [
        (Talk::new(Responses), "/input/0/content/0/prompt_cache_breakpoint"),
        (Talk::with(Chat, "gpt-6-luna"), "/messages/0/content/0/prompt_cache_breakpoint"),
        (
            Talk::with(Chat, "openai/gpt-6.2-sol").at("https://openrouter.ai/api/v1"),
            "/messages/0/content/0/cache_control",
        ),
    ];
    for (mut talk, place) in cases {
        talk.say("One.");
        assert!(talk.sent().pointer(place).is_some() && talk.sent()["instructions"].is_null());
        assert_eq!(talk.sent_text().matches("cache").count(), 1);
        talk.assert_only_grew(0);
    }
}
