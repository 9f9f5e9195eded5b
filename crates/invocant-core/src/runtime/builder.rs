use std::fmt;
use std::sync::Arc;

use arc_swap::ArcSwap;
use invocant_context::executor::Executor;
use invocant_context::{Hook, InvokeContext, InvokeContextBuilder};

use super::Runtime;
use crate::accounts::Bank;
use crate::agent::{Agent, Target};
use crate::call::{Catalog, Defaults, FindExtension, Shared};
use crate::error::{BuildError, BuildErrorKind};
use crate::model::ModelCatalog;
use crate::price::Prices;
use crate::skill::Skill;
use crate::store::HistoryStore;
use crate::tool::Validator;

/// Builds a [`Runtime`]. Every part is optional.
#[derive(Default)]
#[must_use]
pub struct RuntimeBuilder {
    /// Takes the executor and the extensions.
    base: InvokeContextBuilder,
    agents: Vec<Agent>,
    skills: Vec<Skill>,
    hooks: Vec<Hook>,
    history: Option<Arc<dyn HistoryStore>>,
    extension_finders: Vec<FindExtension>,
    prices: Option<Arc<Prices>>,
    validator: Option<Box<dyn Validator>>,
    trace_contents: bool,
}

impl Runtime {
    /// Starts a runtime.
    pub fn builder() -> RuntimeBuilder {
        RuntimeBuilder::default()
    }
}

impl RuntimeBuilder {
    /// Sets the executor. [`invoke_async`](Runtime::invoke_async) and [`spawn`](crate::spawn) need
    /// one; everything else works without.
    pub fn executor(mut self, executor: impl Executor) -> Self {
        self.base = self.base.executor(executor);
        self
    }

    /// Registers an agent, so that calls and handoffs can name it by id.
    pub fn agent(mut self, agent: Agent) -> Self {
        self.agents.push(agent);
        self
    }

    /// Registers skills that a call to any agent can switch on. None is on yet. Each replaces an
    /// earlier one of the same id.
    pub fn skills(mut self, skills: impl IntoIterator<Item = Skill>) -> Self {
        self.skills.extend(skills);
        self
    }

    /// Adds a hook that runs first in every call, whatever its context, unless that was built
    /// [`without_runtime_hooks`](crate::InvokeContextBuilder::without_runtime_hooks).
    pub fn hook(mut self, hook: Hook) -> Self {
        self.hooks.push(hook);
        self
    }

    /// Keeps the conversation of each session in `store`, so that a call goes on where the
    /// session's last one stopped.
    pub fn history(mut self, store: impl HistoryStore) -> Self {
        self.history = Some(Arc::new(store));
        self
    }

    /// Adds a value for every call that has none of its type, whatever its context is.
    pub fn extension<T: Send + Sync + 'static>(mut self, value: T) -> Self {
        self.base = self.base.extension(value);
        let find =
            |context: &InvokeContext| Some(std::ptr::from_ref(context.extension::<T>()?).addr());
        self.extension_finders.push(find);
        self
    }

    /// Sets the prices by which each call's [cost](crate::Metrics::cost) is counted.
    pub fn prices(mut self, prices: Prices) -> Self {
        self.prices = Some(Arc::new(prices));
        self
    }

    /// Supplies the [limits](crate::Model::limits) that models do not know themselves. To charge by the
    /// catalog too, give its [prices](ModelCatalog::prices) to [`prices`](Self::prices).
    pub fn models(mut self, catalog: ModelCatalog) -> Self {
        self.base = self.base.extension(catalog);
        self
    }

    /// Records OpenTelemetry's metrics for generative AI with `meter`: the tokens of each request, and
    /// how long requests, tool calls and calls take. They hold no contents and no session id.
    #[cfg(feature = "opentelemetry-0-33")]
    pub fn meter(mut self, meter: &opentelemetry::metrics::Meter) -> Self {
        self.base = self.base.extension(crate::telemetry::Instruments::new(meter));
        self
    }

    /// Adds a check on tool arguments and structured answers beyond their schema's keywords, such as
    /// for string formats. What does not fit goes back to the model, and the tool neither runs nor
    /// asks for approval.
    pub fn validator(mut self, validator: impl Validator) -> Self {
        self.validator = Some(Box::new(validator));
        self
    }

    /// Puts prompts, messages, arguments and results into `tracing` spans. Off by default.
    pub fn trace_contents(mut self, trace: bool) -> Self {
        self.trace_contents = trace;
        self
    }

    /// Makes the runtime.
    ///
    /// # Errors
    ///
    /// If two agents have the same id, or a handoff names an agent that is not here.
    pub fn build(self) -> Result<Runtime, BuildError> {
        let mut catalog = Catalog { skills: self.skills, ..Catalog::default() };
        Skill::keep_last_of_each_id(&mut catalog.skills);
        for agent in self.agents {
            if let Some(twin) = catalog.agents.insert(agent.id().to_owned(), agent) {
                let message = format!("two agents have the id {:?}: rename one of them", twin.id());
                return Err(BuildError::new(BuildErrorKind::Duplicate, message));
            }
        }
        catalog.agents.values().try_for_each(|agent| check_handoffs(agent, &catalog))?;
        Ok(Runtime(Arc::new(Shared {
            catalog,
            bank: self.history.clone().map(Bank::new),
            history: self.history,
            validator: self.validator,
            base: self.base.build(),
            extension_finders: self.extension_finders,
            defaults: ArcSwap::from_pointee(Defaults { hooks: self.hooks, ..Defaults::default() }),
            prices: self.prices,
            traces_contents: self.trace_contents,
            totals: Default::default(),
            registry: Default::default(),
            feeds: Default::default(),
            recovering: Arc::new(()),
        })))
    }
}

fn check_handoffs(agent: &Agent, catalog: &Catalog) -> Result<(), BuildError> {
    agent.0.handoffs.iter().try_for_each(|target| match (&target.0, catalog.agent(target)) {
        (Target::Value(target), _) => check_handoffs(target, catalog),
        (_, Ok(_)) => Ok(()),
        (_, Err(unknown)) => {
            let message = format!("the agent {:?} hands off, but {}", agent.id(), unknown.message);
            Err(BuildError::new(BuildErrorKind::UnknownAgent, message))
        }
    })
}

impl fmt::Debug for RuntimeBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RuntimeBuilder").field("agents", &self.agents).finish_non_exhaustive()
    }
}
