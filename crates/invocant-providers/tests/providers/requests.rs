//! What is sent.

use std::collections::BTreeMap;

use futures::executor::block_on;
use invocant_core::*;
use invocant_providers::Anthropic;
use serde_json::{Value, json};

use crate::support::*;

fn tool() -> Tool {
    Tool::new("f", "A tool", |(): ()| async { Ok("ok") })
}

fn body_of(model: &dyn Model, mock: &Mock, request: ModelRequest<'_>) -> Value {
    block_on(model.reply(request)).unwrap();
    mock.bodies().pop().unwrap()
}

fn sent(protocol: Protocol, request: ModelRequest<'_>) -> Value {
    let mock = Mock::new(protocol, []);
    body_of(&model!(protocol, mock, |model| model), &mock, request)
}

fn sent_to_vendor(protocol: Protocol, request: ModelRequest<'_>) -> Value {
    let mock = Mock::new(protocol, []);
    body_of(&at_vendor(protocol, &mock, "m"), &mock, request)
}

fn go() -> [Message; 1] {
    [Message::user("Go.")]
}

fn exchange(id: &str, name: &str, result: impl Into<Content>) -> [Message; 2] {
    let call = ToolCall::new(id, name, "{}");
    [Reply::default().with_tool_call(call.clone()).into(), ToolResult::new(&call, result).into()]
}

#[test]
fn a_request_has_the_shape_that_its_vendor_describes() {
    let (messages, tools) = ([&go()[..], &exchange("a", "f", "ok")].concat(), [tool()]);
    let request = ModelRequest::new(&messages).with_system_prompt("Be kind.").with_tools(&tools);
    let schema = json!({"type": "object", "properties": {}});
    assert_eq!(
        sent(Chat, request),
        json!({
            "model": "m", "stream": true, "stream_options": {"include_usage": true},
            "tools": [{"type": "function", "function": {"name": "f", "description": "A tool", "parameters": schema}}],
            "messages": [
                {"role": "system", "content": "Be kind."},
                {"role": "user", "content": "Go."},
                {"role": "assistant", "content": null,
                    "tool_calls": [{"id": "a", "type": "function", "function": {"name": "f", "arguments": "{}"}}]},
                {"role": "tool", "tool_call_id": "a", "content": "ok"},
            ],
        })
    );
    assert_eq!(
        sent(Responses, request),
        json!({
            "model": "m", "stream": true, "store": false, "include": ["reasoning.encrypted_content"],
            "instructions": "Be kind.",
            "tools": [{"type": "function", "name": "f", "description": "A tool", "parameters": schema, "strict": false}],
            "input": [
                {"type": "message", "role": "user", "content": "Go."},
                {"type": "function_call", "call_id": "a", "name": "f", "arguments": "{}"},
                {"type": "function_call_output", "call_id": "a", "output": "ok"},
            ],
        })
    );
    assert_eq!(
        sent(Messages, request),
        json!({
            "model": "m", "stream": true, "max_tokens": 8192,
            "system": [{"type": "text", "text": "Be kind.", "cache_control": {"type": "ephemeral"}}],
            "tools": [{"name": "f", "description": "A tool", "input_schema": schema}],
            "messages": [
                {"role": "user", "content": "Go."},
                {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "f", "input": {}}]},
                {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": "ok"}]},
            ],
        })
    );
}

#[test]
fn each_tool_choice_has_its_form_and_needs_tools() {
    let named = json!([{"type": "function", "function": {"name": "f"}}, {"type": "function", "name": "f"}, {"type": "tool", "name": "f"}]);
    let cases = [
        (ToolChoice::Auto, json!([null, null, null])),
        (ToolChoice::None, json!(["none", "none", {"type": "none"}])),
        (ToolChoice::Required, json!(["required", "required", {"type": "any"}])),
        (ToolChoice::named("f"), named),
    ];
    let (messages, tools) = (go(), [tool()]);
    for (choice, forms) in cases {
        let request = ModelRequest::new(&messages).with_tool_choice(&choice);
        assert_eq!(
            json!(PROTOCOLS.map(|protocol| {
                sent_to_vendor(protocol, request.with_tools(&tools))["tool_choice"].take()
            })),
            forms
        );
        assert!(PROTOCOLS.iter().all(|protocol| sent(*protocol, request)["tool_choice"].is_null()));
    }
}

