//! Starting calls and reaching them, from any process.

use std::fmt;
use std::time::Duration;

use invocant_core::{Answer, Content, InvokeStatus, Pending};
use temporalio_client::errors::{
    WorkflowGetResultError, WorkflowInteractionError, WorkflowQueryError, WorkflowStartError,
    WorkflowUpdateError,
};
use temporalio_client::tonic::{Code, Status};
use temporalio_client::{
    ClientOptions, Connection, ConnectionOptions, NamespacedClient, Url, WorkflowExecutionInfo,
    WorkflowHandle, WorkflowStartOptions,
};
use temporalio_common::error::IncomingError;
use tracing::Span;

use crate::call::{Call, Message};
use crate::error::{Error, ErrorKind};
use crate::outcome::Outcome;
use crate::trace;
use crate::wire::AnswerTo;
use crate::workflow::CallWorkflow;

/// Temporal's client has backed off for some seconds before it gives up, unless it was told not to.
const PAUSE_WHEN_FULL: Duration = Duration::from_millis(250);

/// A connection to Temporal, and the task queue of the workers. Clones share the connection.
///
/// It needs a tokio runtime, but no agents and no store.
#[derive(Clone)]
pub struct Client {
    pub(crate) temporal: temporalio_client::Client,
    pub(crate) task_queue: String,
}

impl Client {
    /// Connects to `HOST:PORT` without TLS, in the namespace `default`. For anything else, use
    /// [`new`](Self::new).
    ///
    /// # Errors
    ///
    /// If the address is not valid, or no server answers there.
    pub async fn connect(address: &str, task_queue: impl Into<String>) -> Result<Self, Error> {
        let doing = format!("connect to Temporal at {address}");
        let url = Url::parse(&format!("http://{address}"))
            .map_err(|error| Error::temporal(&doing, error))?;
        if url.path() != "/" {
            return Err(Error::temporal(&doing, "the address is not HOST:PORT"));
        }
        let connection = Connection::connect(ConnectionOptions::new(url).build()).await;
        let connection = connection.map_err(|error| Error::temporal(&doing, error))?;
        let client =
            temporalio_client::Client::new(connection, ClientOptions::new("default").build());
        Ok(Self::new(client.map_err(|error| Error::temporal(&doing, error))?, task_queue))
    }

    /// Uses a client of Temporal's own, with its namespace, TLS, API key and payload codec.
    pub fn new(temporal: temporalio_client::Client, task_queue: impl Into<String>) -> Self {
        Self { temporal, task_queue: task_queue.into() }
    }

    /// Starts a call, and returns once Temporal has it. The workflow's id is the session's, so a
    /// session has one call at a time.
    ///
    /// # Errors
    ///
    /// [`Busy`](ErrorKind::Busy) if the session's last call has not ended: steer that one, or wait
    /// for its result. [`Rejected`](ErrorKind::Rejected) if the call has more than 1,472 KiB as JSON.
    pub async fn start(&self, mut call: Call) -> Result<CallHandle, Error> {
        call.traceparent = call.traceparent.or_else(|| trace::traceparent(&Span::current()));
        call.check_size().map_err(|why| ErrorKind::Rejected.because(why))?;
        let id = call.session().to_owned();
        let options = WorkflowStartOptions::new(&self.task_queue, &id).build();
        match self.temporal.start_workflow(CallWorkflow::run, call.into(), options).await {
            Ok(started) => {
                Ok(CallHandle { first_run: started.run_id().map(str::to_owned), ..self.handle(id) })
            }
            Err(WorkflowStartError::AlreadyStarted { .. }) => Err(ErrorKind::Busy.because(
                format_args!("the session {id:?} has a call that has not ended: steer it, or wait"),
            )),
            Err(error) => Err(Error::temporal("start the call", error)),
        }
    }

    /// The latest call with this workflow id, which is its session's if [`start`](Self::start)
    /// started it. Whether there is one shows when the handle is used.
    pub fn handle(&self, id: impl Into<String>) -> CallHandle {
        CallHandle { temporal: self.temporal.clone(), id: id.into(), first_run: None }
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("task_queue", &self.task_queue).finish_non_exhaustive()
    }
}

/// A call that Temporal has. Dropping this, or one of its futures, leaves the call running.
///
/// Each method fails with [`NotFound`](ErrorKind::NotFound) if there is no such call. All but
/// `result` and `cancel` need a worker to be running, and reach the latest call with the handle's id.
#[derive(Clone)]
pub struct CallHandle {
    temporal: temporalio_client::Client,
    id: String,
    /// Keeps `result` and `cancel` from reaching a later call of the same session.
    first_run: Option<String>,
}

impl CallHandle {
    /// Waits for the call's answer, however long that takes.
    ///
    /// # Errors
    ///
    /// [`Failed`](ErrorKind::Failed) or [`Cancelled`](ErrorKind::Cancelled) if the call ended with no
    /// answer, and [`Temporal`](ErrorKind::Temporal) if its workflow was terminated or timed out.
    pub async fn result(&self) -> Result<Outcome, Error> {
        let outcome = match self.run(self.first_run.clone()).get_result(Default::default()).await {
            // Temporal may still hold a workflow that completed although its call had no answer.
            Ok(outcome) => outcome.requiring_text(),
            Err(WorkflowGetResultError::NotFound(_)) => return Err(self.not_found()),
            Err(error) => {
                outcome_in(&error).ok_or_else(|| Error::temporal("get the call's result", error))?
            }
        };
        match outcome.status() {
            InvokeStatus::Completed => Ok(outcome),
            _ => Err(Error::unanswered(outcome)),
        }
    }

