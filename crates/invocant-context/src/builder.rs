use std::any::Any;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::call::OpenCall;
use crate::context::{Frame, InvokeContext, Parts, Settings};
use crate::deadline::Deadline;
use crate::executor::{Executor, or_defaults};
use crate::extensions::Extensions;
use crate::hook::Hook;
use crate::id::CallId;
use crate::metrics::{Budget, Meter, Metrics};
use crate::queue::MessageQueue;
use crate::token::CancellationToken;

/// Builds an [`InvokeContext`] to give to calls.
///
/// ```
/// # use invocant_context::InvokeContext;
/// struct Tenant(u32);
/// let context = InvokeContext::builder().session_id("alice").extension(Tenant(7)).build();
/// assert_eq!(context.extension::<Tenant>().unwrap().0, 7);
/// ```
#[derive(Default)]
#[must_use]
pub struct InvokeContextBuilder {
    settings: Settings,
    metrics: Metrics,
    budget: Budget,
    queues: [Option<MessageQueue>; 2],
    /// The tokens that cancel the context's own.
    tokens: Vec<CancellationToken>,
    timeout: Option<Duration>,
    parent_id: Option<CallId>,
    above: Option<Meter>,
    totals: Option<Meter>,
    slot: Option<Arc<dyn Any + Send + Sync>>,
}

impl InvokeContext {
    /// Starts a context with nothing set. `Runtime::context` starts one from a runtime's state.
    pub fn builder() -> InvokeContextBuilder {
        InvokeContextBuilder::default()
    }

    /// Starts a context from this one's session id, skills, hooks, appendix, extensions and executor. It
    /// is not under this one's token, deadline or budget, as a [`child`](Self::child) is.
    pub fn to_builder(&self) -> InvokeContextBuilder {
        InvokeContextBuilder { settings: self.settings().clone(), ..Self::builder() }
    }

    /// Starts a context with [this one's settings](Self::to_builder), which also counts towards this
    /// one's metrics and budget. It ends when this one ends or times out, unless this is
    /// [detached](Self::detached).
    pub fn child(&self) -> InvokeContextBuilder {
        let mut builder = self.to_builder().count_towards(self.meter());
        builder.parent_id = self.call_id();
        if !self.0.is_detached {
            builder.tokens.extend(self.token().cloned());
            builder.timeout = self.deadline().map(Deadline::remaining);
        }
        builder
    }

    /// Begins the call that [`spawn`](Self::spawn) runs.
    pub(crate) fn begin_spawned_call(&self) -> OpenCall {
        let parts = &self.0.parts;
        let queues = [0, 1].map(|at| parts.is_queue_given[at].then(|| parts.queues[at].clone()));
        // The slot goes along, so that what a loop forbids in a call is forbidden in this one too.
        InvokeContextBuilder { queues, slot: parts.slot.clone(), ..self.child() }.begin_call()
    }
}

impl InvokeContextBuilder {
    /// Sets the scope of history and memory. A store refuses `""` and `"unknown"`.
    pub fn session_id(mut self, id: impl AsRef<str>) -> Self {
        self.settings.session_id = Some(id.as_ref().into());
        self
    }

    /// Sets the figures that the context starts from, such as a tenant's usage so far.
    pub fn metrics(mut self, metrics: Metrics) -> Self {
        self.metrics = metrics;
        self
    }

    /// Limits all calls that are given this context together, in this process. The starting
    /// [`metrics`](Self::metrics) count towards it. Each request under way can pass it, so cap a
    /// tenant with an account.
    pub fn budget(mut self, budget: Budget) -> Self {
        self.budget = budget;
        self
    }

    /// Sets the active skills, by id, in the order of their overlays.
    pub fn skills(mut self, ids: impl IntoIterator<Item: Into<String>>) -> Self {
        self.settings.skills = ids.into_iter().map(Into::into).collect();
        self
    }

    /// Adds hooks after those already there. The runtime's run before them.
    pub fn hooks(mut self, hooks: impl IntoIterator<Item = Hook>) -> Self {
        self.settings.hooks.extend(hooks);
        self
    }

    /// Keeps the runtime's hooks from running in calls with this context, and in their children.
    /// The context's own hooks and the agents' still run.
    pub fn without_runtime_hooks(mut self) -> Self {
        self.settings.hooks.drain(..self.settings.runtime_hooks);
        (self.settings.runtime_hooks, self.settings.skips_runtime_hooks) = (0, true);
        self
    }

    /// Uses `queue` for steering messages, in place of a new one.
    pub fn steering(mut self, queue: MessageQueue) -> Self {
        self.queues[0] = Some(queue);
        self
    }

    /// Uses `queue` for follow-up messages, in place of a new one.
    pub fn followup(mut self, queue: MessageQueue) -> Self {
        self.queues[1] = Some(queue);
        self
    }

