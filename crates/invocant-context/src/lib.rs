//! A context for each call, on any async executor.
//!
//! Many calls share a thread, and each serves another user. An [`InvokeContext`] holds what one
//! call's code needs to know of that call: its session, hooks, metrics and cancellation token, and
//! your own values. [`WithContext`] puts it in a thread-local for each poll, so any code in the call
//! can read it, and no other call can.
//!
//! Invocant's agent loop is built on this crate, and `invocant` re-exports it. Depend on it alone if
//! you have a loop of your own.
//!
//! ```
//! use invocant_context::executor::{Executor, Job};
//! use invocant_context::{InvokeContext, spawn};
//!
//! /// `invocant-tokio`, `invocant-smol` and `invocant-wasm` have real executors.
//! struct Threads;
//!
//! impl Executor for Threads {
//!     fn spawn(&self, job: Job) {
//!         std::thread::spawn(|| futures::executor::block_on(job));
//!     }
//! }
//!
//! async fn whoami() -> String {
//!     InvokeContext::current().session_id().to_owned()
//! }
//!
//! let ada = InvokeContext::builder().session_id("ada").executor(Threads).build();
//! let call = ada.spawn(async { spawn(whoami()).await });
//! assert_eq!(futures::executor::block_on(call)??, "ada");
//! # Ok::<_, invocant_context::TaskError>(())
//! ```
//!
//! | To | See |
//! |---|---|
//! | make a context, and run code in it | [`InvokeContext::builder`], [`with_context`] |
//! | run a call as a task, and cancel it | [`InvokeContext::spawn`], [`CancellationToken`] |
//! | start tasks that end with their call | [`spawn`], [`spawn_blocking`] |
//! | check a tool call | [`Hook`], [`ToolScope`] |
//! | count and limit what calls use | [`Meter`], [`Budget`] |
//! | pass messages to a running call | [`MessageQueue`] |
//! | run a loop that takes messages and can fail | [`OpenCall::run`] |

// To read the crate, start with `scope`, `context` and `builder`. Imports run down this list.
mod handle;
mod task;
pub mod time;

mod builder;
mod call;
mod current_tool;
mod scope;

mod context;

mod extensions;
mod hook;
mod id;
mod metrics;
mod queue;
mod token;
mod tool_scope;
mod values;

mod deadline;
pub mod executor;

pub mod kept_values;
mod sync;
pub mod unwind;

pub use builder::InvokeContextBuilder;
pub use call::OpenCall;
pub use context::InvokeContext;
pub use deadline::Deadline;
pub use extensions::Extensions;
pub use handle::CallHandle;
pub use hook::{Checked, Decision, Hook};
pub use id::CallId;
pub use kept_values::Values;
pub use metrics::{Budget, BudgetSpent, Meter, Metric, Metrics};
pub use queue::{MessageQueue, QueueError, QueueErrorKind};
pub use scope::{InContext, WithContext, appendix_text, with_context, without_context};
pub use task::{Task, TaskError, spawn, spawn_blocking};
pub use token::{CancellationToken, InvokeStatus};
pub use tool_scope::ToolScope;
pub use values::{
    Audio, Content, Document, File, Image, Opaque, ToolAnnotations, ToolAnswer, ToolCall, ToolError,
};

/// What the traits' methods return: `Box::pin(async move { .. })`.
pub type BoxFuture<'a, T> = std::pin::Pin<Box<dyn Future<Output = T> + Send + 'a>>;
