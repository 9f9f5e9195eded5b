//! OpenAI Responses.

mod built_in;
mod decode;
mod encode;
mod item;

use crate::endpoint::Protocol;
use crate::wire::sse;
use crate::{HttpModel, ProtocolModel, SetupError, Transport, dialect, protocols};

const PROTOCOL: Protocol = Protocol {
    name: dialect::RESPONSES,
    default_url: "https://api.openai.com/v1",
    url_variable: "OPENAI_BASE_URL",
    keys: &[("OPENAI_API_KEY", "authorization")],
    headers: &[],
    base_path: str::to_owned,
    path: |_, _| "/responses".to_owned(),
    encode: encode::encode,
    framing: sse::framing,
    decoder: |prompt| {
        Box::new(decode::ResponsesDecoder::new(
            prompt.settings.max_output_tokens,
            prompt.target.caches_for_long(),
        ))
    },
};

/// A model behind OpenAI's Responses protocol.
///
/// It asks the server to store nothing. Each request carries the whole conversation, with the
/// model's encrypted reasoning. The settings are those of [`ProtocolModel`].
///
/// ```
/// # use invocant_providers::{OpenAiResponses, SetupError, Transport};
/// fn with_detailed_summaries(transport: impl Transport) -> Result<OpenAiResponses, SetupError> {
///     let model = OpenAiResponses::from_env(transport, "gpt-6.2-sol")?;
///     Ok(model.body_field("reasoning", serde_json::json!({"summary": "detailed"})))
/// }
/// ```
pub type OpenAiResponses = ProtocolModel<protocols::Responses>;

impl OpenAiResponses {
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

impl From<OpenAiResponses> for HttpModel {
    fn from(model: OpenAiResponses) -> Self {
        model.into_http_model()
    }
}
