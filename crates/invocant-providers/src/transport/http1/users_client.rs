//! Sends requests with a `reqwest::Client` that the user has configured.

use std::error::Error;
use std::sync::LazyLock;

use bytes::Bytes;
use http::{Request, Response, Uri};
use hyper_util::client::proxy::matcher::Matcher;
use invocant_core::ModelError;
use reqwest::redirect::Policy;

use super::connector::is_secure;
use super::network;
use super::pool::Pool;
use super::proxies::is_loopback;
use crate::SetupError;
use crate::transport::ResponseBody;

pub(super) struct UsersClient {
    client: reqwest::Client,
    /// The proxy variables, which the client follows unless it was told otherwise.
    variables: Matcher,
    /// The way to loopback. The client would follow the variables there too, and cannot be told
    /// otherwise for one request.
    direct: LazyLock<Result<Pool, SetupError>>,
}

impl UsersClient {
    pub(super) fn new(
        builder: reqwest::ClientBuilder,
        make_pool: fn() -> Result<Pool, SetupError>,
    ) -> Result<Self, SetupError> {
        // reqwest would pass a header such as `x-api-key` on to whichever host a redirect names.
        let client = builder.redirect(Policy::none()).build().map_err(|error| {
            let cause = error.source().map_or_else(|| error.to_string(), ToString::to_string);
            SetupError::new(format!(
                "the reqwest client cannot be built, so check its settings: {cause}"
            ))
        })?;
        Ok(Self { client, variables: Matcher::from_env(), direct: LazyLock::new(make_pool) })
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
        !is_secure(to) && is_loopback(to) && self.variables.intercept(to).is_some()
    }
}
