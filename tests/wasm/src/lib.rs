//! The behaviour tests as exports of a WebAssembly module, for `hosts/behaviour.test.mjs` to call.
#![cfg(target_family = "wasm")]
// The files' plain `#[test]` functions are not built here, which leaves some of their parts idle.
#![allow(dead_code, unused_imports)]

// The tests take their parts from a crate of this name.
extern crate self as invocant_tests;

#[path = "../../behaviour/src/host.rs"]
mod host;
#[path = "../../behaviour/src/parts.rs"]
mod parts;
#[path = "../../behaviour/src/thread.rs"]
mod thread;

mod harness;
mod timers;

/// A part of the suite, to keep this build short. Some of the rest needs files or threads.
#[path = "../../behaviour/tests/behaviour"]
mod suite {
    pub(crate) mod after_a_wait;
    pub(crate) mod answers;
    pub(crate) mod approvals;
    pub(crate) mod budgets;
    pub(crate) mod by_turn;
    pub(crate) mod cancellation;
    pub(crate) mod children;
    pub(crate) mod content;
    pub(crate) mod conversations;
    pub(crate) mod costs;
    pub(crate) mod entry_points;
    pub(crate) mod events;
    pub(crate) mod functions;
    pub(crate) mod generate;
    pub(crate) mod guardrails;
    pub(crate) mod handoff;
    pub(crate) mod hooks;
    pub(crate) mod isolation;
    pub(crate) mod kills;
    pub(crate) mod limits;
    pub(crate) mod loaded_skills;
    pub(crate) mod local;
    pub(crate) mod long_sessions;
    pub(crate) mod middleware;
    pub(crate) mod origins;
    pub(crate) mod overrides;
    pub(crate) mod partial;
    pub(crate) mod prompts;
    pub(crate) mod queues;
    pub(crate) mod refunds;
    pub(crate) mod resuming;
    pub(crate) mod retries;
    pub(crate) mod rewinding;
    pub(crate) mod shutdown;
    pub(crate) mod skills;
    pub(crate) mod stores;
    pub(crate) mod structured;
    pub(crate) mod summaries;
    pub(crate) mod tasks;
    pub(crate) mod timeouts;
    pub(crate) mod tool_options;
    pub(crate) mod tools;
    pub(crate) mod turns;
    pub(crate) mod waiting_children;
}

pub use host::*;
pub use parts::*;
use suite::*;
pub use thread::*;

mod prelude {
    pub use std::future::{pending, ready};
    pub use std::sync::Arc;
    pub use std::time::Duration;

    pub use futures::future::{join, join_all};
    pub use futures::{FutureExt, StreamExt};
    pub use invocant::testing::{ScriptedModel, Simulation, Step};
    // The tests have a module of this name too.
    pub use invocant::middleware;
    pub use invocant::*;
    pub use invocant_tests::*;
    pub use serde_json::{Value, json};

    pub const SECOND: Duration = Duration::from_secs(1);
}
