//! What every call does last, however its loop ended: close the log, and report what is in it.

use std::mem;

use invocant_context::InvokeStatus;

use super::agent::ActiveAgent;
use super::outcome::{Origin, Report};
use super::prepare::{can_start_again, real_call};
use super::run::Run;
use super::turn::TurnOutcome;
use crate::call_state::{is_below_handed_over, is_over, parents};
use crate::children::Pause;
use crate::error::InvokeErrorKind;
use crate::log::{Command, Fact, Pending, Progress, Slot, Status, withdrawal};
use crate::message::{Message, ToolResult};
use crate::sync::Mutex;
use crate::tool_state;

/// Records how the tools and the call ended. Doing so twice does no harm.
pub(super) fn close_log(
    agent: Option<&mut ActiveAgent>,
    run: &mut Run,
    error: Option<InvokeErrorKind>,
) {
    run.upkeep.stop();
    let Some(agent) = agent.filter(|_| run.is_admitted) else { return };
    let status = run.open.token().status();
    let cancel = run.upkeep.remote.as_mut().and_then(|remote| remote.cancel.take());
    let cancel =
        cancel.filter(|_| status == InvokeStatus::Cancelled && run.journal.state.is_under_way());
    if status == InvokeStatus::Yielded
        || run.journal.state.status != Status::Running && cancel.is_none()
    {
        return;
    }
    let tools = run.tools.iter().flatten();
    tools
        .filter_map(|live| tool_state::children(&live.context))
        .for_each(|children| _ = children.end(true));
    run.take_mail();
    // A child that is stopped only because a call above it is goes on when that one does.
    let is_with_parent = run.journal.parent.is_some() && parents(run.context()).any(is_over);
    let error = if is_with_parent { Some(InvokeErrorKind::Cancelled) } else { error };
    let is_handed_over = status == InvokeStatus::HandedOver
        || is_with_parent
            && (run.upkeep.terms.is_under_engine || is_below_handed_over(run.context()));
    // Whoever cancels a call that waits for answers has seen its requests, and has moved on. Those can
    // still be answered, but hold up no new message.
    let keeps_waiting = match error {
        Some(InvokeErrorKind::Suspended) => true,
        _ if run.journal.parent.is_some() => false,
        Some(InvokeErrorKind::Cancelled) => run.options.answer_wait.is_zero(),
        _ => true,
    };
    // A turn may be stopped only to be tried again elsewhere.
    close_batch(agent, run, is_handed_over || run.turn().is_some());
    if let Some(call) = &run.journal.state.call {
        // The call has its error already, and the next one reports an agent that is missing.
        let _ = agent.follow_handoff(&call.setup, &run.reporter);
    }
    if let Some(item) = cancel {
        run.journal.record(Fact::Took { item });
        withdrawal(&run.journal.state).into_iter().for_each(|entry| run.add(entry));
    }
    let used = run.used();
    let last = if is_handed_over {
        Fact::Yielded { used }
    } else if keeps_waiting && run.journal.state.is_waiting() {
        Fact::Suspended { used }
    } else {
        let text = run.reporter.take_streamed();
        Fact::Ended { is_completed: false, error, text, used: Some(used) }
    };
    run.journal.record(last);
}

/// Hands back the follow-ups that waited in the log for a call which has now ended without them.
pub(super) fn return_followups(run: &mut Run) {
    let has_ended = matches!(run.journal.state.status, Status::Completed | Status::Stopped);
    while let Some(message) =
        run.journal.state.queued.front().filter(|_| has_ended && run.is_admitted)
    {
        run.inbox.dequeued.push(message.clone());
        run.journal.record(Fact::Dequeued);
    }
}

