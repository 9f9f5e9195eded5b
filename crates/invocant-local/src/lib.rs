//! Tools and models for Invocant that must stay on one thread. See [`LocalScope`], which is also
//! `invocant::executor::LocalScope`.

// A call is `Send`, so it cannot hold such a function. It holds a `Port` instead, which posts a
// request to the scope's `Mailbox` and waits. The scope runs the function and sends back its
// output. Only the input and the output cross threads.

mod mailbox;
mod model;
mod port;
mod relay;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt;
use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Waker};

use invocant_core::tool::IntoToolOutput;
use invocant_core::{Model, ModelError, ModelRequest, Reply, Tool, ToolError};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use mailbox::{Id, Mailbox, Payload};
use model::LocalModel;
use port::{Port, Request};

type Run<'a> = Pin<Box<dyn Future<Output = ()> + 'a>>;
type Function<'a> = Rc<dyn Fn(Payload) -> Option<Run<'a>> + 'a>;

/// Runs tools and models that are not `Send`, or that borrow, on the thread that made it.
///
/// Use it for the state of a game, a GUI or a web page. What it hands out is an ordinary [`Tool`]
/// or [`Model`], for calls on any thread. Their functions run inside
/// [`run_until`](Self::run_until), each in the context of its own call.
///
/// ```
/// use std::cell::Cell;
///
/// use invocant_local::LocalScope;
/// use invocant_core::{Agent, Invocation, Reply, Runtime};
/// # let model = invocant_testing::ScriptedModel::new([Reply::tool_call("open", "{}"), Reply::text("Done.")]);
///
/// let is_open = Cell::new(false);
/// let scope = LocalScope::new();
/// let open = scope.tool("open", "Open the door", async |()| is_open.set(true));
/// let runtime = Runtime::builder().agent(Agent::builder("guard", model).tool(open).build()?).build()?;
///
/// let call = runtime.invoke(Invocation::new("guard", "Let me in."));
/// futures::executor::block_on(scope.run_until(call))?;
/// assert!(is_open.get());
/// # Ok::<_, Box<dyn std::error::Error>>(())
/// ```
///
/// While nothing runs the scope, its tools and models wait. Once it is dropped they fail with an
/// error that says so, also those that had started.
#[derive(Default)]
pub struct LocalScope<'a> {
    mailbox: Arc<Mailbox>,
    functions: RefCell<BTreeMap<Id, Function<'a>>>,
    runs: RefCell<BTreeMap<Id, (Run<'a>, Waker)>>,
}

impl<'a> LocalScope<'a> {
    /// A scope on this thread. Declare what its functions borrow before it.
    pub fn new() -> Self {
        Self::default()
    }

    /// A tool as from [`Tool::from_fn`], but `run` need not be `Send` and may borrow.
    ///
    /// Runs can overlap at their awaits, so hold no `RefCell` borrow across one. After a cancel or a
    /// timeout the future is not polled again, and the scope's next poll drops it.
    pub fn tool<A, R>(
        &self,
        name: impl Into<String>,
        description: impl Into<String>,
        run: impl AsyncFn(A) -> R + 'a,
    ) -> Tool
    where
        A: DeserializeOwned + JsonSchema + Send + 'static,
        R: IntoToolOutput,
    {
        let port = self.add(async move |arguments| run(arguments).await.into_tool_output());
        Tool::new(name, description, move |arguments| {
            let output = port.call(arguments);
            async { output.await.map_err(|lost| ToolError::message(lost.to_string())) }
        })
    }

