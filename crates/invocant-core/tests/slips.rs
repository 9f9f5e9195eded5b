//! Arguments whose meaning is plain are put right, and what is in doubt goes back to the model.

use std::collections::BTreeMap;
use std::future::ready;

use futures::executor::block_on;
use invocant_core::*;
use invocant_testing::ScriptedModel;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

#[derive(Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
struct Order {
    #[schemars(range(max = 5000))]
    count: i64,
    ids: Vec<u64>,
    limit: Option<u32>,
    is_gift: bool,
    note: String,
    shape: Option<Shape>,
    stock: BTreeMap<String, u32>,
}

#[derive(Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(tag = "kind")]
enum Shape {
    Box { size: u32 },
    Bag { size: String },
}

fn order() -> Tool {
    Tool::new("order", "", |order: Order| ready(Ok(Json(order))))
}

fn runtime(reply: Reply, tool: Tool) -> Runtime {
    let agent = Agent::builder("a", ScriptedModel::new([reply, Reply::text("Done.")])).tool(tool);
    Runtime::builder().agent(agent.build().unwrap()).build().unwrap()
}

fn messages(tool: Tool, arguments: &str) -> Vec<Message> {
    let runtime = runtime(Reply::tool_call(tool.name(), arguments), tool);
    block_on(runtime.invoke(Invocation::new("a", "Go."))).unwrap().conversation().messages().into()
}

/// What the tool returned, unless the arguments went back to the model.
fn result(tool: Tool, arguments: &str) -> Option<String> {
    let messages = messages(tool, arguments);
    let is_refused = messages[2].text().starts_with("invalid arguments");
    (!is_refused).then(|| messages[2].text().to_owned())
}

