//! One call, from its first poll to its one exit.
//!
//! What a call has done is in its log, and what it does next follows from that: see
//! [`log`](crate::log). This module is the driver, which does the I/O.
//!
//! | File | Does |
//! |---|---|
//! | `load`, `obey` | reads the log; has the invocation's command decided, and adds its entries |
//! | `steps` | the loop: asks the state what is next, does it, and records what happened |
//! | `request`, `dispatch` | one request to the model; one batch of tools |
//! | `upkeep`, `background` | what goes on meanwhile: children, and answers that come while it runs |
//! | `post`, `remote` | puts items into a session's inbox; takes them out, and serves watchers |
//! | `pause` | waits, yields or suspends when nothing runs |
//! | `exit` | closes the log, however the loop ended |
//! | `journal`, `session`, `uplink` | the log in memory; its way to the store, or to a parent's log |
//!
//! The loop can be dropped at any await, so all that it has finished is in a [`Run`] that outlives
//! it. This file races the loop against the token and the deadline, and then takes the exit.

mod agent;
mod answer_checks;
mod background;
mod child_tools;
mod desk;
mod dispatch;
mod exit;
mod files;
mod inbox;
mod journal;
mod load;
mod obey;
mod outcome;
mod output;
mod overrides;
mod pause;
mod post;
mod prepare;
mod pulses;
mod reading;
mod registry;
mod remote;
mod render;
mod rendered;
mod repeats;
mod request;
mod run;
mod session;
mod shared;
mod steps;
mod tool_output;
mod turn;
mod upkeep;
mod uplink;

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::task::{Context, Poll};

use asyncband::oneshot::{self, Receiver, Sender};
use invocant_context::time::within;
use invocant_context::unwind::catch;
use invocant_context::{BoxFuture, InvokeContext, InvokeStatus, OpenCall};
use tracing::Span;

pub(crate) use agent::ActiveAgent;
pub(crate) use desk::Progress;
pub(crate) use outcome::claim;
pub use outcome::{InvokeError, InvokeOutput};
pub(crate) use output::OutputMode;
pub(crate) use overrides::Overrides;
pub(crate) use post::{Address, Snapshot, posted_entries};
pub(crate) use pulses::Pulses;
pub(crate) use registry::{Admission, Registration, RunningCall};
pub(crate) use run::{CallOptions, Input, Run};
pub(crate) use shared::{Catalog, Defaults, FindExtension, Shared};
pub use turn::{Turn, TurnOutcome};

use self::run::check;
use crate::accounts::Tab;
use crate::call_state::CallState;
use crate::error::{Failure, InvokeErrorKind, StoreError, StoreErrorKind};
use crate::event::EventKind;
use crate::telemetry::Timing;
use crate::trace;

pub(crate) type Outcome = Result<InvokeOutput, InvokeError>;

pub(crate) struct Call {
    pub(crate) run: Run,
    /// `None` if the call was refused at entry, and once it has ended.
    agent: Option<ActiveAgent>,
    failure: Option<Failure>,
    registration: Option<Registration>,
    /// The caller's span until the first poll, and then the call's own.
    span: Span,
    timing: Timing,
    /// Where the result goes. It is `None` once the call has taken its exit.
    outcome: Option<Sender<Outcome>>,
}

/// How a call's owner learns of its end.
pub(crate) struct Ending {
    pub(crate) outcome: Receiver<Outcome>,
    pub(crate) progress: Arc<Progress>,
}

impl Call {
    /// A call to `agent`, or one that has failed already because it has none.
    pub(crate) fn new(
        run: Run,
        agent: Result<ActiveAgent, Failure>,
        registration: Option<Registration>,
    ) -> (Self, Ending) {
        let (agent, failure, span) = match agent {
            Ok(agent) => (Some(agent), None, Span::current()),
            Err(refusal) => (None, settle(&run.open, Err(refusal)), Span::none()),
        };
        let registration = registration.filter(|_| agent.is_some());
        let (sender, outcome) = oneshot::channel();
        let ending = Ending { outcome, progress: run.upkeep.progress.clone() };
        let call = Self {
            run,
            agent,
            failure,
            registration,
            span,
            timing: Timing::default(),
            outcome: Some(sender),
        };
        (call, ending)
    }

