//! OpenAI Chat Completions.

mod calls;
mod decode;
mod details;
mod encode;

use std::sync::Arc;

use crate::endpoint::{Endpoint, Protocol, model_methods};
use crate::wire::read::Field;
use crate::wire::scan::record;

const PROTOCOL: Protocol = Protocol {
    name: "openai-chat",
    provider: "openai",
    default_url: "https://api.openai.com/v1",
    version: "",
    path: "/chat/completions",
    url_variable: "OPENAI_BASE_URL",
    keys: &[("OPENAI_API_KEY", "authorization")],
    headers: &[],
};

/// The longest id of a tool call that OpenAI takes.
const MAX_ID_LEN: usize = 40;

/// A model behind OpenAI's Chat Completions protocol, which most gateways and local servers speak.
///
/// [`from_env`](Self::from_env) reads `OPENAI_API_KEY` and `OPENAI_BASE_URL`. Cloning it is cheap,
/// and cancelling a call closes its request.
///
/// ```
/// # use invocant_providers::{OpenAiChat, SetupError, Transport};
/// fn local(transport: impl Transport) -> Result<OpenAiChat, SetupError> {
///     let model = OpenAiChat::new(transport, "qwen3").base_url("http://localhost:11434/v1")?;
///     Ok(model.body_field("temperature", 0.2))
/// }
/// ```
#[derive(Clone)]
pub struct OpenAiChat(Arc<Endpoint>);

model_methods!(OpenAiChat, PROTOCOL, encode::encode, decode::ChatDecoder);

record! {
    /// The opaque data of a reply or a call, which is a stored format.
    struct Echo<'a> {
        /// Whether the reasoning came as `reasoning_content`. Servers that use that want it back.
        reasoning_content: Field<'a>,
        reasoning_details: Field<'a>,
        extra_content: Field<'a>,
    }
}
