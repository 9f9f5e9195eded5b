//! Time as a call sees it, which is its executor's.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use crate::BoxFuture;
use crate::context::InvokeContext;
use crate::executor::{Executor, or_defaults};

/// Longer waits are cut to this, since some timers panic on a time that they cannot hold.
const LONGEST_SLEEP: Duration = Duration::from_secs(365 * 24 * 60 * 60);

/// Time and chance, from the context's executor. Without one they are the system's.
impl InvokeContext {
    /// Waits for `duration` from now, and at most for a year.
    pub fn sleep(&self, duration: Duration) -> BoxFuture<'static, ()> {
        or_defaults(self.executor()).sleep(duration.min(LONGEST_SLEEP))
    }

    /// The time since some fixed moment, on the same clock as [`sleep`](Self::sleep).
    pub fn now(&self) -> Duration {
        or_defaults(self.executor()).now()
    }

    /// A random number, which is not fit for secrets.
    pub fn random(&self) -> u64 {
        or_defaults(self.executor()).random()
    }
}

/// Waits on the current context's executor, so in simulated time under a simulated one. With none
/// it uses a timer thread. The wait starts now, and is at most a year.
pub fn sleep(duration: Duration) -> impl Future<Output = ()> + Send + Unpin + use<> {
    with_clock(|clock| clock.sleep(duration.min(LONGEST_SLEEP)))
}

/// The time since some fixed moment, on the same clock as [`sleep`].
pub fn now() -> Duration {
    with_clock(|clock| clock.now())
}

fn with_clock<T>(f: impl FnOnce(&dyn Executor) -> T) -> T {
    f(or_defaults(InvokeContext::try_current().as_ref().and_then(InvokeContext::executor)))
}

/// The output of `future`, or `None` if `timer` is ready first. The future is polled first.
pub async fn within<F: Future>(timer: impl Future<Output = ()>, future: F) -> Option<F::Output> {
    let (mut timer, mut future) = (pin!(timer), pin!(future));
    poll_fn(|cx| match future.as_mut().poll(cx) {
        Poll::Ready(output) => Poll::Ready(Some(output)),
        Poll::Pending => timer.as_mut().poll(cx).map(|()| None),
    })
    .await
}
