//! What a reply costs is what its vendor bills.

use futures::executor::block_on;
use invocant_core::cost::{Price, Prices};
use invocant_core::model::ProviderTool;
use invocant_core::*;
use serde_json::{Value, json};

use crate::support::*;

/// The cost of one reply with no price but 100 for an input token and 1,000 for an output token.
fn cost(talk: Talk, reply: impl AsRef<[u8]>) -> u64 {
    talk.mock.push(Canned::ok(reply));
    let price = Price::per_million_tokens(100_000_000, 1_000_000_000);
    let runtime = Runtime::builder().prices(Prices::new().model(talk.model.name(), price));
    let call = Invocation::new(talk.agent().build().unwrap(), "Go.");
    block_on(runtime.build().unwrap().invoke(call)).unwrap().metrics().cost()
}

/// By default a search costs as much as 1,000 output tokens.
const SEARCH: u64 = 1_000_000;

#[test]
fn a_cache_write_costs_more_than_input_and_a_long_one_twice_as_much() {
    let usage = json!({"input_tokens": 1, "output_tokens": 0, "cache_creation_input_tokens": 30,
        "cache_creation": {"ephemeral_1h_input_tokens": 10, "ephemeral_5m_input_tokens": 20}});
    let reply = json!({"content": "Hi.", "stop_reason": "end_turn", "usage": usage});
    assert_eq!(cost(Talk::new(Messages), reply.to_string()), 100 + 20 * 125 + 10 * 200);

    let usage = json!({"inputTokens": 1, "outputTokens": 0, "cacheWriteInputTokens": 30,
        "cacheDetails": [{"ttl": "1h", "inputTokens": 10}, {"ttl": "5m", "inputTokens": 20}]});
    let reply = json!({"output": {"message": {"content": [{"text": "Hi."}]}}, "usage": usage});
    assert_eq!(cost(Talk::new(Converse), reply.to_string()), 100 + 20 * 125 + 10 * 200);

    let usage = json!({"input_tokens": 31, "output_tokens": 0, "input_tokens_details": {"cache_write_tokens": 30}});
    let reply = json!({"output": [{"content": "Hi."}], "usage": usage}).to_string();
    assert_eq!(cost(Talk::new(Responses), &reply), 100 + 30 * 125);
    let long = Talk::new(Responses)
        .changed(|it| it.body_field("prompt_cache_options", json!({"ttl": "12h"})));
    assert_eq!(cost(long, &reply), 100 + 30 * 200);
}

#[test]
fn gemini_bills_each_distinct_query_and_its_older_models_each_prompt() {
    let grounding = json!({"webSearchQueries": ["a", "b", "", "c", "a"], "groundingChunks": [{"web": {"uri": "u"}}]});
    let candidate = json!({"content": {"parts": [{"text": "Hi."}]}, "finishReason": "STOP", "groundingMetadata": grounding});
    let reply =
        json!({"candidates": [candidate], "usageMetadata": {"promptTokenCount": 1}}).to_string();
    assert_eq!(cost(Talk::new(Gemini), &reply), 100 + 3 * SEARCH);
    assert_eq!(cost(Talk::with(Gemini, "gemini-2.5-flash"), &reply), 100 + SEARCH);
}

#[test]
fn openai_bills_a_search_but_not_opening_a_page_and_its_own_count_comes_first() {
    let reply = |actions: &[&str], tool_usage: Value| {
        let calls =
            actions.iter().map(|it| json!({"type": "web_search_call", "action": {"type": it}}));
        let output = Value::from_iter(calls.chain([json!({"content": "Hi."})]));
        json!({"output": output, "usage": {"input_tokens": 1}, "tool_usage": tool_usage})
            .to_string()
    };
    let cases = [
        (reply(&["search", "open_page", "find_in_page"], Value::Null), 1),
        (reply(&["open_page"], Value::Null), 0),
        (reply(&["search"], json!({"web_search": {"num_requests": 2}})), 2),
    ];
    for (reply, searches) in cases {
        assert_eq!(cost(Talk::new(Responses), reply), 100 + searches * SEARCH);
    }
}

