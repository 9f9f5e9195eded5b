//! Calls on a real Temporal server, with PostgreSQL as the store. `.ci/temporal` provides both, and
//! runs the tests that are marked as ignored.

// The SDK's macros make public items, and the benchmark prints its figures.
#![allow(unreachable_pub, clippy::print_stdout)]

mod approvals;
mod bench;
mod calls;
mod failures;
mod histories;
mod kills;
mod limits;
mod owners;
mod support;

/// What nearly every file here needs.
mod prelude {
    pub use std::time::Duration;

    pub use futures::future::{join, join_all};
    pub use invocant::{Answer, InvokeStatus};
    pub use invocant_temporal::{Call, ErrorKind};
    pub use serde_json::{Value, json};

    pub use crate::support::*;

    pub const SECOND: Duration = Duration::from_secs(1);
}
