//! HTTP clients, with this crate's rules for TLS, proxies and redirects.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use reqwest::redirect::Policy;
use reqwest::{Client, Response, Url};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use rustls_platform_verifier::Verifier;

use crate::error::{BoxError, McpError, McpErrorKind};

/// Whom to trust and which way to go, for a server's requests and for those of its sign-in.
#[derive(Clone, Default)]
pub(crate) struct Network {
    roots: Vec<CertificateDer<'static>>,
    proxy: Proxy,
}

#[derive(Clone, Default)]
enum Proxy {
    #[default]
    FromEnvironment,
    None,
    Url(Url),
}

impl Network {
    pub(crate) fn add_roots(&mut self, pem: &[u8]) -> Result<(), &'static str> {
        let roots = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>();
        self.roots.extend(roots.ok().filter(|roots| !roots.is_empty()).ok_or(
            "the root certificates for MCP cannot be read: give the contents of a PEM file, with its \
             BEGIN CERTIFICATE lines",
        )?);
        Ok(())
    }

    pub(crate) fn set_proxy(&mut self, url: &str) -> Result<(), &'static str> {
        let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or("an MCP proxy's URL must be http[s]://[user:password@]host[:port]")?;
        self.proxy = Proxy::Url(url);
        Ok(())
    }

    pub(crate) fn set_no_proxy(&mut self) {
        self.proxy = Proxy::None;
    }

    /// A client for the origin of `url`.
    pub(crate) fn client(&self, url: &Url) -> Result<Client, McpError> {
        self.build(url).map_err(|error| {
            McpError::new(McpErrorKind::Unreachable, format!("cannot set up TLS: {error}"))
        })
    }

    fn build(&self, url: &Url) -> Result<Client, BoxError> {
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
            .tls_backend_preconfigured(self.tls(url)?)
            .redirect(redirects)
            .connect_timeout(Duration::from_secs(30));
        let client = match &self.proxy {
            Proxy::FromEnvironment if !is_loopback(url) => client,
            Proxy::FromEnvironment | Proxy::None => client.no_proxy(),
            Proxy::Url(proxy) => client.proxy(reqwest::Proxy::all(proxy.clone())?),
        };
        Ok(client.build()?)
    }

    fn tls(&self, url: &Url) -> Result<ClientConfig, rustls::Error> {
        // Deprecated for lacking post-quantum key exchange. All our crates share this provider.
        #[allow(deprecated)]
        let ring = Arc::new(rustls::crypto::ring::default_provider());
        let tls = ClientConfig::builder_with_provider(ring.clone());
        let tls = tls.with_safe_default_protocol_versions()?;
        let proxy_has_tls = matches!(&self.proxy, Proxy::Url(proxy) if proxy.scheme() == "https");
        // Plain HTTP must work on a machine that has no certificates.
        if url.scheme() != "https" && !proxy_has_tls {
            return Ok(tls.with_root_certificates(RootCertStore::empty()).with_no_client_auth());
        }
        #[cfg(not(target_os = "android"))]
        let verifier = Verifier::new_with_extra_roots(self.roots.clone(), ring)?;
        #[cfg(target_os = "android")]
        let verifier = match self.roots.is_empty() {
            true => Verifier::new(ring)?,
            false => return Err(rustls::Error::General("Android takes no further roots".into())),
        };
        Ok(tls
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier))
            .with_no_client_auth())
    }
}

/// The host's name or address, without the brackets of IPv6.
pub(crate) fn host(url: &Url) -> &str {
    url.host_str().unwrap_or_default().trim_matches(['[', ']'])
}

pub(crate) fn is_loopback(url: &Url) -> bool {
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
