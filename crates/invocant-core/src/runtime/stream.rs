use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_core::{FusedStream, Stream};

use super::handle::{InvokeControl, InvokeFuture, control_methods};
use crate::call::{InvokeError, InvokeOutput, Outcome, claim};
use crate::event::Event;
use crate::listener::Listener;

/// A call that runs while its events are read. The last is [`End`](crate::EventKind::End).
///
/// The call takes its next step only when the events of the last are read, so nothing piles up.
/// Dropping the stream is like dropping an [`InvokeFuture`].
///
/// ```
/// # use invocant_core::{Agent, EventKind, Invocation, Reply, Runtime};
/// use futures::StreamExt;
///
/// # futures::executor::block_on(async {
/// # let model = invocant_testing::ScriptedModel::new([Reply::text("On its way.")]);
/// # let runtime = Runtime::builder().agent(Agent::builder("support", model).build()?).build()?;
/// let mut stream = runtime.invoke_stream(Invocation::new("support", "Where is order 7?"));
/// while let Some(event) = stream.next().await {
///     if let EventKind::Text { text, .. } = event.kind() {
///         print!("{text}");
///     }
/// }
/// let output = stream.output().await?;
/// # assert_eq!(output.text(), "On its way.");
/// # Ok::<_, Box<dyn std::error::Error>>(()) }).unwrap();
/// ```
#[must_use = "a call does nothing until its stream is read, and dropping it cancels it"]
pub struct InvokeStream {
    call: InvokeFuture,
    control: InvokeControl,
    listener: Arc<Listener>,
    outcome: Option<Outcome>,
    is_exhausted: bool,
}

impl InvokeStream {
    pub(super) fn new(call: InvokeFuture, listener: Arc<Listener>) -> Self {
        Self { control: call.control(), call, listener, outcome: None, is_exhausted: false }
    }

    /// The call's result. If the call has not ended, this runs it to its end and drops the events.
    pub async fn output(mut self) -> Result<InvokeOutput, InvokeError> {
        if let Some(outcome) = self.outcome.take() {
            return claim(outcome, self.call.context().queues().take_undelivered());
        }
        self.listener.stop_streaming();
        (&mut self.call).await
    }

    /// A control for this call.
    pub fn control(&self) -> InvokeControl {
        self.control.clone()
    }

    control_methods!(control);
}

impl Stream for InvokeStream {
    type Item = Event;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Event>> {
        if let Some(event) = self.listener.next(None) {
            return Poll::Ready(Some(event));
        }
        if self.outcome.is_none()
            && let Poll::Ready(outcome) = self.call.poll_unclaimed(cx)
        {
            self.outcome = Some(outcome);
        }
        // A child on another task can add an event without waking the call.
        match self.listener.next(Some(cx.waker()).filter(|_| self.outcome.is_none())) {
            None if self.outcome.is_none() => Poll::Pending,
            event => {
                self.is_exhausted = event.is_none();
                Poll::Ready(event)
            }
        }
    }
}

impl FusedStream for InvokeStream {
    fn is_terminated(&self) -> bool {
        self.is_exhausted
    }
}

impl fmt::Debug for InvokeStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("InvokeStream").field(&self.control).finish()
    }
}
