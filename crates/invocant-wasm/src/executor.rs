use std::future::poll_fn;
use std::pin::Pin;
use std::task::ready;
use std::time::Duration;

use invocant_context::BoxFuture;
use invocant_context::executor::{BlockingJob, Executor, Job};
use send_wrapper::SendWrapper;
use wasm_bindgen_futures::spawn_local;

use crate::timer::{self, Timer};

/// A job is polled at most this often before the host has had a turn.
const POLLS_PER_TURN: u32 = 256;

/// The JavaScript host's event loop as an [`Executor`], with `setTimeout` and `performance.now()`.
///
/// There is one thread, so a blocking job holds up everything else while it runs.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct WasmExecutor;

impl WasmExecutor {
    /// The executor of the current page or worker.
    pub fn new() -> Self {
        Self
    }
}

impl Executor for WasmExecutor {
    fn spawn(&self, job: Job) {
        spawn_local(giving_way(job));
    }

    fn spawn_blocking(&self, job: BlockingJob) {
        spawn_local(async { job.run() });
    }

    fn sleep(&self, duration: Duration) -> BoxFuture<'static, ()> {
        Box::pin(SendWrapper::new(Timer::after(duration)))
    }

    fn now(&self) -> Duration {
        timer::now()
    }

    fn random(&self) -> u64 {
        // The standard library has no source of randomness here, so it would repeat after a reload.
        let half = || (js_sys::Math::random() * 2_f64.powi(32)) as u64;
        (half() << 32) | half()
    }
}

/// A woken task runs as a microtask, ahead of the host's timers, input and network. So a job that
/// keeps waking itself would freeze the page, and never meet its own timeout.
fn giving_way(mut job: Job) -> impl Future<Output = ()> {
    let (mut polls, mut turn) = (0, None);
    poll_fn(move |cx| {
        // The timer is set early, so that a job that waits of its own accord finds it has fired.
        if polls == POLLS_PER_TURN / 2 {
            turn = Some(Timer::after(Duration::ZERO));
        } else if let (POLLS_PER_TURN, Some(timer)) = (polls, &mut turn) {
            ready!(Pin::new(timer).poll(cx));
            polls = 0;
        }
        polls += 1;
        Pin::new(&mut job).poll(cx)
    })
}
