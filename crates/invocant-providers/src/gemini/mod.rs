//! Google's own protocol for Gemini, at the Gemini API and at Vertex AI.

mod decode;
mod encode;
mod grounding;

use crate::endpoint::{Protocol, escape};
use crate::prompt::Target;
use crate::wire::sse;
use crate::{HttpModel, ProtocolModel, SetupError, Transport, dialect, protocols};

const PROTOCOL: Protocol = Protocol {
    name: dialect::GEMINI,
    default_url: "https://generativelanguage.googleapis.com/v1beta",
    url_variable: "GOOGLE_GEMINI_BASE_URL",
    keys: &[("GEMINI_API_KEY", "x-goog-api-key"), ("GOOGLE_API_KEY", "x-goog-api-key")],
    headers: &[],
    base_path,
    path,
    encode: encode::encode,
    framing: sse::framing,
    decoder: |prompt| {
        Box::new(decode::GeminiDecoder::new(prompt.target.dialect.tools.bills_searches_once))
    },
};

fn base_path(path: &str) -> String {
    match path {
        "" => "/v1beta".to_owned(),
        // Vertex AI serves several publishers' models under one location.
        _ if path.contains("/locations/") && !path.contains("/publishers/") => {
            format!("{path}/publishers/google")
        }
        _ => path.to_owned(),
    }
}

fn path(target: &Target, streams: bool) -> String {
    let name = escape(target.model.strip_prefix("models/").unwrap_or(&target.model));
    let method = if streams { "streamGenerateContent?alt=sse" } else { "generateContent" };
    format!("/models/{name}:{method}")
}

/// A model behind Google's own protocol, at the Gemini API or at Vertex AI.
///
/// The settings are those of [`ProtocolModel`]. At Vertex AI the key is an OAuth token:
///
/// ```
/// # use invocant_providers::{Gemini, SetupError, Transport};
/// # async fn access_token() -> std::io::Result<String> { Ok(String::new()) }
/// fn on_vertex(transport: impl Transport) -> Result<Gemini, SetupError> {
///     let url = "https://aiplatform.googleapis.com/v1/projects/my-project/locations/global";
///     Ok(Gemini::new(transport, "gemini-3.8-flash").base_url(url)?.fetch_api_key(access_token))
/// }
/// ```
pub type Gemini = ProtocolModel<protocols::Gemini>;

impl Gemini {
    /// The model of this name at Google's own URL, with no key yet.
    pub fn new(transport: impl Transport, model: impl Into<String>) -> Self {
        Self::on(&PROTOCOL, transport, model.into())
    }

    /// Like [`new`](Self::new), with `GEMINI_API_KEY` (or else `GOOGLE_API_KEY`) and
    /// `GOOGLE_GEMINI_BASE_URL` as they are now.
    ///
    /// Neither has to be set: a local server needs no key, and a request for Google's URL with no key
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

impl From<Gemini> for HttpModel {
    fn from(model: Gemini) -> Self {
        model.into_http_model()
    }
}
