//! What Invocant needs of an executor, and the clock that the current call runs on.
//!
//! A program may run on tokio, on smol, in a browser or on no async runtime at all. To work on each,
//! Invocant takes its tasks, timers and random numbers from an [`Executor`] that you
//! [give to the runtime](crate::RuntimeBuilder::executor). Without one,
//! [`invoke`](crate::Runtime::invoke) still works, but nothing can be spawned as a task.
//!
//! Your own tools stay just as portable if they use [`sleep`] and [`now`], which follow the executor
//! of the current call.
//!
//! ```
//! use std::time::Duration;
//!
//! use invocant_core::executor::{Executor, sleep};
//! use invocant_core::{Agent, Invocation, Reply, Runtime, Tool, ToolError};
//! use invocant_testing::{ScriptedModel, Simulation};
//!
//! let wait = Tool::new("wait", "Wait for a minute", |(): ()| async {
//!     sleep(Duration::from_secs(60)).await;
//!     Ok::<_, ToolError>("done")
//! });
//! let model = ScriptedModel::new([Reply::tool_call("wait", "{}"), Reply::text("Time is up.")]);
//! let agent = Agent::builder("timer", model).tool(wait).build()?;
//!
//! // This executor simulates time, so the minute passes at once.
//! let simulation = Simulation::new(0);
//! let runtime = Runtime::builder().executor(simulation.executor()).agent(agent).build()?;
//! simulation.block_on(runtime.invoke(Invocation::new("timer", "Wait a minute.")))?;
//! assert_eq!(simulation.executor().now(), Duration::from_secs(60));
//! # Ok::<_, Box<dyn std::error::Error>>(())
//! ```

pub use invocant_context::executor::{BlockingJob, Executor, Job};
pub use invocant_context::time::{now, sleep};
