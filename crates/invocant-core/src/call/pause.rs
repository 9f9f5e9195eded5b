//! What a call does when its own work is done for now: wait, yield or suspend.

use std::future::poll_fn;
use std::task::{Context, Poll};

use super::agent::ActiveAgent;
use super::inbox::{admit_steering, has_steering, queue_followups};
use super::run::{Run, check};
use crate::BoxFuture;
use crate::children::Pace;
use crate::error::Failure;
use crate::log::{Fact, Next, suspended};
use crate::message::Message;

/// What the loop does after a pause.
#[derive(PartialEq)]
pub(super) enum After {
    GoOn,
    /// The engine's turn is over.
    Yield,
}

/// The wait of a call that has no tool of its own running.
#[derive(Default)]
pub(super) struct Lull {
    timer: Option<BoxFuture<'static, ()>>,
}

impl Lull {
    /// Ready once no child runs, and the call has waited as long for answers as it was asked to.
    pub(super) fn poll(&mut self, run: &Run, cx: &mut Context<'_>) -> Poll<()> {
        if run.upkeep.is_busy() {
            self.timer = None;
            return Poll::Pending;
        }
        let waits = !run.options.answer_wait.is_zero() && run.journal.parent.is_none();
        if !waits || yields(run) || !run.journal.state.is_waiting() {
            return Poll::Ready(());
        }
        self.timer
            .get_or_insert_with(|| run.context().sleep(run.options.answer_wait))
            .as_mut()
            .poll(cx)
    }
}

/// Wakes a call that waits for its children when a steering message comes.
#[derive(Default)]
pub(super) struct Arrivals(Vec<BoxFuture<'static, ()>>);

impl Arrivals {
    pub(super) fn poll(&mut self, run: &Run, cx: &mut Context<'_>) -> bool {
        // Another call may have taken the message from a queue that they share.
        while !has_steering(run) {
            if self.0.is_empty() {
                let contexts = run.options.supplied.iter().chain([run.context()]);
                self.0.extend(contexts.map(|context| Box::pin(context.steering().arrival()) as _));
            }
            if self.0.iter_mut().all(|arrival| arrival.as_mut().poll(cx).is_pending()) {
                return false;
            }
            self.0.clear();
        }
        true
    }
}

fn yields(run: &Run) -> bool {
    run.upkeep.terms.pace == Pace::OneTurn && run.journal.state.has_child_steps_left()
}

/// Attends to the children until `is_over` says so.
async fn attend(
    agent: &ActiveAgent,
    run: &mut Run,
    mut is_over: impl FnMut(&Run, &mut Context<'_>) -> bool,
) -> Result<(), Failure> {
    poll_fn(|cx| {
        run.poll_news(agent, cx);
        if is_over(run, cx) {
            return Poll::Ready(Ok(()));
        }
        let _: Poll<()> = run.poll_save(cx)?;
        Poll::Pending
    })
    .await
}

/// Waits until each background child has ended or paused.
pub(super) async fn let_children_rest(agent: &ActiveAgent, run: &mut Run) -> Result<(), Failure> {
    attend(agent, run, |run, _| !run.upkeep.is_busy()).await
}

/// Lets in the results of the background children that have ended.
pub(super) fn enter_results(run: &mut Run) {
    while let Some(result) = run.journal.state.tree().results.front().cloned() {
        let is_free = run.journal.state.next() == Next::CheckAnswer;
        run.journal.push(Message::from_loop((*result).clone()));
        run.journal.record(Fact::ResultEntered { is_free });
    }
}

/// The model has answered while children work, so its answer has to wait for theirs. It is asked again
/// once for all of them, or sooner if the user steers it.
pub(super) async fn await_children(agent: &ActiveAgent, run: &mut Run) -> Result<After, Failure> {
    let has_turns = run.journal.state.call.as_ref().is_some_and(|call| call.turns_left > 0);
    let (mut lull, mut arrivals) = (Lull::default(), Arrivals::default());
    attend(agent, run, |run, cx| {
        let has_results = !run.upkeep.is_busy() && !run.journal.state.tree().results.is_empty();
        has_results || has_turns && arrivals.poll(run, cx) || lull.poll(run, cx).is_ready()
    })
    .await?;
    if has_turns && admit_steering(agent, run).await? || run.upkeep.is_busy() {
        return Ok(After::GoOn);
    }
    if run.journal.state.tree().results.is_empty() || yields(run) {
        return pause(agent, run).await;
    }
    enter_results(run);
    Ok(After::GoOn)
}

/// A tool's result is the call's answer, so nobody will wait for the children.
pub(super) async fn stop_children(agent: &ActiveAgent, run: &mut Run) -> Result<(), Failure> {
    for id in run.journal.state.tree().background.clone() {
        run.journal.record(Fact::ChildStopped { id });
    }
    let_children_rest(agent, run).await
}

/// Nothing in the call runs. It fails as suspended, unless an answer comes just in time.
pub(super) async fn pause(agent: &ActiveAgent, run: &mut Run) -> Result<After, Failure> {
    check(run.context())?;
    if yields(run) {
        return Ok(After::Yield);
    }
    if !run.journal.state.is_waiting() {
        // No answer could ever come, as when the only child that asked has failed since.
        run.upkeep.stop();
        run.take_mail();
        run.journal.give_up_batch();
        run.journal
            .state
            .give_up_background()
            .into_iter()
            .for_each(|fact| run.journal.record(fact));
        return Ok(After::GoOn);
    }
    let answers = run.upkeep.answers;
    queue_followups(agent, run).await?;
    if run.upkeep.answers > answers || run.upkeep.is_busy() {
        return Ok(After::GoOn);
    }
    run.journal.record(Fact::Suspended { used: run.used() });
    run.end_step().await?;
    let remote = run.upkeep.remote.as_ref();
    let is_stopped = remote.is_some_and(|remote| remote.cancel.is_some());
    if !is_stopped
        && !run.upkeep.has_posted_answer(&run.journal.state)
        && run.upkeep.progress.desk.close_if_empty()
    {
        return Err(suspended(&run.journal.state));
    }
    if let Some(call) = run.journal.state.call.clone() {
        run.journal.record(Fact::reopened(call));
    }
    check(run.context()).map(|()| After::GoOn)
}
