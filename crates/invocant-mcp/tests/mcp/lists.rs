use invocant_core::BuildErrorKind;
use invocant_mcp::{McpErrorKind, McpServer};
use serde_json::json;

use crate::serve::{Http, command};
use crate::support::{Host, agent, both, call, names, until};

on_each_executor!(
    every_name_on_every_page_is_made_valid_and_reaches_its_own_tool,
    a_prefix_keeps_two_servers_apart,
    a_changed_list_reaches_an_agent_that_is_already_built,
);

async fn every_name_on_every_page_is_made_valid_and_reaches_its_own_tool(host: Host) {
    let (long, longer) = ("x".repeat(70), "x".repeat(71));
    let remote = ["files.read", "a.b", "a/b", "a_b", "読む", "書く", "", &long, &longer];
    let listed = [&remote[..], &["a_b", "takes_a_string"]].concat();
    for (server, _http) in both(json!({"names": listed})) {
        let mcp = server.connect().await.unwrap();
        let local = names(&mcp).split_off(7);
        assert_eq!(local.len(), remote.len());
        assert_eq!(local[..4], ["files_read", "a_b_108bf50c", "a_b_3a8e75c1", "a_b"]);
        assert_eq!(mcp.toolset().tools()[7].description(), "The tool files.read");
        for (local, remote) in local.iter().zip(remote) {
            let answer = host.ask(&mcp, local, json!({})).await;
            assert_eq!(answer.content().text(), format!("{remote} {{}}"));
        }
    }
}

async fn a_prefix_keeps_two_servers_apart(host: Host) {
    let server = || McpServer::stdio(command(json!({"names": ["echo"]}))).allow_tools(["echo"]);
    let first = server().connect().await.unwrap();
    let second = server().prefix("b_").connect().await.unwrap();
    let clash = agent(&first, "echo", json!({})).toolset(first.toolset()).build();
    assert_eq!(clash.unwrap_err().kind(), BuildErrorKind::Duplicate);
    assert!(agent(&first, "echo", json!({})).toolset(second.toolset()).build().is_ok());
    assert_eq!(names(&second), ["b_echo"]);
    assert_eq!(host.ask(&second, "b_echo", json!({})).await.content().text(), "echo {}");
    let invalid = server().prefix("b.").connect().await.unwrap_err();
    assert_eq!(invalid.kind(), McpErrorKind::InvalidSetting);
}

async fn a_changed_list_reaches_an_agent_that_is_already_built(host: Host) {
    for modern in [false, true] {
        for (server, _http) in both(json!({"names": ["old"], "modern": modern})) {
            let mcp = server.connect().await.unwrap();
            let built = crate::support::go(agent(&mcp, "new", json!({})));
            for name in ["other", "new"] {
                call(&mcp, "set", json!({"names": [name]})).await.unwrap();
                until(|| names(&mcp)[7..] == [name]).await;
            }
            let output = host.runtime().invoke(built).await.unwrap();
            assert_eq!(crate::support::result(&output).content().text(), "new {}");
        }
    }
}

#[test]
fn a_server_with_no_session_is_asked_to_report_changes() {
    let http = Http::start(json!({"dual": true, "sessionless": true, "ttl": 3_600_000}));
    let mcp = smol::block_on(McpServer::http(&http.url).connect()).unwrap();
    for name in ["other", "new"] {
        smol::block_on(call(&mcp, "set", json!({"names": [name]}))).unwrap();
        smol::block_on(until(|| names(&mcp)[7..] == [name]));
    }
}

#[test]
fn an_older_server_with_no_session_is_polled() {
    let http = Http::start(json!({"sessionless": true}));
    let mcp = smol::block_on(McpServer::http(&http.url).connect()).unwrap();
    http.set("names", json!(["new"]));
    smol::block_on(until(|| names(&mcp)[7..] == ["new"]));
}

#[test]
fn a_list_is_read_again_once_its_time_to_live_is_over() {
    for ttl in [-1, 0, 50] {
        for (server, _http) in both(json!({"modern": true, "mute": true, "ttl": ttl})) {
            let mcp = smol::block_on(server.connect()).unwrap();
            smol::block_on(call(&mcp, "set", json!({"names": ["new"]}))).unwrap();
            smol::block_on(until(|| names(&mcp)[7..] == ["new"]));
        }
    }
}

#[test]
fn a_fresh_list_is_kept_until_a_tool_turns_out_to_be_gone() {
    let http = Http::start(json!({"modern": true, "mute": true, "ttl": u64::MAX}));
    let mcp = smol::block_on(McpServer::http(&http.url).connect()).unwrap();
    smol::block_on(call(&mcp, "set", json!({"names": ["new"]}))).unwrap();
    assert_eq!(http.requests_with("tools/list").len(), 2, "one listing has two pages");
    let gone = json!({"error": {"code": -32602, "message": "no such tool"}});
    smol::block_on(call(&mcp, "answer", gone)).unwrap_err();
    smol::block_on(until(|| names(&mcp)[7..] == ["new"]));
}

#[test]
fn an_empty_cursor_loses_no_page_and_repeats_none() {
    for meaning in ["second", "end"] {
        let results = json!({"prompts/list": {"prompts": [{"name": "only"}], "nextCursor": ""}});
        let settings = json!({"empty_cursor": meaning, "names": ["last"], "results": results});
        for (server, _http) in both(settings) {
            let mcp = smol::block_on(server.connect()).unwrap();
            assert_eq!(names(&mcp)[7..], ["last"]);
            assert_eq!(smol::block_on(mcp.prompts()).unwrap().len(), 1);
        }
    }
}

#[test]
fn a_tool_that_runs_only_as_a_task_is_left_out() {
    let tool = |need| json!({"name": need, "inputSchema": {}, "execution": {"taskSupport": need}});
    for (server, _http) in both(json!({"listed": [tool("required"), tool("optional")]})) {
        assert_eq!(names(&smol::block_on(server.connect()).unwrap())[7..], ["optional"]);
    }
}

#[test]
fn a_list_with_no_end_is_refused() {
    let server = McpServer::stdio(command(json!({"endless": true})));
    let error = smol::block_on(server.connect()).unwrap_err();
    assert!(error.kind() == McpErrorKind::Protocol && error.to_string().contains("1024 pages"));
}

#[test]
fn a_server_with_no_tools_gives_an_empty_set() {
    for (server, _http) in both(json!({"toolless": true})) {
        assert!(names(&smol::block_on(server.connect()).unwrap()).is_empty());
    }
}

#[test]
fn a_faulty_tool_spoils_no_other_and_an_apps_own_tools_are_left_out() {
    let visible = |name: &str, to| json!({"name": name, "inputSchema": {}, "_meta": {"ui": {"visibility": to}}});
    let listed = json!([
        {"name": "null_schema", "inputSchema": null},
        {"name": "odd_hint", "inputSchema": {}, "annotations": {"readOnlyHint": "yes"}},
        {"name": "text_schema", "inputSchema": "object"},
        {"inputSchema": {}},
        7,
        visible("app_only", json!(["app"])),
        visible("for_both", json!(["model", "app"])),
    ]);
    for (server, _http) in crate::support::all_three(json!({"listed": listed})) {
        let mcp = smol::block_on(server.connect()).unwrap();
        assert_eq!(names(&mcp)[7..], ["null_schema", "odd_hint", "for_both"]);
    }
}
