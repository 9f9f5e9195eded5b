//! The system prompt and its templates.

use crate::prelude::*;

on_executors!(the_four_parts_stand_in_order_on_every_entry_point);
everywhere!(
    only_the_parts_that_exist_are_there,
    an_appendix_never_reaches_a_later_call,
    a_template_takes_each_calls_variables,
    users_text_is_never_rendered_as_a_template,
    a_missing_variable_is_named_before_any_request,
    the_cache_mark_stands_before_the_appendix,
);

async fn prompt(
    host: &Host,
    with: impl FnOnce(AgentBuilder) -> AgentBuilder,
    options: Invocation,
) -> String {
    let model = ScriptedModel::from_fn(|request| Reply::text(request.system_prompt()));
    host.runtime(with(agent(model))).invoke(options).await.unwrap().text().to_owned()
}

async fn the_four_parts_stand_in_order_on_every_entry_point(host: Host) {
    let model = script![Reply::text(r#"{"value":1}"#)];
    let skills = [Skill::new("x", "", "Overlay X."), Skill::new("y", "", "Overlay Y.")];
    let tools = [named("a"), Tool::new("b", "First line\nSecond line", |(): ()| ready(Ok(())))];
    let runtime = host.runtime(
        agent(model.clone())
            .system_prompt_template("Serve {{ user }}.")
            .skills(skills)
            .tools(tools),
    );
    let options =
        || go().variable("user", "Ann").skills(["y", "x"]).system_prompt_appendix("It is noon.");
    runtime.invoke(options()).await.unwrap();
    runtime.invoke_async(options()).await.unwrap();
    runtime.invoke_stream(options()).output().await.unwrap();
    runtime.invoke_structured::<u8>(options()).await.unwrap();
    runtime.invoke_generate(options()).await.unwrap();
    let with_tools = "Serve Ann.\n\nOverlay Y.\n\nOverlay X.\n\nAvailable tools:\n- a: The tool a\n- b: First line\n\nIt is noon.";
    let without = "Serve Ann.\n\nOverlay Y.\n\nOverlay X.\n\nIt is noon.";
    let prompts =
        Vec::from_iter(model.requests().iter().map(|request| request.system_prompt().to_owned()));
    assert_eq!(prompts, [with_tools, with_tools, with_tools, with_tools, without]);
}

async fn only_the_parts_that_exist_are_there(host: Host) {
    assert_eq!(prompt(&host, |agent| agent, go()).await, "");
    assert_eq!(prompt(&host, |agent| agent, go().system_prompt_appendix("Late.")).await, "Late.");
    assert_eq!(
        prompt(&host, |agent| agent.tool(named("a")), go()).await,
        "Available tools:\n- a: The tool a"
    );
    assert_eq!(
        prompt(&host, |agent| agent.system_prompt("P").tool(named("a")).list_tools(false), go())
            .await,
        "P"
    );
}

async fn an_appendix_never_reaches_a_later_call(host: Host) {
    let model = script![done(), done()];
    let runtime = host.runtime(agent(model.clone()).system_prompt("Help."));
    let first =
        runtime.invoke(go().system_prompt_appendix("Secret.")).await.unwrap().into_conversation();
    assert!(!json!(first).to_string().contains("Secret"));
    runtime.invoke(go().conversation(first)).await.unwrap();
    assert_eq!(
        [0, 1].map(|n| model.requests()[n].system_prompt().to_owned()),
        ["Help.\n\nSecret.", "Help."]
    );
}

async fn a_template_takes_each_calls_variables(host: Host) {
    let template = "{% for order in user.orders %}#{{ order }} {% endfor %}{{ user.name | upper }}";
    let options = go()
        .variable("user", "replaced")
        .variable("user", json!({ "name": "<ann>", "orders": [7, 8] }));
    assert_eq!(
        prompt(&host, |agent| agent.system_prompt_template(template), options).await,
        "#7 #8 <ANN>"
    );
}

async fn users_text_is_never_rendered_as_a_template(host: Host) {
    let options = go().variable("v", "{{ 1 + 1 }}").skills(["s"]).system_prompt_appendix("{{ v }}");
    let with = |agent: AgentBuilder| {
        agent.system_prompt_template("{{ v }}").skills([Skill::new("s", "", "{% if")])
    };
    assert_eq!(prompt(&host, with, options).await, "{{ 1 + 1 }}\n\n{% if\n\n{{ v }}");
    assert_eq!(prompt(&host, |agent| agent.system_prompt("{{ plain"), go()).await, "{{ plain");
}

async fn a_missing_variable_is_named_before_any_request(host: Host) {
    let runtime =
        host.runtime(agent(script![done()]).system_prompt_template("{{ given }} {{ missing }}"));
    let error = runtime.invoke(go().variable("given", 1)).await.unwrap_err();
    assert_eq!((error.kind(), error.metrics().llm_calls()), (InvokeErrorKind::Template, 0));
    assert!(error.to_string().ends_with("variable: missing"), "{error}");
}

async fn the_cache_mark_stands_before_the_appendix(host: Host) {
    let model = ScriptedModel::from_fn(|request| {
        Reply::text(format!("{:?}", request.system_prompt_parts()))
    });
    let runtime = host.runtime(agent(model).system_prompt("Help."));
    assert_eq!(
        runtime.invoke(go().system_prompt_appendix("Late.")).await.unwrap().text(),
        r#"("Help.", "\n\nLate.")"#
    );
    assert_eq!(runtime.invoke(go()).await.unwrap().text(), r#"("Help.", "")"#);
}

#[test]
fn a_syntax_error_shows_when_the_agent_is_built() {
    let error =
        agent(script![done()]).system_prompt_template("Hello\n{{ name").build().unwrap_err();
    assert!(
        error.kind() == BuildErrorKind::Template && error.to_string().contains(":2"),
        "{error}"
    );
}
