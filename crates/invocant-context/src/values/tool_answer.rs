use std::fmt;
use std::sync::Arc;

use serde_json::Value;

use super::content::Content;

/// The answer to the question that a tool [asked](crate::ToolError::ask) in its last run.
#[derive(Clone, PartialEq)]
pub struct ToolAnswer {
    state: Arc<Value>,
    reply: Result<Content, String>,
}

impl ToolAnswer {
    /// An answer, as a loop gives it to the tool.
    pub fn new(state: Arc<Value>, reply: Result<Content, String>) -> Self {
        Self { state, reply }
    }

    /// What the tool left for itself when it asked.
    pub fn state(&self) -> &Value {
        &self.state
    }

    /// What was answered.
    ///
    /// # Errors
    ///
    /// With the reason, if the question was declined.
    pub fn reply(&self) -> Result<&Content, &str> {
        self.reply.as_ref().map_err(String::as_str)
    }
}

/// Leaves out the text, which does not belong in a log.
impl fmt::Debug for ToolAnswer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ToolAnswer").finish_non_exhaustive()
    }
}
