//! One poll of a future that is never ready: bare, and inside three kinds of ambient context.

use std::cell::Cell;
use std::hint::black_box;
use std::pin::Pin;
use std::ptr;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use invocant_core::{InvokeContext, with_context};

use crate::{Case, Workload};

thread_local! {
    static POINTER: Cell<*const u64> = const { Cell::new(ptr::null()) };
    static LOOKS: Cell<Option<fn() -> bool>> = const { Cell::new(None) };
}

tokio::task_local! {
    static LOCAL: Arc<u64>;
}

/// Is ready only when a check has it look for its context.
struct Inner;

impl Future for Inner {
    type Output = bool;

    // The compiler must assume that this reads the context and its arguments, as real futures do.
    // Otherwise a wrapper's cost would depend on whether the two share a codegen unit.
    #[inline(never)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<bool> {
        black_box((self, cx));
        black_box(LOOKS.get()).map_or(Poll::Pending, |look| Poll::Ready(look()))
    }
}

/// The least that a context can cost: a raw pointer, put back by a guard.
struct WithPointer(Box<u64>, Inner);

impl Future for WithPointer {
    type Output = bool;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<bool> {
        struct Restore(*const u64);

        impl Drop for Restore {
            fn drop(&mut self) {
                POINTER.set(self.0);
            }
        }

        let _restore = Restore(POINTER.replace(&raw const *self.0));
        Pin::new(&mut self.1).poll(cx)
    }
}

/// Adds nothing, but is called as the other wrappers are.
struct Bare(Inner);

impl Future for Bare {
    type Output = bool;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<bool> {
        Pin::new(&mut self.0).poll(cx)
    }
}

struct Polls {
    future: Pin<Box<dyn Future<Output = bool>>>,
    sees_context: fn() -> bool,
}

impl Polls {
    fn new(future: impl Future<Output = bool> + 'static, sees_context: fn() -> bool) -> Self {
        Self { future: black_box(Box::pin(future)), sees_context }
    }

    fn poll(&mut self) -> Poll<bool> {
        self.future.as_mut().poll(&mut Context::from_waker(Waker::noop()))
    }
}

impl Workload for Polls {
    fn run(&mut self, times: usize) {
        for _ in 0..times {
            assert!(self.poll().is_pending());
        }
    }

    fn check(&mut self) {
        LOOKS.set(Some(self.sees_context));
        let seen = self.poll();
        LOOKS.set(None);
        assert_eq!(seen, Poll::Ready(true));
    }
}

pub(crate) fn cases() -> [Case; 4] {
    [
        Case::new("bare", "poll", || {
            Polls::new(Bare(Inner), || InvokeContext::try_current().is_none())
        }),
        Case::new("invocant", "poll", || {
            let future = with_context(InvokeContext::builder().build(), Inner);
            Polls::new(future, || InvokeContext::try_current().is_some())
        }),
        Case::new("floor", "poll", || {
            Polls::new(WithPointer(Box::new(7), Inner), || !POINTER.get().is_null())
        }),
        Case::new("task-local", "poll", || {
            Polls::new(LOCAL.scope(Arc::new(7), Inner), || LOCAL.try_with(|_| ()).is_ok())
        }),
    ]
}
