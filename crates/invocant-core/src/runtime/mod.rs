//! The runtime and its entry points.

mod agent_tool;
mod builder;
mod entry;
mod handle;
mod invocation;
mod overrides;
mod shutdown;
mod stream;

use std::fmt;
use std::sync::{Arc, Weak};

use schemars::JsonSchema;
use serde::de::DeserializeOwned;

pub use builder::RuntimeBuilder;
pub use handle::{InvokeControl, InvokeFuture, InvokeHandle};
pub use invocation::Invocation;
pub use shutdown::ShutdownReport;
pub use stream::InvokeStream;

use self::entry::Driver;
use crate::call::{OutputMode, Shared};
use crate::context::{InvokeContext, InvokeContextBuilder, Settings};
use crate::hook::Hook;
use crate::metrics::Metrics;
use crate::spawner::Executor;
use crate::store::HistoryStore;

/// Serves any number of calls at once. Clones are the same runtime.
///
/// Each entry point takes the runtime's session id, hooks and active skills as they are when it is
/// *called*, and starts the timeout then. Later changes reach later calls only.
#[derive(Clone)]
pub struct Runtime(Arc<Shared>);

impl Runtime {
    /// Starts a runtime.
    pub fn builder() -> RuntimeBuilder {
        RuntimeBuilder::default()
    }

    /// The runtime of the call that this code runs in, so that a tool need not hold one.
    pub fn try_current() -> Option<Self> {
        InvokeContext::try_current()?
            .call()?
            .environment
            .private
            .get::<Weak<Shared>>()?
            .upgrade()
            .map(Self)
    }

    /// Runs a call inside the returned future. It needs no executor, even for timeouts.
    ///
    /// Dropping the future cancels the call and loses its conversation. To stop it and keep that,
    /// cancel it and go on awaiting.
    pub fn invoke(&self, invocation: Invocation) -> InvokeFuture {
        InvokeFuture::new(self.enter(invocation, OutputMode::Text, Driver::Future))
    }

    /// Starts a call as a task on the executor, and returns at once. With no executor the handle
    /// has already failed.
    pub fn invoke_async(&self, invocation: Invocation) -> InvokeHandle {
        InvokeHandle::spawn(self.enter(invocation, OutputMode::Text, Driver::Task))
    }

    /// Runs a call inside the returned stream of its events, so a slow reader slows the call.
    pub fn invoke_stream(&self, invocation: Invocation) -> InvokeStream {
        let call = self.enter(invocation, OutputMode::Text, Driver::Stream);
        let listener = call.run.reporter.listener.clone().unwrap_or_default();
        InvokeStream::new(InvokeFuture::new(call), listener)
    }

    /// Like [`invoke`](Self::invoke) for a long text, with no tools. Where the model meets its
    /// token limit it is asked to go on, and the output's text is the parts joined.
    ///
    /// After [`max_continuations`](crate::AgentBuilder::max_continuations) the call completes with
    /// what there is, and its [`finish`](crate::InvokeOutput::finish) is `Length`.
    pub fn invoke_generate(&self, invocation: Invocation) -> InvokeFuture {
        InvokeFuture::new(self.enter(invocation, OutputMode::LongText, Driver::Future))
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
        InvokeFuture::new(self.enter(invocation, OutputMode::structured::<T>(), Driver::Future))
    }

    /// Cuts a conversation now, as a user's `/compact` asks, and does not ask the agent's model.
    ///
    /// The invocation has a blank message. The agent's [`Summarize`](crate::middleware::Summarize)
    /// summarizes all but the last step, and the output's text is the summary. A
    /// [`Window`](crate::middleware::Window) trims. An agent with neither fails.
    pub fn compact(&self, invocation: Invocation) -> InvokeFuture {
        InvokeFuture::new(self.enter(invocation, OutputMode::Compaction, Driver::Future))
    }

    /// Starts a context from this runtime's session id, hooks, active skills and extensions.
    pub fn context(&self) -> InvokeContextBuilder {
        let extensions = self.0.extensions.clone();
        InvokeContextBuilder::from_settings(Settings {
            extensions,
            ..Settings::clone(&self.0.defaults.load())
        })
    }

    /// Sets the session of later calls that name none. A service with many users should name the
    /// session on each [`Invocation`] instead. The rules of [`Invocation::session_id`] apply.
    pub fn set_session_id(&self, id: impl AsRef<str>) {
        let session_id = Some(Arc::from(id.as_ref()));
        self.0
            .defaults
            .rcu(|now| Settings { session_id: session_id.clone(), ..Settings::clone(now) });
    }

    /// Replaces the hooks of later calls.
    pub fn set_hooks(&self, hooks: impl IntoIterator<Item = Hook>) {
        let hooks = Vec::from_iter(hooks);
        self.0
            .defaults
            .rcu(|now| Settings { hooks: hooks.iter().cloned().collect(), ..Settings::clone(now) });
    }

    /// Replaces the active skills of later calls. An id that is unknown fails those calls.
    pub fn set_skills(&self, ids: impl IntoIterator<Item: Into<String>>) {
        let ids = Vec::from_iter(ids.into_iter().map(Into::into));
        self.0
            .defaults
            .rcu(|now| Settings { skills: ids.iter().cloned().collect(), ..Settings::clone(now) });
    }

    /// The store that was given to [`RuntimeBuilder::history`].
    pub fn history(&self) -> Option<&dyn HistoryStore> {
        self.0.history.as_deref()
    }

    /// The executor that was given to [`RuntimeBuilder::executor`].
    pub fn executor(&self) -> Option<&dyn Executor> {
        self.0.registry.local_shard().environment.executor.as_deref()
    }

    /// What all calls have used so far, running ones included, and each child once.
    pub fn metrics(&self) -> Metrics {
        self.0.registry.totals()
    }
}

impl fmt::Debug for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Runtime")
            .field("agents", &self.0.catalog.agents.keys())
            .finish_non_exhaustive()
    }
}
