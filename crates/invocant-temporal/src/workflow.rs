//! The one workflow. Running calls replay this code, so a change to the commands that it gives
//! needs a new workflow name, or `patched`. The recorded histories in `tests/fixtures` check that.

// The SDK's macros make public items with neither docs nor `Debug`.
#![allow(missing_docs, missing_debug_implementations, unreachable_pub)]

use std::future::pending;
use std::pin::pin;
use std::time::{Duration, SystemTime};

use futures::future::{Either, join, select};
use invocant_core::{InvokeStatus, Pending};
use temporalio_common::RetryPolicy;
use temporalio_macros::{workflow, workflow_methods};
use temporalio_sdk::{
    ActivityCancellationType, ActivityExecutionError, ActivityOptions, ApplicationFailure,
    CancellableFuture, ContinueAsNewOptions, SyncWorkflowContext, WaitConditionOptions,
    WorkflowCancellationToken, WorkflowContext, WorkflowContextView, WorkflowResult,
    WorkflowTermination,
};

use crate::activity::Turns;
use crate::call::{Call, Message};
use crate::error::BoxError;
use crate::outcome::Outcome;
use crate::state::{Given, State};
use crate::wire::{AnswerTo, Input, Interrupt, Then, TurnInput, TurnOutput, WORKER};

/// About 250 turns. A worker that takes a call over replays its run, so runs are kept short.
/// Running calls replay this decision too, and no fixture is long enough to notice a change.
const MAX_EVENTS: u32 = 1500;
/// Temporal wants a limit. A dead worker is found by its silence, long before this.
const LONGEST_TURN: Duration = Duration::from_hours(7 * 24);
/// The histories that lack this patch end as completed whatever became of their call.
const FAILS_WITHOUT_AN_ANSWER: &str = "fails-without-an-answer";
/// The histories that lack this patch began their call whatever its size.
const REFUSES_A_LARGE_CALL: &str = "refuses-a-large-call";
/// In the histories that lack this patch, a running turn heard of a cancel only by its heartbeat.
const CANCELS_THROUGH_THE_INBOX: &str = "cancels-through-the-inbox";
/// An interrupt only makes a cancel quicker, so the workflow does not wait long for one.
const LONGEST_INTERRUPT: Duration = Duration::from_secs(10);

type Context = WorkflowContext<CallWorkflow>;

/// The workflow `invocant.call.v1`, which takes a [`Call`] and gives an [`Outcome`].
///
/// A [`Client`](crate::Client) starts it, and a [`Worker`](crate::Worker) registers it. Name
/// `CallWorkflow::run` to start a call as the child of a workflow of your own.
///
/// If the call has no answer, the workflow fails or ends as cancelled, with the outcome as its details.
#[workflow]
pub struct CallWorkflow {
    state: State,
    bad_input: Option<String>,
}

#[workflow_methods]
impl CallWorkflow {
    #[init]
    fn new(_: &WorkflowContextView, input: Input) -> Self {
        let bad_input = input.0.as_ref().err().cloned();
        Self { state: State::new(input.0.unwrap_or_else(|_| Call::new("", "", ""))), bad_input }
    }

    #[run(name = "invocant.call.v1")]
    pub async fn run(context: &mut WorkflowContext<Self>) -> WorkflowResult<Outcome> {
        if let Some(why) = context.state(|this| this.bad_input.clone()) {
            return Err(ApplicationFailure::non_retryable(why).into());
        }
        if context.state(|this| this.state.progress.key.is_empty()) {
            if let Err(why) = context.state(|this| this.state.call.check_size())
                && context.patched(REFUSES_A_LARGE_CALL)
            {
                let mut outcome = Outcome::failed("InvalidInput", why);
                outcome.undelivered = context.state(|this| this.state.undelivered());
                return report(context, outcome);
            }
            let key = context.uuid4();
            context.state_mut(|this| this.state.progress.key = key);
        }
        let outcome = run_turns(context).await?;
        let outcome = finish(context, outcome).await;
        report(context, outcome)
    }

    #[query(name = "pending")]
    pub fn pending(&self, _context: &WorkflowContextView) -> Vec<Pending> {
        self.state.pending()
    }