#[test]
fn images_from_users_and_tools_reach_the_model() {
    let (png, linked) =
        (Image::from_base64("image/png", "AAAA"), Image::from_url("https://x.invalid/a.png"));
    let messages = [
        &[Message::user(Content::from("See.").with_image(linked.clone()))][..],
        &exchange("a", "f", png.clone()),
    ]
    .concat();
    let request = ModelRequest::new(&messages);

    let chat = sent(Chat, request)["messages"].take();
    assert_eq!(
        chat[0]["content"],
        json!([{"type": "text", "text": "See."}, {"type": "image_url", "image_url": {"url": linked.url()}}])
    );
    assert_eq!(
        (&chat[3]["role"], &chat[3]["content"][1]["image_url"]["url"]),
        (&json!("user"), &json!(png.url()))
    );

    let input = sent(Responses, request)["input"].take();
    assert_eq!(input[0]["content"][1]["image_url"], linked.url());
    assert_eq!(
        input[2]["output"],
        json!([{"type": "input_image", "detail": "auto", "image_url": png.url()}])
    );

    let turns = sent_to_vendor(Messages, request)["messages"].take();
    assert_eq!(
        turns[0]["content"][1],
        json!({"type": "image", "source": {"type": "url", "url": linked.url()}})
    );
    let source = json!({"type": "base64", "media_type": "image/png", "data": "AAAA"});
    assert_eq!(turns[2]["content"][0]["content"], json!([{"type": "image", "source": source}]));
}

#[test]
fn an_awkward_history_with_no_tools_is_made_valid_and_loses_no_words() {
    let cut = ToolCall::new("c", "", "{\"n\":");
    let messages = [
        &[
            Message::user("one"),
            Message::user("two"),
            Reply::text("").into(),
            Message::user("three"),
        ][..],
        &exchange("call_0", "f", ""),
        &exchange("call_0", "multi.tool \"é\"", "four"),
        &exchange("tc0000001", "f", "five"),
        &exchange(&"x".repeat(99), "f", "six"),
        &[
            Reply::text(" ").with_tool_call(cut.clone()).into(),
            ToolResult::error(&cut, "").into(),
            Message::user("seven"),
        ],
    ]
    .concat();
    for protocol in PROTOCOLS {
        let body = sent_to_vendor(protocol, ModelRequest::new(&messages));
        let text = body.to_string();
        assert!(
            ["one", "two", "three", "four", "five", "six", "seven"]
                .iter()
                .all(|word| text.contains(word))
        );
        assert!(!text.contains("xxxx"));
        assert_eq!(
            body["tool_choice"],
            if protocol == Messages { json!({"type": "none"}) } else { json!(null) }
        );
    }
}

#[test]
fn on_messages_only_a_host_that_is_known_to_obey_is_shown_tools_that_may_not_be_called() {
    let messages = [&go()[..], &exchange("a", "f", "the result")].concat();
    let (request, tools) = (ModelRequest::new(&messages), [tool()]);
    let cases = [
        ("http://localhost:8080", "phi-4", false),
        ("http://192.168.1.9:8080", "local.gguf", false),
        ("https://llm.example.com", CLAUDE, false),
        ("https://api.anthropic.com", CLAUDE, true),
        ("https://mine.services.ai.azure.com/anthropic", "our-deployment", true),
    ];
    for request in [request, request.with_tools(&tools).with_tool_choice(&ToolChoice::None)] {
        for (url, name, obeys) in cases {
            let talk = Talk::with(Messages, name).at(url);
            let body = body_of(&talk.model, &talk.mock, request);
            let choice = if obeys { json!({"type": "none"}) } else { json!(null) };
            assert_eq!((body["tools"].is_array(), &body["tool_choice"]), (obeys, &choice), "{url}");
            let history = body["messages"].to_string();
            assert!(history.contains("the result"), "{history}");
            assert_eq!(history.contains("tool_use"), obeys, "{history}");
        }
    }
}

