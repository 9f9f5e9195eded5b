//! The options by which one call differs from its agent. They hold across a handoff. Only the
//! hidden tools reach into children.

use super::Invocation;
use crate::call::Overrides;
use crate::model::{Model, ModelSettings, ToolChoice};
use crate::tool::Toolset;

impl Invocation {
    /// Has `model` answer in place of the agent's own, and of that of any agent handed off to.
    /// Give an `Arc` of it to share one among calls.
    ///
    /// A model is never stored. So a call that resumes this one must be given one too, or it is
    /// refused: it would go on at another provider, or on another key, than the caller chose.
    pub fn model(mut self, model: impl Model) -> Self {
        self.overrides().model = Some(Box::new(model));
        self
    }

    /// Overrides the [agent's settings](crate::AgentBuilder::settings) with those that are set here.
    /// They are not stored, so give them again to a call that resumes this one.
    ///
    /// ```
    /// # use invocant_core::model::ModelSettings;
    /// # use invocant_core::Invocation;
    /// let exact = Invocation::new("support", "Sum this up.").settings(ModelSettings::new().with_temperature(0.0));
    /// ```
    pub fn settings(mut self, settings: ModelSettings) -> Self {
        self.overrides().settings = settings;
        self
    }

    /// Replaces the [tool choice](crate::AgentBuilder::tool_choice) of each of the call's agents.
    /// If one lacks the tool that it asks for, an event says that the choice is left out.
    pub fn tool_choice(mut self, choice: ToolChoice) -> Self {
        self.overrides().tool_choice = Some(choice);
        self
    }

    /// Adds tools for each of the call's agents, such as one user's MCP server. Its children do not get
    /// them. They are not stored, so give them again to a call that resumes this one.
    pub fn toolset(mut self, toolset: Toolset) -> Self {
        self.overrides().toolsets.push(toolset);
        self
    }

    /// Hides every tool but these, a provider's own too. A hidden tool is not listed, cannot be
    /// found and does not run. The tools for handoffs and skills stay, unless they are
    /// [hidden](Self::hidden_tools) by name.
    ///
    /// Each further filter narrows this one. It is kept with the call, so it holds after a resume.
    pub fn allowed_tools(mut self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        self.overrides().tools.allow_only(names.into_iter().map(Into::into).collect());
        self
    }

    /// Hides these tools, as [`allowed_tools`](Self::allowed_tools) hides the others. They are hidden
    /// from the call's children too.
    pub fn hidden_tools(mut self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        self.overrides().tools.hide(names.into_iter().map(Into::into));
        self
    }

    fn overrides(&mut self) -> &mut Overrides {
        self.0.overrides.get_or_insert_default()
    }
}
