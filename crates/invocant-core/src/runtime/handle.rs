//! The ways to hold a running call: a future, a handle, and the control that both give out.

use std::fmt;
use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use crate::BoxFuture;
use crate::boxed::boxed;
use crate::call::{Call, InvokeError, InvokeOutput, Outcome, claim};
use crate::context::{InvokeContext, WithContext, with_context};
use crate::id::CallId;
use crate::message::Content;
use crate::metrics::{Meter, Metrics};
use crate::oneshot::{self, Receiver};
use crate::queue::{MessageQueue, QueueError, QueueErrorKind};
use crate::spawner::Job;
use crate::token::{CancellationToken, InvokeStatus};

/// Steers, cancels and watches one call from anywhere. Clones reach the same call.
#[derive(Clone)]
pub struct InvokeControl {
    id: CallId,
    token: CancellationToken,
    steering: MessageQueue,
    meter: Arc<Meter>,
}

/// The methods that a control, a handle and a stream all have.
macro_rules! control_methods {
    ($($path:ident).*) => {
        /// The call's id.
        pub fn call_id(&self) -> $crate::CallId {
            self$(.$path)*.id()
        }

        /// Cancels the call, unless it has ended. After this the status is not `Running`, but only
        /// the call's result says that its work has stopped.
        pub fn cancel(&self) {
            self.token().cancel();
        }

        /// Where the call stands.
        pub fn status(&self) -> $crate::InvokeStatus {
            self.token().status()
        }

        /// The call's own token.
        pub fn token(&self) -> &$crate::CancellationToken {
            self$(.$path)*.own_token()
        }

        /// Adds a user message before the next model request, after any running tools. During the
        /// last answer it causes another turn.
        ///
        /// A message that is accepted ends up in the conversation or in `undelivered()`, once.
        ///
        /// # Errors
        ///
        /// Hands the message back if the call has ended, 1,024 are waiting, or it is blank.
        pub fn steer(&self, message: impl Into<$crate::Content>) -> Result<(), $crate::QueueError> {
            self$(.$path)*.push(message.into(), false)
        }

        /// Adds a user message for when the agent would otherwise stop. Each gets its own answer.
        ///
        /// # Errors
        ///
        /// As for [`steer`](Self::steer).
        pub fn follow_up(&self, message: impl Into<$crate::Content>) -> Result<(), $crate::QueueError> {
            self$(.$path)*.push(message.into(), true)
        }

        /// What the call and its children have used so far.
        pub fn metrics(&self) -> $crate::Metrics {
            self$(.$path)*.read_meter()
        }
    };
}
pub(super) use control_methods;

impl InvokeControl {
    control_methods!();

    /// Takes the waiting messages of a call that has stopped and whose future, stream or handle was
    /// *dropped*. Any other call returns them with its result, and this is empty.
    pub fn take_undelivered(&self) -> Vec<Content> {
        if self.steering.is_abandoned() {
            self.steering.take_undelivered().into()
        } else {
            Vec::new()
        }
    }

    fn of(context: &InvokeContext) -> Self {
        Self {
            id: context.call_id().unwrap_or(CallId(0)),
            token: context.token().cloned().unwrap_or_default(),
            steering: context.steering().clone(),
            meter: context.parts().meter.clone(),
        }
    }

    pub(super) fn id(&self) -> CallId {
        self.id
    }

    pub(super) fn own_token(&self) -> &CancellationToken {
        &self.token
    }

    pub(super) fn read_meter(&self) -> Metrics {
        self.meter.read()
    }

    pub(super) fn push(&self, message: Content, is_followup: bool) -> Result<(), QueueError> {
        if self.status() != InvokeStatus::Running {
            return Err(QueueError { kind: QueueErrorKind::Closed, message });
        }
        if is_followup {
            self.steering.followup().push(message)
        } else {
            self.steering.push(message)
        }
    }
}

impl fmt::Debug for InvokeControl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("InvokeControl")
            .field("call_id", &self.id)
            .field("status", &self.status())
            .finish()
    }
}

