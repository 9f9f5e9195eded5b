use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use http::Uri;
use hyper_util::client::proxy::matcher::Matcher;
use rustls::ClientConfig;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls_platform_verifier::Verifier;

use super::proxies::Proxies;
use crate::SetupError;

const IDLE_CONNECTIONS: usize = 1024;
const IDLE_TIMEOUT: Duration = Duration::from_secs(90);

/// What a transport trusts, which proxy it goes through, and which connections it keeps.
///
/// By default it trusts the system's root certificates, and follows `HTTPS_PROXY`, `HTTP_PROXY`,
/// `ALL_PROXY` and `NO_PROXY`, in upper or lower case, as they are when it is made. A server on
/// loopback is reached directly, whatever they say.
///
/// A new connection has 30 seconds to open, and keep-alives go out after 15 quiet seconds. A
/// request whose pooled connection breaks within 5 seconds, with no response, is resent on a new
/// one.
#[derive(Clone, Default)]
pub struct TransportOptions {
    roots: Vec<CertificateDer<'static>>,
    proxy: Proxy,
    max_idle_connections: Option<usize>,
    idle_connection_timeout: Option<Duration>,
}

#[derive(Clone, Default)]
enum Proxy {
    #[default]
    FromEnvironment,
    None,
    Url(String),
}

impl TransportOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Trusts the certificates in `pem` as well as the system's.
    ///
    /// # Errors
    ///
    /// If `pem` holds no certificate, or a damaged one.
    pub fn add_root_certificates(mut self, pem: impl AsRef<[u8]>) -> Result<Self, SetupError> {
        match CertificateDer::pem_slice_iter(pem.as_ref()).collect::<Result<Vec<_>, _>>() {
            Ok(roots) if !roots.is_empty() => self.roots.extend(roots),
            _ => {
                return Err(SetupError::new(
                    "the root certificates cannot be read: give the contents of a PEM file, with \
                     its BEGIN CERTIFICATE lines",
                ));
            }
        }
        Ok(self)
    }

    /// Sends every request through this proxy, also one for loopback, whatever the environment says.
    ///
    /// # Errors
    ///
    /// Unless `url` has the form `http[s]://[user:password@]host[:port]`.
    pub fn proxy(mut self, url: impl AsRef<str>) -> Result<Self, SetupError> {
        let url = url.as_ref();
        if !url.parse().is_ok_and(|url: Uri| matches!(url.scheme_str(), Some("http" | "https"))) {
            return Err(SetupError::new(
                "the proxy cannot be used: its URL must be http[s]://[user:password@]host[:port]",
            ));
        }
        self.proxy = Proxy::Url(url.to_owned());
        Ok(self)
    }

    /// Uses no proxy, whatever the environment says.
    #[must_use]
    pub fn no_proxy(mut self) -> Self {
        self.proxy = Proxy::None;
        self
    }

    /// Keeps at most this many unused connections to each host. The default is 1,024, or a quarter
    /// of the files that the process may open if that is less. With 0 none is used twice.
    ///
    /// Each request under way has a connection as well. To limit those, use a
    /// `ConcurrencyLimit`.
    #[must_use]
    pub fn max_idle_connections(mut self, for_each_host: usize) -> Self {
        self.max_idle_connections = Some(for_each_host);
        self
    }

    /// Closes a connection that has been unused for this long. The default is 90 seconds.
    #[must_use]
    pub fn idle_connection_timeout(mut self, timeout: Duration) -> Self {
        self.idle_connection_timeout = Some(timeout);
        self
    }

    pub(super) fn pool_size(&self) -> usize {
        #[cfg(unix)]
        let files = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
        #[cfg(not(unix))]
        let files = None::<u64>;
        let share = files.and_then(|files| usize::try_from(files / 4).ok()).unwrap_or(usize::MAX);
        self.max_idle_connections.unwrap_or(share.min(IDLE_CONNECTIONS))
    }

    pub(super) fn pool_timeout(&self) -> Duration {
        // A timer panics on a time that it cannot hold.
        const YEAR: Duration = Duration::from_secs(365 * 24 * 60 * 60);
        self.idle_connection_timeout.unwrap_or(IDLE_TIMEOUT).min(YEAR)
    }

    pub(super) fn proxies(&self) -> Proxies {
        match &self.proxy {
            Proxy::FromEnvironment => Proxies::ExceptForLoopback(Matcher::from_env()),
            Proxy::None => Proxies::Exactly(Matcher::builder().build()),
            Proxy::Url(url) => Proxies::Exactly(Matcher::builder().all(url).build()),
        }
    }

    /// Names its own crypto provider, so that the process's default is neither needed nor set.
    pub(super) fn tls(&self) -> Result<ClientConfig, SetupError> {
        let failed = |error| {
            SetupError::new(format!(
                "TLS cannot be set up: {error}. Install the system's CA certificates, or give \
                 valid ones to TransportOptions::add_root_certificates"
            ))
        };
        #[allow(deprecated, reason = "aws-lc, which has post-quantum keys, is a heavy C build")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        #[cfg(not(target_os = "android"))]
        let verifier = Verifier::new_with_extra_roots(self.roots.clone(), provider.clone());
        #[cfg(target_os = "android")]
        let verifier = match self.roots.is_empty() {
            true => Verifier::new(provider.clone()),
            false => Err(rustls::Error::General("Android takes no further roots".into())),
        };
        let mut config = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(failed)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier.map_err(failed)?))
            .with_no_client_auth();
        config.alpn_protocols = vec![b"http/1.1".to_vec()];
        Ok(config)
    }
}

impl fmt::Debug for TransportOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TransportOptions").field("roots", &self.roots.len()).finish_non_exhaustive()
    }
}
