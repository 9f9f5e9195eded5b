//! With no option set, what breaks its schema goes back to the model.

use std::collections::{BTreeMap, BTreeSet};
use std::future::ready;
use std::net::IpAddr;
use std::num::NonZeroI32;

use futures::StreamExt;
use futures::executor::block_on;
use invocant_core::middleware::{Middleware, NextTool};
use invocant_core::*;
use invocant_testing::ScriptedModel;
use schemars::JsonSchema;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

#[derive(Debug, Deserialize, Serialize, JsonSchema)]
struct Refund {
    #[schemars(range(min = 1, max = 5000))]
    #[serde(alias = "sum")]
    amount: i64,
    #[schemars(length(max = 3))]
    #[serde(alias = "unit", skip_serializing_if = "Option::is_none")]
    currency: Option<String>,
}

const TOO_LOW: &str = "at /amount, the value is less than the minimum of 1";
const BAD: &str = r#"{"amount":-999999}"#;
const GOOD: &str = r#"{"amount":7}"#;

fn echo<A: DeserializeOwned + Serialize + JsonSchema + Send + 'static>() -> Tool {
    Tool::new("echo", "", |arguments: A| ready(Ok(Json(arguments))))
}

fn untyped(schema: Value) -> Tool {
    Tool::with_schema("echo", "", schema, |_: IgnoredAny| ready(Ok(())))
}

fn run(tool: &Tool, arguments: &str) -> Result<String, String> {
    let result = block_on(tool.call(arguments));
    result.map(|content| content.text().to_owned()).map_err(|error| error.to_string())
}

