//! What all models share: their settings, and the exchange with a server.

mod address;
mod clock;
mod exchange;
mod head;
mod key;
mod protocol;
mod protocol_model;
mod reader;
mod retreat;

use std::sync::Arc;
use std::time::Duration;

use http::header::{AUTHORIZATION, CONTENT_TYPE, USER_AGENT};
use http::{HeaderMap, HeaderName, HeaderValue, Uri};

pub(crate) use address::escape;
#[cfg(any(feature = "aws-credentials", feature = "google-credentials"))]
pub(crate) use key::lookup_error;
pub(crate) use key::{Key, Signer, credential_error, variable};
pub(crate) use protocol::Protocol;
pub use protocol_model::{HttpModel, ProtocolModel};

use crate::dialect::Dialect;
use crate::prompt::Target;
use crate::reply::Limits;
use crate::reply::memo::Origin;
use crate::{SetupError, Transport};
use address::Address;

type Correction = dyn Fn(Dialect) -> Dialect + Send + Sync;

/// The settings of a model, and what follows from them.
#[derive(Clone)]
pub(crate) struct Endpoint {
    protocol: &'static Protocol,
    transport: Arc<dyn Transport>,
    pub(crate) target: Target,
    corrections: Vec<Arc<Correction>>,
    address: Address,
    uri: Result<Uri, SetupError>,
    headers: HeaderMap,
    pub(crate) key: Key,
    /// `None` leaves it to the protocol and the dialect.
    key_header: Option<HeaderName>,
    /// The cloud region that a signature names.
    pub(crate) region: Option<String>,
    idle_timeout: Duration,
    content_timeout: Duration,
    limits: Limits,
}

impl Endpoint {
    fn new(protocol: &'static Protocol, transport: Arc<dyn Transport>, model: String) -> Self {
        let mut headers = HeaderMap::new();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        let agent = concat!("invocant/", env!("CARGO_PKG_VERSION"));
        headers.insert(USER_AGENT, HeaderValue::from_static(agent));
        for (name, value) in protocol.headers {
            headers.insert(*name, HeaderValue::from_static(value));
        }
        let mut address = Address::default();
        address.set_base(protocol.default_url, protocol).expect("the default URL is valid");
        let target = Target {
            model,
            dialect: Dialect::new(protocol.name, "", ""),
            origin: Origin::default(),
            strict_tools: Arc::default(),
            body_fields: Vec::new(),
            max_output_tokens: None,
            streams: true,
            marks_cache: true,
            is_claude_at_vertex: false,
            schema_mode: None,
        };
        let mut endpoint = Self {
            protocol,
            transport,
            target,
            corrections: Vec::new(),
            address,
            uri: Ok(Uri::default()),
            headers,
            key: Key::None,
            key_header: None,
            region: None,
            idle_timeout: Duration::from_secs(5 * 60),
            content_timeout: Duration::from_secs(15 * 60),
            limits: Limits::default(),
        };
        endpoint.refresh();
        endpoint
    }

    /// Works out again what depends on the settings, so that their order never matters.
    fn refresh(&mut self) {
        let listed = Dialect::new(self.protocol.name, self.address.host(), &self.target.model);
        self.target.dialect =
            self.corrections.iter().fold(listed, |dialect, correct| correct(dialect));
        self.target.strict_tools = Arc::default();
        self.target.origin = self.address.origin(self.protocol, &self.target.model);
        self.target.is_claude_at_vertex = self.address.base().ends_with("/publishers/anthropic");
        self.uri = self.uri_for(self.target.streams);
    }

    fn uri_for(&self, streams: bool) -> Result<Uri, SetupError> {
        self.address.join(&(self.protocol.path)(&self.target, streams))
    }

    pub(crate) fn set_base_url(&mut self, url: &str) -> Result<(), SetupError> {
        self.address.set_base(url, self.protocol)
    }

    /// Takes the base URL from `url_variable`, and the key from the first of `keys` that is set.
    /// Each of those names its header. A server that needs no key has `is_key_needed` false.
    pub(crate) fn read_variables(
        &mut self,
        url_variable: &str,
        keys: &[(&'static str, &'static str)],
        is_key_needed: bool,
    ) -> Result<(), SetupError> {
        if let Some((variable, _)) = keys.first().filter(|_| is_key_needed) {
            self.key = Key::Unset { variable, url: self.address.base() };
        }
        if let Some(url) = variable(url_variable)? {
            self.set_base_url(&url)
                .map_err(|why| SetupError::new(format!("{url_variable}: {why}")))?;
        }
        for (name, header) in keys {
            if let Some(key) = variable(name)? {
                (self.key, self.key_header) =
                    (Key::Fixed(key), Some(HeaderName::from_static(header)));
                break;
            }
        }
        Ok(())
    }

    /// Reads the protocol's own variables.
    pub(crate) fn read_environment(&mut self) -> Result<(), SetupError> {
        self.read_variables(self.protocol.url_variable, self.protocol.keys, true)
    }

    fn key_header(&self) -> HeaderName {
        match &self.key_header {
            Some(chosen) => chosen.clone(),
            None if self.target.dialect.takes_bearer => AUTHORIZATION,
            None => HeaderName::from_static(self.protocol.keys[0].1),
        }
    }
}
