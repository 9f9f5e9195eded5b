//! The tasks, timers and random numbers of a simulation.
//!
//! No job or waker is run or dropped under the lock, since either can come back for it.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use invocant_core::BoxFuture;
use invocant_core::executor::{BlockingJob, Executor, Job};

#[derive(Clone)]
pub(super) struct World(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    now: Duration,
    random: u64,
    last_id: u64,
    is_stopped: bool,
    jobs: BTreeMap<u64, (Job, Waker)>,
    /// The tasks to choose from, and the same as a set.
    ready: Vec<u64>,
    is_ready: BTreeSet<u64>,
    timers: BTreeMap<(Duration, u64), Waker>,
}

impl State {
    fn new_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    /// A Weyl sequence, scrambled by one wide multiplication.
    fn random(&mut self) -> u64 {
        self.random = self.random.wrapping_add(0xa076_1d64_78bd_642f);
        let product = u128::from(self.random) * u128::from(self.random ^ 0xe703_7ed1_a0b4_28db);
        (product >> 64) as u64 ^ product as u64
    }
}

impl World {
    pub(super) fn new(seed: u64) -> Self {
        Self(Arc::new(Mutex::new(State { random: seed, ..State::default() })))
    }

    /// The id and waker of a task that is ready for its first poll.
    pub(super) fn new_task(&self) -> (u64, Waker) {
        let task = self.lock().new_id();
        let waker = Waker::from(Arc::new(TaskWaker { world: Arc::downgrade(&self.0), task }));
        waker.wake_by_ref();
        (task, waker)
    }

    pub(super) fn next_ready(&self, may_wait: bool) -> Option<u64> {
        loop {
            let mut state = self.lock();
            if !state.ready.is_empty() {
                let index = state.random() as usize % state.ready.len();
                let task = state.ready.swap_remove(index);
                state.is_ready.remove(&task);
                return Some(task);
            }
            let &(at, _) = state.timers.keys().next().filter(|_| may_wait)?;
            drop(state);
            self.advance_to(at);
        }
    }

    pub(super) fn advance_to(&self, time: Duration) {
        let mut state = self.lock();
        state.now = time;
        let later = state.timers.split_off(&(time, u64::MAX));
        let due = mem::replace(&mut state.timers, later);
        drop(state);
        due.into_values().for_each(Waker::wake);
    }

    pub(super) fn take(&self, task: u64) -> Option<(Job, Waker)> {
        self.lock().jobs.remove(&task)
    }

    pub(super) fn put(&self, task: u64, job: Job, waker: Waker) {
        let mut state = self.lock();
        if !state.is_stopped {
            state.jobs.insert(task, (job, waker));
        }
    }

    pub(super) fn tasks(&self) -> usize {
        self.lock().jobs.len()
    }

    pub(super) fn stop(&self) {
        let mut state = self.lock();
        state.is_stopped = true;
        let jobs = mem::take(&mut state.jobs);
        drop(state);
        drop(jobs);
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Executor for World {
    fn spawn(&self, job: Job) {
        let (task, waker) = self.new_task();
        self.put(task, job, waker);
    }

    fn spawn_blocking(&self, job: BlockingJob) {
        self.spawn(Job::new(async { job.run() }));
    }

    fn sleep(&self, duration: Duration) -> BoxFuture<'static, ()> {
        let mut state = self.lock();
        let key = (state.now.saturating_add(duration), state.new_id());
        Box::pin(Timer { world: self.clone(), key })
    }

    fn now(&self) -> Duration {
        self.lock().now
    }

    fn random(&self) -> u64 {
        self.lock().random()
    }
}

struct TaskWaker {
    world: Weak<Mutex<State>>,
    task: u64,
}

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        let Some(world) = self.world.upgrade().map(World) else { return };
        let mut state = world.lock();
        if state.is_ready.insert(self.task) {
            state.ready.push(self.task);
        }
    }
}

struct Timer {
    world: World,
    key: (Duration, u64),
}

impl Future for Timer {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let mut state = self.world.lock();
        if state.now >= self.key.0 {
            return Poll::Ready(());
        }
        let earlier = state.timers.insert(self.key, cx.waker().clone());
        drop(state);
        drop(earlier);
        Poll::Pending
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        let waker = self.world.lock().timers.remove(&self.key);
        drop(waker);
    }
}
