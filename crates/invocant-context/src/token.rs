//! Cancellation, and the one state change that decides how a call ended.

use std::borrow::Cow;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::sync::{Arc, Weak};
use std::{fmt, mem};

use asyncband::latch::Latch;
use serde::{Deserialize, Serialize};
use slab::Slab;

use crate::sync::{AtomicU8, Mutex, MutexGuard};

type Reason = Cow<'static, str>;

/// Where a call stands. It changes once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum InvokeStatus {
    /// It has not ended.
    Running,
    /// It has an answer.
    Completed,
    /// It was cancelled, by its handle, a token, a shutdown or being dropped.
    Cancelled,
    /// It ended in any other error, a timeout and a spent budget among them.
    Failed,
    /// It has ended, and waits in its log for an answer.
    Suspended,
    /// It was an engine's turn of a call that has more to do.
    Yielded,
    /// A shutdown has stopped it, and left it in its store for another runtime to go on with.
    HandedOver,
}

/// A signal to stop, which flows from a token to its children and never back. Clones are the same
/// token.
///
/// A call's own token also fires when the call ends, however it ends: that is what stops the tasks
/// and children that it started. Its [`InvokeStatus`] tells the ends apart.
///
/// ```
/// # use invocant_context::CancellationToken;
/// let tenant = CancellationToken::new();
/// let (first, second) = (tenant.child(), tenant.child());
/// first.cancel();
/// assert!(!tenant.is_cancelled() && !second.is_cancelled());
/// tenant.cancel_with("account closed");
/// assert_eq!(second.reason().as_deref(), Some("account closed"));
/// ```
#[derive(Clone)]
pub struct CancellationToken(Arc<Node>);

struct Node {
    status: AtomicU8,
    links: Mutex<Links>,
    /// Opens once all below have fired too, so that whoever it wakes finds them stopped.
    fired: Latch,
}

#[derive(Default)]
struct Links {
    reason: Option<Reason>,
    below: Slab<Weak<Node>>,
    /// Each parent, and this node's key in its `below`.
    above: Vec<(Arc<Node>, usize)>,
}

impl CancellationToken {
    /// A token with no parent.
    pub fn new() -> Self {
        let status = AtomicU8::new(InvokeStatus::Running as u8);
        Self(Arc::new(Node { status, links: Mutex::default(), fired: Latch::new(1) }))
    }

    /// A token that is cancelled with this one. Once dropped it leaves nothing behind here.
    #[must_use]
    pub fn child(&self) -> Self {
        let child = Self::new();
        child.attach_to(self);
        child
    }

    /// Cancels this token and all below it before returning. Cancelling again does nothing.
    pub fn cancel(&self) {
        self.cancel_with("cancel was called");
    }

    /// [`cancel`](Self::cancel), with a reason for the call's error. The first reason stays.
    pub fn cancel_with(&self, reason: impl Into<Cow<'static, str>>) {
        self.settle(InvokeStatus::Cancelled, reason.into());
    }

    /// Whether the token has fired.
    pub fn is_cancelled(&self) -> bool {
        self.status() != InvokeStatus::Running
    }

    /// Why the token fired, if it has.
    pub fn reason(&self) -> Option<String> {
        self.0.links.lock().reason.as_deref().map(str::to_owned)
    }

    /// Waits until the token fires. Dropping the future leaves nothing behind.
    pub fn cancelled(&self) -> impl Future<Output = ()> + Send + Unpin + use<> {
        let token = self.clone();
        Box::pin(async move {
            if !token.is_cancelled() {
                token.0.fired.wait().await;
            }
        })
    }

    /// Where the token's call stands. A token of no call is only ever `Running` or `Cancelled`.
    pub fn status(&self) -> InvokeStatus {
        self.0.status()
    }

    pub(crate) fn attach_to(&self, parent: &Self) {
        let mut links = parent.0.links.lock();
        if let Some(reason) = links.reason.clone() {
            drop(links);
            return self.cancel_with(reason);
        }
        let key = links.below.insert(Arc::downgrade(&self.0));
        drop(links);
        self.0.links.lock().above.push((parent.0.clone(), key));
    }

    /// Moves from `Running` to `status`, cancels all below, and returns the status that won.
    ///
    /// The loser of a race walks the tree too, since it may not return before all below have fired.
    /// It holds one lock at a time. Only then does the token leave its parents, whose own cancel
    /// must find what is still running.
    pub(crate) fn settle(&self, status: InvokeStatus, reason: Reason) -> InvokeStatus {
        let links = self.0.settle(status, reason);
        let reason = links.reason.clone().unwrap_or_default();
        let (mut below, mut fired) = (Vec::from_iter(links.children()), Vec::new());
        drop(links);
        while let Some(node) = below.pop() {
            below.extend(node.settle(InvokeStatus::Cancelled, reason.clone()).children());
            fired.push(node);
        }
        [&self.0].into_iter().chain(&fired).for_each(|node| node.fired.count_down());
        let above = mem::take(&mut self.0.links.lock().above);
        Node::leave(above);
        self.status()
    }
}

impl Node {
    fn status(&self) -> InvokeStatus {
        match self.status.load(Acquire) {
            0 => InvokeStatus::Running,
            1 => InvokeStatus::Completed,
            2 => InvokeStatus::Cancelled,
            3 => InvokeStatus::Failed,
            4 => InvokeStatus::Suspended,
            5 => InvokeStatus::Yielded,
            _ => InvokeStatus::HandedOver,
        }
    }

    fn settle(&self, status: InvokeStatus, reason: Reason) -> MutexGuard<'_, Links> {
        // Under the lock, so that whoever sees the status also finds its reason.
        let mut links = self.links.lock();
        let running = InvokeStatus::Running as u8;
        let _ = self.status.compare_exchange(running, status as u8, AcqRel, Acquire);
        links.reason.get_or_insert(reason);
        links
    }

    fn leave(mut above: Vec<(Arc<Self>, usize)>) {
        // A loop, since dropping a long chain of tokens by recursion would overflow the stack.
        while let Some((parent, key)) = above.pop() {
            parent.remove(key);
            if let Some(parent) = Arc::into_inner(parent) {
                above.append(&mut parent.links.lock().above);
            }
        }
    }

    fn remove(&self, key: usize) {
        let mut links = self.links.lock();
        links.below.try_remove(key);
        if links.below.is_empty() {
            links.below = Slab::new();
        }
    }
}

impl Links {
    fn children(&self) -> impl Iterator<Item = Arc<Node>> {
        self.below.iter().filter_map(|(_, child)| child.upgrade())
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        Self::leave(mem::take(&mut self.links.get_mut().above));
    }
}

impl Default for CancellationToken {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for CancellationToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CancellationToken").field("reason", &self.reason()).finish()
    }
}

#[cfg(all(test, not(invocant_loom)))]
mod tests {
    use super::CancellationToken;

    #[test]
    fn a_token_that_has_fired_leaves_its_parent_though_it_is_kept() {
        let parent = CancellationToken::new();
        let (fired, running) = (parent.child(), parent.child());
        fired.cancel();
        assert_eq!(parent.0.links.lock().below.len(), 1);
        running.cancel();
        assert_eq!(parent.0.links.lock().below.capacity(), 0);
    }
}