#[test]
fn mistral_gets_its_own_kind_of_id_and_no_user_right_after_a_tool() {
    let mock = Mock::new(Chat, []);
    let model = model!(Chat, mock, "devstral-2", |model| model.base_url(URL).unwrap());
    let messages = [&go()[..], &exchange("toolu_1", "f", "ok"), &go()].concat();
    let body = body_of(&model, &mock, ModelRequest::new(&messages));
    assert_eq!(
        (&body["messages"][2]["tool_call_id"], &body["messages"][3]["role"]),
        (&json!("tc0000001"), &json!("assistant"))
    );
}

#[test]
fn the_token_limit_goes_under_the_name_that_the_server_knows() {
    let cases = [
        (Chat, "https://api.openai.com/v1", "gpt-4o", "max_completion_tokens"),
        (Chat, "https://mine.openai.azure.com/openai/v1", "deployment", "max_completion_tokens"),
        (Chat, URL, "o3-mini", "max_completion_tokens"),
        (Chat, URL, "gpt-5", "max_completion_tokens"),
        (Chat, URL, "gpt-oss-20b", "max_tokens"),
        (Responses, URL, "m", "max_output_tokens"),
        (Messages, URL, "m", "max_tokens"),
    ];
    for (protocol, url, name, field) in cases {
        let mock = Mock::new(protocol, []);
        let model = model!(protocol, mock, name, |model| model
            .base_url(url)
            .unwrap()
            .api_key("k")
            .max_output_tokens(77)
            .streaming(false));
        let body = body_of(&model, &mock, ModelRequest::new(&go()));
        assert_eq!((&body[field], &body["stream"]), (&json!(77), &json!(null)), "{name}");
    }
}

#[test]
fn a_users_field_is_added_or_merges_with_or_replaces_or_removes_ours() {
    let mock = Mock::new(Responses, []);
    let model = model!(Responses, mock, |model| {
        let model = model.body_field("top_p", 0).body_field("top_p", 0.5).body_field("store", true);
        let model = model
            .body_field("include", json!(null))
            .body_field("text", json!({"verbosity": "low"}));
        model.body_field("tools", json!([{"type": "web_search"}]))
    });
    let (messages, tools, schema) = (go(), [tool()], json!({"type": "object"}));
    let body = body_of(
        &model,
        &mock,
        ModelRequest::new(&messages).with_tools(&tools).with_output_schema(&schema),
    );
    assert_eq!(
        (&body["top_p"], &body["store"], body.get("include")),
        (&json!(0.5), &json!(true), None)
    );
    assert_eq!(
        (&body["text"]["verbosity"], &body["text"]["format"]["schema"]),
        (&json!("low"), &schema)
    );
    assert_eq!(
        (&body["tools"][0]["name"], &body["tools"][1]["type"]),
        (&json!("f"), &json!("web_search"))
    );
    assert_eq!(mock.requests()[0].body().len(), body.to_string().len(), "a field is there twice");
}

