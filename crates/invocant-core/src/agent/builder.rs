use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use invocant_context::Hook;

use super::prompt::{Prompt, compose};
use super::{Agent, AgentRef, Definition, Limits, builtin, search};
use crate::error::{BuildError, BuildErrorKind, ModelError};
use crate::guardrail::Guardrail;
use crate::middleware::Middleware;
use crate::model::{Model, ModelSettings, ProviderTool, ToolChoice};
use crate::skill::Skill;
use crate::tool::{Tool, Toolset};

/// Builds an [`Agent`].
#[must_use]
pub struct AgentBuilder {
    agent: Box<Definition>,
    template: Option<String>,
}

impl Agent {
    /// Starts an agent. Calls and handoffs name it by `id`.
    pub fn builder(id: impl Into<String>, model: impl Model) -> AgentBuilder {
        AgentBuilder::new(id.into(), Box::new(model))
    }
}

impl AgentBuilder {
    fn new(id: String, model: Box<dyn Model>) -> Self {
        let limits = Limits {
            max_turns: 32,
            answers_at_turn_limit: false,
            max_retries: 2,
            max_repairs: 2,
            max_continuations: 8,
            tool_concurrency: 16,
            tool_timeout: None,
            max_tool_result_bytes: 256 * 1024,
        };
        let agent = Box::new(Definition {
            id: id.into(),
            description: String::new(),
            model,
            settings: ModelSettings::new(),
            prompt: Prompt::Fixed(String::new()),
            lists_tools: true,
            shows_tool_errors: false,
            tools: Vec::new(),
            tools_by_name: Default::default(),
            toolsets: Vec::new(),
            provider_tools: Vec::new(),
            tool_choice: ToolChoice::Auto,
            hooks: Vec::new(),
            guardrails: Vec::new(),
            middleware: Vec::new(),
            skills: Vec::new(),
            offers_skills: false,
            handoffs: Vec::new(),
            limits,
            prepared_prompt: None,
        });
        Self { agent, template: None }
    }

    /// Says what the agent is for, to the models that can hand off to it or use it as a tool.
    pub fn description(mut self, description: impl Into<String>) -> Self {
        self.agent.description = description.into();
        self
    }

    /// Sets how the model is asked to answer. A call can [override](crate::Invocation::settings)
    /// each setting.
    pub fn settings(mut self, settings: ModelSettings) -> Self {
        self.agent.settings = settings;
        self
    }

    /// Sets the first part of the system prompt, as plain text.
    pub fn system_prompt(mut self, prompt: impl Into<String>) -> Self {
        (self.agent.prompt, self.template) = (Prompt::Fixed(prompt.into()), None);
        self
    }

    /// Sets the first part of the system prompt as a Jinja template over each call's
    /// [variables](crate::Invocation::variable). A variable that is not set fails the call.
    pub fn system_prompt_template(mut self, template: impl Into<String>) -> Self {
        self.template = Some(template.into());
        self
    }

    /// Whether the system prompt lists the tools, a line each. On by default.
    pub fn list_tools(mut self, list: bool) -> Self {
        self.agent.lists_tools = list;
        self
    }

    /// Adds a tool.
    pub fn tool(self, tool: Tool) -> Self {
        self.tools([tool])
    }

    /// Adds tools.
    pub fn tools(mut self, tools: impl IntoIterator<Item = Tool>) -> Self {
        self.agent.tools.extend(tools);
        self
    }

    /// Adds tools that can change later.
    pub fn toolset(mut self, toolset: Toolset) -> Self {
        self.agent.toolsets.push(toolset);
        self
    }

    /// Adds a tool that the provider runs itself, such as web search. Hooks do not see its uses.
    pub fn provider_tool(mut self, tool: ProviderTool) -> Self {
        self.agent.provider_tools.push(tool);
        self
    }

    /// Whether the model must call a tool in this agent's first turn of a call. Later turns are
    /// free, or it could never answer; only [`ToolChoice::None`] holds for all.
    pub fn tool_choice(mut self, choice: ToolChoice) -> Self {
        self.agent.tool_choice = choice;
        self
    }

