use std::error::Error;
use std::fmt;

use rmcp::service::ClientInitializeError;
use rmcp::transport::DynamicTransportError;
use rmcp::transport::streamable_http_client::StreamableHttpError;

pub(crate) type BoxError = Box<dyn Error + Send + Sync>;

/// Why a server could not be used. Its text names the server by its name, program or origin, and not
/// by its arguments, headers, path or query. Where it quotes the server, keys and tokens are hidden.
#[derive(Clone, Debug)]
pub struct McpError {
    kind: McpErrorKind,
    message: String,
}

/// The cause of an [`McpError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum McpErrorKind {
    /// A setting or an `mcp.json` is not valid, or settings do not go together.
    InvalidSetting,
    /// The program could not be started, or the host could not be reached.
    Unreachable,
    /// The server answered 401 or 403, no token could be had, the call has no tenant, or the user
    /// has to visit a page first, whose URL is in the text.
    Unauthorized,
    /// The server did not answer in time.
    Timeout,
    /// The server exited or hung up, or the connection was closed.
    Closed,
    /// The server refused a request, answered with what is not MCP, or passed a limit.
    Protocol,
}

impl McpError {
    pub(crate) fn new(kind: McpErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    /// The cause.
    pub fn kind(&self) -> McpErrorKind {
        self.kind
    }

    pub(crate) fn of_handshake(error: &ClientInitializeError) -> Self {
        let why = match error {
            ClientInitializeError::TransportError { error, .. } => {
                return Self::of_transport(error);
            }
            ClientInitializeError::ConnectionClosed(_) => return Self::stopped(),
            ClientInitializeError::JsonRpcError(error) => error.message.to_string(),
            error => error.to_string(),
        };
        Self::new(McpErrorKind::Protocol, format!("the handshake failed: {why}"))
    }

    /// Finds our own HTTP client's error inside rmcp's. Any other is a child's broken pipe.
    pub(crate) fn of_transport(error: &DynamicTransportError) -> Self {
        match error.error.downcast_ref::<StreamableHttpError<Self>>() {
            Some(StreamableHttpError::Client(error)) => error.clone(),
            Some(StreamableHttpError::UnexpectedEndOfStream) => Self::cut_off(),
            Some(StreamableHttpError::TransportChannelClosed) | None => Self::stopped(),
            Some(error) => Self::new(McpErrorKind::Protocol, error.to_string()),
        }
    }

    /// Gives the innermost cause alone, since reqwest's own text holds the URL.
    pub(crate) fn unreachable(error: reqwest::Error) -> Self {
        let cause = std::iter::successors(error.source(), |&cause| cause.source()).last();
        let cause = cause.map_or_else(|| "the request failed".to_owned(), ToString::to_string);
        let advice = match cause.contains("UnknownIssuer") {
            true => ". If you trust its issuer, add that with McpServer::add_root_certificates",
            false => "",
        };
        Self::new(McpErrorKind::Unreachable, format!("it cannot be reached: {cause}{advice}"))
    }

    pub(crate) fn stopped() -> Self {
        Self::new(McpErrorKind::Closed, "it has stopped")
    }

    pub(crate) fn cut_off() -> Self {
        Self::new(McpErrorKind::Closed, "it hung up before its answer")
    }

    pub(crate) fn unusable(why: impl fmt::Display) -> Self {
        Self::new(McpErrorKind::Protocol, format!("its answer could not be used: {why}"))
    }

    pub(crate) fn too_large() -> Self {
        Self::new(McpErrorKind::Protocol, "its answer is over the limit of 16 MiB")
    }
}

impl fmt::Display for McpError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl Error for McpError {}
