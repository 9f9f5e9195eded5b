//! Tasks that belong to a call.

use std::error::Error;
use std::fmt;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};

use asyncband::oneshot::{self, Sender};
use tracing::{Instrument, Span};

use crate::BoxFuture;
use crate::call::OpenCall;
use crate::context::InvokeContext;
use crate::deadline::Deadline;
use crate::executor::{BlockingJob, Job, or_defaults};
use crate::metrics::Metric;
use crate::scope::{scoped, with_context, without_context};
use crate::token::{CancellationToken, InvokeStatus};
use crate::unwind::catch;

impl Job {
    /// A job that sees no context, for work that outlives calls, such as a pooled connection.
    pub fn new(future: impl Future<Output = ()> + Send + 'static) -> Self {
        Self(Box::pin(without_context(future)))
    }
}

/// Runs `future` on the current context's executor, inside that context and the current span.
///
/// The call's end cancels it: it is dropped at its next poll, which the call does not wait for.
/// With no context, or no executor in it, the task fails with [`TaskError::NoExecutor`].
///
/// ```
/// # use invocant_context::{InvokeContext, ToolError, spawn};
/// async fn in_a_tool() -> Result<String, ToolError> {
///     Ok(spawn(async { InvokeContext::current().session_id().to_owned() }).await?)
/// }
/// ```
pub fn spawn<F>(future: F) -> Task<F::Output>
where
    F: Future<Output: Send> + Send + 'static,
{
    start(InvokeContext::try_current(), None, future)
}

/// Spawns `future` in `context`. If it is the whole of `call`, its result ends that.
pub(crate) fn start<F>(
    context: Option<InvokeContext>,
    call: Option<OpenCall>,
    future: F,
) -> Task<F::Output>
where
    F: Future<Output: Send> + Send + 'static,
{
    // A call that has a deadline keeps it for all its tasks. Under a built context nothing else would.
    let keeps_deadline =
        call.is_some() || context.as_ref().is_some_and(|it| it.call_id().is_none());
    let (mut report, task) = Report::new(context.clone(), call);
    let Some((context, executor)) = context.as_ref().and_then(|it| Some((it, it.executor()?)))
    else {
        report.send(Err(TaskError::NoExecutor));
        return task;
    };
    let token = task_token(context).cloned();
    let deadline = context.deadline().filter(|_| keeps_deadline && !context.0.is_detached).cloned();
    let timer = deadline.as_ref().map(|deadline| context.sleep(deadline.remaining()));
    // A tuple, so that an unpolled job also drops the future before it reports.
    let owned = (future, report);
    let job = async move {
        let (future, mut report) = { owned };
        let mut future = pin!(Some(future));
        let result = race(future.as_mut(), token.as_ref(), deadline.as_ref(), timer).await;
        report.send(catch(|| future.set(None)).map_err(panicked).and(result));
    };
    executor.spawn(Job(Box::pin(with_context(context.clone(), job.in_current_span()))));
    task
}

/// Polls `future` until it ends or panics, `token` fires, or `timer` says that `deadline` has passed.
fn race<'a, F: Future>(
    mut future: Pin<&'a mut Option<F>>,
    token: Option<&'a CancellationToken>,
    deadline: Option<&'a Deadline>,
    mut timer: Option<BoxFuture<'static, ()>>,
) -> impl Future<Output = Result<F::Output, TaskError>> {
    let mut fired = token.map(CancellationToken::cancelled);
    poll_fn(move |cx| {
        if token.is_some_and(CancellationToken::is_cancelled) || is_ready(&mut fired, cx) {
            return Poll::Ready(Err(TaskError::Cancelled));
        }
        if deadline.is_some_and(|it| it.remaining().is_zero()) || is_ready(&mut timer, cx) {
            return Poll::Ready(Err(TaskError::TimedOut));
        }
        match catch(|| future.as_mut().as_pin_mut().map_or(Poll::Pending, |it| it.poll(cx))) {
            Ok(poll) => poll.map(Ok),
            Err(panic) => Poll::Ready(Err(panicked(panic))),
        }
    })
}

impl OpenCall {
    /// Runs `future` as the whole of this call, in its context and on whichever task awaits this.
    ///
    /// The call is then `Completed`, or `Failed` if the future gave an error.
    ///
    /// # Errors
    ///
    /// The future's own, or a [`TaskError`] if the call is cancelled, times out or panics first.
    pub async fn run<T, E: From<TaskError>>(
        &self,
        future: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        let (context, deadline) = (self.context(), self.context().deadline());
        let timer = deadline.map(|deadline| context.sleep(deadline.remaining()));
        let mut future = pin!(Some(with_context(context.clone(), future)));
        let result = race(future.as_mut(), Some(self.token()), deadline, timer).await;
        let result = catch(|| future.set(None)).map_err(panicked).and(result);
        let status = match result {
            Ok(Ok(_)) => InvokeStatus::Completed,
            _ => InvokeStatus::Failed,
        };
        // A cancel that came first wins, so that the result agrees with the status.
        match self.end(status, "the call has ended") {
            InvokeStatus::Cancelled => Err(TaskError::Cancelled.into()),
            _ => result?,
        }
    }
}

fn is_ready(future: &mut Option<impl Future + Unpin>, cx: &mut Context<'_>) -> bool {
    future.as_mut().is_some_and(|future| Pin::new(future).poll(cx).is_ready())
}

