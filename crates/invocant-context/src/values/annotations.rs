//! What a tool says of its own effects.

use std::sync::Arc;

/// Hints about what a tool does, as MCP defines them, for a [`Hook`](crate::Hook) to go by.
///
/// They change nothing by themselves, and are only as true as whoever wrote the tool. The defaults
/// assume the worst.
///
/// ```
/// # use invocant_context::{Decision, Hook, InvokeContext};
/// let ask_before_changes = Hook::new(|_| async {
///     let is_read_only = InvokeContext::current().tool_annotations().is_read_only();
///     Ok(if is_read_only { Decision::allow() } else { Decision::ask("this may change something") })
/// });
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct ToolAnnotations {
    title: Option<Arc<str>>,
    is_read_only: bool,
    is_destructive: bool,
    is_idempotent: bool,
    is_open_world: bool,
}

impl ToolAnnotations {
    /// A tool that may write, destroy, differ when repeated, and reach the outside world.
    pub const fn new() -> Self {
        Self {
            title: None,
            is_read_only: false,
            is_destructive: true,
            is_idempotent: false,
            is_open_world: true,
        }
    }

    /// Sets a name to show to people.
    pub fn with_title(self, title: &str) -> Self {
        Self { title: Some(title.into()), ..self }
    }

    /// Says whether the tool changes nothing.
    pub fn with_read_only(self, is_read_only: bool) -> Self {
        Self { is_read_only, ..self }
    }

    /// Says whether its changes may delete or overwrite, and not only add.
    pub fn with_destructive(self, is_destructive: bool) -> Self {
        Self { is_destructive, ..self }
    }

    /// Says whether a second run with the same arguments changes nothing more. Only
    /// `Tool::idempotent` makes the loop rely on that.
    pub fn with_idempotent(self, is_idempotent: bool) -> Self {
        Self { is_idempotent, ..self }
    }

    /// Says whether it deals with the outside world, as a web search does.
    pub fn with_open_world(self, is_open_world: bool) -> Self {
        Self { is_open_world, ..self }
    }

    /// The name to show to people.
    pub fn title(&self) -> Option<&str> {
        self.title.as_deref()
    }

    /// Whether the tool changes nothing.
    pub fn is_read_only(&self) -> bool {
        self.is_read_only
    }

    /// Whether it may delete or overwrite. A read-only tool does not.
    pub fn is_destructive(&self) -> bool {
        self.is_destructive && !self.is_read_only
    }

    /// Whether a second run changes nothing more. That holds for a read-only tool.
    pub fn is_idempotent(&self) -> bool {
        self.is_idempotent || self.is_read_only
    }

    /// Whether it deals with the outside world.
    pub fn is_open_world(&self) -> bool {
        self.is_open_world
    }
}

impl Default for ToolAnnotations {
    fn default() -> Self {
        Self::new()
    }
}
