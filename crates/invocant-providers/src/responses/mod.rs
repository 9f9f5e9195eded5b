//! OpenAI Responses.

mod decode;
mod encode;
mod item;

use std::sync::Arc;

use crate::endpoint::{Endpoint, Protocol, model_methods};

const PROTOCOL: Protocol = Protocol {
    name: "openai-responses",
    provider: "openai",
    default_url: "https://api.openai.com/v1",
    version: "",
    path: "/responses",
    url_variable: "OPENAI_BASE_URL",
    keys: &[("OPENAI_API_KEY", "authorization")],
    headers: &[],
};

/// A model behind OpenAI's Responses protocol.
///
/// It asks the server to store nothing. Each request carries the whole conversation, with the
/// model's encrypted reasoning. [`from_env`](Self::from_env) reads `OPENAI_API_KEY` and
/// `OPENAI_BASE_URL`. Cloning it is cheap, and cancelling a call closes its request.
///
/// ```
/// # use invocant_providers::{OpenAiResponses, SetupError, Transport};
/// fn thorough(transport: impl Transport) -> Result<OpenAiResponses, SetupError> {
///     let reasoning = serde_json::json!({"effort": "high", "summary": "auto"});
///     Ok(OpenAiResponses::from_env(transport, "gpt-5")?.body_field("reasoning", reasoning))
/// }
/// ```
#[derive(Clone)]
pub struct OpenAiResponses(Arc<Endpoint>);

model_methods!(OpenAiResponses, PROTOCOL, encode::encode, decode::ResponsesDecoder);
