//! A real transport with the executor that it is meant for.

use std::sync::Arc;

use invocant_core::{Agent, Executor, Runtime};
use invocant_providers::{SmolTransport, TokioTransport, Transport, TransportOptions};
use invocant_smol::SmolExecutor;
use invocant_tokio::TokioExecutor;

pub(crate) struct Rig {
    tokio: Option<tokio::runtime::Runtime>,
}

impl Rig {
    pub(crate) fn tokio() -> Self {
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        Self { tokio: Some(builder.worker_threads(1).enable_all().build().unwrap()) }
    }

    pub(crate) fn smol() -> Self {
        Self { tokio: None }
    }

    pub(crate) fn transport(&self, options: &TransportOptions) -> Arc<dyn Transport> {
        match self.tokio {
            Some(_) => Arc::new(TokioTransport::with_options(options).unwrap()),
            None => Arc::new(SmolTransport::with_options(options).unwrap()),
        }
    }

    pub(crate) fn runtime(&self, agent: Agent) -> Runtime {
        let executor: Arc<dyn Executor> = match &self.tokio {
            Some(tokio) => Arc::new(TokioExecutor::new(tokio.handle().clone())),
            None => Arc::new(SmolExecutor::global()),
        };
        Runtime::builder().executor(executor).agent(agent).build().unwrap()
    }
}

/// Makes a test on each transport of each function that takes a [`Rig`].
macro_rules! on_both_transports {
    ($($(#[$attribute:meta])* $test:ident),* $(,)?) => {
        mod on_tokio {
            $(#[test] $(#[$attribute])* fn $test() { super::$test(&super::Rig::tokio()) })*
        }
        mod on_smol {
            $(#[test] $(#[$attribute])* fn $test() { super::$test(&super::Rig::smol()) })*
        }
    };
}
pub(crate) use on_both_transports;
