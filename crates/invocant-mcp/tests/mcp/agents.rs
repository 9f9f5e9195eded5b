//! What an agent's hooks, reader and model get from a server beside its results.

use futures::StreamExt;
use invocant_core::{Agent, Answer, EventKind, Hook, Invocation, Reply};
use invocant_mcp::McpServer;
use invocant_testing::ScriptedModel;
use serde_json::{Value, json};

use crate::serve::command;
use crate::support::{Host, agent, both, go, result};

on_each_executor!(
    one_hook_asks_before_all_that_is_not_read_only,
    a_servers_tools_are_held_to_their_schemas_or_left_out,
    each_calls_progress_reaches_its_own_reader_before_its_result,
    with_200_deferred_tools_the_first_request_is_under_4_kb,
);

async fn one_hook_asks_before_all_that_is_not_read_only(host: Host) {
    let tool = |name: &str, hints| json!({"name": name, "inputSchema": {}, "annotations": hints});
    let listed = [
        tool("look", json!({"readOnlyHint": true, "openWorldHint": false, "title": "Look"})),
        tool("add", json!({"destructiveHint": false, "idempotentHint": true})),
        tool("unmarked", Value::Null),
    ];
    let mcp = McpServer::stdio(command(json!({"listed": listed}))).connect().await.unwrap();
    let hints = Vec::from_iter(mcp.toolset().tools()[7..].iter().map(|tool| {
        let it = tool.annotations();
        [it.is_read_only(), it.is_destructive(), it.is_idempotent(), it.is_open_world()]
    }));
    let expected =
        [[true, false, true, false], [false, false, true, true], [false, true, false, true]];
    assert_eq!(hints, expected);
    assert_eq!(mcp.toolset().tools()[7].annotations().title(), Some("Look"));

    let careful = |tool| agent(&mcp, tool, json!({})).hook(Hook::ask_unless_read_only()).build();
    let runtime = host.runtime();
    assert!(runtime.invoke(Invocation::new(careful("look").unwrap(), "Go")).await.is_ok());
    for tool in ["add", "unmarked"] {
        let agent = careful(tool).unwrap();
        let asked = runtime.invoke(Invocation::new(&agent, "Go")).await.unwrap_err();
        assert_eq!(asked.pending()[0].tool(), tool);
        let approved = Invocation::resume(&agent)
            .conversation(asked.conversation().clone())
            .answer(asked.pending()[0].id(), Answer::approve());
        let output = runtime.invoke(approved).await.unwrap();
        assert_eq!(result(&output).content().text(), format!("{tool} {{}}"));
    }
}

async fn a_servers_tools_are_held_to_their_schemas_or_left_out(host: Host) {
    let tool = |name: &str, x| json!({"name": name, "inputSchema": {"properties": {"x": x}}});
    // No build can compile this pattern, so it is left to the server.
    let listed = [
        tool("bounded", json!({"maxLength": 2, "pattern": "("})),
        tool("broken", json!({"$ref": "#/nowhere"})),
    ];
    let mcp = McpServer::stdio(command(json!({"listed": listed}))).connect().await.unwrap();
    assert!(!host.ask(&mcp, "bounded", json!({"x": "ab"})).await.is_error());
    let refused = host.ask(&mcp, "bounded", json!({"x": "abc"})).await;
    assert!(refused.content().text().contains("at /x, the value has more than 2 characters"));

    let call = go(agent(&mcp, "broken", json!({})));
    let events: Vec<_> = host.runtime().invoke_stream(call).collect().await;
    let left_out = |kind: &_| matches!(kind, EventKind::LeftOut { what, .. } if what == "broken");
    assert!(events.iter().any(|event| left_out(event.kind())));
}

async fn each_calls_progress_reaches_its_own_reader_before_its_result(host: Host) {
    for (server, _http) in both(json!({"names": ["steps"]})) {
        let mcp = server.connect().await.unwrap();
        let watch = async |total: u32| {
            let call = go(agent(&mcp, "steps", json!({"total": total})));
            let events: Vec<_> = host.runtime().invoke_stream(call).collect().await;
            Vec::from_iter(events.iter().filter_map(|event| match event.kind() {
                EventKind::ToolProgress { progress, .. } => Some(progress.clone()),
                EventKind::ToolResult { .. } => Some(json!("result")),
                _ => None,
            }))
        };
        let step =
            |done: f64, total: f64| json!({"progress": done, "total": total, "message": "busy"});
        let (one, two, many) = futures::join!(watch(1), watch(2), watch(1000));
        assert_eq!(one, [step(1.0, 1.0), json!("result")]);
        assert_eq!(two, [step(1.0, 2.0), step(2.0, 2.0), json!("result")]);
        assert!(many.ends_with(&[step(1000.0, 1000.0), json!("result")]));
    }
}

async fn with_200_deferred_tools_the_first_request_is_under_4_kb(host: Host) {
    let listed = Vec::from_iter((0..200).map(|n| {
        let schema = json!({"properties": {"id": {"type": "string", "description": "Which one."}}});
        json!({"name": format!("tool_{n}"), "description": "Does a thing. ".repeat(20), "inputSchema": schema})
    }));
    let mcp = McpServer::stdio(command(json!({"listed": listed}))).connect().await.unwrap();
    let model = ScriptedModel::from_fn(|request| {
        let tools = request.tools().iter();
        let sizes =
            tools.map(|it| it.name().len() + it.description().len() + it.schema_json().len());
        let size = request.system_prompt().len() + sizes.sum::<usize>();
        // A kilobyte is left for the message and for any protocol's own syntax.
        assert!(size < 3000, "{size}");
        match request.messages().len() {
            1 => Reply::tool_call("search_tools", r#"{"query":"tool_137"}"#),
            3 => Reply::tool_call("call_tool", r#"{"name":"tool_137","arguments":{"id":"a"}}"#),
            _ => Reply::text(request.messages()[4].text()),
        }
    });
    let agent = Agent::builder("helper", model).toolset(mcp.toolset().deferred());
    let output = host.runtime().invoke(go(agent)).await.unwrap();
    assert!(result(&output).content().text().contains("tool_137: Does a thing."));
    assert_eq!(output.text(), r#"tool_137 {"id":"a"}"#);
}