    pub(crate) async fn run(&mut self) {
        if let Some(agent) = &mut self.agent {
            let context = self.run.context().clone();
            self.span = {
                // `invoke(..).instrument(span)` enters its span only now. A task's poller is no parent.
                let is_task =
                    CallState::of(&context).is_some_and(|call| call.is_task.load(Relaxed));
                let polling = if is_task { Span::none() } else { Span::current() };
                let parent = if polling.is_none() { &self.span } else { &polling };
                trace::call_span(parent, agent.id(), agent.model(), &context)
            };

            self.timing = Timing::of_call(&context, agent.id(), agent.model().name());

            let open = self.run.open.clone();
            let mut work = pin!(Some(steps::run(agent, &mut self.run)));
            let mut race =
                Race { cancelled: || open.token().cancelled(), fired: None, timer: None };
            let result =
                poll_fn(|cx| self.span.in_scope(|| race.poll(&context, work.as_mut(), cx))).await;
            drop(race);
            self.failure = settle(&open, result);
            // After the token has fired, so that destructors can see that it has.
            drop(catch(|| work.set(None)));
        }
        let is_gone = self.run.upkeep.remote.as_ref().is_some_and(|remote| remote.is_gone());
        if is_gone && self.run.open.token().status() == InvokeStatus::Failed {
            let gone = StoreError::new(
                StoreErrorKind::Conflict,
                "the session was deleted while it was held",
            );
            self.failure = Some(gone.into());
        }
        self.close_log();
        self.run.upkeep.remote = None;
        exit::return_followups(&mut self.run);
        if self.run.open.token().status() == InvokeStatus::HandedOver
            && exit::leaves_input_behind(&self.run)
        {
            self.registration.iter().for_each(Registration::note_unsaved);
        }
        if let Some(session) = &mut self.run.journal.session {
            let closed = Box::pin(session.close(&self.run.reporter)).await;
            if closed.is_err() || !session.is_saved() {
                self.registration.iter().for_each(Registration::note_unsaved);
            }
            if let (Err(error), Some(failure)) = (closed, &mut self.failure) {
                failure.message += &format!("; also, {}", error.message);
            }
        }
        let context = self.run.context();
        if let Some(tab) = Tab::of(context) {
            Box::pin(async { within(context.sleep(session::CLOSE_LIMIT), tab.settled()).await })
                .await;
        }
        self.exit();
    }

    /// Ends a call that was dropped.
    fn abandon(&mut self) {
        // A failure that is not saved yet must not be undone by a recovery either.
        let has_failed =
            self.failure.is_some() && self.run.open.token().status() == InvokeStatus::Failed;
        if self.failure.is_none() {
            // A dropped future has cancelled its call by now, and that wins.
            let why = match self.run.context().executor() {
                Some(_) => "the executor stopped before the call ended",
                None => {
                    "a call that runs as a task, as from invoke_async, needs an executor: add one with \
                     Runtime::builder().executor(..), such as TokioExecutor::current() or \
                     SmolExecutor::global(), or use invoke"
                }
            };
            self.failure = settle(&self.run.open, Err(InvokeErrorKind::NoExecutor.because(why)));
        }
        // The call's own listener hears nothing from inside a drop. A parent's must hear the end.
        self.run.reporter.close_own_listener();
        self.close_log();
        self.run.upkeep.remote = None;
        let is_cancelled = self.run.open.token().status() == InvokeStatus::Cancelled;
        let is_meant =
            self.run.is_admitted && (is_cancelled || has_failed) && !self.run.input.is_unattended;
        match &self.run.journal.session {
            Some(session) if is_meant => session.note_dropped(),
            // What is recorded now is never saved, so the follow-ups still wait in the store.
            Some(_) => {}
            None => exit::return_followups(&mut self.run),
        }
        self.exit();
    }

    fn close_log(&mut self) {
        let error = self.error_kind();
        exit::close_log(self.agent.as_mut(), &mut self.run, error);
    }

    fn error_kind(&self) -> Option<InvokeErrorKind> {
        self.failure.as_ref().map(|failure| failure.kind)
    }

