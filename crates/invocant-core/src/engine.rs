//! Running a call from a workflow engine or a job queue.
//!
//! An engine gives each short job to any of its workers, and runs the job again if it hears nothing
//! back. A whole call makes a poor job: it can be long, and a second run would add the user's message
//! twice. A [`Turn`] makes only one request to the model and runs the tools that
//! the model calls. It is safe to repeat, because the session's log shows what is already done. The
//! runtime therefore needs a [store](crate::store) that all workers share.
//!
//! ```
//! use invocant_core::engine::Turn;
//! use invocant_core::store::InMemoryStore;
//! use invocant_core::{Agent, Invocation, Reply, Runtime};
//! use invocant_testing::ScriptedModel;
//!
//! # futures::executor::block_on(async {
//! let agent = Agent::builder("support", ScriptedModel::new([Reply::text("Hello.")])).build()?;
//! let runtime = Runtime::builder().agent(agent).history(InMemoryStore::new()).build()?;
//! let job = || runtime.invoke_turn(Invocation::new("support", "Hi.").session_id("ada"), Turn::new("our queue", "job-7"));
//! job().await?;
//!
//! // The engine lost that result and runs the job again. The answer now comes from the log.
//! let again = job().await?;
//! assert_eq!((again.text(), again.conversation().messages().len()), ("Hello.", 2));
//! # Ok::<_, Box<dyn std::error::Error>>(()) }).unwrap();
//! ```
//!
//! [`Turn`] shows the loop for a call of several turns. For Temporal, use `invocant-temporal`.

pub use crate::call::{Turn, TurnOutcome};