/// Answers the open tool calls, unless a later call can still do something with one of them.
fn close_batch(agent: &ActiveAgent, run: &mut Run, goes_on_elsewhere: bool) {
    let can_go_on = |slot: &Slot| match slot.progress {
        Progress::New => goes_on_elsewhere || slot.approval.is_some(),
        Progress::Started => {
            let tool = agent.tool(real_call(agent, &slot.call).name());
            tool.is_some_and(|tool| can_start_again(slot, tool))
        }
        _ => !slot.is_finished(),
    };
    let slots = run.journal.state.batch.slots.clone();
    let stays_open = slots.iter().any(can_go_on);
    for (index, slot) in slots.iter().enumerate() {
        if slot.is_finished() || can_go_on(slot) || (stays_open && slot.progress == Progress::New) {
            continue;
        }
        let result = match run.tools.get(index).and_then(Option::as_ref) {
            Some(live) if live.has_started => {
                let result = ToolResult::interrupted(&slot.call);
                let text = tool_state::with_partial_output(&live.context, result.content().text());
                run.journal.state.with_childrens_work(slot, ToolResult::error(&slot.call, text))
            }
            // Only this process knows that the tool has not run. Nobody has asked to stop it, so it must yet.
            Some(live) if live.is_starting && slot.starts == 1 && goes_on_elsewhere => {
                run.journal.record(Fact::ToolPutBack { index });
                continue;
            }
            Some(live) if live.is_starting && slot.starts == 1 => ToolResult::not_run(&slot.call),
            _ => run.journal.state.result_if_given_up(slot),
        };
        run.finish_tool(index, result, None);
    }
    run.tools.clear();
}

/// Frees the session, and takes the conversation out of the run.
pub(super) fn report(
    agent: Option<&ActiveAgent>,
    run: &mut Run,
    error: Option<InvokeErrorKind>,
) -> Box<Report> {
    run.journal.leave_parent(match run.open.token().status() {
        InvokeStatus::Suspended => Some(Pause::Waits),
        InvokeStatus::Yielded => Some(Pause::Yields),
        _ => None,
    });
    // Unless the store has confirmed that they wait no more, a later call could deliver them too.
    if run.journal.session.as_ref().is_none_or(|session| session.is_saved()) {
        run.inbox.returned.append(&mut run.inbox.dequeued);
    }
    let unconfirmed = run.journal.session.take().map(|session| session.unconfirmed);
    if !run.journal.is_read {
        // A damaged log is given back as it came.
        let _ = run.journal.read();
    }
    // A turn's structured answer is its JSON alone, without the fences or reasoning around that.
    let has_json = run.turn().is_some() && run.journal.state.status == Status::Completed;
    let json = has_json.then(|| run.output.take_value()?.downcast::<String>().ok()).flatten();
    let text = json.map(|json| *json).or_else(|| answer_text(run));
    let pending = Vec::from_iter(run.journal.state.pending().into_iter().cloned());
    let repeated = run.journal.state.call.as_ref().filter(|_| run.is_repeat);
    let repeated = repeated.map(|call| call.setup.clone());
    run.journal.catch_up();
    let confirmed = unconfirmed.map_or(0, |count| run.journal.log.messages.len() - count);
    let has_no_place = run.journal.state.is_waiting() || error == Some(InvokeErrorKind::Conflict);
    let left_over = place_left_over(run, has_no_place);
    let mut unsaved = match run.options.uses_history {
        true => run.journal.log.messages[confirmed..].to_vec(),
        false => Vec::new(),
    };
    unsaved.extend(left_over);
    let refused = run.logged_turn().into_iter().flat_map(|(turn, logged)| {
        logged.refused.iter().filter_map(|number| turn.steer(*number).cloned())
    });
    let refused = Vec::from_iter(refused);
    let inbox = mem::take(&mut run.inbox);
    run.open.hand_back(refused.into_iter().chain(inbox.returned).chain(inbox.unchecked).collect());

    let mut conversation = mem::take(&mut run.journal.log);
    conversation.is_copy_of_session |= run.options.uses_history;
    conversation.add_stand_ins(&run.journal.state);
    let value = match run.turn() {
        Some(_) => Some(Box::new(turn_outcome(run, &pending)) as _),
        None => run.output.take_value(),
    };
    let total_metrics = run.context().meter().total();
    Box::new(Report {
        call_id: repeated.as_ref().map_or(run.open.id(), |call| call.lasting_id()),
        conversation,
        metrics: total_metrics - run.told,
        total_metrics,
        undelivered: Vec::new(),
        unsaved,
        pending,
        steered: run.logged_turn().map(|(_, logged)| logged.steered),
        last_reply: run.last_reply,
        text,
        agent_id: repeated
            .map(|call| call.agent.id.clone())
            .or(agent.map(|agent| agent.agent.0.id.clone())),
        value: Mutex::new(value),
    })
}