    /// Sets text for the end of the system prompt. It is never rendered as a template.
    pub fn system_prompt_appendix(mut self, appendix: impl AsRef<str>) -> Self {
        self.settings.appendix = Some(appendix.as_ref().into());
        self
    }

    /// Adds a value of the application's, in place of any other of its type.
    pub fn extension<T: Send + Sync + 'static>(mut self, value: T) -> Self {
        self.settings.extensions.insert(value);
        self
    }

    /// Sets what runs the context's tasks and tells its time. The context then has a token too.
    pub fn executor(mut self, executor: impl Executor) -> Self {
        self.settings.executor = Some(Arc::new(executor));
        self
    }

    /// Cancels the context's calls and tasks when `token` is cancelled. Cancelling the context's own
    /// token leaves `token` alone. Any of several can cancel it.
    pub fn cancellation_token(mut self, token: CancellationToken) -> Self {
        self.tokens.push(token);
        self
    }

    /// Ends the context's calls and tasks this long after it is built. Of several, the shortest counts.
    /// The token of each call fires then, but not that of a built context itself.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = Some(self.timeout.map_or(timeout, |other| other.min(timeout)));
        self
    }

    /// Makes the context.
    pub fn build(self) -> InvokeContext {
        let has_token = self.settings.executor.is_some() || !self.tokens.is_empty();
        let token = has_token.then(|| self.new_token());
        self.finish(None, token, Default::default())
    }
}

/// For a loop that makes a context for each of its calls.
impl InvokeContextBuilder {
    /// Puts the hooks of whatever runs the call before all others, unless the context was built
    /// [`without_runtime_hooks`](Self::without_runtime_hooks).
    pub fn runtime_hooks(mut self, hooks: &[Hook]) -> Self {
        let settings = &mut self.settings;
        if !settings.skips_runtime_hooks {
            let earlier = settings.hooks.drain(..settings.runtime_hooks);
            let first = Vec::from_iter(
                hooks.iter().cloned().chain(earlier.filter(|it| !hooks.contains(it))),
            );
            settings.runtime_hooks = first.len();
            settings.hooks.splice(..0, first);
        }
        self
    }

    /// Adds these values, each in place of any other of its type.
    pub fn extensions(mut self, extensions: &Extensions) -> Self {
        self.settings.extensions.extend(extensions);
        self
    }

    /// Has what the context uses count towards `meter`, those above it and their budgets.
    pub fn count_towards(mut self, meter: &Meter) -> Self {
        self.above = Some(meter.clone());
        self
    }

    /// Also adds what this context itself uses to `totals`, such as a whole runtime's. That leaves
    /// out its children, so each call that is given the same meter is in it once.
    pub fn totals(mut self, totals: &Meter) -> Self {
        self.totals = Some(totals.clone());
        self
    }

    /// Keeps the loop's own state for this call, for [`InvokeContext::slot`]. Unlike an extension,
    /// it is not passed on by [`to_builder`](InvokeContext::to_builder).
    pub fn slot<T: Send + Sync + 'static>(mut self, state: Arc<T>) -> Self {
        self.slot = Some(state);
        self
    }

    /// Makes the context of one call, with a new id and token, and queues that close when it ends.
    ///
    /// Whoever polls the call watches its token and its [`deadline`](InvokeContext::deadline), and ends it,
    /// which ends its tasks too. [`OpenCall::run`] does that for you.
    pub fn begin_call(self) -> OpenCall {
        let id = CallId(or_defaults(self.settings.executor.as_ref()).random());
        let token = self.new_token();
        let queues = MessageQueue::pair(token.clone());
        let own_queues = queues[0].clone();
        let context = self.finish(Some(id), Some(token.clone()), queues.map(Some));
        OpenCall { id, context, token, own_queues }
    }

    fn new_token(&self) -> CancellationToken {
        let token = CancellationToken::new();
        self.tokens.iter().for_each(|parent| token.attach_to(parent));
        token
    }

    fn finish(
        self,
        call_id: Option<CallId>,
        token: Option<CancellationToken>,
        own_queues: [Option<MessageQueue>; 2],
    ) -> InvokeContext {
        let Self { settings, queues, parent_id, slot, .. } = self;
        let queue = |at: usize| queues[at].as_ref().or(own_queues[at].as_ref()).cloned();
        let parts = Parts {
            deadline: self.timeout.map(|time| Deadline::after(time, settings.executor.clone())),
            meter: Meter::starting_at(self.metrics, self.budget, self.above, self.totals),
            queues: [0, 1].map(|at| queue(at).unwrap_or_default()),
            is_queue_given: queues.each_ref().map(Option::is_some),
            settings,
            call_id,
            parent_id,
            token,
            slot,
        };
        InvokeContext(Arc::new(Frame { parts: Arc::new(parts), tool: None, is_detached: false }))
    }
}

impl fmt::Debug for InvokeContextBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("InvokeContextBuilder")
            .field("session_id", &self.settings.session_id)
            .finish_non_exhaustive()
    }
}