/// A call that runs while this is polled. It is `Send + 'static`.
///
/// Dropping it cancels the call's token, closes its queues and frees its session there and then.
/// Kept but not polled, it sees a cancellation or its deadline at the next poll.
#[must_use = "a call does nothing until it is awaited, and dropping it cancels it"]
pub struct InvokeFuture<T = ()> {
    call: WithContext<BoxFuture<'static, Outcome>>,
    has_returned: bool,
    value: PhantomData<fn() -> T>,
}

impl<T> InvokeFuture<T> {
    pub(super) fn new(mut call: Box<Call>) -> Self {
        let context = call.run.context().clone();
        // This is `Box::pin`, but without a copy of the large future.
        let call: BoxFuture<'static, Outcome> =
            Box::into_pin(boxed(|| async move { call.run().await }) as Box<_>);
        Self { call: with_context(context, call), has_returned: false, value: PhantomData }
    }

    /// A control for this call.
    pub fn control(&self) -> InvokeControl {
        InvokeControl::of(self.context())
    }

    pub(super) fn context(&self) -> &InvokeContext {
        self.call.context().expect("a call's future has its context between polls")
    }

    /// Gives the result without its waiting messages.
    pub(super) fn poll_unclaimed(&mut self, cx: &mut Context<'_>) -> Poll<Outcome> {
        Pin::new(&mut self.call).poll(cx)
    }
}

impl<T: 'static> Future for InvokeFuture<T> {
    type Output = Result<InvokeOutput<T>, InvokeError>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let outcome = ready!(self.poll_unclaimed(cx));
        self.has_returned = true;
        Poll::Ready(
            claim(outcome, self.context().queues().take_undelivered()).map(InvokeOutput::typed),
        )
    }
}

impl<T> Drop for InvokeFuture<T> {
    fn drop(&mut self) {
        if self.has_returned {
            return;
        }
        // Before the call's own fields go, so that its tools' destructors see the token fired.
        if let Some(token) = self.context().token().filter(|token| !token.is_cancelled()) {
            token.cancel_with("its future was dropped");
        }
        self.context().steering().abandon();
    }
}

impl<T> fmt::Debug for InvokeFuture<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("InvokeFuture").field(&self.control()).finish()
    }
}

/// A call that runs as a task. Await it for the result.
///
/// Dropping it leaves the call running, on every executor. If the executor stops first, the await
/// gives an error with the conversation so far.
pub struct InvokeHandle {
    control: InvokeControl,
    outcome: Receiver<Outcome>,
    cancels_on_drop: bool,
}

impl InvokeHandle {
    pub(super) fn spawn(mut call: Box<Call>) -> Self {
        let (control, context) =
            (InvokeControl::of(call.run.context()), call.run.context().clone());
        let (sender, outcome) = oneshot::channel();
        call.handle = Some(sender);
        if call.agent.is_some() {
            let task = async move {
                let outcome = call.run().await;
                if let Some(handle) = call.handle.take() {
                    handle.send(outcome);
                }
            };
            context.executor().spawn(Job(Box::pin(with_context(context.clone(), task))));
        } else {
            context.in_scope(|| drop(call));
        }
        Self { control, outcome, cancels_on_drop: false }
    }

    /// Makes dropping this handle cancel the call.
    #[must_use = "dropping the handle cancels the call"]
    pub fn cancel_on_drop(mut self) -> Self {
        self.cancels_on_drop = true;
        self
    }

    /// A control for this call, which can do all but await it.
    pub fn control(&self) -> InvokeControl {
        self.control.clone()
    }

    control_methods!(control);
}

impl Future for InvokeHandle {
    type Output = Result<InvokeOutput, InvokeError>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.outcome
            .poll(cx)
            .map(|outcome| claim(outcome, self.control.steering.take_undelivered()))
    }
}

impl Drop for InvokeHandle {
    fn drop(&mut self) {
        if self.cancels_on_drop {
            self.control.token.cancel_with("its handle was dropped");
        }
        self.control.steering.abandon();
    }
}

impl fmt::Debug for InvokeHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("InvokeHandle").field(&self.control).finish()
    }
}
