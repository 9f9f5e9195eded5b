//! Sends a request over a pooled connection. If that had died unseen, as one does when a NAT forgets
//! it, the loop is asked for a resend over a new one.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::PROXY_AUTHORIZATION;
use http::uri::Scheme;
use http::{Extensions, Request, Response};
use http_body_util::Full;
use hyper_util::client::legacy::{Builder, Client, Error};
use invocant_core::ModelError;
use invocant_core::executor::now;

use super::connector::{Connector, Dial};
use super::link::Responses;
use super::network::{self, causes};
use super::options::TransportOptions;
use super::proxies::Proxies;
use crate::SetupError;
use crate::transport::{NewConnection, ResponseBody, ViaProxy};

/// A dead connection is refused within a round trip. One that breaks later had probably carried the
/// request to the server, so another try counts against `max_retries`.
const REFUSED_WITHIN: Duration = Duration::from_secs(5);

pub(super) struct Pool {
    pooled: Client<Connector, Full<Bytes>>,
    /// For a request that asks for a [`NewConnection`].
    unpooled: Client<Connector, Full<Bytes>>,
    proxies: Arc<Proxies>,
}

impl Pool {
    /// `builder` has the executor and the timer.
    pub(super) fn new(
        options: &TransportOptions,
        mut builder: Builder,
        dial: impl Dial,
    ) -> Result<Self, SetupError> {
        let (proxies, tls) = (Arc::new(options.proxies()), Arc::new(options.tls()?).into());
        let connector = Connector { dial: Arc::new(dial), tls, proxies: proxies.clone() };
        builder.pool_idle_timeout(options.pool_timeout());
        let pooled = builder.pool_max_idle_per_host(options.pool_size()).build(connector.clone());
        let unpooled = builder.pool_max_idle_per_host(0).build(connector);
        Ok(Self { pooled, unpooled, proxies })
    }

    pub(super) async fn send(
        &self,
        mut request: Request<Bytes>,
    ) -> Result<Response<ResponseBody>, ModelError> {
        let (to, via) = (request.uri().clone(), self.address_to_proxy(&mut request));
        let began = now();
        let needs_new = request.extensions().get::<NewConnection>().is_some();
        let client = if needs_new { &self.unpooled } else { &self.pooled };
        let mut response = client.request(request.map(Full::new)).await.map_err(|error| {
            match was_dead(&error, now().saturating_sub(began)) {
                true => network::no_response(&to, error).with_resend(NewConnection),
                false => network::no_response(&to, error),
            }
        })?;
        response.extensions().get::<Arc<Responses>>().inspect(|responses| responses.note_one());
        if let Some(via) = via {
            response.extensions_mut().insert(via);
        }
        Ok(response.map(network::body))
    }

    /// Adds the password of the proxy that reads this request, and names that proxy. Inside a
    /// tunnel the server would read the header, so there the connector sends it.
    fn address_to_proxy(&self, request: &mut Request<Bytes>) -> Option<ViaProxy> {
        let to = Some(request.uri()).filter(|to| to.scheme() == Some(&Scheme::HTTP))?;
        let proxy = self.proxies.intercept(to)?;
        if let Some(password) = proxy.basic_auth() {
            request.headers_mut().insert(PROXY_AUTHORIZATION, password.clone());
        }
        Some(ViaProxy(proxy.uri().authority()?.as_str().rsplit('@').next()?.to_owned()))
    }
}

fn was_dead(error: &Error, waited: Duration) -> bool {
    let mut extensions = Extensions::new();
    error.connect_info().inspect(|connection| connection.get_extras(&mut extensions));
    // The system gives up on packets that nothing acknowledges or refuses.
    let mut kinds = causes(error).filter_map(|cause| cause.downcast_ref()).map(io::Error::kind);
    let went_unanswered = kinds.any(|kind| kind == io::ErrorKind::TimedOut);
    let was_pooled = extensions.get::<Arc<Responses>>().is_some_and(|had| had.has_had_one());
    was_pooled && (waited < REFUSED_WITHIN || went_unanswered)
}
