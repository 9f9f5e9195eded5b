//! One call that panics, stalls, spins or grows harms no other.

mod destructors;
mod pauses;
mod scaling;
mod sharing;

mod prelude {
    pub use std::future::{pending, ready};
    pub use std::time::Duration;

    pub use futures::{FutureExt, StreamExt};
    pub use invocant::executor::sleep;
    pub use invocant::testing::ScriptedModel;
    pub use invocant::*;
    pub use invocant_tests::*;

    /// This test binary, set to run one ignored test on its main thread.
    pub fn arguments_for(test: &str) -> [std::ffi::OsString; 5] {
        let this = std::env::current_exe().unwrap().into();
        [this, "--exact".into(), test.into(), "--ignored".into(), "--test-threads=1".into()]
    }
}
