//! Tools for testing code that uses Invocant, with no network and no waiting.
//!
//! - [`ScriptedModel`] stands in for a provider, and is as strict as one.

mod recorded;
mod scripted;
mod step;
mod stores;
mod strict;

pub use recorded::RecordedRequest;
pub use scripted::ScriptedModel;
pub use step::Step;
pub use stores::{check_history_store, check_memory_store, check_store};
pub use strict::check_conversation;