    #[update_validator(steer)]
    fn check_steer(
        &self,
        _context: &WorkflowContextView,
        message: &Message,
    ) -> Result<(), BoxError> {
        Ok(self.state.check_message(message)?)
    }

    #[update(name = "steer")]
    pub fn steer(&mut self, _context: &mut SyncWorkflowContext<Self>, message: Message) {
        self.state.progress.steering.push(message);
    }

    #[update_validator(follow_up)]
    fn check_follow_up(
        &self,
        _context: &WorkflowContextView,
        message: &Message,
    ) -> Result<(), BoxError> {
        Ok(self.state.check_message(message)?)
    }

    #[update(name = "follow_up")]
    pub fn follow_up(&mut self, _context: &mut SyncWorkflowContext<Self>, message: Message) {
        self.state.progress.follow_ups.push(message);
    }

    #[update_validator(answer)]
    fn check_answer(
        &self,
        _context: &WorkflowContextView,
        answer: &AnswerTo,
    ) -> Result<(), BoxError> {
        Ok(self.state.check_answer(answer)?)
    }

    #[update(name = "answer")]
    pub async fn answer(
        context: &mut WorkflowContext<Self>,
        answer: AnswerTo,
    ) -> Result<(), BoxError> {
        let now = now(context);
        let update = context.state_mut(|this| this.state.add_answer(answer, now))?;
        wait_until(context, |this| this.state.receipts.contains_key(&update)).await;
        Ok(context.state_mut(|this| this.state.receipts.remove(&update)).unwrap_or(Ok(()))?)
    }
}

/// Runs turns until the call ends. The error continues the workflow as new.
async fn run_turns(context: &Context) -> WorkflowResult<Outcome> {
    let cancellation = context.cancellation_token();
    while !cancellation.is_cancelled() {
        let is_long = context.history_length() > MAX_EVENTS || context.continue_as_new_suggested();
        if is_long && context.state(|this| this.state.is_portable()) {
            wait_until(context, |_| context.all_handlers_finished()).await;
            let call = context.state_mut(|this| this.state.hand_over());
            context.continue_as_new(call.into(), ContinueAsNewOptions::default())?;
        }
        if context.state(|this| this.state.is_waiting()) {
            wait_for_answer(context).await;
            continue;
        }
        let input = context.state(|this| this.state.next_turn());
        let given = Given::of(&input);
        let ended = match run_turn_until_cancelled(context, input).await {
            Ok(output) => {
                let now = now(context);
                context.state_mut(|this| this.state.take(&given, output, now))
            }
            Err(_) if cancellation.is_cancelled() => None,
            Err(error) => Some(gave_up(&error)),
        };
        if let Some(outcome) = ended {
            return Ok(outcome);
        }
    }
    Ok(Outcome::cancelled("the call was cancelled: its workflow was"))
}

/// Waits for an answer, the next expiry or a cancellation.
async fn wait_for_answer(context: &Context) {
    let expiry = context.state(|this| this.state.next_expiry());
    let left = expiry.map(|at| at.duration_since(now(context)).unwrap_or_default());
    let timer = left.map(|left| context.timer(left.max(Duration::from_millis(1))));
    let mut timer = pin!(timer);
    let has_expired = {
        let fired = pin!(async {
            match timer.as_mut().as_pin_mut() {
                Some(timer) => timer.await,
                None => pending().await,
            }
        });
        let answered = pin!(context.wait_condition(|this| !this.state.is_waiting()));
        matches!(select(answered, fired).await, Either::Right(_))
    };
    if let Some(at) = expiry.filter(|_| has_expired) {
        context.state_mut(|this| this.state.expire(at));
    } else if let Some(timer) = &*timer {
        timer.cancel();
    }
}

/// Temporal tells a running activity of a cancel only in the reply to a heartbeat, which can take many
/// seconds. The session's inbox reaches the turn at once.
async fn run_turn_until_cancelled(
    context: &Context,
    input: TurnInput,
) -> Result<TurnOutput, ActivityExecutionError> {
    let call =
        Interrupt { session: input.call.session().to_owned(), key: input.progress.key.clone() };
    let cancellation = context.cancellation_token();
    let mut turn = pin!(run_turn(context, input, cancellation.clone()));
    if let Either::Left((output, _)) = select(turn.as_mut(), pin!(cancellation.cancelled())).await {
        return output;
    }
    if !context.patched(CANCELS_THROUGH_THE_INBOX) {
        return turn.await;
    }
    let options = ActivityOptions::with_schedule_to_close_timeout(LONGEST_INTERRUPT)
        .retry_policy(RetryPolicy::builder().maximum_attempts(1).build())
        .cancellation_token(WorkflowCancellationToken::new());
    join(turn, context.execute_activity(Turns::interrupt, call, options.build())).await.0
}

