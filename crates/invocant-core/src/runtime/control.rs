//! The way to reach a running call from anywhere.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};

use invocant_context::{CallId, CancellationToken, Content, MessageQueue, Meter, OpenCall};

use crate::call::Progress;

/// Steers, cancels and watches one call from anywhere. Clones reach the same call.
#[derive(Clone)]
pub struct InvokeControl {
    // It has no context, which would keep the call's extensions and hooks alive.
    pub(super) id: CallId,
    pub(super) token: CancellationToken,
    pub(super) steering: MessageQueue,
    pub(super) followup: MessageQueue,
    pub(super) meter: Meter,
    pub(super) progress: Arc<Progress>,
}

/// The methods that a control, a handle and a stream all have.
macro_rules! control_methods {
    ($($path:ident).*) => {
        /// The call's id.
        pub fn call_id(&self) -> $crate::CallId {
            self$(.$path)*.id
        }

        /// Cancels the call, unless it has ended. After this the status is not `Running`, but only
        /// the call's result says that its work has stopped.
        ///
        /// A cancel that comes after the model's answer, but before the call completes, gives an error
        /// whose conversation has that answer.
        pub fn cancel(&self) {
            self.token().cancel();
        }

        /// Where the call stands.
        pub fn status(&self) -> $crate::InvokeStatus {
            self.token().status()
        }

        /// The call's own token.
        pub fn token(&self) -> &$crate::CancellationToken {
            &self$(.$path)*.token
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
            self$(.$path)*.steering.push(message)
        }

        /// Adds a user message for when the agent would otherwise stop. Each gets its own answer.
        ///
        /// # Errors
        ///
        /// As for [`steer`](Self::steer).
        pub fn follow_up(&self, message: impl Into<$crate::Content>) -> Result<(), $crate::QueueError> {
            self$(.$path)*.followup.push(message)
        }

        /// Answers a [request](crate::EventKind::Request) of the call or of one of its children, while
        /// other tools still run. The call saves the answer before it acts on it. The same one again does
        /// nothing. If a guardrail or the tool's schema refuses it, the request is sent again.
        ///
        /// # Errors
        ///
        /// If the request is not open, or the call has ended or suspended. In that last case, send the
        /// answer with [`Invocation::answer`](crate::Invocation::answer).
        pub fn answer(&self, id: &str, answer: $crate::Answer) -> Result<(), $crate::AnswerError> {
            self$(.$path)*.progress.desk.give(id, answer, self.token())
        }

        /// What the call and its children have used so far.
        pub fn metrics(&self) -> $crate::Metrics {
            self$(.$path)*.meter.read()
        }
    };
}
pub(super) use control_methods;

impl InvokeControl {
    control_methods!();

    /// Takes the waiting messages of a call that has stopped and whose future, stream or handle was
    /// *dropped*. Any other call returns them with its result, and this is empty.
    ///
    /// A stored call that is dropped or loses its store during its last write cannot know whether a saved
    /// follow-up still waits. Neither this nor its result has that one, since it could then come twice. The
    /// log keeps it, as [`Queued`](crate::store::EntryView::Queued).
    pub fn take_undelivered(&self) -> Vec<Content> {
        let Progress { has_exited, is_abandoned, .. } = &*self.progress;
        let is_unclaimed = has_exited.load(Acquire) && is_abandoned.load(Acquire);
        if is_unclaimed { self.take_waiting() } else { Vec::new() }
    }

    pub(super) fn new(call: &OpenCall, progress: Arc<Progress>) -> Self {
        let context = call.context();
        Self {
            id: call.id(),
            token: call.token().clone(),
            steering: context.steering().clone(),
            followup: context.followup().clone(),
            meter: context.meter().clone(),
            progress,
        }
    }

    /// Takes all of the call's messages, steering first.
    pub(super) fn take_waiting(&self) -> Vec<Content> {
        self.steering.drain().into_iter().chain(self.followup.drain()).collect()
    }

    pub(super) fn abandon(&self) {
        self.progress.is_abandoned.store(true, Release);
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
