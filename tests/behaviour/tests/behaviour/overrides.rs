//! Settings, the model, the tool choice and the tools: on the agent, and for one call.

use crate::content::{Plain, left_out};
use crate::prelude::*;
use invocant::model::{ModelSettings, ProviderTool, ReasoningEffort};

everywhere!(
    a_calls_settings_win_over_each_agents_and_leave_other_calls_alone,
    a_setting_out_of_range_is_refused_and_never_sent,
    settings_that_a_model_does_not_support_are_reported,
    a_calls_model_answers_for_every_agent_but_not_for_a_child,
    a_tool_that_the_calls_model_cannot_take_is_left_out,
    a_call_with_its_own_model_does_not_resume_on_the_agents,
    a_calls_tool_choice_holds_across_a_handoff_or_is_reported,
    a_hidden_tool_is_not_listed_and_does_not_run_even_after_a_handoff,
    a_hidden_tool_cannot_be_found_among_the_deferred,
    a_filter_holds_after_a_resume_and_can_only_be_narrowed,
    a_providers_tool_is_subject_to_filters_and_to_the_turn_limit,
    a_schemas_properties_keep_their_declared_order,
);

fn temperature(value: f64) -> ModelSettings {
    ModelSettings::new().with_temperature(value)
}

/// `first` with a handoff to `second`, whose id is `expert`.
fn pair(host: &Host, first: AgentBuilder, second: AgentBuilder) -> Runtime {
    host.runtime(first.handoff(second.build().unwrap()))
}

fn expert(model: &ScriptedModel) -> AgentBuilder {
    Agent::builder("expert", model.clone())
}

fn hands_off() -> ScriptedModel {
    script![calls(&["transfer_to_expert"]), done()]
}

async fn a_calls_settings_win_over_each_agents_and_leave_other_calls_alone(host: Host) {
    let model = hands_off();
    let first = temperature(1.0).with_max_output_tokens(50).with_stop_sequences(["END"]);
    let second = temperature(0.9).with_reasoning(ReasoningEffort::High);
    let runtime = pair(
        &host,
        agent(model.clone()).settings(first.clone()),
        expert(&model).settings(second.clone()),
    );
    let own = temperature(0.0).with_user("ada").with_stop_sequences([""; 0]);
    runtime.invoke(go().enable_handoff(true).settings(own.clone())).await.unwrap();
    runtime.invoke(go().enable_handoff(true)).await.unwrap();
    let sent = Vec::from_iter(model.requests().iter().map(|request| request.settings().clone()));
    let merged =
        [own.clone().with_max_output_tokens(50), own.with_reasoning(ReasoningEffort::High)];
    assert_eq!(sent, [merged, [first, second]].concat());
}

async fn a_setting_out_of_range_is_refused_and_never_sent(host: Host) {
    let model = script![done()];
    for (settings, name) in [
        (temperature(f64::NAN), "temperature"),
        (temperature(-1.0), "temperature"),
        (ModelSettings::new().with_top_p(1.5), "top_p"),
        (ModelSettings::new().with_max_output_tokens(0), "max_output_tokens"),
        (ModelSettings::new().with_stop_sequences([""]), "stop_sequences"),
    ] {
        let built = agent(model.clone()).settings(settings.clone()).build().unwrap_err();
        assert!(built.kind() == BuildErrorKind::InvalidSetting && built.to_string().contains(name));
        let called = host.runtime(agent(model.clone())).invoke(go().settings(settings)).await;
        assert!(called.unwrap_err().to_string().contains(name));
    }
    assert!(model.requests().is_empty());
}

/// Answers, and looks at nothing.
struct Deaf;

impl Model for Deaf {
    fn reply<'a>(&'a self, _: ModelRequest<'a>) -> BoxFuture<'a, Result<Reply, ModelError>> {
        Box::pin(ready(Ok(done())))
    }

    fn check_tool(&self, tool: &Tool) -> Result<(), ModelError> {
        if tool.name() == "odd" { Err(refusal()) } else { Ok(()) }
    }
}

async fn settings_that_a_model_does_not_support_are_reported(host: Host) {
    let runtime = host.runtime(agent(Deaf).provider_tool(ProviderTool::web_search()));
    let call = || go().settings(temperature(0.5).with_cache_key("k"));
    let names = left_out(&mut runtime.invoke_stream(call())).await;
    assert_eq!(names, ["temperature", "cache_key", "web_search"]);

    // What counts is what the model says, and not whether something has read the request.
    let reads = call().model(Plain(script![done()]));
    assert_eq!(left_out(&mut runtime.invoke_stream(reads)).await, names);
    let supports = call().model(Box::new(script![done()]));
    assert!(left_out(&mut runtime.invoke_stream(supports)).await.is_empty());
}

