use std::borrow::Cow;

use crate::context::InvokeContext;
use crate::id::CallId;
use crate::queue::MessageQueue;
use crate::token::{CancellationToken, InvokeStatus};
use crate::values::Content;

/// The right to say how a call ends, from [`begin_call`](crate::InvokeContextBuilder::begin_call).
///
/// The code inside a call can only cancel it. Its loop holds this, and so can also complete it.
/// Dropping this cancels a call that has not ended.
///
/// ```
/// # use invocant_context::{InvokeContext, InvokeStatus, with_context};
/// let call = InvokeContext::builder().session_id("ada").begin_call();
/// let work = with_context(call.context().clone(), async { InvokeContext::current().call_id() });
/// assert_eq!(futures::executor::block_on(work), Some(call.id()));
/// assert_eq!(call.end(InvokeStatus::Completed, "it has its answer"), InvokeStatus::Completed);
/// ```
#[derive(Debug)]
#[must_use = "dropping it cancels the call"]
pub struct OpenCall {
    pub(crate) id: CallId,
    pub(crate) context: InvokeContext,
    pub(crate) token: CancellationToken,
    pub(crate) own_queues: MessageQueue,
}

impl OpenCall {
    /// The call's id.
    pub fn id(&self) -> CallId {
        self.id
    }

    /// The call's context.
    pub fn context(&self) -> &InvokeContext {
        &self.context
    }

    /// The call's token.
    pub fn token(&self) -> &CancellationToken {
        &self.token
    }

    /// Ends the call, which stops its tasks and children and closes its queues. It gives the status
    /// that the call has for good: `status`, unless a cancel or an earlier end came first.
    ///
    /// `Running` is no way to end, and counts as `Cancelled`.
    pub fn end(&self, status: InvokeStatus, reason: impl Into<Cow<'static, str>>) -> InvokeStatus {
        let status = if status == InvokeStatus::Running { InvokeStatus::Cancelled } else { status };
        self.token.settle(status, reason.into())
    }

    /// Closes the call's queues if no message waits, and says whether it did. The two are one step,
    /// so a loop that stops on `true` leaves no accepted message unanswered.
    pub fn close_queues_if_empty(&self) -> bool {
        self.context.steering().is_empty()
            && self.context.followup().is_empty()
            && self.own_queues.close_if_empty()
    }

    /// For a loop that has its answer: the next steering message, or else the next follow-up. With neither
    /// it [closes the queues](Self::close_queues_if_empty), and the loop may stop.
    pub fn next_message(&self) -> Option<Content> {
        loop {
            let next = self.context.steering().pop().or_else(|| self.context.followup().pop());
            if next.is_some() || self.close_queues_if_empty() {
                return next;
            }
        }
    }

    /// Puts messages that the loop took and did not use back at the front of the steering queue,
    /// even if that is full or closed.
    pub fn hand_back(&self, messages: Vec<Content>) {
        self.context.steering().put_back(messages);
    }
}

impl Drop for OpenCall {
    fn drop(&mut self) {
        if !self.token.is_cancelled() {
            self.token.cancel_with("the call was dropped");
        }
    }
}
