//! A shell for Invocant's calls, on Unix.
//!
//! An agent that changes code has to build and test it too. A [`Shell`] gives the model the tool
//! `shell(command)`, which runs in the call's [`Workspace`](invocant_fs::Workspace). A command can do
//! all that your process can, so each one waits for a person's approval. In a [`Sandbox`] it can do
//! little else than change the workspace, and runs at once.
//!
//! ```
//! use invocant_core::{Agent, Answer, Invocation, Reply, Runtime};
//! use invocant_fs::{Workspace, WorkspaceExt};
//! use invocant_shell::Shell;
//! use invocant_testing::ScriptedModel;
//!
//! # futures::executor::block_on(async {
//! # let folder = tempfile::tempdir()?;
//! # let folder = folder.path();
//! let run = Reply::tool_call("shell", r#"{"command":"echo milk > notes.txt"}"#);
//! let model = ScriptedModel::new([run, Reply::text("Noted.")]);
//! let agent = Agent::builder("clerk", model).tool(Shell::new().into_tool()).build()?;
//! let runtime = Runtime::builder().agent(agent).workspace(Workspace::open(folder)?).build()?;
//!
//! let waiting = runtime.invoke(Invocation::new("clerk", "Note: milk")).await.unwrap_err();
//! runtime.invoke(waiting.resume().answer(waiting.pending()[0].id(), Answer::approve())).await?;
//! assert_eq!(std::fs::read_to_string(folder.join("notes.txt"))?, "milk\n");
//! # Ok::<_, Box<dyn std::error::Error>>(()) }).unwrap();
//! ```
#![cfg(unix)]

// Imports run down this list and never up it.
mod shell;

mod running;

mod sandbox;

mod process;

mod environment;
mod output;

pub use sandbox::Sandbox;
pub use shell::Shell;