async fn run_turn(
    context: &Context,
    input: TurnInput,
    cancellation: WorkflowCancellationToken,
) -> Result<TurnOutput, ActivityExecutionError> {
    let retries = RetryPolicy::builder()
        .maximum_attempts(input.call.attempts())
        .maximum_interval(Duration::from_secs(60));
    let options = ActivityOptions::with_start_to_close_timeout(LONGEST_TURN)
        .heartbeat_timeout(input.call.silence())
        .retry_policy(retries.build())
        // The turn has to have let go of the session before the last one closes its log.
        .cancellation_type(ActivityCancellationType::WaitCancellationCompleted)
        .cancellation_token(cancellation);
    context.execute_activity(Turns::turn, input, options.build()).await
}

/// Closes the log of a call that did not complete, and returns what never entered it.
async fn finish(context: &Context, mut outcome: Outcome) -> Outcome {
    context.state_mut(|this| this.state.close());
    if outcome.status() != InvokeStatus::Completed {
        let input = TurnInput {
            stop: Some(outcome.clone()),
            ..context.state(|this| this.state.next_turn())
        };
        if let Ok(output) = run_turn(context, input, WorkflowCancellationToken::new()).await {
            if let (Then::End(logged), Some(_)) = (output.then, output.steered) {
                outcome.usage = logged.usage;
            }
            context.state_mut(|this| this.state.advance(output.steered, output.left_over));
        }
    }
    wait_until(context, |_| context.all_handlers_finished()).await;
    outcome.undelivered = context.state(|this| this.state.undelivered());
    outcome
}

/// Ends the workflow as its call ended, so that no parent or client takes a failure for an answer.
fn report(context: &Context, outcome: Outcome) -> WorkflowResult<Outcome> {
    let checked = outcome.clone().requiring_text();
    if checked.status() == InvokeStatus::Completed || !context.patched(FAILS_WITHOUT_AN_ANSWER) {
        return Ok(outcome);
    }
    // A tool can cancel the call too, but a workflow ends as cancelled only if it was asked to.
    if checked.status() == InvokeStatus::Cancelled && context.cancellation_token().is_cancelled() {
        return Err(WorkflowTermination::cancelled_with_details(checked));
    }
    // The cause stays in the details, since a payload codec does not encrypt a failure's message.
    let kind = checked.error_kind().unwrap_or(WORKER).to_owned();
    let message = format!("the call has no answer ({kind}): this failure's details say why");
    // The turns have had their attempts, and another run would send the message again.
    let failure = ApplicationFailure::builder(message).type_name(kind).non_retryable(true);
    Err(failure.details(checked).build().into())
}

fn gave_up(error: &ActivityExecutionError) -> Outcome {
    let cause = error.cause().map(|cause| cause.failure());
    let why = cause.map_or_else(|| error.to_string(), |failure| failure.message.clone());
    let kind =
        cause.and_then(|failure| failure.maybe_application_failure()).map(|info| &*info.r#type);
    let kind = kind.filter(|kind| !kind.is_empty()).unwrap_or(WORKER);
    Outcome::failed(kind, format_args!("a turn failed at its last attempt: {why}"))
}

/// Waits also in a workflow that has been cancelled.
async fn wait_until(context: &Context, condition: impl FnMut(&CallWorkflow) -> bool) {
    let options =
        WaitConditionOptions::builder().cancellation_token(WorkflowCancellationToken::new());
    // It fails only if its token is cancelled, and nothing else has this one.
    let _ = context.wait_condition_with_options(condition, options.build()).await;
}

fn now(context: &Context) -> SystemTime {
    context.workflow_time().unwrap_or(SystemTime::UNIX_EPOCH)
}
