//! The workspace, its tools and the skill loader, through real calls on each executor.

/// Runs each `async fn(Host)` on tokio, on smol and with no executor.
macro_rules! on_each_executor {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            use crate::support::Host;

            #[test]
            fn tokio() {
                let tokio = tokio::runtime::Builder::new_current_thread().enable_time().build();
                tokio.unwrap().block_on(super::$test(Host::Tokio));
            }

            #[test]
            fn smol() {
                smol::block_on(super::$test(Host::Smol));
            }

            #[test]
            fn futures() {
                futures::executor::block_on(super::$test(Host::Bare));
            }
        }
    )*};
}

#[cfg(target_os = "linux")]
mod access;
mod calls;
mod confinement;
mod encodings;
mod git;
mod instructions;
mod large;
mod listing;
mod overwriting;
mod previews;
mod reading;
mod searching;
mod skill_files;
mod skills;
mod support;
mod waiting;
mod writing;
