//! What breaks its schema's bounds goes back to the model.

use std::future::ready;

use futures::executor::block_on;
use invocant_core::tool::Candidate;
use invocant_core::tool::Validator;
use invocant_core::*;
use invocant_jsonschema::JsonSchemaValidator;
use invocant_testing::ScriptedModel;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

#[derive(Debug, Deserialize, JsonSchema)]
struct Refund {
    #[schemars(range(min = 1, max = 5000))]
    amount: i64,
}

fn refund() -> Tool {
    Tool::new("refund", "Refund", |refund: Refund| ready(Ok(format!("paid {}", refund.amount))))
}

fn runtime(agent: AgentBuilder) -> Runtime {
    let builder = Runtime::builder().validator(JsonSchemaValidator::new());
    builder.agent(agent.build().unwrap()).build().unwrap()
}

fn calling(tool: Tool, arguments: &[&str]) -> AgentBuilder {
    let calls = arguments.iter().map(|arguments| Reply::tool_call(tool.name(), arguments));
    Agent::builder("a", ScriptedModel::new(calls.chain([Reply::text("Done.")]))).tool(tool)
}

fn results(conversation: &Conversation) -> Vec<&str> {
    let results = conversation.messages().iter().filter_map(Message::as_tool_result);
    results.map(|result| result.content().text()).collect()
}

fn go() -> Invocation {
    Invocation::new("a", "Go.")
}

#[test]
fn a_tool_runs_only_with_arguments_inside_its_bounds() {
    // The second has a part that the tool's own parser skips, and that the validator cannot read.
    let tries = [r#"{"amount":-999999}"#, r#"{"amount":-1,"x":"\ud83d"}"#, r#"{"amount":5000}"#];
    let output = block_on(runtime(calling(refund(), &tries)).invoke(go())).unwrap();
    let results = results(output.conversation());
    assert!(
        results[0].contains("at /amount, the value is less than the minimum of 1"),
        "{results:?}"
    );
    assert!(
        results[1].starts_with("invalid arguments") && results[2] == "paid 5000",
        "{results:?}"
    );
}

#[test]
fn an_approver_neither_sees_nor_gives_arguments_out_of_bounds() {
    let runtime =
        runtime(calling(refund().needs_approval(), &[r#"{"amount":0}"#, r#"{"amount":7}"#]));
    let suspended = block_on(runtime.invoke(go())).unwrap_err();
    let pending = &suspended.pending()[0];
    assert_eq!(pending.arguments(), r#"{"amount":7}"#);
    let resume = Invocation::resume("a").conversation(suspended.conversation().clone());
    let resume = resume.answer(pending.id(), Answer::approve_with(r#"{"amount":9999}"#));
    let refused = block_on(runtime.invoke(resume)).unwrap_err();
    assert_eq!(refused.kind(), InvokeErrorKind::InvalidAnswer, "{refused}");
}

#[test]
fn a_structured_answer_out_of_bounds_is_repaired_or_fails() {
    let answers = [r#"{"amount":5001}"#, "```json\n{\"amount\":0}\n```", r#"{"amount":12}"#];
    let agent = || Agent::builder("a", ScriptedModel::new(answers.map(Reply::text)));
    let output = block_on(runtime(agent()).invoke_structured::<Refund>(go())).unwrap();
    assert_eq!(output.value().amount, 12);
    let call = runtime(agent().max_repairs(1)).invoke_structured::<Refund>(go());
    assert_eq!(block_on(call).unwrap_err().kind(), InvokeErrorKind::InvalidOutput);
}

#[test]
fn an_answer_that_is_no_object_is_checked_wrapped_or_bare() {
    for good in [r#"{"value":[{"amount":3}]}"#, r#"[{"amount":3}]"#] {
        let answers = [r#"{"value":[{"amount":0}]}"#, r#"[{"amount":0}]"#, good];
        let runtime = runtime(Agent::builder("a", ScriptedModel::new(answers.map(Reply::text))));
        let output = block_on(runtime.invoke_structured::<Vec<Refund>>(go())).unwrap();
        assert_eq!(output.value()[0].amount, 3);
    }
}

fn check(schema: Value, value: Value) -> Result<(), String> {
    JsonSchemaValidator::new().validate(Candidate::new(&schema.to_string(), &value))
}

#[test]
fn lengths_patterns_and_formats_are_bounds_too_and_the_report_is_short() {
    for (schema, good, bad) in [
        (json!({ "maxLength": 3 }), json!("abc"), json!("secret".repeat(9999))),
        (json!({ "pattern": "^[A-Z]{3}$" }), json!("EUR"), json!("secret")),
        (json!({ "format": "date" }), json!("2026-02-28"), json!("2026-02-30")),
        (json!({ "items": { "maximum": 1 } }), json!([1]), json!(vec![2; 9999])),
    ] {
        assert_eq!(check(schema.clone(), good), Ok(()));
        let report = check(schema, bad).unwrap_err();
        assert!(report.len() < 400 && !report.contains("secret"), "{report}");
    }
}

#[test]
fn no_value_fits_a_schema_that_does_not_compile() {
    for schema in [json!({ "minimum": "one" }), json!({ "$ref": "#/nowhere" })] {
        assert!(check(schema, json!({})).unwrap_err().contains("the schema is not valid"));
    }
}
