//! The rest of a tool's middleware chain, and what is at its end: the tool with its timeout.

use std::fmt;
use std::time::Duration;

use super::Middleware;
use crate::BoxFuture;
use crate::error::ToolError;
use crate::message::{Content, ToolCall};
use crate::stopwatch::within_own_time;
use crate::tool::Tool;
use invocant_context::InvokeContext;
use invocant_context::unwind::Contained;

/// The middleware after this one, and then the tool. Copy it to run the tool more than once.
#[derive(Clone, Copy)]
pub struct NextTool<'a> {
    pub(crate) rest: &'a [Box<dyn Middleware>],
    pub(crate) tool: &'a Tool,
    pub(crate) timeout: Option<&'a Duration>,
}

impl<'a> NextTool<'a> {
    /// Runs the tool that the model named with the arguments of `call`. Each run has the whole timeout.
    pub fn run(self, call: ToolCall) -> BoxFuture<'a, Result<Content, ToolError>> {
        match self.rest.split_first() {
            Some((first, rest)) => first.tool(call, Self { rest, ..self }),
            None => Box::pin(self.call(call)),
        }
    }

    /// [`run`](Self::run) without the box, for the loop.
    pub(crate) async fn call(self, call: ToolCall) -> Result<Content, ToolError> {
        if !self.rest.is_empty() {
            return self.run(call).await;
        }
        let running = Contained::new(self.tool.start(call.arguments()));
        let Some(&limit) = self.timeout else { return running.await };
        // The tool is dropped first, so that its destructors can add to the partial output.
        let finished = Box::pin(within_own_time(limit, running)).await;
        finished.unwrap_or_else(|| {
            let text = format!("timed out after {limit:?}, may have taken effect");
            let context = InvokeContext::try_current();
            Err(ToolError::message(
                context
                    .map(|it| crate::tool_state::with_partial_output(&it, &text))
                    .unwrap_or(text),
            ))
        })
    }
}

impl fmt::Debug for NextTool<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("NextTool").field("tool", &self.tool).finish_non_exhaustive()
    }
}