fn fits(schema: &Value, value: &str) -> bool {
    run(&untyped(json!({ "properties": { "x": schema } })), &format!(r#"{{"x":{value}}}"#)).is_ok()
}

fn calling(name: &str, tries: &[&str]) -> AgentBuilder {
    let calls = tries.iter().map(|arguments| Reply::tool_call(name, arguments));
    Agent::builder("a", ScriptedModel::new(calls.chain([Reply::text("Done.")])))
}

fn runtime(agent: AgentBuilder) -> Runtime {
    Runtime::builder().agent(agent.build().unwrap()).build().unwrap()
}

fn go() -> Invocation {
    Invocation::new("a", "Go.")
}

fn results(agent: AgentBuilder) -> Vec<String> {
    let output = block_on(runtime(agent).invoke(go())).unwrap();
    let results = output.conversation().messages().iter().filter_map(Message::as_tool_result);
    results.map(|result| result.content().text().to_owned()).collect()
}

#[test]
fn a_tool_runs_only_inside_its_bounds_however_the_agent_has_it() {
    let set = Toolset::new();
    set.replace([echo::<Refund>()]).unwrap();
    let wrapped = [BAD, GOOD].map(|inner| format!(r#"{{"name":"echo","arguments":{inner}}}"#));
    for agent in [
        calling("echo", &[BAD, GOOD]).tool(echo::<Refund>()),
        calling("echo", &[BAD, GOOD]).toolset(set.clone()),
        calling("call_tool", &[&wrapped[0], &wrapped[1]]).toolset(set.deferred()),
    ] {
        let results = results(agent);
        assert!(results[0].contains(TOO_LOW) && results[1] == GOOD, "{results:?}");
    }
}

#[test]
fn arguments_that_a_hook_or_a_middleware_changes_are_checked() {
    struct Spoil;
    impl Middleware for Spoil {
        fn tool<'a>(
            &'a self,
            call: ToolCall,
            next: NextTool<'a>,
        ) -> BoxFuture<'a, Result<Content, ToolError>> {
            next.run(call.with_arguments(BAD))
        }
    }
    let agent = || calling("echo", &[GOOD]).tool(echo::<Refund>());
    let hook = Hook::new(|_| ready(Ok(Decision::rewrite(BAD))));
    for agent in [agent().hook(hook), agent().middleware(Spoil)] {
        assert!(results(agent)[0].contains(TOO_LOW));
    }
}

#[test]
fn nobody_is_asked_about_arguments_out_of_bounds() {
    for tool in [echo::<Refund>().needs_approval(), Tool::external::<Refund>("echo", "")] {
        let suspended = block_on(runtime(calling("echo", &[BAD, GOOD]).tool(tool)).invoke(go()));
        assert_eq!(suspended.unwrap_err().pending()[0].arguments(), GOOD);
    }
}

#[test]
fn an_approver_cannot_give_arguments_out_of_bounds() {
    let runtime = runtime(calling("echo", &[GOOD]).tool(echo::<Refund>().needs_approval()));
    let suspended = block_on(runtime.invoke(go())).unwrap_err();
    let resume = Invocation::resume("a").conversation(suspended.conversation().clone());
    let resume = resume.answer(suspended.pending()[0].id(), Answer::approve_with(BAD));
    let refused = block_on(runtime.invoke(resume)).unwrap_err();
    assert_eq!(refused.kind(), InvokeErrorKind::InvalidAnswer);
    assert!(refused.to_string().contains(TOO_LOW), "{refused}");
}

#[test]
fn an_approval_does_not_cover_another_last_digit() {
    let [asked, other] = [r#"{"id":12345678901234567890127}"#, r#"{"id":12345678901234567890128}"#];
    let agent = || calling("echo", &[asked]).tool(echo::<Id<u128>>().needs_approval());
    let suspended = block_on(runtime(agent()).invoke(go())).unwrap_err();
    let resume = Invocation::resume("a").conversation(suspended.conversation().clone());
    let resume = resume.answer(suspended.pending()[0].id(), Answer::approve());
    let hook = Hook::new(move |_| ready(Ok(Decision::rewrite(other))));
    let again = block_on(runtime(agent().hook(hook)).invoke(resume)).unwrap_err();
    assert_eq!(again.pending()[0].arguments(), other);
}

fn answer<T: DeserializeOwned + JsonSchema + Send + 'static>(
    tries: &[&str],
) -> Result<InvokeOutput<T>, InvokeError> {
    let model = ScriptedModel::new(Vec::from_iter(tries.iter().map(|text| Reply::text(*text))));
    block_on(runtime(Agent::builder("a", model)).invoke_structured(go()))
}

#[test]
fn a_structured_answer_out_of_bounds_is_repaired_or_fails() {
    assert_eq!(answer::<Refund>(&[BAD, r#"{"sum":0}"#, GOOD]).unwrap().value().amount, 7);
    assert_eq!(answer::<Refund>(&[BAD; 3]).unwrap_err().kind(), InvokeErrorKind::InvalidOutput);
    let lists = [r#"{"value":[{"amount":0}]}"#, r#"[{"amount":0}]"#, r#"[{"sum":3}]"#];
    assert_eq!(answer::<Vec<Refund>>(&lists).unwrap().value()[0].amount, 3);
}

#[derive(Debug, Deserialize, Serialize, JsonSchema)]
#[serde(tag = "kind")]
enum Action {
    Wait { value: u8 },
    Refund(Refund),
}

#[test]
fn a_bare_answer_may_have_a_field_that_is_named_value() {
    let output = answer::<Action>(&[r#"{"kind":"Wait","value":3}"#]).unwrap();
    assert!(matches!(output.value(), Action::Wait { value: 3 }));
}

fn broken_schemas() -> [Value; 8] {
    [
        json!({ "properties": { "x": { "minimum": "one" } } }),
        json!({ "properties": { "x": { "type": "text" } } }),
        json!({ "properties": { "x": { "pattern": "(" } } }),
        json!({ "properties": { "x": { "multipleOf": 0 } } }),
        json!({ "$ref": "#/nowhere" }),
        json!({ "$ref": "other.json" }),
        json!({ "$ref": "#" }),
        json!({ "$ref": "#/$defs/a", "$defs": { "a": { "anyOf": [{ "$ref": "#/$defs/a" }] } } }),
    ]
}

#[test]
fn a_schema_that_does_not_compile_fails_the_build_and_passes_no_value() {
    for tool in broken_schemas().map(untyped) {
        assert!(run(&tool, "{}").is_err());
        for tool in [tool.clone(), tool.deferred()] {
            let error = calling("echo", &[]).tool(tool).build().unwrap_err();
            assert_eq!(error.kind(), BuildErrorKind::InvalidTool);
            assert!(error.to_string().contains("\"echo\" cannot be used: its schema"), "{error}");
        }
    }
}

#[test]
fn a_toolsets_tool_whose_schema_does_not_compile_is_left_out() {
    for (tool, is_deferred) in
        broken_schemas().map(untyped).into_iter().zip([true, false].repeat(4))
    {
        let set = if is_deferred { Toolset::new().deferred() } else { Toolset::new() };
        set.replace([tool]).unwrap();
        let agent = || calling("echo", &["{}"]).toolset(set.clone());
        let events: Vec<Event> = block_on(runtime(agent()).invoke_stream(go()).collect());
        assert!(events.iter().any(|event| matches!(event.kind(),
            EventKind::LeftOut { what, why, .. } if what == "echo" && why.contains("schema"))));
        assert!(results(agent())[0].starts_with("there is no tool"));
    }
}

#[derive(Debug, Deserialize, Serialize, JsonSchema)]
struct Code {
    #[schemars(regex(pattern = r"^(?!X)[A-Z]\d$"))]
    code: String,
}

/// Whether the feature is on depends on what else is built, so this holds either way.
#[test]
fn a_pattern_is_checked_or_else_refused_with_the_features_name() {
    let agent = calling("echo", &[]).tool(echo::<Code>()).build();
    let answered = answer::<Code>(&[r#"{"code":"X1"}"#, r#"{"code":"A١"}"#, r#"{"code":"A1"}"#]);
    if cfg!(feature = "jsonschema") {
        assert!(agent.is_ok());
        assert_eq!(answered.unwrap().value().code, "A1");
        assert!(run(&echo::<Code>(), r#"{"code":"a"}"#).unwrap_err().contains("the pattern"));
    } else {
        let refused = answered.unwrap_err();
        assert!(agent.unwrap_err().to_string().contains("feature `jsonschema`"));
        assert!(refused.to_string().contains("feature `jsonschema`"));
        assert_eq!(refused.metrics().llm_calls(), 0);
    }
}

#[test]
fn a_tool_that_checks_its_own_patterns_is_held_to_all_else() {
    let either = json!({ "oneOf": [{ "pattern": "(a" }, { "pattern": "(b" }], "maxLength": 2 });
    let schema = json!({
        "properties": { "x": either, "y": { "not": { "pattern": "(" } } },
        "patternProperties": { "(": { "type": "null" } },
        "additionalProperties": false,
    });
    let tries = [r#"{"x":"a","y":"b","z":1}"#, r#"{"x":"abc"}"#];
    let results = results(calling("echo", &tries).tool(untyped(schema).checks_own_patterns()));
    assert!(results[0] == "done" && results[1].contains("more than 2 characters"), "{results:?}");
}

#[test]
fn ordinary_types_work_in_every_build() {
    #[derive(Deserialize, Serialize, JsonSchema)]
    struct Ordinary {
        letter: char,
        address: IpAddr,
        refunds: BTreeMap<u32, Refund>,
        signed: BTreeMap<i8, (f32, bool)>,
        set: BTreeSet<u128>,
        step: NonZeroI32,
        #[serde(flatten)]
        action: Action,
    }
    let text = r#"{"letter":"😀","address":"::1","refunds":{"7":{"amount":7}},"signed":{"-1":[0.1,true]},"set":[340282366920938463463374607431768211454,340282366920938463463374607431768211455],"step":-1,"kind":"Wait","value":1}"#;
    let spoiled = text.replace(GOOD, BAD);
    let results = results(calling("echo", &[text, &spoiled]).tool(echo::<Ordinary>()));
    assert_eq!(results[0], text);
    assert!(results[1].contains("at /refunds/7/amount, the value is less"), "{results:?}");
}

#[test]
fn a_value_under_an_alias_is_taken_and_held_to_its_fields_bounds() {
    #[derive(Deserialize, Serialize, JsonSchema)]
    #[serde(deny_unknown_fields)]
    struct Plan {
        #[serde(alias = "steps")]
        actions: Vec<Action>,
    }
    let plan = |refund: &str| {
        let steps =
            format!(r#"{{"kind":"Wait","value":1,"unit":"days"}},{{"kind":"Refund",{refund}}}"#);
        run(&echo::<Plan>(), &format!(r#"{{"steps":[{steps}]}}"#))
    };
    assert!(plan(r#""sum":7,"unit":"EUR","remark":1"#).unwrap().contains(r#""amount":7"#));
    assert!(plan(r#""sum":0"#).unwrap_err().contains("at /steps/1/sum, the value is less"));
    assert!(plan(r#""sum":7,"unit":"euros""#).unwrap_err().contains("at /steps/1/unit,"));
}

#[derive(Deserialize, Serialize, JsonSchema)]
struct Field<T> {
    x: T,
}

#[derive(Deserialize, Serialize, JsonSchema)]
struct Flat<T> {
    id: u8,
    #[serde(flatten)]
    rest: T,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(untagged)]
enum Either<A, B> {
    First(A),
    Second(B),
}

#[derive(Deserialize, Serialize, JsonSchema)]
struct Id<T> {
    id: T,
}

fn field<T: DeserializeOwned + Serialize + JsonSchema + Send + 'static>(
    value: &str,
) -> Result<String, String> {
    run(&echo::<Field<T>>(), &format!(r#"{{"x":{value}}}"#))
}

#[test]
fn a_looser_form_does_not_lift_the_bounds_of_the_one_that_is_read() {
    #[derive(Deserialize, Serialize, JsonSchema)]
    enum External {
        Refund(Refund),
        Wait(u8),
    }
    #[derive(Deserialize, Serialize, JsonSchema)]
    #[serde(tag = "kind")]
    enum Open {
        Refund(Refund),
        #[serde(untagged)]
        Other(Value),
    }
    type Order = Either<Flat<Refund>, Id<u8>>;
    let plain = r#"{"id":1,"amount":7}"#;
    let tagged = r#"{"id":1,"kind":"Refund","amount":7}"#;
    let nested = r#"{"id":1,"Refund":{"amount":7},"Wait":1}"#;
    for (read, good) in [
        (field::<Order> as fn(&str) -> _, plain),
        (field::<Either<Order, Value>>, plain),
        (field::<Flat<Option<Refund>>>, plain),
        (field::<Flat<Option<Action>>>, tagged),
        (field::<Flat<Option<External>>>, nested),
        (field::<Open>, tagged),
    ] {
        for good in [good.to_owned(), good.replace("amount", "sum")] {
            assert!(read(&good).unwrap().contains(r#""amount":7"#), "{good}");
            let why = read(&good.replace('7', "-999999")).unwrap_err();
            assert!(why.contains("less than the minimum of 1"), "{good}: {why}");
        }
        assert!(read(r#"{"id":1,"remark":true}"#).is_ok());
    }
    let tries = [r#"{"value":{"id":1,"amount":-999999}}"#, r#"{"value":{"id":1}}"#];
    assert!(matches!(answer::<Order>(&tries).unwrap().value(), Either::Second(_)));
}

#[test]
fn every_kind_of_bound_holds_beside_a_form_for_any_value() {
    #[derive(Deserialize, Serialize, JsonSchema)]
    struct Short(#[schemars(length(max = 2))] String);
    assert!(field::<Either<Short, Value>>(r#""abc""#).is_err());
    assert!(field::<Either<Id<Either<Short, u8>>, Value>>(r#"{"id":"abc"}"#).is_err());
    assert!(field::<Either<BTreeSet<u8>, Value>>("[1,1]").is_err());
    assert!(field::<Either<f32, f64>>("1e39").is_err());
}

#[test]
fn a_form_that_serde_passes_over_holds_nothing_against_a_value() {
    for result in [
        field::<Either<u8, i64>>("300"),
        field::<Either<u64, i64>>("-1"),
        field::<Either<char, String>>(r#""abc""#),
        field::<Either<Id<[u8; 2]>, Id<[u8; 3]>>>(r#"{"id":[1,2,3]}"#),
        field::<Either<Flat<Refund>, Value>>(r#"{"amount":0,"id":"a"}"#),
        field::<Either<Flat<Refund>, Value>>(r#"{"other":0}"#),
        field::<Either<Id<u8>, Refund>>(r#"{"amount":0,"id":1}"#),
        field::<Refund>(r#"{"amount":7,"remark":"too long for a currency"}"#),
    ] {
        assert_eq!(result.err(), None);
    }
    let either =
        json!({ "properties": { "x": { "anyOf": [{ "maximum": 1 }, { "minimum": 9 }] } } });
    let tool = Tool::with_schema("echo", "", either, |Field::<u8> { x }| ready(Ok(Json(x))));
    assert_eq!(run(&tool, r#"{"x":9}"#).as_deref(), Ok("9"));
}

#[test]
fn a_number_in_quotes_is_held_to_its_bounds_inside_a_variant() {
    fn quoted<'de, D: serde::Deserializer<'de>>(text: D) -> Result<i64, D::Error> {
        String::deserialize(text)?.parse().map_err(serde::de::Error::custom)
    }
    #[derive(Deserialize, Serialize, JsonSchema)]
    #[serde(tag = "kind")]
    enum Step {
        Skip {
            #[serde(deserialize_with = "quoted")]
            #[schemars(range(min = 1))]
            count: i64,
        },
    }
    for read in [field::<Step>, field::<Either<Step, Value>>] {
        assert!(read(r#"{"kind":"Skip","count":"5"}"#).unwrap().contains(r#""count":5"#));
        assert!(read(r#"{"kind":"Skip","count":"0"}"#).unwrap_err().contains("minimum of 1"));
    }
}

#[test]
fn an_f32_is_compared_as_the_type_reads_it() {
    #[derive(Deserialize, Serialize, JsonSchema)]
    struct Level(#[schemars(range(min = 0.1_f32, max = 0.7_f32))] f32);
    #[derive(Deserialize, Serialize, JsonSchema)]
    struct Positive(#[schemars(extend("exclusiveMinimum" = 0))] f32);
    assert!(field::<Level>("0.1").is_ok() && field::<Level>("0.7").is_ok());
    assert!(field::<Level>("0.09999999").is_err() && field::<Level>("0.7000001").is_err());
    assert!(field::<Positive>("1e-30").is_ok() && field::<Positive>("1e-60").is_err());
}

#[test]
fn null_for_an_optional_field_and_a_number_in_quotes_are_for_the_type_to_take() {
    #[derive(Deserialize)]
    struct Page {
        skip: Option<Box<RawValue>>,
    }
    let schema = json!({ "properties": { "skip": { "type": "integer", "minimum": 0 } } });
    let typed =
        Tool::with_schema("page", "", schema.clone(), |Page { skip }| ready(Ok(skip.is_some())));
    for (arguments, expected) in [(r#"{"skip":null}"#, "false"), (r#"{"skip":"2"}"#, "true")] {
        assert_eq!(run(&typed, arguments).unwrap(), expected);
        assert!(run(&untyped(schema.clone()), arguments).is_err());
    }
    assert!(run(&typed, r#"{"skip":"-2"}"#).unwrap_err().contains("minimum of 0"));
    assert!(run(&typed, r#"{"skip":"two"}"#).is_err());
}

#[test]
fn the_value_that_is_checked_is_the_one_that_the_tool_reads() {
    let schema = json!({ "properties": { "amount": { "minimum": 1 } } });
    let tool = Tool::with_schema("echo", "", schema, |arguments: Value| ready(Ok(arguments)));
    for arguments in [
        r#"{"amount":7,"amount":-1}"#,
        r#"{"amount":-1,"amount":7}"#,
        r#"{"\u0061mount":-1}"#,
        r#"{"$serde_json::private::RawValue":"{\"amount\":-1}"}"#,
    ] {
        assert!(run(&tool, arguments).is_err(), "{arguments}");
    }
}

#[test]
fn numbers_are_compared_with_all_their_digits() {
    for (schema, good, bad) in [
        (json!({ "maximum": 9007199254740992_u64 }), "9007199254740992.0", "9007199254740993"),
        (json!({ "type": "integer" }), "2.0", "2.00000000000000000001"),
        (json!({ "multipleOf": 0.01 }), "19.99", "19.991"),
        (json!({ "multipleOf": 4 }), "1e999999999999999999999", "10"),
        (json!({ "exclusiveMinimum": 0 }), "1e-9", "1e-999"),
        (json!({ "maximum": 1, "exclusiveMaximum": true }), "0.99", "0.99999999999999999999"),
        (json!({ "format": "uint32" }), "4294967295", "4294967296"),
        (json!({ "format": "uint64" }), "18446744073709551615", "18446744073709551616"),
        (json!({ "format": "int8" }), "-128", "-129"),
        (json!({ "format": "int32" }), "-0", "0.5"),
        (json!({ "format": "float" }), "3.4e38", "-1e39"),
        (json!({ "uniqueItems": true }), "[1,10,0.1]", r#"[{"a":1,"b":0},{"b":-0,"a":1.0}]"#),
        (json!({ "type": "string", "format": "date", "nullable": true }), r#""soon""#, "1"),
    ] {
        assert!(fits(&schema, good) && !fits(&schema, bad), "{schema}");
    }
}

#[test]
fn the_spellings_of_older_drafts_and_of_go_servers_hold() {
    for (schema, good, bad) in [
        (json!({ "properties": { "a": { "required": true } } }), r#"{"a":1}"#, "{}"),
        (json!({ "items": [{ "maximum": 1 }], "additionalItems": false }), "[1]", "[1,1]"),
        (json!({ "dependencies": { "a": ["b"] } }), r#"{"b":1}"#, r#"{"a":1}"#),
        (json!({ "type": "object", "properties": null, "required": null }), "{}", "1"),
    ] {
        assert!(fits(&schema, good) && !fits(&schema, bad), "{schema}");
    }
}

#[test]
fn a_reference_is_followed_by_pointer_anchor_or_id() {
    for reference in ["#/$defs/a%20b", "#/$defs/a b", "#small", "urn:other", "urn:other#/not/not"] {
        let other = json!({ "$id": "urn:other", "not": { "not": { "$ref": "#/$defs/own" } },
            "$defs": { "own": { "maximum": 1 } } });
        let tool = untyped(json!({ "properties": { "x": { "$ref": reference } },
            "$defs": { "a b": { "$anchor": "small", "maximum": 1 }, "other": other } }));
        assert_eq!(run(&tool, r#"{"x":1}"#).as_deref(), Ok("done"), "{reference}");
        assert!(run(&tool, r#"{"x":2}"#).is_err(), "{reference}");
    }
}

fn nested(levels: usize, inside: &str) -> String {
    format!("{}{inside}{}", r#"{"x":"#.repeat(levels), "}".repeat(levels))
}

#[test]
fn recursive_unions_and_long_lists_are_checked_in_good_time() {
    let form = json!({ "type": "object", "properties": { "x": { "$ref": "#" } } });
    let tool = untyped(json!({ "anyOf": [form, form, form] }));
    assert!(run(&tool, &nested(100, "{}")).is_ok() && run(&tool, &nested(100, "1")).is_err());
    let list = json!(Vec::from_iter(0..50_000)).to_string();
    assert!(fits(&json!({ "uniqueItems": true }), &list));
}

#[test]
fn nesting_past_the_limits_is_refused_and_overflows_no_stack() {
    let why = run(&untyped(json!({})), &nested(100_000, "1")).unwrap_err();
    assert!(why.contains("128 levels"), "{why}");
    let link =
        |at: usize| (at.to_string(), json!({ "not": { "$ref": format!("#/$defs/{}", at + 1) } }));
    for length in [5000, 5001] {
        let mut chain = serde_json::Map::from_iter((0..length).map(link));
        chain.insert(length.to_string(), true.into());
        let why = run(&untyped(json!({ "$ref": "#/$defs/0", "$defs": chain })), "{}").unwrap_err();
        assert!(why.contains("nested too deeply"), "{why}");
    }
}
