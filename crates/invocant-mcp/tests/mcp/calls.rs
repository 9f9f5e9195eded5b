use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::future::{join, join_all};
use invocant_core::executor::{Executor, Job};
use invocant_core::{
    Agent, BoxFuture, CancellationToken, Decision, Hook, Image, InvokeErrorKind, Reply, Runtime,
    Tool, ToolError,
};
use invocant_mcp::{McpErrorKind, McpServer};
use invocant_testing::ScriptedModel;
use serde_json::json;

use crate::serve::command;
use crate::support::{Host, agent, all_three, both, call, go, kind, result, until};

on_each_executor!(
    concurrent_calls_each_get_their_own_answer,
    a_hook_blocks_a_servers_tool,
    each_kind_of_result_reaches_the_model,
    a_cancel_reaches_the_server,
    an_agents_tool_timeout_reaches_the_server,
    a_silent_server_holds_neither_a_call_nor_a_connect,
    a_connection_made_inside_a_call_outlives_it_and_keeps_none_of_it,
);

async fn concurrent_calls_each_get_their_own_answer(host: Host) {
    for (server, _http) in both(json!({"names": ["echo"]})) {
        let mcp = server.connect().await.unwrap();
        assert_eq!(mcp.instructions(), Some("Be brief."));
        let answers = join_all((0..40).map(|n| host.ask(&mcp, "echo", json!({"n": n})))).await;
        for (n, answer) in answers.iter().enumerate() {
            assert_eq!(answer.content().text(), format!(r#"echo {{"n":{n}}}"#));
        }
    }
}

async fn a_hook_blocks_a_servers_tool(host: Host) {
    let mcp = McpServer::stdio(command(json!({}))).connect().await.unwrap();
    let hook = Hook::new(|_| async { Ok::<_, ToolError>(Decision::block("not today")) });
    let output = host.runtime().invoke(go(agent(&mcp, "exit", json!({})).hook(hook))).await;
    assert!(result(&output.unwrap()).content().text().contains("not today"));
    assert!(call(&mcp, "variables", json!({})).await.is_ok());
}

async fn each_kind_of_result_reaches_the_model(host: Host) {
    let text = |text: &str| json!({"type": "text", "text": text});
    let bytes = |kind: &str, media: &str, data: &str| json!({"type": kind, "mimeType": media, "data": data});
    let resource = |resource| json!({"type": "resource", "resource": resource});
    let content = |blocks| json!({"result": {"content": blocks}});
    let wrapped = |blocks, value| json!({"result": {"content": blocks, "structuredContent": {"result": value}}});
    let structured =
        |blocks, value| json!({"result": {"content": blocks, "structuredContent": value}});
    let (png, long) = (bytes("image", "image/png", "AAAA"), "x".repeat(64));
    let once = format!("{long}\n{{\"body\":\"[as above]\",\"lines\":1}}");
    let cases = [
        (structured(json!([text("a")]), json!({"content": "a"})), "a", 0),
        (structured(json!([png]), json!({"content": [png]})), "", 1),
        (structured(json!([text(&long)]), json!({"body": long, "lines": 1})), once.as_str(), 0),
        (json!({"result": {}}), "done", 0),
        (
            content(json!([text("a"), {"type": "video"}, png])),
            "a\n[not shown: content of the type \"video\" that cannot be read]",
            1,
        ),
        (
            content(json!(vec![&png; 5000])),
            "[not shown: 4980 more images, over the limit of 20]",
            20,
        ),
        (wrapped(json!([text("a")]), json!("a")), "a", 0),
        (wrapped(json!([text("a"), text("2")]), json!(["a", 2])), "a\n2", 0),
        (wrapped(json!([text("Done.")]), json!([2])), "Done.\n{\"result\":[2]}", 0),
        (content(json!([text("a"), bytes("image", "image/png", "AAAA"), text("b")])), "a\nb", 1),
        (content(json!([])), "done", 0),
        (
            content(json!([bytes("image", "image/svg+xml", "AAAA")])),
            "[not shown: image/svg+xml, 3 bytes]",
            0,
        ),
        (
            content(json!([bytes("image", "image/png", "?")])),
            "[not shown: image/png that is not valid base64]",
            0,
        ),
        (
            content(json!([bytes("audio", "audio/wav", "AAAA")])),
            "[not shown: audio/wav, 3 bytes]",
            0,
        ),
        (content(json!([resource(json!({"uri": "a:b", "text": "hi"}))])), "[resource a:b]\nhi", 0),
        (
            content(json!([resource(
                json!({"uri": "a:b", "mimeType": "text/plain", "blob": "aGk="})
            )])),
            "[resource a:b]\nhi",
            0,
        ),
        (
            content(json!([resource(
                json!({"uri": "a:b", "mimeType": "text/plain", "blob": "//5oAGkA"})
            )])),
            "[resource a:b]\nhi",
            0,
        ),
        (
            content(json!([resource(
                json!({"uri": "a:b", "mimeType": "image/png", "blob": "AAAA"})
            )])),
            "[resource a:b]",
            1,
        ),
        (
            content(json!([{"type": "resource_link", "uri": "a:b", "name": "n"}])),
            "[link to n at a:b]",
            0,
        ),
        (
            json!({"result": {"content": [text("One row.")], "structuredContent": {"a": 1}}}),
            "One row.\n{\"a\":1}",
            0,
        ),
        (
            json!({"result": {"content": [text("{ \"a\": 1 }")], "structuredContent": {"a": 1}}}),
            "{ \"a\": 1 }",
            0,
        ),
    ];
    for (server, _http) in both(json!({})) {
        let mcp = server.connect().await.unwrap();
        for (answer, text, images) in &cases {
            let result = host.ask(&mcp, "answer", answer.clone()).await;
            assert_eq!((result.is_error(), result.content().text()), (false, *text));
            assert_eq!(
                result.content().images(),
                vec![Image::from_base64("image/png", "AAAA"); *images]
            );
        }
        for (answer, text) in [
            (
                json!({"result": {"content": [text("no such city")], "isError": true}}),
                "no such city",
            ),
            (json!({"result": {"content": [], "isError": true}}), "the tool failed"),
            (json!({"error": {"code": -32602, "message": "city is missing"}}), "city is missing"),
            (
                json!({"result": {"content": 7}}),
                "the tool's server failed, and the call may have taken effect",
            ),
        ] {
            let result = host.ask(&mcp, "answer", answer).await;
            assert_eq!((result.is_error(), result.content().text()), (true, text));
        }
    }
}

#[test]
fn an_answer_over_the_limit_fails_that_call_alone() {
    smol::block_on(async {
        for (server, _http) in all_three(json!({})) {
            let mcp = server.connect().await.unwrap();
            let error = call(&mcp, "big", json!({})).await.unwrap_err();
            assert!(error.to_string().contains("over the limit of 16 MiB"), "{error}");
            assert!(call(&mcp, "variables", json!({})).await.is_ok());
        }
    });
}

async fn a_cancel_reaches_the_server(host: Host) {
    for (server, _http) in both(json!({})) {
        let (mcp, token) = (server.connect().await.unwrap(), CancellationToken::new());
        let hang = go(agent(&mcp, "hang", json!({}))).cancellation_token(token.clone());
        let cancel = async {
            call(&mcp, "await", json!({})).await.unwrap();
            token.cancel();
        };
        let (ended, ()) = join(host.runtime().invoke(hang), cancel).await;
        assert_eq!(ended.unwrap_err().kind(), InvokeErrorKind::Cancelled);
        assert_eq!(call(&mcp, "await", json!({"cancelled": true})).await.unwrap().text(), "seen");
    }
}

/// Time stands still until the token is cancelled, and then every timer is due.
struct Clock(CancellationToken);

impl Executor for Clock {
    fn spawn(&self, _: Job) {}

    fn sleep(&self, _: Duration) -> BoxFuture<'static, ()> {
        Box::pin(self.0.cancelled())
    }
}

async fn an_agents_tool_timeout_reaches_the_server(_: Host) {
    for (server, _http) in both(json!({})) {
        let (mcp, due) = (server.connect().await.unwrap(), CancellationToken::new());
        let runtime = Runtime::builder().executor(Clock(due.clone())).build().unwrap();
        let hang = go(agent(&mcp, "hang", json!({})).tool_timeout(Duration::from_secs(1)));
        let time_out = async {
            call(&mcp, "await", json!({})).await.unwrap();
            due.cancel();
        };
        let (output, ()) = join(runtime.invoke(hang), time_out).await;
        assert!(result(&output.unwrap()).content().text().contains("timed out"));
        assert_eq!(call(&mcp, "await", json!({"cancelled": true})).await.unwrap().text(), "seen");
    }
}

async fn a_silent_server_holds_neither_a_call_nor_a_connect(_: Host) {
    let soon = Duration::from_millis(50);
    for (server, _http) in both(json!({})) {
        let mcp = server.tool_timeout(soon).connect().await.unwrap();
        assert_eq!(kind(&call(&mcp, "hang", json!({})).await.unwrap_err()), McpErrorKind::Timeout);
    }
    for (server, _http) in both(json!({"silent": true})) {
        let error = server.connect_timeout(soon).connect().await.unwrap_err();
        assert_eq!(error.kind(), McpErrorKind::Timeout, "{error}");
    }
}

async fn a_connection_made_inside_a_call_outlives_it_and_keeps_none_of_it(host: Host) {
    for (server, _http) in both(json!({})) {
        let (server, kept) = (Mutex::new(Some(server)), Arc::new(Mutex::new(None)));
        let keep = kept.clone();
        let connect = Tool::new("connect", "", move |(): ()| {
            let (server, keep) = (server.lock().unwrap().take().unwrap(), keep.clone());
            async move {
                let mcp = server.connect().await?;
                call(&mcp, "variables", json!({})).await?;
                *keep.lock().unwrap() = Some(mcp);
                Ok::<_, ToolError>(())
            }
        });
        let model = ScriptedModel::new([Reply::tool_call("connect", "{}"), Reply::text("Done.")]);
        let tenant = Arc::new(());
        let connecting = go(Agent::builder("a", model).tool(connect)).extension(tenant.clone());
        host.runtime().invoke(connecting).await.unwrap();
        until(|| Arc::strong_count(&tenant) == 1).await;
        let mcp = kept.lock().unwrap().take().unwrap();
        assert!(!host.ask(&mcp, "variables", json!({})).await.is_error());
    }
}
