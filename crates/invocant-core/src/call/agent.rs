//! Which agent is answering, and what the agents before it left in force.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::Arc;

use invocant_context::{Hook, InvokeContext};

use super::overrides::Overrides;
use super::rendered::RenderedPrompt;
use super::shared::Shared;
use crate::agent::{Agent, AgentRef, Target};
use crate::call_state::{CallState, Checks};
use crate::error::{Failure, InvokeErrorKind};
use crate::event::EventKind;
use crate::guardrail::Guardrail;
use crate::log::{AgentRecord, CallSetup, ToolFilter};
use crate::model::{Model, ModelSettings, ProviderTool};
use crate::reporter::Reporter;
use crate::skill::Skill;
use crate::tool::{Tool, Validator};

/// The live side of a [`CallSetup`]: the agents and skills that its ids stand for.
pub(crate) struct ActiveAgent {
    pub(super) shared: Arc<Shared>,
    pub(super) agent: Agent,
    /// The agents that handed off, oldest first.
    earlier: Vec<Agent>,
    /// How many of the log's handoffs have been followed.
    handoffs: u32,
    pub(super) handoff_enabled: bool,
    pub(super) overrides: Option<Arc<Overrides>>,
    pub(super) tool_filter: Option<Arc<ToolFilter>>,
    /// The skills that the application switched on.
    pub(super) skills: Vec<Skill>,
    /// `None` while the call changes nothing of the prompt and tools that the agent was built with.
    pub(super) rendered: Option<Box<RenderedPrompt>>,
}

impl ActiveAgent {
    pub(crate) fn new(
        shared: Arc<Shared>,
        agent: Agent,
        overrides: Option<Arc<Overrides>>,
    ) -> Self {
        let (earlier, skills) = Default::default();
        Self {
            shared,
            agent,
            earlier,
            handoffs: 0,
            handoff_enabled: false,
            overrides,
            tool_filter: None,
            skills,
            rendered: None,
        }
    }

    /// How the log names the active agent.
    pub(super) fn record(&self) -> AgentRecord {
        record_of(&self.agent, self.shared.catalog.has(&self.agent))
    }

    /// Finds the agents of `call` again. `self` is the agent that the invocation names.
    pub(super) fn restore(&self, call: &CallSetup) -> Result<Self, Failure> {
        let missing = |record: &AgentRecord| {
            InvokeErrorKind::UnknownAgent.because(format_args!(
                "the call cannot go on without its agent {:?}: register that, or name the call's \
                 first agent as the same value",
                record.id
            ))
        };
        let agent = self.find(&call.agent, call).ok_or_else(|| missing(&call.agent))?;
        let mut restored = Self::new(self.shared.clone(), agent, self.overrides.clone());
        restored.handoffs = call.handoffs;
        for record in &call.earlier_agents {
            match self.find(record, call) {
                Some(agent) => restored.earlier.push(agent),
                // Without it a hook would not run, or a handoff back would reach a stranger.
                None if record.has_hooks
                    || self.shared.catalog.agents.contains_key(&*record.id) =>
                {
                    return Err(missing(record));
                }
                None => {}
            }
        }
        Ok(restored)
    }

    fn find(&self, record: &AgentRecord, call: &CallSetup) -> Option<Agent> {
        let registered = |record: &AgentRecord| {
            self.shared.catalog.agents.get(&*record.id).filter(|_| !record.is_unregistered)
        };
        // A registered agent that shares a value's id has other hooks, and may have another's key.
        let is_stranger = record.is_unregistered && self.shared.catalog.has(&self.agent);
        let found = if self.agent.id() == &*record.id && !is_stranger {
            Some(&self.agent)
        } else if record.is_unregistered {
            let others = call.earlier_agents.iter().chain([&call.agent]).filter_map(registered);
            [&self.agent].into_iter().chain(others).find_map(|agent| reachable(agent, &record.id))
        } else {
            registered(record)
        };
        found.cloned()
    }

    pub(super) fn id(&self) -> &str {
        self.agent.id()
    }

    pub(super) fn model(&self) -> &dyn Model {
        self.own_model().unwrap_or(&*self.agent.0.model)
    }

