//! One call, from its first poll to its one exit.
//!
//! `turns` is the loop. It can be dropped at any await, so it keeps all finished work in a
//! `Record` that outlives it. This file races it against the token and the deadline, and then
//! makes the result from the record.

mod dispatch;
mod goal;
mod host;
mod outcome;
mod record;
mod registry;
mod session;
mod stage;
mod turns;

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};

use tracing::Span;

pub(crate) use goal::Goal;
pub(crate) use host::{Catalog, Host};
pub(crate) use outcome::claim;
pub use outcome::{InvokeError, InvokeOutput};
pub(crate) use record::Record;
pub(crate) use registry::{Admission, Registry, Ticket};
pub(crate) use stage::{Brief, Stage};

use crate::BoxFuture;
use crate::context::InvokeContext;
use crate::context::time::sleep_on;
use crate::error::{Failure, InvokeErrorKind};
use crate::event::EventKind;
use crate::oneshot::Sender;
use crate::token::{CancellationToken, Cancelled, InvokeStatus};
use crate::trace;
use crate::unwind::catch;

pub(crate) type Step<T = ()> = Result<T, Box<Failure>>;
pub(crate) type Outcome = Result<InvokeOutput, InvokeError>;

pub(crate) struct Call {
    pub(crate) record: Record,
    /// `None` if the call was refused at entry, and once it has ended.
    pub(crate) stage: Option<Stage>,
    pub(crate) failure: Option<Box<Failure>>,
    pub(crate) token: CancellationToken,
    pub(crate) ticket: Option<Ticket>,
    /// The caller's span until the first poll, and then the call's own.
    pub(crate) span: Span,
    /// Where the result goes, for a call that runs as a task.
    pub(crate) handle: Option<Sender<Outcome>>,
    pub(crate) ended: bool,
}

impl Call {
    pub(crate) async fn run(&mut self) -> Outcome {
        if let Some(stage) = &mut self.stage {
            // `invoke(..).instrument(span)` enters its span only now. A task's poller is no parent.
            let polling = if self.handle.is_none() { trace::current_span() } else { Span::none() };
            let parent = if polling.is_none() { &self.span } else { &polling };
            self.span = trace::call_span(
                parent,
                stage.agent.id(),
                &*stage.agent.0.model,
                self.record.context(),
            );
            drop(polling);

            let context = self.record.context().clone();
            let mut work = pin!(Some(turns::run(stage, &mut self.record)));
            let mut race = Race { token: &self.token, fired: None, timer: None };
            let result =
                poll_fn(|cx| self.span.in_scope(|| race.poll(&context, work.as_mut(), cx))).await;
            drop(race);
            self.failure = settle(&self.token, result);
            // After the token has fired, so that destructors can see that it has.
            drop(catch(|| work.set(None)));
        }
        self.record.answer_open_calls();
        if self.record.session.is_some() {
            let closed = Box::pin(self.record.close_session()).await;
            if let (Err(error), Some(failure)) = (closed, &mut self.failure) {
                failure.message += &format!("; also, {}", error.message);
            }
        }
        self.exit()
    }

    /// Ends a call that was refused at entry or dropped, and gives its handle the result.
    fn abandon(&mut self) {
        if self.failure.is_none() {
            // A dropped future has cancelled its call by now, and that wins.
            let stopped =
                InvokeErrorKind::NoExecutor.because("the executor stopped before the call ended");
            self.failure = settle(&self.token, Err(stopped));
        }
        // Nothing may follow the drop, and no callback may run inside it.
        self.record.reporter.close(None::<fn() -> EventKind>);
        self.record.answer_open_calls();
        match self.handle.take() {
            Some(handle) => handle.send(self.exit()),
            None => self.release(),
        }
    }

    fn exit(&mut self) -> Outcome {
        let answer =
            self.stage.as_mut().map(|stage| (stage.agent.0.id.clone(), stage.goal.take_value()));
        self.release();
        let outcome = outcome::make(&mut self.record, answer, self.failure.take());
        let error = outcome.as_ref().err();
        if !self.span.is_disabled() {
            let metrics = self.record.context().metrics();
            trace::record_tokens(&self.span, metrics.input_tokens(), metrics.output_tokens());
            error.inspect(|error| trace::record_error(&self.span, &error.kind().label()));
        }
        self.span = Span::none();
        self.record.reporter.close(Some(|| EventKind::End {
            status: self.token.status(),
            text: outcome.as_ref().map_or_else(InvokeError::text, InvokeOutput::text).to_owned(),
            error: error.map(InvokeError::to_string),
        }));
        self.ticket = None;
        outcome
    }

    #[inline]
    fn release(&mut self) {
        self.ended = true;
        self.record.context().steering().close();
        if let Some(session) = self.record.session.take() {
            drop(session);
        }
        drop(catch(|| self.stage = None));
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        if !self.ended {
            self.abandon();
        }
    }
}

/// Decides how the call ended: as `result` says, unless that has been decided.
#[inline]
pub(crate) fn settle(token: &CancellationToken, result: Step) -> Option<Box<Failure>> {
    let (status, reason) = match &result {
        Ok(()) => (InvokeStatus::Completed, "the call has ended".into()),
        Err(_) => (InvokeStatus::Failed, "the call has failed".into()),
    };
    match token.settle(status, reason) {
        InvokeStatus::Completed => None,
        InvokeStatus::Cancelled => Some(cancelled(token)),
        _ => result.err(),
    }
}

#[cold]
fn cancelled(token: &CancellationToken) -> Box<Failure> {
    let reason = token.reason().unwrap_or_default();
    InvokeErrorKind::Cancelled.because(format_args!("the call was cancelled: {reason}"))
}

/// Fails if the call should go no further.
#[inline]
pub(crate) fn check(context: &InvokeContext) -> Step {
    if context.is_cancelled() {
        return Err(InvokeErrorKind::Cancelled.because(""));
    }
    match context.deadline() {
        Some(deadline) if deadline.remaining().is_zero() => Err(timed_out()),
        _ => Ok(()),
    }
}

fn timed_out() -> Box<Failure> {
    InvokeErrorKind::Timeout.because("the call timed out: give it a longer timeout")
}

/// What can end the loop from outside. Neither is waited on until the loop is pending.
struct Race<'a> {
    token: &'a CancellationToken,
    fired: Option<Cancelled>,
    timer: Option<BoxFuture<'static, ()>>,
}

impl Race<'_> {
    #[inline]
    fn poll(
        &mut self,
        context: &InvokeContext,
        work: Pin<&mut Option<impl Future<Output = Step>>>,
        cx: &mut Context<'_>,
    ) -> Poll<Step> {
        let poll = catch(|| {
            check(context)?;
            if let Some(Poll::Ready(result)) = work.as_pin_mut().map(|work| work.poll(cx)) {
                return Poll::Ready(result);
            }
            let fired = self.fired.get_or_insert_with(|| Cancelled::new(self.token));
            if Pin::new(fired).poll(cx).is_ready() {
                return Poll::Ready(check(context));
            }
            let Some(deadline) = context.deadline() else { return Poll::Pending };
            let timer = self
                .timer
                .get_or_insert_with(|| sleep_on(context.executor(), deadline.remaining()));
            timer.as_mut().poll(cx).map(|()| Err(timed_out()))
        });
        poll.unwrap_or_else(|panic| {
            Poll::Ready(Err(
                InvokeErrorKind::Panicked.because(format_args!("the call panicked: {panic}"))
            ))
        })
    }
}
