use std::sync::Arc;

use crate::model::{ModelSettings, ProviderTool};
use crate::tool::{NameIndex, Tool};

/// The system prompt, the tools and the settings, as one call shows them to its model.
pub(super) struct RenderedPrompt {
    pub(super) text: String,
    pub(super) appendix_at: usize,
    pub(super) listed: Vec<Tool>,
    /// The tools that the model has to search for.
    pub(super) deferred: Arc<[Tool]>,
    /// For the listed tools, and for the deferred ones.
    pub(super) by_name: [NameIndex; 2],
    pub(super) provider_tools: Vec<ProviderTool>,
    pub(super) settings: ModelSettings,
    // What it was made from, to tell when it is out of date.
    pub(super) has_tools: bool,
    pub(super) loaded_skills: usize,
    pub(super) toolsets: Vec<Arc<Vec<Tool>>>,
}

impl RenderedPrompt {
    pub(super) fn tool(&self, name: &str) -> Option<&Tool> {
        let [listed, deferred] = &self.by_name;
        listed.find(&self.listed, name).or_else(|| deferred.find(&self.deferred, name))
    }
}