    /// The model that the invocation gave.
    pub(super) fn own_model(&self) -> Option<&dyn Model> {
        self.overrides.as_ref()?.model.as_deref()
    }

    pub(super) fn validator(&self) -> Option<&dyn Validator> {
        self.shared.validator.as_deref()
    }

    /// The call's agents, with the active one last.
    fn chain(&self) -> impl Iterator<Item = &Agent> + Clone {
        self.earlier.iter().chain([&self.agent])
    }

    /// The hooks of the agents above the call, and then of its own. One that several of its own
    /// share runs in the latest one's place.
    pub(super) fn hooks(&self) -> impl Iterator<Item = &Hook> {
        let inherited = self.overrides.iter().flat_map(|overrides| &overrides.inherited_hooks);
        inherited.chain(self.gather(|agent| &agent.0.hooks, Hook::eq))
    }

    /// Leaves the hooks and the hidden tools where the call's children find them.
    pub(crate) fn pass_checks_down(&self, context: &InvokeContext) {
        let Some(call) = CallState::of(context) else { return };
        let given = self.overrides.as_ref().map(|overrides| &overrides.tools);
        let hidden = self.tool_filter.as_deref().or(given).into_iter().flat_map(ToolFilter::hidden);
        let hooks = self.hooks().cloned().collect();
        let checks = Checks { hooks, hidden_tools: hidden.cloned().collect() };
        // A hook's destructor is the application's code, so it runs after the lock is released.
        let earlier = mem::replace(&mut *call.checks.lock(), checks);
        drop(earlier);
    }

    /// The guardrails of the call's agents, in the same way as their hooks.
    pub(super) fn guardrails(&self) -> Vec<&Guardrail> {
        self.gather(|agent| &agent.0.guardrails, Guardrail::is)
    }

    pub(super) fn has_guardrails(&self) -> bool {
        self.chain().any(|agent| !agent.0.guardrails.is_empty())
    }

    fn gather<T>(&self, of: impl Fn(&Agent) -> &[T], is: impl Fn(&T, &T) -> bool) -> Vec<&T> {
        let mut all: Vec<&T> = Vec::new();
        for agent in self.chain() {
            all.retain(|earlier| !of(agent).iter().any(|own| is(own, earlier)));
            all.extend(of(agent));
        }
        all
    }

    /// The skills of the call's agents, and then the runtime's.
    pub(super) fn known_skills(&self) -> impl Iterator<Item = &Skill> {
        self.chain().flat_map(|agent| &agent.0.skills).chain(&self.shared.catalog.skills)
    }

    /// The skills that the model may load. The agent's win over the runtime's of the same id.
    pub(super) fn offered_skills(&self) -> impl Iterator<Item = &Skill> {
        let own = &self.agent.0.skills;
        let all = self.agent.0.offers_skills.then(|| own.iter().chain(&self.shared.catalog.skills));
        let mut seen = BTreeSet::new();
        all.into_iter()
            .flatten()
            .filter(move |&skill| seen.insert(skill.id()) && skill.is_offered())
    }

    /// Takes the options that `call` has for its agents.
    pub(super) fn configure(&mut self, call: &CallSetup) -> Result<(), Failure> {
        let skills =
            if call.skills.is_empty() { Vec::new() } else { self.find_skills(&call.skills)? };
        (self.skills, self.handoff_enabled, self.rendered) = (skills, call.handoff_enabled, None);
        self.tool_filter = call.tools.clone();
        Ok(())
    }

    fn find_skills(&self, ids: &[String]) -> Result<Vec<Skill>, Failure> {
        let mut known = BTreeMap::new();
        for skill in self.known_skills() {
            known.entry(skill.id()).or_insert(skill);
        }
        let find = |id: &String| {
            known.get(id.as_str()).copied().cloned().ok_or_else(|| {
                let known = Vec::from_iter(self.known_skills().map(Skill::id));
                InvokeErrorKind::UnknownSkill.because(format_args!(
                    "there is no skill {id:?}: add it to the agent or the runtime, or use one of {known:?}"
                ))
            })
        };
        ids.iter().map(find).collect()
    }

