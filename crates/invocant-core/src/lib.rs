//! The core of Invocant: agents, tools, the log, the agent loop and the traits.
//!
//! It has no executor and does no I/O. Libraries depend on this crate, and applications on
//! `invocant`, which re-exports it beside the executors, providers and stores.
//!
//! ```
//! use invocant_core::{Agent, Invocation, InvokeContext, Reply, Runtime, Tool, ToolError};
//! use invocant_testing::ScriptedModel;
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let whoami = Tool::new("whoami", "Name the user", |(): ()| async {
//!     Ok::<_, ToolError>(InvokeContext::current().session_id().to_owned())
//! });
//! let model = ScriptedModel::new([Reply::tool_call("whoami", "{}"), Reply::text("Hello.")]);
//! let agent = Agent::builder("greeter", model).tool(whoami).build()?;
//! let runtime = Runtime::builder().agent(agent).build()?;
//!
//! let call = runtime.invoke(Invocation::new("greeter", "Who am I?").session_id("alice"));
//! let output = futures::executor::block_on(call)?;
//! assert_eq!(output.conversation().messages()[2].text(), "alice");
//! # Ok(()) }
//! ```
//!
//! # Where things are
//!
//! The types that most programs need are at the root. The modules have the rest.
//!
//! | To | See |
//! |---|---|
//! | define an agent and call it | [`Agent`], [`Runtime`], [`Invocation`] |
//! | steer or cancel a call, or read its context | [`InvokeControl`], [`InvokeContext`] |
//! | reach a call from another process, or recover it | [`session`] |
//! | give the model things to call | [`tool`], [`Skill`] |
//! | check input, or ask a person before a tool runs | [`guardrail`], [`Hook`], [`Answer`] |
//! | set how a model answers, or implement one | [`model`] |
//! | trim, limit or rewrite requests | [`middleware`] |
//! | read a conversation, or keep it | [`message`], [`store`] |
//! | count and limit spending | [`Metrics`], [`Budget`], [`cost`] |
//! | run on an executor, or from a workflow engine | [`executor`], [`engine`] |

/// The crate of the context, which also has what a loop of your own needs.
pub use invocant_context as context;

// Imports run down this list and never up it.
pub mod cost;
pub mod engine;
pub mod executor;
pub mod session;

mod runtime;

mod call;

mod accounts;
mod agent;
pub mod middleware;
pub mod model;
mod skill;
pub mod store;
pub mod tool;
mod trace;

mod call_state;
mod children;
mod mail;
mod reporter;
mod stopwatch;
mod tool_state;

mod event;
mod event_queue;
mod feed;
pub mod guardrail;
mod listener;
mod live;
mod log;
mod price;

mod error;
mod future_set;
pub mod message;
mod model_limits;
mod sync;
mod telemetry;

pub use agent::{Agent, AgentBuilder, AgentRef};
pub use call::{InvokeError, InvokeOutput};
pub use error::{
    AnswerError, AnswerErrorKind, BuildError, BuildErrorKind, InvokeErrorKind, ModelError,
    ModelErrorKind, ToolError,
};
pub use event::{Chunk, Event, EventKind};
#[doc(no_inline)]
pub use executor::Executor;
#[doc(inline)]
pub use invocant_context::{
    BoxFuture, Budget, CallHandle, CallId, CancellationToken, Deadline, Decision, Hook, InContext,
    InvokeContext, InvokeContextBuilder, InvokeStatus, MessageQueue, Metrics, QueueError,
    QueueErrorKind, Task, TaskError, Values, WithContext, appendix_text, spawn, spawn_blocking,
    with_context, without_context,
};
pub use log::{Answer, Conversation, Pending, Transcript};
#[doc(inline)]
pub use message::{Content, Finish, Image, Message, Opaque, Reply, ToolCall, ToolResult, Usage};
#[doc(inline)]
pub use model::{Model, ModelRequest, ToolChoice};
pub use runtime::{
    Invocation, InvokeControl, InvokeFuture, InvokeHandle, InvokeStream, Runtime, RuntimeBuilder,
    ShutdownReport,
};
pub use skill::Skill;
#[doc(inline)]
pub use tool::{Json, Tool, Toolset};