    fn exit(&mut self) {
        let Some(sender) = self.outcome.take() else { return };
        let error = self.error_kind();
        // To wait is one of the outcomes of an engine's turn.
        let is_outcome = self.run.turn().is_some() && error == Some(InvokeErrorKind::Suspended);
        let failure = self.failure.take().filter(|_| !is_outcome);
        let failure = failure.map(|failure| (failure, exit::origin(&self.run)));
        let report = exit::report(self.agent.as_ref(), &mut self.run, error);
        drop(catch(|| self.agent = None));
        let pending = report.pending.clone();
        let outcome = report.into_outcome(failure);

        let error = outcome.as_ref().err();
        // A call that waits for an answer has done nothing wrong.
        let fault = error.map(InvokeError::kind).filter(|kind| *kind != InvokeErrorKind::Suspended);
        self.timing.finish(self.run.context(), || fault.map(|kind| kind.label()));
        if !self.span.is_disabled() {
            trace::record_metrics(&self.span, &self.run.context().metrics());
            fault.inspect(|kind| trace::record_error(&self.span, &kind.label()));
        }
        self.span = Span::none();
        self.run.reporter.close(|| EventKind::End {
            status: self.run.open.token().status(),
            text: outcome.as_ref().map_or_else(InvokeError::text, InvokeOutput::text).to_owned(),
            error: error.map(InvokeError::to_string),
            pending,
        });
        self.registration = None;
        CallState::of(self.run.context()).inspect(|call| call.mail.close());
        self.run.upkeep.progress.desk.clear();
        self.run.upkeep.progress.has_exited.store(true, Release);
        // If nobody waits for it, a structured call's value is dropped here.
        drop(catch(|| drop(sender.send(outcome))));
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        if self.outcome.is_some() {
            self.abandon();
        }
    }
}

/// Decides how the call ended: as `result` says, unless that has been decided.
fn settle(call: &OpenCall, result: Result<InvokeStatus, Failure>) -> Option<Failure> {
    let (status, reason) = match result.as_ref().map_err(|failure| failure.kind) {
        Ok(InvokeStatus::Yielded) => (InvokeStatus::Yielded, "the turn is over"),
        Ok(_) => (InvokeStatus::Completed, "the call has ended"),
        Err(InvokeErrorKind::Suspended) => (InvokeStatus::Suspended, "the call is suspended"),
        Err(InvokeErrorKind::Cancelled) => (InvokeStatus::Cancelled, "it had been stopped before"),
        Err(_) => (InvokeStatus::Failed, "the call has failed"),
    };
    match call.end(status, reason) {
        InvokeStatus::Cancelled => {
            let reason = call.token().reason().unwrap_or_default();
            Some(
                InvokeErrorKind::Cancelled
                    .because(format_args!("the call was cancelled: {reason}")),
            )
        }
        // It was dropped only as it freed its session.
        InvokeStatus::Completed | InvokeStatus::Yielded => None,
        InvokeStatus::HandedOver => Some(InvokeErrorKind::ShuttingDown.because(
            "the runtime shut down and has handed the call over: another can go on with it, by \
             Invocation::recover or by the same message id",
        )),
        _ => result.err(),
    }
}

/// What can end the loop from outside: its token and its deadline. Both are awaited only once the loop
/// is pending.
struct Race<C, F> {
    cancelled: C,
    fired: Option<F>,
    timer: Option<BoxFuture<'static, ()>>,
}

impl<C: Fn() -> F, F: Future + Unpin> Race<C, F> {
    fn poll(
        &mut self,
        context: &InvokeContext,
        work: Pin<&mut Option<impl Future<Output = Result<InvokeStatus, Failure>>>>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<InvokeStatus, Failure>> {
        let poll = catch(|| {
            check(context)?;
            if let Some(Poll::Ready(result)) = work.as_pin_mut().map(|work| work.poll(cx)) {
                return Poll::Ready(result);
            }
            if Pin::new(self.fired.get_or_insert_with(&self.cancelled)).poll(cx).is_ready() {
                // The token's status then says how the call has ended.
                return Poll::Ready(Err(InvokeErrorKind::Cancelled.because("")));
            }
            let Some(deadline) = context.deadline() else { return Poll::Pending };
            let timer = self.timer.get_or_insert_with(|| context.sleep(deadline.remaining()));
            timer.as_mut().poll(cx).map(|()| Err(run::timed_out()))
        });
        poll.unwrap_or_else(|panic| {
            let message = format_args!("the call panicked: {panic}");
            Poll::Ready(Err(InvokeErrorKind::Panicked.because(message)))
        })
    }
}
