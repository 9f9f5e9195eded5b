//! Passing a call to another agent.

use crate::prelude::*;

everywhere!(
    a_handoff_changes_prompt_tools_and_model_and_keeps_the_rest,
    there_is_no_handoff_unless_the_call_enables_it,
    every_call_is_answered_and_then_there_is_one_switch,
    a_hook_can_block_a_handoff,
    agents_that_hand_back_and_forth_meet_the_turn_limit_and_run_each_hook_once,
    a_skill_loaded_beside_a_handoff_goes_along,
);

fn answering(id: &str) -> AgentBuilder {
    let answer = format!("From {id}.");
    Agent::builder(id, ScriptedModel::from_fn(move |_| Reply::text(&answer)))
}

fn enabled() -> Invocation {
    go().enable_handoff(true)
}

async fn a_handoff_changes_prompt_tools_and_model_and_keeps_the_rest(host: Host) {
    let (log, first) = (Log::default(), script![calls(&["transfer_to_billing"])]);
    let second = script![Step::stall(), calls(&["whoami", "a"]), done()];
    let billing = Agent::builder("billing", second.clone())
        .description("Refunds.")
        .system_prompt("Bill.")
        .list_tools(false);
    let billing = billing.tool(whoami()).hook(logging_hook(&log, "billing")).build().unwrap();
    let triage =
        agent(first.clone()).tool(named("a")).hook(logging_hook(&log, "triage")).handoff("billing");
    let runtime = host.builder().agent(triage.build().unwrap()).agent(billing).build().unwrap();
    let mut stream =
        runtime.invoke_stream(enabled().session_id("s").system_prompt_appendix("Late."));
    let events: Vec<Event> = stream.by_ref().collect().await;
    let output = stream.output().await.unwrap();
    assert!(
        matches!(events[3].kind(), EventKind::Handoff { from, to, .. } if from == "agent" && to == "billing")
    );
    assert_eq!((output.agent_id(), output.metrics().llm_calls()), ("billing", 3));
    assert_eq!(
        results(output.conversation())[1..],
        ["s", "there is no tool \"a\" here. The tools are: whoami"]
    );
    assert!(
        first.requests()[0].system_prompt().contains(
            "- transfer_to_billing: Hand the conversation to the agent billing. Refunds."
        )
    );
    assert_eq!(second.requests()[0].system_prompt(), "Bill.\n\nLate.");
    assert_eq!(log.take(), ["triage", "triage", "billing"]);
}

async fn there_is_no_handoff_unless_the_call_enables_it(host: Host) {
    let model = script![calls(&["transfer_to_b"]), done()];
    let runtime = host.runtime(agent(model.clone()).handoff(answering("b").build().unwrap()));
    for options in [go(), go().skills(Vec::<String>::new()).enable_handoff(false)] {
        assert_eq!(runtime.invoke(options).await.unwrap().agent_id(), "agent");
    }
    assert!(model.requests().iter().all(|request| request.tools().is_empty()));
}

async fn every_call_is_answered_and_then_there_is_one_switch(host: Host) {
    let triage = agent(script![calls(&["whoami", "transfer_to_c", "transfer_to_b", "a"])])
        .tools([whoami(), named("a")]);
    let triage =
        triage.handoff(answering("b").build().unwrap()).handoff(answering("c").build().unwrap());
    let output = host.runtime(triage).invoke(enabled()).await.unwrap();
    let second = "not run: only the first handoff of a turn counts";
    assert_eq!(
        results(output.conversation()),
        ["unknown", "The agent c now has the conversation.", second, "a"]
    );
    assert_eq!(output.text(), "From c.");
}

async fn a_hook_can_block_a_handoff(host: Host) {
    let triage =
        agent(script![calls(&["transfer_to_b"]), done()]).handoff(answering("b").build().unwrap());
    let runtime = host.runtime(triage.hook(Hook::new(|_| ready(Ok(Decision::block("no"))))));
    assert_eq!(runtime.invoke(enabled()).await.unwrap().agent_id(), "agent");
}

async fn agents_that_hand_back_and_forth_meet_the_turn_limit_and_run_each_hook_once(host: Host) {
    let log = Log::default();
    let passing = |id, to: &'static str| {
        let model = ScriptedModel::from_fn(move |_| calls(&[&format!("transfer_to_{to}")]));
        Agent::builder(id, model)
            .handoff(to)
            .hook(logging_hook(&log, id))
            .max_turns(4)
            .build()
            .unwrap()
    };
    let runtime =
        host.builder().agent(passing("agent", "b")).agent(passing("b", "agent")).build().unwrap();
    assert_eq!(runtime.invoke(enabled()).await.unwrap_err().kind(), InvokeErrorKind::MaxTurns);
    assert_eq!(log.take().join(" "), "agent agent b b agent agent b");
    let error = runtime.invoke(enabled().budget(Budget::new().llm_calls(3))).await.unwrap_err();
    assert_eq!((error.kind(), error.agent_id()), (InvokeErrorKind::Budget, Some("b")));
}

async fn a_skill_loaded_beside_a_handoff_goes_along(host: Host) {
    let describe = |request: ModelRequest<'_>| {
        let tools = Vec::from_iter(request.tools().iter().map(Tool::name)).join(" ");
        Reply::text(format!("{} {tools}", request.messages()[3].text()))
    };
    let next =
        Agent::builder("b", ScriptedModel::from_fn(describe)).tools(["read", "write"].map(named));
    let both =
        calls(&["transfer_to_b"]).with_tool_call(ToolCall::new("", "load_skill", r#"{"id":"x"}"#));
    let skill = Skill::new("x", "", "Overlay.").allow_tools(["read"]);
    let triage = agent(script![both]).skills([skill]).offer_skills(true);
    let runtime = host.runtime(triage.handoff(next.build().unwrap()));
    assert_eq!(runtime.invoke(enabled()).await.unwrap().text(), "Overlay. read");
}

#[test]
fn a_handoff_to_an_unknown_agent_fails_the_build() {
    let error = Runtime::builder()
        .agent(answering("a").handoff("nobody").build().unwrap())
        .build()
        .unwrap_err();
    assert!(
        error.kind() == BuildErrorKind::UnknownAgent && error.to_string().contains("\"nobody\"")
    );
}
