//! Tools for testing code that uses Invocant, with no network and no waiting.
//!
//! - [`ScriptedModel`] stands in for a provider, and is as strict as one.
//! - [`Simulation`] is an executor with simulated time and a seeded order of tasks.
//! - [`Recorder`] keeps a real model's exchanges in a file, and [`Replay`] answers from it.
//! - [`check_executor`] and [`check_store`] test your own executor or store.

mod executors;
mod recorded;
mod recording;
mod scripted;
mod simulation;
mod step;
mod stores;
mod strict;

pub use executors::check_executor;
pub use recorded::RecordedRequest;
pub use recording::{Recorder, Replay};
pub use scripted::ScriptedModel;
pub use simulation::Simulation;
pub use step::Step;
pub use stores::{
    check_chat_store, check_history_store, check_log_store, check_memory_store, check_store,
};
pub use strict::check_conversation;
