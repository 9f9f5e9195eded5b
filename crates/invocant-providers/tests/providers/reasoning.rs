//! Signed reasoning goes back only to the model, and after the prefix, that it is valid for.

use futures::executor::block_on;
use invocant_core::model::ProviderTool;
use invocant_core::*;
use serde_json::{Value, json};

use crate::support::streams::{complete, delta};
use crate::support::*;

fn signatures(talk: &Talk) -> usize {
    talk.sent_text().matches("\"mock").count()
}

#[test]
fn a_tool_loop_runs_on_every_protocol_streamed_and_not_and_its_signatures_go_back() {
    for protocol in ALL {
        for streaming in [true, false] {
            let mut talk = Talk::new(protocol).changed(|model| model.streaming(streaming));
            assert_eq!(talk.say("Try 3."), r#"The tool says {"n":3}."#);
            assert_eq!(talk.say("Try 4."), r#"The tool says {"n":4}."#);
            assert_eq!(signatures(&talk), if protocol == Chat { 0 } else { 3 }, "{protocol:?}");
            assert_eq!(talk.left_out(), [""; 0]);
            talk.assert_only_grew(0);
        }
    }
}

#[test]
fn thinking_bound_to_another_prefix_is_dropped_and_what_follows_stays() {
    let changes: [fn(&mut Talk); 4] = [
        |talk| talk.prompt = "A new deploy's prompt.",
        |talk| talk.tools.push(echo("loaded", json!({}))),
        |talk| talk.conversation = talk.conversation.messages()[4..].iter().cloned().collect(),
        |talk| talk.extras.provider_tools.push(ProviderTool::web_search()),
    ];
    for (protocol, changes) in [(Messages, &changes[..]), (Converse, &changes[..3])] {
        for change in changes {
            let mut talk = Talk::new(protocol);
            talk.say("One.");
            talk.say("Two.");
            change(&mut talk);
            talk.say("Three.");
            assert_eq!(signatures(&talk), 1);
            assert!(talk.left_out().contains(&"signed reasoning"));
            talk.say("Four.");
            assert_eq!(signatures(&talk), 3);
            talk.assert_only_grew(4);
        }
    }
}

#[test]
fn thinking_from_before_an_appendix_is_valid_again_after_it() {
    let mut talk = Talk::new(Messages);
    talk.say("One.");
    talk.call("Two.", |call| call.system_prompt_appendix("It is late.")).unwrap();
    assert_eq!(signatures(&talk), 1);
    talk.say("Three.");
    assert_eq!(signatures(&talk), 3);
}

#[test]
fn an_edited_message_costs_only_the_thinking_after_it() {
    let mut talk = Talk::new(Messages);
    talk.say("One.");
    talk.say("Two.");
    let mut messages = talk.conversation.messages().to_vec();
    messages[4] = Message::user("Edited.");
    let mut talk = talk.after(messages);
    talk.say("Three.");
    assert_eq!(signatures(&talk), 3);
}

#[test]
fn the_answer_at_the_turn_limit_is_accepted_on_every_protocol() {
    for protocol in ALL {
        let talk = Talk::new(protocol);
        let agent = talk.agent().max_turns(1).answer_at_turn_limit(true).build().unwrap();
        let output =
            block_on(Runtime::builder().build().unwrap().invoke(Invocation::new(agent, "Try 3.")));
        assert!(!output.unwrap().text().is_empty());
        assert!(talk.sent_text().contains(r#"{\"n\":3}"#), "{protocol:?}");
    }
}

#[test]
fn an_older_claude_keeps_its_thinking_when_the_prompt_changes() {
    let mut talk = Talk::with(Messages, "claude-haiku-4-5");
    talk.say("One.");
    talk.prompt = "Another.";
    talk.say("Two.");
    assert_eq!(signatures(&talk), 3);
}

/// What version 0.1.0 stored for a thinking block and a call, at Anthropic's own URL.
fn released_history() -> [Message; 3] {
    let layout = r#"[{"block":{"signature":"old","thinking":"Hm.","type":"thinking"}},"call"]"#;
    let call = ToolCall::new("toolu_1", "f", "{}");
    let opaque = Opaque::new("anthropic api.anthropic.com 2e82c56b", layout);
    let reply = Reply::default().with_tool_call(call.clone()).with_opaque(opaque);
    [Message::user("Go."), reply.into(), ToolResult::new(&call, "ok").into()]
}

#[test]
fn thinking_that_the_first_release_stored_goes_back_unless_the_model_needs_its_prefix() {
    for (name, is_sent) in [("claude-haiku-4-5", true), (CLAUDE, false)] {
        let mut talk = Talk::with(Messages, name).after(released_history());
        assert_eq!(talk.say(""), "The tool says ok.");
        assert_eq!(talk.sent_text().contains(r#""signature":"old""#), is_sent);
    }
}

#[test]
fn reasoning_that_a_server_refuses_all_the_same_is_left_out_from_then_on() {
    let mut talk = Talk::with(Messages, "an-alias");
    talk.say("One.");
    talk.mock.push(refusal(
        400,
        "Invalid `signature` in `thinking` block. The block is bound to a different conversation.",
    ));
    talk.say("Two.");
    assert_eq!((signatures(&talk), talk.left_out()), (1, vec!["signed reasoning"]));
    talk.say("Three.");
    assert_eq!((signatures(&talk), talk.mock.requests().len()), (3, 7));
    talk.assert_only_grew(3);
}

/// A conversation that stands after a tool's result.
fn in_mid_loop(mut talk: Talk) -> Vec<Message> {
    talk.say("Try 3.");
    talk.conversation.messages()[..3].to_vec()
}

#[test]
fn a_conversation_moves_between_any_two_protocols_in_mid_loop_and_back() {
    for from in ALL {
        for to in ALL {
            let mut there = Talk::new(to).after(in_mid_loop(Talk::new(from)));
            assert_eq!(there.say(""), r#"The tool says {"n":3}."#);
            assert_eq!(signatures(&there), usize::from(from == to && to != Chat));
            let mut back = Talk::new(from).after(there.conversation.messages().to_vec());
            assert_eq!(back.say("Try 4."), r#"The tool says {"n":4}."#);
        }
    }
}

#[test]
fn another_models_call_gets_the_stand_in_that_gemini_or_deepseek_insists_on() {
    let continued = |name, url| {
        let mut talk = Talk::with(Chat, name).at(url).after(in_mid_loop(Talk::new(Messages)));
        talk.say("");
        talk.sent()["messages"][2].take()
    };
    let gemini =
        continued("gemini-3.8-flash", "https://generativelanguage.googleapis.com/v1beta/openai");
    assert_eq!(
        gemini["tool_calls"][0]["extra_content"]["google"]["thought_signature"],
        "skip_thought_signature_validator"
    );
    assert_eq!(
        continued("deepseek-v4-pro", "https://api.deepseek.com/v1")["reasoning_content"],
        " "
    );
    assert_eq!(
        continued("deepseek-r1-distill", "https://api.groq.com/openai/v1").get("reasoning_content"),
        None
    );
}

#[test]
fn behind_one_gateway_each_model_gets_only_its_own_signed_reasoning() {
    let (url, first) = ("https://openrouter.ai/api/v1", "anthropic/claude-sonnet-5.6");
    for protocol in [Chat, Responses, Messages] {
        let history = in_mid_loop(Talk::with(protocol, first).at(url));
        for (name, expected) in [(first, 1), ("google/gemini-3.8-flash", 0)] {
            let mut talk = Talk::with(protocol, name).at(url).after(history.clone());
            talk.say("");
            assert_eq!(signatures(&talk), expected, "{protocol:?} {name}");
        }
    }
}

#[test]
fn vllms_reasoning_goes_back_on_a_tool_turn_and_not_on_an_answer() {
    let thought = || delta(json!({"reasoning": "Hm."}));
    let replies = [streams::call(Sse::Chat, 0, "a"), streams::text(Sse::Chat, "Hi.")]
        .map(|last| Canned::ok(complete(Sse::Chat, [thought(), last])));
    let played = Scene::new(Chat, replies).play();
    let sent = Scene::new(Chat, []).after(played.conversation()).play().requests.remove(0);
    assert_eq!(
        (&sent["messages"][2]["reasoning"], &sent["messages"][4]["reasoning"]),
        (&json!("Hm."), &Value::Null)
    );
}

#[test]
fn kimis_own_id_goes_back_to_it_and_is_mapped_for_others() {
    let mut talk = Talk::with(Responses, "kimi-k3").at("https://api.moonshot.ai/v1");
    let call = json!({"type": "function_call", "call_id": "functions.f:0", "name": "f", "arguments": "{}"});
    talk.mock.push(Canned::ok(json!({"output": [call]}).to_string()));
    talk.say("Go.");
    assert_eq!(talk.sent_text().matches("functions.f:0").count(), 2);
    let mut other = Talk::new(Responses).after(talk.conversation.messages().to_vec());
    other.say("More.");
    assert!(!other.sent_text().contains("functions.f:0"));
}

fn search(id: &str) -> Value {
    json!({"type": "server_tool_use", "id": id, "name": "web_search", "input": {"query": "x"}})
}

fn whole(content: Value, reason: &str) -> Canned {
    Canned::ok(json!({"content": content, "stop_reason": reason}).to_string())
}

#[test]
fn a_server_tool_call_that_was_never_finished_is_left_out_once_a_user_speaks() {
    let mut talk = Talk::new(Messages);
    talk.mock
        .push(whole(json!([{"type": "text", "text": "Looking."}, search("s1")]), "pause_turn"));
    talk.mock.push(refusal(503, "Busy."));
    talk.fail("Go.");
    assert!(talk.sent_text().contains("server_tool_use"));
    let paused = talk.conversation.messages().to_vec();

    talk.say("Never mind.");
    assert!(talk.sent_text().contains("Looking.") && !talk.sent_text().contains("server_tool_use"));
    assert_eq!(talk.left_out(), ["a provider's tool call"]);

    let mut talk = talk.after(paused);
    let found = json!({"type": "web_search_tool_result", "tool_use_id": "s1", "content": []});
    talk.mock.push(whole(json!([found, {"type": "text", "text": "Nothing."}]), "end_turn"));
    assert!(talk.say("").ends_with("Nothing."));
    talk.say("Thanks.");
    assert_eq!((talk.sent_text().matches("\"s1\"").count(), talk.left_out().len()), (2, 0));
}

#[test]
fn another_model_takes_over_a_paused_turn() {
    let mut first = Talk::with(Messages, "claude-opus-5-6");
    first
        .mock
        .push(whole(json!([{"type": "text", "text": "Looking."}, search("s1")]), "pause_turn"));
    first.mock.push(refusal(503, "Busy."));
    first.fail("Go.");
    for protocol in ALL {
        let mut talk = Talk::new(protocol).after(first.conversation.messages().to_vec());
        talk.say("");
        assert!(talk.sent_text().contains("Looking.") && !talk.sent_text().contains("s1"));
        talk.assert_only_grew(0);
    }
}