/// The text that a tool gets for the property `x` of this schema.
fn received(schema: Value, written: &str) -> Option<String> {
    let schema = json!({ "properties": { "x": schema } });
    let echo = |all: BTreeMap<String, Box<RawValue>>| ready(Ok(all["x"].to_string()));
    result(Tool::with_schema("echo", "", schema, echo), &format!(r#"{{"x":{written}}}"#))
}

#[test]
fn a_slip_whose_meaning_is_plain_is_put_right() {
    for (written, meant) in [
        (r#"{"count":2.0}"#, r#"{"count":2}"#),
        (r#"{"count":-1.2e3,"limit":-0.0}"#, r#"{"count":-1200,"limit":0}"#),
        (r#"{"note":"a \"2.0\\","count":"7"}"#, r#"{"count":7,"note":"a \"2.0\\"}"#),
        (r#"{"ids":"\n[1, 2.0, \"3\"]","note":"[1]"}"#, r#"{"ids":[1,2,3],"note":"[1]"}"#),
        (r#"{"ids":["18446744073709551615"]}"#, r#"{"ids":[18446744073709551615]}"#),
        (r#"{"is_gift":"true","limit":"null"}"#, r#"{"is_gift":true}"#),
        (r#"{"ids":null,"count":3,"note":null}"#, r#"{"count":3}"#),
        (r#"{"stock":"{\"a\":1.0}"}"#, r#"{"stock":{"a":1}}"#),
        (r#"{"shape":{"kind":"Box","size":"4"}}"#, r#"{"shape":{"kind":"Box","size":4}}"#),
        (r#"{}{"count":2}"#, r#"{"count":2}"#),
        (r#"{"count":2} {}"#, r#"{"count":2}"#),
        (r#""{\"count\":2.0}""#, r#"{"count":2}"#),
        ("{}{}", "{}"),
    ] {
        let got =
            result(order(), written).map(|text| serde_json::from_str::<Order>(&text).unwrap());
        assert_eq!(got, Some(serde_json::from_str(meant).unwrap()), "{written}");
    }
}

#[test]
fn what_is_in_doubt_goes_back_to_the_model() {
    for written in [
        r#"{"count":2.5}"#,
        r#"{"count":"007"}"#,
        r#"{"count":"1,000"}"#,
        r#"{"count":""}"#,
        r#"{"count":"9999"}"#,
        r#"{"count":true}"#,
        r#"{"ids":[9007199254740993.0]}"#,
        r#"{"ids":[1e999999999]}"#,
        r#"{"ids":"1"}"#,
        r#"{"ids":"[1,"}"#,
        r#"{"ids":[null]}"#,
        r#"{"is_gift":"yes"}"#,
        r#"{"is_gift":1}"#,
        r#"{"note":1.10}"#,
        r#"{"stock":{"a":null}}"#,
        r#"{"stock":"{\"a\":1,\"a\":2}"}"#,
        r#"{"count":1}{"count":2}"#,
        r#"{"count":"1","stock":{}"#,
        r#"{"count":"é"#,
    ] {
        assert_eq!(result(order(), written), None, "{written}");
    }
}

#[test]
fn a_value_that_any_form_takes_as_it_stands_is_left_alone() {
    let list_or_text = json!({ "anyOf": [{ "type": "array" }, { "type": "string" }] });
    for (schema, written) in [
        (list_or_text, r#""[1]""#),
        (json!({ "type": ["integer", "string"] }), r#""7""#),
        (json!({ "type": "number" }), "2.0"),
        (json!({}), r#"["true",2.0,null]"#),
    ] {
        assert_eq!(received(schema, written).as_deref(), Some(written));
    }
}

#[test]
fn a_hand_written_schema_puts_slips_right_through_references_and_lists_of_values() {
    let tree = json!({ "type": ["array", "integer"], "items": { "$ref": "#/properties/x" } });
    assert_eq!(received(tree.clone(), r#"[["[2.0]"],"3"]"#).unwrap(), "[[[2]],3]");
    assert_eq!(received(json!({ "allOf": [{ "enum": [1, 2] }] }), r#""2""#).unwrap(), "2");
    let deep = |inside: &str| format!("{}{inside}{}", "[".repeat(120), "]".repeat(120));
    assert_eq!(received(tree, &deep(&format!("{:?}", deep("1")))), None);
}

#[test]
fn hooks_and_approvers_see_what_the_tool_will_get_and_the_model_is_told() {
    let (written, meant) = (r#"{"ids":"[1]","count":"2"}"#, r#"{"ids":[1],"count":2}"#);
    let hook = Hook::new(move |call| {
        let is_meant = call.arguments() == meant;
        ready(Ok(if is_meant { Decision::ask("why not") } else { Decision::block("a slip") }))
    });
    let model = ScriptedModel::new([Reply::tool_call("order", written), Reply::text("Done.")]);
    let agent = Agent::builder("a", model).tool(order()).hook(hook).build().unwrap();
    let runtime = Runtime::builder().agent(agent).build().unwrap();
    let waits = block_on(runtime.invoke(Invocation::new("a", "Go."))).unwrap_err();
    assert_eq!(waits.pending()[0].arguments(), meant);
    let resume = waits.resume().answer(waits.pending()[0].id(), Answer::approve());
    let output = block_on(runtime.invoke(resume)).unwrap();
    let result = output.conversation().messages()[2].as_tool_result().unwrap();
    assert_eq!((result.is_error(), result.changed_arguments()), (false, Some(meant)));
}

#[test]
fn later_requests_have_the_arguments_that_came_after_an_empty_object() {
    let messages = messages(order(), r#"{}{"count":2}"#);
    assert_eq!(messages[1].tool_calls()[0].valid_arguments(), r#"{"count":2}"#);
}

#[test]
fn a_slip_in_a_structured_answer_takes_no_repair() {
    let runtime = runtime(Reply::text(r#"{"count":2.0,"ids":"[1]"}"#), order());
    let output = block_on(runtime.invoke_structured::<Order>(Invocation::new("a", "Go."))).unwrap();
    assert_eq!(output.into_value(), Order { count: 2, ids: vec![1], ..Order::default() });
}
