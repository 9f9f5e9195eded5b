//! Works out the system prompt, the tools and the settings that one call shows to its model.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::agent::ActiveAgent;
use super::rendered::RenderedPrompt;
use super::run::Run;
use crate::agent::prompt::{compose, push_part};
use crate::agent::{builtin, search};
use crate::error::{Failure, InvokeErrorKind};
use crate::event::EventKind;
use crate::log::{LoadedSkill, ToolFilter};
use crate::model::ProviderTool;
use crate::skill::Skill;
use crate::tool::{Tool, Toolset};

/// What can change within one agent's part of a call, apart from its toolsets.
struct Wanted<'a> {
    has_tools: bool,
    loaded: &'a [Arc<LoadedSkill>],
}

impl ActiveAgent {
    /// The agent's toolsets, and then the invocation's.
    pub(super) fn toolsets(&self) -> impl Iterator<Item = &Toolset> {
        let own = self.overrides.iter().flat_map(|overrides| &overrides.toolsets);
        self.agent.0.toolsets.iter().chain(own)
    }

    /// Brings the prompt, the tools and what children inherit up to date. It fails if no answer could
    /// be checked, so that no request is paid for in vain.
    pub(super) fn refresh(&mut self, run: &Run, has_tools: bool) -> Result<(), Failure> {
        run.output.check_schema()?;
        self.pass_checks_down(run.context());
        let wanted = Wanted { has_tools, loaded: &run.journal.state.skills };
        let is_current = match &self.rendered {
            Some(rendered) => rendered.is_current(self, &wanted),
            None => {
                let hands_off = self.handoff_enabled && !self.agent.0.handoffs.is_empty();
                let has_skills = !self.skills.is_empty() || !wanted.loaded.is_empty();
                self.agent.0.prepared_prompt.is_some()
                    && run.context().system_prompt_appendix().is_none()
                    && (self.overrides.is_none() && self.tool_filter.is_none())
                    && (has_tools && !hands_off && !has_skills)
            }
        };
        if !is_current {
            self.rendered = Some(Box::new(RenderedPrompt::new(self, run, &wanted)?));
        }
        Ok(())
    }
}

impl RenderedPrompt {
    fn new(active: &ActiveAgent, run: &Run, wanted: &Wanted<'_>) -> Result<Self, Failure> {
        let agent = &*active.agent.0;
        let toolsets = Vec::from_iter(active.toolsets().map(Toolset::snapshot));
        let filters = Filters::new(active, wanted);
        let (mut listed, deferred) = match wanted.has_tools {
            true => gather(active, run, wanted, &toolsets, &filters)?,
            false => <_>::default(),
        };
        let mut provider_tools = agent.provider_tools.clone();
        provider_tools.retain(|tool| wanted.has_tools && filters.allow(tool.name()));
        let own_settings = active.overrides.as_ref().map(|overrides| overrides.settings.clone());
        let settings = own_settings.unwrap_or_default().or(&agent.settings);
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
        Ok(Self {
            by_name: Default::default(),
            text,
            appendix_at,
            listed,
            deferred,
            provider_tools,
            settings,
            has_tools,
            loaded_skills,
            toolsets,
        })
    }

    fn is_current(&self, agent: &ActiveAgent, wanted: &Wanted<'_>) -> bool {
        let mut toolsets = agent.toolsets().zip(&self.toolsets);
        (self.has_tools, self.loaded_skills) == (wanted.has_tools, wanted.loaded.len())
            && toolsets.all(|(set, seen)| Arc::ptr_eq(&set.snapshot(), seen))
    }
}

/// The call's own filter on the tools, and those of its active skills.
struct Filters<'a> {
    own: Option<&'a ToolFilter>,
    of_skills: Vec<BTreeSet<&'a str>>,
}

impl<'a> Filters<'a> {
    fn new(active: &'a ActiveAgent, wanted: &Wanted<'a>) -> Self {
        let loaded = wanted.loaded.iter().map(|skill| skill.allowed_tools.as_deref());
        let lists = active.skills.iter().map(Skill::allowed_tools).chain(loaded).flatten();
        let of_skills = lists.map(|names| names.iter().map(String::as_str).collect()).collect();
        Self { own: active.tool_filter.as_deref(), of_skills }
    }

    fn allow(&self, name: &str) -> bool {
        self.own.is_none_or(|own| own.allows(name))
            && self.of_skills.iter().all(|allowed| allowed.contains(name))
    }

    /// The loop's own tools stay unless they are hidden by name, since none can lift a filter.
    fn keep(&self, tool: &Tool) -> bool {
        match tool.0.effect {
            Some(_) => !self.own.is_some_and(|own| own.hides(tool.name())),
            None => self.allow(tool.name()),
        }
    }
}

/// The tools that are listed, and those that are deferred.
fn gather(
    active: &ActiveAgent,
    run: &Run,
    wanted: &Wanted<'_>,
    toolsets: &[Arc<Vec<Tool>>],
    filters: &Filters<'_>,
) -> Result<(Vec<Tool>, Vec<Tool>), Failure> {
    let agent = &*active.agent.0;
    let mut builtins = builtins(active, wanted)?;
    let mut all = agent.tools.iter().chain(toolsets.iter().flat_map(|tools| tools.iter()));
    if all.any(|tool| tool.0.background.is_some() && filters.keep(tool)) {
        let is_free = |tool: &Tool| agent.tools.iter().all(|own| own.name() != tool.name());
        builtins.extend(builtin::for_background_children().into_iter().filter(is_free));
    }
    let mut taken = BTreeSet::from_iter(agent.tools.iter().chain(&builtins).map(Tool::name));
    if agent.defers_tools() || active.toolsets().any(Toolset::is_deferred) {
        taken.extend(search::NAMES);
    }
    taken.extend(agent.provider_tools.iter().map(ProviderTool::name));

    let mut tools = Vec::new();
    let mut add = |tool, is_deferred, refusal: Option<String>| match refusal {
        None => tools.push((tool, is_deferred)),
        Some(why) => {
            tracing::warn!(tool = Tool::name(tool), "a tool is left out: {why}");
            run.reporter.emit(|| EventKind::LeftOut { what: Tool::name(tool).to_owned(), why });
        }
    };
    // A deferred tool's schema reaches the model as text, which no server refuses.
    let refusal = |tool: &Tool, is_deferred: bool| match is_deferred {
        true => None,
        false => active.model().check_tool(tool).err().map(|error| error.to_string()),
    };
    for tool in agent.tools.iter().chain(&builtins).filter(|tool| filters.keep(tool)) {
        // The agent's own model has seen these when the agent was built.
        let refusal = active.own_model().and_then(|_| refusal(tool, tool.0.is_deferred));
        add(tool, tool.0.is_deferred, refusal);
    }
    for (set, snapshot) in active.toolsets().zip(toolsets) {
        for tool in snapshot.iter().filter(|tool| filters.keep(tool)) {
            let is_deferred = set.is_deferred() || tool.0.is_deferred;
            match taken.insert(tool.name()) {
                true => {
                    let flaw = tool.schema_flaw().map(str::to_owned);
                    add(tool, is_deferred, flaw.or_else(|| refusal(tool, is_deferred)))
                }
                false => add(tool, is_deferred, Some("its name is taken".to_owned())),
            }
        }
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
    let loaded = BTreeSet::from_iter(wanted.loaded.iter().map(|skill| skill.id.as_str()));
    let is_loaded = |skill: &&Skill| loaded.contains(skill.id());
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
