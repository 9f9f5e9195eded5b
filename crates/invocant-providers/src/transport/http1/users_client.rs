//! Sends requests with a `reqwest::Client` that the user has built.

use std::sync::LazyLock;

use bytes::Bytes;
use http::{Request, Response, Uri};
use hyper_util::client::proxy::matcher::Matcher;
use invocant_core::ModelError;

use super::connector::is_secure;
use super::network;
use super::pool::Pool;
use super::proxies::is_loopback;
use crate::SetupError;
use crate::transport::ResponseBody;

pub(super) struct UsersClient {
    client: reqwest::Client,
    /// The proxy variables, unless the client uses no proxy.
    variables: Option<Matcher>,
    /// The way to loopback. The client would follow the variables there too, and cannot be told
    /// otherwise for one request.
    direct: LazyLock<Result<Pool, SetupError>>,
}

impl UsersClient {
    pub(super) fn new(
        client: reqwest::Client,
        make_pool: fn() -> Result<Pool, SetupError>,
    ) -> Result<Self, SetupError> {
        // A client shows its policy and its proxies in no other way.
        let shown = format!("{client:?}");
        if !shown.contains("Policy(None)") {
            return Err(SetupError::new(
                "the reqwest client follows redirects, which could pass a key on to another host: \
                 build it with .redirect(reqwest::redirect::Policy::none())",
            ));
        }
        let variables = shown.contains("proxies: ").then(Matcher::from_env);
        Ok(Self { client, variables, direct: LazyLock::new(make_pool) })
    }

    pub(super) async fn send(
        &self,
        request: Request<Bytes>,
    ) -> Result<Response<ResponseBody>, ModelError> {
        let to = request.uri().clone();
        if self.would_leak(&to) {
            let pool = self.direct.as_ref().map_err(|error| ModelError::other(error.clone()))?;
            return pool.send(request).await;
        }
        let failed = |error: reqwest::Error| network::no_response(&to, error.without_url());
        let sent = self.client.execute(request.try_into().map_err(failed)?);
        Ok(Response::from(sent.await.map_err(failed)?).map(network::body))
    }

    /// A proxy cannot read what goes over TLS, and that may need the client's own certificates.
    fn would_leak(&self, to: &Uri) -> bool {
        let is_proxied = |variables: &Matcher| variables.intercept(to).is_some();
        !is_secure(to) && is_loopback(to) && self.variables.as_ref().is_some_and(is_proxied)
    }
}
