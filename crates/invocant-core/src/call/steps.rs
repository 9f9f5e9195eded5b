//! The loop: ask the state what is next, do it, and record what happened.

use invocant_context::InvokeStatus;

use super::agent::ActiveAgent;
use super::answer_checks::{check_answer, guardrails_for};
use super::dispatch::run_tools;
use super::exit::return_followups;
use super::inbox;
use super::load::{load, load_first_files, take_posted};
use super::obey::{Left, obey};
use super::output::Judgement;
use super::pause::{After, await_children, enter_results, let_children_rest, pause, stop_children};
use super::repeats::{self, Repeats};
use super::request::{View, ask_model, compact};
use super::run::{Run, check};
use crate::children::Pace;
use crate::error::{Failure, InvokeErrorKind};
use crate::event::EventKind;
use crate::log::{Fact, Next, Prompted};
use crate::message::Message;

const LAST_TURN: &str = "This request has no turns left for tools. Answer now, with what you have.";

/// Gives `Completed`, or `Yielded` at the end of an engine's turn.
pub(super) async fn run(agent: &mut ActiveAgent, run: &mut Run) -> Result<InvokeStatus, Failure> {
    run.charge_own(agent)?;
    load(agent, run).await?;
    if let Some(loading) = load_first_files(run) {
        loading.await?;
    }
    inbox::check_first(agent, run).await?;
    if !run.input.answers.is_empty() {
        Box::pin(check_answers(agent, run)).await?;
    }
    match obey(agent, run).await? {
        Left::Call => take_steps(agent, run).await,
        Left::Compaction => Box::pin(compact(agent, run)).await.map(|()| InvokeStatus::Completed),
        Left::Nothing => Ok(InvokeStatus::Completed),
        Left::NextTurn => end_turn(run).await,
    }
}

async fn check_answers(named: &ActiveAgent, run: &mut Run) -> Result<(), Failure> {
    // A guardrail may ask a model, which the call that is answered pays for.
    if run.input.accounts.is_none() {
        run.charge_logged(named)?;
    }
    // A denial must also get a session going if its agents are gone.
    let state = &run.journal.state;
    let restored = state.call.as_ref().and_then(|last| named.restore(&last.setup).ok());
    for (id, answer) in &mut run.input.answers {
        let guardrails = guardrails_for(restored.as_ref().unwrap_or(named), state, id);
        if let Some(refusal) = check_answer(&guardrails, answer).await? {
            run.reporter.emit(|| EventKind::Refused { reason: refusal.to_string() });
        }
    }
    // Guardrails can take seconds, and an answer that the inbox has accepted meanwhile is the first.
    take_posted(named, run).await?;
    match load_first_files(run) {
        Some(loading) => loading.await,
        None => Ok(()),
    }
}

async fn take_steps(agent: &mut ActiveAgent, run: &mut Run) -> Result<InvokeStatus, Failure> {
    let (mut view, mut has_worked) = (View::default(), false);
    // A call that asks the model first is accepted below, so that its notes are saved with its message.
    if !matches!(run.journal.state.next(), Next::AskModel) && run.input.request_id.is_some() {
        Box::pin(accept_request(run)).await?;
    }
    loop {
        let (pace, next) = (run.upkeep.terms.pace, run.journal.state.next());
        let awaits_children = run.journal.state.awaits_children();
        match next {
            Next::RunTools => {
                has_worked = true;
                Box::pin(run_tools(agent, run)).await?;
                if run.journal.state.batch.is_open()
                    && Box::pin(pause(agent, run)).await? == After::Yield
                {
                    return end_turn(run).await;
                }
            }
            Next::AskModel => {
                // A follow-up that a tool has queued exists only in this process, so the call stays
                // here until that is delivered.
                let yields =
                    has_worked && pace == Pace::OneTurn && run.context().followup().is_empty();
                if awaits_children {
                    if yields {
                        Box::pin(let_children_rest(agent, run)).await?;
                    }
                    enter_results(run);
                }
                if repeats::tell(agent, run) == Repeats::TooMany {
                    stop_repeating(agent, run)?;
                }
                add_loop_messages(agent, run);
                if yields {
                    inbox::admit_steering(agent, run).await?;
                    return end_turn(run).await;
                }
                run.end_step().await?;
                if run.input.request_id.is_some() {
                    Box::pin(accept_request(run)).await?;
                }
                run.reporter.give_way().await;
                if inbox::admit_steering(agent, run).await? | inbox::admit_notes(run) {
                    run.end_step().await?;
                }
                check(run.context())?;
                has_worked = true;
                ask_model(agent, run, &mut view).await?;
            }
            Next::CheckAnswer if awaits_children && !run.journal.state.has_final_result() => {
                if Box::pin(await_children(agent, run)).await? == After::Yield {
                    return end_turn(run).await;
                }
            }
            Next::CheckAnswer => {
                if awaits_children {
                    Box::pin(stop_children(agent, run)).await?;
                }
                if accept_answer(agent, run)? && !take_next_message(agent, run).await? {
                    return Ok(InvokeStatus::Completed);
                }
            }
            Next::OutOfTurns => allow_last_turn(agent, run)?,
        }
    }
}

