use std::fmt;
use std::sync::Arc;

use super::{Extensions, InvokeContext, Parts, UNKNOWN_SESSION};
use crate::hook::Hook;
use crate::list::List;
use crate::metrics::{Budget, Meter, Metrics};
use crate::queue::{MessageQueue, Queues};

/// The parts of a context that never change, and that one context can take from another.
#[derive(Clone, Default)]
pub(crate) struct Settings {
    pub(crate) session_id: Option<Arc<str>>,
    pub(crate) skills: List<String>,
    pub(crate) hooks: List<Hook>,
    pub(crate) skips_runtime_hooks: bool,
    pub(crate) appendix: Option<Arc<str>>,
    pub(crate) extensions: Extensions,
}

impl Settings {
    pub(crate) fn session(&self) -> Option<&Arc<str>> {
        self.session_id.as_ref().filter(|id| !Self::is_placeholder(id))
    }

    /// Whether `id` is what code passes on when it has no session: an empty text, or what
    /// [`InvokeContext::session_id`] gives then.
    pub(crate) fn is_placeholder(id: &str) -> bool {
        matches!(id, "" | UNKNOWN_SESSION)
    }
}

/// Builds an [`InvokeContext`] to give to calls.
///
/// ```
/// # use invocant_core::InvokeContext;
/// struct Tenant(u32);
/// let context = InvokeContext::builder().session_id("alice").extension(Tenant(7)).build();
/// assert_eq!(context.extension::<Tenant>().unwrap().0, 7);
/// ```
#[must_use]
pub struct InvokeContextBuilder {
    settings: Settings,
    /// How many of the first hooks came from a runtime.
    runtime_hooks: usize,
    metrics: Metrics,
    budget: Budget,
    steering: Option<MessageQueue>,
    followup: Option<MessageQueue>,
}

impl InvokeContextBuilder {
    pub(crate) fn from_settings(settings: Settings) -> Self {
        let (metrics, budget) = (Metrics::default(), Budget::new());
        let runtime_hooks = settings.hooks.len();
        Self { settings, runtime_hooks, metrics, budget, steering: None, followup: None }
    }

    /// Sets the scope of history and memory. A call that would be stored under `""` or `"unknown"`
    /// fails with [`InvalidInput`](crate::InvokeErrorKind::InvalidInput).
    pub fn session_id(mut self, id: impl AsRef<str>) -> Self {
        self.settings.session_id = Some(id.as_ref().into());
        self
    }

    /// Sets the figures that the context starts from, such as a tenant's usage so far.
    pub fn metrics(mut self, metrics: Metrics) -> Self {
        self.metrics = metrics;
        self
    }

    /// Limits all calls that are given this context together, as for a tenant's spending cap. The
    /// starting [`metrics`](Self::metrics) count towards it.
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
        self.settings.hooks = self.settings.hooks.iter().cloned().chain(hooks).collect();
        self
    }

    /// Keeps the runtime's hooks from running in calls with this context, and in their children.
    /// The context's own hooks and the agents' still run.
    pub fn without_runtime_hooks(mut self) -> Self {
        self.settings.hooks = self.settings.hooks[self.runtime_hooks..].iter().cloned().collect();
        (self.runtime_hooks, self.settings.skips_runtime_hooks) = (0, true);
        self
    }

    /// Uses `queue` for steering messages, in place of a new one.
    pub fn steering(mut self, queue: MessageQueue) -> Self {
        self.steering = Some(queue);
        self
    }

    /// Uses `queue` for follow-up messages, in place of a new one.
    pub fn followup(mut self, queue: MessageQueue) -> Self {
        self.followup = Some(queue);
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

    /// Makes the context.
    pub fn build(self) -> InvokeContext {
        InvokeContext::from_parts(Parts {
            settings: self.settings,
            meter: Meter::starting_at(self.metrics, self.budget),
            queues: Queues::given(
                self.steering.unwrap_or_default(),
                self.followup.unwrap_or_default(),
            ),
            call: None,
        })
    }
}

impl fmt::Debug for InvokeContextBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("InvokeContextBuilder")
            .field("session_id", &self.settings.session_id)
            .finish_non_exhaustive()
    }
}
