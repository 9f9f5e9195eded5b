//! Models for Invocant that speak OpenAI Chat Completions, OpenAI Responses and Anthropic Messages,
//! to those vendors and to the gateways and local servers that follow them.
//!
//! A model is a protocol over a [`Transport`]. You name both: nothing is guessed from features.
//!
//! | Feature | Adds |
//! |---|---|
//! | `openai` | `OpenAiChat` and `OpenAiResponses` |
//! | `anthropic` | `Anthropic` |
//! | `tokio` | `TokioTransport` |
//! | `reqwest-0-13` | `TokioTransport::from_client` |
//! | `smol` | `SmolTransport` |
//!
//! ```no_run
//! # #[cfg(all(feature = "openai", feature = "smol"))]
//! # fn agent() -> Result<(), Box<dyn std::error::Error>> {
//! use invocant_core::Agent;
//! use invocant_providers::{OpenAiChat, SmolTransport};
//!
//! let model = OpenAiChat::from_env(SmolTransport::new()?, "gpt-5")?;
//! let agent = Agent::builder("support", model).build()?;
//! # Ok(()) }
//! ```
#![cfg_attr(docsrs, feature(doc_cfg))]
// The shared parts serve all three protocols, so with fewer some of them are idle.
#![cfg_attr(not(all(feature = "openai", feature = "anthropic")), allow(dead_code, unused_imports))]

// Imports run down this list and never up it.
#[cfg(feature = "openai")]
mod chat;
#[cfg(feature = "anthropic")]
mod messages;
#[cfg(feature = "openai")]
mod responses;

#[cfg(any(feature = "openai", feature = "anthropic"))]
mod endpoint;

mod transport;
#[cfg(any(feature = "openai", feature = "anthropic"))]
mod wire;

mod error;

#[cfg(feature = "openai")]
pub use chat::OpenAiChat;
pub use error::SetupError;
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
