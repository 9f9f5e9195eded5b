use std::any::Any;

use serde_json::Value;

use crate::BoxFuture;
use crate::kept_values::Values;
use crate::values::{ToolAnnotations, ToolAnswer, ToolCall};

/// What a loop knows of one tool call, for the code that runs inside it.
///
/// Give one to [`InvokeContext::for_tool_call`](crate::InvokeContext::for_tool_call), whose methods
/// of the same names then come here. A bare [`ToolCall`] is the simplest.
pub trait ToolScope: Any + Send + Sync {
    /// The tool call's id.
    fn tool_call_id(&self) -> &str;

    /// The id of the agent that made it.
    fn agent_id(&self) -> Option<&str> {
        None
    }

    /// A key that is the same each time it runs, and that no other tool call has.
    fn idempotency_key(&self) -> Option<&str> {
        None
    }

    /// A key that the tool calls of one reply share, and that those of no other reply have.
    fn reply_key(&self) -> Option<String> {
        None
    }

    /// What the tool says of its own effects.
    fn tool_annotations(&self) -> Option<&ToolAnnotations> {
        None
    }

    /// The values of the whole session.
    fn session_values(&self) -> Option<&Values> {
        None
    }

    /// The values of the conversation that the tool call is in.
    fn conversation_values(&self) -> Option<&Values> {
        None
    }

    /// Whether whoever approved it also meant later ones like it.
    fn is_approved_always(&self) -> bool {
        false
    }

    /// The answer to the question of its last run.
    fn tool_answer(&self) -> Option<&ToolAnswer> {
        None
    }

    /// The most bytes of its result's text that the model reads uncut.
    fn max_tool_result_bytes(&self) -> Option<usize> {
        None
    }

    /// Takes text for the model to read if the tool does not finish.
    fn add_partial_output(&self, _text: &str) {}

    /// Takes a report of progress for the user. The tool waits for the future.
    fn report_progress(&self, _progress: Value) -> BoxFuture<'_, ()> {
        Box::pin(async {})
    }
}

impl ToolScope for ToolCall {
    fn tool_call_id(&self) -> &str {
        self.id()
    }
}
