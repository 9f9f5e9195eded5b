//! A call that runs as a task.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use crate::context::InvokeContext;
use crate::task::{Task, TaskError, start};
use crate::token::{CancellationToken, InvokeStatus};

impl InvokeContext {
    /// Runs `future` on this context's executor, as a call of its own.
    ///
    /// The call has this context's session id, hooks, skills, appendix and extensions. It has its
    /// own id, token and metrics, and its own queues unless this context was given some. It ends
    /// when this context is cancelled or times out, and the tasks that it spawns end with it.
    /// A loop that takes messages or can fail wants [`OpenCall::run`](crate::OpenCall::run) instead.
    ///
    /// With no executor it has already failed, as [`TaskError::NoExecutor`].
    pub fn spawn<F>(&self, future: F) -> CallHandle<F::Output>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        let call = self.begin_spawned_call();
        let (context, token) = (call.context().clone(), call.token().clone());
        CallHandle { task: start(Some(context.clone()), Some(call), future), context, token }
    }
}

/// A call from [`InvokeContext::spawn`]. Await it for the result. Dropping it leaves the call running.
pub struct CallHandle<T> {
    task: Task<T>,
    context: InvokeContext,
    token: CancellationToken,
}

impl<T> CallHandle<T> {
    /// Cancels the call, unless it has ended. After this the status is not `Running`, but only the
    /// call's result says that its future has been dropped.
    pub fn cancel(&self) {
        self.token.cancel();
    }

    /// Where the call stands. It has `Failed` if it panicked, timed out or had no executor.
    pub fn status(&self) -> InvokeStatus {
        self.token.status()
    }

    /// The call's own token.
    pub fn token(&self) -> &CancellationToken {
        &self.token
    }

    /// The call's context, for its id, its metrics and its queues.
    pub fn context(&self) -> &InvokeContext {
        &self.context
    }
}

impl<T> Future for CallHandle<T> {
    type Output = Result<T, TaskError>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.task).poll(cx)
    }
}

impl<T> fmt::Debug for CallHandle<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CallHandle")
            .field("call_id", &self.context.call_id())
            .field("status", &self.status())
            .finish()
    }
}
