//! Tools for testing code that uses Invocant, with no network and no waiting.
//!
//! A real model is slow, costs money and answers differently each time, and a test of a real timeout
//! has to wait for it. These tools make a test fast and repeatable:
//!
//! - [`ScriptedModel`] stands in for a provider, and is as strict as one.
//! - [`Simulation`] is an executor with simulated time and a seeded order of tasks.
//! - With a provider's feature, `RecordingTransport` keeps a real model's exchanges in a file, and
//!   `ReplayTransport` answers from it.
//! - [`check_executor`] and [`check_store`] test your own executor or store.
//!
//! ```
//! use invocant::{Agent, Invocation, Reply, Runtime};
//! use invocant::testing::{ScriptedModel, Simulation};
//!
//! let model = ScriptedModel::new([Reply::text("Hello.")]).recording();
//! let agent = Agent::builder("support", model.clone()).system_prompt("Be brief.").build()?;
//! let simulation = Simulation::new(0);
//! let runtime = Runtime::builder().executor(simulation.executor()).agent(agent).build()?;
//!
//! let output = simulation.block_on(runtime.invoke(Invocation::new("support", "Hi.")))?;
//! assert_eq!(output.text(), "Hello.");
//! assert!(model.requests()[0].system_prompt().contains("Be brief."));
//! # Ok::<_, Box<dyn std::error::Error>>(())
//! ```

#[cfg(any(feature = "openai", feature = "anthropic", feature = "gemini", feature = "bedrock"))]
mod transports;

// Not `Recorder` and `Replay`, since the transports below take their place.
pub use invocant_testing::{
    RecordedRequest, ScriptedModel, Simulation, Step, check_chat_store, check_conversation,
    check_executor, check_history_store, check_memory_store, check_store,
};
#[cfg(any(
    feature = "openai",
    feature = "anthropic",
    feature = "gemini",
    feature = "bedrock"
))]
pub use transports::{RecordingTransport, ReplayTransport};
