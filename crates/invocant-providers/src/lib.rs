//! Models for Invocant that speak the protocols of OpenAI, Anthropic, Gemini and Bedrock, to those
//! vendors and to the gateways and local servers that follow them.
//!
//! A model is a protocol over a [`Transport`]. You name both: nothing is guessed from features.
//!
//! Time and memory grow linearly with the request and the reply. A streamed piece allocates nothing
//! of its own, and a tool's arguments take two to three times their size at the peak.
//! `examples/provider_cost.sh` in this crate measures that.
//!
//! | Feature | Adds |
//! |---|---|
//! | `openai` | `OpenAiResponses` and `OpenAiChat` |
//! | `anthropic` | `Anthropic` |
//! | `gemini` | `Gemini` |
//! | `bedrock` | `Bedrock` |
//! | `aws-credentials` | AWS's credential chain, in `Bedrock::from_env` and for `bedrock/` names |
//! | `google-credentials` | Google's default credentials, for `vertex/` names |
//! | `tokio` | `TokioTransport` |
//! | `reqwest-0-13` | `TokioTransport::from_client_builder` |
//! | `smol` | `SmolTransport` |
//!
//! ```no_run
//! # #[cfg(feature = "smol")]
//! # fn agent() -> Result<(), Box<dyn std::error::Error>> {
//! use invocant_core::Agent;
//! use invocant_providers::SmolTransport;
//!
//! let model = invocant_providers::model(SmolTransport::new()?, "openai/gpt-6.2-sol")?;
//! let agent = Agent::builder("support", model).build()?;
//! # Ok(()) }
//! ```
#![cfg_attr(docsrs, feature(doc_cfg))]
// The shared parts serve all five protocols, so with fewer some of them are idle.
#![cfg_attr(
    not(all(feature = "openai", feature = "anthropic", feature = "gemini", feature = "bedrock")),
    allow(dead_code, unused_imports, unused_variables)
)]

// Imports run down this list and never up it.
mod vendors;

#[cfg(feature = "bedrock")]
mod bedrock;
#[cfg(feature = "openai")]
mod chat;
#[cfg(feature = "gemini")]
mod gemini;
#[cfg(feature = "google-credentials")]
mod google_credentials;
#[cfg(feature = "anthropic")]
mod messages;
#[cfg(feature = "openai")]
mod responses;

mod endpoint;

mod prompt;

mod reply;

mod schema;

mod dialect;
mod transport;
mod wire;

mod error;
pub mod protocols;

#[cfg(feature = "bedrock")]
pub use bedrock::{AwsCredentials, Bedrock};
#[cfg(feature = "openai")]
pub use chat::OpenAiChat;
pub use dialect::Dialect;
pub use endpoint::{HttpModel, ProtocolModel};
pub use error::SetupError;
#[cfg(feature = "gemini")]
pub use gemini::Gemini;
#[cfg(feature = "anthropic")]
pub use messages::Anthropic;
#[cfg(feature = "openai")]
pub use responses::OpenAiResponses;
#[cfg(feature = "smol")]
pub use transport::SmolTransport;
#[cfg(feature = "tokio")]
pub use transport::TokioTransport;
#[cfg(any(feature = "tokio", feature = "smol"))]
pub use transport::TransportOptions;
pub use transport::{ResponseBody, Transport};
pub use vendors::model;
