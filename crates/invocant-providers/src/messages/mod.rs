//! Anthropic Messages.

mod decode;
mod encode;

use std::sync::Arc;

use crate::endpoint::{Endpoint, Protocol, model_methods};

const PROTOCOL: Protocol = Protocol {
    name: "anthropic",
    provider: "anthropic",
    default_url: "https://api.anthropic.com/v1",
    version: "/v1",
    path: "/messages",
    url_variable: "ANTHROPIC_BASE_URL",
    keys: &[("ANTHROPIC_API_KEY", "x-api-key"), ("ANTHROPIC_AUTH_TOKEN", "authorization")],
    headers: &[("anthropic-version", "2023-06-01")],
};

/// A model behind Anthropic's Messages protocol.
///
/// [`from_env`](Self::from_env) reads `ANTHROPIC_API_KEY`, or else `ANTHROPIC_AUTH_TOKEN`, and
/// `ANTHROPIC_BASE_URL`. A base URL works with or without `/v1` at its end. Cloning it is cheap,
/// and cancelling a call closes its request.
///
/// ```
/// # use invocant_providers::{Anthropic, SetupError, Transport};
/// fn thinking(transport: impl Transport) -> Result<Anthropic, SetupError> {
///     let model = Anthropic::from_env(transport, "claude-sonnet-4-6")?.max_output_tokens(32_000);
///     Ok(model.body_field("thinking", serde_json::json!({"type": "adaptive"})))
/// }
/// ```
#[derive(Clone)]
pub struct Anthropic(Arc<Endpoint>);

model_methods!(Anthropic, PROTOCOL, encode::encode, decode::MessagesDecoder);

impl Anthropic {
    /// Whether the tools and the system prompt, up to its appendix, are marked for the server's
    /// cache. They are by default.
    #[must_use]
    pub fn prompt_caching(self, is_on: bool) -> Self {
        self.change(|endpoint| endpoint.marks_cache = is_on)
    }
}
