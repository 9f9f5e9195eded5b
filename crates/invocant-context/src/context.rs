//! What a context holds.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use crate::deadline::Deadline;
use crate::executor::Executor;
use crate::extensions::Extensions;
use crate::hook::Hook;
use crate::id::CallId;
use crate::metrics::{Meter, Metrics};
use crate::queue::MessageQueue;
use crate::token::CancellationToken;
use crate::tool_scope::ToolScope;

/// What one call's code can read without having it passed along. Cloning it is cheap.
///
/// Tools, hooks, middleware, models, callbacks and their destructors get it from
/// [`current`](Self::current). One from [`builder`](Self::builder) belongs to no call, and can
/// serve many.
#[derive(Clone)]
pub struct InvokeContext(pub(crate) Arc<Frame>);

/// One view of a context. Each tool call has its own, over the same parts.
pub(crate) struct Frame {
    pub(crate) parts: Arc<Parts>,
    pub(crate) tool: Option<Box<dyn ToolScope>>,
    /// Whether the tasks that are spawned in it outlast the call.
    pub(crate) is_detached: bool,
}

pub(crate) struct Parts {
    pub(crate) settings: Settings,
    pub(crate) call_id: Option<CallId>,
    pub(crate) parent_id: Option<CallId>,
    pub(crate) token: Option<CancellationToken>,
    pub(crate) deadline: Option<Deadline>,
    pub(crate) meter: Meter,
    /// For steering and for follow-ups.
    pub(crate) queues: [MessageQueue; 2],
    /// Which of those the application supplied.
    pub(crate) is_queue_given: [bool; 2],
    pub(crate) slot: Option<Arc<dyn Any + Send + Sync>>,
}

/// The parts that one context can take from another.
#[derive(Clone, Default)]
pub(crate) struct Settings {
    pub(crate) session_id: Option<Arc<str>>,
    pub(crate) skills: Vec<String>,
    pub(crate) hooks: Vec<Hook>,
    /// How many of the first hooks are a runtime's.
    pub(crate) runtime_hooks: usize,
    pub(crate) skips_runtime_hooks: bool,
    pub(crate) appendix: Option<Arc<str>>,
    pub(crate) extensions: Extensions,
    pub(crate) executor: Option<Arc<dyn Executor>>,
}

impl InvokeContext {
    /// The scope of history and memory: `"unknown"` if none was set, or an empty one.
    pub fn session_id(&self) -> &str {
        self.given_session_id().filter(|id| !id.is_empty()).unwrap_or("unknown")
    }

    /// The session id as it was set, if it was.
    pub fn given_session_id(&self) -> Option<&str> {
        self.settings().session_id.as_deref()
    }

    /// What has been used so far: by this invocation and its children, or by all calls that a
    /// built context has served.
    pub fn metrics(&self) -> Metrics {
        self.meter().read()
    }

    /// The counters behind [`metrics`](Self::metrics), to add to them or to ask a budget for room.
    pub fn meter(&self) -> &Meter {
        &self.0.parts.meter
    }

    /// The ids of the skills that the user switched on, in that order.
    pub fn skills(&self) -> &[String] {
        &self.settings().skills
    }

    /// The hooks that run before those of any agent. In a call the runtime's come first.
    pub fn hooks(&self) -> &[Hook] {
        &self.settings().hooks
    }

    /// Messages that enter before the next model request. Inside a call this is the call's own queue.
    pub fn steering(&self) -> &MessageQueue {
        &self.0.parts.queues[0]
    }

    /// Messages that enter, one at a time, when the agent would otherwise stop.
    pub fn followup(&self) -> &MessageQueue {
        &self.0.parts.queues[1]
    }

    /// The text for the end of the system prompt.
    pub fn system_prompt_appendix(&self) -> Option<&str> {
        self.settings().appendix.as_deref().filter(|appendix| !appendix.is_empty())
    }

    /// The application's value of type `T`.
    pub fn extension<T: Send + Sync + 'static>(&self) -> Option<&T> {
        self.extensions().get()
    }

    /// All of the application's values.
    pub fn extensions(&self) -> &Extensions {
        &self.settings().extensions
    }

    /// The call's id.
    pub fn call_id(&self) -> Option<CallId> {
        self.0.parts.call_id
    }

    /// The id of the call that this one is a child of.
    pub fn parent_id(&self) -> Option<CallId> {
        self.0.parts.parent_id
    }

    /// The context's own token. Cancelling it cancels the call, or all calls and tasks of a built
    /// context. A built context has one if it was given an executor or a token.
    pub fn token(&self) -> Option<&CancellationToken> {
        self.0.parts.token.as_ref()
    }

    /// Whether the [`token`](Self::token) has fired.
    pub fn is_cancelled(&self) -> bool {
        self.token().is_some_and(CancellationToken::is_cancelled)
    }

    /// When the call times out.
    pub fn deadline(&self) -> Option<&Deadline> {
        self.0.parts.deadline.as_ref()
    }

    /// What runs the context's tasks, and tells its time.
    pub fn executor(&self) -> Option<&Arc<dyn Executor>> {
        self.settings().executor.as_ref()
    }

    /// What a loop keeps in the context's [slot](crate::InvokeContextBuilder::slot), if that is a `T`.
    pub fn slot<T: 'static>(&self) -> Option<&T> {
        self.0.parts.slot.as_ref()?.downcast_ref()
    }

    /// This context, but the tasks that are spawned in it do not end with the call. Use it for work
    /// that comes after that end, such as the last write to a store.
    #[must_use]
    pub fn detached(&self) -> Self {
        Self(Arc::new(Frame { parts: self.0.parts.clone(), tool: None, is_detached: true }))
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.0.parts.settings
    }
}

impl fmt::Debug for InvokeContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("InvokeContext")
            .field("call_id", &self.call_id())
            .field("session_id", &self.session_id())
            .field("skills", &self.skills())
            .finish_non_exhaustive()
    }
}
