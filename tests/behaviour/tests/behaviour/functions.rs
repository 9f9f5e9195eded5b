//! Tools and models from what a program already has.

use std::sync::Mutex;

use anyhow::Context;

use crate::prelude::*;

everywhere!(
    runs_of_an_async_closure_share_what_it_captures,
    methods_of_shared_state_are_tools,
    a_function_may_return_a_plain_value_or_any_error,
    a_tool_error_passes_through_anyhow_and_keeps_its_message,
    an_agent_can_show_its_tools_whole_errors_and_never_a_hooks,
    a_boxed_model_is_a_model,
);

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Item {
    name: String,
}

async fn text(tool: &Tool, arguments: &str) -> String {
    match tool.call(arguments).await {
        Ok(content) => content.text().to_owned(),
        Err(error) => error.model_text().to_owned(),
    }
}

async fn runs_of_an_async_closure_share_what_it_captures(host: Host) {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let count = Tool::from_fn("count", "", async move |()| {
        yield_now().await;
        seen.lock().unwrap().push(());
        format!("{} {}", session(), seen.lock().unwrap().len())
    });
    let agent = agent(script![calls(&["count", "count"]), done()]).tool(count);
    let output = host.runtime(agent).invoke(go().session_id("ada")).await.unwrap();
    assert_eq!(results(output.conversation()), ["ada 1", "ada 2"]);
}

#[derive(Default)]
struct Basket(Mutex<Vec<String>>);

impl Basket {
    async fn add(&self, item: Item) {
        yield_now().await;
        self.0.lock().unwrap().push(item.name);
    }

    async fn list(&self, (): ()) -> anyhow::Result<Json<Vec<String>>> {
        Ok(Json(self.0.lock().unwrap().clone()))
    }
}

async fn methods_of_shared_state_are_tools(_: Host) {
    let basket = Arc::new(Basket::default());
    let add = Tool::from_method("add", "", &basket, Basket::add);
    let list = Tool::from_method("list", "", &basket, Basket::list);
    assert_eq!(add.schema()["required"], json!(["name"]));
    assert_eq!(text(&add, r#"{"name":"tea"}"#).await, "done");
    assert!(text(&add, r#"{"name":7}"#).await.contains("name: invalid type"));
    assert_eq!(text(&list, "{}").await, r#"["tea"]"#);
}

async fn parse(item: Item) -> anyhow::Result<u8> {
    item.name.parse().context("the stock of db-7 is no number")
}

async fn a_function_may_return_a_plain_value_or_any_error(_: Host) {
    let cases = [
        (Tool::from_fn("t", "", async |item: Item| item.name), "7"),
        (Tool::from_fn("t", "", async |()| 7), "7"),
        (Tool::from_fn("t", "", async |()| 0.5), "0.5"),
        (Tool::from_fn("t", "", |()| ready(true)), "true"),
        (Tool::from_fn("t", "", parse), "7"),
        (Tool::from_fn("t", "", async |()| "x".parse::<u8>()), "the tool failed"),
        (Tool::from_fn("t", "", async |()| Err::<(), _>(ToolError::message("no"))), "no"),
        (Tool::new("t", "", |item: Item| async move { Ok(item.name.parse::<u8>()?) }), "7"),
    ];
    for (tool, expected) in cases {
        assert_eq!(text(&tool, r#"{"name":"7"}"#).await, expected);
    }
    assert_eq!(text(&Tool::from_fn("t", "", parse), r#"{"name":"x"}"#).await, "the tool failed");
}

async fn a_tool_error_passes_through_anyhow_and_keeps_its_message(_: Host) {
    let refuse = || Err::<(), _>(ToolError::message("no such order").with_source("db-7"));
    let plain = Tool::from_fn("t", "", async move |()| anyhow::Ok(refuse()?));
    let wrapped = Tool::from_fn("t", "", async move |()| {
        refuse().map_err(anyhow::Error::from).context("in shard 3")
    });
    let error = plain.call("{}").await.unwrap_err();
    assert_eq!((error.model_text(), &*error.to_string()), ("no such order", "no such order: db-7"));
    let error = wrapped.call("{}").await.unwrap_err();
    assert_eq!(error.model_text(), "no such order");
    assert_eq!(error.source().unwrap().to_string(), "in shard 3");

    let boxed = || Ok::<_, Box<dyn std::error::Error>>(refuse()?);
    assert_eq!(boxed().unwrap_err().to_string(), "no such order: db-7");
}

async fn an_agent_can_show_its_tools_whole_errors_and_never_a_hooks(host: Host) {
    let whole = "the stock of db-7 is no number: invalid digit found in string";
    for (shows, expected) in [(false, "the tool failed"), (true, whole)] {
        let reply = Reply::tool_call("parse", r#"{"name":"x"}"#)
            .with_tool_call(ToolCall::new("", "guarded", "{}"));
        let hook = Hook::new(|call| match call.name() {
            "guarded" => ready(Err("the policy server is down".into())),
            _ => ready(Ok(Decision::allow())),
        });
        let tools = [Tool::from_fn("parse", "", parse), named("guarded")];
        let agent = agent(script![reply, done()]).tools(tools).hook(hook).show_tool_errors(shows);
        let output = host.runtime(agent).invoke(go()).await.unwrap();
        let blocked = "blocked: a check on this call failed";
        assert_eq!(results(output.conversation()), [expected, blocked]);
    }
}

async fn a_boxed_model_is_a_model(host: Host) {
    let name = script![done()].name().to_owned();
    let model: Box<dyn Model> = Box::new(script![done()]);
    assert_eq!(Model::name(&model), name);
    assert_eq!(host.runtime(agent(model)).invoke(go()).await.unwrap().text(), "Done.");
}
