use std::time::Duration;

use invocant_context::CallId;
use invocant_context::time::within;

use super::Runtime;
use crate::call::Admission;

/// Longer than a cancelled call may take to save its last step.
const WAIT_AFTER_CANCEL: Duration = Duration::from_secs(6);

/// What [`Runtime::shutdown`] had to do.
#[derive(Clone, Debug)]
pub struct ShutdownReport {
    cancelled: Vec<CallId>,
    left: Vec<CallId>,
    unsaved: Vec<CallId>,
}

impl ShutdownReport {
    /// The calls that were still running after the grace period.
    pub fn cancelled(&self) -> &[CallId] {
        &self.cancelled
    }

    /// The calls that had not stopped even then: nobody polls them, or a tool blocks their thread.
    pub fn left(&self) -> &[CallId] {
        &self.left
    }

    /// The calls that ended, but whose history store failed, or was too slow to confirm their last
    /// step and free their sessions. Each call's error has what was not saved.
    ///
    /// If this and [`left`](Self::left) are empty, the process can exit and lose nothing.
    pub fn unsaved(&self) -> &[CallId] {
        &self.unsaved
    }
}

impl Runtime {
    /// Whether [`shutdown`](Self::shutdown) has been called.
    pub fn is_shutting_down(&self) -> bool {
        self.0.registry.is_restricted()
    }

    /// Refuses new calls from now on. The future waits up to `grace` for running calls, cancels the
    /// rest, and waits up to six seconds more.
    ///
    /// During `grace` a running call can still start children and nested calls. Dropping the future
    /// stops the wait, and the runtime goes on refusing.
    pub fn shutdown(&self, grace: Duration) -> impl Future<Output = ShutdownReport> + Send + use<> {
        let shared = self.0.clone();
        shared.registry.restrict(Admission::Nested);
        async move {
            let registry = &shared.registry;
            within(shared.base.sleep(grace), registry.emptied()).await;
            registry.restrict(Admission::None);
            let mut cancelled = Vec::new();
            for (id, token) in registry.running() {
                token.cancel_with("the runtime shut down");
                cancelled.push(id);
            }
            within(shared.base.sleep(WAIT_AFTER_CANCEL), registry.emptied()).await;
            ShutdownReport {
                cancelled,
                left: registry.running().into_iter().map(|(id, _)| id).collect(),
                unsaved: registry.unsaved(),
            }
        }
    }
}
