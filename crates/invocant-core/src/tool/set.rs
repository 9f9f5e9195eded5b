use std::sync::Arc;

use arc_swap::ArcSwap;

use super::Tool;
use crate::error::BuildError;

/// Tools that can change while agents use them, such as an MCP server's. Clones are the same set.
///
/// A call sees a change at its next model request. A tool is left out, with a
/// [`LeftOut`](crate::EventKind::LeftOut) event, if the agent already has its name or if its arguments
/// cannot be held to its schema.
#[derive(Clone, Debug, Default)]
pub struct Toolset {
    tools: Arc<ArcSwap<Vec<Tool>>>,
    is_deferred: bool,
    polling: Arc<[String]>,
}

impl Toolset {
    /// An empty set.
    pub fn new() -> Self {
        Self::default()
    }

    /// The same set, with each of its tools [deferred](Tool::deferred), now and after any change.
    #[must_use]
    pub fn deferred(self) -> Self {
        Self { is_deferred: true, ..self }
    }

    /// The same set, in which the tools of these names are [polling](Tool::polling), now and after
    /// any change.
    #[must_use]
    pub fn polling(self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        let names = names.into_iter().map(Into::into);
        Self { polling: self.polling.iter().cloned().chain(names).collect(), ..self }
    }

    /// Replaces all the tools at once.
    ///
    /// # Errors
    ///
    /// If a name is invalid, two names are the same, or a tool takes no object. The set is then
    /// unchanged.
    pub fn replace(&self, tools: impl IntoIterator<Item = Tool>) -> Result<(), BuildError> {
        let tools = Vec::from_iter(tools);
        Tool::check_all(&tools)?;
        self.tools.store(Arc::new(tools));
        Ok(())
    }

    /// The tools as they are now.
    pub fn tools(&self) -> Vec<Tool> {
        self.tools.load().to_vec()
    }

    pub(crate) fn is_deferred(&self) -> bool {
        self.is_deferred
    }

    pub(crate) fn is_polling(&self, name: &str) -> bool {
        self.polling.iter().any(|polling| polling == name)
    }

    pub(crate) fn snapshot(&self) -> Arc<Vec<Tool>> {
        self.tools.load_full()
    }
}
