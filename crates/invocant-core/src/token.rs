//! Cancellation, and the one state change that decides how a call ended.

use std::borrow::Cow;
use std::pin::Pin;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker};
use std::{fmt, mem};

use serde::{Deserialize, Serialize};
use slab::Slab;
use thin_vec::ThinVec;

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
    /// It has ended, and waits in its log for an [answer](crate::Invocation::answer).
    Suspended,
    /// It was one [`Turn`](crate::engine::Turn) of a call that has more to do.
    Yielded,
}

/// A signal to stop, which flows from a token to its children and never back. Clones are the same
/// token.
///
/// A call's own token also fires when the call ends, however it ends: that is what stops the tasks
/// and children that it started. Its [`InvokeStatus`] tells the ends apart.
///
/// ```
/// # use invocant_core::CancellationToken;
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
}

#[derive(Default)]
struct Links {
    reason: Option<Reason>,
    below: Slab<Entry>,
    /// Each parent, and this node's key in its `below`.
    above: ThinVec<(Arc<Node>, usize)>,
}

enum Entry {
    Child(Weak<Node>),
    Waiter(Option<Waker>),
}

impl CancellationToken {
    /// A token with no parent.
    pub fn new() -> Self {
        let status = AtomicU8::new(InvokeStatus::Running as u8);
        Self(Arc::new(Node { status, links: Mutex::default() }))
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
        Cancelled::new(self)
    }

    pub(crate) fn status(&self) -> InvokeStatus {
        self.0.status()
    }

    pub(crate) fn attach_to(&self, parent: &Self) {
        let mut links = parent.0.links.lock();
        if let Some(reason) = links.reason.clone() {
            drop(links);
            return self.cancel_with(reason);
        }
        let key = links.below.insert(Entry::Child(Arc::downgrade(&self.0)));
        drop(links);
        self.0.links.lock().above.push((parent.0.clone(), key));
    }

    /// Moves from `Running` to `status`, cancels all below, and returns the status that won.
    #[inline]
    pub(crate) fn settle(&self, status: InvokeStatus, reason: Reason) -> InvokeStatus {
        let links = self.0.settle(status, reason);
        // The loser of a race walks the tree too: it may not return before the winner has.
        if !links.below.is_empty() || !links.above.is_empty() {
            self.spread(links);
        }
        self.status()
    }

    /// Cancels all below a token that has fired, holding one lock at a time. Only then does it leave
    /// its parents, whose own cancel must find what is still running.
    fn spread(&self, mut links: MutexGuard<'_, Links>) {
        let reason = links.reason.clone().unwrap_or_default();
        let (mut below, mut wakers) = (Vec::new(), Vec::new());
        links.gather(&mut below, &mut wakers);
        drop(links);
        while let Some(node) = below.pop() {
            node.settle(InvokeStatus::Cancelled, reason.clone()).gather(&mut below, &mut wakers);
        }
        wakers.into_iter().for_each(Waker::wake);
        let above = mem::take(&mut self.0.links.lock().above);
        Node::leave(above);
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
            _ => InvokeStatus::Yielded,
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

    fn leave(mut above: ThinVec<(Arc<Self>, usize)>) {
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
        let entry = links.below.try_remove(key);
        if links.below.is_empty() {
            links.below = Slab::new();
        }
        // Dropping a waker can drop a task, and with it another token of this tree.
        drop(links);
        drop(entry);
    }
}

impl Links {
    fn gather(&mut self, below: &mut Vec<Arc<Node>>, wakers: &mut Vec<Waker>) {
        for (_, entry) in &mut self.below {
            match entry {
                Entry::Child(child) => below.extend(child.upgrade()),
                Entry::Waiter(waker) => wakers.extend(waker.take()),
            }
        }
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        let above = &mut self.links.get_mut().above;
        if !above.is_empty() {
            Self::leave(mem::take(above));
        }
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

pub(crate) struct Cancelled {
    node: Arc<Node>,
    key: Option<usize>,
}

impl Cancelled {
    pub(crate) fn new(token: &CancellationToken) -> Self {
        Self { node: token.0.clone(), key: None }
    }
}

impl Future for Cancelled {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let Self { node, key } = &mut *self;
        let mut links = node.links.lock();
        if links.reason.is_some() {
            return Poll::Ready(());
        }
        if links.below.capacity() == 0 {
            // Most tokens are waited on only by their own call, and a slab would start with four.
            links.below.reserve_exact(1);
        }
        let key = *key.get_or_insert_with(|| links.below.insert(Entry::Waiter(None)));
        let earlier = match &mut links.below[key] {
            Entry::Waiter(Some(waker)) if waker.will_wake(cx.waker()) => None,
            entry => Some(mem::replace(entry, Entry::Waiter(Some(cx.waker().clone())))),
        };
        drop(links);
        drop(earlier);
        Poll::Pending
    }
}

impl Drop for Cancelled {
    fn drop(&mut self) {
        if let Some(key) = self.key {
            self.node.remove(key);
        }
    }
}

#[cfg(test)]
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
