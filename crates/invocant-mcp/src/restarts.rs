//! How often a child that has died is started again.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crate::session::Target;

/// An older restart no longer counts, so a child that dies once a week is always started again.
const REMEMBERED: Duration = Duration::from_secs(600);

pub(crate) struct Restarts {
    /// `None` once no child will be started, so that the files which its command holds are closed.
    target: Option<Target>,
    limit: usize,
    recent: VecDeque<Instant>,
}

impl Restarts {
    pub(crate) fn new(target: Target, limit: usize) -> Self {
        Self { target: Some(target), limit, recent: VecDeque::new() }
    }

    /// Whether the child, which is dead, stays so. Once it does, that is for good.
    pub(crate) fn gives_up(&mut self) -> bool {
        self.recent.retain(|restart| restart.elapsed() < REMEMBERED);
        if self.recent.len() >= self.limit {
            self.stop();
        }
        self.target.is_none()
    }

    pub(crate) fn stop(&mut self) {
        self.target = None;
    }

    /// Counts a restart and gives what to start, unless the limit is reached.
    pub(crate) fn take(&mut self) -> Option<Target> {
        if self.gives_up() {
            return None;
        }
        self.recent.push_back(Instant::now());
        self.target.clone()
    }
}
