//! How a request reaches a server.

#[cfg(any(feature = "tokio", feature = "smol"))]
mod http1;
mod response_body;

use std::sync::Arc;

use bytes::Bytes;
use http::{Request, Response};
use invocant_core::{BoxFuture, ModelError};

#[cfg(feature = "smol")]
pub use http1::SmolTransport;
#[cfg(feature = "tokio")]
pub use http1::TokioTransport;
#[cfg(any(feature = "tokio", feature = "smol"))]
pub use http1::TransportOptions;
pub use response_body::ResponseBody;

/// Sends HTTP requests. One value serves many models and calls at once.
///
/// Write one to use another HTTP client, to sign requests or refresh a token around another
/// transport, or to answer from memory in a test:
///
/// ```
/// use bytes::Bytes;
/// use http::{Request, Response};
/// use invocant_core::{BoxFuture, ModelError};
/// use invocant_providers::{ResponseBody, Transport};
///
/// struct Canned;
///
/// impl Transport for Canned {
///     fn send(&self, _: Request<Bytes>) -> BoxFuture<'_, Result<Response<ResponseBody>, ModelError>> {
///         let body = Bytes::from(r#"{"choices":[{"message":{"content":"Hello."}}]}"#);
///         Box::pin(async { Ok(Response::new(body.into())) })
///     }
/// }
/// ```
pub trait Transport: Send + Sync + 'static {
    /// Sends `request` once, and gives the response when its headers are in, whatever its status.
    ///
    /// It runs inside the call's context. It must not follow a redirect, which would pass the key
    /// on. Dropping the future or the body must end the request at the server: that is how a call
    /// is cancelled. An error of kind `Network` is retried. To try again at once, as after renewing
    /// a token, fail [with a resend](ModelError::with_resend), so that budgets and limits see it.
    fn send(
        &self,
        request: Request<Bytes>,
    ) -> BoxFuture<'_, Result<Response<ResponseBody>, ModelError>>;
}

impl<T: Transport + ?Sized> Transport for Arc<T> {
    fn send(
        &self,
        request: Request<Bytes>,
    ) -> BoxFuture<'_, Result<Response<ResponseBody>, ModelError>> {
        (**self).send(request)
    }
}

/// In a response's extensions if its request went in plain HTTP to a proxy, which may then be the
/// one that answered. It holds the proxy's host and port.
#[derive(Clone, Debug)]
pub(crate) struct ViaProxy(pub(crate) String);

/// The note of a resend after a pooled connection was found dead. In a request's extensions, it
/// asks for a connection that is not from the pool, which may hold many more dead ones.
#[derive(Clone, Copy, Debug)]
pub(crate) struct NewConnection;
