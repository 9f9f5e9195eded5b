//! A call's context: what it holds, and how the code inside the call finds it.

mod builder;
mod children;
mod extensions;
mod reporter;
mod scope;
pub(crate) mod stopwatch;
mod task;
pub(crate) mod time;
mod tool_scope;

use std::fmt;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Weak};

pub use builder::InvokeContextBuilder;
pub(crate) use builder::Settings;
pub(crate) use children::Children;
pub(crate) use extensions::Extensions;
pub(crate) use reporter::Reporter;
pub(crate) use scope::scoped;
pub use scope::{InContext, WithContext, with_context, without_context};
pub use task::{Task, TaskError, spawn, spawn_blocking};
pub use time::Deadline;
pub(crate) use tool_scope::ToolScope;

use crate::hook::Hook;
use crate::id::CallId;
use crate::list::List;
use crate::listener::Listener;
use crate::metrics::{Meter, Metrics, Prices};
use crate::queue::{MessageQueue, Queues};
use crate::spawner::{Executor, NoExecutor};
use crate::sync::Mutex;
use crate::token::CancellationToken;

const UNKNOWN_SESSION: &str = "unknown";

/// What one call's code can read without having it passed along. Cloning it is cheap.
///
/// Tools, hooks, middleware, models, callbacks and their destructors get it from
/// [`current`](Self::current). One from [`builder`](Self::builder) belongs to no call, and can be
/// given to many with [`Invocation::context`](crate::Invocation::context).
#[derive(Clone)]
pub struct InvokeContext(Arc<Frame>);

// Without `repr`, the compiler packs the variant into spare bits of a field, which is slower to match.
#[repr(u8)]
enum Frame {
    Whole(Parts),
    Tool {
        call: InvokeContext,
        tool: ToolScope,
    },
    /// For a store's writes, whose tasks have to outlast the call.
    Store {
        call: InvokeContext,
    },
}

pub(crate) struct Parts {
    pub(crate) settings: Settings,
    pub(crate) meter: Arc<Meter>,
    pub(crate) queues: Queues,
    pub(crate) call: Option<CallParts>,
}

/// What only the context of a call has.
pub(crate) struct CallParts {
    pub(crate) id: CallId,
    pub(crate) token: CancellationToken,
    pub(crate) deadline: Option<Box<Deadline>>,
    pub(crate) parent: Option<InvokeContext>,
    /// Weak, since a context can outlive its call and a callback can hold a context.
    pub(crate) listener: Option<Weak<Listener>>,
    pub(crate) hears_children: bool,
    pub(crate) depth: u8,
    /// See [`InvokeContext::count_step`].
    pub(crate) steps: AtomicU32,
    /// The sessions that this call and its callers hold.
    pub(crate) held: List<Arc<str>>,
    pub(crate) checks: Mutex<Checks>,
    pub(crate) environment: Arc<Environment>,
}

/// What limits a call's tools beside its context's hooks, and so also limits its children's.
#[derive(Clone, Default)]
pub(crate) struct Checks {
    /// The hooks of the call's agents, and of the agents above it.
    pub(crate) hooks: Vec<Hook>,
    pub(crate) hidden_tools: Vec<String>,
}

/// A runtime as its calls see it. It has several, so that threads do not contend for one count.
#[repr(align(128))]
pub(crate) struct Environment {
    pub(crate) executor: Option<Arc<dyn Executor>>,
    /// What the layers above keep here for themselves. This module knows none of it.
    pub(crate) private: Extensions,
    pub(crate) prices: Option<Arc<Prices>>,
    pub(crate) trace_contents: bool,
}

impl Environment {
    pub(crate) fn executor(&self) -> &dyn Executor {
        self.executor.as_deref().unwrap_or(&NoExecutor)
    }
}

impl InvokeContext {
    /// Starts a context with nothing set. [`Runtime::context`](crate::Runtime::context) starts one
    /// from a runtime's state.
    pub fn builder() -> InvokeContextBuilder {
        InvokeContextBuilder::from_settings(Settings::default())
    }

    /// The context of the call that this code runs in, or `None` outside a call.
    #[doc(alias = "get_current")]
    pub fn try_current() -> Option<Self> {
        scope::current()
    }

    /// The context of the call that this code runs in.
    ///
    /// # Panics
    ///
    /// Outside a call. The usual cause is a task started with the executor's own `spawn`.
    #[doc(alias = "get_current_exn")]
    #[track_caller]
    pub fn current() -> Self {
        Self::try_current().expect(
            "no InvokeContext here: this code runs outside a call. The usual cause is a bare spawn \
             (tokio::spawn, smol::spawn, a thread), which does not carry the context along. Use \
             invocant::spawn, or wrap the future with .in_current_context()",
        )
    }