    /// A model whose [`reply`](Model::reply) need not be `Send` and may borrow. `name` is for
    /// traces and prices.
    ///
    /// It streams and reports through its request as any model does, and is dropped as a
    /// [tool](Self::tool) is. Each request is copied once. Its settings and provider tools are
    /// reported as left out.
    ///
    /// It gets a structured answer's schema in a message, and documents and audio as text.
    ///
    /// ```
    /// # use invocant_local::LocalScope;
    /// # use invocant_core::Reply;
    /// let lines = std::rc::Rc::new(["Halt!"]);
    /// let scope = LocalScope::new();
    /// let model = scope.model("lines", async |request| {
    ///     request.stream_text(lines[0]).await;
    ///     Ok(Reply::text(lines[0]))
    /// });
    /// ```
    pub fn model(
        &self,
        name: impl Into<String>,
        reply: impl AsyncFn(ModelRequest<'_>) -> Result<Reply, ModelError> + 'a,
    ) -> Arc<dyn Model> {
        let port = self.add(async move |asked: model::Asked| reply(asked.request()).await);
        Arc::new(LocalModel { name: name.into(), port, supports_settings: false })
    }

    /// A [`model`](Self::model) that [acts on the request's settings](Model::supports_settings).
    pub fn model_with_settings(
        &self,
        name: impl Into<String>,
        reply: impl AsyncFn(ModelRequest<'_>) -> Result<Reply, ModelError> + 'a,
    ) -> Arc<dyn Model> {
        let port = self.add(async move |asked: model::Asked| reply(asked.request()).await);
        Arc::new(LocalModel { name: name.into(), port, supports_settings: true })
    }

    /// Runs the scope's functions until `future` is ready.
    ///
    /// It needs no particular executor. Wrap one future that covers all your calls, or poll a new
    /// one in each frame of a loop: functions that have not finished stay in the scope, and go on
    /// in the next `run_until`.
    pub async fn run_until<F: Future>(&self, future: F) -> F::Output {
        // Declared first, so that it is dropped last: dropping `future` may cancel calls.
        let _runner = Runner(self);
        let mut changed = pin!(self.mailbox.listen());
        let mut future = pin!(future);
        poll_fn(|cx| {
            while changed.as_mut().poll(cx).is_ready() {
                changed.set(self.mailbox.listen());
            }
            let output = future.as_mut().poll(cx);
            self.serve();
            output
        })
        .await
    }

    fn add<I, O>(&self, function: impl AsyncFn(I) -> O + 'a) -> Port<I, O>
    where
        I: Send + 'static,
        O: Send + 'static,
    {
        let (id, function) = (self.mailbox.new_id(), Rc::new(function));
        let start = move |payload: Payload| -> Option<Run<'a>> {
            Some(Box::pin(payload.downcast::<Request<I, O>>().ok()?.run(function.clone())))
        };
        self.functions.borrow_mut().insert(id, Rc::new(start));
        Port::new(self.mailbox.clone(), id)
    }

    /// Polls each run that is new or has been woken, once.
    fn serve(&self) {
        // Inside one of the scope's own functions this is taken, and the outer `run_until` serves.
        let Ok(mut runs) = self.runs.try_borrow_mut() else { return };
        let (requests, woken) = self.mailbox.take_work();
        let started = Vec::from_iter(requests.keys().copied());
        for (id, (function, payload)) in requests {
            let function = self.functions.borrow().get(&function).cloned();
            if let Some(run) = function.and_then(|start| start(payload)) {
                runs.insert(id, (run, self.mailbox.waker(id)));
            }
        }
        for id in woken.into_iter().chain(started) {
            if !self.mailbox.is_abandoned(id)
                && let Some((run, waker)) = runs.get_mut(&id)
                && run.as_mut().poll(&mut Context::from_waker(waker)).is_ready()
            {
                runs.remove(&id);
            }
        }
        drop(runs);
        self.drop_abandoned();
    }

    /// Drops the runs that no call waits for, and the functions that nothing can call any more.
    fn drop_abandoned(&self) {
        let Ok(mut runs) = self.runs.try_borrow_mut() else { return };
        for id in self.mailbox.take_abandoned() {
            let function = self.functions.borrow_mut().remove(&id);
            discard((runs.remove(&id), function));
        }
    }
}

/// One call's destructor must not take down the thread that serves the others.
fn discard<T>(value: T) {
    drop(catch_unwind(AssertUnwindSafe(|| drop(value))));
}

/// One `run_until` that is under way.
struct Runner<'s, 'a>(&'s LocalScope<'a>);

impl Drop for Runner<'_, '_> {
    fn drop(&mut self) {
        self.0.drop_abandoned();
    }
}

impl Drop for LocalScope<'_> {
    fn drop(&mut self) {
        self.mailbox.close().into_values().for_each(discard);
        self.runs.take().into_values().for_each(discard);
    }
}

impl fmt::Debug for LocalScope<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LocalScope").finish_non_exhaustive()
    }
}
