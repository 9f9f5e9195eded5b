//! What the context adds inside one tool call.

use std::any::Any;
use std::sync::Arc;

use serde_json::Value;

use crate::context::{Frame, InvokeContext};
use crate::hook::{Decision, Hook};
use crate::kept_values::Values;
use crate::tool_scope::ToolScope;
use crate::values::{ToolAnnotations, ToolAnswer};

static NO_ANNOTATIONS: ToolAnnotations = ToolAnnotations::new();

/// Inside a tool call: in the tool, its hooks and its middleware.
impl InvokeContext {
    /// The id of the tool call that this code serves.
    pub fn tool_call_id(&self) -> Option<&str> {
        Some(self.0.tool.as_ref()?.tool_call_id())
    }

    /// The id of the agent that made the tool call. In a hook that may be a child, or an agent that
    /// was handed off to.
    pub fn agent_id(&self) -> Option<&str> {
        self.0.tool.as_ref()?.agent_id()
    }

    /// A key that is the same each time this tool call runs, in any process, and that no other
    /// tool call has. Give it to the service that the tool calls, so that an idempotent tool takes
    /// effect once.
    pub fn idempotency_key(&self) -> Option<&str> {
        self.0.tool.as_ref()?.idempotency_key()
    }

    /// A key that the tool calls of one reply share, in any process, and that those of no other reply
    /// have. The model wrote all of them before it read the result of any.
    pub fn reply_key(&self) -> Option<String> {
        self.0.tool.as_ref()?.reply_key()
    }

    /// What the tool says of its own effects. Outside a tool call these are the defaults.
    pub fn tool_annotations(&self) -> &ToolAnnotations {
        self.0.tool.as_ref().and_then(|tool| tool.tool_annotations()).unwrap_or(&NO_ANNOTATIONS)
    }

    /// Values that last as long as the session, and that a call shares with its children.
    ///
    /// They are saved no later than the tool's result. An edit takes them back with its turn, and a
    /// fork starts with none.
    pub fn session_values(&self) -> Option<&Values> {
        self.0.tool.as_ref()?.session_values()
    }

    /// The same as [`session_values`](Self::session_values), but each child has its own. Use these for
    /// what this very model knows, such as which files it has read.
    pub fn conversation_values(&self) -> Option<&Values> {
        self.0.tool.as_ref()?.conversation_values()
    }

    /// Whether the tool call was approved with "always". Hooks run again after an answer, and can then
    /// remember that in the [`session_values`](Self::session_values).
    pub fn is_approved_always(&self) -> bool {
        self.0.tool.as_ref().is_some_and(|tool| tool.is_approved_always())
    }

    /// The answer to the question that the tool [asked](crate::ToolError::ask) in its last run.
    pub fn tool_answer(&self) -> Option<&ToolAnswer> {
        self.0.tool.as_ref()?.tool_answer()
    }

    /// The most bytes of the result's text that the model reads uncut. A tool that gives its result
    /// in pages can size them by this.
    pub fn max_tool_result_bytes(&self) -> Option<usize> {
        self.0.tool.as_ref()?.max_tool_result_bytes()
    }

    /// Adds to what the model reads if the tool is cancelled or times out, such as a command's
    /// output so far. A tool that returns has only its result.
    ///
    /// An agent keeps the end of it, up to its `max_tool_result_bytes`. It is not saved while the
    /// tool runs, so a kill loses it.
    pub fn add_partial_output(&self, text: &str) {
        self.0.tool.as_ref().inspect(|tool| tool.add_partial_output(text));
    }

    /// Tells the call's listener how far the tool has come, and waits while the call's reader is
    /// behind. The model does not see it. Once the tool has its result this does nothing.
    pub async fn report_progress(&self, progress: impl Into<Value>) {
        if let Some(tool) = &self.0.tool {
            tool.report_progress(progress.into()).await;
        }
    }

    /// This context, for one tool call and its hooks.
    #[must_use]
    pub fn for_tool_call(&self, scope: impl ToolScope) -> Self {
        let tool = Some(Box::new(scope) as Box<dyn ToolScope>);
        Self(Arc::new(Frame { parts: self.0.parts.clone(), tool, is_detached: self.0.is_detached }))
    }

    /// What was given to [`for_tool_call`](Self::for_tool_call), if that is a `T`.
    pub fn tool_scope<T: ToolScope>(&self) -> Option<&T> {
        (self.0.tool.as_deref()? as &dyn Any).downcast_ref()
    }
}

impl Hook {
    /// A hook that [asks](Decision::ask) before every tool that is not marked
    /// [read-only](ToolAnnotations::is_read_only). Handoffs, and the tools that load skills and
    /// search for tools, count as read-only.
    pub fn ask_unless_read_only() -> Self {
        Self::new(|_| async {
            let context = InvokeContext::try_current();
            Ok(match context.is_some_and(|context| context.tool_annotations().is_read_only()) {
                true => Decision::allow(),
                false => Decision::ask("this tool may change something"),
            })
        })
    }
}