    /// The requests that wait for an [`answer`](Self::answer).
    ///
    /// # Errors
    ///
    /// If no worker replies.
    pub async fn pending(&self) -> Result<Vec<Pending>, Error> {
        let result = self.run(None).query(CallWorkflow::pending, (), Default::default()).await;
        result.map_err(|error| match error {
            WorkflowQueryError::NotFound(_) => self.not_found(),
            error => Error::temporal("ask what is pending", error),
        })
    }

    /// Answers a pending request, and returns once the session's log has the answer. If a turn is
    /// running, that is after it.
    ///
    /// # Errors
    ///
    /// [`Rejected`](ErrorKind::Rejected) if nothing waits under `id`. Also if the answer does not fit
    /// the request or a guardrail refuses it, and the request then goes on waiting.
    pub async fn answer(&self, id: impl Into<String>, answer: Answer) -> Result<(), Error> {
        let (run, answer) = (self.run(None), AnswerTo { id: id.into(), answer });
        self.update(|| run.execute_update(CallWorkflow::answer, answer.clone(), Default::default()))
            .await
    }

    /// Adds a user message before the call's next request. During the last answer it causes another
    /// turn. A message that is accepted ends up in the conversation or in
    /// [`undelivered`](Outcome::undelivered), once.
    ///
    /// # Errors
    ///
    /// [`Rejected`](ErrorKind::Rejected) if the message is blank, too many are waiting or the call
    /// is ending, and [`NotFound`](ErrorKind::NotFound) if it has ended.
    pub async fn steer(&self, message: impl Into<Content>) -> Result<(), Error> {
        let (run, message) = (self.run(None), Message(message.into()));
        self.update(|| run.execute_update(CallWorkflow::steer, message.clone(), Default::default()))
            .await
    }

    /// Queues a user message that enters when the call would otherwise end. Each follow-up gets an
    /// answer of its own, and the call's [`result`](Self::result) is the last of those.
    ///
    /// # Errors
    ///
    /// As for [`steer`](Self::steer), whose promise of delivery holds here too.
    pub async fn follow_up(&self, message: impl Into<Content>) -> Result<(), Error> {
        let (run, message) = (self.run(None), Message(message.into()));
        self.update(|| {
            run.execute_update(CallWorkflow::follow_up, message.clone(), Default::default())
        })
        .await
    }

    /// Asks the call to stop. Its [`result`](Self::result) says when it has.
    ///
    /// # Errors
    ///
    /// If Temporal cannot be reached.
    pub async fn cancel(&self) -> Result<(), Error> {
        self.run(None).cancel(Default::default()).await.map_err(|error| match error {
            WorkflowInteractionError::NotFound(_) => self.not_found(),
            error => Error::temporal("cancel the call", error),
        })
    }

    /// One of the workflow's runs, or its latest. It has several once it has continued as new.
    fn run(&self, run: Option<String>) -> WorkflowHandle<temporalio_client::Client, CallWorkflow> {
        let info = WorkflowExecutionInfo::builder()
            .namespace(self.temporal.namespace())
            .workflow_id(&self.id)
            .maybe_run_id(run)
            .maybe_first_execution_run_id(self.first_run.clone());
        WorkflowHandle::new(self.temporal.clone(), info.build())
    }

    /// Sends an update, and sends it again for as long as Temporal has no room for it.
    async fn update<F>(&self, send: impl Fn() -> F) -> Result<(), Error>
    where
        F: Future<Output = Result<(), WorkflowUpdateError>>,
    {
        let result = loop {
            match send().await {
                Err(WorkflowUpdateError::Rpc(status)) if is_full(&status) => {}
                result => break result,
            }
            tokio::time::sleep(PAUSE_WHEN_FULL).await;
        };
        result.map_err(|error| match error {
            WorkflowUpdateError::NotFound(_) => self.not_found(),
            WorkflowUpdateError::Failed(failure) => ErrorKind::Rejected.because(failure.message),
            error => Error::temporal("reach the call", error),
        })
    }

    fn not_found(&self) -> Error {
        ErrorKind::NotFound
            .because(format_args!("Temporal has no running call with the id {:?}", self.id))
    }
}

/// Whether the workflow has all the unfinished updates that Temporal allows, which is ten by default.
/// An answer is unfinished until a turn has saved it. The code alone would not do: it also stands
/// for a request that is too large, and for one that may have arrived.
fn is_full(status: &Status) -> bool {
    status.code() == Code::ResourceExhausted && status.message().contains("in-flight updates")
}

/// The outcome that the workflow put in the details of its failure or its cancellation.
fn outcome_in(error: &WorkflowGetResultError) -> Option<Outcome> {
    match error {
        WorkflowGetResultError::Failed(error) => match &**error {
            IncomingError::Application(failure) => failure.details().ok()?,
            _ => None,
        },
        WorkflowGetResultError::Cancelled { details } => details.deserialize().ok(),
        _ => None,
    }
}

impl fmt::Debug for CallHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CallHandle").field("id", &self.id).finish_non_exhaustive()
    }
}
