//! Time as a call sees it, which is its executor's.

use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use super::{Environment, InvokeContext};
use crate::BoxFuture;
use crate::spawner::{Executor, NoExecutor};

/// Longer waits are cut to this, since some timers panic on a time that they cannot hold.
pub(crate) const LONGEST_SLEEP: Duration = Duration::from_secs(365 * 24 * 60 * 60);

/// The moment when a call times out.
#[derive(Clone)]
pub struct Deadline {
    at: Duration,
    environment: Arc<Environment>,
}

impl Deadline {
    pub(crate) fn after(timeout: Duration, environment: Arc<Environment>) -> Self {
        Self { at: environment.executor().now().saturating_add(timeout), environment }
    }

    /// The time left, on the executor's clock: zero once the deadline has passed.
    pub fn remaining(&self) -> Duration {
        self.at.saturating_sub(self.environment.executor().now())
    }
}

impl fmt::Debug for Deadline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Deadline").field("remaining", &self.remaining()).finish()
    }
}

fn with_executor<T>(f: impl FnOnce(&dyn Executor) -> T) -> T {
    f(InvokeContext::try_current().as_ref().map_or(&NoExecutor, InvokeContext::executor))
}

/// Waits on the current call's executor, so in simulated time under a simulated one. Outside a call
/// it uses a timer thread. The wait starts now, and is at most a year.
pub fn sleep(duration: Duration) -> impl Future<Output = ()> + Send + Unpin + use<> {
    with_executor(|executor| sleep_on(executor, duration))
}

/// The time since some fixed moment, on the same clock as [`sleep`].
pub fn now() -> Duration {
    with_executor(|executor| executor.now())
}

pub(crate) fn sleep_on(executor: &dyn Executor, duration: Duration) -> BoxFuture<'static, ()> {
    executor.sleep(duration.min(LONGEST_SLEEP))
}

/// The output of `future`, or `None` if `timer` is ready first.
pub(crate) fn within<F: Future + Unpin>(
    mut timer: impl Future<Output = ()> + Unpin,
    mut future: F,
) -> impl Future<Output = Option<F::Output>> {
    poll_fn(move |cx| match Pin::new(&mut future).poll(cx) {
        Poll::Ready(output) => Poll::Ready(Some(output)),
        Poll::Pending => Pin::new(&mut timer).poll(cx).map(|()| None),
    })
}
