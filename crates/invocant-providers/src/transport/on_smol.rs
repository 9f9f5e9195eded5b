use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use http::header::PROXY_AUTHORIZATION;
use http::uri::Scheme;
use http::{Request, Response};
use http_body_util::Full;
use hyper_util::client::legacy::Client;
use hyper_util::client::proxy::matcher::Matcher;
use invocant_core::executor::{Executor, Job};
use invocant_core::{BoxFuture, ModelError};
use smol_hyper::rt::SmolTimer;

use super::connector::Connector;
use super::network::{self, MAX_IDLE_PER_HOST, POOL_IDLE_TIMEOUT};
use super::options::Proxy;
use super::{ResponseBody, Transport, TransportOptions};
use crate::SetupError;

/// HTTP/1.1 and TLS on smol's reactor, with a pool of connections that its clones share.
///
/// It starts no tokio runtime, and serves calls on any executor or on none. Each connection is a
/// task that sees no call's context.
#[derive(Clone)]
pub struct SmolTransport(Arc<Pool>);

struct Pool {
    client: Client<Connector, Full<Bytes>>,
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

    /// A transport with your own root certificates or proxy, on smol's global executor.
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
        let proxies = Arc::new(match &options.proxy {
            Proxy::FromEnvironment => Matcher::from_env(),
            Proxy::None => Matcher::builder().build(),
            Proxy::Url(url) => Matcher::builder().all(url).build(),
        });
        let client = Client::builder(Spawner(Arc::new(executor)))
            .pool_timer(SmolTimer::new())
            .pool_idle_timeout(POOL_IDLE_TIMEOUT)
            .pool_max_idle_per_host(MAX_IDLE_PER_HOST)
            .build(Connector { tls: Arc::new(options.tls()?).into(), proxies: proxies.clone() });
        Ok(Self(Arc::new(Pool { client, proxies })))
    }
}

impl Transport for SmolTransport {
    fn send(
        &self,
        mut request: Request<Bytes>,
    ) -> BoxFuture<'_, Result<Response<ResponseBody>, ModelError>> {
        let to = request.uri().clone();
        // Inside a tunnel the server would read this header, so there the connector sends it.
        if to.scheme() == Some(&Scheme::HTTP)
            && let Some(proxy) = self.0.proxies.intercept(&to)
            && let Some(password) = proxy.basic_auth()
        {
            request.headers_mut().insert(PROXY_AUTHORIZATION, password.clone());
        }
        let sent = self.0.client.request(request.map(Full::new));
        Box::pin(async move {
            Ok(sent.await.map_err(|error| network::no_response(&to, error))?.map(network::body))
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
