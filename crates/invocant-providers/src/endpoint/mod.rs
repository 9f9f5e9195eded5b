//! What the three models share: their settings, and one exchange with a server.

mod clock;
mod exchange;
mod methods;
mod report;

use std::env::{self, VarError};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use http::header::{AUTHORIZATION, CONTENT_TYPE, USER_AGENT};
use http::{HeaderMap, HeaderName, HeaderValue, Uri};
use invocant_core::{InvokeContext, ModelError, ModelErrorKind};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

pub(crate) use methods::model_methods;

use crate::wire::Limits;
use crate::{SetupError, Transport};

const QUERY_ESCAPES: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// The facts about a protocol that are not in its codec.
pub(crate) struct Protocol {
    /// Part of the mark on stored opaque data, so it can never change.
    pub(crate) name: &'static str,
    pub(crate) provider: &'static str,
    pub(crate) default_url: &'static str,
    /// What a base URL gets at its end, if that is not there.
    pub(crate) version: &'static str,
    pub(crate) path: &'static str,
    pub(crate) url_variable: &'static str,
    /// Where a key may be, best first, and the header that each goes in.
    pub(crate) keys: &'static [(&'static str, &'static str)],
    pub(crate) headers: &'static [(&'static str, &'static str)],
}

type ChooseKey = dyn Fn(&InvokeContext) -> Option<String> + Send + Sync;

#[derive(Clone)]
pub(crate) enum Key {
    None,
    /// The environment was asked, and had none.
    Unset,
    Fixed(String),
    PerCall(Arc<ChooseKey>),
}

#[derive(Clone)]
pub(crate) struct Endpoint {
    pub(crate) protocol: &'static Protocol,
    transport: Arc<dyn Transport>,
    pub(crate) model: String,
    /// The base URL without its query, and with no slash at its end.
    base: String,
    base_query: String,
    query: Vec<(String, String)>,
    uri: Uri,
    /// Marks opaque data, so that it goes back to this server alone.
    pub(crate) origin: String,
    headers: HeaderMap,
    pub(crate) key: Key,
    key_header: HeaderName,
    pub(crate) extras: Vec<(String, Value)>,
    pub(crate) max_output_tokens: Option<u32>,
    pub(crate) streams: bool,
    pub(crate) has_schema_mode: bool,
    pub(crate) marks_cache: bool,
    pub(crate) idle_timeout: Duration,
    pub(crate) content_timeout: Duration,
    pub(crate) limits: Limits,
}

impl Endpoint {
    pub(crate) fn new(
        protocol: &'static Protocol,
        transport: Arc<dyn Transport>,
        model: String,
    ) -> Self {
        let mut headers = HeaderMap::new();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        let agent = concat!("invocant/", env!("CARGO_PKG_VERSION"));
        headers.insert(USER_AGENT, HeaderValue::from_static(agent));
        for (name, value) in protocol.headers {
            headers.insert(*name, HeaderValue::from_static(value));
        }
        let mut endpoint = Self {
            protocol,
            transport,
            model,
            base: String::new(),
            base_query: String::new(),
            query: Vec::new(),
            uri: Uri::default(),
            origin: String::new(),
            headers,
            key: Key::None,
            key_header: HeaderName::from_static(protocol.keys[0].1),
            extras: Vec::new(),
            max_output_tokens: None,
            streams: true,
            has_schema_mode: true,
            marks_cache: true,
            idle_timeout: Duration::from_secs(5 * 60),
            content_timeout: Duration::from_secs(15 * 60),
            limits: Limits::default(),
        };
        endpoint.set_base_url(protocol.default_url).expect("the default URL is valid");
        endpoint
    }

    pub(crate) fn read_environment(&mut self) -> Result<(), SetupError> {
        let name = self.protocol.url_variable;
        if let Some(url) = variable(name)? {
            self.set_base_url(&url).map_err(|why| SetupError::new(format!("{name}: {why}")))?;
        }
        self.key = Key::Unset;
        for (name, header) in self.protocol.keys {
            if let Some(key) = variable(name)? {
                (self.key, self.key_header) = (Key::Fixed(key), HeaderName::from_static(header));
                break;
            }
        }
        Ok(())
    }

    pub(crate) fn set_base_url(&mut self, url: &str) -> Result<(), SetupError> {
        let url: Uri = url.trim().parse().unwrap_or_default();
        let (Some(scheme @ ("http" | "https")), Some(host)) = (url.scheme_str(), url.authority())
        else {
            return Err(SetupError::new(
                "the base URL cannot be used: it must look like https://host/v1",
            ));
        };
        if host.as_str().contains('@') {
            return Err(SetupError::new(
                "the base URL holds a user name or password: give that with api_key or header",
            ));
        }
        let port = &host.as_str()[host.host().len()..];
        if host.host().is_empty() || (!port.is_empty() && host.port().is_none()) {
            return Err(SetupError::new("the base URL has no host, or a port that is not one"));
        }
        let (path, version) = (url.path().trim_end_matches('/'), self.protocol.version);
        let path = format!("{}{version}", path.strip_suffix(version).unwrap_or(path));
        // A gateway's path may choose the provider, and may hold a token: so it counts, as a hash.
        self.origin = format!("{} {host} {:08x}", self.protocol.name, fnv(&path));
        self.base = format!("{scheme}://{host}{path}");
        url.query().unwrap_or_default().clone_into(&mut self.base_query);
        self.join_uri()
    }

