//! The thread-local, and the wrapper that fills it for each poll.

use std::cell::Cell;
use std::mem::{self, ManuallyDrop};
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_core::Stream;
use pin_project_lite::pin_project;

use crate::context::InvokeContext;

type Slot = Option<InvokeContext>;

// With no destructor the slot needs no lazy set-up and is still there during thread teardown.
// Nothing leaks, since it is empty whenever no scope is on the stack.
#[cfg(not(invocant_loom))]
thread_local! {
    static CURRENT: ManuallyDrop<Cell<Slot>> = const { ManuallyDrop::new(Cell::new(None)) };
}
#[cfg(invocant_loom)]
loom::thread_local! {
    static CURRENT: ManuallyDrop<Cell<Slot>> = ManuallyDrop::new(Cell::new(None));
}

// This and `scoped` are inlined into other crates, so that a poll makes no further function call.
#[inline]
fn swap(slot: &mut Slot) {
    CURRENT.with(|current| {
        let earlier = current.replace(slot.take());
        // What is replaced is `None`. Forgetting it keeps drop code out of every poll.
        mem::forget(mem::replace(slot, earlier));
    });
}

/// Runs `f` with `slot` as the current context. The earlier one waits in `slot` meanwhile.
#[inline]
pub(crate) fn scoped<T>(slot: &mut Slot, f: impl FnOnce() -> T) -> T {
    struct Restore<'a>(&'a mut Slot);

    impl Drop for Restore<'_> {
        #[inline]
        fn drop(&mut self) {
            swap(self.0);
        }
    }

    swap(slot);
    let _restore = Restore(slot);
    f()
}

fn current() -> Slot {
    CURRENT.with(|current| {
        let context = current.take();
        current.set(context.clone());
        context
    })
}

impl InvokeContext {
    /// The context of the call that this code runs in, or `None` outside a call.
    #[doc(alias = "get_current")]
    pub fn try_current() -> Option<Self> {
        current()
    }

    /// The context of the call that this code runs in.
    ///
    /// # Panics
    ///
    /// Outside a call. The usual cause is a task started with the executor's own `spawn`.
    #[doc(alias = "get_current_exn")]
    #[track_caller]
    pub fn current() -> Self {
        Self::try_current().expect(
            "no InvokeContext here: this code runs outside a call. The usual cause is a bare spawn \
             (tokio::spawn, smol::spawn, a thread), which does not carry the context along. Use \
             invocant::spawn, or wrap the future with .in_current_context()",
        )
    }

    /// Runs `f` with this as the current context. For a future use [`with_context`].
    pub fn in_scope<T>(&self, f: impl FnOnce() -> T) -> T {
        scoped(&mut Some(self.clone()), f)
    }
}

pin_project! {
    /// A future or stream that sees one context, on whichever thread it is polled or dropped.
    ///
    /// The earlier context is back after each poll, also one that panics. The inner value is
    /// dropped inside the context, polled or not, and as soon as it has finished. A poll neither
    /// allocates nor touches a reference count.
    #[derive(Debug)]
    #[must_use = "futures and streams do nothing unless polled"]
    pub struct WithContext<F> {
        context: Slot,
        #[pin]
        inner: Option<F>,
    }

    impl<F> PinnedDrop for WithContext<F> {
        fn drop(this: Pin<&mut Self>) {
            let mut this = this.project();
            if this.inner.is_some() {
                scoped(this.context, || this.inner.set(None));
            }
        }
    }
}

impl<F> WithContext<F> {
    /// The context that the inner value sees.
    pub fn context(&self) -> Option<&InvokeContext> {
        self.context.as_ref()
    }
}

impl<F: Future> Future for WithContext<F> {
    type Output = F::Output;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let mut this = self.project();
        scoped(this.context, || {
            let inner = this.inner.as_mut().as_pin_mut();
            let poll = inner.expect("`WithContext` was polled after it finished").poll(cx);
            if poll.is_ready() {
                this.inner.set(None);
            }
            poll
        })
    }
}

impl<S: Stream> Stream for WithContext<S> {
    type Item = S::Item;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<S::Item>> {
        let mut this = self.project();
        scoped(this.context, || {
            let inner = this.inner.as_mut().as_pin_mut();
            let poll = inner.map_or(Poll::Ready(None), |inner| inner.poll_next(cx));
            if let Poll::Ready(None) = poll {
                this.inner.set(None);
            }
            poll
        })
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        let hint = || self.inner.as_ref().map_or((0, Some(0)), S::size_hint);
        scoped(&mut self.context.clone(), hint)
    }
}

/// Makes `context` the current one for a future or a stream.
///
/// This does not give an agent's call its context: that takes one only from `Invocation::context`
/// and `Invocation::child_of`.
///
/// ```
/// # use invocant_context::{InvokeContext, with_context};
/// let alice = InvokeContext::builder().session_id("alice").build();
/// let session = with_context(alice, async { InvokeContext::current().session_id().to_owned() });
/// assert_eq!(futures::executor::block_on(session), "alice");
/// assert!(InvokeContext::try_current().is_none());
/// ```
pub fn with_context<F>(context: InvokeContext, inner: F) -> WithContext<F> {
    WithContext { context: Some(context), inner: Some(inner) }
}

/// Hides the current context from a future or a stream.
///
/// Use it around an executor that you tick inside a call, as in `without_context(ex.run(..))`.
/// Otherwise that executor's other tasks would see the call's context.
pub fn without_context<F>(inner: F) -> WithContext<F> {
    WithContext { context: None, inner: Some(inner) }
}

/// [`with_context`] as methods, on futures and streams.
pub trait InContext: Sized {
    /// Makes `context` the current one for `self`.
    fn in_context(self, context: InvokeContext) -> WithContext<Self> {
        with_context(context, self)
    }

    /// Takes the current context along, or the lack of one. Use it on a future that you give to
    /// your executor's own `spawn`.
    fn in_current_context(self) -> WithContext<Self> {
        WithContext { context: current(), inner: Some(self) }
    }
}

impl<T> InContext for T {}

/// `"\n\n"` and the current context's appendix, or `""` where there is no context or no appendix.
pub fn appendix_text() -> String {
    let context = InvokeContext::try_current();
    let appendix = context.as_ref().and_then(InvokeContext::system_prompt_appendix);
    appendix.map(|appendix| format!("\n\n{appendix}")).unwrap_or_default()
}
