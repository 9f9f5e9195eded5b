//! Code around an agent's model requests and tool calls.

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
