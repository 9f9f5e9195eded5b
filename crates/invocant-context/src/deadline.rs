use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::executor::{Executor, or_defaults};

/// The moment when a call times out.
#[derive(Clone)]
pub struct Deadline {
    at: Duration,
    clock: Option<Arc<dyn Executor>>,
}

impl Deadline {
    /// The moment this long from now, on an executor's clock or else the system's.
    pub fn after(timeout: Duration, clock: Option<Arc<dyn Executor>>) -> Self {
        Self { at: or_defaults(clock.as_ref()).now().saturating_add(timeout), clock }
    }

    /// The time left, on the executor's clock: zero once the deadline has passed.
    pub fn remaining(&self) -> Duration {
        self.at.saturating_sub(or_defaults(self.clock.as_ref()).now())
    }
}

impl fmt::Debug for Deadline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Deadline").field("remaining", &self.remaining()).finish()
    }
}
