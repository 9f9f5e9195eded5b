//! The MCP servers that the editor names for a session.

use std::path::Path;

use futures_util::future::join_all;
use invocant_core::Invocation;
use serde_json::Value;

use client::Connection;

const MAX_SERVERS: usize = 64;

#[derive(Default)]
pub(crate) struct Servers {
    connections: Vec<Connection>,
    /// Why some are left out, until the user has been told.
    pub(crate) problems: Vec<String>,
}

/// A server that fails is left out, since the session is of use without it.
pub(crate) async fn connect(mut listed: Vec<Value>, cwd: &Path, can_ask: bool) -> Servers {
    let mut servers = Servers::default();
    if listed.len() > MAX_SERVERS {
        listed.truncate(MAX_SERVERS);
        servers.problems.push(format!("Only the first {MAX_SERVERS} MCP servers are used"));
    }
    for connected in join_all(listed.iter().map(|it| client::connect(it, cwd, can_ask))).await {
        match connected {
            Ok(connection) => servers.connections.push(connection),
            Err(why) => {
                tracing::warn!("{why}");
                servers.problems.push(why);
            }
        }
    }
    servers
}

impl Servers {
    pub(crate) fn add_tools(&self, invocation: Invocation) -> Invocation {
        self.connections.iter().map(Connection::toolset).fold(invocation, Invocation::toolset)
    }

    pub(crate) async fn close(&mut self) {
        join_all(self.connections.drain(..).map(Connection::close)).await;
    }
}

fn name(server: &Value) -> &str {
    server["name"].as_str().unwrap_or("mcp")
}

#[cfg(feature = "mcp")]
mod client {
    use std::path::Path;
    use std::process::Command;

    pub(super) use invocant_mcp::McpConnection as Connection;
    use invocant_mcp::McpServer;
    use serde_json::Value;

    pub(super) async fn connect(
        listed: &Value,
        cwd: &Path,
        can_ask: bool,
    ) -> Result<Connection, String> {
        let name = super::name(listed);
        let items = |key: &str| listed[key].as_array().into_iter().flatten();
        let pairs = |key| items(key).filter_map(|it| it["name"].as_str().zip(it["value"].as_str()));
        let server =
            match (listed["type"].as_str(), listed["command"].as_str(), listed["url"].as_str()) {
                (None | Some("stdio"), Some(program), _) => {
                    let mut command = Command::new(program);
                    command
                        .args(items("args").filter_map(Value::as_str))
                        .envs(pairs("env"))
                        .current_dir(cwd);
                    McpServer::stdio(command)
                }
                (Some("http"), _, Some(url)) => pairs("headers")
                    .fold(McpServer::http(url), |server, (name, value)| server.header(name, value)),
                _ => {
                    return Err(format!(
                        "MCP server {name:?}: it needs a command, or the type \"http\" and a URL"
                    ));
                }
            };
        let server = if can_ask { server.allow_questions() } else { server };
        server.named(name).connect().await.map_err(|error| error.to_string())
    }
}

#[cfg(not(feature = "mcp"))]
mod client {
    use std::path::Path;

    use invocant_core::Toolset;
    use serde_json::Value;

    pub(super) enum Connection {}

    impl Connection {
        pub(super) fn toolset(&self) -> Toolset {
            match *self {}
        }

        pub(super) async fn close(self) {}
    }

    pub(super) async fn connect(listed: &Value, _: &Path, _: bool) -> Result<Connection, String> {
        Err(format!(
            "MCP server {:?}: this agent was built without the feature `mcp`",
            super::name(listed)
        ))
    }
}
