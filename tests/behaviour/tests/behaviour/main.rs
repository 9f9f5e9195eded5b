//! Each promise of the manual, as a test that is written once and run on every executor.

mod accounts;
mod after_a_wait;
mod answers;
mod approvals;
mod background;
mod between_steps;
mod budgets;
mod by_turn;
mod cancellation;
mod changed_arguments;
mod children;
mod commands;
mod content;
mod conversations;
mod costs;
mod crowd;
mod durable_children;
mod entry_points;
mod erasure;
mod events;
mod evidence;
mod executors;
mod functions;
mod generate;
mod guardrails;
mod handoff;
mod hooks;
mod inbox_races;
mod inherited_checks;
mod isolation;
mod kept_values;
mod kills;
mod limits;
mod live_answers;
mod loaded_skills;
mod local;
mod local_threads;
mod logs;
mod long_sessions;
mod middleware;
mod model_catalog;
mod model_sizes;
mod moving_on;
mod origins;
mod overrides;
mod own_middleware;
mod partial;
mod prompts;
mod questions;
mod queues;
mod reaching;
mod recovery;
mod refunds;
mod repeats;
mod resumed_setup;
mod resuming;
mod retries;
mod rewinding;
mod rewriting;
mod shutdown;
mod skills;
mod stores;
mod structured;
mod summaries;
mod tasks;
mod timeouts;
mod tool_options;
mod tools;
mod turns;
mod waiting_children;
mod watching;

/// What nearly every file here needs.
mod prelude {
    pub use std::future::{pending, ready};
    pub use std::sync::Arc;
    pub use std::time::Duration;

    pub use futures::future::{join, join_all};
    pub use futures::{FutureExt, StreamExt};
    pub use invocant::testing::{ScriptedModel, Simulation, Step};
    pub use invocant::*;
    pub use invocant_tests::*;
    pub use serde_json::{Value, json};

    pub const SECOND: Duration = Duration::from_secs(1);
}
