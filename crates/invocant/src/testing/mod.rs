//! Tools for testing code that uses Invocant, with no network and no waiting: a scripted model,
//! simulated time, conformance suites and, with a provider's feature, recorded exchanges.

#[cfg(any(feature = "openai", feature = "anthropic", feature = "gemini", feature = "bedrock"))]
mod transports;

// Not `Recorder` and `Replay`, since the transports below take their place.
pub use invocant_testing::{RecordedRequest, ScriptedModel, Simulation, Step, check_chat_store, check_conversation, check_executor, check_history_store, check_log_store, check_memory_store, check_store};
#[cfg(any(
    feature = "openai",
    feature = "anthropic",
    feature = "gemini",
    feature = "bedrock"
))]
pub use transports::{RecordingTransport, ReplayTransport};