    /// The agent behind a handoff. An id names one of this call's own agents before the runtime's,
    /// which may be another tenant's.
    pub(super) fn handoff_target<'a>(&'a self, target: &'a AgentRef) -> Result<&'a Agent, Failure> {
        match (&target.0, self.chain().find(|agent| agent.id() == target.id())) {
            (Target::Id(_), Some(own)) => Ok(own),
            _ => self.shared.catalog.agent(target),
        }
    }

    /// Switches to the agent that the log has handed off to, if it has.
    pub(super) fn follow_handoff(
        &mut self,
        call: &CallSetup,
        reporter: &Reporter,
    ) -> Result<(), Failure> {
        if call.handoffs == self.handoffs {
            return Ok(());
        }
        let by_id = AgentRef::from(&*call.agent.id);
        let listed = self.agent.0.handoffs.iter().find(|target| target.id() == by_id.id());
        let to = self.handoff_target(listed.unwrap_or(&by_id))?.clone();
        reporter.emit(|| EventKind::Handoff { from: self.id().into(), to: to.id().into() });
        self.switch_to(to);
        self.pass_checks_down(&reporter.context);
        Ok(())
    }

    pub(super) fn switch_to(&mut self, to: Agent) {
        self.earlier.push(mem::replace(&mut self.agent, to));
        self.earlier.retain(|earlier| !Arc::ptr_eq(&earlier.0, &self.agent.0));
        (self.handoffs, self.rendered) = (self.handoffs.wrapping_add(1), None);
    }

    /// The system prompt, and where its appendix starts.
    pub(super) fn prompt(&self) -> (&str, usize) {
        let prepared = self.agent.0.prepared_prompt.as_deref().unwrap_or_default();
        let rendered = self.rendered.as_deref();
        rendered.map_or((prepared, prepared.len()), |own| (&own.text, own.appendix_at))
    }

    /// The tools that the model is shown.
    pub(super) fn tools(&self) -> &[Tool] {
        self.rendered.as_ref().map_or(&self.agent.0.tools, |rendered| &rendered.listed)
    }

    pub(super) fn provider_tools(&self) -> &[ProviderTool] {
        self.rendered.as_ref().map_or(&self.agent.0.provider_tools, |own| &own.provider_tools)
    }

    pub(super) fn settings(&self) -> &ModelSettings {
        self.rendered.as_ref().map_or(&self.agent.0.settings, |rendered| &rendered.settings)
    }

    /// The tool that starts a background child, and its agent, which may have handed off since.
    pub(super) fn background_tool(&self, name: &str) -> (&Agent, Option<&Tool>) {
        let starts_child = |tool: &&Tool| tool.name() == name && tool.0.background.is_some();
        let own = self.tool(name).filter(starts_child).map(|tool| (&self.agent, Some(tool)));
        let earlier =
            self.earlier.iter().rev().map(|agent| (agent, agent.0.tools.iter().find(starts_child)));
        // A request that has no tools, as the last one at the turn limit, lists none.
        let unlisted = (&self.agent, self.agent.0.tools.iter().find(starts_child));
        own.into_iter()
            .chain([unlisted])
            .chain(earlier)
            .find(|(_, tool)| tool.is_some())
            .unwrap_or(unlisted)
    }

    /// The tool of this name, whether it is shown or deferred.
    pub(super) fn tool(&self, name: &str) -> Option<&Tool> {
        match &self.rendered {
            Some(rendered) => rendered.tool(name),
            None => self.agent.0.tools_by_name.find(&self.agent.0.tools, name),
        }
    }
}

/// How the log names `agent`.
pub(super) fn record_of(agent: &Agent, is_registered: bool) -> AgentRecord {
    AgentRecord {
        id: agent.0.id.clone(),
        is_unregistered: !is_registered,
        has_hooks: !agent.0.hooks.is_empty() || !agent.0.guardrails.is_empty(),
    }
}

/// The agent with this id among those that `from` hands off to as values, at any depth.
fn reachable<'a>(from: &'a Agent, id: &str) -> Option<&'a Agent> {
    from.0.handoffs.iter().find_map(|target| match &target.0 {
        Target::Value(agent) if agent.id() == id => Some(agent),
        Target::Value(agent) => reachable(agent, id),
        Target::Id(_) => None,
    })
}
