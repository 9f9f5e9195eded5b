use std::io::Read;
use std::path::PathBuf;
use std::process::Command;

use futures::StreamExt;
use invocant_core::{Agent, Conversation, EventKind, Invocation, InvokeStream, Reply, Runtime};
use invocant_fs::{Workspace, WorkspaceExt};
use invocant_shell::Shell;
use invocant_smol::SmolExecutor;
use invocant_testing::ScriptedModel;
use invocant_tokio::TokioExecutor;
use serde_json::json;
use tempfile::TempDir;

#[derive(Clone, Copy)]
pub(crate) enum Host {
    Tokio,
    Smol,
    Bare,
}

/// A temporary folder that holds the workspace `inside`, and `outside` beside it.
pub(crate) struct Site {
    pub(crate) runtime: Runtime,
    pub(crate) inside: PathBuf,
    pub(crate) outside: PathBuf,
    _top: TempDir,
}

impl Site {
    pub(crate) fn new(host: Host) -> Self {
        let top = TempDir::new().unwrap();
        let [inside, outside] = ["work", "other"].map(|name| top.path().join(name));
        std::fs::create_dir(&inside).unwrap();
        std::fs::create_dir(&outside).unwrap();
        std::fs::write(outside.join("secret.txt"), "hunter2").unwrap();
        let runtime = match host {
            Host::Tokio => Runtime::builder().executor(TokioExecutor::current()),
            Host::Smol => Runtime::builder().executor(SmolExecutor::global()),
            Host::Bare => Runtime::builder(),
        };
        let runtime = runtime.workspace(Workspace::open(&inside).unwrap()).build().unwrap();
        Self { runtime, inside, outside, _top: top }
    }

    pub(crate) async fn result(&self, call: Invocation) -> Result<String, String> {
        result(self.runtime.invoke(call).await.unwrap().conversation())
    }

    /// Makes the pipe `alive`, and gives a function that waits until a process has opened it and all
    /// that hold it have died.
    pub(crate) fn watch_for_death(&self) -> impl FnOnce() + use<> {
        let pipe = self.inside.join("alive");
        assert!(Command::new("mkfifo").arg(&pipe).status().unwrap().success());
        let reader = std::thread::spawn(|| std::fs::File::open(pipe)?.read_to_end(&mut Vec::new()));
        move || _ = reader.join().unwrap().unwrap()
    }
}

pub(crate) fn unasked() -> Shell {
    Shell::new().without_approval()
}

/// An agent whose model runs `command`, and then answers.
pub(crate) fn agent(shell: Shell, command: &str) -> Agent {
    let run = Reply::tool_call("shell", &json!({"command": command}).to_string());
    let model = ScriptedModel::new([run, Reply::text("Done.")]);
    Agent::builder("coder", model).tool(shell.into_tool()).build().unwrap()
}

pub(crate) fn call(shell: Shell, command: &str) -> Invocation {
    Invocation::new(agent(shell, command), "Go")
}

pub(crate) fn result(conversation: &Conversation) -> Result<String, String> {
    let result = conversation.messages().iter().find_map(|it| it.as_tool_result()).unwrap();
    let text = result.content().text().to_owned();
    if result.is_error() { Err(text) } else { Ok(text) }
}

/// The live output, up to the event that completes `text`.
pub(crate) async fn until(stream: &mut InvokeStream, text: &str) -> String {
    let mut seen = String::new();
    while !seen.contains(text) {
        let event = stream.next().await.unwrap_or_else(|| panic!("only {seen:?} came"));
        if let EventKind::ToolProgress { progress, .. } = event.kind() {
            seen += progress.as_str().unwrap();
        }
    }
    seen
}