    /// How many tool calls of one turn run at once. 16 by default; 1 runs them in order.
    pub fn tool_concurrency(mut self, calls: usize) -> Self {
        self.agent.limits.tool_concurrency = calls;
        self
    }

    /// Limits each run of a tool that has no [timeout of its own](Tool::timeout). None by default.
    pub fn tool_timeout(mut self, timeout: Duration) -> Self {
        self.agent.limits.tool_timeout = Some(timeout);
        self
    }

    /// Cuts the middle out of a tool result's text that is longer than this, and tells the model so.
    /// 256 KiB by default.
    pub fn max_tool_result_bytes(mut self, bytes: usize) -> Self {
        self.agent.limits.max_tool_result_bytes = bytes;
        self
    }

    /// Shows the model the whole of each tool's error, with its causes, in place of "the tool
    /// failed". Off by default, since such errors hold paths, queries and addresses, which then go
    /// to the provider and into history. A hook's error stays hidden.
    pub fn show_tool_errors(mut self, show: bool) -> Self {
        self.agent.shows_tool_errors = show;
        self
    }

    /// Adds a hook, which runs after the context's, whatever the context is. It stays on after a
    /// handoff, and also checks the tool calls of children.
    pub fn hook(mut self, hook: Hook) -> Self {
        self.agent.hooks.push(hook);
        self
    }

    /// Adds a check on each of the user's messages, which gets what the one before it has passed.
    /// It stays on after a handoff. It does not reach into children.
    pub fn guardrail(mut self, guardrail: Guardrail) -> Self {
        self.agent.guardrails.push(guardrail);
        self
    }

    /// Adds a middleware inside those already there.
    pub fn middleware(mut self, middleware: impl Middleware) -> Self {
        self.agent.middleware.push(Box::new(middleware));
        self
    }

    /// Adds skills that a call to this agent can switch on. Each wins over an earlier one of the same
    /// id, and over the runtime's.
    pub fn skills(mut self, skills: impl IntoIterator<Item = Skill>) -> Self {
        self.agent.skills.extend(skills);
        self
    }

    /// Shows the model the descriptions of this agent's skills and the runtime's, and lets it load
    /// one with the tool `load_skill`. Off by default.
    ///
    /// The skill's instructions are that tool's result. They stay in view, and its filter in force,
    /// for the rest of the conversation.
    pub fn offer_skills(mut self, offer: bool) -> Self {
        self.agent.offers_skills = offer;
        self
    }

    /// Lets the model pass the call to another agent, with the tool `transfer_to_<id>`, in calls
    /// that [enable it](crate::Invocation::enable_handoff).
    ///
    /// Of two handoffs in one reply, only the first counts. An id names one of the agents that have taken
    /// part in the call, or else a registered one. So a handoff back reaches an agent that was built for
    /// one tenant.
    pub fn handoff(mut self, agent: impl Into<AgentRef>) -> Self {
        self.agent.handoffs.push(agent.into());
        self
    }

    /// How many replies a call may take. 32 by default. A call keeps its first agent's limit.
    pub fn max_turns(mut self, turns: u32) -> Self {
        self.agent.limits.max_turns = turns;
        self
    }

    /// At the turn limit, asks once more for an answer, with no tools, in place of failing.
    pub fn answer_at_turn_limit(mut self, answer: bool) -> Self {
        self.agent.limits.answers_at_turn_limit = answer;
        self
    }

    /// How often a request that failed in a [retryable](crate::ModelError::is_retryable) way is
    /// sent again. 2 by default.
    ///
    /// The wait is what the provider asked for, up to a minute, or else doubles from half a second
    /// to eight, each with jitter. A wait that would pass the deadline is not begun.
    pub fn max_retries(mut self, retries: u32) -> Self {
        self.agent.limits.max_retries = retries;
        self
    }

    /// How often [`invoke_structured`](crate::Runtime::invoke_structured) asks the model to correct
    /// its answer. 2 by default. These turns do not count against the turn limit.
    pub fn max_repairs(mut self, repairs: u32) -> Self {
        self.agent.limits.max_repairs = repairs;
        self
    }

