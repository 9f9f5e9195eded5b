//! One call, from its first poll to its one exit.
//!
//! What a call has done is in its log, and what it does next follows from that: see
//! [`log`](crate::log). This module is the driver, which does the I/O.
//!
//! | File | Does |
//! |---|---|
//! | `start` | reads the log, and begins a new call or resumes the last one |
//! | `turns` | the loop: asks the state what is next, does it, and records what happened |
//! | `request`, `dispatch` | one request to the model; one batch of tools |
//! | `by_turn` | stops the loop after one turn, for a workflow engine |
//! | `exit` | closes the log, however the loop ended |
//! | `journal`, `session` | the log in memory; its way to the store |
//!
//! The loop can be dropped at any await, so all that it has finished is in a [`Run`] that outlives
//! it. This file races the loop against the token and the deadline, and then takes the exit.

mod agent;
mod answers;
mod by_turn;
mod dispatch;
mod exit;
mod inbox;
mod journal;
mod outcome;
mod output;
mod overrides;
mod prepare;
mod registry;
mod render;
mod request;
mod run;
mod session;
mod shared;
mod start;
mod turns;

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};

use tracing::Span;

pub(crate) use agent::ActiveAgent;
pub use by_turn::Turn;
pub(crate) use outcome::claim;
pub use outcome::{InvokeError, InvokeOutput};
pub(crate) use output::OutputMode;
pub(crate) use overrides::Overrides;
pub(crate) use registry::{Admission, Registration, Registry};
pub(crate) use run::{CallOptions, Input, Run};
pub(crate) use shared::{Catalog, Shared};

use self::run::check;
use crate::BoxFuture;
use crate::context::InvokeContext;
use crate::context::time::sleep_on;
use crate::error::{Failure, InvokeErrorKind};
use crate::event::EventKind;
use crate::oneshot::Sender;
use crate::token::{CancellationToken, Cancelled, InvokeStatus};
use crate::trace;
use crate::unwind::catch;

pub(crate) type Outcome = Result<InvokeOutput, InvokeError>;

/// It lives in a box, since it is moved several times on its way into its future. That also keeps the
/// future under 1 kB, above which glibc's allocator is several times slower.
pub(crate) struct Call {
    pub(crate) run: Run,
    /// `None` if the call was refused at entry, and once it has ended.
    pub(crate) agent: Option<ActiveAgent>,
    pub(crate) failure: Option<Failure>,
    pub(crate) token: CancellationToken,
    pub(crate) registration: Option<Registration>,
    /// The caller's span until the first poll, and then the call's own.
    pub(crate) span: Span,
    /// Where the result goes, for a call that runs as a task.
    pub(crate) handle: Option<Sender<Outcome>>,
    ended: bool,
}

impl Call {
    /// A call that has not been admitted yet.
    #[inline]
    pub(crate) fn new(run: Run, token: CancellationToken) -> Self {
        let (agent, failure, registration, handle) = (None, None, None, None);
        Self { run, agent, failure, token, registration, span: Span::none(), handle, ended: false }
    }

    pub(crate) async fn run(&mut self) -> Outcome {
        if let Some(agent) = &mut self.agent {
            let context = self.run.context().clone();
            self.span = {
                // `invoke(..).instrument(span)` enters its span only now. A task's poller is no parent.
                let polling =
                    if self.handle.is_none() { trace::current_span() } else { Span::none() };
                let parent = if polling.is_none() { &self.span } else { &polling };
                trace::call_span(parent, agent.id(), agent.model(), &context)
            };

            let mut work = pin!(Some(turns::run(agent, &mut self.run)));
            let mut race = Race { token: &self.token, fired: None, timer: None };
            let result =
                poll_fn(|cx| self.span.in_scope(|| race.poll(&context, work.as_mut(), cx))).await;
            drop(race);
            self.failure = settle(&self.token, result);
            // After the token has fired, so that destructors can see that it has.
            drop(catch(|| work.set(None)));
        }
        exit::close_log(self.agent.as_mut(), &mut self.run);
        if let Some(session) = &mut self.run.journal.ledger.session {
            let closed = Box::pin(session.close(&self.run.reporter)).await;
            if closed.is_err() || !session.is_saved() {
                self.registration.iter().for_each(Registration::note_unsaved);
            }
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
        // The call's own listener hears nothing from inside a drop. A parent's must hear the end.
        self.run.reporter.close_own_listener();
        exit::close_log(self.agent.as_mut(), &mut self.run);
        let outcome = self.exit();
        if let Some(handle) = self.handle.take() {
            handle.send(outcome);
        }
    }

    fn exit(&mut self) -> Outcome {
        self.ended = true;
        self.run.context().queues().close();
        let report = exit::report(self.agent.as_ref(), &mut self.run);
        drop(catch(|| self.agent = None));
        let outcome = report.into_outcome(self.failure.take());

        let error = outcome.as_ref().err();
        if !self.span.is_disabled() {
            trace::record_metrics(&self.span, &self.run.context().metrics());
            // A call that waits for an answer or for its next turn has done nothing wrong.
            let waits = [InvokeErrorKind::Suspended, InvokeErrorKind::Yielded];
            let fault = error.filter(|error| !waits.contains(&error.kind()));
            fault.inspect(|error| trace::record_error(&self.span, &error.kind().label()));
        }
        self.span = Span::none();
        self.run.reporter.close(|| EventKind::End {
            status: self.token.status(),
            text: outcome.as_ref().map_or_else(InvokeError::text, InvokeOutput::text).to_owned(),
            error: error.map(InvokeError::to_string),
            pending: error.map_or(Vec::new(), |error| error.pending().to_vec()),
        });
        self.registration = None;
        outcome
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
pub(crate) fn settle(token: &CancellationToken, result: Result<(), Failure>) -> Option<Failure> {
    let (status, reason) = match &result {
        Ok(()) => (InvokeStatus::Completed, "the call has ended"),
        Err(failure) if failure.kind == InvokeErrorKind::Suspended => {
            (InvokeStatus::Suspended, "the call is suspended")
        }
        Err(failure) if failure.kind == InvokeErrorKind::Yielded => {
            (InvokeStatus::Yielded, "the turn is over")
        }
        Err(_) => (InvokeStatus::Failed, "the call has failed"),
    };
    match token.settle(status, reason.into()) {
        InvokeStatus::Completed => None,
        InvokeStatus::Cancelled => {
            let reason = token.reason().unwrap_or_default();
            Some(
                InvokeErrorKind::Cancelled
                    .because(format_args!("the call was cancelled: {reason}")),
            )
        }
        _ => result.err(),
    }
}

/// What can end the loop from outside. Neither is waited on until the loop is pending.
struct Race<'a> {
    token: &'a CancellationToken,
    fired: Option<Cancelled>,
    timer: Option<BoxFuture<'static, ()>>,
}

impl Race<'_> {
    fn poll(
        &mut self,
        context: &InvokeContext,
        work: Pin<&mut Option<impl Future<Output = Result<(), Failure>>>>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), Failure>> {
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
            timer.as_mut().poll(cx).map(|()| Err(run::timed_out()))
        });
        poll.unwrap_or_else(|panic| {
            let message = format_args!("the call panicked: {panic}");
            Poll::Ready(Err(InvokeErrorKind::Panicked.because(message)))
        })
    }
}
