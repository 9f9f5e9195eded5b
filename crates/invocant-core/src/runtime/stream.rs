use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_core::{FusedStream, Stream};

use super::control::{InvokeControl, control_methods};
use super::future::InvokeFuture;
use crate::call::{InvokeError, InvokeOutput, Outcome};
use crate::event::Event;

impl<T> InvokeFuture<T> {
    /// Runs the call inside a stream of its events from now on, so a slow reader slows the call.
    pub fn stream(self) -> InvokeStream<T> {
        self.events.set_has_reader(true);
        InvokeStream { call: self, outcome: None, is_exhausted: false }
    }
}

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
pub struct InvokeStream<T = ()> {
    call: InvokeFuture<T>,
    outcome: Option<Outcome>,
    is_exhausted: bool,
}

impl<T: 'static> InvokeStream<T> {
    /// The call's result. If the call has not ended, this runs it to its end and drops the events.
    pub async fn output(mut self) -> Result<InvokeOutput<T>, InvokeError> {
        if let Some(outcome) = self.outcome.take() {
            return self.call.claim(outcome);
        }
        self.call.events.set_has_reader(false);
        self.call.await
    }

    /// A control for this call.
    pub fn control(&self) -> InvokeControl {
        self.call.control()
    }

    control_methods!(call.control);
}

impl<T> Stream for InvokeStream<T> {
    type Item = Event;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Event>> {
        if let Some(event) = self.call.events.next(None) {
            return Poll::Ready(Some(event));
        }
        if self.outcome.is_none()
            && let Poll::Ready(outcome) = self.call.poll_unclaimed(cx)
        {
            self.outcome = Some(outcome);
        }
        // A child on another task can add an event without waking the call.
        match self.call.events.next(Some(cx.waker()).filter(|_| self.outcome.is_none())) {
            None if self.outcome.is_none() => Poll::Pending,
            event => {
                self.is_exhausted = event.is_none();
                Poll::Ready(event)
            }
        }
    }
}

impl<T> FusedStream for InvokeStream<T> {
    fn is_terminated(&self) -> bool {
        self.is_exhausted
    }
}

impl<T> fmt::Debug for InvokeStream<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("InvokeStream").field(&self.call.control).finish()
    }
}
