use std::collections::BTreeSet;
use std::fmt;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use invocant_core::{InvokeContext, Toolset};
use tokio::sync::watch;

use crate::auth::{Credentials, TokenFunction, TokenRequest};
use crate::background::Thread;
use crate::calls::Calls;
use crate::connection::McpConnection;
use crate::error::{BoxError, McpError, McpErrorKind};
use crate::http::Endpoint;
use crate::link::Link;
use crate::net::Network;
use crate::restarts::Restarts;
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
    name: Option<String>,
    /// The first setting that was not valid, for `connect` to report.
    fault: Option<String>,
    network: Network,
    allows_questions: bool,
    max_restarts: usize,
    headers: Vec<(String, String)>,
    credentials: Option<Arc<dyn Credentials>>,
    tenant_of: Option<TenantOf>,
    prefix: Option<String>,
    allowed: Option<BTreeSet<String>>,
    denied: BTreeSet<String>,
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

    /// A server whose `connect` fails with `why`.
    pub(crate) fn invalid(why: String) -> Self {
        Self { fault: Some(why), ..Self::http("") }
    }

    fn new(address: Address) -> Self {
        Self {
            address,
            name: None,
            fault: None,
            network: Network::default(),
            allows_questions: false,
            max_restarts: 3,
            headers: Vec::new(),
            credentials: None,
            tenant_of: None,
            prefix: None,
            allowed: None,
            denied: BTreeSet::new(),
            connect_timeout: None,
            tool_timeout: Duration::from_secs(600),
        }
    }

    /// Names the server in errors, logs and questions. Unless it has a [`prefix`](Self::prefix), its
    /// tools get one from the name: `search` of the server `wiki` becomes `wiki_search`.
    pub fn named(mut self, name: impl Into<String>) -> Self {
        self.name = Some(name.into());
        self
    }

    /// What was given to [`named`](Self::named), such as its key in an `mcp.json`.
    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    /// Trusts the certificates in `pem` as well as the system's, for an HTTP server and its sign-in.
    pub fn add_root_certificates(mut self, pem: impl AsRef<[u8]>) -> Self {
        let added = self.network.add_roots(pem.as_ref());
        self.fault = self.fault.or(added.err().map(str::to_owned));
        self
    }

    /// Sends the requests for an HTTP server and its sign-in through this proxy, also those for
    /// loopback, whatever the environment says. Its form is `http[s]://[user:password@]host[:port]`.
    pub fn proxy(mut self, url: impl AsRef<str>) -> Self {
        let set = self.network.set_proxy(url.as_ref());
        self.fault = self.fault.or(set.err().map(str::to_owned));
        self
    }

    /// Uses no proxy, whatever the environment says.
    pub fn no_proxy(mut self) -> Self {
        self.network.set_no_proxy();
        self
    }

    /// Lets the server's tools ask the user. Each question becomes a [request](invocant_core::Pending),
    /// so the application has to answer those.
    ///
    /// Its [`question`](invocant_core::Pending::question) has `server`, `message`, and either the JSON
    /// `schema` of a form or the `url` of a web page. [`Answer::result`](invocant_core::Answer::result)
    /// accepts, for a form with a JSON object of its fields. Any other answer declines.
    ///
    /// A field that the answer lacks gets the form's default. Without this setting, every question
    /// is declined.
    ///
    /// A child of a protocol version before 2026-07-28 does not say which request a question is
    /// for. So the question is cancelled if another conversation has a request open with that
    /// child, or has cancelled one in the last 10 seconds.
    pub fn allow_questions(mut self) -> Self {
        self.allows_questions = true;
        self
    }

    /// How often in ten minutes a child that has died is started again. Three times by default. If
    /// it dies once more, the connection has ended.
    ///
    /// The next request starts it. One that was under way fails, and is never sent again.
    pub fn max_restarts(mut self, restarts: usize) -> Self {
        self.max_restarts = restarts;
        self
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
        self.prefix = Some(prefix.into());
        self
    }

    /// Takes only the tools that have these names on the server, now and after any change.
    pub fn allow_tools(mut self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        self.allowed = Some(names.into_iter().map(Into::into).collect());
        self
    }

    pub(crate) fn without_tools(mut self, names: Vec<String>) -> Self {
        self.denied.extend(names);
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
        let invalid = |why: &str| {
            let server = self.name.as_ref().map(|name| format!("MCP server {name:?}: "));
            McpError::new(McpErrorKind::InvalidSetting, server.unwrap_or_default() + why)
        };
        let label = |address: String| match &self.name {
            Some(name) => format!("{name:?} ({address})"),
            None => address,
        };
        self.check().map_err(invalid)?;
        let Self { credentials, allowed, denied, .. } = self;
        let default_timeout = credentials.as_ref().and_then(|it| it.default_timeout());
        let connect_timeout =
            self.connect_timeout.or(default_timeout).unwrap_or(Duration::from_secs(60));
        let (address, secrets, thread, target) = match self.address {
            Address::Url(url) => {
                let endpoint = Endpoint::new(&url, &self.headers, self.network);
                let endpoint = Arc::new(endpoint.map_err(|error| invalid(&error.to_string()))?);
                let (origin, secrets) = (endpoint.origin(), endpoint.secrets());
                let thread = Thread::of_origin(&origin);
                (origin, secrets, thread, Target::Http(endpoint, credentials))
            }
            Address::Command(command) => {
                let program = format!("{:?}", command.get_program());
                let target = Target::Stdio(Arc::new(Mutex::new(process::prepare(*command))));
                (program, Vec::new(), Thread::start(), target)
            }
        };
        let link = Link::new(label(address), secrets, self.allows_questions);
        let thread = thread.map_err(|error| {
            let why = format!("cannot start its thread: {error}");
            link.report(&McpError::new(McpErrorKind::Unreachable, why))
        })?;
        let restarts = matches!(target, Target::Stdio(_))
            .then(|| Mutex::new(Restarts::new(target.clone(), self.max_restarts)));
        let tenants =
            |tenant_of| Tenants { tenant_of, target: target.clone(), open: Mutex::default() };
        let sessions = Arc::new(Sessions {
            tenants: self.tenant_of.map(tenants),
            own: watch::Sender::new(Arc::new(Session::start(
                target,
                link,
                connect_timeout,
                &thread,
            ))),
            restarts,
            thread: Arc::downgrade(&thread),
            connect_timeout,
            request_timeout: self.tool_timeout,
        });
        let prefix = self.prefix.or(self.name.as_deref().map(names::prefix_of)).unwrap_or_default();
        let (calls, toolset, listed) = (Calls::new(sessions.clone()), Toolset::new(), Vec::new());
        McpConnection::open(
            Tools { sessions, calls, prefix, allowed, denied, toolset, listed },
            thread,
        )
        .await
    }

    fn check(&self) -> Result<(), &str> {
        let prefix = self.prefix.as_deref().unwrap_or_default();
        let is_stdio = matches!(self.address, Address::Command(_));
        let has_key =
            self.headers.iter().any(|(name, _)| name.eq_ignore_ascii_case("authorization"));
        if let Some(fault) = &self.fault {
            Err(fault)
        } else if prefix.len() > 32 || !prefix.chars().all(names::fits) {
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
                let endpoint = Endpoint::new(url, &[], Network::default());
                debug.field("origin", &endpoint.map(|it| it.origin()).ok())
            }
        };
        debug.field("name", &self.name).field("prefix", &self.prefix).finish_non_exhaustive()
    }
}
