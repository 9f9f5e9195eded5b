//! Against the protocol's reference server. `.ci/mcp` installs it and sets the variables.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use futures::StreamExt;
use futures::future::{Either, ready, select};
use invocant_core::{Answer, EventKind};
use invocant_mcp::McpServer;
use serde_json::{Value, json};

use crate::support::{Host, agent, answering, call, go, names, until, variable};

on_each_executor!(
    #[ignore = "needs server-everything: run .ci/mcp"]
    its_tools_work_as_ordinary_tools,
    it_goes_on_answering_after_a_call_is_given_up,
    its_resources_and_prompts_can_be_listed_and_read,
    its_question_is_answered,
);

/// The server on a loopback port, until this is dropped.
struct Listening {
    child: Child,
    port: u16,
}

impl Listening {
    /// Port 0 is any free one.
    fn start(port: u16) -> Self {
        let mut command = Command::new(variable("MCP_NODE"));
        // One of its tools shows its environment, so it gets none.
        command.env_clear().env("PORT", port.to_string()).stdout(Stdio::piped());
        command.args(["--require", &variable("MCP_LOOPBACK"), &variable("MCP_EVERYTHING_SCRIPT")]);
        let mut child = command.arg("streamableHttp").stderr(Stdio::null()).spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map_while(Result::ok);
        let port = lines.find_map(|line| line.strip_prefix("port=")?.parse().ok());
        std::thread::spawn(|| lines.count());
        Self { child, port: port.expect("server-everything did not start") }
    }

    fn server(&self) -> McpServer {
        McpServer::http(format!("http://127.0.0.1:{}/mcp", self.port))
    }
}

impl Drop for Listening {
    fn drop(&mut self) {
        drop((self.child.kill(), self.child.wait()));
    }
}

fn servers() -> [(McpServer, Option<Listening>); 2] {
    let mut command = Command::new(variable("MCP_NODE"));
    command.arg(variable("MCP_EVERYTHING_SCRIPT")).arg("stdio");
    let listening = Listening::start(0);
    [(McpServer::stdio(command), None), (listening.server(), Some(listening))]
}

async fn its_tools_work_as_ordinary_tools(host: Host) {
    for (server, _listening) in servers() {
        let mcp = server.connect().await.unwrap();
        assert!(names(&mcp).len() >= 12, "{:?}", names(&mcp));
        assert!(mcp.instructions().unwrap().contains("Everything"));
        for (tool, arguments, text) in [
            ("echo", json!({"message": "héllo\n語"}), "Echo: héllo\n語"),
            ("get-sum", json!({"a": 17, "b": 25}), "is 42"),
            ("get-resource-links", json!({"count": 2}), "[link to "),
            ("get-resource-reference", json!({"resourceType": "Text"}), "This is a plaintext"),
            ("get-resource-reference", json!({"resourceType": "Blob"}), "This is a base64 blob"),
            ("trigger-long-running-operation", json!({"duration": 0.1, "steps": 2}), "completed"),
        ] {
            let result = host.ask(&mcp, tool, arguments).await;
            assert!(!result.is_error() && result.content().text().contains(text), "{result:?}");
        }
        let slow =
            agent(&mcp, "trigger-long-running-operation", json!({"duration": 0.1, "steps": 3}));
        let events = host.runtime().invoke_stream(go(slow));
        let progress =
            events.filter(|it| ready(matches!(it.kind(), EventKind::ToolProgress { .. })));
        assert_eq!(progress.count().await, 3);
        let weather =
            host.ask(&mcp, "get-structured-content", json!({"location": "Chicago"})).await;
        assert!(weather.content().text().parse::<Value>().unwrap()["temperature"].is_number());
        let image = host.ask(&mcp, "get-tiny-image", json!({})).await;
        assert_eq!(image.content().images()[0].as_base64().unwrap().0, "image/png");
        let invalid = host.ask(&mcp, "get-sum", json!({"a": "x"})).await;
        assert!(invalid.is_error() && invalid.content().text().contains("number"), "{invalid:?}");
        mcp.close().await;
    }
}

async fn it_goes_on_answering_after_a_call_is_given_up(_: Host) {
    for (server, _listening) in servers() {
        let mcp = server.connect().await.unwrap();
        let long = call(&mcp, "trigger-long-running-operation", json!({"duration": 600}));
        let short = call(&mcp, "echo", json!({"message": "a"}));
        let first = select(Box::pin(long), Box::pin(short)).await;
        assert!(matches!(first, Either::Right((Ok(_), _))));
        drop(first);
        assert_eq!(call(&mcp, "echo", json!({"message": "a"})).await.unwrap().text(), "Echo: a");
    }
}

async fn its_question_is_answered(host: Host) {
    for (server, _listening) in servers() {
        let mcp = server.allow_questions().connect().await.unwrap();
        // It adds the tool once it has heard that this client takes questions.
        until(|| names(&mcp).iter().any(|name| name == "trigger-elicitation-request")).await;
        let agent = agent(&mcp, "trigger-elicitation-request", json!({}));
        let (result, _) =
            answering(&host.runtime(), agent, Answer::result(r#"{"name": "Ada"}"#)).await;
        assert!(!result.is_error() && result.content().text().contains("Ada"), "{result:?}");
    }
}

async fn its_resources_and_prompts_can_be_listed_and_read(_: Host) {
    for (server, _listening) in servers() {
        let mcp = server.connect().await.unwrap();
        let document = &mcp.resources().await.unwrap()[0];
        assert!(mcp.read_resource(document.uri()).await.unwrap()[0].text().unwrap().contains('#'));
        let templates = mcp.resource_templates().await.unwrap();
        let blob = templates.iter().find(|it| it.uri().contains("blob")).unwrap();
        let read = mcp.read_resource(&blob.uri().replace("{resourceId}", "1")).await.unwrap();
        assert!(read[0].text().is_none() && read[0].bytes().starts_with(b"Resource 1"));

        let prompts = mcp.prompts().await.unwrap();
        let weather = prompts.iter().find(|it| it.name() == "args-prompt").unwrap();
        assert!(weather.arguments()[0].name() == "city" && weather.arguments()[0].is_required());
        let messages = mcp.prompt("args-prompt", &[("city", "Oslo")]).await.unwrap();
        assert!(messages[0].text().contains("Oslo"));
        assert!(mcp.prompt("args-prompt", &[]).await.is_err());
    }
}

#[test]
#[ignore = "needs server-everything: run .ci/mcp"]
fn a_restart_of_the_server_opens_a_new_session() {
    let first = Listening::start(0);
    let (mcp, port) = (smol::block_on(first.server().connect()).unwrap(), first.port);
    drop(first);
    let _second = Listening::start(port);
    let echo = smol::block_on(call(&mcp, "echo", json!({"message": "a"})));
    assert_eq!(echo.unwrap().text(), "Echo: a");
}
