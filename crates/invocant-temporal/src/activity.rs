//! The activities: one turn of a call, on this worker's runtime, and a way to stop one.

// The SDK's macro makes public items.
#![allow(unreachable_pub)]

use std::error::Error;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use invocant_core::engine::{Turn, TurnOutcome};
use invocant_core::store::{StoreError, StoreErrorKind};
use invocant_core::{
    BoxFuture, CallId, CancellationToken, Event, EventKind, Invocation, InvokeError,
    InvokeErrorKind, InvokeOutput, InvokeStatus, ModelError, Runtime,
};
use serde_json::{Value, json};
use temporalio_macros::activities;
use temporalio_sdk::ApplicationFailure;
use temporalio_sdk::activities::{ActivityContext, ActivityError};
use tracing::Instrument;

use crate::call::{Call, Message};
use crate::error::BoxError;
use crate::outcome::Outcome;
use crate::trace;
use crate::wire::{Interrupt, Then, TurnInput, TurnOutput, WORKER};

/// The owner of a call, in its log and in the error for whoever else tries to go on with it.
const ENGINE: &str = "Temporal";
/// The longest that a provider can put off the next attempt.
const LONGEST_RETRY_AFTER: Duration = Duration::from_hours(1);

pub(crate) type Build =
    Box<dyn Fn(Call, Invocation) -> BoxFuture<'static, Result<Invocation, BoxError>> + Send + Sync>;
pub(crate) type Sink = Box<dyn Fn(&Call, &Event) + Send + Sync>;

pub(crate) struct Turns {
    pub(crate) runtime: Runtime,
    pub(crate) build: Option<Build>,
    pub(crate) sink: Option<Sink>,
}

#[activities]
impl Turns {
    #[activity(name = "invocant.turn.v1")]
    pub(crate) async fn turn(
        self: Arc<Self>,
        context: ActivityContext,
        input: TurnInput,
    ) -> Result<TurnOutput, ActivityError> {
        let (info, parent) = (context.info(), input.call.traceparent.as_deref());
        let span = trace::turn_span(info.workflow_id.as_deref(), info.attempt, parent);
        let traceparent = trace::traceparent(&span).filter(|_| parent.is_none());

        // The SDK sends the first heartbeat at once, and then one in four fifths of the timeout.
        // A short turn therefore has none.
        let heartbeat = input.call.silence() / 4;
        let cancellation = CancellationToken::new();
        let mut work = pin!(self.run(&input, info.attempt, &cancellation).instrument(span));
        loop {
            tokio::select! {
                output = &mut work => return Ok(TurnOutput { traceparent, ..output? }),
                // The call goes on being polled, so that it saves its work and frees its session.
                () = context.cancelled(), if !cancellation.is_cancelled() => cancellation.cancel(),
                () = tokio::time::sleep(heartbeat) => context.record_heartbeat(()).await?,
            }
        }
    }

    /// Stops a turn that runs on any worker, through its session's inbox.
    #[activity(name = "invocant.interrupt.v1")]
    pub(crate) async fn interrupt(
        self: Arc<Self>,
        _context: ActivityContext,
        call: Interrupt,
    ) -> Result<(), ActivityError> {
        if let Err(error) = self.runtime.session(call.session).for_call(call.key).cancel().await {
            tracing::warn!(kind = ?error.kind(), "a turn will hear of its cancel at its next heartbeat");
        }
        Ok(())
    }
}

impl Turns {
    async fn run(
        &self,
        input: &TurnInput,
        attempt: u32,
        cancellation: &CancellationToken,
    ) -> Result<TurnOutput, ActivityError> {
        let built = tokio::select! {
            built = self.invocation(input) => built,
            () = cancellation.cancelled() => return Err(ActivityError::cancelled()),
        };
        let invocation = match built {
            Ok(invocation) => invocation,
            Err(error) => {
                let why = format!("the worker could not build the invocation: {error}");
                if !is_final(&*error) {
                    return Err(try_again(WORKER, why, None));
                }
                self.announce_end(input, None);
                return Ok(TurnOutput::new(Then::End(Outcome::failed(WORKER, why).into())));
            }
        };

        let mut stream = self.runtime.invoke_turn(invocation, turn_of(input)).stream();
        let control = stream.control();
        if attempt > 1 && input.stop.is_none() {
            self.announce(input, Some(control.call_id()), json!({"type": "discard", "text": ""}));
        }
        let mut forward = pin!(async {
            while let Some(event) = stream.next().await {
                if !is_end_of_turn_only(&event) {
                    self.send(input, &event);
                }
            }
            stream.output().await
        });
        let result = tokio::select! {
            result = &mut forward => result,
            () = cancellation.cancelled() => {
                control.cancel();
                forward.await
            }
        };

        if let Err(error) = &result {
            if error.kind() == InvokeErrorKind::Cancelled && cancellation.is_cancelled() {
                // Temporal retries a cancelled activity, unless the workflow itself asked to cancel
                // it.
                return Err(ActivityError::cancelled());
            }
            if self.may_pass(error, input) {
                let wait = error.model_error().and_then(ModelError::retry_after);
                return Err(try_again(&kind_name(error), error.to_string(), wait));
            }
        }
        self.announce_end(input, Some(control.call_id()));
        Ok(result.map_or_else(|error| failed(&error, input), |output| finished(&output)))
    }

    async fn invocation(&self, input: &TurnInput) -> Result<Invocation, BoxError> {
        let TurnInput { call, answer, .. } = input;
        let mut invocation =
            Invocation::new(call.agent(), call.message.0.clone()).session_id(call.session());
        if let Some(build) = &self.build {
            invocation = build(call.clone(), invocation).await?;
        }
        if let Some(answer) = answer {
            invocation = invocation.answer(&answer.id, answer.answer.clone());
        }
        Ok(invocation)
    }

