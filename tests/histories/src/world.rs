//! What the clients share: the runtimes, the dice, and what they have learnt so far.

use std::mem;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use invocant_core::executor::Job;
use invocant_core::store::HistoryStore;
use invocant_core::{Agent, BoxFuture, Executor, Pending, Runtime};

use crate::agent::agent;
use crate::commands::Order;
use crate::handles::keep_recovering;
use crate::history::{Event, History, Moment};
use crate::store::{Appends, LatePulses, Watched};

/// The clock, the dice and the history. Unlike the [`World`], a runtime's parts may keep it.
pub(crate) struct Surroundings {
    executor: Arc<dyn Executor>,
    dice: Mutex<fastrand::Rng>,
    history: Mutex<History>,
    names: Mutex<u64>,
    known: Mutex<Known>,
    pub(crate) appends: Appends,
    pub(crate) late: LatePulses,
}

impl Surroundings {
    pub(crate) fn below(&self, limit: usize) -> usize {
        self.dice.lock().unwrap().u32(..limit as u32) as usize
    }

    pub(crate) fn one_in(&self, times: usize) -> bool {
        self.below(times) == 0
    }

    /// Any of `items`, but mostly one of the last.
    pub(crate) fn recent<T: Clone>(&self, items: &[T]) -> Option<T> {
        let reach = if self.one_in(4) { items.len() } else { items.len().min(2) };
        (reach > 0).then(|| items[items.len() - 1 - self.below(reach)].clone())
    }

    pub(crate) fn millis(&self, below: usize) -> Duration {
        Duration::from_millis(self.below(below) as u64)
    }

    pub(crate) fn sleep(&self, duration: Duration) -> BoxFuture<'static, ()> {
        self.executor.sleep(duration)
    }

    pub(crate) fn pause(&self, below_millis: usize) -> BoxFuture<'static, ()> {
        self.sleep(self.millis(below_millis))
    }

    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.executor.spawn(Job::new(task));
    }

    /// Spawns a task that must end once the runtimes have shut down.
    pub(crate) fn spawn_counted(self: &Arc<Self>, task: impl Future<Output = ()> + Send + 'static) {
        self.known().tasks += 1;
        let own = self.clone();
        self.spawn(async move {
            task.await;
            own.known().tasks -= 1;
        });
    }

    pub(crate) fn known(&self) -> MutexGuard<'_, Known> {
        self.known.lock().unwrap()
    }

    /// A name that nothing else in this run has.
    pub(crate) fn name(&self, kind: &str) -> String {
        let mut count = self.names.lock().unwrap();
        *count += 1;
        format!("{kind}-{count}")
    }

    pub(crate) fn now(&self) -> Moment {
        self.history.lock().unwrap().events.len()
    }

    pub(crate) fn record(&self, event: Event) -> Moment {
        let events = &mut self.history.lock().unwrap().events;
        events.push(event);
        events.len() - 1
    }

    pub(crate) fn take_history(&self) -> History {
        self.appends.give_up(self, |_| true);
        mem::take(&mut self.history.lock().unwrap())
    }
}

/// What any client may refer to. Much of it is out of date, as in a tab that is behind.
#[derive(Default)]
pub(crate) struct Known {
    pub(crate) sessions: Vec<String>,
    /// The orders that are meant to be safe to repeat.
    pub(crate) repeatable: Vec<Order>,
    /// The same, of the texts that go through a handle. Each is repeated only in its own session.
    pub(crate) keyed: Vec<Order>,
    /// How many watches and loops of recovery have not ended.
    pub(crate) tasks: usize,
    /// Each message's session and id.
    pub(crate) messages: Vec<(String, String)>,
    /// Each request for an approval, and its session.
    pub(crate) requests: Vec<(String, Pending)>,
}

pub(crate) struct World {
    pub(crate) surroundings: Arc<Surroundings>,
    /// Whether the runtimes recover calls by themselves.
    pub(crate) recovers: bool,
    agent: Agent,
    replicas: Vec<Replica>,
}

struct Replica {
    store: Watched,
    runtime: Mutex<Runtime>,
}

impl World {
    pub(crate) fn new(
        seed: u64,
        session: &str,
        executor: Arc<dyn Executor>,
        stores: &[Arc<dyn HistoryStore>],
    ) -> Self {
        let surroundings = Arc::new(Surroundings {
            executor,
            dice: Mutex::new(fastrand::Rng::with_seed(seed)),
            history: Mutex::default(),
            names: Mutex::default(),
            known: Mutex::new(Known { sessions: vec![session.to_owned()], ..Known::default() }),
            appends: Appends::default(),
            late: LatePulses::default(),
        });
        // Without children, the calls are short and more of them meet.
        let agent = agent(&surroundings, if surroundings.one_in(3) { 0 } else { 2 });
        let recovers = surroundings.one_in(2);
        let mut world = Self { surroundings, recovers, agent, replicas: Vec::new() };
        for store in stores {
            let store = Watched::new(store.clone(), world.surroundings.clone());
            world.replicas.push(Replica { runtime: Mutex::new(world.start(&store)), store });
        }
        world
    }

    pub(crate) fn known(&self) -> MutexGuard<'_, Known> {
        self.surroundings.known()
    }

    pub(crate) fn any_runtime(&self) -> Runtime {
        self.any_replica().runtime.lock().unwrap().clone()
    }

    pub(crate) fn any_store(&self) -> &dyn HistoryStore {
        &self.any_replica().store
    }

    /// Shuts one runtime down, and starts another in its place.
    pub(crate) async fn restart(&self, grace: Duration) {
        let Replica { store, runtime } = self.any_replica();
        let old = mem::replace(&mut *runtime.lock().unwrap(), self.start(store));
        old.shutdown(grace).await;
    }

    pub(crate) async fn shut_down(&self) {
        for replica in &self.replicas {
            let runtime = replica.runtime.lock().unwrap().clone();
            runtime.shutdown(Duration::from_secs(60)).await;
        }
    }

    fn start(&self, store: &Watched) -> Runtime {
        let runtime = Runtime::builder().executor(self.surroundings.executor.clone());
        let runtime = runtime.history(store.clone()).agent(self.agent.clone()).build().unwrap();
        if self.recovers {
            keep_recovering(&self.surroundings, &runtime);
        }
        runtime
    }

    fn any_replica(&self) -> &Replica {
        &self.replicas[self.surroundings.below(self.replicas.len())]
    }
}
