//! What every call does last, however its loop ended: close the log, and report what is in it.

use std::sync::Arc;

use invocant_context::InvokeStatus;

use super::agent::ActiveAgent;
use super::by_turn;
use super::outcome::Report;
use super::prepare::real_call;
use super::run::Run;
use crate::children::Children;
use crate::log::{ChildLog, Conversation, Fact, Pending, Progress, Slot, Status};
use crate::message::{Message, ToolResult};
use crate::sync::Mutex;
use crate::tool_state;

/// Records how the tools and the call ended. Doing so twice does no harm.
pub(super) fn close_log(agent: Option<&mut ActiveAgent>, run: &mut Run) {
    let Some(agent) = agent.filter(|_| run.is_admitted) else { return };
    let has_yielded =
        run.context().token().is_some_and(|token| token.status() == InvokeStatus::Yielded);
    if has_yielded || run.journal.state().status != Status::Running {
        return;
    }
    close_batch(agent, run);
    if let Some(call) = &run.journal.state().call {
        // The call has its error already, and the next one reports an agent that is missing.
        let _ = agent.follow_handoff(&call.setup, &run.reporter);
    }
    by_turn::record_usage(run);
    let last = if run.journal.state().batch.is_waiting() {
        Fact::Suspended { used: Arc::new(run.context().meter().total()) }
    } else {
        Fact::Ended { is_completed: false, error: None, text: String::new(), used: None }
    };
    run.journal.record(last);
}

/// Answers the open tool calls, unless a later call can still do something with one of them.
fn close_batch(agent: &ActiveAgent, run: &mut Run) {
    for index in 0..run.tools.len() {
        let children =
            run.tools[index].as_ref().and_then(|live| tool_state::children(&live.context));
        if let Some(children) = children.and_then(Children::take_if_unfinished) {
            run.journal.record(Fact::ChildrenWait { index, children });
        }
    }
    // A turn may be stopped only to be tried again elsewhere.
    let is_turn = run.input.turn.is_some();
    let can_go_on = |slot: &Slot| match slot.progress {
        Progress::New => is_turn || slot.approval.is_some(),
        Progress::Started => {
            let tool = agent.tool(real_call(agent, &slot.call).name());
            slot.may_start_again() && tool.is_some_and(|tool| tool.0.is_idempotent)
        }
        _ => !slot.is_finished(),
    };
    let slots = run.journal.state().batch.slots.clone();
    let stays_open = slots.iter().any(can_go_on);
    for (index, slot) in slots.iter().enumerate() {
        if slot.is_finished() || can_go_on(slot) || (stays_open && slot.progress == Progress::New) {
            continue;
        }
        let result = match run.tools.get(index).and_then(Option::as_ref) {
            Some(live) if live.has_started => {
                let result = ToolResult::interrupted(&slot.call);
                ToolResult::error(
                    &slot.call,
                    tool_state::with_partial_output(&live.context, result.content().text()),
                )
            }
            Some(live) if live.is_starting && slot.starts == 1 => ToolResult::not_run(&slot.call),
            _ => slot.result_so_far(),
        };
        run.finish_tool(index, result, None);
    }
    run.tools.clear();
}

