//! Between Invocant's cancellation token and tokio-util's.

use invocant_context::CancellationToken;
use invocant_context::executor::{Executor, Job};
use tokio_util::sync::CancellationToken as TokioToken;

use crate::TokioExecutor;

impl TokioExecutor {
    /// A token that is cancelled soon after `source` is, or at once if that has happened.
    ///
    /// A task waits until one of the two is cancelled. So bridge a long-lived token once, and give
    /// clones of the result to its calls.
    pub fn token_from_tokio(&self, source: &TokioToken) -> CancellationToken {
        let (source, bridged) = (source.clone(), CancellationToken::new());
        if source.is_cancelled() {
            bridged.cancel();
        }
        let target = bridged.clone();
        self.spawn(Job::new(async move {
            source.run_until_cancelled(target.cancelled()).await;
            target.cancel();
        }));
        bridged
    }

    /// A tokio-util token that is cancelled soon after `source` is, or at once if that has happened.
    ///
    /// A task waits until one of the two is cancelled. A call's own token fires when the call ends,
    /// so bridging that leaves nothing behind.
    pub fn token_to_tokio(&self, source: &CancellationToken) -> TokioToken {
        let (fired, bridged) = (source.cancelled(), TokioToken::new());
        if source.is_cancelled() {
            bridged.cancel();
        }
        let target = bridged.clone();
        self.spawn(Job::new(async move {
            target.run_until_cancelled(fired).await;
            target.cancel();
        }));
        bridged
    }
}
