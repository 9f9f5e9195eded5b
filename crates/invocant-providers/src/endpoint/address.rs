//! Where a model's requests go.

use std::fmt::Display;

use http::Uri;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::protocol::Protocol;
use crate::SetupError;
use crate::reply::memo::Origin;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
/// A segment of a base URL's path that is this long may be a token, and is not shown.
const LONG_SEGMENT: usize = 20;

/// `text` as one segment of a path, or as one side of a query parameter.
pub(crate) fn escape(text: &str) -> impl Display {
    utf8_percent_encode(text, ESCAPED)
}

#[derive(Clone, Default)]
pub(super) struct Address {
    /// The base URL as it was given. Its own path is not used.
    url: Uri,
    /// With no slash at its end.
    path: String,
    pub(super) query: Vec<(String, String)>,
}

impl Address {
    pub(super) fn set_base(&mut self, url: &str, protocol: &Protocol) -> Result<(), SetupError> {
        let url: Uri = url.trim().parse().unwrap_or_default();
        let (Some("http" | "https"), Some(host)) = (url.scheme_str(), url.authority()) else {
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
        self.path = (protocol.base_path)(url.path().trim_end_matches('/'));
        self.url = url;
        Ok(())
    }

    pub(super) fn host(&self) -> &str {
        self.url.host().unwrap_or_default()
    }

    pub(super) fn port(&self) -> u16 {
        self.url.port_u16().unwrap_or(if self.url.scheme_str() == Some("http") { 80 } else { 443 })
    }

    fn authority(&self) -> &str {
        self.url.authority().map_or("", |authority| authority.as_str())
    }

    /// The base URL without its query.
    pub(super) fn base(&self) -> String {
        format!("{}://{}{}", self.url.scheme_str().unwrap_or_default(), self.authority(), self.path)
    }

    /// The URL of a request. `path` is the protocol's part, and may have a query.
    pub(super) fn join(&self, path: &str) -> Result<Uri, SetupError> {
        let (path, protocols) = path.split_once('?').unwrap_or((path, ""));
        let given = [protocols, self.url.query().unwrap_or_default()].map(str::to_owned);
        let added =
            self.query.iter().map(|(name, value)| format!("{}={}", escape(name), escape(value)));
        let query = Vec::from_iter(given.into_iter().chain(added).filter(|part| !part.is_empty()))
            .join("&");
        let mark = if query.is_empty() { "" } else { "?" };
        format!("{}{path}{mark}{query}", self.base())
            .parse()
            .map_err(|why| SetupError::new(format!("the request's URL cannot be used: {why}")))
    }

    /// The URL of a request as an error may show it, with nothing that could be a secret.
    pub(super) fn shown(&self, path: &str) -> String {
        let segments =
            self.path.split('/').map(|each| if each.len() < LONG_SEGMENT { each } else { "…" });
        let (scheme, base) =
            (self.url.scheme_str().unwrap_or_default(), Vec::from_iter(segments).join("/"));
        format!(
            "{scheme}://{}{base}{}",
            self.authority(),
            path.split('?').next().unwrap_or_default()
        )
    }

    pub(super) fn origin(&self, protocol: &Protocol, model: &str) -> Origin {
        // A gateway's path may choose the provider, and may hold a token: so it counts, as a hash.
        let server = format!("{} {} {:08x}", protocol.name, self.authority(), fnv(&self.path));
        Origin { model: format!("{server} {model}"), server }
    }
}

/// FNV-1a, which unlike the standard hasher is the same in every release.
fn fnv(text: &str) -> u32 {
    text.bytes().fold(0x811c_9dc5, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193))
}
