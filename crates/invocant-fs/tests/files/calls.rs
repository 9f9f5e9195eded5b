use std::sync::mpsc;

use futures::channel::oneshot;
use futures::future::{Either, join_all, select};
use invocant_core::{Agent, Invocation, InvokeContext, Tool, ToolError};
use invocant_fs::{Workspace, WorkspaceExt};
use serde_json::json;

use crate::support::{Host, Site, model, put, results, turn};

on_each_executor!(
    with_no_workspace_every_tool_refuses,
    an_invocations_workspace_wins_over_its_contexts_and_that_over_the_runtimes,
    concurrent_calls_each_see_their_own_workspace,
    a_child_has_its_parents_workspace,
    a_users_tool_works_in_the_calls_workspace_off_the_executor,
    an_update_that_is_dropped_or_fails_changes_nothing,
);

async fn with_no_workspace_every_tool_refuses(host: Host) {
    let call = turn(&[
        ("read_file", json!({"path": "Cargo.toml"})),
        ("list_files", json!({})),
        ("grep", json!({"pattern": "a"})),
        ("glob", json!({"pattern": "*"})),
        ("write_file", json!({"path": "stray.txt", "content": ""})),
        ("edit_file", json!({"path": "stray.txt", "old_text": "a", "new_text": "b"})),
    ]);
    let results = results(&host.runtime().build().unwrap().invoke(call).await.unwrap());
    let refusal = "this call has no workspace, so no file can be read or written";
    assert_eq!(results, vec![Err(refusal.to_owned()); 6]);
}

fn named(site: &Site, name: &str) -> Workspace {
    put(&site.outside.join(name).join("name"), name);
    Workspace::open(site.outside.join(name)).unwrap()
}

fn read_name() -> Invocation {
    turn(&[("read_file", json!({"path": "name"}))])
}

async fn an_invocations_workspace_wins_over_its_contexts_and_that_over_the_runtimes(host: Host) {
    let site = Site::new(host);
    site.put("name", "runtime");
    let context = InvokeContext::builder().workspace(named(&site, "context")).build();
    for (call, name) in [
        (read_name().context(context.clone()).workspace(named(&site, "call")), "call"),
        (read_name().context(context), "context"),
        (read_name().context(InvokeContext::builder().build()), "runtime"),
    ] {
        assert_eq!(site.runtime.invoke(call).await.unwrap().text(), name);
    }
}

async fn concurrent_calls_each_see_their_own_workspace(host: Host) {
    let site = Site::new(host);
    let calls = (0..50).map(|n| read_name().workspace(named(&site, &n.to_string())));
    for (n, output) in
        join_all(calls.map(|call| site.runtime.invoke(call))).await.iter().enumerate()
    {
        assert_eq!(output.as_ref().unwrap().text(), n.to_string());
    }
}

async fn a_child_has_its_parents_workspace(host: Host) {
    let site = Site::new(host);
    let child = Agent::builder("child", model(&[("read_file", json!({"path": "name"}))]));
    let child = child.tools(invocant_fs::tools()).build().unwrap().as_tool();
    let argument = child.schema()["required"][0].as_str().unwrap();
    let parent = Agent::builder("parent", model(&[(child.name(), json!({argument: "Go"}))]));
    let call = Invocation::new(parent.tool(child).build().unwrap(), "Go");
    let output = site.runtime.invoke(call.workspace(named(&site, "parent"))).await.unwrap();
    assert_eq!(output.text(), "parent");
}

async fn a_users_tool_works_in_the_calls_workspace_off_the_executor(host: Host) {
    let site = Site::new(host);
    let reverse = Tool::new("reverse", "", |(): ()| async {
        let (workspace, polling) = (Workspace::current()?, std::thread::current().id());
        workspace.write("data.bin", [0, 1, 255]).await?;
        let reversed = workspace.update("data.bin", move |bytes| {
            assert_ne!(std::thread::current().id(), polling);
            Ok(bytes.into_iter().rev().collect())
        });
        reversed.await?;
        Ok::<_, ToolError>(format!("{:?}", workspace.read("data.bin").await?))
    });
    let agent = Agent::builder("own", model(&[("reverse", json!({}))])).tool(reverse);
    let output = site.runtime.invoke(Invocation::new(agent.build().unwrap(), "Go")).await.unwrap();
    assert_eq!(output.text(), "[255, 1, 0]");
}

async fn an_update_that_is_dropped_or_fails_changes_nothing(host: Host) {
    let site = Site::new(host);
    site.put("a", "old");
    let workspace = Workspace::open(&site.inside).unwrap();
    let ((started, has_started), (resume, resumed)) = (oneshot::channel(), mpsc::channel());
    let update = Box::pin(workspace.update("a", move |_| {
        started.send(()).unwrap();
        resumed.recv().unwrap();
        Ok("new".into())
    }));
    assert!(matches!(select(update, has_started).await, Either::Right(_)));
    resume.send(()).unwrap();

    assert!(workspace.update("a", |_| panic!("in the closure")).await.is_err());
    let failed =
        workspace.update("a", |old| Err(ToolError::message(String::from_utf8(old)?))).await;
    assert_eq!(failed.unwrap_err().model_text(), "old");
    assert_eq!(site.call("list_files", json!({})).await.unwrap(), "a (3 bytes)\n");
}

#[test]
fn only_the_two_tools_that_write_are_not_marked_read_only() {
    let mut tools = [invocant_fs::tools(), invocant_fs::search_tools()].concat();
    tools.retain(|tool| !tool.annotations().is_read_only());
    assert_eq!(Vec::from_iter(tools.iter().map(Tool::name)), ["write_file", "edit_file"]);
}

#[test]
fn a_workspace_that_cannot_be_opened_is_named() {
    let site = Site::new(Host::Bare);
    for name in ["missing", "secret.txt"] {
        let error = Workspace::open(site.outside.join(name)).unwrap_err().to_string();
        assert!(error.contains("cannot open the workspace") && error.contains(name), "{error}");
    }
}
