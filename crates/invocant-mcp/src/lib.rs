//! The tools of a Model Context Protocol server, as ordinary Invocant tools.
//!
//! ```no_run
//! use std::process::Command;
//!
//! use invocant_core::{Agent, Model};
//! use invocant_mcp::McpServer;
//!
//! # async fn example(model: impl Model) -> Result<(), Box<dyn std::error::Error>> {
//! let mut command = Command::new("npx");
//! command.args(["-y", "@modelcontextprotocol/server-everything"]);
//! let connection = McpServer::stdio(command).connect().await?;
//! let agent = Agent::builder("helper", model).toolset(connection.toolset()).build()?;
//! // The server runs for as long as `connection` is kept.
//! connection.close().await;
//! # Ok(()) }
//! ```
//!
//! It works on any executor, or none: all connections share one background thread.

mod server;

mod connection;
mod session;

mod content;
mod names;
mod tools;

mod http;
mod process;

mod background;
mod error;
mod link;

pub use connection::McpConnection;
pub use error::{McpError, McpErrorKind};
pub use server::McpServer;
