//! Who is answering, and with which prompt and tools. A handoff or a loaded skill changes it.

use std::mem;
use std::sync::Arc;

use super::{Goal, Host, Record, Step};
use crate::agent::prompt::{Variables, compose, push_part};
use crate::agent::{Agent, builtin};
use crate::context::InvokeContext;
use crate::error::{InvokeErrorKind, ModelError};
use crate::event::EventKind;
use crate::hook::Hook;
use crate::message::{Reply, ToolCall};
use crate::middleware::NextModel;
use crate::model::{ModelRequest, ToolChoice};
use crate::skill::Skill;
use crate::store::HistoryStore;
use crate::sync::Mutex;
use crate::tool::{Effect, Tool, Toolset};

pub(crate) struct Stage {
    host: Arc<Host>,
    pub(super) agent: Agent,
    pub(super) goal: Goal,
    pub(super) supplied: Option<InvokeContext>,
    variables: Variables,
    handoff_enabled: bool,
    uses_history: bool,
    skills: Vec<Skill>,
    /// The hooks of the agents that handed off.
    pub(super) earlier_hooks: Vec<Hook>,
    /// The calls to the loop's own tools in this batch, by index, as the hooks left them.
    pub(super) pending_effects: Mutex<Vec<(usize, Effect, ToolCall)>>,
    /// `None` where what the agent prepared will do.
    view: Option<Box<View>>,
    is_stale: bool,
    is_first_turn: bool,
    pub(super) turns_left: u32,
    pub(super) is_past_last_turn: bool,
}

/// What the caller asked for, whichever agent answers.
pub(crate) struct Brief {
    pub(crate) goal: Goal,
    /// The context that the caller gave, whose queues are further inboxes.
    pub(crate) supplied: Option<InvokeContext>,
    pub(crate) variables: Variables,
    pub(crate) handoff_enabled: bool,
    pub(crate) uses_history: bool,
}

/// What one call shows its model.
struct View {
    prompt: String,
    appendix_at: usize,
    tools: Option<Vec<Tool>>,
    toolsets: Vec<Arc<Vec<Tool>>>,
}

impl View {
    fn shows(&self, toolsets: &[Toolset]) -> bool {
        toolsets.iter().zip(&self.toolsets).all(|(set, seen)| Arc::ptr_eq(&set.snapshot(), seen))
    }
}

impl Stage {
    #[inline]
    pub(crate) fn new(host: Arc<Host>, agent: Agent, brief: Brief) -> Self {
        let Brief { goal, supplied, variables, handoff_enabled, uses_history } = brief;
        Self {
            turns_left: agent.0.limits.max_turns,
            host,
            agent,
            goal,
            supplied,
            variables,
            handoff_enabled,
            uses_history,
            skills: Vec::new(),
            earlier_hooks: Vec::new(),
            pending_effects: Mutex::default(),
            view: None,
            is_stale: true,
            is_first_turn: true,
            is_past_last_turn: false,
        }
    }

    /// Finds the active skills and makes the prompt, so that a fault in either shows before any I/O.
    #[inline]
    pub(super) fn enter(&mut self, context: &InvokeContext) -> Step {
        for id in context.skills() {
            self.activate(id)?;
        }
        self.refresh(context)
    }

    pub(super) fn history(&self, context: &InvokeContext) -> Option<(&dyn HistoryStore, Arc<str>)> {
        let store = self.host.history.as_deref().filter(|_| self.uses_history)?;
        Some((store, context.session()?.clone()))
    }

    pub(super) fn tools(&self) -> &[Tool] {
        self.view.as_ref().and_then(|view| view.tools.as_deref()).unwrap_or(&self.agent.0.tools)
    }

    pub(super) fn tool(&self, name: &str) -> Option<&Tool> {
        self.tools().iter().find(|tool| tool.name() == name)
    }

