//! The requests of an OAuth flow, whose addresses the MCP server chooses.
//!
//! rmcp's own client for them needs a TLS provider to be installed for the whole process, which a
//! library must not do.

use std::net::IpAddr;
use std::sync::Mutex;
use std::time::Duration;

use reqwest::{Request, Url};
use rmcp::transport::auth::{OAuthHttpClient, OAuthHttpClientFuture, OAuthHttpRequest};
use serde::{Deserialize, Serialize};
use tokio::net::lookup_host;

use crate::error::{BoxError, McpError};
use crate::link::lock;
use crate::net::{self, Network};

const MAX_BODY_BYTES: usize = 1 << 20;
const TIMEOUT: Duration = Duration::from_secs(30);

/// How near to this machine an address is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Zone {
    Public,
    Private,
    Loopback,
    /// Where a cloud serves a machine its own credentials.
    LinkLocal,
}

impl Zone {
    fn of(address: IpAddr) -> Self {
        match address.to_canonical() {
            address if address.is_loopback() || address.is_unspecified() => Self::Loopback,
            IpAddr::V4(address) if address.is_link_local() => Self::LinkLocal,
            IpAddr::V6(address) if address.is_unicast_link_local() => Self::LinkLocal,
            IpAddr::V4(address) => match address.octets() {
                [100, 64..=127, ..] => Self::Private,
                _ if address.is_private() => Self::Private,
                _ => Self::Public,
            },
            IpAddr::V6(address) if address.is_unique_local() => Self::Private,
            IpAddr::V6(_) => Self::Public,
        }
    }

    /// The zones of a host's addresses. There are none where only a proxy can resolve its name.
    async fn of_host(url: &Url) -> impl Iterator<Item = Self> {
        let addresses = lookup_host((net::host(url).to_owned(), 0)).await;
        addresses.into_iter().flatten().map(|address| Self::of(address.ip()))
    }

    /// A server may not send us nearer to this machine than it is itself. Only a local one may use
    /// plain HTTP. So the certificate stops a name that resolves differently after this check.
    fn may_name(self, target: Self, scheme: &str) -> bool {
        target <= self && (scheme == "https" || (scheme == "http" && target != Self::Public))
    }
}

/// What an authorization server answers to a registration, if it gives the client a secret.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Registration {
    pub(super) client_id: String,
    pub(super) client_secret: String,
}

pub(super) struct Client {
    server: Zone,
    network: Network,
    /// rmcp keeps the secret to itself, so it is noted here as it passes.
    registration: Mutex<Option<Registration>>,
}

impl Client {
    pub(super) async fn new(server: &Url, network: Network) -> Self {
        let server = Zone::of_host(server).await.min().unwrap_or(Zone::Public);
        Self { server, network, registration: Mutex::default() }
    }

    pub(super) fn registration(&self) -> Option<Registration> {
        lock(&self.registration).clone().filter(|it| !it.client_secret.is_empty())
    }

    pub(super) async fn check(&self, url: &Url) -> Result<(), BoxError> {
        let target = Zone::of_host(url).await.max().unwrap_or(Zone::Public);
        if self.server.may_name(target, url.scheme()) {
            return Ok(());
        }
        let (scheme, host) = (url.scheme(), net::host(url));
        Err(format!("it names {scheme}://{host}, which is not https or is more private than it")
            .into())
    }
}

impl OAuthHttpClient for Client {
    fn execute(&self, request: OAuthHttpRequest) -> OAuthHttpClientFuture<'_> {
        Box::pin(async move {
            let mut request = Request::try_from(request.request)?;
            self.check(request.url()).await?;
            *request.timeout_mut() = Some(TIMEOUT);
            let response = self.network.client(request.url())?.execute(request).await;
            let response = response.map_err(McpError::unreachable)?;
            let mut answer = http::Response::new(Vec::new());
            *answer.status_mut() = response.status();
            *answer.headers_mut() = response.headers().clone();
            let body = net::body(response, MAX_BODY_BYTES).await?;
            *answer.body_mut() = body.ok_or("its answer is over the limit of 1 MiB")?;
            if let Ok(registration) = serde_json::from_slice(answer.body()) {
                *lock(&self.registration) = Some(registration);
            }
            Ok(answer)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::Zone;

    #[test]
    fn a_server_names_no_address_more_private_than_its_own() {
        let zone = |address: &str| Zone::of(address.parse().unwrap());
        for (server, target, scheme, allowed) in [
            ("203.0.113.1", "198.51.100.1", "https", true),
            ("203.0.113.1", "198.51.100.1", "http", false),
            ("203.0.113.1", "10.0.0.1", "https", false),
            ("203.0.113.1", "100.64.0.1", "https", false),
            ("203.0.113.1", "fd00::1", "https", false),
            ("203.0.113.1", "::ffff:127.0.0.1", "https", false),
            ("10.0.0.1", "10.0.0.2", "http", true),
            ("10.0.0.1", "0.0.0.0", "http", false),
            ("127.0.0.1", "::1", "http", true),
            ("127.0.0.1", "198.51.100.1", "https", true),
            ("127.0.0.1", "fe80::1", "http", false),
            ("127.0.0.1", "127.0.0.1", "file", false),
        ] {
            assert_eq!(zone(server).may_name(zone(target), scheme), allowed, "{server} {target}");
        }
    }
}
