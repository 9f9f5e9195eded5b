//! A call as a future. A stream and a handle are made from one.

use std::fmt;
use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};

use asyncband::oneshot::Recv;
use invocant_context::executor::Job;
use invocant_context::{BoxFuture, InvokeContext, InvokeStatus, WithContext, with_context};

use super::control::InvokeControl;
use crate::call::{Call, Ending, InvokeError, InvokeOutput, Outcome, claim};
use crate::call_state::CallState;
use crate::event_queue::EventQueue;
use crate::sync::Mutex;

/// A call that runs while this is polled. It is `Send + 'static`.
///
/// Which entry point made it decides what the call returns. How it runs is a second choice: await
/// it, read it as a [`stream`](Self::stream), or [`spawn`](Self::spawn) it.
///
/// Dropping it cancels the call's token, closes its queues and frees its session there and then.
/// Kept but not polled, it sees a cancellation or its deadline at the next poll.
#[must_use = "a call does nothing until it is awaited, and dropping it cancels it"]
pub struct InvokeFuture<T = ()> {
    /// It is dropped before `work`, so that a dropped call drops its own outcome, in its context.
    /// Neither mutex is ever locked. They make a handle `Sync`.
    outcome: Mutex<Recv<Outcome>>,
    /// The call itself, until it has ended or an executor has taken it.
    work: Mutex<Option<WithContext<BoxFuture<'static, ()>>>>,
    pub(super) control: InvokeControl,
    pub(super) events: Arc<EventQueue>,
    value: PhantomData<fn() -> T>,
}

impl<T> InvokeFuture<T> {
    pub(super) fn new(mut call: Call, ending: Ending, events: Arc<EventQueue>) -> Self {
        let control = InvokeControl::new(&call.run.open, ending.progress);
        let context = call.run.context().clone();
        let work = Some(with_context(context, Box::pin(async move { call.run().await }) as _));
        let (work, outcome) = (Mutex::new(work), Mutex::new(ending.outcome.into_future()));
        Self { work, outcome, control, events, value: PhantomData }
    }

    /// A control for this call.
    pub fn control(&self) -> InvokeControl {
        self.control.clone()
    }

    /// Gives the call to its executor. One that has none, or was refused at entry, ends here.
    pub(super) fn start_task(&mut self) {
        let Some(work) = self.work.get_mut().take() else { return };
        let context = work.context();
        context.and_then(CallState::of).inspect(|call| call.is_task.store(true, Relaxed));
        let is_refused = self.control.status() == InvokeStatus::Failed;
        if let Some(executor) = context.and_then(InvokeContext::executor).cloned()
            && !is_refused
        {
            executor.spawn(Job::new(work));
        }
    }

    /// Gives the result without its waiting messages.
    pub(super) fn poll_unclaimed(&mut self, cx: &mut Context<'_>) -> Poll<Outcome> {
        if let Some(work) = self.work.get_mut() {
            ready!(Pin::new(work).poll(cx));
            *self.work.get_mut() = None;
        }
        let outcome = ready!(Pin::new(self.outcome.get_mut()).poll(cx));
        Poll::Ready(outcome.expect("a call sends its outcome however it ends, and is awaited once"))
    }
}

impl<T: 'static> InvokeFuture<T> {
    pub(super) fn claim(&self, outcome: Outcome) -> Result<InvokeOutput<T>, InvokeError> {
        claim(outcome, self.control.take_waiting()).map(InvokeOutput::typed)
    }
}

impl<T: 'static> Future for InvokeFuture<T> {
    type Output = Result<InvokeOutput<T>, InvokeError>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.poll_unclaimed(cx).map(|outcome| self.claim(outcome))
    }
}

impl<T> Drop for InvokeFuture<T> {
    fn drop(&mut self) {
        // Before the call's own fields go, so that its tools' destructors see the token fired.
        if self.work.get_mut().is_some() {
            self.control.token.cancel_with("its future was dropped");
        }
        self.control.abandon();
    }
}

impl<T> fmt::Debug for InvokeFuture<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("InvokeFuture").field(&self.control).finish()
    }
}
