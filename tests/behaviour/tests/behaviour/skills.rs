//! Skills: their overlays, their filters, and loading one by a tool.

use crate::prelude::*;

everywhere!(
    filters_intersect_and_are_enforced_at_dispatch,
    an_unknown_skill_is_an_error_before_any_request,
    an_agents_skill_wins_over_the_runtimes_and_is_active_once,
    a_model_can_load_a_skill_for_its_own_call,
    a_skill_that_is_unknown_or_blocked_is_not_loaded,
    a_later_skill_replaces_an_earlier_one_of_its_id,
    only_the_application_can_switch_on_a_skill_that_is_not_offered,
);

fn load(id: &str) -> Reply {
    Reply::tool_call("load_skill", &json!({ "id": id }).to_string())
}

fn offering(model: &ScriptedModel) -> AgentBuilder {
    let review = Skill::new("review", "Review code", "Find faults.").allow_tools(["read"]);
    agent(model.clone())
        .tools([named("read"), named("write")])
        .list_tools(false)
        .skills([review])
        .offer_skills(true)
}

fn prompts(model: &ScriptedModel) -> Vec<String> {
    model.requests().iter().map(|request| request.system_prompt().to_owned()).collect()
}

async fn filters_intersect_and_are_enforced_at_dispatch(host: Host) {
    let model = script![calls(&["a", "b", "c"]), done()];
    let skill = |id, tools: [&str; 2]| Skill::new(id, "", "").allow_tools(tools);
    let skills = [skill("ab", ["a", "b"]), skill("bc", ["b", "c"]), Skill::new("open", "", "")];
    let runtime =
        host.runtime(agent(model.clone()).tools(["a", "b", "c"].map(named)).skills(skills));
    let output = runtime.invoke(go().skills(["ab", "open", "bc"])).await.unwrap();
    let refused = |name| format!("there is no tool \"{name}\" here. The tools are: b");
    assert_eq!(results(output.conversation()), [refused("a"), "b".into(), refused("c")]);
    assert_eq!(
        (model.requests()[0].tools().concat(), &*prompts(&model)[0]),
        ("b".into(), "Available tools:\n- b: The tool b")
    );
    assert_eq!(results(runtime.invoke(go()).await.unwrap().conversation()), ["a", "b", "c"]);
}

async fn an_unknown_skill_is_an_error_before_any_request(host: Host) {
    let error =
        host.runtime(offering(&script![done()])).invoke(go().skills(["reveiw"])).await.unwrap_err();
    assert_eq!((error.kind(), error.metrics().llm_calls()), (InvokeErrorKind::UnknownSkill, 0));
    assert!(error.to_string().contains("\"reveiw\"") && error.to_string().contains("\"review\""));
}

async fn an_agents_skill_wins_over_the_runtimes_and_is_active_once(host: Host) {
    let model = script![done()];
    let agent = agent(model.clone()).skills([Skill::new("x", "", "Agent X.")]).build().unwrap();
    let shared = [Skill::new("x", "", "Runtime X."), Skill::new("y", "", "Runtime Y.")];
    host.builder()
        .agent(agent)
        .skills(shared)
        .build()
        .unwrap()
        .invoke(go().skills(["x", "y", "x"]))
        .await
        .unwrap();
    assert_eq!(prompts(&model), ["Agent X.\n\nRuntime Y."]);
}

async fn a_model_can_load_a_skill_for_its_own_call(host: Host) {
    let model = script![load("review"), calls(&["write"]), done()];
    let runtime = host.runtime(offering(&model));
    for _ in 0..2 {
        let output = runtime.invoke(go()).await.unwrap();
        let results = results(output.conversation());
        assert!(results[0] == "Find faults." && results[1].starts_with("there is no tool"));
    }
    assert_eq!(prompts(&model), [""; 6]);
    assert_eq!(model.requests()[1].tools(), ["read", "load_skill"]);

    let describes = ScriptedModel::from_fn(|request| Reply::text(request.tools()[2].description()));
    assert!(
        host.runtime(offering(&describes))
            .invoke(go())
            .await
            .unwrap()
            .text()
            .ends_with("- review: Review code")
    );
}

async fn a_skill_that_is_unknown_or_blocked_is_not_loaded(host: Host) {
    let model = script![load("other"), load("review"), done()];
    let hook = Hook::new(|call| {
        ready(Ok(if call.arguments().contains("review") {
            Decision::block("no")
        } else {
            Decision::allow()
        }))
    });
    let output = host.runtime(offering(&model).hook(hook)).invoke(go()).await.unwrap();
    assert_eq!(
        results(output.conversation()),
        ["there is no skill \"other\". The skills are: review", "blocked: no"]
    );
    assert_eq!(prompts(&model), [""; 3]);
}

async fn a_later_skill_replaces_an_earlier_one_of_its_id(host: Host) {
    let model = script![done()];
    let skill = |id, overlay| [Skill::new(id, "", overlay)];
    let agent = agent(model.clone()).skills(skill("x", "User X.")).skills(skill("x", "Project X."));
    let runtime = host.builder().skills(skill("y", "User Y.")).skills(skill("y", "Project Y."));
    let runtime = runtime.agent(agent.build().unwrap()).build().unwrap();
    runtime.invoke(go().skills(["x", "y"])).await.unwrap();
    assert_eq!(prompts(&model), ["Project X.\n\nProject Y."]);
}

async fn only_the_application_can_switch_on_a_skill_that_is_not_offered(host: Host) {
    let model = script![load("deploy"), load("wipe"), done()];
    let agent = offering(&model).skills([Skill::new("deploy", "", "Ship it.").not_offered()]);
    let shared = [Skill::new("deploy", "", "Other."), Skill::new("wipe", "", "").not_offered()];
    let runtime = host.builder().skills(shared).agent(agent.build().unwrap()).build().unwrap();
    let output = runtime.invoke(go().skills(["deploy"])).await.unwrap();
    let refused = |id| format!("there is no skill \"{id}\". The skills are: review");
    assert_eq!(results(output.conversation()), [refused("deploy"), refused("wipe")]);
    assert_eq!(prompts(&model)[0], "Ship it.");
}
