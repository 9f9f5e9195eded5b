//! Skills: instructions that are switched on for a call.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::tool::Tool;

pub(crate) const LOAD_SKILL: &str = "load_skill";
pub(crate) const READ_SKILL_FILE: &str = "read_skill_file";

/// Instructions for one kind of task, and optionally files and a filter on the tools. Cloning it is
/// cheap.
///
/// Register it on a [runtime](crate::RuntimeBuilder::skills) or an
/// [agent](crate::AgentBuilder::skills), and switch it on by id or let the model
/// [load](crate::AgentBuilder::offer_skills) it. Two skills are equal wherever their files are.
///
/// ```
/// # use invocant_core::Skill;
/// let review = Skill::new("review", "Review code", "Point out faults. Change nothing.")
///     .allow_tools(["read_file", "list_files"]);
/// ```
#[derive(Clone, Debug)]
pub struct Skill(Arc<Definition>);

#[derive(Clone, Debug)]
struct Definition {
    id: String,
    description: String,
    overlay: String,
    allowed_tools: Option<Vec<String>>,
    is_offered: bool,
    directory: Option<String>,
    reader: Option<Tool>,
}

impl PartialEq for Skill {
    fn eq(&self, other: &Self) -> bool {
        (self.id(), self.description(), self.overlay(), self.allowed_tools())
            == (other.id(), other.description(), other.overlay(), other.allowed_tools())
            && self.is_offered() == other.is_offered()
    }
}

impl Eq for Skill {}

impl Skill {
    /// A skill with no filter. The description tells a model when to load it. The overlay is never
    /// rendered as a template.
    pub fn new(
        id: impl Into<String>,
        description: impl Into<String>,
        overlay: impl Into<String>,
    ) -> Self {
        let (id, description, overlay) = (id.into(), description.into(), overlay.into());
        Self(Arc::new(Definition {
            id,
            description,
            overlay,
            allowed_tools: None,
            is_offered: true,
            directory: None,
            reader: None,
        }))
    }

    /// While the skill is active, only these tools are shown or run. The filters of several skills
    /// intersect. Handoffs and `load_skill` stay, since neither can lift a filter.
    #[must_use]
    pub fn allow_tools(mut self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        Arc::make_mut(&mut self.0).allowed_tools =
            Some(names.into_iter().map(Into::into).collect());
        self
    }

    /// Keeps the model from seeing or loading the skill, even if its agent
    /// [offers](crate::AgentBuilder::offer_skills) skills. You can still switch it on by id.
    #[must_use]
    pub fn not_offered(mut self) -> Self {
        Arc::make_mut(&mut self.0).is_offered = false;
        self
    }

    /// Tells the model where the skill's files are, so that it can run its scripts with your tools.
    #[must_use]
    pub fn with_directory(mut self, directory: impl Into<String>) -> Self {
        Arc::make_mut(&mut self.0).directory = Some(directory.into());
        self
    }

    /// Lets the model read the skill's files while the skill is active.
    ///
    /// The model gets one tool for all skills, `read_skill_file`. That calls `reader` with a `path`,
    /// and for a long file with the `offset` of a line. It is up to `reader` to confine the path.
    #[must_use]
    pub fn with_file_reader(mut self, reader: Tool) -> Self {
        Arc::make_mut(&mut self.0).reader = Some(reader);
        self
    }

    /// Where its files are.
    pub fn directory(&self) -> Option<&str> {
        self.0.directory.as_deref()
    }

    /// The id that switches it on.
    pub fn id(&self) -> &str {
        &self.0.id
    }

    /// What it is for.
    pub fn description(&self) -> &str {
        &self.0.description
    }

    /// Its instructions. They go into the system prompt if the application switches it on, and into
    /// a tool's result if the model loads it.
    pub fn overlay(&self) -> &str {
        &self.0.overlay
    }

    /// Whether an agent that offers skills offers this one.
    pub fn is_offered(&self) -> bool {
        self.0.is_offered
    }

    /// Whether its filter lets the tool of this name through.
    pub fn allows(&self, tool: &str) -> bool {
        self.0.allowed_tools.as_ref().is_none_or(|names| names.iter().any(|name| name == tool))
    }

    pub(crate) fn allowed_tools(&self) -> Option<&[String]> {
        self.0.allowed_tools.as_deref()
    }

    pub(crate) fn reader(&self) -> Option<&Tool> {
        self.0.reader.as_ref()
    }

    /// The text that the model reads for this skill: its overlay, and how to reach its files.
    pub(crate) fn instructions(&self) -> String {
        let mut text = self.overlay().to_owned();
        if let Some(directory) = self.directory() {
            text.extend(["\n\nThis skill's directory is ", directory]);
        }
        if self.reader().is_some() {
            text += &format!(
                "\n\nRead its files with {READ_SKILL_FILE}, under the id {:?}.",
                self.id()
            );
        }
        text
    }

    /// A later skill replaces an earlier one, as a project's does a user's of the same name.
    pub(crate) fn keep_last_of_each_id(skills: &mut Vec<Self>) {
        let mut seen = BTreeSet::new();
        skills.reverse();
        skills.retain(|skill| seen.insert(skill.id().to_owned()));
        skills.reverse();
    }
}
