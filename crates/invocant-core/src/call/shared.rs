//! What all calls of one runtime share.

use std::collections::BTreeMap;
use std::sync::Arc;

use arc_swap::ArcSwap;
use invocant_context::{Hook, InvokeContext, InvokeContextBuilder, Meter};

use super::registry::Registry;
use crate::accounts::Bank;
use crate::agent::{Agent, AgentRef, Target};
use crate::error::{Failure, InvokeErrorKind, StoreError, StoreErrorKind};
use crate::feed::Feeds;
use crate::price::Prices;
use crate::skill::Skill;
use crate::store::HistoryStore;
use crate::store::inbox::Inbox;
use crate::tool::Validator;

pub(crate) struct Shared {
    pub(crate) catalog: Catalog,
    pub(crate) history: Option<Arc<dyn HistoryStore>>,
    /// There is one if there is a store.
    pub(crate) bank: Option<Arc<Bank>>,
    pub(crate) validator: Option<Box<dyn Validator>>,
    /// A context with the runtime's executor and extensions, and nothing else.
    pub(crate) base: InvokeContext,
    /// Where each of those extensions is in a context, to tell whether a call has replaced it.
    pub(crate) extension_finders: Vec<FindExtension>,
    pub(crate) defaults: ArcSwap<Defaults>,
    pub(crate) prices: Option<Arc<Prices>>,
    pub(crate) traces_contents: bool,
    pub(crate) totals: Meter,
    pub(crate) registry: Registry,
    pub(crate) feeds: Feeds,
    /// Each `keep_recovering` has a clone of this while it runs.
    pub(crate) recovering: Arc<()>,
}

/// Gives the address of a context's extension of one type.
pub(crate) type FindExtension = fn(&InvokeContext) -> Option<usize>;

/// The settings of later calls that the application can change.
#[derive(Clone, Default)]
pub(crate) struct Defaults {
    pub(crate) session_id: Option<String>,
    pub(crate) hooks: Vec<Hook>,
    pub(crate) skills: Vec<String>,
}

/// The agents and skills that were registered on the runtime.
#[derive(Default)]
pub(crate) struct Catalog {
    pub(crate) agents: BTreeMap<String, Agent>,
    pub(crate) skills: Vec<Skill>,
}

impl Shared {
    /// What a call's context starts from, unless it is given one.
    pub(crate) fn context(&self) -> InvokeContextBuilder {
        let defaults = self.defaults.load();
        let builder =
            self.base.to_builder().runtime_hooks(&defaults.hooks).skills(&defaults.skills);
        match &defaults.session_id {
            Some(id) => builder.session_id(id),
            None => builder,
        }
    }

    /// The store, if it has an inbox.
    pub(crate) fn inbox(&self) -> Result<(&dyn HistoryStore, &dyn Inbox), StoreError> {
        let store = self.history.as_deref();
        store.and_then(|store| Some((store, store.abilities().inbox()?))).ok_or_else(|| {
            let message = "this needs a history store that has an inbox, as the shipped ones do: give \
                           one to RuntimeBuilder::history";
            StoreError::new(StoreErrorKind::Unsupported, message)
        })
    }

    pub(super) fn recovers_calls(&self) -> bool {
        Arc::strong_count(&self.recovering) > 1
    }

    /// For how many of the runtime's extensions `context` has another value.
    pub(crate) fn count_replaced_extensions(&self, context: &InvokeContext) -> usize {
        self.extension_finders.iter().filter(|find| find(context) != find(&self.base)).count()
    }
}

impl Catalog {
    pub(crate) fn agent<'a>(&'a self, agent: &'a AgentRef) -> Result<&'a Agent, Failure> {
        match &agent.0 {
            Target::Value(agent) => Ok(agent),
            Target::Id(id) => self.agents.get(&**id).ok_or_else(|| {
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