    #[inline]
    pub(super) fn ask<'a>(
        &'a self,
        record: &'a Record,
    ) -> impl Future<Output = Result<Reply, ModelError>> {
        let (agent, tools) = (&*self.agent.0, self.tools());
        let prepared = agent.prepared_prompt.as_deref().unwrap_or_default();
        let (system_prompt, appendix_at) = self
            .view
            .as_ref()
            .map_or((prepared, prepared.len()), |view| (&view.prompt, view.appendix_at));
        let applies = match &agent.tool_choice {
            ToolChoice::Named { name } => self.is_first_turn && self.tool(name).is_some(),
            choice => !tools.is_empty() && (self.is_first_turn || *choice == ToolChoice::None),
        };
        let request = ModelRequest {
            system_prompt,
            appendix_at,
            tools,
            tool_choice: if applies { &agent.tool_choice } else { &ToolChoice::Auto },
            output_schema: self.goal.schema(),
            reporter: Some(&record.reporter),
            ..ModelRequest::new(record.messages())
        };
        let (model, max_retries) = (&*agent.model, agent.limits.max_retries);
        NextModel::new(&agent.middleware, model, max_retries, &record.reporter).run_unboxed(request)
    }

    pub(super) fn count_turn(&mut self) {
        self.turns_left = self.turns_left.saturating_sub(1);
        self.is_first_turn = false;
    }

    pub(super) fn refund_turn(&mut self) {
        self.turns_left += 1;
    }

    pub(super) fn pass_last_turn(&mut self) {
        (self.is_past_last_turn, self.is_stale) = (true, true);
    }

    /// Loads the skills and makes the handoff that the last `batch` messages have confirmed.
    pub(super) fn apply_effects(&mut self, record: &Record, batch: usize) -> Step {
        let mut effects = mem::take(&mut *self.pending_effects.lock());
        // Skills first, while the agent that offers them is still the current one.
        effects.sort_by_key(|(index, effect, _)| (*effect != Effect::LoadSkill, *index));
        let results = &record.messages()[record.messages().len() - batch..];
        for (index, effect, call) in effects {
            match effect {
                _ if results[index].as_tool_result().is_none_or(|result| result.is_error()) => {}
                Effect::Handoff(target) => self.hand_off(target, record)?,
                Effect::LoadSkill => {
                    if let Ok(builtin::LoadSkill { id }) = serde_json::from_str(call.arguments()) {
                        self.activate(&id)?;
                    }
                }
            }
        }
        Ok(())
    }

    fn hand_off(&mut self, target: usize, record: &Record) -> Step {
        let to = self.host.catalog.agent(&self.agent.0.handoffs[target])?.clone();
        let from = mem::replace(&mut self.agent, to);
        record
            .reporter
            .emit(|| EventKind::Handoff { from: from.id().into(), to: self.agent.id().into() });
        // Each hook runs once for a tool call, also when agents hand back and forth.
        self.earlier_hooks.extend(from.0.hooks.iter().cloned());
        self.earlier_hooks.retain(|hook| !self.agent.0.hooks.iter().any(|own| own.is(hook)));
        (self.is_stale, self.is_first_turn) = (true, true);
        Ok(())
    }

    fn activate(&mut self, id: &str) -> Step {
        if self.skills.iter().all(|active| active.id() != id) {
            self.skills.push(self.host.catalog.skill(&self.agent, id)?.clone());
            self.is_stale = true;
        }
        Ok(())
    }

    /// Brings the prompt and the tools up to date.
    #[inline]
    pub(super) fn refresh(&mut self, context: &InvokeContext) -> Step {
        let is_current = match &self.view {
            Some(view) => !self.is_stale && view.shows(&self.agent.0.toolsets),
            None => !self.is_stale || self.needs_no_view(context),
        };
        self.is_stale = false;
        if is_current { Ok(()) } else { self.renew_view(context) }
    }

    #[inline(never)]
    fn renew_view(&mut self, context: &InvokeContext) -> Step {
        let appendix = context.system_prompt_appendix();
        self.view =
            if self.needs_no_view(context) { None } else { Some(self.make_view(appendix)?) };
        Ok(())
    }

    #[inline]
    fn needs_no_view(&self, context: &InvokeContext) -> bool {
        context.system_prompt_appendix().is_none() && self.prepared_prompt().is_some()
    }

    fn has_tools(&self) -> bool {
        self.goal.has_tools() && !self.is_past_last_turn
    }

    /// What the agent prepared, unless this call changes the prompt or the tools.
    fn prepared_prompt(&self) -> Option<&str> {
        let hands_off = self.handoff_enabled && !self.agent.0.handoffs.is_empty();
        let is_plain = self.has_tools() && !hands_off && self.skills.is_empty();
        self.agent.0.prepared_prompt.as_deref().filter(|_| is_plain)
    }

    fn make_view(&self, appendix: Option<&str>) -> Step<Box<View>> {
        let agent = &*self.agent.0;
        let toolsets = Vec::from_iter(agent.toolsets.iter().map(Toolset::snapshot));
        let (mut prompt, tools) = match self.prepared_prompt() {
            Some(prepared) => (prepared.to_owned(), None),
            None => {
                let tools =
                    if self.has_tools() { self.gather_tools(&toolsets)? } else { Vec::new() };
                let own = agent.prompt.render(&self.variables).map_err(|why| {
                    let id = &agent.id;
                    InvokeErrorKind::Template
                        .because(format_args!("the prompt of the agent {id:?} failed: {why}"))
                })?;
                (
                    compose(&own, &self.skills, if agent.lists_tools { &tools } else { &[] }),
                    Some(tools),
                )
            }
        };
        let appendix_at = prompt.len();
        push_part(&mut prompt, appendix.unwrap_or_default());
        Ok(Box::new(View { prompt, appendix_at, tools, toolsets }))
    }

    fn gather_tools(&self, toolsets: &[Arc<Vec<Tool>>]) -> Step<Vec<Tool>> {
        let mut tools = self.agent.0.tools.clone();
        for (index, target) in
            self.agent.0.handoffs.iter().enumerate().filter(|_| self.handoff_enabled)
        {
            let target = self.host.catalog.agent(target)?;
            tools.push(builtin::handoff(index, target.id(), target.description()));
        }
        for tool in toolsets.iter().flat_map(|set| set.iter()) {
            if tools.iter().any(|earlier| earlier.name() == tool.name()) {
                tracing::warn!(
                    tool = tool.name(),
                    "a toolset's tool is left out: its name is taken"
                );
            } else {
                tools.push(tool.clone());
            }
        }
        tools.retain(|tool| {
            tool.0.effect.is_some() || self.skills.iter().all(|skill| skill.allows(tool.name()))
        });
        Ok(tools)
    }
}
