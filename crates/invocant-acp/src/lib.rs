//! Serves an agent to an editor, over version 1 of the
//! [Agent Client Protocol](https://agentclientprotocol.com).
//!
//! The editor starts your program, and talks to it on its standard input and output. It shows the
//! agent's text, tool calls and diffs, and asks the user for each approval.
//!
//! ```no_run
//! use invocant_acp::AcpServer;
//! use invocant_core::Runtime;
//! use invocant_fs::{Workspace, WorkspaceExt};
//!
//! async fn serve(runtime: Runtime) -> std::io::Result<()> {
//!     AcpServer::new(runtime, "coder")
//!         .prepare(|session, invocation| async move {
//!             Ok(invocation.workspace(Workspace::open(session.cwd())?))
//!         })
//!         .serve(std::io::stdin(), std::io::stdout())
//!         .await
//! }
//! ```
//!
//! It works on any executor, or none. With the feature `mcp`, a session also gets the tools of the
//! MCP servers that the editor names.

// Imports run down this list and never up it.
mod server;

mod connection;

mod methods;

mod turn;

mod requests;
mod transcript;

mod session;
mod tool_calls;

mod always;
mod content;
mod editor;
mod mcp;
mod refused;
mod settings;

mod pipes;
mod rpc;

pub use server::AcpServer;
pub use settings::AcpSession;
