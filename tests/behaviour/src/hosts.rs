//! Runs one async test on each executor.

use std::sync::Arc;
use std::time::Duration;

use futures::future::{Either, LocalBoxFuture, select};
use invocant::executor::{SmolExecutor, TokioExecutor};
use invocant::testing::Simulation;
use invocant::{AgentBuilder, Executor, Runtime, RuntimeBuilder};

/// Makes a test of each named `async fn(Host)` for each way of running it.
#[macro_export]
macro_rules! tests_on {
    ($hosts:tt: $($test:ident),+ $(,)?) => { $($crate::tests_on!(@one $hosts $test);)+ };
    (@one [$($host:ident),+] $test:ident) => {
        mod $test {
            $(#[test]
            fn $host() {
                $crate::$host(|host| Box::pin(super::$test(host)));
            })+
        }
    };
}

/// For a behaviour that needs an executor.
#[macro_export]
macro_rules! on_executors {
    ($($test:ident),+ $(,)?) => {
        $crate::tests_on!([tokio_threads, tokio_one_thread, smol_global, smol_own, simulated]: $($test),+);
    };
}

/// For a behaviour that holds with no executor too.
#[macro_export]
macro_rules! everywhere {
    ($($test:ident),+ $(,)?) => {
        $crate::tests_on!([tokio_threads, tokio_one_thread, smol_global, smol_own, simulated, bare]: $($test),+);
    };
}

/// For a behaviour that is about exact times.
#[macro_export]
macro_rules! in_simulated_time {
    ($($test:ident),+ $(,)?) => { $crate::tests_on!([tokio_paused, simulated]: $($test),+); };
}

/// The executor that a test runs on, if any.
#[derive(Clone)]
pub struct Host(Option<Arc<dyn Executor>>);

impl Host {
    pub fn on(executor: impl Executor) -> Self {
        Self(Some(Arc::new(executor)))
    }

    pub fn executor(&self) -> Arc<dyn Executor> {
        self.0.clone().expect("this test needs an executor")
    }

    pub fn builder(&self) -> RuntimeBuilder {
        self.0.iter().cloned().fold(Runtime::builder(), RuntimeBuilder::executor)
    }

    pub fn runtime(&self, agent: AgentBuilder) -> Runtime {
        self.builder().agent(agent.build().unwrap()).build().unwrap()
    }
}

pub type Test = fn(Host) -> LocalBoxFuture<'static, ()>;

async fn unless_it_hangs(test: LocalBoxFuture<'static, ()>) {
    let outcome = select(test, futures_timer::Delay::new(Duration::from_secs(120))).await;
    assert!(matches!(outcome, Either::Left(_)), "the test hangs");
}

fn on_tokio(builder: &mut tokio::runtime::Builder, test: Test) {
    let tokio = builder.enable_time().build().unwrap();
    tokio.block_on(async { unless_it_hangs(test(Host::on(TokioExecutor::current()))).await });
}

pub fn tokio_threads(test: Test) {
    on_tokio(tokio::runtime::Builder::new_multi_thread().worker_threads(2), test);
}

pub fn tokio_one_thread(test: Test) {
    on_tokio(&mut tokio::runtime::Builder::new_current_thread(), test);
}

pub fn tokio_paused(test: Test) {
    on_tokio(tokio::runtime::Builder::new_current_thread().start_paused(true), test);
}

pub fn smol_global(test: Test) {
    smol::block_on(unless_it_hangs(test(Host::on(SmolExecutor::global()))));
}

pub fn smol_own(test: Test) {
    let executor = Arc::new(smol::Executor::new());
    smol::block_on(executor.run(unless_it_hangs(test(Host::on(SmolExecutor::new(&executor))))));
}

pub fn simulated(test: Test) {
    Simulation::explore(3, |simulation| simulation.block_on(test(Host::on(simulation.executor()))));
}

pub fn bare(test: Test) {
    futures::executor::block_on(unless_it_hangs(test(Host(None))));
}
