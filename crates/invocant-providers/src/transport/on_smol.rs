use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use http::header::PROXY_AUTHORIZATION;
use http::{Request, Response};
use http_body_util::Full;
use hyper_util::client::legacy::Client;
use hyper_util::client::proxy::matcher::Matcher;
use invocant_core::executor::{Executor, Job};
use invocant_core::{BoxFuture, ModelError};
use smol_hyper::rt::SmolTimer;

use super::connector::Connector;
use super::network;
use super::reuse::{Connection, Reuse};
use super::{ResponseBody, Transport, TransportOptions};
use crate::SetupError;

/// HTTP/1.1 and TLS on smol's reactor, with a pool of connections that its clones share.
///
/// It starts no tokio runtime, and serves calls on any executor or on none. Each connection is a
/// task that sees no call's context.
#[derive(Clone)]
pub struct SmolTransport(Arc<Pool>);

struct Pool {
    pooled: Client<Connector, Full<Bytes>>,
    unpooled: Client<Connector, Full<Bytes>>,
    reuse: Reuse,
    proxies: Arc<Matcher>,
}

impl SmolTransport {
    /// A transport with the default [`TransportOptions`], on smol's global executor.
    ///
    /// # Errors
    ///
    /// If the system has no root certificates. They are read here, so make one and clone it.
    pub fn new() -> Result<Self, SetupError> {
        Self::with_options(&TransportOptions::new())
    }

    /// A transport with your own root certificates, proxy or pool size, on smol's global executor.
    ///
    /// # Errors
    ///
    /// If there is no root certificate, or one of yours is not valid.
    pub fn with_options(options: &TransportOptions) -> Result<Self, SetupError> {
        Self::with_executor(options, Global)
    }

    /// A transport whose connections run on `executor`. Giving it the one that runs the calls saves
    /// a switch of threads for each piece of a reply.
    ///
    /// # Errors
    ///
    /// As for [`with_options`](Self::with_options).
    pub fn with_executor(
        options: &TransportOptions,
        executor: impl Executor,
    ) -> Result<Self, SetupError> {
        let proxies = Arc::new(options.proxies());
        let connector =
            Connector { tls: Arc::new(options.tls()?).into(), proxies: proxies.clone() };
        let mut builder = Client::builder(Spawner(Arc::new(executor)));
        builder.pool_timer(SmolTimer::new()).pool_idle_timeout(options.pool_timeout());
        let pooled = builder.pool_max_idle_per_host(options.pool_size()).build(connector.clone());
        let unpooled = builder.pool_max_idle_per_host(0).build(connector);
        Ok(Self(Arc::new(Pool { pooled, unpooled, reuse: Reuse::default(), proxies })))
    }
}

impl Transport for SmolTransport {
    fn send(
        &self,
        mut request: Request<Bytes>,
    ) -> BoxFuture<'_, Result<Response<ResponseBody>, ModelError>> {
        let to = request.uri().clone();
        let proxy = network::reading_proxy(&self.0.proxies, &to);
        // Inside a tunnel the server would read this header, so there the connector sends it.
        if let Some(password) = proxy.as_ref().and_then(|proxy| proxy.basic_auth()) {
            request.headers_mut().insert(PROXY_AUTHORIZATION, password.clone());
        }
        let via = proxy.as_ref().map(network::via);
        Box::pin(async move {
            let sent = self.0.reuse.send(request, |connection, request| match connection {
                Connection::Pooled => self.0.pooled.request(request.map(Full::new)),
                Connection::New => self.0.unpooled.request(request.map(Full::new)),
            });
            let response = sent.await.map_err(|error| network::no_response(&to, error))?;
            Ok(network::response(response, via))
        })
    }
}

impl fmt::Debug for SmolTransport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SmolTransport").finish_non_exhaustive()
    }
}

struct Global;

impl Executor for Global {
    fn spawn(&self, job: Job) {
        smol::spawn(job).detach();
    }
}

#[derive(Clone)]
struct Spawner(Arc<dyn Executor>);

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for Spawner {
    fn execute(&self, future: F) {
        self.0.spawn(Job::new(future));
    }
}
