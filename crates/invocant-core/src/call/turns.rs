//! The loop: ask the model, run its tools, repeat.

use super::dispatch::dispatch;
use super::goal::Verdict;
use super::{Record, Stage, Step, check};
use crate::error::InvokeErrorKind;
use crate::message::{Finish, Message};

const LAST_TURN: &str = "This request has no turns left for tools. Answer now, with what you have.";

pub(super) async fn run(stage: &mut Stage, record: &mut Record) -> Step {
    stage.enter(record.context())?;
    if let Some((store, session)) = stage.history(record.context()) {
        Box::pin(record.open_session(store, &session)).await?;
    }
    record.check_input()?;
    if let Some(instructions) = stage.goal.instructions(&*stage.agent.0.model) {
        record.push(Message::from_loop(instructions));
    }
    let is_followed = record.is_followed();
    loop {
        if is_followed {
            record.end_step().await?;
        }
        if record.admit_steering(stage.supplied.as_ref()) {
            record.end_step().await?;
        }
        check(record.context())?;
        stage.refresh(record.context())?;
        record.begin_reply();
        let reply = stage.ask(record).await?;
        record.accept(reply)?;
        stage.count_turn();
        if is_followed {
            record.end_step().await?;
        }

        if record.has_open_calls() && !stage.is_past_last_turn {
            dispatch(stage, record).await;
            check(record.context())?;
            let batch = record.answer_open_calls();
            stage.apply_effects(record, batch)?;
        } else if !record.has_open_calls() && record.finish() != &Finish::Paused {
            if stops(stage, record)? {
                return Ok(());
            }
            continue;
        }
        allow_another_turn(stage, record)?;
    }
}

/// After an answer: whether the call ends with it. If not, what comes next is in the conversation
/// or the steering queue.
#[inline]
fn stops(stage: &mut Stage, record: &mut Record) -> Step<bool> {
    if let Verdict::Ask(question) = stage.goal.judge(record, &stage.agent.0.limits)? {
        stage.refund_turn();
        record.push(Message::from_loop(question));
        return Ok(false);
    }
    // With no turn left for them, waiting messages come back undelivered.
    Ok(stage.turns_left == 0 || !record.admit_next_or_close(stage.supplied.as_ref()))
}

fn allow_another_turn(stage: &mut Stage, record: &mut Record) -> Step {
    if stage.turns_left > 0 {
        return Ok(());
    }
    if stage.is_past_last_turn || !stage.agent.0.limits.answers_at_turn_limit {
        return Err(InvokeErrorKind::MaxTurns.because(format_args!(
            "the agent {:?} had no answer at the turn limit: raise max_turns, or set \
             answer_at_turn_limit",
            stage.agent.id()
        )));
    }
    stage.pass_last_turn();
    record.push(Message::from_loop(LAST_TURN));
    Ok(())
}
