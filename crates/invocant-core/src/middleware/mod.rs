//! Code around an agent's model requests and tool calls.
//!
//! Some needs are the same whichever model or tool is used: staying within the context window,
//! surviving an outage, or hiding a secret. A [`Middleware`] meets such a need in one place. It is
//! given each request or tool call together with the rest of the chain, a [`NextModel`] or a
//! [`NextTool`], and decides what to pass on and what to return. You can write your own, or use these:
//!
//! | Middleware | Does |
//! |---|---|
//! | [`Window`] | sends only the newest part of a long conversation |
//! | [`Summarize`] | sends a summary in place of the oldest part |
//! | [`Fallback`] | asks another model when the agent's has failed |
//! | [`ConcurrencyLimit`], [`RateLimit`] | makes requests wait, so that they stay within a limit |
//! | [`RewriteText`] | changes what the model writes, even while it streams |
//!
//! ```
//! use invocant_core::middleware::{Fallback, RewriteText};
//! use invocant_core::{Agent, Invocation, ModelError, ModelErrorKind, Reply, Runtime};
//! use invocant_testing::ScriptedModel;
//!
//! # futures::executor::block_on(async {
//! let broken = ScriptedModel::new([ModelError::new(ModelErrorKind::Quota, "no credit is left")]);
//! let spare = ScriptedModel::new([Reply::text("The password is hunter2.")]);
//!
//! // The first middleware is outermost, so it also rewrites the fallback's reply.
//! let agent = Agent::builder("support", broken)
//!     .middleware(RewriteText::new(|text| text.replace("hunter2", "***")))
//!     .middleware(Fallback::new(spare))
//!     .build()?;
//! let runtime = Runtime::builder().agent(agent).build()?;
//!
//! let output = runtime.invoke(Invocation::new("support", "What is the password?")).await?;
//! assert_eq!(output.text(), "The password is ***.");
//! # Ok::<_, Box<dyn std::error::Error>>(()) }).unwrap();
//! ```

mod attempt;
mod compaction;
mod fallback;
mod gate;
mod limit;
mod next_model;
mod next_tool;
mod rewrite_text;
mod summarize;
mod window;

use std::sync::Arc;

pub use fallback::Fallback;
pub use limit::{ConcurrencyLimit, RateLimit};
pub use next_model::NextModel;
pub(crate) use next_model::cannot_compact;
pub use next_tool::NextTool;
pub use rewrite_text::RewriteText;
pub use summarize::Summarize;
pub use window::Window;

use crate::BoxFuture;
use crate::error::{ModelError, ToolError};
use crate::message::{Content, Reply, ToolCall};
use crate::model::ModelRequest;

/// Wraps an agent's model requests and tool calls, and may change, replace or repeat them.
///
/// The first one added is outermost. It runs inside the call's context, after the hooks, and
/// around the retries. Cancelling the call drops its future. After a handoff the new agent's
/// middleware takes over.
///
/// ```
/// use invocant_core::middleware::{Middleware, NextTool};
/// use invocant_core::{BoxFuture, Content, ToolCall, ToolError};
///
/// struct Redact;
///
/// impl Middleware for Redact {
///     fn tool<'a>(&'a self, call: ToolCall, next: NextTool<'a>) -> BoxFuture<'a, Result<Content, ToolError>> {
///         Box::pin(async move { Ok(next.run(call).await?.text().replace("hunter2", "***").into()) })
///     }
/// }
/// ```
pub trait Middleware: Send + Sync + 'static {
    /// Wraps one turn's request. If it returns other text than has streamed, the listener is told
    /// to discard that.
    fn model<'a>(
        &'a self,
        request: ModelRequest<'a>,
        next: NextModel<'a>,
    ) -> BoxFuture<'a, Result<Reply, ModelError>> {
        next.run(request)
    }

    /// Wraps one tool call.
    fn tool<'a>(
        &'a self,
        call: ToolCall,
        next: NextTool<'a>,
    ) -> BoxFuture<'a, Result<Content, ToolError>> {
        next.run(call)
    }
}

impl<M: Middleware + ?Sized> Middleware for Arc<M> {
    fn model<'a>(
        &'a self,
        request: ModelRequest<'a>,
        next: NextModel<'a>,
    ) -> BoxFuture<'a, Result<Reply, ModelError>> {
        (**self).model(request, next)
    }

    fn tool<'a>(
        &'a self,
        call: ToolCall,
        next: NextTool<'a>,
    ) -> BoxFuture<'a, Result<Content, ToolError>> {
        (**self).tool(call, next)
    }
}
