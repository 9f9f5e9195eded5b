//! The tools of a Model Context Protocol server, as ordinary Invocant tools.
//!
//! Many services already offer their tools through an MCP server, so you need not write them again.
//! Connect to the server and give its toolset to an agent. Hooks and middleware then apply to those
//! tools as they do to your own.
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
//! It works on any executor, or none. Each server has a background thread, on which
//! [rmcp](https://docs.rs/rmcp) speaks the protocol.
//!
//! An [`McpServer`] holds the settings, and connecting it gives an [`McpConnection`]. A connection
//! has one *session* with the server, or with [`McpServer::per_tenant`] one more for each tenant.

// Imports run down this list and never up it.
mod config;

mod server;

mod connection;

mod prompts;
mod resources;
mod tools;

mod calls;

mod content;
mod names;
mod sessions;

mod restarts;

mod session;

mod remote;

mod http;
mod stdio;

mod auth;
mod freshness;
mod wire;

mod link;
mod net;

mod background;
mod error;
mod process;
mod question;

pub use auth::TokenRequest;
#[cfg(feature = "oauth")]
pub use auth::{OAuth, SignIn};
pub use config::McpConfig;
pub use connection::McpConnection;
pub use error::{McpError, McpErrorKind};
pub use prompts::{Prompt, PromptArgument};
pub use resources::{Resource, ResourceContents};
pub use server::McpServer;
