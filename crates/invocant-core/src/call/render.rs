//! The system prompt and the tools, as one call shows them to its model.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::agent::ActiveAgent;
use super::run::Run;
use crate::agent::prompt::{compose, push_part};
use crate::agent::{Agent, builtin, search};
use crate::error::{Failure, InvokeErrorKind};
use crate::event::EventKind;
use crate::log::LoadedSkill;
use crate::skill::Skill;
use crate::tool::{Tool, Toolset};

pub(super) struct RenderedPrompt {
    pub(super) text: String,
    pub(super) appendix_at: usize,
    pub(super) listed: Vec<Tool>,
    /// The tools that the model has to search for.
    pub(super) deferred: Arc<[Tool]>,
    // What it was made from, to tell when it is out of date.
    has_tools: bool,
    loaded_skills: usize,
    toolsets: Vec<Arc<Vec<Tool>>>,
}

/// What can change within one agent's part of a call, apart from its toolsets.
pub(super) struct Wanted<'a> {
    pub(super) has_tools: bool,
    pub(super) loaded: &'a [Arc<LoadedSkill>],
}

impl RenderedPrompt {
    pub(super) fn new(
        active: &ActiveAgent,
        run: &Run,
        wanted: &Wanted<'_>,
    ) -> Result<Self, Failure> {
        let agent = &*active.agent.0;
        let toolsets = Vec::from_iter(agent.toolsets.iter().map(Toolset::snapshot));
        let (mut listed, deferred) =
            if wanted.has_tools { gather(active, run, wanted, &toolsets)? } else { <_>::default() };
        let deferred = Arc::<[Tool]>::from(deferred);
        if !deferred.is_empty() {
            listed.extend(search::tools(&deferred));
        }
        let own = agent.prompt.render(&run.options.variables).map_err(|why| {
            let id = &agent.id;
            InvokeErrorKind::Template
                .because(format_args!("the prompt of the agent {id:?} failed: {why}"))
        })?;
        let mut text = compose(&own, &active.skills, if agent.lists_tools { &listed } else { &[] });
        let appendix_at = text.len();
        push_part(&mut text, run.context().system_prompt_appendix().unwrap_or_default());
        let (has_tools, loaded_skills) = (wanted.has_tools, wanted.loaded.len());
        Ok(Self { text, appendix_at, listed, deferred, has_tools, loaded_skills, toolsets })
    }

    pub(super) fn is_current(&self, agent: &Agent, wanted: &Wanted<'_>) -> bool {
        let mut toolsets = agent.0.toolsets.iter().zip(&self.toolsets);
        (self.has_tools, self.loaded_skills) == (wanted.has_tools, wanted.loaded.len())
            && toolsets.all(|(set, seen)| Arc::ptr_eq(&set.snapshot(), seen))
    }
}

/// The tools that are listed, and those that are deferred.
fn gather(
    active: &ActiveAgent,
    run: &Run,
    wanted: &Wanted<'_>,
    toolsets: &[Arc<Vec<Tool>>],
) -> Result<(Vec<Tool>, Vec<Tool>), Failure> {
    let agent = &*active.agent.0;
    let builtins = builtins(active, wanted)?;
    let mut taken = BTreeSet::from_iter(agent.tools.iter().chain(&builtins).map(Tool::name));
    if agent.defers_tools() {
        taken.extend(search::NAMES);
    }
    let mut tools = Vec::from_iter(agent.tools.iter().map(|tool| (tool, tool.0.is_deferred)));
    tools.extend(builtins.iter().map(|tool| (tool, false)));
    for (set, snapshot) in agent.toolsets.iter().zip(toolsets) {
        for tool in snapshot.iter() {
            let is_deferred = set.is_deferred() || tool.0.is_deferred;
            // A deferred tool's schema reaches the model as text, which no server refuses.
            let refusal = if !taken.insert(tool.name()) {
                Some("its name is taken".to_owned())
            } else if is_deferred {
                None
            } else {
                active.model().check_tool(tool).err().map(|error| error.to_string())
            };
            let Some(why) = refusal else {
                tools.push((tool, is_deferred));
                continue;
            };
            tracing::warn!(tool = tool.name(), "a toolset's tool is left out: {why}");
            run.reporter.emit(|| EventKind::LeftOut { what: tool.name().to_owned(), why });
        }
    }

    let filters = active.skills.iter().map(Skill::allowed_tools);
    let filters = filters.chain(wanted.loaded.iter().map(|skill| skill.allowed_tools.as_deref()));
    for allowed in filters.flatten() {
        let allowed = BTreeSet::from_iter(allowed.iter().map(String::as_str));
        // The loop's own tools stay, since none of them can lift a filter.
        tools.retain(|(tool, _)| tool.0.effect.is_some() || allowed.contains(tool.name()));
    }
    let those = |deferred| tools.iter().filter(move |(_, is_deferred)| *is_deferred == deferred);
    let those = |deferred| those(deferred).map(|(tool, _)| Tool::clone(tool)).collect();
    Ok((those(false), those(true)))
}

/// The tools for skills and handoffs. They do not depend on which offered skills are loaded, so
/// loading one leaves the start of the request as it was.
fn builtins(active: &ActiveAgent, wanted: &Wanted<'_>) -> Result<Vec<Tool>, Failure> {
    let mut tools = Vec::new();
    let offered = Vec::from_iter(active.offered_skills().cloned());
    let is_loaded = |skill: &&Skill| wanted.loaded.iter().any(|loaded| loaded.id == skill.id());
    let in_reach =
        active.skills.iter().chain(&offered).chain(active.known_skills().filter(is_loaded));
    let with_files = Vec::from_iter(in_reach.filter(|skill| skill.reader().is_some()).cloned());
    if !offered.is_empty() {
        tools.push(builtin::load_skill(offered));
    }
    if !with_files.is_empty() {
        tools.push(builtin::read_skill_file(with_files));
    }
    // An agent's own tool keeps its name.
    tools.retain(|tool| active.agent.0.tools.iter().all(|own| own.name() != tool.name()));
    for (index, target) in active.agent.0.handoffs.iter().enumerate() {
        if active.handoff_enabled {
            let target = active.handoff_target(target)?;
            tools.push(builtin::handoff(index, target.id(), target.description()));
        }
    }
    Ok(tools)
}