async fn a_calls_model_answers_for_every_agent_but_not_for_a_child(host: Host) {
    let (unused, of_child) = (script![done()], script![done()]);
    let child = Agent::builder("child", of_child.clone()).build().unwrap();
    let runtime = pair(&host, agent(unused.clone()), expert(&unused).tool(child.as_tool()));
    let own = script![
        calls(&["transfer_to_expert"]),
        Reply::tool_call("child", r#"{"input":"Go."}"#),
        done()
    ];
    let call = go().enable_handoff(true).model(own.clone()).settings(temperature(0.0));
    assert_eq!(runtime.invoke(call).await.unwrap().agent_id(), "expert");
    assert_eq!((own.requests().len(), unused.requests().len()), (3, 0));
    assert_eq!(of_child.requests()[0].settings(), &ModelSettings::new());
}

async fn a_tool_that_the_calls_model_cannot_take_is_left_out(host: Host) {
    assert_eq!(
        agent(Deaf).tool(named("odd")).build().unwrap_err().kind(),
        BuildErrorKind::InvalidTool
    );
    let runtime = host.runtime(agent(script![done()]).tools([named("odd"), named("even")]));
    assert_eq!(left_out(&mut runtime.invoke_stream(go().model(Deaf))).await, ["odd"]);
}

/// Approves what `suspended` waits for, from its stored form.
fn approving(suspended: &InvokeError) -> Invocation {
    let stored = serde_json::from_value(json!(suspended.conversation())).unwrap();
    let id = suspended.pending()[0].id();
    Invocation::resume("agent").conversation(stored).answer(id, Answer::approve())
}

async fn a_call_with_its_own_model_does_not_resume_on_the_agents(host: Host) {
    let (platform, own) = (script![done()], script![calls(&["pay"]), done()]);
    let runtime = host.runtime(agent(platform.clone()).tool(named("pay").needs_approval()));
    let suspended = runtime.invoke(go().model(own.clone())).await.unwrap_err();
    let refused = runtime.invoke(approving(&suspended)).await.unwrap_err();
    assert!(refused.to_string().contains("Invocation::model"), "{refused}");
    let resumed = runtime.invoke(approving(&suspended).model(own)).await.unwrap();
    assert_eq!((results(resumed.conversation()), platform.requests().len()), (vec!["pay"], 0));
}

async fn a_calls_tool_choice_holds_across_a_handoff_or_is_reported(host: Host) {
    let model = script![calls(&["transfer_to_expert"]), calls(&["look"]), done()];
    let first = agent(model.clone()).tool_choice(ToolChoice::Required);
    let runtime = pair(&host, first, expert(&model).tool(named("look")));
    let call = go().enable_handoff(true).tool_choice(ToolChoice::named("look"));
    assert_eq!(left_out(&mut runtime.invoke_stream(call)).await, ["tool_choice"]);
    let sent = Vec::from_iter(model.requests().iter().map(|request| request.tool_choice().clone()));
    assert_eq!(sent, [ToolChoice::Auto, ToolChoice::named("look"), ToolChoice::Auto]);
}

fn counting(name: &str, runs: &Log<()>) -> Tool {
    tool(name, runs, |runs| {
        runs.push(());
        ready(Ok(String::new()))
    })
}

async fn a_hidden_tool_is_not_listed_and_does_not_run_even_after_a_handoff(host: Host) {
    let filters: [fn(Invocation) -> Invocation; 2] =
        [|call| call.allowed_tools(["read"]), |call| call.hidden_tools(["wipe"])];
    for filter in filters {
        let model = script![calls(&["wipe", "transfer_to_expert"]), calls(&["wipe"]), done()];
        let runs = Log::default();
        let tools = [named("read"), counting("wipe", &runs)];
        let set = Toolset::new();
        set.replace(tools.clone()).unwrap();
        let second = expert(&model).toolset(set);
        let runtime = pair(&host, agent(model.clone()).tools(tools), second);
        runtime.invoke(filter(go().enable_handoff(true))).await.unwrap();
        let requests = model.requests();
        assert_eq!(requests[0].tools(), ["read", "transfer_to_expert"]);
        assert_eq!(requests[1].tools(), ["read"]);
        assert!(requests.iter().all(|request| !request.system_prompt().contains("wipe")));
        assert!(runs.take().is_empty());

        runtime
            .invoke(go().enable_handoff(true).hidden_tools(["transfer_to_expert"]))
            .await
            .unwrap();
        assert_eq!(
            (model.requests()[3].tools(), runs.take().len()),
            (&["read", "wipe"].map(String::from)[..], 2)
        );
    }
}

async fn a_hidden_tool_cannot_be_found_among_the_deferred(host: Host) {
    let search = Reply::tool_call("search_tools", r#"{"query":""}"#);
    let wipe = Reply::tool_call("call_tool", r#"{"name":"wipe","arguments":"{}"}"#);
    let runs = Log::default();
    let tools = [named("read").deferred(), counting("wipe", &runs).deferred()];
    let runtime = host.runtime(agent(script![search, wipe, done()]).tools(tools));
    let output = runtime.invoke(go().allowed_tools(["read"])).await.unwrap();
    let found = results(output.conversation())[0];
    assert!(found.contains("read") && !found.contains("wipe") && runs.take().is_empty(), "{found}");
}

async fn a_filter_holds_after_a_resume_and_can_only_be_narrowed(host: Host) {
    let model = script![calls(&["pay"]), done()];
    let tools = [named("pay").needs_approval(), named("read"), named("wipe")];
    let runtime = host.runtime(agent(model.clone()).tools(tools));
    let suspended = runtime.invoke(go().allowed_tools(["pay", "read"])).await.unwrap_err();
    runtime.invoke(approving(&suspended)).await.unwrap();
    let ended = runtime.invoke(approving(&suspended).allowed_tools(["pay", "wipe"])).await.unwrap();
    assert_eq!(model.requests()[1].tools(), ["pay", "read"]);
    assert_eq!(model.requests()[2].tools(), ["pay"]);

    // It was that call's filter, and not the conversation's.
    let next = go().conversation(ended.into_conversation()).model(model.clone());
    runtime.invoke(next).await.unwrap_err();
    assert_eq!(model.requests()[3].tools().len(), 3);
}

async fn a_providers_tool_is_subject_to_filters_and_to_the_turn_limit(host: Host) {
    let searching = |model| agent(model).provider_tool(ProviderTool::web_search());
    let twins = searching(script![done()]).tool(named("web_search")).build();
    assert_eq!(twins.unwrap_err().kind(), BuildErrorKind::Duplicate);

    let model = script![calls(&["read"]), done()];
    let agent =
        searching(model.clone()).tool(named("read")).max_turns(1).answer_at_turn_limit(true);
    let runtime = host.runtime(agent);
    runtime.invoke(go()).await.unwrap();
    runtime.invoke(go().allowed_tools(["read"])).await.unwrap();
    let sent =
        Vec::from_iter(model.requests().iter().map(|request| request.provider_tools().len()));
    assert_eq!(sent, [1, 0, 0, 0]);
}

async fn a_schemas_properties_keep_their_declared_order(host: Host) {
    #[derive(Debug, serde::Deserialize, serde::Serialize, schemars::JsonSchema)]
    struct Verdict {
        #[serde(skip_serializing_if = "Option::is_none")]
        reasoning: Option<String>,
        steps: Vec<Move>,
        answer: u8,
    }

    #[derive(Debug, serde::Deserialize, serde::Serialize, schemars::JsonSchema)]
    #[serde(tag = "kind")]
    enum Move {
        Jump { why: Option<String>, properties: u8, distance: u8 },
    }

    let seen = Log::<String>::default();
    let log = seen.clone();
    let model = ScriptedModel::from_fn(move |request| {
        log.push(request.output_schema_json().unwrap());
        log.push(request.tools()[0].schema_json());
        Reply::text(r#"{"steps":[],"answer":1}"#)
    });
    let judge = Tool::new("judge", "Judge", |_: Verdict| ready(Ok(())));
    host.runtime(agent(model).tool(judge.clone()))
        .invoke_structured::<Verdict>(go())
        .await
        .unwrap();
    let schemas = seen.take();
    assert_eq!(schemas.len(), 2);
    for schema in schemas {
        let names = ["reasoning", "steps", "kind", "why", "distance", "answer"];
        let places = names.map(|name| schema.find(&format!(r#""{name}":{{"#)).unwrap());
        assert!(places.is_sorted(), "{schema}");
        assert_eq!(&serde_json::from_str::<Value>(&schema).unwrap(), judge.schema());
    }
}
