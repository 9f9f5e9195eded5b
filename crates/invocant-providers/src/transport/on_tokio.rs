use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use http::{Request, Response};
use hyper_util::client::proxy::matcher::Matcher;
use invocant_core::{BoxFuture, ModelError, ModelErrorKind};

use super::network::{self, CONNECT_TIMEOUT, KEEPALIVE};
use super::options::Proxy;
use super::reuse::{Connection, Reuse};
use super::{ResponseBody, Transport, TransportOptions};
use crate::SetupError;

/// HTTP/1.1 and TLS on tokio, with a pool of connections that its clones share.
///
/// It can be made anywhere, but calls must run inside a tokio runtime that has its I/O and time
/// drivers, as `#[tokio::main]` does. Outside a runtime a request fails and says so.
#[derive(Clone)]
pub struct TokioTransport(Arc<Pool>);

struct Pool {
    pooled: reqwest::Client,
    unpooled: reqwest::Client,
    reuse: Reuse,
    /// Not known for a user's own client.
    proxies: Option<Matcher>,
}

impl TokioTransport {
    /// A transport with the default [`TransportOptions`].
    ///
    /// # Errors
    ///
    /// If the system has no root certificates. They are read here, so make one and clone it.
    pub fn new() -> Result<Self, SetupError> {
        Self::with_options(&TransportOptions::new())
    }

    /// A transport with your own root certificates, proxy or pool size.
    ///
    /// # Errors
    ///
    /// If there is no root certificate, or one of yours is not valid.
    pub fn with_options(options: &TransportOptions) -> Result<Self, SetupError> {
        let failed = |error: reqwest::Error| {
            SetupError::new(format!("the HTTP client cannot be set up: {}", error.without_url()))
        };
        let tls = options.tls()?;
        let client = |pool_size| {
            let builder = reqwest::Client::builder()
                .tls_backend_preconfigured(tls.clone())
                .redirect(reqwest::redirect::Policy::none())
                .connect_timeout(CONNECT_TIMEOUT)
                .tcp_keepalive(KEEPALIVE)
                .pool_idle_timeout(options.pool_timeout())
                .pool_max_idle_per_host(pool_size);
            let builder = match &options.proxy {
                Proxy::FromEnvironment => builder,
                Proxy::None => builder.no_proxy(),
                Proxy::Url(url) => builder.proxy(reqwest::Proxy::all(url).map_err(failed)?),
            };
            builder.build().map_err(failed)
        };
        let (pooled, unpooled) = (client(options.pool_size())?, client(0)?);
        let proxies = Some(options.proxies());
        Ok(Self(Arc::new(Pool { pooled, unpooled, reuse: Reuse::default(), proxies })))
    }

    /// A transport that shares your client's pool and settings. A request that meets a dead
    /// connection is sent once more through that pool, where it may meet another.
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
        let (pooled, unpooled) = (client.clone(), client);
        Ok(Self(Arc::new(Pool { pooled, unpooled, reuse: Reuse::default(), proxies: None })))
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
            let proxies = self.0.proxies.as_ref();
            let proxy = proxies.and_then(|proxies| network::reading_proxy(proxies, &to));
            let via = proxy.as_ref().map(network::via);
            let sent = self.0.reuse.send(request, |connection, request| async move {
                let client = match connection {
                    Connection::Pooled => &self.0.pooled,
                    Connection::New => &self.0.unpooled,
                };
                client.execute(request.try_into()?).await.map(Response::from)
            });
            let failed = |error: reqwest::Error| network::no_response(&to, error.without_url());
            Ok(network::response(sent.await.map_err(failed)?, via))
        })
    }
}

impl fmt::Debug for TokioTransport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TokioTransport").finish_non_exhaustive()
    }
}
