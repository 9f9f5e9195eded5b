//! The workloads that run an agent against a model in the same process.

use std::hint::black_box;

use tokio::runtime::{Builder, Runtime};

use crate::script::{Said, Script};
use crate::{Case, Workload, current_thread};

/// An agent loop.
pub trait Side: Send + Sync + 'static {
    /// What a call gives, with the whole conversation in it.
    type Output: Send;

    /// Builds an agent that follows `script`. It is called inside a tokio runtime.
    fn build(script: &'static Script) -> Self;

    /// Makes one call, and panics if it fails.
    fn call(&self) -> impl Future<Output = Self::Output> + Send;

    /// Starts one call on a task of its own, before the result is polled.
    fn start(&'static self) -> impl Future<Output = Self::Output> {
        joined(tokio::spawn(self.call()))
    }

    /// The conversation, without the system prompt.
    fn transcript(output: Self::Output) -> Vec<Said>;
}

/// Unwraps a handle's result. Unlike an `async` block, it holds the handle only once.
pub fn joined<T, E: std::fmt::Debug>(
    handle: impl Future<Output = Result<T, E>>,
) -> impl Future<Output = T> {
    futures_util::FutureExt::map(handle, Result::unwrap)
}

/// Every workload of one agent loop.
pub fn cases<S: Side>(side: &str) -> Vec<Case> {
    let text = || Script::new(1, 0, 0);
    let four_tools = || Script::new(2, 4, 16);
    let long = |turns: usize| Script::new(turns, 1, 1024);
    vec![
        Case::new(side, "text", move || InTurn::<S>::new(text())),
        Case::new(side, "four-tools", move || InTurn::<S>::new(four_tools())),
        Case::new(side, "loop-50", move || InTurn::<S>::new(long(50))),
        Case::new(side, "loop-500", move || InTurn::<S>::new(long(500))),
        Case::new(side, "waiting", || Waiting::new(S::start)),
        Case::new(side, "text-on-1", move || OnThreads::<S>::new(text(), 1)),
        Case::new(side, "text-on-2", move || OnThreads::<S>::new(text(), 2)),
        Case::new(side, "four-tools-on-1", move || OnThreads::<S>::new(four_tools(), 1)),
        Case::new(side, "four-tools-on-2", move || OnThreads::<S>::new(four_tools(), 2)),
    ]
}

/// One call after another.
struct InTurn<S: Side> {
    side: &'static S,
    script: &'static Script,
    tokio: Runtime,
}

impl<S: Side> InTurn<S> {
    fn new(script: Script) -> Self {
        Self::on(current_thread(), script)
    }

    fn on(tokio: Runtime, script: Script) -> Self {
        let script = script.leak();
        let side = Box::leak(Box::new(tokio.block_on(async { S::build(script) })));
        Self { side, script, tokio }
    }
}

async fn repeat(side: &impl Side, times: usize) {
    for _ in 0..times {
        black_box(side.call().await);
    }
}

impl<S: Side> Workload for InTurn<S> {
    fn run(&mut self, times: usize) {
        self.tokio.block_on(repeat(self.side, times));
    }

    fn check(&mut self) {
        let output = self.tokio.block_on(self.side.call());
        assert_eq!(S::transcript(output), self.script.transcript());
    }
}

/// Calls to one agent from many tasks of a multi-thread runtime.
struct OnThreads<S: Side>(InTurn<S>);

impl<S: Side> OnThreads<S> {
    fn new(script: Script, threads: usize) -> Self {
        let tokio = Builder::new_multi_thread().worker_threads(threads).enable_all().build();
        Self(InTurn::on(tokio.unwrap(), script))
    }
}

impl<S: Side> Workload for OnThreads<S> {
    fn run(&mut self, times: usize) {
        const TASKS: usize = 64;
        let InTurn { side, tokio, .. } = &self.0;
        let tasks = Vec::from_iter(
            (0..TASKS).map(|task| tokio.spawn(repeat(*side, (times + task) / TASKS))),
        );
        tasks.into_iter().for_each(|task| tokio.block_on(task).unwrap());
    }

    fn check(&mut self) {
        self.0.check();
    }
}

/// Calls that all wait for the model at once, each on its own task.
struct Waiting<S: Side, H> {
    agent: InTurn<S>,
    start: fn(&'static S) -> H,
    handles: Vec<H>,
}

impl<S: Side, H> Waiting<S, H> {
    fn new(start: fn(&'static S) -> H) -> Self {
        Self { agent: InTurn::new(Script::held()), start, handles: Vec::new() }
    }
}

impl<S: Side, H: Future<Output = S::Output>> Waiting<S, H> {
    fn finish(&mut self, each: impl Fn(S::Output)) {
        self.agent.script.release();
        self.agent.tokio.block_on(async {
            for handle in std::mem::take(&mut self.handles) {
                each(handle.await);
            }
        });
    }
}

impl<S: Side, H: Future<Output = S::Output>> Workload for Waiting<S, H> {
    fn run(&mut self, times: usize) {
        self.agent.tokio.block_on(async {
            self.handles = (0..times).map(|_| (self.start)(self.agent.side)).collect();
            while self.agent.script.waiting() < times {
                tokio::task::yield_now().await;
            }
        });
    }

    fn settle(&mut self) {
        self.finish(|output| drop(black_box(output)));
    }

    fn check(&mut self) {
        let expected = self.agent.script.transcript();
        self.run(3);
        self.finish(|output| assert_eq!(S::transcript(output), expected));
    }
}
