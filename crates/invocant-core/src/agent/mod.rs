//! An agent: a model, a prompt and tools, prepared once for any number of calls.

mod builder;
pub(crate) mod builtin;
pub(crate) mod prompt;
pub(crate) mod search;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use invocant_context::Hook;

pub use builder::AgentBuilder;

use crate::guardrail::Guardrail;
use crate::middleware::Middleware;
use crate::model::{Model, ModelSettings, ProviderTool, ToolChoice};
use crate::skill::Skill;
use crate::tool::{NameIndex, Tool, Toolset};

/// A model with a prompt, tools and limits. It holds nothing of any call, and cloning it is cheap.
///
/// ```
/// # use invocant_core::{Agent, Reply};
/// # let model = invocant_testing::ScriptedModel::new([Reply::text("Hello.")]);
/// let agent = Agent::builder("support", model).system_prompt("You help customers.").max_turns(8).build()?;
/// # Ok::<_, invocant_core::BuildError>(())
/// ```
#[derive(Clone)]
pub struct Agent(pub(crate) Arc<Definition>);

pub(crate) struct Definition {
    pub(crate) id: Arc<str>,
    pub(crate) description: String,
    pub(crate) model: Box<dyn Model>,
    pub(crate) settings: ModelSettings,
    pub(crate) prompt: prompt::Prompt,
    pub(crate) lists_tools: bool,
    pub(crate) shows_tool_errors: bool,
    pub(crate) tools: Vec<Tool>,
    pub(crate) tools_by_name: NameIndex,
    pub(crate) toolsets: Vec<Toolset>,
    pub(crate) provider_tools: Vec<ProviderTool>,
    pub(crate) tool_choice: ToolChoice,
    pub(crate) hooks: Vec<Hook>,
    pub(crate) guardrails: Vec<Guardrail>,
    pub(crate) middleware: Vec<Box<dyn Middleware>>,
    pub(crate) skills: Vec<Skill>,
    pub(crate) offers_skills: bool,
    pub(crate) handoffs: Vec<AgentRef>,
    pub(crate) limits: Limits,
    /// The system prompt of a call that has no skills, handoffs or appendix, unless it can vary.
    pub(crate) prepared_prompt: Option<String>,
}

impl Definition {
    pub(crate) fn defers_tools(&self) -> bool {
        self.toolsets.iter().any(Toolset::is_deferred)
            || self.tools.iter().any(|tool| tool.0.is_deferred)
    }
}

pub(crate) struct Limits {
    pub(crate) max_turns: u32,
    pub(crate) answers_at_turn_limit: bool,
    pub(crate) max_retries: u32,
    pub(crate) max_repairs: u32,
    pub(crate) max_continuations: u32,
    pub(crate) tool_concurrency: usize,
    pub(crate) tool_timeout: Option<Duration>,
    pub(crate) max_tool_result_bytes: usize,
}

impl Agent {
    /// Its id.
    pub fn id(&self) -> &str {
        &self.0.id
    }

    /// What other agents are told that it is for.
    pub fn description(&self) -> &str {
        &self.0.description
    }
}

impl fmt::Debug for Agent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Agent")
            .field("id", &self.id())
            .field("tools", &self.0.tools)
            .finish_non_exhaustive()
    }
}

/// The id of a registered agent, or an [`Agent`] itself. It converts from either.
#[derive(Clone, Debug)]
pub struct AgentRef(pub(crate) Target);

#[derive(Clone, Debug)]
pub(crate) enum Target {
    Id(Arc<str>),
    Value(Agent),
}

impl AgentRef {
    pub(crate) fn id(&self) -> &str {
        match &self.0 {
            Target::Id(id) => id,
            Target::Value(agent) => agent.id(),
        }
    }
}

impl From<String> for AgentRef {
    fn from(id: String) -> Self {
        id.as_str().into()
    }
}

impl From<&String> for AgentRef {
    fn from(id: &String) -> Self {
        id.as_str().into()
    }
}

impl From<&str> for AgentRef {
    fn from(id: &str) -> Self {
        Self(Target::Id(id.into()))
    }
}

impl From<Agent> for AgentRef {
    fn from(agent: Agent) -> Self {
        Self(Target::Value(agent))
    }
}

impl From<&Agent> for AgentRef {
    fn from(agent: &Agent) -> Self {
        agent.clone().into()
    }
}
