//! A call that runs as a task.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use super::control::{InvokeControl, control_methods};
use super::future::InvokeFuture;
use crate::call::{InvokeError, InvokeOutput};

impl<T> InvokeFuture<T> {
    /// Runs the call as a task on the runtime's executor. With none the handle has already failed.
    pub fn spawn(mut self) -> InvokeHandle<T> {
        self.start_task();
        InvokeHandle { call: self, cancels_on_drop: false }
    }
}

/// A call that runs as a task. Await it for the result.
///
/// Dropping it leaves the call running, on every executor. If the executor stops first, the await
/// gives an error with the conversation so far.
pub struct InvokeHandle<T = ()> {
    call: InvokeFuture<T>,
    cancels_on_drop: bool,
}

impl<T> InvokeHandle<T> {
    /// Makes dropping this handle cancel the call.
    #[must_use = "dropping the handle cancels the call"]
    pub fn cancel_on_drop(mut self) -> Self {
        self.cancels_on_drop = true;
        self
    }

    /// A control for this call, which can do all but await it.
    pub fn control(&self) -> InvokeControl {
        self.call.control()
    }

    control_methods!(call.control);
}

impl<T: 'static> Future for InvokeHandle<T> {
    type Output = Result<InvokeOutput<T>, InvokeError>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.call).poll(cx)
    }
}

impl<T> Drop for InvokeHandle<T> {
    fn drop(&mut self) {
        if self.cancels_on_drop {
            self.token().cancel_with("its handle was dropped");
        }
    }
}

impl<T> fmt::Debug for InvokeHandle<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("InvokeHandle").field(&self.call.control).finish()
    }
}

/// A handle can be shared between threads, to cancel or steer its call from any of them.
#[cfg(not(invocant_loom))]
const _: fn(&InvokeHandle) -> &dyn Sync = |handle| handle;
