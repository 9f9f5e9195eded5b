//! `invoke_structured`.

use crate::prelude::*;

everywhere!(
    reasoning_in_think_tags_before_the_answer_is_skipped,
    a_repair_does_not_use_up_a_turn,
    the_schema_goes_to_the_model_and_the_agent_keeps_its_tools,
    a_wrong_answer_is_repaired_with_the_field_named,
    repairs_are_bounded_and_a_refusal_is_not_repaired,
    a_value_that_is_not_an_object_is_wrapped_for_the_provider,
    a_model_with_no_schema_mode_is_told_the_schema,
    a_budget_or_a_cancel_stops_the_repairs,
);

#[derive(Debug, PartialEq, serde::Deserialize, schemars::JsonSchema)]
struct City {
    people: u32,
}

const GOOD: &str = r#"{"people":7}"#;
const BAD: &str = r#"{"people":"many"}"#;

async fn the_schema_goes_to_the_model_and_the_agent_keeps_its_tools(host: Host) {
    let model = script![calls(&["a"]), Reply::text(GOOD)];
    let output = host
        .runtime(agent(model.clone()).tool(named("a")))
        .invoke_structured::<City>(go())
        .await
        .unwrap();
    assert_eq!(
        (output.value(), texts(output.conversation())),
        (&City { people: 7 }, vec!["Go.", "", "a", GOOD])
    );
    assert!(
        model
            .requests()
            .iter()
            .all(|request| request.output_schema().unwrap()["required"] == json!(["people"]))
    );
}

async fn a_wrong_answer_is_repaired_with_the_field_named(host: Host) {
    let cut = Reply::text(GOOD).with_finish(Finish::Length);
    let model = script![Reply::text(BAD), cut, Reply::text(format!("Here:\n```json\n{GOOD}\n```"))];
    let output =
        host.runtime(agent(model).max_turns(1)).invoke_structured::<City>(go()).await.unwrap();
    let texts = texts(output.conversation());
    assert!(texts[2].contains("people: invalid type") && texts[4].contains("cut off"), "{texts:?}");
    assert_eq!(output.into_value(), City { people: 7 });
}

async fn repairs_are_bounded_and_a_refusal_is_not_repaired(host: Host) {
    for (reply, requests) in
        [(Reply::text(BAD), 4), (Reply::text(GOOD).with_finish(Finish::Refused), 1)]
    {
        let runtime =
            host.runtime(agent(ScriptedModel::from_fn(move |_| reply.clone())).max_repairs(3));
        let error = runtime.invoke_structured::<City>(go()).await.unwrap_err();
        assert_eq!(
            (error.kind(), error.metrics().llm_calls()),
            (InvokeErrorKind::InvalidOutput, requests)
        );
    }
}

async fn a_value_that_is_not_an_object_is_wrapped_for_the_provider(host: Host) {
    for answer in [r#"{"value":[1,2]}"#, "[1,2]"] {
        let model = script![Reply::text(answer)];
        let output =
            host.runtime(agent(model.clone())).invoke_structured::<Vec<u8>>(go()).await.unwrap();
        assert_eq!(
            (output.value(), &model.requests()[0].output_schema().unwrap()["type"]),
            (&vec![1, 2], &json!("object"))
        );
    }
    let nested = host
        .runtime(agent(script![Reply::text("[[]]")]))
        .invoke_structured::<Vec<Vec<u8>>>(go())
        .await;
    assert_eq!(nested.unwrap().into_value(), [Vec::<u8>::new()]);
}

struct Plain;

impl Model for Plain {
    fn reply<'a>(&'a self, _: ModelRequest<'a>) -> BoxFuture<'a, Result<Reply, ModelError>> {
        Box::pin(ready(Ok(Reply::text(GOOD))))
    }
}

async fn a_model_with_no_schema_mode_is_told_the_schema(host: Host) {
    let output = host.runtime(agent(Plain)).invoke_structured::<City>(go()).await.unwrap();
    assert!(texts(output.conversation())[1].contains(r#""required":["people"]"#));
}

async fn a_budget_or_a_cancel_stops_the_repairs(host: Host) {
    let runtime = host.runtime(agent(script![Reply::text(BAD), Step::stall()]));
    let error = runtime
        .invoke_structured::<City>(go().budget(Budget::new().llm_calls(1)))
        .await
        .unwrap_err();
    assert_eq!(error.kind(), InvokeErrorKind::Budget);
    let mut call = runtime.invoke_structured::<City>(go());
    assert!((&mut call).now_or_never().is_none());
    call.control().cancel();
    assert_eq!(texts(call.await.unwrap_err().conversation())[1], BAD);
}

async fn a_repair_does_not_use_up_a_turn(host: Host) {
    let agent = agent(script![Reply::text(BAD), calls(&["a"]), Reply::text(GOOD)]).tool(named("a"));
    let output = host.runtime(agent.max_turns(2)).invoke_structured::<City>(go()).await;
    assert_eq!(output.unwrap().into_value(), City { people: 7 });
}

async fn reasoning_in_think_tags_before_the_answer_is_skipped(host: Host) {
    for text in ["<think>```[0]```</think>\n[7]", "Hm.</think>```json\n[7]\n```"] {
        let runtime = host.runtime(agent(script![Reply::text(text)]));
        assert_eq!(runtime.invoke_structured::<Vec<u8>>(go()).await.unwrap().into_value(), [7]);
    }
}
