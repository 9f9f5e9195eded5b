use std::time::Duration;

use invocant_context::time::within;
use invocant_context::{CallId, InvokeStatus};

use super::Runtime;
use crate::call::{Admission, RunningCall};
use crate::call_state::is_below_handed_over;

/// Longer than a cancelled call may take to save its last step.
const WAIT_AFTER_CANCEL: Duration = Duration::from_secs(6);

/// What [`Runtime::shutdown`] had to do.
#[derive(Clone, Debug)]
pub struct ShutdownReport {
    handed_over: Vec<CallId>,
    cancelled: Vec<CallId>,
    left: Vec<CallId>,
    unsaved: Vec<CallId>,
}

impl ShutdownReport {
    /// The stored calls that were still running after the grace period. Their sessions are abandoned,
    /// so another runtime can [recover](crate::Invocation::recover) them at once.
    pub fn handed_over(&self) -> &[CallId] {
        &self.handed_over
    }

    /// The other calls that were still running then.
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

    /// Refuses new calls from now on. The future waits up to `grace` for running calls. It then hands
    /// over those that are stored, cancels the rest, and waits up to six seconds more.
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
            // The stored calls come first, so that none takes its child's cancel for a tool's error.
            let (stored, others): (Vec<_>, _) =
                registry.running().into_iter().partition(|it| it.is_stored);
            let end = |calls: Vec<RunningCall>, status| {
                let ended = calls
                    .iter()
                    .filter(|it| it.call.end(status, "the runtime shut down") == status);
                ended.map(|it| it.call.id()).collect()
            };
            let handed_over = end(stored, InvokeStatus::HandedOver);
            // A child goes on with the call that it belongs to.
            let others =
                others.into_iter().filter(|it| !is_below_handed_over(it.call.context())).collect();
            let cancelled = end(others, InvokeStatus::Cancelled);
            within(shared.base.sleep(WAIT_AFTER_CANCEL), registry.emptied()).await;
            ShutdownReport {
                handed_over,
                cancelled,
                left: registry.running().into_iter().map(|it| it.call.id()).collect(),
                unsaved: registry.unsaved(),
            }
        }
    }
}
