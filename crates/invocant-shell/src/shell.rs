//! The tool, and its options.

use std::ffi::OsString;
use std::future::ready;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use invocant_core::tool::ToolAnnotations;
use invocant_core::{Tool, ToolError};
use invocant_fs::Workspace;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use crate::environment::Environment;
use crate::process::{self, End, Watch};
use crate::running;
use crate::sandbox::Sandbox;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);
/// Linux takes no argument of 128 KiB or more.
const MAX_COMMAND_BYTES: usize = 120 << 10;

/// Makes the tool `shell(command)`, which runs a command in the call's [`Workspace`].
///
/// The model reads both ends of the output, and the exit status unless that is 0. The listener gets
/// the output as it comes, as `ToolProgress` events that each hold a string. The command has no input
/// and no terminal, and of this process's environment only variables such as `PATH` that hold no keys.
///
/// When the command ends, times out or is cancelled, or this process dies, its whole process group
/// is killed. After a timeout or a cancel the model reads the output so far. Each command is watched
/// by a thread of its own, so the tool works on any executor, or with none.
///
/// ```
/// # use std::time::Duration;
/// # use invocant_shell::Shell;
/// let shell = Shell::new().timeout(Duration::from_secs(900)).env("CI", "true").into_tool();
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Shell {
    timeout: Duration,
    environment: Environment,
    sandbox: Option<Sandbox>,
    needs_approval: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Arguments {
    /// The command, which may have several lines.
    command: String,
}

impl Shell {
    /// A shell whose commands can do all that this process can, and so each need approval. It
    /// refuses to run in a read-only workspace, which it could not keep unchanged.
    pub fn new() -> Self {
        Self {
            timeout: DEFAULT_TIMEOUT,
            environment: Environment::default(),
            sandbox: None,
            needs_approval: true,
        }
    }

    /// A shell whose commands run in `sandbox`, and need no approval. If the sandbox cannot be
    /// made, the command fails and nothing runs.
    pub fn sandboxed(sandbox: Sandbox) -> Self {
        Self { sandbox: Some(sandbox), needs_approval: false, ..Self::new() }
    }

    /// How long a command may run, in real time. The default is five minutes.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Sets a variable for each command. The model can read its value.
    pub fn env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.environment.set(name.into(), value.into());
        self
    }

    /// Runs commands without asking, for a process that is confined already or whose hooks decide
    /// what to ask about.
    pub fn without_approval(self) -> Self {
        Self { needs_approval: false, ..self }
    }

    /// The tool. It is [sequential](Tool::sequential), so a command sees the edits that the model
    /// asked for before it.
    pub fn into_tool(self) -> Tool {
        let annotations = ToolAnnotations::new().with_open_world(self.sandbox.is_none());
        let (description, needs_approval) = (self.description(), self.needs_approval);
        let shell = Arc::new(self);
        let checker = shell.clone();
        // Nobody is asked about a command that would be refused.
        let preview = move |Arguments { command }| {
            ready(checker.check(&command).map(|_| json!({"command": command})))
        };
        let run = move |Arguments { command }| shell.clone().run(command);
        let tool = Tool::new("shell", description, run).with_annotations(annotations).sequential();
        let tool = tool.with_preview(preview);
        if needs_approval { tool.needs_approval() } else { tool }
    }

    fn description(&self) -> String {
        let confined = match self.sandbox {
            Some(_) => {
                " There is no network. Only the workspace can be changed, and not its .git. /tmp \
                 is emptied after each command."
            }
            None => "",
        };
        format!(
            "Run a command with {} in the workspace's top directory, and get its output. Each \
             command starts afresh, has no input, and is killed after {:?}. What it leaves in the \
             background is killed when it ends. Of a long output you get both ends.{confined}",
            interpreter(),
            self.timeout,
        )
    }

    /// The workspace to run `command` in, unless it cannot run.
    fn check(&self, command: &str) -> Result<Workspace, ToolError> {
        let workspace = Workspace::current()?;
        if workspace.is_read_only() && self.sandbox.is_none() {
            let error = not_run("the workspace is read-only, and a command could change it.");
            return Err(error.with_source("use Shell::sandboxed in a read-only workspace"));
        }
        if command.len() > MAX_COMMAND_BYTES {
            let why = format!("it is over {MAX_COMMAND_BYTES} bytes. Put it in a file first.");
            return Err(not_run(&why));
        }
        if command.contains('\0') {
            return Err(not_run("it has a NUL character. Write that as an escape for printf."));
        }
        Ok(workspace)
    }

    async fn run(self: Arc<Self>, command: String) -> Result<String, ToolError> {
        let (workspace, shell) = (self.check(&command)?, self.clone());
        let (end, mut output) =
            running::run(self.timeout, move |watch| shell.execute(&command, &workspace, watch))
                .await?;
        if !output.is_empty() && !output.ends_with('\n') && end != End::Exited(0) {
            output.push('\n');
        }
        match end {
            End::Exited(0) if output.is_empty() => Ok("[no output]".to_owned()),
            End::Exited(0) => Ok(output),
            End::Exited(status) => Ok(format!("{output}[exit status {status}]")),
            End::TimedOut => Err(ToolError::message(format!(
                "{output}[killed after {:?}, the limit for a command. It may have taken effect.]",
                self.timeout
            ))),
            End::Stopped => {
                Err(ToolError::message(format!("{output}[interrupted, may have taken effect]")))
            }
        }
    }

    /// Blocks until the command has ended.
    fn execute(
        &self,
        command: &str,
        workspace: &Workspace,
        watch: &mut Watch,
    ) -> Result<End, ToolError> {
        let mut launcher = process::launcher();
        self.environment.apply(&mut launcher, self.sandbox.is_some());
        let command = [interpreter(), "-c", "--", command];
        let Some(sandbox) = &self.sandbox else {
            launcher.current_dir(workspace.path()).args(command);
            return process::run(launcher, None, watch).map_err(failed);
        };
        let _held = sandbox.enclose(&mut launcher, workspace, watch)?;
        // A command can print anything, so what bubblewrap itself says has a pipe of its own.
        launcher.args(["/bin/sh", "-c", r#"exec "$@" 2>&1"#, "sh"]).args(command);
        let (errors, writer) = io::pipe().map_err(failed)?;
        let end = process::run(launcher, Some(writer), watch).map_err(failed)?;
        let said = process::read_rest(&errors).map_err(failed)?;
        if end == End::Exited(1) && !said.is_empty() {
            let error = not_run("its sandbox could not be made. Tell the user.");
            return Err(error.with_source(String::from_utf8_lossy(&said).into_owned()));
        }
        Ok(end)
    }
}

impl Default for Shell {
    fn default() -> Self {
        Self::new()
    }
}

/// Models write for bash. The user's own shell may have another syntax.
fn interpreter() -> &'static str {
    let places = ["/bin/bash", "/usr/bin/bash", "/usr/local/bin/bash"];
    places.into_iter().find(|path| Path::new(path).exists()).unwrap_or("/bin/sh")
}

fn not_run(why: &str) -> ToolError {
    ToolError::message(format!("the command was not run: {why}"))
}

fn failed(error: io::Error) -> ToolError {
    match error.kind() {
        ErrorKind::NotFound => not_run("the workspace's directory is gone. Tell the user."),
        kind => ToolError::message(format!("the command could not be run to its end: {kind}.")),
    }
    .with_source(error)
}
