//! Against the protocol's reference server. `.ci/mcp` installs it and sets the two variables.

use std::process::Command;

use futures::future::{Either, select};
use invocant_mcp::McpServer;
use serde_json::{Value, json};

use crate::support::{Host, call, names};

on_each_executor!(
    #[ignore = "needs server-everything: run .ci/mcp"]
    its_tools_work_as_ordinary_tools,
    it_goes_on_answering_after_a_call_is_given_up,
);

fn servers() -> [McpServer; 2] {
    let variable = |name: &str| std::env::var(name).unwrap_or_else(|_| panic!("set {name}"));
    let mut command = Command::new("node");
    command.arg(variable("MCP_EVERYTHING_SCRIPT")).arg("stdio");
    [McpServer::stdio(command), McpServer::http(variable("MCP_EVERYTHING_URL"))]
}

async fn its_tools_work_as_ordinary_tools(host: Host) {
    for server in servers() {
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
    for server in servers() {
        let mcp = server.connect().await.unwrap();
        let long = call(&mcp, "trigger-long-running-operation", json!({"duration": 600}));
        let short = call(&mcp, "echo", json!({"message": "a"}));
        let first = select(Box::pin(long), Box::pin(short)).await;
        assert!(matches!(first, Either::Right((Ok(_), _))));
        drop(first);
        assert_eq!(call(&mcp, "echo", json!({"message": "a"})).await.unwrap().text(), "Echo: a");
    }
}
