//! Runs Invocant's calls on tokio, multi-thread or current-thread.
//!
//! Invocant has no executor of its own, so by itself it cannot run a call in the background or spawn a
//! task. Give a runtime or a context a [`TokioExecutor`], and it uses
//! tokio's tasks, timers and blocking pool.
//!
//! ```
//! use invocant_context::InvokeContext;
//! use invocant_tokio::TokioExecutor;
//!
//! # let tokio = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
//! # let _inside = tokio.enter();
//! let context = InvokeContext::builder().executor(TokioExecutor::current()).build();
//! ```
#![cfg_attr(docsrs, feature(doc_cfg))]

#[cfg(feature = "tokio-util-0-7")]
mod bridge;

use std::time::Duration;

use invocant_context::BoxFuture;
use invocant_context::executor::{BlockingJob, Executor, Job};
use tokio::runtime::Handle;
use tokio::time::Instant;

/// A tokio runtime as an [`Executor`]. It works from any thread, inside that runtime or not.
///
/// Time is tokio's, so `tokio::time::pause` reaches timeouts and retries. The runtime needs its
/// time driver, which `#[tokio::main]` enables.
#[derive(Clone, Debug)]
pub struct TokioExecutor {
    handle: Handle,
    origin: Instant,
}

impl TokioExecutor {
    /// The tokio runtime that this code runs in.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime. There, use [`new`](Self::new).
    #[track_caller]
    pub fn current() -> Self {
        Self::new(Handle::current())
    }

    /// The tokio runtime of `handle`.
    pub fn new(handle: Handle) -> Self {
        let origin = inside(&handle, Instant::now);
        Self { handle, origin }
    }
}

/// Timers and the clock belong to whichever runtime is entered, which need not be this one.
fn inside<T>(handle: &Handle, f: impl FnOnce() -> T) -> T {
    let _entered = handle.enter();
    f()
}

impl Executor for TokioExecutor {
    fn spawn(&self, job: Job) {
        self.handle.spawn(job);
    }

    fn spawn_blocking(&self, job: BlockingJob) {
        self.handle.spawn_blocking(|| job.run());
    }

    fn sleep(&self, duration: Duration) -> BoxFuture<'static, ()> {
        inside(&self.handle, || Box::pin(tokio::time::sleep(duration)))
    }

    fn now(&self) -> Duration {
        inside(&self.handle, || self.origin.elapsed())
    }
}
