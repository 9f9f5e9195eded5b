//! Runs one async test on each executor.

use std::sync::Arc;
use std::time::Duration;

use futures::future::{Either, LocalBoxFuture, select};
use invocant::executor::{SmolExecutor, TokioExecutor};
use invocant::testing::Simulation;

use crate::{Host, Test};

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
