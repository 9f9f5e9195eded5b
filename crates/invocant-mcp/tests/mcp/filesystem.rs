//! Against npm's `server-filesystem`. `.ci/mcp` installs it and sets the variables.

use std::process::Command;

use invocant_mcp::{McpConnection, McpServer};
use serde_json::json;
use tempfile::TempDir;

use crate::support::{Host, variable};

on_each_executor!(
    #[ignore = "needs server-filesystem: run .ci/mcp"]
    a_text_and_an_image_each_reach_the_model_once
);

async fn connect(folder: &TempDir) -> McpConnection {
    let mut command = Command::new(variable("MCP_NODE"));
    command.arg(variable("MCP_FILESYSTEM_SCRIPT")).arg(folder.path());
    McpServer::stdio(command).connect().await.unwrap()
}

async fn a_text_and_an_image_each_reach_the_model_once(host: Host) {
    let folder = TempDir::new().unwrap();
    let (notes, picture) = (folder.path().join("notes.txt"), folder.path().join("picture.png"));
    std::fs::write(&picture, [&b"\x89PNG\r\n\x1a\n"[..], &[0; 90_000]].concat()).unwrap();
    let mcp = connect(&folder).await;

    let mut writing = mcp.toolset().tools();
    writing.retain(|tool| !tool.annotations().is_read_only());
    let writing = Vec::from_iter(writing.iter().map(|tool| tool.name()));
    assert_eq!(writing, ["write_file", "edit_file", "create_directory", "move_file"]);

    let written = host.ask(&mcp, "write_file", json!({"path": notes, "content": "milk 語"})).await;
    assert_eq!(written.content().text().matches("notes.txt").count(), 1, "{written:?}");
    let text = host.ask(&mcp, "read_text_file", json!({"path": notes})).await;
    assert_eq!(text.content().text(), "milk 語");
    let image = host.ask(&mcp, "read_media_file", json!({"path": picture})).await;
    assert_eq!((image.content().text(), image.content().images().len()), ("", 1));
    let listed = host.ask(&mcp, "list_directory", json!({"path": folder.path()})).await;
    assert_eq!(listed.content().text(), "[FILE] notes.txt\n[FILE] picture.png");
    let missing = host.ask(&mcp, "read_text_file", json!({"path": folder.path().join("no")})).await;
    assert!(missing.is_error());
}
