//! What a test is given, and where it must hold. `tests/wasm` shares this file.

use std::sync::Arc;

use futures::future::LocalBoxFuture;
use invocant::{AgentBuilder, Executor, Runtime, RuntimeBuilder};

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
pub struct Host(pub(crate) Option<Arc<dyn Executor>>);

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
