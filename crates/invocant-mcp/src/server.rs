use std::collections::BTreeSet;
use std::fmt;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use invocant_core::{InvokeContext, Toolset};

use crate::auth::{Credentials, TokenFunction, TokenRequest};
use crate::background::Thread;
use crate::connection::McpConnection;
use crate::error::{BoxError, McpError, McpErrorKind};
use crate::http::Endpoint;
use crate::link::Link;
use crate::session::{Session, Target};
use crate::sessions::{Sessions, TenantOf, Tenants};
use crate::tools::Tools;
use crate::{names, process};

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
    credentials: Option<Arc<dyn Credentials>>,
    tenant_of: Option<TenantOf>,
    prefix: String,
    allowed: Option<BTreeSet<String>>,
    connect_timeout: Option<Duration>,
    tool_timeout: Duration,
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
        Self {
            address,
            headers: Vec::new(),
            credentials: None,
            tenant_of: None,
            prefix: String::new(),
            allowed: None,
            connect_timeout: None,
            tool_timeout: Duration::from_secs(600),
        }
    }

    /// Sends a header with every HTTP request, in place of any other of its name. Its value stays
    /// out of `Debug` and errors, and no redirect takes it to another origin.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    /// Gets the bearer token of an HTTP server from `fetch`, in place of an earlier one or of OAuth.
    ///
    /// It is called when a session opens, and again when the server answers 401. The refused request
    /// is then sent once more, and requests that are refused together share one call. It runs on
    /// the server's background thread, outside any call, and must not block. Its error's text
    /// becomes that of an [`McpError`], and no model reads it.
    ///
    /// ```no_run
    /// # async fn fresh_token() -> std::io::Result<String> { Ok(String::new()) }
    /// let server = invocant_mcp::McpServer::http("https://example.com/mcp")
    ///     .fetch_token(|_| async { Ok(fresh_token().await?) });
    /// ```
    pub fn fetch_token<F, Fut>(mut self, fetch: F) -> Self
    where
        F: Fn(TokenRequest) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<String, BoxError>> + Send + 'static,
    {
        let function = TokenFunction(Box::new(move |request| Box::pin(fetch(request))));
        self.credentials = Some(Arc::new(function));
        self
    }

    /// Gets the bearer tokens of an HTTP server by OAuth, in place of
    /// [`fetch_token`](Self::fetch_token).
    #[cfg(feature = "oauth")]
    pub fn oauth(mut self, oauth: crate::OAuth) -> Self {
        self.credentials = Some(Arc::new(oauth));
        self
    }

    /// Gives each tenant its own session with an HTTP server, its own token, and its own share of
    /// requests in flight. `tenant` names the tenant of a call, and a call with none is refused.
    ///
    /// A tenant's session opens at its first request. The tools are listed once for all tenants,
    /// through the connection's own session, whose token is asked for with no tenant.
    ///
    /// ```no_run
    /// # async fn token_of(_: Option<&str>) -> std::io::Result<String> { Ok(String::new()) }
    /// struct User(String);
    ///
    /// let server = invocant_mcp::McpServer::http("https://example.com/mcp")
    ///     .per_tenant(|context| Some(context.extension::<User>()?.0.clone()))
    ///     .fetch_token(|request| async move { Ok(token_of(request.tenant()).await?) });
    /// ```
    pub fn per_tenant(
        mut self,
        tenant: impl Fn(&InvokeContext) -> Option<String> + Send + Sync + 'static,
    ) -> Self {
        self.tenant_of = Some(Box::new(tenant));
        self
    }

    /// Puts `prefix` before each tool's name, to keep two servers' tools apart. It may have up to
    /// 32 ASCII letters, digits, `_` or `-`.
    pub fn prefix(mut self, prefix: impl Into<String>) -> Self {
        self.prefix = prefix.into();
        self
    }

    /// Takes only the tools that have these names on the server, now and after any change.
    pub fn allow_tools(mut self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        self.allowed = Some(names.into_iter().map(Into::into).collect());
        self
    }

    /// Limits [`connect`](Self::connect), and each later listing of the tools, opening of a tenant's
    /// session and wait for a token. It is a minute by default, or ten where a user signs in.
    pub fn connect_timeout(mut self, timeout: Duration) -> Self {
        self.connect_timeout = Some(timeout);
        self
    }

    /// Limits each tool call, and each request for resources or prompts, so that a silent server
    /// holds no call for ever. Ten minutes by default.
    /// The [agent's limit](invocant_core::AgentBuilder::tool_timeout) applies as well.
    pub fn tool_timeout(mut self, timeout: Duration) -> Self {
        self.tool_timeout = timeout;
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
        self.check().map_err(|why| McpError::new(McpErrorKind::InvalidSetting, why))?;
        let Self { credentials, prefix, allowed, .. } = self;
        let default_timeout = credentials.as_ref().and_then(|it| it.default_timeout());
        let connect_timeout =
            self.connect_timeout.or(default_timeout).unwrap_or(Duration::from_secs(60));
        let (link, thread, target, tenants) = match self.address {
            Address::Url(url) => {
                let endpoint = Arc::new(Endpoint::new(&url, &self.headers)?);
                let link = Link::new(endpoint.origin(), None, endpoint.secrets());
                let thread = Thread::of_origin(&link.label);
                let target = Target::Http(endpoint.clone(), credentials.clone());
                let open = Mutex::default();
                let tenants = |tenant_of| Tenants { tenant_of, endpoint, credentials, open };
                (link, thread, target, self.tenant_of.map(tenants))
            }
            Address::Command(command) => {
                let link = Link::new(format!("{:?}", command.get_program()), None, Vec::new());
                (link, Thread::start(), Target::Stdio(Box::new(process::prepare(*command))), None)
            }
        };
        let thread = thread.map_err(|error| {
            let why = format!("cannot start its thread: {error}");
            link.report(&McpError::new(McpErrorKind::Unreachable, why))
        })?;
        let sessions = Arc::new(Sessions {
            own: Arc::new(Session::start(target, link, connect_timeout, &thread)),
            tenants,
            thread: Arc::downgrade(&thread),
            connect_timeout,
            request_timeout: self.tool_timeout,
        });
        let tools = Tools { sessions, prefix, allowed, toolset: Toolset::new() };
        McpConnection::open(tools, thread).await
    }

    fn check(&self) -> Result<(), &'static str> {
        let is_stdio = matches!(self.address, Address::Command(_));
        let has_key =
            self.headers.iter().any(|(name, _)| name.eq_ignore_ascii_case("authorization"));
        if self.prefix.len() > 32 || !self.prefix.chars().all(names::fits) {
            Err("an MCP prefix must be at most 32 ASCII letters, digits, `_` or `-`")
        } else if is_stdio && (!self.headers.is_empty() || self.credentials.is_some()) {
            Err("a stdio MCP server takes no headers or tokens: set a variable on its Command")
        } else if is_stdio && self.tenant_of.is_some() {
            Err("a stdio MCP server has one session: connect one for each tenant")
        } else if has_key && self.credentials.is_some() {
            Err("an MCP server takes either an authorization header or tokens, and not both")
        } else {
            Ok(())
        }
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
        debug.field("prefix", &self.prefix).finish_non_exhaustive()
    }
}