/// Saves the command and says so. A stream's reader hears of it before the call does anything more.
async fn accept_request(run: &mut Run) -> Result<(), Failure> {
    run.input.request_id = None;
    run.end_step().await?;
    run.reporter.emit(|| EventKind::Accepted {});
    run.reporter.read().await;
    // This serves a watch that the reader has begun meanwhile, which then has the reply from its start.
    run.end_step().await?;
    check(run.context())
}

async fn end_turn(run: &mut Run) -> Result<InvokeStatus, Failure> {
    run.journal.record(Fact::Yielded { used: run.used() });
    run.end_step().await?;
    check(run.context()).map(|()| InvokeStatus::Yielded)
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
    let state = &run.journal.state;
    let was_streamed = run.last_reply.is_some() && run.last_reply == state.answer;
    run.last_reply = state.answer;
    let answer = state.answer.and_then(|index| run.journal.log.messages.get(index));
    let judgement = match answer.zip(state.call.as_ref()) {
        Some((answer, call)) => {
            run.output.judge(answer, call, &agent.agent.0.limits, agent.validator())?
        }
        None => Judgement::Done,
    };
    match judgement {
        Judgement::Done => {
            let (text, used) = (String::new(), Some(run.used()));
            run.journal.record(Fact::Ended { is_completed: true, error: None, text, used });
        }
        Judgement::Ask(reason, question) => {
            if let Some(answer) = answer.filter(|_| was_streamed && reason == Prompted::Repair) {
                run.reporter.take_back(answer.text());
            }
            run.journal.record(Fact::Used { used: run.used() });
            prompt(run, reason, question);
            return Ok(false);
        }
    }
    Ok(true)
}

/// Goes on with a steering or follow-up message. With no turn left they come back undelivered.
async fn take_next_message(agent: &ActiveAgent, run: &mut Run) -> Result<bool, Failure> {
    let state = &run.journal.state;
    let has_turns = state.call.as_ref().is_some_and(|call| call.turns_left > 0);
    if !has_turns {
        return_followups(run);
    }
    // A message from the log or the inbox is saved together with the answer, or a kill could leave it behind.
    if run.journal.state.queued.is_empty() && !(has_turns && inbox::has_posted(run, |_| true)) {
        run.end_step().await?;
    }
    Ok(has_turns && inbox::admit_next_or_close(agent, run).await?)
}

fn allow_last_turn(agent: &ActiveAgent, run: &mut Run) -> Result<(), Failure> {
    let is_past = run.journal.state.call.as_ref().is_some_and(|call| call.is_past_last_turn);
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

/// The model would spend its other turns as it has the last ones, so it gets none of them.
fn stop_repeating(agent: &ActiveAgent, run: &mut Run) -> Result<(), Failure> {
    if !agent.agent.0.limits.answers_at_turn_limit {
        return Err(repeats::failure(agent, run));
    }
    prompt(run, Prompted::LastTurn, LAST_TURN.to_owned());
    Ok(())
}

fn prompt(run: &mut Run, reason: Prompted, text: String) {
    run.journal.push(Message::from_loop(text));
    run.journal.record(Fact::Prompted { reason });
}