/// What [`InvokeError::resume`](super::InvokeError::resume) needs. Take it before the report.
pub(super) fn origin(run: &Run) -> Box<Origin> {
    let (input, state) = (&run.input, &run.journal.state);
    let (waits, resumes) = (state.is_waiting(), input.command == Command::Resume);
    let is_about_last_call =
        run.is_admitted || run.is_repeat || input.is_logged || waits || resumes;
    let last_call = state.call.as_ref().filter(|_| is_about_last_call);
    let call = match last_call.map(|call| call.setup.lasting_id().to_string()) {
        _ if resumes && input.for_call.is_some() => input.for_call.clone(),
        // The call never began, so resuming must go on neither with another's nor without its limits.
        None if !resumes => Some(run.open.id().to_string()),
        last_call => last_call,
    };
    Box::new(Origin {
        agent: run.options.agent.clone(),
        session: run.context().given_session_id().map(str::to_owned),
        is_stored: run.options.uses_history,
        call,
    })
}

/// Whether a call that is handed over has anything that its log lacks, and that nobody will act on.
pub(super) fn leaves_input_behind(run: &Run) -> bool {
    let context = run.context();
    !(run.is_admitted || run.is_repeat || run.input.command == Command::Recover)
        || run.input.message.is_some()
        || !run.inbox.unchecked.is_empty()
        || !(context.steering().is_empty() && context.followup().is_empty())
}

fn turn_outcome(run: &Run, pending: &[Pending]) -> TurnOutcome {
    match run.open.token().status() {
        InvokeStatus::Yielded => TurnOutcome::GoesOn,
        InvokeStatus::Suspended => TurnOutcome::Waits { pending: pending.to_vec() },
        _ => TurnOutcome::Completed,
    }
}

/// A message that never entered the log is not lost. It goes at the end, unless it has no place there.
/// Gives back the messages that stay out.
fn place_left_over(run: &mut Run, has_no_place: bool) -> Vec<Message> {
    // One that no guardrail has seen stays out, or calling again with this conversation would get
    // it past them. An edit does not belong at the end, and a message that was there without its id
    // would be added again by a repeat.
    let is_unchecked =
        (run.options.resumes_agent || run.options.has_guardrails) && !run.input.is_checked;
    let stays_out = is_unchecked
        || run.input.message_id.is_some()
        || matches!(run.input.command, Command::Edit { .. });
    let is_logged = run.has_begun() || run.input.is_logged;
    // The instructions for a summary are no part of the conversation.
    let is_left_over = !is_logged && !run.output.is_compaction();
    let (mut message, journal) =
        (run.input.message.take().filter(|_| is_left_over), &mut run.journal);
    let mut messages = mem::take(&mut journal.held_back);
    messages.extend(message.take_if(|_| !stays_out).map(Message::user));
    if !has_no_place {
        // A result could answer nothing here.
        for message in messages.drain(..).filter(|message| message.as_tool_result().is_none()) {
            journal.give_up_batch();
            journal.push(message);
            journal.give_up_batch();
        }
    }
    messages.extend(message.map(Message::user));
    messages
}

/// The answer so far, unless that is just the text of the last reply.
fn answer_text(run: &Run) -> Option<String> {
    let (state, log) = (&run.journal.state, &run.journal.log);
    if run.output.is_compaction() {
        return state.last_cut()?.summary.clone();
    }
    if run.last_reply.is_some() && !state.has_answer_parts() {
        return None;
    }
    let is_own = run.is_admitted || run.is_repeat;
    let earlier = state.answer_parts().filter(|at| is_own && Some(*at) != run.last_reply);
    let mut text = String::from_iter(earlier.map(|at| log.messages[at].text()));
    let last_fact =
        log.facts.iter().map(|placed| &placed.fact).rfind(|fact| **fact != Fact::Dequeued);
    match (run.last_reply, last_fact) {
        (Some(_), _) if text.is_empty() => return None,
        (Some(at), _) => text.push_str(log.messages[at].text()),
        (None, Some(Fact::Ended { text: streamed, .. })) if is_own => text.push_str(streamed),
        (None, _) => text.push_str(&run.reporter.take_streamed()),
    }
    Some(text)
}
