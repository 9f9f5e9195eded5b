//! Schemas that a server would refuse as they are. The mock refuses them too.

use futures::executor::block_on;
use invocant_core::*;
use invocant_strict_mock::Said;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::support::*;

fn schema_sent(talk: &Talk) -> Value {
    let places = [
        "/tools/0/function/parameters",
        "/tools/0/parameters",
        "/tools/0/input_schema",
        "/tools/0/functionDeclarations/0/parametersJsonSchema",
        "/toolConfig/tools/0/toolSpec/inputSchema/json",
    ];
    let sent = talk.sent();
    places.iter().find_map(|place| sent.pointer(place)).unwrap().clone()
}

fn calling(protocol: Protocol, arguments: Value) -> Canned {
    Canned::ok(
        Said { calls: vec![("a".into(), "f".into(), arguments)], ..Said::default() }
            .render(protocol, false),
    )
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(tag = "action", rename_all = "snake_case")]
#[expect(dead_code, reason = "the fields are read through Debug")]
enum Edit {
    /// Adds a line.
    Insert {
        line: u32,
        text: String,
    },
    Delete {
        line: u32,
    },
}

#[test]
fn a_tagged_enum_becomes_one_object_that_lists_its_forms() {
    for protocol in ALL {
        let mut talk = Talk::new(protocol);
        talk.tools =
            vec![Tool::new("f", "Edit", |edit: Edit| async move { Ok(format!("{edit:?}")) })];
        talk.mock.push(calling(protocol, json!({"action": "delete", "line": 2})));
        assert_eq!(talk.say("Go."), "The tool says Delete { line: 2 }.");
        let schema = schema_sent(&talk);
        assert_eq!(
            schema["properties"]["action"],
            json!({"type": "string", "enum": ["insert", "delete"]})
        );
        assert_eq!(
            (&schema["required"], &schema["properties"]["text"]["type"]),
            (&json!(["action", "line"]), &json!("string"))
        );
        assert!(
            schema["description"]
                .as_str()
                .unwrap()
                .contains(r#"{action: "insert", line, text} Adds a line."#),
            "{schema}"
        );
    }
}

#[test]
fn references_loose_arrays_and_older_drafts_are_mended() {
    let properties = json!({
        "list": {"type": "array"}, "maybe": {"type": ["array", "null"]}, "any": true,
        "pair": {"type": "array", "items": [{"type": "string"}, {"type": "array"}]},
        "old": {"type": "string", "required": true},
    });
    let target = json!({"type": "object", "properties": properties});
    for protocol in ALL {
        for schema in
            [target.clone(), json!({"allOf": [{"$ref": "#/$defs/T"}], "$defs": {"T": target}})]
        {
            let mut talk = Talk::new(protocol);
            talk.tools = vec![echo("f", schema)];
            talk.say("Go.");
            let sent = schema_sent(&talk)["properties"].take();
            assert_eq!((&sent["list"]["items"], &sent["any"]), (&json!({}), &json!({})));
            assert_eq!(sent["pair"]["prefixItems"][0], json!({"type": "string"}));
        }
    }
}

#[test]
fn a_property_whose_name_is_refused_goes_by_another_and_the_tool_gets_its_own() {
    let filter = json!({"type": "object", "properties": {"$top": {"type": "integer"}}});
    let schema =
        json!({"properties": {"ids[]": {}, "ids__": {}, "filter": filter}, "required": ["ids[]"]});
    for protocol in [Messages, Converse] {
        let mut talk = Talk::new(protocol);
        talk.tools = vec![echo("f", schema.clone())];
        talk.say("Try 3.");
        let alias = schema_sent(&talk)["required"][0].as_str().unwrap().to_owned();
        talk.mock.push(calling(protocol, json!({&alias: 1, "ids__": 2, "filter": {"_top": 3}})));
        let own = json!({"ids[]": 1, "ids__": 2, "filter": {"$top": 3}});
        assert_eq!(talk.say("Again."), format!("The tool says {own}."));
        assert!(talk.sent_text().contains(&format!("\"{alias}\":1")));
        talk.assert_only_grew(0);
    }
    let mut talk = Talk::new(Responses);
    talk.tools = vec![echo("f", schema)];
    assert_eq!(talk.say("Try 3."), r#"The tool says {"ids[]":3}."#);
}

#[test]
fn a_tool_that_cannot_be_sent_fails_the_build_and_says_why() {
    let cases = [
        (Messages, echo("f", json!({"anyOf": [{"type": "string"}]})), "no JSON object"),
        (
            Chat,
            echo("f", json!({"$ref": "#/$defs/T", "$defs": {"T": {"$ref": "#/$defs/T"}}})),
            "refers to itself",
        ),
        (Gemini, echo("2fa", json!({})), "must start with a letter"),
    ];
    for (protocol, tool, why) in cases {
        let error = Talk::new(protocol).agent().tool(tool.clone()).build().map(drop);
        let talk = Talk { tools: vec![tool], ..Talk::new(protocol) };
        assert!(error.is_err() && talk.agent().build().unwrap_err().to_string().contains(why));
    }
}

/// The request for an answer of type `T`, which the model gives as `answer`.
fn asking_for<T>(protocol: Protocol, name: &str, answer: &str) -> Talk
where
    T: serde::de::DeserializeOwned + JsonSchema + Send + 'static,
{
    let talk = Talk::with(protocol, name);
    talk.mock
        .push(Canned::ok(Said { text: answer.into(), ..Said::default() }.render(protocol, true)));
    let call = Invocation::new(talk.agent().build().unwrap(), "Go.");
    block_on(Runtime::builder().build().unwrap().invoke_structured::<T>(call)).unwrap();
    talk
}

#[derive(Deserialize, JsonSchema)]
enum Colour {
    Red,
    Blue,
}

#[derive(Deserialize, JsonSchema)]
#[expect(dead_code, reason = "only its schema matters")]
struct Verdict {
    reasoning: String,
    colour: Option<Colour>,
    answer: bool,
}

const VERDICT: &str = r#"{"reasoning":"So.","answer":true}"#;

#[test]
fn an_optional_enum_is_written_as_anthropic_takes_it() {
    let schema = asking_for::<Verdict>(Messages, CLAUDE, VERDICT).sent()["output_config"]["format"]
        ["schema"]
        .take();
    assert_eq!(
        schema["properties"]["colour"],
        json!({"anyOf": [{"type": "string", "enum": ["Red", "Blue"]}, {"type": "null"}]})
    );
}

#[test]
fn an_answer_and_arguments_keep_their_declared_order() {
    let is_in_order = |text: String| {
        ["reasoning", "colour", "answer"]
            .map(|name| text.rfind(&format!("{name}\":{{")).unwrap())
            .is_sorted()
    };
    for protocol in ALL {
        assert!(is_in_order(
            asking_for::<Verdict>(protocol, current(protocol), VERDICT)
                .sent_text()
                .replace('\\', "")
        ));
        let mut talk = Talk::new(protocol);
        talk.tools = vec![Tool::new("f", "Judge", |_: Verdict| async { Ok("ok") })];
        talk.say("Go.");
        assert!(is_in_order(talk.sent_text()), "{protocol:?}");
    }
}

#[derive(Deserialize, JsonSchema)]
#[expect(dead_code, reason = "only its schema matters")]
struct Four<T> {
    a: T,
    b: T,
    c: T,
    d: Option<u8>,
}

#[test]
fn a_schema_past_a_servers_limits_goes_in_the_prompt() {
    // Each level has three of the one below and an option: 4, 13 and then 40 of them.
    type Thirteen = Four<Four<Option<u8>>>;
    let thirteen = r#"{"a":{},"b":{},"c":{}}"#;
    assert!(asking_for::<Thirteen>(Messages, CLAUDE, thirteen).sent()["output_config"].is_object());
    let forty = format!(r#"{{"a":{thirteen},"b":{thirteen},"c":{thirteen}}}"#);
    for protocol in [Messages, Converse] {
        let sent = asking_for::<Four<Thirteen>>(protocol, current(protocol), &forty).sent();
        assert!(sent["output_config"].is_null() && sent["outputConfig"].is_null());
        assert!(sent["system"][0]["text"].as_str().unwrap().contains("properties"));
    }
}

#[test]
fn a_model_with_no_schema_mode_beside_tools_reads_the_schema_instead() {
    for (protocol, name) in [(Gemini, "gemini-2.5-flash"), (Converse, "us.amazon.nova-pro-v1:0")] {
        assert!(asking_for::<Verdict>(protocol, name, VERDICT).sent_text().contains("colour"));
    }
}

#[test]
fn thinking_in_tags_before_a_structured_answer_is_passed() {
    asking_for::<Verdict>(Chat, "qwen3", &format!("<think>\n{{}}\n</think>\n\n{VERDICT}"));
}

#[test]
fn arguments_with_half_an_emoji_are_not_sent_back() {
    let call = ToolCall::new("a", "f", r#"{"text":"cut \ud83d"}"#);
    let history = [
        Message::user("Go."),
        Reply::default().with_tool_call(call.clone()).into(),
        ToolResult::error(&call, "bad").into(),
    ];
    for protocol in ALL {
        let mut talk = Talk::new(protocol).after(history.clone());
        talk.say("More.");
        assert!(!talk.sent_text().contains("ud83d"));
        assert_eq!(talk.replies()[0].tool_calls()[0].arguments(), call.arguments());
    }
}

#[test]
fn a_renamed_property_gets_its_name_back_after_a_stray_empty_object() {
    let mut talk = Talk::new(Messages);
    talk.tools = vec![echo("f", json!({"properties": {"ids[]": {}}, "required": ["ids[]"]}))];
    let pieces = ["{}", r#"{"ids__":1}"#].map(|piece| streams::arguments(Sse::Messages, 0, piece));
    let events = [streams::call(Sse::Messages, 0, "a")].into_iter().chain(pieces);
    talk.mock.push(Canned::ok(streams::complete(Sse::Messages, events)));
    assert_eq!(talk.say("Go."), r#"The tool says {"ids[]":1}."#);
}
