//! OpenAI Chat Completions.

mod calls;
mod content;
mod decode;
mod details;
mod encode;
mod usage;

use crate::endpoint::Protocol;
use crate::wire::sse;
use crate::{HttpModel, ProtocolModel, SetupError, Transport, dialect, protocols};

const PROTOCOL: Protocol = Protocol {
    name: dialect::CHAT,
    default_url: "https://api.openai.com/v1",
    url_variable: "OPENAI_BASE_URL",
    keys: &[("OPENAI_API_KEY", "authorization")],
    headers: &[],
    base_path: str::to_owned,
    path: |_, _| "/chat/completions".to_owned(),
    encode: encode::encode,
    framing: sse::framing,
    decoder: |prompt| Box::new(decode::ChatDecoder::new(prompt.target.caches_for_long())),
};

/// A model behind OpenAI's Chat Completions protocol, which most gateways and local servers speak.
///
/// For OpenAI itself use [`OpenAiResponses`](crate::OpenAiResponses): on this protocol its current
/// models cannot reason in a request that has tools. The settings are those of [`ProtocolModel`].
///
/// ```
/// # use invocant_providers::{OpenAiChat, SetupError, Transport};
/// fn local(transport: impl Transport) -> Result<OpenAiChat, SetupError> {
///     OpenAiChat::new(transport, "qwen3").base_url("http://localhost:11434/v1")
/// }
/// ```
pub type OpenAiChat = ProtocolModel<protocols::Chat>;

impl OpenAiChat {
    /// The model of this name at OpenAI's own URL, with no key yet.
    pub fn new(transport: impl Transport, model: impl Into<String>) -> Self {
        Self::on(&PROTOCOL, transport, model.into())
    }

    /// Like [`new`](Self::new), with `OPENAI_API_KEY` and `OPENAI_BASE_URL` as they are now.
    ///
    /// Neither has to be set: a local server needs no key, and a request for OpenAI's URL with no key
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

impl From<OpenAiChat> for HttpModel {
    fn from(model: OpenAiChat) -> Self {
        model.into_http_model()
    }
}
