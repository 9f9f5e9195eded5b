//! Real calls against a mock server, over both transports and on each executor.

/// Runs each `async fn(Host)` on tokio, on smol and with no executor.
macro_rules! on_each_executor {
    (#[$attribute:meta] $($test:ident),* $(,)?) => {$(
        mod $test {
            use crate::support::Host;

            // With no I/O or time driver, which the connection must not depend on.
            #[test]
            #[$attribute]
            fn tokio() {
                let tokio = tokio::runtime::Builder::new_current_thread().build();
                tokio.unwrap().block_on(super::$test(Host::Tokio));
            }

            #[test]
            #[$attribute]
            fn smol() {
                smol::block_on(super::$test(Host::Smol));
            }

            #[test]
            #[$attribute]
            fn futures() {
                futures::executor::block_on(super::$test(Host::Bare));
            }
        }
    )*};
    ($($test:ident),* $(,)?) => { on_each_executor!(#[cfg(test)] $($test),*); };
}

mod agents;
mod calls;
mod child;
mod config;
mod conformance;
mod everything;
mod faulty_answers;
mod filesystem;
mod http;
mod lists;
mod mock;
mod neighbours;
mod network;
mod oauth;
mod questions;
mod resources;
mod serve;
mod support;
mod tokens;