    pub(crate) fn add_query(&mut self, name: &str, value: &str) -> Result<(), SetupError> {
        self.query.push((name.to_owned(), value.to_owned()));
        self.join_uri()
    }

    fn join_uri(&mut self) -> Result<(), SetupError> {
        let escape = |text| utf8_percent_encode(text, QUERY_ESCAPES);
        let own =
            self.query.iter().map(|(name, value)| format!("{}={}", escape(name), escape(value)));
        let given = Some(self.base_query.clone()).filter(|query| !query.is_empty());
        let query = Vec::from_iter(given.into_iter().chain(own)).join("&");
        let mark = if query.is_empty() { "" } else { "?" };
        self.uri = format!("{}{}{mark}{query}", self.base, self.protocol.path)
            .parse()
            .map_err(|why| SetupError::new(format!("the request's URL cannot be used: {why}")))?;
        Ok(())
    }

    pub(crate) fn set_header(&mut self, name: &str, value: &str) -> Result<(), SetupError> {
        let name = header_name(name)?;
        let value = secret(value).ok_or_else(|| {
            SetupError::new(format!("the value of the header {name} has a control character"))
        })?;
        self.headers.try_insert(name, value).map_err(|_| SetupError::new("too many headers"))?;
        Ok(())
    }

    pub(crate) fn set_key_header(&mut self, name: &str) -> Result<(), SetupError> {
        self.key_header = header_name(name)?;
        Ok(())
    }

    pub(crate) fn set_extra(&mut self, name: String, value: Value) {
        self.extras.retain(|(earlier, _)| *earlier != name);
        self.extras.push((name, value));
    }

    pub(crate) fn host(&self) -> &str {
        self.uri.host().unwrap_or_default()
    }

    /// The header value with the key for the current call.
    fn credential(&self) -> Result<Option<HeaderValue>, ModelError> {
        let missing = |why: &str| ModelError::new(ModelErrorKind::Authentication, why);
        let chosen;
        let key = match &self.key {
            Key::None | Key::Unset => "",
            Key::Fixed(key) => key.trim(),
            Key::PerCall(choose) => {
                chosen = InvokeContext::try_current().and_then(|context| choose(&context));
                chosen.as_deref().map(str::trim).filter(|key| !key.is_empty()).ok_or_else(|| {
                    missing("this call has no API key: the function given to api_key_from found none in its context")
                })?
            }
        };
        if key.is_empty() {
            let has_own = self.headers.values().any(HeaderValue::is_sensitive);
            if matches!(self.key, Key::Unset) && self.base == self.protocol.default_url && !has_own
            {
                let variable = self.protocol.keys[0].0;
                return Err(missing(&format!(
                    "there is no API key for {}: set {variable}, or call api_key",
                    self.host()
                )));
            }
            return Ok(None);
        }
        let value = match self.key_header == AUTHORIZATION {
            true => secret(&["Bearer ", key].concat()),
            false => secret(key),
        };
        value.map(Some).ok_or_else(|| missing("the API key has a control character in it"))
    }

    pub(crate) fn describe(&self, name: &str, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct(name)
            .field("model", &self.model)
            .field("host", &self.host())
            .field("streaming", &self.streams)
            .finish_non_exhaustive()
    }
}

/// An empty variable counts as not set.
fn variable(name: &str) -> Result<Option<String>, SetupError> {
    match env::var(name) {
        Ok(value) => Ok(Some(value).filter(|value| !value.trim().is_empty())),
        Err(VarError::NotPresent) => Ok(None),
        Err(VarError::NotUnicode(_)) => Err(SetupError::new(format!("{name} is not Unicode"))),
    }
}

fn header_name(name: &str) -> Result<HeaderName, SetupError> {
    name.parse().map_err(|_| {
        SetupError::new("a header's name cannot be used: it must be one word, such as x-title")
    })
}

fn secret(value: &str) -> Option<HeaderValue> {
    let mut value = HeaderValue::from_str(value).ok()?;
    value.set_sensitive(true);
    Some(value)
}

/// FNV-1a, which unlike the standard hasher is the same in every release.
fn fnv(text: &str) -> u32 {
    text.bytes().fold(0x811c_9dc5, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193))
}
