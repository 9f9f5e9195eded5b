//! A server that is reached over streamable HTTP.

mod client;
mod events;

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use reqwest::Url;
use reqwest::header::{HeaderName, HeaderValue};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::common::client_side_sse::ExponentialBackoff;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;

use crate::auth::Bearer;
use crate::error::{McpError, McpErrorKind};
use crate::link::{Link, MAX_REQUESTS_AT_ONCE};
use crate::net::Network;
use client::Client;

/// The headers that the protocol sets.
const RESERVED: [&str; 3] = ["accept", "last-event-id", "mcp-session-id"];

pub(crate) struct Endpoint {
    pub(crate) url: Url,
    pub(crate) network: Network,
    headers: HashMap<HeaderName, HeaderValue>,
    /// One pool of sockets serves all sessions. It is made on first use, off the caller's thread,
    /// since that reads the system's certificates.
    pool: OnceLock<Result<reqwest::Client, McpError>>,
}

impl Endpoint {
    pub(crate) fn new(
        url: &str,
        headers: &[(String, String)],
        network: Network,
    ) -> Result<Self, McpError> {
        let invalid = |why: &str| McpError::new(McpErrorKind::InvalidSetting, why);
        let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or_else(|| {
            invalid("an MCP server's URL must be whole, such as https://example.com/mcp")
        })?;
        let headers = headers.iter().map(|(name, value)| {
            // The name is not quoted: a mistaken one is often the whole line, with the key.
            let name = HeaderName::try_from(name)
                .map_err(|_| invalid("an MCP header's name must be one word, with no `:`"))?;
            if RESERVED.contains(&name.as_str()) {
                return Err(invalid(&format!("the MCP header {name} is set by the protocol")));
            }
            let mut value = HeaderValue::try_from(value.trim()).map_err(|_| {
                invalid(&format!("the value of the MCP header {name} has a control character"))
            })?;
            value.set_sensitive(true);
            Ok((name, value))
        });
        Ok(Self {
            url,
            network,
            headers: headers.collect::<Result<_, _>>()?,
            pool: OnceLock::new(),
        })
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

    pub(crate) fn transport(
        &self,
        link: Arc<Link>,
        bearer: Option<Arc<Bearer>>,
    ) -> Result<StreamableHttpClientTransport<Client>, McpError> {
        let pool = self.pool.get_or_init(|| self.network.client(&self.url)).clone()?;
        // By default a broken stream is resumed for ever, and a call to a dead server never ends.
        let mut resume = ExponentialBackoff::default();
        (resume.max_times, resume.base_duration) = (Some(4), Duration::from_millis(250));
        let mut config = StreamableHttpClientTransportConfig::with_uri(self.url.as_str());
        config.retry_config = Arc::new(resume);
        config.custom_headers = self.headers.clone();
        config.max_concurrent_requests = MAX_REQUESTS_AT_ONCE;
        Ok(StreamableHttpClientTransport::with_client(Client { pool, link, bearer }, config))
    }
}
