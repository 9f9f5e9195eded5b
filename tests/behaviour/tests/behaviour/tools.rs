//! Typed tools, their failures, and how the calls of one turn run.

use crate::prelude::*;

everywhere!(
    a_tool_gets_typed_arguments_and_can_return_each_kind_of_output,
    each_failure_becomes_a_result_and_its_siblings_go_on,
    the_application_gets_the_whole_error_that_the_model_does_not,
    calls_run_together_and_their_results_keep_the_models_order,
    no_more_calls_run_at_once_than_the_limit,
    a_sequential_tool_runs_alone,
    a_call_cut_off_by_the_token_limit_is_never_run,
    no_call_of_a_refused_reply_is_run,
    missing_ids_are_made_up_and_missing_arguments_are_an_empty_object,
    a_long_result_keeps_both_ends_around_a_marker,
    a_reply_with_too_many_calls_is_refused,
    a_changed_toolset_shows_at_the_next_request,
);

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Sum {
    a: i64,
    b: i64,
}

fn add() -> Tool {
    Tool::new("add", "Add", |Sum { a, b }| ready(Ok(Json(a + b))))
}

fn call(name: &str, arguments: &str) -> ToolCall {
    ToolCall::new("", name, arguments)
}

async fn answer(
    host: &Host,
    reply: Reply,
    with: impl FnOnce(AgentBuilder) -> AgentBuilder,
) -> Conversation {
    host.runtime(with(agent(script![reply, done()])))
        .invoke(go())
        .await
        .unwrap()
        .into_conversation()
}

/// Logs its start, gives way, and logs its end.
fn slow(name: &'static str, log: &Log<String>) -> Tool {
    tool(name, log, move |log| async move {
        log.push(format!("+{name}"));
        yield_now().await;
        log.push(format!("-{name}"));
        Ok(String::new())
    })
}