    /// Runs `f` with this as the current context. For a future use [`with_context`].
    pub fn in_scope<T>(&self, f: impl FnOnce() -> T) -> T {
        scoped(&mut Some(self.clone()), f)
    }

    /// The scope of history and memory: `"unknown"` if none was set.
    pub fn session_id(&self) -> &str {
        self.session().map_or(UNKNOWN_SESSION, |session| session)
    }

    /// What has been used so far: by this invocation and its children, or by all calls that a
    /// built context has served.
    pub fn metrics(&self) -> Metrics {
        self.parts().meter.read()
    }

    /// What the whole call has used, with the invocations before this one.
    pub(crate) fn total_metrics(&self) -> Metrics {
        self.parts().meter.total()
    }

    /// The ids of the skills that the user switched on, in that order.
    pub fn skills(&self) -> &[String] {
        &self.parts().settings.skills
    }

    /// The hooks that run before those of any agent. In a call the runtime's come first.
    pub fn hooks(&self) -> &[Hook] {
        &self.parts().settings.hooks
    }

    /// Messages that enter before the next model request. Inside a call this is the call's own queue.
    pub fn steering(&self) -> &MessageQueue {
        self.queues().steering()
    }

    /// Messages that enter, one at a time, when the agent would otherwise stop.
    pub fn followup(&self) -> &MessageQueue {
        self.queues().followup()
    }

    /// The text for the end of the system prompt.
    pub fn system_prompt_appendix(&self) -> Option<&str> {
        self.parts().settings.appendix.as_deref().filter(|appendix| !appendix.is_empty())
    }

    /// The application's value of type `T`.
    pub fn extension<T: Send + Sync + 'static>(&self) -> Option<&T> {
        self.parts().settings.extensions.get()
    }

    /// The call's id.
    pub fn call_id(&self) -> Option<CallId> {
        Some(self.call()?.id)
    }

    /// The id of the call that this one is a child of.
    pub fn parent_id(&self) -> Option<CallId> {
        self.call()?.parent.as_ref()?.call_id()
    }

    /// The call's own token. Cancelling it cancels the call.
    pub fn token(&self) -> Option<&CancellationToken> {
        Some(&self.call()?.token)
    }

    /// When the call times out.
    pub fn deadline(&self) -> Option<&Deadline> {
        self.call()?.deadline.as_deref()
    }

    pub(crate) fn from_parts(parts: Parts) -> Self {
        Self(Arc::new(Frame::Whole(parts)))
    }

    pub(crate) fn for_store(&self) -> Self {
        Self(Arc::new(Frame::Store { call: self.clone() }))
    }

    /// The token that cancels the tasks which are spawned in this context.
    pub(crate) fn task_token(&self) -> Option<&CancellationToken> {
        self.token().filter(|_| !matches!(*self.0, Frame::Store { .. }))
    }

    pub(crate) fn parts(&self) -> &Parts {
        let mut context = self;
        loop {
            match &*context.0 {
                Frame::Whole(parts) => return parts,
                Frame::Tool { call, .. } | Frame::Store { call } => context = call,
            }
        }
    }

    pub(crate) fn queues(&self) -> &Queues {
        &self.parts().queues
    }

    pub(crate) fn call(&self) -> Option<&CallParts> {
        self.parts().call.as_ref()
    }

    /// The session, if one was set. The placeholder is none even when set by name, since code that
    /// passes `session_id()` on would otherwise join all anonymous callers in one session.
    pub(crate) fn session(&self) -> Option<&Arc<str>> {
        self.parts().settings.session()
    }

    pub(crate) fn executor(&self) -> &dyn Executor {
        self.call().map_or(&NoExecutor, |call| call.environment.executor())
    }

    /// Counts a request to a model, and gives the count. Children share their topmost parent's, and
    /// a nested call starts from its caller's, so that no shape of calls keeps it low.
    pub(crate) fn count_step(&self) -> u32 {
        let calls = std::iter::successors(self.call(), |call| call.parent.as_ref()?.call());
        calls.last().map_or(0, |top| top.steps.fetch_add(1, Relaxed).wrapping_add(1))
    }

    pub(crate) fn is_cancelled(&self) -> bool {
        self.token().is_some_and(CancellationToken::is_cancelled)
    }

    pub(crate) fn prices(&self) -> Option<&Prices> {
        self.call()?.environment.prices.as_deref()
    }

    pub(crate) fn traces_contents(&self) -> bool {
        self.call().is_some_and(|call| call.environment.trace_contents)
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

/// `"\n\n"` and the current context's appendix, or `""` where there is no context or no appendix.
pub fn appendix_text() -> String {
    let context = InvokeContext::try_current();
    let appendix = context.as_ref().and_then(InvokeContext::system_prompt_appendix);
    appendix.map(|appendix| format!("\n\n{appendix}")).unwrap_or_default()
}
