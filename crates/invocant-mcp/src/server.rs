use std::fmt;
use std::process::Command;
use std::time::Duration;

use crate::connection::McpConnection;
use crate::error::{McpError, McpErrorKind};
use crate::http::Endpoint;
use crate::link::Link;
use crate::session::Target;
use crate::tools::Options;
use crate::{background, names, process};

/// How to reach an MCP server, and which of its tools to take.
///
/// ```no_run
/// # async fn example(key: &str) -> Result<(), invocant_mcp::McpError> {
/// let tickets = invocant_mcp::McpServer::http("https://example.com/mcp")
///     .header("authorization", format!("Bearer {key}"))
///     .allow_tools(["search", "read"])
///     .prefix("tickets_")
///     .connect()
///     .await?;
/// # Ok(()) }
/// ```
#[must_use]
pub struct McpServer {
    address: Address,
    headers: Vec<(String, String)>,
    options: Options,
}

enum Address {
    Command(Box<Command>),
    Url(String),
}

impl McpServer {
    /// A program that speaks MCP on its standard input and output. No shell is involved.
    ///
    /// It gets the variables that are set on `command` and a few that every program needs, such as
    /// `PATH` and `HOME`, but none of this process's others, which may be keys. Its directory and
    /// its standard error are as `command` says.
    pub fn stdio(command: Command) -> Self {
        Self::new(Address::Command(Box::new(command)))
    }

    /// A server at a streamable HTTP endpoint.
    pub fn http(url: impl Into<String>) -> Self {
        Self::new(Address::Url(url.into()))
    }

    fn new(address: Address) -> Self {
        let options = Options {
            prefix: String::new(),
            allowed: None,
            connect_timeout: Duration::from_secs(60),
            tool_timeout: Duration::from_secs(600),
        };
        Self { address, headers: Vec::new(), options }
    }

    /// Sends a header with every HTTP request, in place of any other of its name. Its value stays
    /// out of `Debug` and errors, and no redirect takes it to another origin.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    /// Puts `prefix` before each tool's name, to keep two servers' tools apart. It may have up to
    /// 32 ASCII letters, digits, `_` or `-`.
    pub fn prefix(mut self, prefix: impl Into<String>) -> Self {
        self.options.prefix = prefix.into();
        self
    }

    /// Takes only the tools that have these names on the server, now and after any change.
    pub fn allow_tools(mut self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        self.options.allowed = Some(names.into_iter().map(Into::into).collect());
        self
    }

    /// Limits [`connect`](Self::connect), and each later listing of the tools. A minute by default.
    pub fn connect_timeout(mut self, timeout: Duration) -> Self {
        self.options.connect_timeout = timeout;
        self
    }

    /// Limits each tool call, so that a silent server holds no call for ever. Ten minutes by
    /// default. The [agent's limit](invocant_core::AgentBuilder::tool_timeout) applies as well.
    pub fn tool_timeout(mut self, timeout: Duration) -> Self {
        self.options.tool_timeout = timeout;
        self
    }

    /// Starts or reaches the server, and lists its tools. Dropping the future kills a child.
    ///
    /// The connection belongs to no call, even if it is made inside one.
    ///
    /// # Errors
    ///
    /// See [`McpErrorKind`]. No child is left running.
    pub async fn connect(self) -> Result<McpConnection, McpError> {
        let invalid = |why: &str| Err(McpError::new(McpErrorKind::InvalidSetting, why));
        let prefix = &self.options.prefix;
        if prefix.len() > 32 || !prefix.chars().all(names::fits) {
            return invalid("an MCP prefix must be at most 32 ASCII letters, digits, `_` or `-`");
        }
        let (label, secrets, target) = match self.address {
            Address::Url(url) => {
                let endpoint = Endpoint::new(&url, &self.headers)?;
                (endpoint.origin(), endpoint.secrets(), Target::Http(endpoint))
            }
            Address::Command(_) if !self.headers.is_empty() => {
                return invalid(
                    "a stdio MCP server takes no headers: set a variable on its Command",
                );
            }
            Address::Command(command) => {
                let label = format!("{:?}", command.get_program());
                (label, Vec::new(), Target::Stdio(Box::new(process::prepare(*command))))
            }
        };
        let thread = background::handle().map_err(|error| {
            McpError::new(
                McpErrorKind::Unreachable,
                format!("cannot start the MCP thread: {error}"),
            )
        })?;
        McpConnection::open(target, self.options, Link::new(label, secrets, thread)).await
    }
}

// Arguments, variables, headers and the rest of a URL may all hold keys.
impl fmt::Debug for McpServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut debug = f.debug_struct("McpServer");
        match &self.address {
            Address::Command(command) => debug.field("program", &command.get_program()),
            Address::Url(url) => {
                debug.field("origin", &Endpoint::new(url, &[]).map(|it| it.origin()).ok())
            }
        };
        debug.field("prefix", &self.options.prefix).finish_non_exhaustive()
    }
}
