//! An executor on one thread, whose clock and order of tasks are decided by a seed.

mod world;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::{Pin, pin};
use std::task::{Context, Poll};
use std::time::Duration;
use std::{env, fmt};

use invocant_core::Executor;

use self::world::World;

/// A deterministic executor with simulated time. The same seed gives the same run.
///
/// Each step polls one ready task, chosen by the seed. When none is ready the clock jumps to the
/// next timer, so an hour's timeout takes no time. Blocking jobs run as steps. The code under test
/// must not wait on anything outside it, such as a socket or another thread. Dropping the
/// simulation drops its tasks.
///
/// ```
/// # use std::time::Duration;
/// # use invocant_core::{Agent, Executor, Invocation, InvokeErrorKind, Runtime};
/// # use invocant_testing::{ScriptedModel, Simulation, Step};
/// Simulation::explore(10, |simulation| {
///     let agent = Agent::builder("slow", ScriptedModel::new([Step::stall()])).build().unwrap();
///     let runtime = Runtime::builder().executor(simulation.executor()).build().unwrap();
///     let hour = Duration::from_secs(3600);
///     let handle = runtime.invoke_async(Invocation::new(agent, "Hello?").timeout(hour));
///     assert_eq!(simulation.block_on(handle).unwrap_err().kind(), InvokeErrorKind::Timeout);
///     assert_eq!(simulation.executor().now(), hour);
/// });
/// ```
pub struct Simulation {
    world: World,
    seed: u64,
}

impl Simulation {
    /// A simulation at time zero.
    pub fn new(seed: u64) -> Self {
        Self { world: World::new(seed), seed }
    }

    /// Runs `test` with each seed below `runs`. The variable `INVOCANT_RUNS` replaces that number,
    /// and `INVOCANT_SEED` runs one seed alone.
    ///
    /// # Panics
    ///
    /// If `test` does, with the seed to replay, or if one of the variables is not a number.
    #[track_caller]
    pub fn explore(runs: u64, mut test: impl FnMut(&Self)) {
        let number = |name| {
            Some(env::var(name).ok()?.parse::<u64>().unwrap_or_else(|why| panic!("{name}: {why}")))
        };
        let only = number("INVOCANT_SEED");
        let all = (0..number("INVOCANT_RUNS").unwrap_or(runs)).filter(|_| only.is_none());
        for seed in only.into_iter().chain(all) {
            let passed = catch_unwind(AssertUnwindSafe(|| test(&Self::new(seed)))).is_ok();
            assert!(
                passed,
                "the simulation failed with seed {seed}: replay it with INVOCANT_SEED={seed}"
            );
        }
    }

    /// The executor to build a runtime with. It also gives the time, timers and seeded numbers.
    pub fn executor(&self) -> impl Executor + Clone + use<> {
        self.world.clone()
    }

    /// Runs `future` among the other tasks until it is ready. Those that are left stay.
    ///
    /// # Panics
    ///
    /// If it would hang: the future is pending, no task is ready and no timer is set.
    #[track_caller]
    pub fn block_on<F: Future>(&self, future: F) -> F::Output {
        let mut future = pin!(future);
        let (own, waker) = self.world.new_task();
        loop {
            let Some(task) = self.world.next_ready(true) else {
                panic!(
                    "the simulation hangs with seed {}: no task is ready and no timer is set",
                    self.seed
                );
            };
            if task != own {
                self.poll(task);
            } else if let Poll::Ready(output) =
                future.as_mut().poll(&mut Context::from_waker(&waker))
            {
                return output;
            }
        }
    }

    /// Runs the tasks until each has ended or waits. The clock stands still.
    pub fn run_until_idle(&self) {
        while let Some(task) = self.world.next_ready(false) {
            self.poll(task);
        }
    }

    /// Moves the clock on at once and fires the timers that it passes. It polls nothing.
    pub fn advance(&self, duration: Duration) {
        self.world.advance_to(self.world.now().saturating_add(duration));
    }

    /// How many spawned tasks have not ended.
    pub fn tasks(&self) -> usize {
        self.world.tasks()
    }

    fn poll(&self, task: u64) {
        if let Some((mut job, waker)) = self.world.take(task)
            && Pin::new(&mut job).poll(&mut Context::from_waker(&waker)).is_pending()
        {
            self.world.put(task, job, waker);
        }
    }
}

impl Drop for Simulation {
    fn drop(&mut self) {
        self.world.stop();
    }
}

impl fmt::Debug for Simulation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Simulation")
            .field("seed", &self.seed)
            .field("now", &self.world.now())
            .finish()
    }
}
