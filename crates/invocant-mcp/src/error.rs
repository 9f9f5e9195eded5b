use std::error::Error;
use std::fmt;

use rmcp::ServiceError;
use rmcp::service::ClientInitializeError;

use crate::http;

/// Why a server could not be used. Its text names the server by its program or its origin, and not
/// by its arguments, headers, path or query. Where it quotes the server, header values are hidden.
#[derive(Clone, Debug)]
pub struct McpError {
    kind: McpErrorKind,
    message: String,
}

/// The cause of an [`McpError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum McpErrorKind {
    /// The URL, a header or the prefix is not valid.
    InvalidSetting,
    /// The program could not be started, or the host could not be reached.
    Unreachable,
    /// The server answered 401 or 403. With a JSON-RPC error as its body, that is `Protocol`.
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
                return http::explain(&*error.error).unwrap_or_else(Self::stopped);
            }
            ClientInitializeError::ConnectionClosed(_) => return Self::stopped(),
            ClientInitializeError::JsonRpcError(error) => error.message.to_string(),
            error => error.to_string(),
        };
        Self::new(McpErrorKind::Protocol, format!("the handshake failed: {why}"))
    }

    pub(crate) fn of_request(error: &ServiceError) -> Self {
        let why = match error {
            ServiceError::TransportSend(error) => {
                return http::explain(&*error.error).unwrap_or_else(Self::stopped);
            }
            ServiceError::TransportClosed => return Self::stopped(),
            ServiceError::ResponseTooLarge { .. } => return Self::too_large(),
            ServiceError::McpError(error) => format!("it answered: {}", error.message),
            error => format!("its answer could not be used: {error}"),
        };
        Self::new(McpErrorKind::Protocol, why)
    }

    pub(crate) fn stopped() -> Self {
        Self::new(McpErrorKind::Closed, "it has stopped")
    }

    /// Over HTTP, rmcp does not tell these two apart.
    pub(crate) fn cut_off() -> Self {
        let why = "it hung up before its answer, or streamed one over the limit of 16 MiB";
        Self::new(McpErrorKind::Closed, why)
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
