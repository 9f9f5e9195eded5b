use invocant_context::Hook;

use crate::log::ToolFilter;
use crate::model::{Model, ModelSettings, ToolChoice};
use crate::tool::Toolset;

/// What an invocation sets in place of its agents' own, whichever of them answers.
#[derive(Default)]
pub(crate) struct Overrides {
    pub(crate) model: Option<Box<dyn Model>>,
    pub(crate) settings: ModelSettings,
    pub(crate) tool_choice: Option<ToolChoice>,
    /// The filter in force is the log's, which also has that of the call that is resumed.
    pub(crate) tools: ToolFilter,
    pub(crate) toolsets: Vec<Toolset>,
    /// In a child, the hooks of the agents above it.
    pub(crate) inherited_hooks: Vec<Hook>,
}