    /// How often [`invoke_generate`](crate::Runtime::invoke_generate) goes on past the model's token
    /// limit. 8 by default. These turns do not count against the turn limit.
    pub fn max_continuations(mut self, continuations: u32) -> Self {
        self.agent.limits.max_continuations = continuations;
        self
    }

    /// Checks the agent and prepares its prompt.
    ///
    /// # Errors
    ///
    /// On an invalid or duplicate tool, a schema that cannot be checked, a template's syntax error,
    /// a turn or concurrency limit of zero, or a model setting that is out of range.
    pub fn build(self) -> Result<Agent, BuildError> {
        let mut agent = self.agent;
        let prepared = prepare(&mut agent, self.template);
        prepared.map_err(|error| {
            BuildError::new(error.kind(), format!("agent {:?}: {error}", agent.id))
        })?;
        Ok(Agent(Arc::from(agent)))
    }
}

fn prepare(agent: &mut Definition, template: Option<String>) -> Result<(), BuildError> {
    if agent.limits.max_turns == 0 || agent.limits.tool_concurrency == 0 {
        let message = "max_turns and tool_concurrency must be at least 1".to_owned();
        return Err(BuildError::new(BuildErrorKind::InvalidSetting, message));
    }
    let invalid =
        |why: ModelError| BuildError::new(BuildErrorKind::InvalidSetting, why.to_string());
    agent.settings.check().map_err(invalid)?;
    if let Some(source) = template {
        agent.prompt = Prompt::compile(source).map_err(|error| {
            BuildError::new(BuildErrorKind::Template, format!("its prompt template has a {error}"))
        })?;
    }
    Skill::keep_last_of_each_id(&mut agent.skills);
    check_tools(agent)?;
    let varies = !agent.toolsets.is_empty()
        || agent.offers_skills
        || agent.defers_tools()
        || agent.tools.iter().any(|tool| tool.0.background.is_some());
    if let (Prompt::Fixed(own), false) = (&agent.prompt, varies) {
        agent.prepared_prompt =
            Some(compose(own, &[], if agent.lists_tools { &agent.tools } else { &[] }));
    }
    Ok(())
}

/// Checks the agent's tools beside those that the loop will add, and against its model.
fn check_tools(agent: &Definition) -> Result<(), BuildError> {
    let mut tools = agent.tools.clone();
    if agent.offers_skills && agent.skills.iter().any(Skill::is_offered) {
        tools.push(builtin::load_skill(agent.skills.clone()));
    }
    if agent.defers_tools() {
        tools.extend(search::tools(&Arc::default()));
    }
    tools.extend(agent.handoffs.iter().map(|target| builtin::handoff(0, target.id(), "")));
    tools.extend(agent.toolsets.iter().flat_map(Toolset::tools));
    Tool::check_all(&tools)?;
    let mut names = BTreeSet::from_iter(tools.iter().map(Tool::name));
    if let Some(twin) = agent.provider_tools.iter().find(|tool| !names.insert(tool.name())) {
        let message = format!("another tool has the name of the provider's {:?}", twin.name());
        return Err(BuildError::new(BuildErrorKind::Duplicate, message));
    }
    let refuse = |tool: &Tool, why: &dyn fmt::Display| {
        let message = format!("the tool {:?} cannot be used: {why}", tool.name());
        BuildError::new(BuildErrorKind::InvalidTool, message)
    };
    for tool in agent.tools.iter().chain(agent.skills.iter().filter_map(Skill::reader)) {
        tool.schema_flaw().map_or(Ok(()), |why| Err(refuse(tool, &why)))?;
    }
    let mut listed = agent.tools.iter().filter(|tool| !tool.0.is_deferred);
    listed.try_for_each(|tool| agent.model.check_tool(tool).map_err(|why| refuse(tool, &why)))
}

impl fmt::Debug for AgentBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AgentBuilder").field("id", &self.agent.id).finish_non_exhaustive()
    }
}
