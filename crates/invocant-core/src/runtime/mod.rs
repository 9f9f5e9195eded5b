//! The runtime and its entry points.

mod accounts;
mod agent_tool;
mod builder;
mod commands;
mod control;
mod entry;
mod future;
mod handle;
mod invocation;
mod overrides;
mod recovery;
mod session;
mod shutdown;
mod stream;
mod watch;

use std::fmt;
use std::sync::Arc;

use invocant_context::executor::Executor;
use invocant_context::{Hook, InvokeContext, InvokeContextBuilder, Metrics};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;

pub use builder::RuntimeBuilder;
pub use control::InvokeControl;
pub use future::InvokeFuture;
pub use handle::InvokeHandle;
pub use invocation::Invocation;
pub use recovery::AbandonedCall;
pub use session::{Posting, SessionHandle};
pub use shutdown::ShutdownReport;
pub use stream::InvokeStream;
pub use watch::{Update, Watch};

use crate::call::{Defaults, OutputMode, Shared, Turn, TurnOutcome};
use crate::call_state::CallState;
use crate::log::Command;
use crate::store::HistoryStore;

/// Serves any number of calls at once. Clones are the same runtime.
///
/// Each entry point takes the runtime's session id, hooks and active skills as they are when it is
/// *called*, and starts the timeout then. Later changes reach later calls only.
#[derive(Clone)]
pub struct Runtime(Arc<Shared>);

impl Runtime {
    /// The runtime of the call that this code runs in, so that a tool need not hold one.
    pub fn try_current() -> Option<Self> {
        let runtime = CallState::of(&InvokeContext::try_current()?)?.runtime.upgrade()?;
        runtime.downcast().ok().map(Self)
    }

    /// Runs a call inside the returned future. It needs no executor, even for timeouts.
    ///
    /// Dropping the future cancels the call and loses its conversation. To stop it and keep that,
    /// cancel it and go on awaiting.
    pub fn invoke(&self, invocation: Invocation) -> InvokeFuture {
        entry::enter(&self.0, invocation, OutputMode::Text)
    }

    /// Starts a call as a task on the executor, and returns at once. With no executor the handle
    /// has already failed. It is short for `invoke(invocation).spawn()`.
    pub fn invoke_async(&self, invocation: Invocation) -> InvokeHandle {
        self.invoke(invocation).spawn()
    }

    /// Runs a call inside the returned stream of its events, so a slow reader slows the call. It is
    /// short for `invoke(invocation).stream()`.
    pub fn invoke_stream(&self, invocation: Invocation) -> InvokeStream {
        self.invoke(invocation).stream()
    }

    /// Like [`invoke`](Self::invoke) for a long text, with no tools. Where the model meets its
    /// token limit it is asked to go on, and the output's text is the parts joined.
    ///
    /// After [`max_continuations`](crate::AgentBuilder::max_continuations) the call completes with
    /// what there is, and its [`finish`](crate::InvokeOutput::finish) is `Length`.
    pub fn invoke_generate(&self, invocation: Invocation) -> InvokeFuture {
        entry::enter(&self.0, invocation, OutputMode::LongText)
    }

    /// Like [`invoke`](Self::invoke), with an answer that is parsed as `T`. The agent keeps its tools.
    ///
    /// The model is told what is wrong with an answer that `T` does not deserialize from, up to
    /// [`max_repairs`](crate::AgentBuilder::max_repairs) times. Further checks go in `T`'s
    /// `Deserialize`, as with `#[serde(try_from = "..")]`.
    ///
    /// ```
    /// # use invocant_core::{Agent, Invocation, Reply, Runtime};
    /// #[derive(serde::Deserialize, schemars::JsonSchema)]
    /// struct City { name: String }
    ///
    /// # futures::executor::block_on(async {
    /// # let model = invocant_testing::ScriptedModel::new([Reply::text(r#"{"name":"Oslo"}"#)]);
    /// # let runtime = Runtime::builder().agent(Agent::builder("atlas", model).build()?).build()?;
    /// let output = runtime.invoke_structured::<City>(Invocation::new("atlas", "Norway's capital?")).await?;
    /// assert_eq!(output.value().name, "Oslo");
    /// # Ok::<_, Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    pub fn invoke_structured<T>(&self, invocation: Invocation) -> InvokeFuture<T>
    where
        T: DeserializeOwned + JsonSchema + Send + 'static,
    {
        entry::enter(&self.0, invocation, OutputMode::structured::<T>())
    }

    /// Cuts a conversation now, as a user's `/compact` asks, and does not ask the agent's model.
    ///
    /// The invocation's message is blank, or has instructions for the summary. The agent's `Summarize`
    /// summarizes all but the last step, and the output's text is the summary. A
    /// `Window` trims. An agent fails if no middleware [makes a cut](crate::middleware::Compaction).
    pub fn compact(&self, invocation: Invocation) -> InvokeFuture {
        entry::enter(&self.0, invocation.under(Command::Compact), OutputMode::Compaction)
    }

    /// Runs one [`Turn`] of a call that an engine owns. That needs a session and a store.
    ///
    /// The output's value says whether the call goes on, waits or has completed.
    pub fn invoke_turn(&self, invocation: Invocation, turn: Turn) -> InvokeFuture<TurnOutcome> {
        let output = turn.output_schema.map_or(OutputMode::Text, OutputMode::of_schema);
        entry::enter(&self.0, invocation.under(Command::Turn(turn.command)), output)
    }

    /// Starts a context from this runtime's session id, hooks, active skills, extensions and executor.
    pub fn context(&self) -> InvokeContextBuilder {
        self.0.context()
    }

    /// Sets the session of later calls that name none. A service with many users should name the
    /// session on each [`Invocation`] instead. The rules of [`Invocation::session_id`] apply.
    pub fn set_session_id(&self, id: impl AsRef<str>) {
        self.change_defaults(|defaults| defaults.session_id = Some(id.as_ref().to_owned()));
    }

    /// Replaces the hooks of later calls.
    pub fn set_hooks(&self, hooks: impl IntoIterator<Item = Hook>) {
        let hooks = Vec::from_iter(hooks);
        self.change_defaults(|defaults| defaults.hooks.clone_from(&hooks));
    }

    /// Replaces the active skills of later calls. An id that is unknown fails those calls.
    pub fn set_skills(&self, ids: impl IntoIterator<Item: Into<String>>) {
        let ids = Vec::from_iter(ids.into_iter().map(Into::into));
        self.change_defaults(|defaults| defaults.skills.clone_from(&ids));
    }

    fn change_defaults(&self, change: impl Fn(&mut Defaults)) {
        self.0.defaults.rcu(|defaults| {
            let mut defaults = Defaults::clone(defaults);
            change(&mut defaults);
            defaults
        });
    }

    /// The store that was given to [`RuntimeBuilder::history`].
    pub fn history(&self) -> Option<&dyn HistoryStore> {
        self.0.history.as_deref()
    }

    /// The executor that was given to [`RuntimeBuilder::executor`].
    pub fn executor(&self) -> Option<&dyn Executor> {
        self.0.base.executor().map(|executor| &**executor)
    }

    /// What all calls have used so far, running ones included, and each child once.
    pub fn metrics(&self) -> Metrics {
        self.0.totals.read()
    }
}

impl fmt::Debug for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Runtime")
            .field("agents", &self.0.catalog.agents.keys())
            .finish_non_exhaustive()
    }
}
