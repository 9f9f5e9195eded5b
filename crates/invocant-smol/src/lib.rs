//! Runs Invocant's calls on smol's global executor, or on your own `async_executor::Executor`.
//!
//! Invocant has no executor of its own, so by itself it cannot run a call in the background or spawn a
//! task. Give a runtime or a context a [`SmolExecutor`], and it uses
//! smol's tasks, timers and blocking pool.
//!
//! ```
//! use invocant_context::InvokeContext;
//! use invocant_smol::SmolExecutor;
//!
//! let context = InvokeContext::builder().executor(SmolExecutor::global()).build();
//! ```

use std::sync::{Arc, Weak};
use std::time::Duration;

use invocant_context::BoxFuture;
use invocant_context::executor::{BlockingJob, Executor, Job};

/// A smol executor as an [`Executor`], with smol's timers and blocking pool.
#[derive(Clone, Debug)]
pub struct SmolExecutor(Target);

#[derive(Clone, Debug)]
enum Target {
    Global,
    Shared(Weak<smol::Executor<'static>>),
    Static(&'static smol::Executor<'static>),
}

impl SmolExecutor {
    /// The executor of `smol::spawn`. It has one thread, unless `SMOL_THREADS` says otherwise.
    pub fn global() -> Self {
        Self(Target::Global)
    }

    /// Your own executor, which you run. It is held weakly, since its tasks hold the runtime:
    /// dropping your last `Arc` stops it, and its calls' handles fail.
    pub fn new(executor: &Arc<smol::Executor<'static>>) -> Self {
        Self(Target::Shared(Arc::downgrade(executor)))
    }

    /// Your own executor in a `static`, which you run.
    pub fn from_static(executor: &'static smol::Executor<'static>) -> Self {
        Self(Target::Static(executor))
    }
}

// smol cancels a task whose handle is dropped, so each is detached.
impl Executor for SmolExecutor {
    fn spawn(&self, job: Job) {
        match &self.0 {
            Target::Global => smol::spawn(job).detach(),
            Target::Static(executor) => executor.spawn(job).detach(),
            Target::Shared(executor) => {
                if let Some(executor) = executor.upgrade() {
                    executor.spawn(job).detach();
                }
            }
        }
    }

    fn spawn_blocking(&self, job: BlockingJob) {
        smol::unblock(|| job.run()).detach();
    }

    fn sleep(&self, duration: Duration) -> BoxFuture<'static, ()> {
        let timer = smol::Timer::after(duration);
        Box::pin(async {
            timer.await;
        })
    }
}
