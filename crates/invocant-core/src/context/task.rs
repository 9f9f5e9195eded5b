//! Tasks that belong to a call.

use std::error::Error;
use std::fmt;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};

use tracing::{Instrument, Span};

use super::{InvokeContext, scoped, with_context, without_context};
use crate::metrics::Count;
use crate::oneshot::{self, Receiver, Sender};
use crate::spawner::{BlockingJob, Executor, Job, NoExecutor};
use crate::token::CancellationToken;
use crate::unwind::catch;

impl Job {
    /// A job that sees no context, for work that outlives calls, such as a pooled connection.
    pub fn new(future: impl Future<Output = ()> + Send + 'static) -> Self {
        Self(Box::pin(without_context(future)))
    }
}

/// Runs `future` on the current call's executor, inside the call's context and span.
///
/// The call's end cancels it: it is dropped at its next poll, which the call does not wait for.
/// Outside a call, or with no executor, the task fails with [`TaskError::NoExecutor`].
///
/// ```
/// # use invocant_core::{InvokeContext, ToolError, spawn};
/// async fn in_a_tool() -> Result<String, ToolError> {
///     Ok(spawn(async { InvokeContext::current().session_id().to_owned() }).await?)
/// }
/// ```
pub fn spawn<F>(future: F) -> Task<F::Output>
where
    F: Future<Output: Send> + Send + 'static,
{
    let (mut report, task) = Report::new();
    let context = report.context.clone();
    let call = context.as_ref().and_then(InvokeContext::call);
    let executor = call.and_then(|call| call.environment.executor.as_ref());
    let (Some(context), Some(executor)) = (&context, executor) else {
        report.send(Err(TaskError::NoExecutor));
        return task;
    };
    let mut ended = context.task_token().map(CancellationToken::cancelled);
    // A tuple, so that an unpolled job also drops the future before it reports.
    let owned = (future, report);
    let job = async move {
        let (future, mut report) = { owned };
        let mut future = pin!(Some(future));
        let result = poll_fn(|cx| {
            let running = ended.as_mut().is_none_or(|ended| Pin::new(ended).poll(cx).is_pending());
            let Some(future) = future.as_mut().as_pin_mut().filter(|_| running) else {
                return Poll::Ready(Err(TaskError::Cancelled));
            };
            catch(|| future.poll(cx))
                .map_or_else(|panic| Poll::Ready(Err(panicked(panic))), |poll| poll.map(Ok))
        })
        .await;
        report.send(catch(|| future.set(None)).map_err(panicked).and(result));
    };
    executor.spawn(Job(Box::pin(with_context(context.clone(), job.in_current_span()))));
    task
}

/// Runs `f` where it may block, inside the current call's context and span.
///
/// A closure that has started finishes; it can watch [`InvokeContext::token`] to stop early. One
/// that has not started when the call ends never does. With no executor it gets a thread.
pub fn spawn_blocking<F, T>(f: F) -> Task<T>
where
    F: FnOnce() -> T + Send + 'static,
    T: Send + 'static,
{
    let (report, task) = Report::new();
    let context = report.context.clone();
    let mut blocking = Blocking { f: Some(f), report, span: Span::current() };
    let executor: &dyn Executor = context.as_ref().map_or(&NoExecutor, InvokeContext::executor);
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
        let token = context.as_ref().and_then(InvokeContext::task_token);
        if !token.is_some_and(CancellationToken::is_cancelled)
            && let Some(f) = self.f.take()
        {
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
}

impl<T> Report<T> {
    fn new() -> (Self, Task<T>) {
        let (sender, receiver) = oneshot::channel();
        (Self { sender: Some(sender), context: InvokeContext::try_current() }, Task(receiver))
    }

    fn send(&mut self, result: Result<T, TaskError>) {
        let Some(sender) = self.sender.take() else { return };
        let count = match result {
            Ok(_) => Some(Count::TasksCompleted),
            Err(TaskError::Cancelled) => None,
            Err(_) => Some(Count::TasksFailed),
        };
        if let (Some(count), Some(context)) = (count, &self.context) {
            context.parts().meter.add(count, 1);
        }
        // A detached task's result is dropped here.
        drop(catch(|| sender.send(result)));
    }
}

impl<T> Drop for Report<T> {
    fn drop(&mut self) {
        self.send(Err(TaskError::Cancelled));
    }
}

/// The result of [`spawn`] or [`spawn_blocking`], when awaited. Dropping it detaches the task.
pub struct Task<T>(Receiver<Result<T, TaskError>>);

impl<T> Future for Task<T> {
    type Output = Result<T, TaskError>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.poll(cx)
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
            Self::Panicked { message } => write!(f, "the task panicked: {message}"),
            Self::NoThread { cause } => {
                write!(f, "no thread could be started for the task: {cause}")
            }
            Self::NoExecutor => f.write_str(
                "the task has no executor: spawn it inside a call, on a runtime built with \
                 Runtime::builder().executor(..)",
            ),
        }
    }
}

impl Error for TaskError {}
