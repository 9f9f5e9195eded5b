//! The loop: ask the state what is next, do it, and record what happened.

use std::sync::Arc;

use super::agent::ActiveAgent;
use super::answer_checks::check_answers;
use super::dispatch::run_tools;
use super::output::Judgement;
use super::request::{View, ask_model, compact};
use super::run::{Run, check};
use super::{by_turn, inbox, start};
use crate::error::{Failure, InvokeErrorKind};
use crate::log::{Fact, Next, Prompted};
use crate::message::Message;

const LAST_TURN: &str = "This request has no turns left for tools. Answer now, with what you have.";

pub(super) async fn run(agent: &mut ActiveAgent, run: &mut Run) -> Result<(), Failure> {
    let has_run = start::load(agent, run).await?;
    if run.output.is_compaction() {
        return Box::pin(compact(agent, run)).await;
    }
    by_turn::find_call(run).await?;
    inbox::check_first(agent, run).await?;
    // A child's answers were checked when the call above it took them.
    if !run.input.answers.is_empty() && !has_run {
        Box::pin(check_answers(agent, run)).await?;
    }
    // A turn only saves its answers, so that whoever gave them soon hears whether they hold.
    let only_answers = by_turn::is_continuing(run) && !run.input.answers.is_empty();
    start::start(agent, run, has_run).await?;
    if only_answers {
        run.end_step().await?;
        return Err(by_turn::yielded());
    }
    let mut view = View::default();
    loop {
        match run.journal.state().next() {
            Next::AskModel => {
                add_loop_messages(agent, run);
                let yields = by_turn::is_over(run);
                if yields {
                    by_turn::record_usage(run);
                }
                run.end_step().await?;
                run.reporter.give_way().await;
                if inbox::admit_steering(agent, run).await? {
                    run.end_step().await?;
                }
                check(run.context())?;
                if yields {
                    return Err(by_turn::yielded());
                }
                by_turn::note_work(run);
                ask_model(agent, run, &mut view).await?;
            }
            Next::RunTools => {
                by_turn::note_work(run);
                Box::pin(run_tools(agent, run)).await?;
            }
            Next::CheckAnswer => {
                if accept_answer(agent, run)? {
                    run.end_step().await?;
                    if !take_next_message(agent, run).await? {
                        return Ok(());
                    }
                }
            }
            Next::OutOfTurns => allow_last_turn(agent, run)?,
        }
    }
}

/// Adds what the model must be told beside the user's message.
fn add_loop_messages(agent: &ActiveAgent, run: &mut Run) {
    for note in std::mem::take(&mut run.input.notes) {
        run.journal.push(Message::note(note));
    }
    if let Some(instructions) = run.output.instructions(agent.model()) {
        run.journal.push(Message::from_loop(instructions));
    }
}

/// Ends the call in the log, or asks the model for the rest or for a correction.
///
/// The end is recorded before the queues are closed, so that it is saved with the answer in one
/// write. If another message comes meanwhile, the call resumes.
fn accept_answer(agent: &ActiveAgent, run: &mut Run) -> Result<bool, Failure> {
    let state = run.journal.state();
    let was_streamed = run.last_reply.is_some() && run.last_reply == state.answer;
    run.last_reply = state.answer;
    let answer = state.answer.and_then(|index| run.journal.messages.get(index));
    let judgement = match answer.zip(state.call.as_ref()) {
        Some((answer, call)) => {
            run.output.judge(answer, call, &agent.agent.0.limits, agent.validator())?
        }
        None => Judgement::Done,
    };
    match judgement {
        Judgement::Done => {
            by_turn::record_usage(run);
            run.journal.record(Fact::Ended {
                is_completed: true,
                error: None,
                text: String::new(),
                used: None,
            });
        }
        Judgement::Ask(reason, question) => {
            if let Some(answer) = answer.filter(|_| was_streamed && reason == Prompted::Repair) {
                run.reporter.take_back(answer.text());
            }
            prompt(run, reason, question);
            return Ok(false);
        }
    }
    Ok(true)
}

/// Goes on with a steering or follow-up message. With no turn left they come back undelivered.
async fn take_next_message(agent: &ActiveAgent, run: &mut Run) -> Result<bool, Failure> {
    let has_turns = run.journal.state().call.as_ref().is_some_and(|call| call.turns_left > 0);
    let goes_on = has_turns && inbox::admit_next_or_close(agent, run).await?;
    if let Some(mut call) = run.journal.state().call.as_ref().filter(|_| goes_on).cloned() {
        call.used = Some(Arc::new(run.context().meter().total()));
        run.journal.record(Fact::Resumed(call));
    }
    Ok(goes_on)
}

fn allow_last_turn(agent: &ActiveAgent, run: &mut Run) -> Result<(), Failure> {
    let is_past = run.journal.state().call.as_ref().is_some_and(|call| call.is_past_last_turn);
    if is_past || !agent.agent.0.limits.answers_at_turn_limit {
        let way_out = match is_past {
            true => ", nor when it was asked for a last one without tools: raise max_turns",
            false => ": raise max_turns, or set answer_at_turn_limit",
        };
        return Err(InvokeErrorKind::MaxTurns.because(format_args!(
            "the agent {:?} had no answer at the turn limit{way_out}",
            agent.id()
        )));
    }
    prompt(run, Prompted::LastTurn, LAST_TURN.to_owned());
    Ok(())
}

fn prompt(run: &mut Run, reason: Prompted, text: String) {
    run.journal.push(Message::from_loop(text));
    run.journal.record(Fact::Prompted { reason });
}