/// Frees the session, and takes the conversation out of the run.
pub(super) fn report(agent: Option<&ActiveAgent>, run: &mut Run) -> Box<Report> {
    let session = run.journal.ledger.session.take();
    let confirmed = session.map_or(0, |session| run.journal.messages.len() - session.unconfirmed);
    if !run.journal.is_read {
        // A damaged log is given back as it came.
        let _ = run.journal.read();
    }
    let text = answer_text(run);

    let is_open = run.journal.state().batch.is_open();
    let pending = match is_open {
        true => run.journal.state().batch.pending().cloned().collect(),
        false => Vec::new(),
    };
    let has_left_over = run.input.message.is_some() || !run.journal.held_back.is_empty();
    let left_over = has_left_over.then(|| place_left_over(run, !pending.is_empty()));
    let mut unsaved = match run.options.uses_history {
        true => Vec::from(&run.journal.messages[confirmed..]),
        false => Vec::new(),
    };
    if let Some(left_over) = left_over {
        unsaved.extend(left_over);
    }
    if run.input.turn.is_some() || !run.inbox.is_empty() {
        let handed_back = [by_turn::refused(run), run.inbox.take_all()].concat();
        run.open.hand_back(handed_back);
    }

    let mut conversation = run.journal.take_conversation();
    conversation.is_copy_of_session = run.options.uses_history || run.is_on_copy_of_session;
    let (batch, logged) = (&run.journal.state().batch, conversation.messages.len());
    if batch.is_open() {
        conversation.messages.extend(batch.results_so_far().map(Message::from));
        conversation.stand_ins = logged..conversation.messages.len();
    }
    leave_with_parent(run, &conversation, &pending);
    let (call_id, steered) = (run.open.id(), by_turn::steered(run));
    let agent_id = agent.map(|agent| agent.agent.0.id.clone());
    let value = Mutex::new(run.output.take_value());
    Box::new(Report {
        call_id,
        conversation,
        metrics: run.context().meter().total() - run.told,
        total_metrics: run.context().meter().total(),
        undelivered: Vec::new(),
        unsaved,
        pending,
        steered,
        last_reply: run.last_reply,
        text,
        agent_id,
        value,
    })
}

/// A message that never entered the log is not lost. It goes at the end, unless the call waits there.
/// Gives back the messages that stay out.
fn place_left_over(run: &mut Run, is_waiting: bool) -> Vec<Message> {
    // One that no guardrail has seen stays out, or calling again with this conversation would get
    // it past them.
    let is_guarded = run.options.resumes_agent || run.options.has_guardrails;
    let unchecked = run.input.message.take_if(|_| is_guarded && !run.input.is_checked);
    run.journal.held_back.extend(run.input.message.take().map(Message::user));
    if !is_waiting && !run.journal.held_back.is_empty() {
        run.journal.give_up_batch();
        run.journal.push_held_back();
    }
    run.journal.held_back.drain(..).chain(unchecked.map(Message::user)).collect()
}

/// The answer so far, unless that is just the text of the last reply.
fn answer_text(run: &Run) -> Option<String> {
    let state = run.journal.state();
    if run.output.is_compaction() {
        return state.last_cut()?.summary.clone();
    }
    if run.last_reply.is_some() && !state.has_answer_parts() {
        return None;
    }
    let earlier = state.answer_parts().filter(|at| run.is_admitted && Some(*at) != run.last_reply);
    let mut text = String::from_iter(earlier.map(|at| run.journal.messages[at].text()));
    match run.last_reply {
        Some(_) if text.is_empty() => return None,
        Some(at) => text.push_str(run.journal.messages[at].text()),
        None => text.push_str(&run.reporter.take_streamed()),
    }
    Some(text)
}

/// A child has no store, so its parent keeps its log for as long as one of the tool's children waits.
fn leave_with_parent(run: &mut Run, conversation: &Conversation, pending: &[Pending]) {
    let Some((key, siblings)) = run.child_key.take().zip(tool_state::siblings(run.context()))
    else {
        return;
    };
    // A child that has failed gives its tool an error, and is not waited for.
    let has_failed =
        run.context().token().is_some_and(|token| token.status() == InvokeStatus::Failed);
    let slots = &run.journal.state().batch.slots;
    let has_answer = |slot: &Slot| slot.waits > 0 && !slot.is_finished() && !slot.is_waiting();
    siblings.put(ChildLog {
        agent: key.0,
        input: key.1,
        conversation: conversation.clone().into(),
        pending: if has_failed { Vec::new() } else { pending.to_vec() },
        answers: Vec::new(),
        has_unused_answer: !has_failed && slots.iter().any(has_answer),
    });
}
