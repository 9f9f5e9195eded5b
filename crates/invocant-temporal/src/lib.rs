//! Runs Invocant's calls on a fleet of workers, as [Temporal](https://temporal.io) workflows.
//!
//! Temporal notices a dead worker, spreads the load and holds a timer for a week. The agents stay
//! as they are: a [`Worker`] takes the same `Runtime` that serves calls in one process.
//!
//! There is one workflow, [`CallWorkflow`], and it knows no agent. Each turn is an activity that
//! resumes the session from a shared store, so a lost one is simply tried again, and a deploy that
//! changes agents, tools or hooks changes nothing that Temporal replays.
//!
//! ```no_run
//! use invocant_temporal::{Call, Client, Worker};
//!
//! # async fn example(runtime: invocant_core::Runtime) -> Result<(), invocant_temporal::Error> {
//! let client = Client::connect("localhost:7233", "invocant").await?;
//!
//! // In each worker:
//! Worker::new(runtime)?.run(&client, tokio::signal::ctrl_c()).await?;
//!
//! // Anywhere:
//! let call = client.start(Call::new("support", "ada", "Where is order 7?")).await?;
//! println!("{}", call.result().await?.text());
//! # Ok(()) }
//! ```

// Imports run down this list and never up it.
mod worker;

mod client;

mod workflow;

mod activity;
mod state;

mod wire;

mod error;

mod outcome;

mod call;

mod schema;
mod size;
mod trace;

pub use call::Call;
pub use client::{CallHandle, Client};
pub use error::{Error, ErrorKind};
pub use outcome::Outcome;
pub use worker::Worker;
pub use workflow::CallWorkflow;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/temporal.md")]
mod manual {}
