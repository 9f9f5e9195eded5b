//! Anthropic Messages.

mod block;
mod built_in;
mod cache;
mod decode;
mod encode;
mod turns;

use crate::endpoint::{Protocol, forward_to_http_model};
use crate::wire::sse;
use crate::{HttpModel, SetupError, Transport, dialect};

const PROTOCOL: Protocol = Protocol {
    name: dialect::MESSAGES,
    default_url: "https://api.anthropic.com/v1",
    url_variable: "ANTHROPIC_BASE_URL",
    keys: &[("ANTHROPIC_API_KEY", "x-api-key"), ("ANTHROPIC_AUTH_TOKEN", "authorization")],
    headers: &[("anthropic-version", "2023-06-01")],
    base_path: |path| format!("{}/v1", path.strip_suffix("/v1").unwrap_or(path)),
    path: |_| "/messages".to_owned(),
    encode: encode::encode,
    framing: sse::framing,
    decoder: |_| Box::new(decode::MessagesDecoder::default()),
};

/// A model behind Anthropic's Messages protocol.
///
/// A base URL works with or without `/v1` at its end. The settings are those of [`HttpModel`].
///
/// ```
/// # use invocant_providers::{Anthropic, SetupError, Transport};
/// fn thorough(transport: impl Transport) -> Result<Anthropic, SetupError> {
///     Ok(Anthropic::from_env(transport, "claude-sonnet-5-6")?.max_output_tokens(32_000))
/// }
/// ```
#[derive(Clone)]
pub struct Anthropic(HttpModel);

impl Anthropic {
    /// The model of this name at Anthropic's own URL, with no key yet.
    pub fn new(transport: impl Transport, model: impl Into<String>) -> Self {
        Self(HttpModel::new(&PROTOCOL, transport, model.into()))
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
        Self::new(transport, model).0.try_change(|endpoint| endpoint.read_environment()).map(Self)
    }

    /// See [`HttpModel::prompt_caching`].
    #[must_use]
    pub fn prompt_caching(self, is_on: bool) -> Self {
        Self(self.0.prompt_caching(is_on))
    }
}

forward_to_http_model!(Anthropic);