#[test]
fn the_cache_mark_goes_before_the_appendix() {
    let system = |prompt: &str, is_on| {
        let mock = Mock::new(Messages, []);
        let model = Anthropic::new(mock.clone(), "m").base_url(URL).unwrap().prompt_caching(is_on);
        let agent = Agent::builder("a", model)
            .system_prompt(prompt)
            .tool(tool())
            .list_tools(false)
            .build()
            .unwrap();
        let call = Invocation::new(agent, "Go.").system_prompt_appendix("It is late.");
        block_on(Runtime::builder().build().unwrap().invoke(call)).unwrap();
        mock.bodies().remove(0)
    };
    let mark = json!({"type": "ephemeral"});
    let blocks = json!([{"type": "text", "text": "Be kind.", "cache_control": mark}, {"type": "text", "text": "\n\nIt is late."}]);
    assert_eq!(system("Be kind.", true)["system"], blocks);
    let bare = system("", true);
    assert_eq!(
        (&bare["tools"][0]["cache_control"], &bare["system"]),
        (&mark, &json!([{"type": "text", "text": "It is late."}]))
    );
    assert!(!system("Be kind.", false).to_string().contains("cache_control"));
}

fn structured<T>(protocol: Sse, has_schema_mode: bool, answer: &str) -> (T, Value)
where
    T: serde::de::DeserializeOwned + schemars::JsonSchema + Send + 'static,
{
    let mock = Mock::new(protocol, [Canned::ok(streams::answer(protocol, answer))]);
    let agent =
        Agent::builder("a", model!(protocol, mock, |model| model.schema_mode(has_schema_mode)));
    let call = Invocation::new(agent.tool(tool()).build().unwrap(), "Go.");
    let output =
        block_on(Runtime::builder().build().unwrap().invoke_structured::<T>(call)).unwrap();
    (output.into_value(), mock.bodies().remove(0))
}

#[derive(Debug, PartialEq, serde::Deserialize, schemars::JsonSchema)]
struct Person {
    /// In years.
    age: u32,
    nickname: Option<String>,
}

#[test]
fn a_structured_call_uses_the_servers_strict_schema_mode() {
    let schema = |required: Value| {
        json!({
            "type": "object", "additionalProperties": false, "required": required,
            "properties": {
                "age": {"type": "integer", "description": "In years. (format: \"uint32\", minimum: 0)"},
                "nickname": {"type": ["string", "null"]},
            },
        })
    };
    let [chat, responses, messages] = SSE.map(|protocol| {
        let (person, body) = structured::<Person>(protocol, true, r#"{"age":7,"nickname":null}"#);
        assert_eq!(person, Person { age: 7, nickname: None });
        body
    });
    let all = schema(json!(["age", "nickname"]));
    assert_eq!(
        chat["response_format"],
        json!({"type": "json_schema", "json_schema": {"name": "answer", "strict": true, "schema": all}})
    );
    assert_eq!(
        responses["text"],
        json!({"format": {"type": "json_schema", "name": "answer", "strict": true, "schema": all}})
    );
    assert_eq!(
        messages["output_config"],
        json!({"format": {"type": "json_schema", "schema": schema(json!(["age"]))}})
    );
}

#[test]
fn a_schema_that_strict_mode_cannot_hold_still_reaches_the_model() {
    type Ages = BTreeMap<String, u32>;
    let format =
        structured::<Ages>(Sse::Chat, true, "{}").1["response_format"]["json_schema"].take();
    assert_eq!(
        (&format["strict"], &format["schema"]["additionalProperties"]["type"]),
        (&json!(false), &json!("integer"))
    );
    let body = structured::<Ages>(Sse::Messages, true, "{}").1;
    assert!(
        body["output_config"].is_null()
            && body["system"].to_string().contains("additionalProperties")
    );
    for protocol in SSE {
        let text = structured::<Person>(protocol, false, r#"{"age":7}"#).1.to_string();
        assert!(!text.contains("json_schema") && text.contains("nickname"));
    }
}

#[test]
fn a_conversation_that_opens_with_a_greeting_from_the_model_is_accepted() {
    for protocol in ALL {
        let mut talk = Talk::new(protocol).after([Reply::text("How can I help?").into()]);
        talk.say("Go.");
        assert!(talk.sent_text().contains("How can I help?"));
        talk.assert_only_grew(0);
    }
}
