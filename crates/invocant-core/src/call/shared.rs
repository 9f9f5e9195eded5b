//! What all calls of one runtime share.

use std::collections::BTreeMap;
use std::sync::Arc;

use arc_swap::ArcSwap;

use super::registry::Registry;
use crate::agent::{Agent, AgentRef, Target};
use crate::context::{Extensions, Settings};
use crate::error::{Failure, InvokeErrorKind};
use crate::skill::Skill;
use crate::store::HistoryStore;
use crate::tool::Validator;

/// Aligned so that the reference count, which each call writes, has a cache line to itself.
#[repr(align(128))]
pub(crate) struct Shared {
    pub(crate) catalog: Catalog,
    pub(crate) history: Option<Box<dyn HistoryStore>>,
    pub(crate) loads_whole_history: bool,
    pub(crate) validator: Option<Box<dyn Validator>>,
    /// What a new context starts from.
    pub(crate) defaults: ArcSwap<Settings>,
    /// What every context falls back to.
    pub(crate) extensions: Extensions,
    pub(crate) registry: Registry,
}

/// The agents and skills that were registered on the runtime.
#[derive(Default)]
pub(crate) struct Catalog {
    pub(crate) agents: BTreeMap<String, Agent>,
    pub(crate) skills: Vec<Skill>,
}

impl Catalog {
    #[inline]
    pub(crate) fn agent<'a>(&'a self, agent: &'a AgentRef) -> Result<&'a Agent, Failure> {
        match &agent.0 {
            Target::Value(agent) => Ok(agent),
            Target::Id(id) => self.agents.get(id.as_str()).ok_or_else(|| {
                let known = Vec::from_iter(self.agents.keys());
                InvokeErrorKind::UnknownAgent.because(format_args!(
                    "there is no agent {id:?}: register it with RuntimeBuilder::agent, or use one of {known:?}"
                ))
            }),
        }
    }

    /// Whether this very agent is registered, and not just one with its id.
    pub(super) fn has(&self, agent: &Agent) -> bool {
        self.agents.get(agent.id()).is_some_and(|other| Arc::ptr_eq(&other.0, &agent.0))
    }
}
