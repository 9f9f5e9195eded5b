use std::fmt;
use std::pin::pin;
use std::time::Duration;

use futures::TryFutureExt;
use invocant_core::{Event, Invocation, Runtime};
use temporalio_sdk::WorkerOptions;

use crate::activity::Turns;
use crate::call::Call;
use crate::client::Client;
use crate::error::{BoxError, Error, ErrorKind};
use crate::workflow::CallWorkflow;

/// How long a worker that is told to stop lets its turns run.
const GRACE: Duration = Duration::from_secs(20);

/// Runs the turns of calls on a [`Runtime`]. Start one in each process of the fleet.
#[must_use = "a worker does nothing until it is run"]
pub struct Worker {
    turns: Turns,
    grace: Option<Duration>,
}

impl Worker {
    /// A worker for the agents of `runtime`.
    ///
    /// # Errors
    ///
    /// [`NotDurable`](ErrorKind::NotDurable) unless the runtime has a history store that is shared.
    pub fn new(runtime: Runtime) -> Result<Self, Error> {
        if !runtime.history().is_some_and(|store| store.abilities().is_shared()) {
            return Err(ErrorKind::NotDurable.because(
                "the runtime has no shared history store, so no other worker could go on with its \
                 calls: give it a PostgresStore, a SqliteStore if all workers are on one machine, or \
                 a store of your own that is shared and says so in HistoryStore::abilities",
            ));
        }
        Ok(Self { turns: Turns { runtime, build: None, sink: None }, grace: None })
    }

    /// Adds to the [`Invocation`] of each turn what cannot be stored: extensions, a context with
    /// hooks, a budget. `build` gets one that has the call's agent, session and message.
    ///
    /// If it fails the turn is tried again, unless the error is a `serde_json::Error`, as that of
    /// [`Call::data`] is, or a non-retryable
    /// [`ApplicationFailure`](temporalio_sdk::ApplicationFailure). The error's text enters Temporal's
    /// history.
    pub fn invocation<F>(
        mut self,
        build: impl Fn(Call, Invocation) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Invocation, BoxError>> + Send + 'static,
    {
        self.turns.build =
            Some(Box::new(move |call, invocation| Box::pin(build(call, invocation))));
        self
    }

    /// Gives `sink` the events of the turns that run here, as they happen. It should not block.
    ///
    /// An attempt that follows a lost one starts with a `Discard`. Its text is empty, since only the
    /// lost worker knew it: drop what has streamed since the call's last `Saved`.
    pub fn on_event(mut self, sink: impl Fn(&Call, &Event) + Send + Sync + 'static) -> Self {
        self.turns.sink = Some(Box::new(sink));
        self
    }

    /// Sets how long turns may go on after the worker is told to stop: 20 seconds by default. Those
    /// that are left then save their work, and go to another worker.
    ///
    /// Temporal has one such period for all of a worker's activities. So [`register`](Self::register)
    /// has no default: it sets the period only if you have called this.
    pub fn grace(self, grace: Duration) -> Self {
        Self { grace: Some(grace), ..self }
    }

    /// Works on the client's task queue until `stop` is ready and the running turns have ended.
    ///
    /// The future needs a tokio runtime, and is not `Send`. Dropping it is like a kill.
    ///
    /// # Errors
    ///
    /// If Temporal refuses the worker, as for a namespace that does not exist.
    pub async fn run(self, client: &Client, stop: impl Future) -> Result<(), Error> {
        let mut options = WorkerOptions::new(&client.task_queue).build();
        options.graceful_shutdown_period = Some(GRACE);
        self.register(&mut options)?;
        let failed = |error: BoxError| Error::temporal("run the worker", error);
        let runtime = temporalio_sdk::Runtime::from_current_tokio(Default::default())
            .map_err(|error| failed(error.into()))?;
        let mut worker = temporalio_sdk::Worker::new(&runtime, client.temporal.clone(), options)
            .map_err(|error| failed(error.into()))?;
        let shut_down = worker.shutdown_handle();
        let mut running = pin!(worker.run().map_err(|error| failed(error.into())));
        tokio::select! {
            result = &mut running => return result,
            _ = stop => shut_down(),
        }
        running.await
    }

    /// Adds the workflow and its activities to the options of a Temporal worker that you run yourself,
    /// with workflows or tuning of your own. It changes nothing else, unless you have set a
    /// [`grace`](Self::grace) period.
    ///
    /// # Errors
    ///
    /// If the options have the workflow already.
    pub fn register(self, options: &mut WorkerOptions) -> Result<(), Error> {
        options
            .register_workflow::<CallWorkflow>()
            .map_err(|error| Error::temporal("register the workflow", error))?
            .register_activities(self.turns);
        options.graceful_shutdown_period = self.grace.or(options.graceful_shutdown_period);
        Ok(())
    }
}

impl fmt::Debug for Worker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Worker").field("runtime", &self.turns.runtime).finish_non_exhaustive()
    }
}
