//! Anthropic Messages.

mod block;
mod built_in;
mod decode;
mod encode;
mod turns;
mod usage;

use crate::endpoint::{Protocol, escape};
use crate::prompt::Target;
use crate::wire::sse;
use crate::{HttpModel, ProtocolModel, SetupError, Transport, dialect, protocols};

const PROTOCOL: Protocol = Protocol {
    name: dialect::MESSAGES,
    default_url: "https://api.anthropic.com/v1",
    url_variable: "ANTHROPIC_BASE_URL",
    keys: &[("ANTHROPIC_API_KEY", "x-api-key"), ("ANTHROPIC_AUTH_TOKEN", "authorization")],
    headers: &[("anthropic-version", "2023-06-01")],
    base_path,
    path,
    encode: encode::encode,
    framing: sse::framing,
    decoder: |_| Box::new(decode::MessagesDecoder::default()),
};

fn base_path(path: &str) -> String {
    match path {
        _ if path.ends_with("/publishers/anthropic") => path.to_owned(),
        // Vertex AI serves several publishers' models under one location.
        _ if path.rsplit('/').nth(1) == Some("locations") => format!("{path}/publishers/anthropic"),
        _ => format!("{}/v1", path.strip_suffix("/v1").unwrap_or(path)),
    }
}

fn path(target: &Target, streams: bool) -> String {
    if !target.is_claude_at_vertex {
        return "/messages".to_owned();
    }
    // A model's version follows an `@`, which may stand in a path as it is.
    let name = escape(&target.model).to_string().replace("%40", "@");
    format!("/models/{name}:{}", if streams { "streamRawPredict" } else { "rawPredict" })
}

/// A model behind Anthropic's Messages protocol.
///
/// A base URL works with or without `/v1` at its end. At Vertex AI it ends in
/// `/v1/projects/PROJECT/locations/LOCATION`. The settings are those of [`ProtocolModel`].
///
/// ```
/// # use invocant_providers::{Anthropic, SetupError, Transport};
/// fn thorough(transport: impl Transport) -> Result<Anthropic, SetupError> {
///     Ok(Anthropic::from_env(transport, "claude-sonnet-5-6")?.max_output_tokens(32_000))
/// }
/// ```
pub type Anthropic = ProtocolModel<protocols::Messages>;

impl Anthropic {
    /// The model of this name at Anthropic's own URL, with no key yet.
    pub fn new(transport: impl Transport, model: impl Into<String>) -> Self {
        Self::on(&PROTOCOL, transport, model.into())
    }

    /// Like [`new`](Self::new), with `ANTHROPIC_API_KEY` (or else `ANTHROPIC_AUTH_TOKEN`) and
    /// `ANTHROPIC_BASE_URL` as they are now.
    ///
    /// Neither has to be set: a local server needs no key, and a request for Anthropic's URL with no key
    /// fails before it is sent.
    ///
    /// # Errors
    ///
    /// If the base URL is set and is not one.
    pub fn from_env(
        transport: impl Transport,
        model: impl Into<String>,
    ) -> Result<Self, SetupError> {
        Self::new(transport, model).try_change(|endpoint| endpoint.read_environment())
    }
}

impl From<Anthropic> for HttpModel {
    fn from(model: Anthropic) -> Self {
        model.into_http_model()
    }
}
