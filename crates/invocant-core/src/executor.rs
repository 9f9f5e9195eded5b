//! What Invocant needs of an executor, and the clock that the current call runs on.

pub use crate::context::time::{now, sleep};
pub use crate::local::LocalScope;
pub use crate::spawner::{BlockingJob, Executor, Job};
