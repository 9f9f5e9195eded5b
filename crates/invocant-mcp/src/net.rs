//! HTTP clients, with this crate's rules for TLS, proxies and redirects.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use reqwest::redirect::Policy;
use reqwest::{Client, Response, Url};
use rustls::{ClientConfig, RootCertStore};
use rustls_platform_verifier::BuilderVerifierExt;

use crate::error::{BoxError, McpError, McpErrorKind};

/// A client for the origin of `url`.
pub(crate) fn client(url: &Url) -> Result<Client, McpError> {
    build(url).map_err(|error| {
        McpError::new(McpErrorKind::Unreachable, format!("cannot set up TLS: {error}"))
    })
}

fn build(url: &Url) -> Result<Client, BoxError> {
    // Deprecated for lacking post-quantum key exchange. All our crates share this provider.
    #[allow(deprecated)]
    let ring = Arc::new(rustls::crypto::ring::default_provider());
    let tls = ClientConfig::builder_with_provider(ring).with_safe_default_protocol_versions()?;
    // Plain HTTP must work on a machine that has no certificates.
    let tls = match url.scheme() {
        "https" => tls.with_platform_verifier()?,
        _ => tls.with_root_certificates(RootCertStore::empty()),
    };
    // Another origin must not get the headers, and other redirects turn a POST into a GET.
    let origin = url.origin();
    let redirects = Policy::custom(move |attempt| {
        let keeps_body = matches!(attempt.status().as_u16(), 307 | 308);
        if keeps_body && attempt.url().origin() == origin && attempt.previous().len() <= 5 {
            attempt.follow()
        } else {
            attempt.stop()
        }
    });
    let client = Client::builder()
        .tls_backend_preconfigured(tls.with_no_client_auth())
        .redirect(redirects)
        .connect_timeout(Duration::from_secs(30));
    Ok(if is_loopback(url) { client.no_proxy() } else { client }.build()?)
}

/// The host's name or address, without the brackets of IPv6.
pub(crate) fn host(url: &Url) -> &str {
    url.host_str().unwrap_or_default().trim_matches(['[', ']'])
}

fn is_loopback(url: &Url) -> bool {
    let host = host(url);
    host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

/// The whole body, or `None` if it has more than `limit` bytes.
pub(crate) async fn body(
    mut response: Response,
    limit: usize,
) -> Result<Option<Vec<u8>>, McpError> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(|_| McpError::cut_off())? {
        if body.len() + chunk.len() > limit {
            return Ok(None);
        }
        body.extend_from_slice(&chunk);
    }
    Ok(Some(body))
}