async fn a_tool_gets_typed_arguments_and_can_return_each_kind_of_output(host: Host) {
    let image = || Image::from_bytes("image/png", b"png");
    let tools = [
        add(),
        Tool::new("value", "", |(): ()| ready(Ok(json!({ "k": [1] })))),
        Tool::new("unit", "", |(): ()| ready(Ok(()))),
        Tool::new("image", "", move |(): ()| ready(Ok(image()))),
    ];
    let reply =
        calls(&["value", "unit", "image"]).with_tool_call(call("add", r#"{"a":17,"b":25}"#));
    let conversation = answer(&host, reply, |agent| agent.tools(tools)).await;
    assert_eq!(results(&conversation), [r#"{"k":[1]}"#, "done", "", "42"]);
    assert_eq!(conversation.messages()[4].content().images(), [image()]);
}

async fn each_failure_becomes_a_result_and_its_siblings_go_on(host: Host) {
    let tools = [
        add(),
        tool("refuses", &(), |()| ready(Err(ToolError::message("no such order")))),
        tool("fails", &(), |()| async { Ok("x".parse::<u8>()?.to_string()) }),
        tool("panics", &(), |()| async { panic!("secret") }),
        tool("panics_at_once", &(), |()| -> std::future::Pending<_> { panic!("secret") }),
        whoami(),
    ];
    let arguments = [r#"{"a":1,"b":"two"}"#, r#"{"a":1"#, "[1,2]"];
    let reply = calls(&["refuses", "fails", "panics", "panics_at_once", "nothing"]);
    let reply = arguments
        .iter()
        .fold(reply, |reply, arguments| reply.with_tool_call(call("add", arguments)));
    let conversation =
        answer(&host, reply.with_tool_call(call("whoami", "{}")), |agent| agent.tools(tools)).await;
    let results = results(&conversation);
    assert_eq!(
        results[..4],
        ["no such order", "the tool failed", "the tool failed", "the tool failed"]
    );
    for (result, names) in results[4..].iter().zip([
        "add, refuses",
        "b: invalid type",
        "EOF",
        "JSON object",
        "unknown",
    ]) {
        assert!(result.contains(names), "{result}");
    }
    let failed = conversation
        .messages()
        .iter()
        .filter_map(Message::as_tool_result)
        .map(ToolResult::is_error);
    assert_eq!(Vec::from_iter(failed), [[true; 8].as_slice(), &[false]].concat());
}

async fn the_application_gets_the_whole_error_that_the_model_does_not(host: Host) {
    let fails = tool("fails", &(), |()| ready(Err(std::io::Error::other("db-7 refused").into())));
    let panics = tool("panics", &(), |()| async { panic!("index {}", 7) });
    let runtime =
        host.runtime(agent(script![calls(&["fails", "panics"]), done()]).tools([fails, panics]));
    let events: Vec<Event> = runtime.invoke_stream(go()).collect().await;
    let errors = Vec::from_iter(events.iter().filter_map(|event| match event.kind() {
        EventKind::ToolResult { error, .. } => error.clone(),
        _ => None,
    }));
    assert_eq!(
        Vec::from_iter(errors.iter().map(ToString::to_string)),
        ["db-7 refused", "panicked: index 7"]
    );
    assert!(errors[0].source().unwrap().is::<std::io::Error>());
}

async fn calls_run_together_and_their_results_keep_the_models_order(host: Host) {
    let second_is_done = Signal::default();
    let first = tool("first", &second_is_done, |signal| async move {
        Ok(signal.wait().map(|()| "1".into()).await)
    });
    let second = tool("second", &second_is_done, |signal| {
        signal.set();
        ready(Ok("2".into()))
    });
    let conversation =
        answer(&host, calls(&["first", "second"]), |agent| agent.tools([first, second])).await;
    assert_eq!(results(&conversation), ["1", "2"]);
}

async fn no_more_calls_run_at_once_than_the_limit(host: Host) {
    for (limit, order) in [(1, "+a -a +b -b +c -c"), (2, "+a +b -a -b +c -c")] {
        let log = Log::default();
        let tools = ["a", "b", "c"].map(|name| slow(name, &log));
        answer(&host, calls(&["a", "b", "c"]), |agent| agent.tools(tools).tool_concurrency(limit))
            .await;
        assert_eq!(log.take().join(" "), order);
    }
}

async fn a_sequential_tool_runs_alone(host: Host) {
    let log = Log::default();
    let tools = [slow("a", &log), slow("alone", &log).sequential()];
    answer(&host, calls(&["a", "a", "alone", "a", "a"]), |agent| agent.tools(tools)).await;
    assert_eq!(log.take().join(" "), "+a +a -a -a +alone -alone +a +a -a -a");
}

async fn a_call_cut_off_by_the_token_limit_is_never_run(host: Host) {
    for arguments in ["{}", "", r#"{"a":"#] {
        let reply = Reply::tool_call("whole", "")
            .with_tool_call(call("cut", arguments))
            .with_finish(Finish::Length);
        let conversation =
            answer(&host, reply, |agent| agent.tools([named("whole"), named("cut")])).await;
        let results = results(&conversation);
        assert!(results[0] == "whole" && results[1].contains("token limit"), "{results:?}");
        let cut = &conversation.messages()[1].as_reply().unwrap().tool_calls()[1];
        assert_eq!((cut.arguments(), cut.valid_arguments()), (arguments, "{}"));
    }
}

async fn no_call_of_a_refused_reply_is_run(host: Host) {
    let conversation =
        answer(&host, calls(&["a"]).with_finish(Finish::Refused), |agent| agent.tool(named("a")))
            .await;
    assert_eq!(results(&conversation), ["not run: the reply was refused"]);
}

async fn missing_ids_are_made_up_and_missing_arguments_are_an_empty_object(host: Host) {
    let twins =
        Reply::default().with_tool_calls(["c1", "c1", ""].map(|id| ToolCall::new(id, "a", " ")));
    let runtime =
        host.runtime(agent(script![twins, calls(&["a", "a", "a"]), done()]).tool(named("a")));
    let output = runtime.invoke(go()).await.unwrap();
    let ids = output
        .conversation()
        .messages()
        .iter()
        .filter_map(Message::as_tool_result)
        .map(ToolResult::id);
    let ids = std::collections::BTreeSet::from_iter(ids);
    assert_eq!(
        (results(output.conversation()), ids.len(), ids.contains("c1")),
        (vec!["a"; 6], 6, true)
    );
}

async fn a_long_result_keeps_both_ends_around_a_marker(host: Host) {
    let tools = [named("fits"), tool("long", &(), |()| ready(Ok("aéé".into())))];
    let conversation = answer(&host, calls(&["fits", "long"]), |agent| {
        agent.tools(tools).max_tool_result_bytes(4)
    })
    .await;
    assert_eq!(results(&conversation), ["fits", "a\n[cut: 2 of 5 bytes are left out here]\né"]);
}

async fn a_reply_with_too_many_calls_is_refused(host: Host) {
    assert_eq!(
        results(&answer(&host, calls(&["a"; 1024]), |agent| agent.tool(named("a"))).await).len(),
        1024
    );
    let error = host.runtime(agent(script![calls(&["a"; 1025])])).invoke(go()).await.unwrap_err();
    assert_eq!(
        (error.model_error().unwrap().kind(), texts(error.conversation())),
        (ModelErrorKind::TooLarge, vec!["Go."])
    );
}

async fn a_changed_toolset_shows_at_the_next_request(host: Host) {
    let set = Toolset::new();
    let grow = tool("grow", &set, |set| async move {
        Ok(set.replace([named("new"), named("grow")]).map(|()| "grown")?.into())
    });
    let model = script![calls(&["grow"]), calls(&["new", "grow"]), done()];
    let output =
        host.runtime(agent(model.clone()).tool(grow).toolset(set)).invoke(go()).await.unwrap();
    assert_eq!(results(output.conversation()), ["grown", "new", "grown"]);
    assert_eq!(
        [model.requests()[0].tools().join(" "), model.requests()[1].tools().join(" ")],
        ["grow", "grow new"]
    );
}

#[test]
fn a_tool_that_providers_would_refuse_fails_the_build_by_name() {
    let long = "x".repeat(65);
    let not_an_object = Tool::new("number", "", |_: u8| ready(Ok(())));
    for (bad, kind) in [named(""), named("has space"), named("é"), named(&long), not_an_object]
        .map(|tool| (tool, BuildErrorKind::InvalidTool))
        .into_iter()
        .chain([(named("twin"), BuildErrorKind::Duplicate)])
    {
        let name = format!("{:?}", bad.name());
        let error = calling(named("twin")).tool(bad).build().unwrap_err();
        assert!(error.kind() == kind && error.to_string().contains(&name), "{error}");
    }
    assert!(calling(named(&long[1..])).build().is_ok());
}

#[test]
fn a_schema_is_an_object_with_properties() {
    assert_eq!(named("a").schema(), &json!({ "type": "object", "properties": {} }));
    assert_eq!(add().schema()["required"], json!(["a", "b"]));
    assert_eq!(&serde_json::from_str::<Value>(add().schema_json()).unwrap(), add().schema());
}
