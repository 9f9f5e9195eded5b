//! What a context needs of an executor: a way to run tasks, a clock and random numbers.

use std::cell::RefCell;
use std::hash::{BuildHasher, RandomState};
use std::pin::Pin;
use std::sync::{Arc, LazyLock, mpsc};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};
use std::{fmt, io, mem};

use crate::BoxFuture;
use crate::unwind::Contained;

/// WebAssembly with no operating system has neither threads nor a clock. Asking for one panics.
const HAS_SYSTEM: bool = !cfg!(all(target_family = "wasm", target_os = "unknown"));

/// Runs tasks, and is a context's only source of time and randomness.
///
/// Only [`spawn`](Self::spawn) is required. The other methods default to plain threads and the
/// system's clock. `invocant_testing::check_executor` tests an implementation.
///
/// On `wasm32-unknown-unknown`, which has neither, a blocking job runs in place, the default clock
/// stands still and its timers never fire. `invocant-wasm` has an executor on the host's timers.
///
/// ```
/// use invocant_context::executor::{Executor, Job};
///
/// struct ThreadPerTask;
///
/// impl Executor for ThreadPerTask {
///     fn spawn(&self, job: Job) {
///         std::thread::spawn(|| futures::executor::block_on(job));
///     }
/// }
/// ```
pub trait Executor: Send + Sync + 'static {
    /// Polls `job` to its end, detached. An executor that has stopped drops it, and does not panic.
    fn spawn(&self, job: Job);

    /// Runs `job` where it may block, or drops it if that cannot be done.
    fn spawn_blocking(&self, job: BlockingJob) {
        if !HAS_SYSTEM {
            return job.run();
        }
        // The job is handed over once there is a thread, so that it can report why there is none.
        let (sender, receiver) = mpsc::sync_channel(1);
        let thread = std::thread::Builder::new().name("invocant-blocking".into());
        match thread.spawn(move || receiver.recv().map(BlockingJob::run)) {
            Ok(_) => drop(sender.send(job)),
            Err(error) => (job.0)(Err(error)),
        }
    }

    /// A future that is ready once [`now`](Self::now) has moved on by `duration` from this call.
    /// It may be made and polled on any thread. Invocant asks for at most a year.
    fn sleep(&self, duration: Duration) -> BoxFuture<'static, ()> {
        if HAS_SYSTEM {
            return Box::pin(futures_timer::Delay::new(duration));
        }
        tracing::warn!("a timer will never fire: on this target, only an executor has a clock");
        Box::pin(std::future::pending())
    }

    /// The time since some fixed moment. It never goes back.
    fn now(&self) -> Duration {
        static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
        if HAS_SYSTEM { ORIGIN.elapsed() } else { Duration::ZERO }
    }

    /// A random number, for call ids and the jitter of retries. It need not be fit for secrets.
    fn random(&self) -> u64 {
        thread_local! {
            // The system seeds it, so that two processes which start together get different ids.
            static GENERATOR: RefCell<fastrand::Rng> =
                RefCell::new(fastrand::Rng::with_seed(RandomState::new().hash_one(0)));
        }
        GENERATOR.with_borrow_mut(|generator| generator.u64(..))
    }
}

impl<E: Executor + ?Sized> Executor for Arc<E> {
    fn spawn(&self, job: Job) {
        (**self).spawn(job);
    }

    fn spawn_blocking(&self, job: BlockingJob) {
        (**self).spawn_blocking(job);
    }

    fn sleep(&self, duration: Duration) -> BoxFuture<'static, ()> {
        (**self).sleep(duration)
    }

    fn now(&self) -> Duration {
        (**self).now()
    }

    fn random(&self) -> u64 {
        (**self).random()
    }
}

/// `executor`, or the trait's defaults if there is none.
pub(crate) fn or_defaults(executor: Option<&Arc<dyn Executor>>) -> &dyn Executor {
    executor.map_or(&NoExecutor, |executor| &**executor)
}

struct NoExecutor;

impl Executor for NoExecutor {
    fn spawn(&self, _: Job) {}
}

/// A future for an [`Executor`] to run. It sees its own context or none, never that of whoever
/// polls the executor.
#[must_use = "a job does nothing until an executor polls it"]
pub struct Job(pub(crate) BoxFuture<'static, ()>);

impl Future for Job {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        self.0.as_mut().poll(cx)
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        drop(Contained::new(mem::replace(&mut self.0, Box::pin(std::future::pending()))));
    }
}

impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Job").finish_non_exhaustive()
    }
}

/// A closure for an [`Executor`] to run where it may block.
#[must_use = "a job does nothing until an executor runs it"]
pub struct BlockingJob(
    /// Called with `Ok` to run the job, or with the error that kept a thread from starting, which
    /// it reports without running the job.
    pub(crate) Box<dyn FnOnce(io::Result<()>) + Send>,
);

impl BlockingJob {
    /// Runs the closure on this thread. It does not panic.
    pub fn run(self) {
        (self.0)(Ok(()));
    }
}

impl fmt::Debug for BlockingJob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BlockingJob").finish_non_exhaustive()
    }
}
