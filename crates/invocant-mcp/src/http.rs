//! A server that is reached over streamable HTTP.

use std::collections::HashMap;
use std::error::Error;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use reqwest::header::{HeaderName, HeaderValue};
use reqwest::redirect::Policy;
use reqwest::{Client, Url};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::common::client_side_sse::ExponentialBackoff;
use rmcp::transport::streamable_http_client::{
    StreamableHttpClientTransportConfig, StreamableHttpError,
};
use rustls::{ClientConfig, RootCertStore};
use rustls_platform_verifier::BuilderVerifierExt;

use crate::error::{McpError, McpErrorKind};
use crate::link::MAX_CALLS_AT_ONCE;

pub(crate) struct Endpoint {
    url: Url,
    headers: HashMap<HeaderName, HeaderValue>,
}

impl Endpoint {
    pub(crate) fn new(url: &str, headers: &[(String, String)]) -> Result<Self, McpError> {
        let invalid = |why: &str| McpError::new(McpErrorKind::InvalidSetting, why);
        let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or_else(|| {
            invalid("an MCP server's URL must be whole, such as https://example.com/mcp")
        })?;
        let headers = headers.iter().map(|(name, value)| {
            // The name is not quoted: a mistaken one is often the whole line, with the key.
            let name = HeaderName::try_from(name)
                .map_err(|_| invalid("an MCP header's name must be one word, with no `:`"))?;
            let mut value = HeaderValue::try_from(value.trim()).map_err(|_| {
                invalid(&format!("the value of the MCP header {name} has a control character"))
            })?;
            value.set_sensitive(true);
            Ok((name, value))
        });
        Ok(Self { url, headers: headers.collect::<Result<_, _>>()? })
    }

    pub(crate) fn origin(&self) -> String {
        self.url.origin().ascii_serialization()
    }

    /// Each part that may be a key, such as the word after `Bearer`.
    pub(crate) fn secrets(&self) -> Vec<String> {
        let values = self.headers.values().map(|value| String::from_utf8_lossy(value.as_bytes()));
        let words = values.filter_map(|value| Some(value.rsplit(' ').next()?.to_owned()));
        let query = self.url.query_pairs().map(|(_, value)| value.into_owned());
        let parts = [self.url.password(), self.url.query(), Some(self.url.path())];
        words.chain(query).chain(parts.into_iter().flatten().map(str::to_owned)).collect()
    }

    pub(crate) fn transport(&self) -> Result<StreamableHttpClientTransport<Client>, McpError> {
        let client = self.client().map_err(|error| {
            McpError::new(McpErrorKind::Unreachable, format!("cannot set up TLS: {error}"))
        })?;
        // By default a broken stream is resumed for ever, and a call to a dead server never ends.
        let mut resume = ExponentialBackoff::default();
        (resume.max_times, resume.base_duration) = (Some(4), Duration::from_millis(250));
        let mut config = StreamableHttpClientTransportConfig::with_uri(self.url.as_str());
        config.retry_config = Arc::new(resume);
        config.custom_headers = self.headers.clone();
        config.max_concurrent_requests = MAX_CALLS_AT_ONCE;
        Ok(StreamableHttpClientTransport::with_client(client, config))
    }

    fn client(&self) -> Result<Client, Box<dyn Error>> {
        // Deprecated for lacking post-quantum key exchange. All our crates share this provider.
        #[allow(deprecated)]
        let ring = Arc::new(rustls::crypto::ring::default_provider());
        let tls =
            ClientConfig::builder_with_provider(ring).with_safe_default_protocol_versions()?;
        // Plain HTTP must work on a machine that has no certificates.
        let tls = match self.url.scheme() {
            "https" => tls.with_platform_verifier()?,
            _ => tls.with_root_certificates(RootCertStore::empty()),
        };
        // Another origin must not get the headers, and other redirects turn a POST into a GET.
        let origin = self.url.origin();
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
        Ok(if self.is_loopback() { client.no_proxy() } else { client }.build()?)
    }

    fn is_loopback(&self) -> bool {
        let host = self.url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
    }
}

/// The HTTP transport's error in our words, since reqwest's hold the URL. `None` if it is not one.
pub(crate) fn explain(error: &(dyn Error + 'static)) -> Option<McpError> {
    use StreamableHttpError as Http;

    Some(match error.downcast_ref::<Http<reqwest::Error>>()? {
        Http::AuthRequired(_) => of_status(401),
        Http::InsufficientScope(_) => of_status(403),
        Http::HttpStatus(error) => of_status(error.status),
        Http::Client(error) => {
            error.status().map(|status| of_status(status.as_u16())).unwrap_or_else(|| {
                let cause = std::iter::successors(error.source(), |&cause| cause.source()).last();
                let cause =
                    cause.map_or_else(|| "the request failed".to_owned(), ToString::to_string);
                McpError::new(McpErrorKind::Unreachable, format!("it cannot be reached: {cause}"))
            })
        }
        Http::ResponseBodyTooLarge { .. } => McpError::too_large(),
        Http::TransportChannelClosed => McpError::stopped(),
        Http::UnexpectedEndOfStream => McpError::cut_off(),
        // rmcp gives most 4xx statuses only as text, before a body that may quote a key.
        Http::UnexpectedServerResponse(text)
            if let Some(status) =
                text.strip_prefix("HTTP ").and_then(|it| it.get(..3)?.parse().ok()) =>
        {
            of_status(status)
        }
        error @ Http::ReservedHeaderConflict(_) => {
            McpError::new(McpErrorKind::InvalidSetting, error.to_string())
        }
        error => McpError::new(McpErrorKind::Protocol, error.to_string()),
    })
}

fn of_status(status: u16) -> McpError {
    let (kind, advice) = match status {
        401 | 403 => (McpErrorKind::Unauthorized, ": check the key in its headers"),
        300..=399 => (McpErrorKind::Protocol, ": use the URL that it redirects to"),
        404 | 405 => (McpErrorKind::Protocol, ": check that the URL is its streamable HTTP one"),
        _ => (McpErrorKind::Protocol, ""),
    };
    McpError::new(kind, format!("it answered HTTP {status}{advice}"))
}