/// The token that cancels the tasks which are spawned in `context`.
fn task_token(context: &InvokeContext) -> Option<&CancellationToken> {
    context.token().filter(|_| !context.0.is_detached)
}

/// Runs `f` where it may block, inside the current call's context and span.
///
/// A closure that has started finishes; it can watch [`InvokeContext::token`] to stop early. One
/// that has not started when the call ends or its deadline passes never does. With no executor it gets a thread.
pub fn spawn_blocking<F, T>(f: F) -> Task<T>
where
    F: FnOnce() -> T + Send + 'static,
    T: Send + 'static,
{
    let context = InvokeContext::try_current();
    let (report, task) = Report::new(context.clone(), None);
    let mut blocking = Blocking { f: Some(f), report, span: Span::current() };
    let executor = or_defaults(context.as_ref().and_then(InvokeContext::executor));
    executor.spawn_blocking(BlockingJob(Box::new(move |thread| match thread {
        Ok(()) => blocking.run(),
        Err(error) => blocking.report.send(Err(TaskError::NoThread { cause: error.to_string() })),
    })));
    task
}

struct Blocking<F, T> {
    f: Option<F>,
    report: Report<T>,
    span: Span,
}

impl<F: FnOnce() -> T, T> Blocking<F, T> {
    fn run(&mut self) {
        let mut context = self.report.context.clone();
        let token = context.as_ref().and_then(task_token);
        if token.is_some_and(CancellationToken::is_cancelled) {
            return;
        }
        let deadline =
            context.as_ref().filter(|it| !it.0.is_detached).and_then(InvokeContext::deadline);
        if deadline.is_some_and(|deadline| deadline.remaining().is_zero()) {
            self.report.send(Err(TaskError::TimedOut));
        } else if let Some(f) = self.f.take() {
            let result = || self.span.in_scope(|| catch(f)).map_err(panicked);
            scoped(&mut context, || self.report.send(result()));
        }
    }
}

impl<F, T> Drop for Blocking<F, T> {
    fn drop(&mut self) {
        scoped(&mut self.report.context, || drop(catch(|| drop(self.f.take()))));
    }
}

/// Counts a task's result and hands it over. Dropped without one, it reports a cancellation.
struct Report<T> {
    sender: Option<Sender<Result<T, TaskError>>>,
    context: Option<InvokeContext>,
    /// The call that this task is the whole of.
    call: Option<OpenCall>,
}

impl<T> Report<T> {
    fn new(context: Option<InvokeContext>, call: Option<OpenCall>) -> (Self, Task<T>) {
        let (sender, receiver) = oneshot::channel();
        (Self { sender: Some(sender), context, call }, Task(receiver.into_future()))
    }

    fn send(&mut self, mut result: Result<T, TaskError>) {
        let Some(sender) = self.sender.take() else { return };
        let (status, metric) = match result {
            Ok(_) => (InvokeStatus::Completed, Some(Metric::TasksCompleted)),
            Err(TaskError::Cancelled) => (InvokeStatus::Cancelled, None),
            Err(_) => (InvokeStatus::Failed, Some(Metric::TasksFailed)),
        };
        if let Some(call) = &self.call {
            // A cancel that came first wins, so that the result agrees with the status.
            if call.end(status, "the call has ended") == InvokeStatus::Cancelled {
                drop(catch(|| drop(std::mem::replace(&mut result, Err(TaskError::Cancelled)))));
            }
        } else if let (Some(metric), Some(context)) = (metric, &self.context) {
            context.meter().add(metric, 1);
        }
        // A detached task's result is dropped here.
        drop(catch(|| drop(sender.send(result))));
    }
}

impl<T> Drop for Report<T> {
    fn drop(&mut self) {
        self.send(Err(TaskError::Cancelled));
    }
}

/// The result of [`spawn`] or [`spawn_blocking`], when awaited. Dropping it detaches the task.
pub struct Task<T>(oneshot::Recv<Result<T, TaskError>>);

impl<T> Future for Task<T> {
    type Output = Result<T, TaskError>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.0).poll(cx).map(|sent| sent.unwrap_or(Err(TaskError::Cancelled)))
    }
}

impl<T> fmt::Debug for Task<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Task").finish_non_exhaustive()
    }
}

/// Why a [`Task`] has no value.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TaskError {
    /// Its call ended, or the executor dropped it.
    Cancelled,
    /// The deadline of its context passed.
    TimedOut,
    /// It panicked.
    #[non_exhaustive]
    Panicked {
        /// The panic's message.
        message: String,
    },
    /// There was no executor to run it.
    NoExecutor,
    /// The system would not start a thread for it.
    #[non_exhaustive]
    NoThread {
        /// The system's error.
        cause: String,
    },
}

fn panicked(message: String) -> TaskError {
    TaskError::Panicked { message }
}

impl fmt::Display for TaskError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cancelled => {
                f.write_str("the task was cancelled: its call or its executor ended")
            }
            Self::TimedOut => f.write_str("the task timed out: give its context a longer timeout"),
            Self::Panicked { message } => write!(f, "the task panicked: {message}"),
            Self::NoThread { cause } => {
                write!(f, "no thread could be started for the task: {cause}")
            }
            Self::NoExecutor => f.write_str(
                "the task has no executor: spawn it in a context that has one, from \
                 Runtime::builder().executor(..) or InvokeContext::builder().executor(..)",
            ),
        }
    }
}

impl Error for TaskError {}
