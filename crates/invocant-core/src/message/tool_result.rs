use std::sync::Arc;

use invocant_context::{Content, ToolCall};
use serde::{Deserialize, Serialize};

use super::is_default;

const DENIED: &str = "denied: ";
/// How many bytes of changed arguments a model is told.
const MAX_ARGUMENTS_TOLD: usize = 16 * 1024;

/// What the model is told about one [`ToolCall`].
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ToolResult {
    id: Arc<str>,
    name: Arc<str>,
    pub(crate) content: Content,
    #[serde(default, skip_serializing_if = "is_default")]
    is_error: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    is_denied: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) changed_arguments: Option<Arc<str>>,
}

impl ToolResult {
    /// The result of a call that worked.
    pub fn new(call: &ToolCall, content: impl Into<Content>) -> Self {
        let (id, name) = (call.id().into(), call.name().into());
        let content = content.into();
        Self { id, name, content, is_error: false, is_denied: false, changed_arguments: None }
    }

    /// The result of a call that failed.
    pub fn error(call: &ToolCall, content: impl Into<Content>) -> Self {
        Self { is_error: true, ..Self::new(call, content) }
    }

    pub(crate) fn interrupted(call: &ToolCall) -> Self {
        Self::error(call, "interrupted, may have taken effect")
    }

    pub(crate) fn denied(call: &ToolCall, reason: &str) -> Self {
        Self { is_denied: true, ..Self::error(call, format!("{DENIED}{reason}")) }
    }

    pub(crate) fn not_run(call: &ToolCall) -> Self {
        Self::error(call, "not run")
    }

    /// The id of the call that this answers.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The tool's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The tool's output, or the error as the model reads it.
    pub fn content(&self) -> &Content {
        &self.content
    }

    /// Whether the call failed, was blocked or was interrupted.
    pub fn is_error(&self) -> bool {
        self.is_error
    }

    /// The reason that was given to [`Answer::deny`](crate::Answer::deny), if the tool was denied.
    pub fn denial(&self) -> Option<&str> {
        self.content.text().strip_prefix(DENIED).filter(|_| self.is_denied)
    }

    /// The arguments that took the place of the model's, if a hook or an approver changed them.
    ///
    /// The tool call in the conversation stays as the model wrote it. In a request to a model these
    /// arguments are instead a line at the start of the result's text.
    pub fn changed_arguments(&self) -> Option<&str> {
        self.changed_arguments.as_deref()
    }

    /// Moves the changed arguments into the text, where any model reads them.
    pub(crate) fn tell_of_changes(&mut self) {
        if let Some(arguments) = self.changed_arguments.take() {
            let shown = &arguments[..arguments.floor_char_boundary(MAX_ARGUMENTS_TOLD)];
            let more = if shown.len() < arguments.len() { " and more" } else { "" };
            let line = format!("[your arguments were changed, and the call used: {shown}{more}]");
            let text = format!("{line}\n{}", self.content.text());
            self.content = std::mem::take(&mut self.content).with_text(text);
        }
    }
}
