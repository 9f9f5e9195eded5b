//! The shell, as a model and an application meet it. `.ci/sandbox` runs the tests that are ignored.
#![cfg(target_os = "linux")]

/// Runs each of these async functions as a test on tokio, on smol and with no executor.
macro_rules! on_each_executor {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            use crate::support::Host;

            #[test]
            fn on_tokio() {
                let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build();
                runtime.unwrap().block_on(super::$name(Host::Tokio));
            }

            #[test]
            fn on_smol() {
                smol::block_on(super::$name(Host::Smol));
            }

            #[test]
            fn with_no_executor() {
                futures::executor::block_on(super::$name(Host::Bare));
            }
        }
    )*};
}

mod commands;
mod own_process;
mod sandbox;
mod stopping;
mod support;