fn stream(
    first_input: u64,
    blocks: impl IntoIterator<Item = Value>,
    end: Value,
    usage: Value,
) -> String {
    let start =
        json!({"type": "message_start", "message": {"usage": {"input_tokens": first_input}}});
    let end = [
        json!({"type": "message_delta", "delta": end, "usage": usage}),
        json!({"type": "message_stop"}),
    ];
    sse([start].into_iter().chain(blocks).chain(end))
}

fn block(index: usize, block: Value) -> Value {
    json!({"type": "content_block_start", "index": index, "content_block": block})
}

#[test]
fn anthropics_own_compaction_is_billed_and_its_summary_goes_back() {
    let summary =
        json!({"type": "compaction", "content": "So far.", "encrypted_content": "c2VhbA=="});
    let delta =
        json!({"type": "compaction_delta", "content": "So far.", "encrypted_content": "c2VhbA=="});
    let blocks = [
        block(0, json!({"type": "compaction", "content": null})),
        json!({"type": "content_block_delta", "index": 0, "delta": delta}),
        block(1, json!({"type": "text", "text": "Hi."})),
    ];
    let runs = json!([{"type": "compaction", "input_tokens": 180_000, "output_tokens": 3000},
        {"type": "message", "input_tokens": 23_000, "output_tokens": 1000}]);
    let usage = json!({"input_tokens": 23_000, "output_tokens": 1000, "iterations": runs});
    let mut talk = Talk::new(Messages);
    talk.mock.push(Canned::ok(stream(
        23_000,
        blocks.clone(),
        json!({"stop_reason": "end_turn"}),
        usage.clone(),
    )));
    talk.say("Go.");
    let used = talk.replies()[0].usage().unwrap();
    assert_eq!(
        (used.input_tokens(), used.output_tokens(), used.context_tokens()),
        (203_000, 4000, 23_000)
    );
    talk.say("More.");
    assert_eq!(talk.sent()["messages"][1]["content"][0], summary);

    // If it is asked to, the server pauses after its summary.
    let mut talk = Talk::new(Messages);
    talk.tools.clear();
    talk.mock.push(Canned::ok(stream(
        0,
        blocks[..2].to_vec(),
        json!({"stop_reason": "compaction"}),
        usage,
    )));
    assert_eq!(talk.say("Go."), "I have nothing to add.");
    assert_eq!(talk.sent()["messages"][1]["content"], json!([summary]));
}

#[test]
fn input_that_is_summed_over_the_servers_searches_is_not_the_size_of_the_conversation() {
    let blocks = [
        block(0, json!({"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}})),
        block(1, json!({"type": "web_search_tool_result", "tool_use_id": "s", "content": []})),
        block(2, json!({"type": "text", "text": "Hi."})),
    ];
    let usage = json!({"input_tokens": 190_000, "output_tokens": 9, "server_tool_use": {"web_search_requests": 9}});
    let played = play(Messages, stream(2000, blocks, json!({"stop_reason": "end_turn"}), usage));
    let used = played.reply().usage().unwrap();
    assert_eq!(
        (used.input_tokens(), used.context_tokens(), used.web_searches()),
        (190_000, 2000, Some(9))
    );
}

#[test]
fn code_goes_on_in_its_container_until_that_expires_or_the_tool_is_gone() {
    let ran_in = |id: &str| {
        let end = json!({"stop_reason": "end_turn", "container": {"id": id}});
        Canned::ok(stream(1, [block(0, json!({"type": "text", "text": "Hi."}))], end, json!({})))
    };
    let mut talk = Talk::new(Messages);
    talk.tools.clear();
    talk.extras.provider_tools = vec![ProviderTool::code_execution()];
    talk.mock.push(ran_in("first"));
    (0..2).for_each(|_| _ = talk.say("Go."));
    talk.mock.push(refusal(404, "Container not found: first"));
    talk.say("Go.");
    talk.mock.push(ran_in("second"));
    (0..2).for_each(|_| _ = talk.say("Go."));
    talk.extras.provider_tools.clear();
    talk.say("Go.");
    let sent = Value::from_iter(talk.mock.bodies().iter().map(|body| body["container"].clone()));
    assert_eq!(sent, json!([null, "first", "first", null, null, "second", null]));
}