    /// Whether a later attempt, or another worker, might do better.
    fn may_pass(&self, error: &InvokeError, input: &TurnInput) -> bool {
        match error.kind() {
            InvokeErrorKind::Model => error.model_error().is_some_and(ModelError::is_retryable),
            InvokeErrorKind::Store => {
                let store = error.source().and_then(|source| source.downcast_ref::<StoreError>());
                matches!(
                    store.map(StoreError::kind),
                    Some(
                        StoreErrorKind::Unavailable
                            | StoreErrorKind::Conflict
                            | StoreErrorKind::Incompatible
                    )
                )
            }
            InvokeErrorKind::ShuttingDown | InvokeErrorKind::NoExecutor => true,
            InvokeErrorKind::Cancelled => input.stop.is_none() && self.runtime.is_shutting_down(),
            // Another worker has run this call. During a deploy, this one may only lack an agent,
            // a skill or a hook that the other has.
            InvokeErrorKind::UnknownAgent
            | InvokeErrorKind::UnknownSkill
            | InvokeErrorKind::InvalidInput => input.progress.steered.is_some(),
            _ => false,
        }
    }

    /// Sends the sink the `end` event of a call that did not complete. A failed turn cannot do so,
    /// because only the workflow knows whether that turn will be retried.
    fn announce_end(&self, input: &TurnInput, id: Option<CallId>) {
        if let Some(outcome) = &input.stop {
            let (status, error) = (outcome.status(), outcome.error());
            self.announce(
                input,
                id,
                json!({"type": "end", "status": status, "text": "", "error": error}),
            );
        }
    }

    /// Sends an event that the loop did not make, by way of its serde form.
    fn announce(&self, input: &TurnInput, id: Option<CallId>, mut event: Value) {
        event["call_id"] = id.map_or(json!("0"), |id| json!(id));
        if let Ok(event) = serde_json::from_value(event) {
            self.send(input, &event);
        }
    }

    fn send(&self, input: &TurnInput, event: &Event) {
        // A sink only watches, so its panic is no reason to lose the turn.
        if let Some(sink) = &self.sink
            && catch_unwind(AssertUnwindSafe(|| sink(&input.call, event))).is_err()
        {
            tracing::warn!("an event sink panicked; the call goes on");
        }
    }
}

fn turn_of(TurnInput { call, progress, stop, .. }: &TurnInput) -> Turn {
    let steering = progress.steering.iter().map(|message| message.0.clone());
    let mut turn = Turn::new(ENGINE, &progress.key).after(progress.steered).steering(steering);
    if let Some(schema) = &call.output_schema {
        turn = turn.output_schema(schema.clone());
    }
    if stop.is_some() { turn.stop() } else { turn }
}

fn is_end_of_turn_only(event: &Event) -> bool {
    let EventKind::End { status, .. } = event.kind() else { return false };
    event.parent_id().is_none()
        && !matches!(status, InvokeStatus::Completed | InvokeStatus::Suspended)
}

/// Whether an error of the application's says that trying again is of no use.
fn is_final(error: &(dyn Error + 'static)) -> bool {
    error.is::<serde_json::Error>()
        || error.downcast_ref().is_some_and(ApplicationFailure::is_non_retryable)
}

fn try_again(kind: &str, why: String, wait: Option<Duration>) -> ActivityError {
    let wait = wait.map(|wait| wait.clamp(Duration::from_secs(1), LONGEST_RETRY_AFTER));
    let failure = ApplicationFailure::builder(why).type_name(kind.to_owned());
    ActivityError::application(failure.maybe_next_retry_delay(wait).build())
}

fn kind_name(error: &InvokeError) -> String {
    format!("{:?}", error.kind())
}

fn finished(output: &InvokeOutput<TurnOutcome>) -> TurnOutput {
    let then = match output.value() {
        TurnOutcome::Completed => Then::End(Outcome::completed(output).into()),
        TurnOutcome::Waits { .. } => Then::Wait,
        _ => Then::GoOn,
    };
    TurnOutput {
        steered: output.steering_taken(),
        // A call that goes on has requests too, if the turn only saved the answer to one of several.
        pending: output.conversation().pending(),
        left_over: output.undelivered().iter().cloned().map(Message).collect(),
        ..TurnOutput::new(then)
    }
}

fn failed(error: &InvokeError, input: &TurnInput) -> TurnOutput {
    let then = match error.kind() {
        InvokeErrorKind::InvalidAnswer => Then::Refuse(error.to_string()),
        InvokeErrorKind::Refused if has_left_unanswered(error, input) => {
            Then::Refuse(error.to_string())
        }
        InvokeErrorKind::Cancelled => Then::end(Outcome::cancelled(error), error.total_metrics()),
        _ => Then::end(Outcome::failed(&kind_name(error), error), error.total_metrics()),
    };
    TurnOutput {
        steered: error.steering_taken(),
        pending: error.pending().to_vec(),
        left_over: error.undelivered().iter().cloned().map(Message).collect(),
        ..TurnOutput::new(then)
    }
}

/// Whether the turn brought an answer, and its request still waits. If not, what was refused is the
/// call's message or the model's reply, and that ends the call.
fn has_left_unanswered(error: &InvokeError, input: &TurnInput) -> bool {
    let waits = |id: &str| error.pending().iter().any(|request| request.id() == id);
    input.answer.as_ref().is_some_and(|given| waits(&given.id))
}
