#![cfg(unix)]

use std::io::{PipeReader, pipe, read_to_string};
use std::process::Command;

use futures::future::{Either, join, join_all, select};
use invocant_mcp::{McpErrorKind, McpServer};
use serde_json::{Value, json};

use crate::serve::command;
use crate::support::{Host, call, kind, names, until};

on_each_executor!(
    dropping_the_connection_ends_the_child_and_its_children,
    a_server_that_dies_fails_its_tools_and_not_the_call,
    a_dead_child_is_started_again_three_times_and_gets_no_request_twice,
);

/// The pipe is the child's standard error. It ends when every process that holds it has.
fn watched(settings: Value) -> (McpServer, PipeReader) {
    let (mut command, (reader, writer)) = (command(settings), pipe().unwrap());
    command.stderr(writer);
    (McpServer::stdio(command), reader)
}

async fn dropping_the_connection_ends_the_child_and_its_children(_: Host) {
    let (server, errors) = watched(json!({"stubborn": true, "launcher": true}));
    let toolset = server.connect().await.unwrap().toolset();
    assert_eq!(read_to_string(errors).unwrap(), "");
    let error = toolset.tools()[0].call("{}").await.unwrap_err();
    assert!(error.to_string().contains("keep it while its tools are in use"), "{error}");
}

#[test]
fn close_lets_a_child_finish_and_ends_one_that_will_not() {
    for (stubborn, last_words) in [(false, "input closed"), (true, "")] {
        let (server, errors) =
            watched(json!({"stubborn": stubborn, "farewell": true, "launcher": true}));
        smol::block_on(async { server.connect().await.unwrap().close().await });
        assert_eq!(read_to_string(errors).unwrap(), last_words);
    }
}

#[test]
fn a_connect_that_is_dropped_or_fails_leaves_no_child() {
    let (mut command, (errors, writer)) = (Command::new("sh"), pipe().unwrap());
    command.args(["-c", "echo >&2; sleep 900"]).stderr(writer);
    let mut first = errors.try_clone().unwrap();
    let started = smol::unblock(move || std::io::Read::read(&mut first, &mut [0]));
    let connect = Box::pin(McpServer::stdio(command).connect());
    assert!(matches!(smol::block_on(select(connect, started)), Either::Right(_)));
    assert_eq!(read_to_string(errors).unwrap(), "");

    let (server, errors) = watched(json!({"endless": true, "stubborn": true, "launcher": true}));
    assert!(smol::block_on(server.connect()).is_err());
    assert_eq!(read_to_string(errors).unwrap(), "");
}

async fn a_server_that_dies_fails_its_tools_and_not_the_call(host: Host) {
    // Its own child keeps the output open, so no end of file shows the death.
    let server = McpServer::stdio(command(json!({"launcher": true})));
    let mcp = server.max_restarts(0).connect().await.unwrap();
    assert!(!mcp.is_closed());
    let die = async {
        call(&mcp, "await", json!({})).await.unwrap();
        call(&mcp, "exit", json!({})).await.unwrap_err()
    };
    let (hung, died) = join(host.ask(&mcp, "hang", json!({})), die).await;
    assert!(hung.is_error() && hung.content().text().contains("may have taken effect"));
    assert_eq!(kind(&died), McpErrorKind::Closed);
    until(|| mcp.is_closed()).await;
    assert!(host.ask(&mcp, "variables", json!({})).await.content().text().starts_with("not run"));
    mcp.close().await;
}

/// Each start adds a line to the file `starts`.
fn recorded(folder: &std::path::Path, settings: Value) -> McpServer {
    let mock = command(settings);
    let mut shell = Command::new("sh");
    shell.args(["-c", r#"echo >>starts; exec "$0" "$@""#]);
    shell.arg(mock.get_program()).args(mock.get_args()).current_dir(folder);
    shell.envs(mock.get_envs().map(|(name, value)| (name, value.unwrap())));
    McpServer::stdio(shell)
}

async fn a_dead_child_is_started_again_three_times_and_gets_no_request_twice(host: Host) {
    let folder = tempfile::tempdir().unwrap();
    let read = |name: &str| std::fs::read_to_string(folder.path().join(name)).unwrap();
    let mcp = recorded(folder.path(), json!({"names": ["first"]})).connect().await.unwrap();
    for starts in 1..=4 {
        // All of these find it dead, and share one restart.
        for answer in join_all((0..8).map(|_| call(&mcp, "variables", json!({})))).await {
            answer.unwrap();
        }
        assert_eq!(read("starts").len(), starts);
        assert_eq!(names(&mcp)[7..], ["first"], "the new child's list is followed");
        call(&mcp, "set", json!({"names": ["changed"]})).await.unwrap();
        until(|| names(&mcp)[7..] == ["changed"]).await;
        let died = host.ask(&mcp, "exit", json!({})).await;
        assert!(died.content().text().contains("may have taken effect"), "{died:?}");
        assert_eq!(mcp.is_closed(), starts == 4);
    }
    let error = call(&mcp, "variables", json!({})).await.unwrap_err();
    assert!(error.model_text().starts_with("not run"), "{error}");
    assert!(error.to_string().contains("max_restarts"), "{error}");
    assert_eq!(read("starts").len(), 4);
}

#[test]
fn a_child_that_was_started_again_ends_with_its_connection() {
    let (server, errors) = watched(json!({"stubborn": true, "launcher": true}));
    let mcp = smol::block_on(server.connect()).unwrap();
    smol::block_on(call(&mcp, "exit", json!({}))).unwrap_err();
    smol::block_on(call(&mcp, "variables", json!({}))).unwrap();
    let toolset = mcp.toolset();
    drop(mcp);
    assert_eq!(read_to_string(errors).unwrap(), "");
    assert!(smol::block_on(toolset.tools()[0].call("{}")).is_err());
}

#[test]
fn a_program_that_cannot_start_or_exits_at_once_is_named() {
    let missing = McpServer::stdio(Command::new("true; true")).connect();
    let missing = smol::block_on(missing).unwrap_err();
    assert_eq!(missing.kind(), McpErrorKind::Unreachable);
    assert!(missing.to_string().contains("\"true; true\": cannot start it"), "{missing}");
    let broken = smol::block_on(McpServer::stdio(command(json!({"broken": true}))).connect());
    let broken = broken.unwrap_err();
    assert!(
        broken.kind() == McpErrorKind::Closed && broken.to_string().contains("status: 7"),
        "{broken}"
    );
}

#[test]
fn a_child_gets_its_own_variables_and_only_the_plain_ones_of_its_owner() {
    let mut command = command(json!({}));
    command.env("ITS_KEY", "$HOME sk-123456").env_remove("HOME");
    let server = McpServer::stdio(command);
    assert!(!format!("{server:?}").contains("sk-123456"));
    let mcp = smol::block_on(server.connect()).unwrap();
    let variables = smol::block_on(call(&mcp, "variables", json!({}))).unwrap();
    let variables: Value = variables.text().parse().unwrap();
    assert_eq!(variables["ITS_KEY"], "$HOME sk-123456");
    assert_eq!(variables["PATH"], std::env::var("PATH").unwrap());
    for name in ["HOME", "CARGO_PKG_NAME"] {
        assert!(std::env::var_os(name).is_some() && variables[name].is_null(), "{name}");
    }
}
