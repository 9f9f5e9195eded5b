use std::fmt;

use bytes::Bytes;
use http::{Request, Response};
use invocant_core::{BoxFuture, ModelError, ModelErrorKind};

use super::network::{self, CONNECT_TIMEOUT, MAX_IDLE_PER_HOST, POOL_IDLE_TIMEOUT};
use super::options::Proxy;
use super::{ResponseBody, Transport, TransportOptions};
use crate::SetupError;

/// HTTP/1.1 and TLS on tokio, with a pool of connections that its clones share.
///
/// It can be made anywhere, but calls must run inside a tokio runtime that has its I/O and time
/// drivers, as `#[tokio::main]` does. Outside a runtime a request fails and says so.
#[derive(Clone)]
pub struct TokioTransport(reqwest::Client);

impl TokioTransport {
    /// A transport with the default [`TransportOptions`].
    ///
    /// # Errors
    ///
    /// If the system has no root certificates. They are read here, so make one and clone it.
    pub fn new() -> Result<Self, SetupError> {
        Self::with_options(&TransportOptions::new())
    }

    /// A transport with your own root certificates or proxy.
    ///
    /// # Errors
    ///
    /// If there is no root certificate, or one of yours is not valid.
    pub fn with_options(options: &TransportOptions) -> Result<Self, SetupError> {
        let failed = |error: reqwest::Error| {
            SetupError::new(format!("the HTTP client cannot be set up: {}", error.without_url()))
        };
        let builder = reqwest::Client::builder()
            .tls_backend_preconfigured(options.tls()?)
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .pool_idle_timeout(POOL_IDLE_TIMEOUT)
            .pool_max_idle_per_host(MAX_IDLE_PER_HOST);
        let builder = match &options.proxy {
            Proxy::FromEnvironment => builder,
            Proxy::None => builder.no_proxy(),
            Proxy::Url(url) => builder.proxy(reqwest::Proxy::all(url).map_err(failed)?),
        };
        builder.build().map(Self).map_err(failed)
    }

    /// A transport that shares your client's pool and settings.
    ///
    /// # Errors
    ///
    /// Unless the client was built with `.redirect(reqwest::redirect::Policy::none())`. One that
    /// follows redirects passes headers such as `x-api-key` on to whichever host they name, and
    /// a single request cannot opt out of that.
    #[cfg(feature = "reqwest-0-13")]
    pub fn from_client(client: reqwest::Client) -> Result<Self, SetupError> {
        // A client shows its policy in no other way.
        if !format!("{client:?}").contains("Policy(None)") {
            return Err(SetupError::new(
                "the reqwest client follows redirects, which could pass a key on to another host: \
                 build it with .redirect(reqwest::redirect::Policy::none())",
            ));
        }
        Ok(Self(client))
    }
}

impl Transport for TokioTransport {
    fn send(
        &self,
        request: Request<Bytes>,
    ) -> BoxFuture<'_, Result<Response<ResponseBody>, ModelError>> {
        Box::pin(async move {
            if tokio::runtime::Handle::try_current().is_err() {
                return Err(ModelError::new(
                    ModelErrorKind::Other,
                    "TokioTransport was used outside a tokio runtime: run the call on tokio, or \
                     use SmolTransport, which works anywhere",
                ));
            }
            let to = request.uri().clone();
            let failed = |error: reqwest::Error| network::no_response(&to, error.without_url());
            let sent = self.0.execute(request.try_into().map_err(failed)?);
            Ok(Response::from(sent.await.map_err(failed)?).map(network::body))
        })
    }
}

impl fmt::Debug for TokioTransport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TokioTransport").finish_non_exhaustive()
    }
}
