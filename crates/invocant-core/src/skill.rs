//! Skills: instructions that are switched on for a call.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::error::{BuildError, BuildErrorKind};

/// An overlay for the system prompt, and optionally a filter on the tools. Cloning it is cheap.
///
/// Register it on a [runtime](crate::RuntimeBuilder::skills) or an
/// [agent](crate::AgentBuilder::skills), and switch it on by id.
///
/// ```
/// # use invocant_core::Skill;
/// let review = Skill::new("review", "Review code", "Point out faults. Change nothing.")
///     .allow_tools(["read_file", "list_files"]);
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Skill(Arc<Definition>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Definition {
    id: String,
    description: String,
    overlay: String,
    allowed_tools: Option<Vec<String>>,
}

impl Skill {
    /// A skill with no filter. The description tells a model when to load it. The overlay is never
    /// rendered as a template.
    pub fn new(
        id: impl Into<String>,
        description: impl Into<String>,
        overlay: impl Into<String>,
    ) -> Self {
        let (id, description, overlay) = (id.into(), description.into(), overlay.into());
        Self(Arc::new(Definition { id, description, overlay, allowed_tools: None }))
    }

    /// While the skill is active, only these tools are shown or run. The filters of several skills
    /// intersect. Handoffs and `load_skill` stay, since neither can lift a filter.
    #[must_use]
    pub fn allow_tools(mut self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        Arc::make_mut(&mut self.0).allowed_tools =
            Some(names.into_iter().map(Into::into).collect());
        self
    }

    /// The id that switches it on.
    pub fn id(&self) -> &str {
        &self.0.id
    }

    /// What it is for.
    pub fn description(&self) -> &str {
        &self.0.description
    }

    /// The text that it adds to the system prompt.
    pub fn overlay(&self) -> &str {
        &self.0.overlay
    }

    /// Whether its filter lets the tool of this name through.
    pub fn allows(&self, tool: &str) -> bool {
        self.0.allowed_tools.as_ref().is_none_or(|names| names.iter().any(|name| name == tool))
    }

    pub(crate) fn check_ids(skills: &[Self]) -> Result<(), BuildError> {
        let mut seen = BTreeSet::new();
        skills.iter().find(|skill| !seen.insert(skill.id())).map_or(Ok(()), |skill| {
            let message = format!("two skills have the id {:?}: rename one of them", skill.id());
            Err(BuildError::new(BuildErrorKind::Duplicate, message))
        })
    }
}
