//! What all calls of one runtime share.

use std::collections::BTreeMap;

use arc_swap::ArcSwap;

use super::{Registry, Step};
use crate::agent::{Agent, AgentRef, Target};
use crate::context::{Extensions, Settings};
use crate::error::{Failure, InvokeErrorKind};
use crate::skill::Skill;
use crate::store::HistoryStore;

/// Aligned so that the reference count, which each call writes, has a cache line to itself.
#[repr(align(128))]
pub(crate) struct Host {
    pub(crate) catalog: Catalog,
    pub(crate) history: Option<Box<dyn HistoryStore>>,
    /// What a new context starts from.
    pub(crate) defaults: ArcSwap<Settings>,
    /// What every context falls back to.
    pub(crate) extensions: Extensions,
    pub(crate) registry: Registry,
}

#[derive(Default)]
pub(crate) struct Catalog {
    pub(crate) agents: BTreeMap<String, Agent>,
    pub(crate) skills: Vec<Skill>,
}

impl Catalog {
    #[inline]
    pub(crate) fn agent<'a>(&'a self, agent: &'a AgentRef) -> Step<&'a Agent> {
        match &agent.0 {
            Target::Value(agent) => Ok(agent),
            Target::Id(id) => self.agents.get(id.as_str()).ok_or_else(|| self.unknown_agent(id)),
        }
    }

    #[cold]
    fn unknown_agent(&self, id: &str) -> Box<Failure> {
        let known = Vec::from_iter(self.agents.keys());
        InvokeErrorKind::UnknownAgent.because(format_args!(
            "there is no agent {id:?}: register it with RuntimeBuilder::agent, or use one of {known:?}"
        ))
    }

    pub(super) fn skill<'a>(&'a self, agent: &'a Agent, id: &str) -> Step<&'a Skill> {
        let skills = || agent.0.skills.iter().chain(&self.skills);
        skills().find(|skill| skill.id() == id).ok_or_else(|| {
            let known = Vec::from_iter(skills().map(Skill::id));
            InvokeErrorKind::UnknownSkill.because(format_args!(
                "there is no skill {id:?}: add it to the agent or the runtime, or use one of {known:?}"
            ))
        })
    }
}
