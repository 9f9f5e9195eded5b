//! Tools for testing code that uses Invocant, with no network and no waiting: a scripted model,
//! simulated time, conformance suites and, with a provider's feature, recorded exchanges.

#[cfg(any(feature = "openai", feature = "anthropic", feature = "gemini", feature = "bedrock"))]
mod transports;

pub use invocant_testing::*;
#[cfg(any(
    feature = "openai",
    feature = "anthropic",
    feature = "gemini",
    feature = "bedrock"
))]
pub use transports::{RecordingTransport, ReplayTransport};
