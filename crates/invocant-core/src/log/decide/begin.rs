//! The entries by which a new call begins.

use std::sync::Arc;

use super::draft::Draft;
use super::effects::effects;
use super::go_on::{first_record, resumed_record, suspended};
use crate::error::{Failure, InvokeErrorKind};
use crate::log::command::{Command, Decision, Past, Request, Then};
use crate::log::{
    Answer, CallSetup, Cause, Child, Conversation, Fact, PlacedFact, Progress, State, Status,
    Verdict,
};
use crate::message::Message;

pub(super) fn begin(draft: Draft, request: &Request<'_>) -> Decision {
    begin_with(draft, request, request.setup.clone()).then(Then::Begin)
}

fn begin_with(mut draft: Draft, request: &Request<'_>, mut setup: CallSetup) -> Draft {
    draft.give_up_batch();
    if draft.state.is_under_way() && draft.takes_back.is_none() {
        draft.add(Fact::given_up(InvokeErrorKind::Cancelled));
    }
    for message in request.pushed {
        match message.as_tool_result() {
            // Leaving out a result that answers no pushed call keeps the conversation valid.
            Some(result) if !draft.state.batch.awaits(result) => continue,
            Some(_) => {}
            None => draft.give_up_batch(),
        }
        draft.add(message.clone());
    }
    draft.give_up_batch();
    if let Some(message) = request.message {
        draft.add(Message::user(message.clone()));
    }
    if let Some(last) = draft.state.call.as_ref().filter(|_| request.resumes_agent) {
        setup.agent = last.setup.agent.clone();
        (setup.earlier_agents, setup.handoffs) =
            (last.setup.earlier_agents.clone(), last.setup.handoffs);
    }
    let effects = setup.hidden_effects.join(", ");
    draft.add(Fact::Began(first_record(Arc::new(setup), request)));
    draft.give_up_background();
    // It names the tools and no more, since a note may reach the model in the system's role.
    if !effects.is_empty() {
        draft.add(Message::note(format!(
            "A part of this conversation was taken back, and you no longer see it. These tools ran in \
             that part, and what they did has not been undone: {effects}."
        )));
    }
    draft
}

/// Whether the last call has tool calls or children that could still run.
pub(super) fn has_open_tools(state: &State) -> bool {
    state.batch.id.is_some() || !state.tree().background.is_empty()
}

/// Begins a call, once the tool calls and children that the last one left open are settled.
///
/// The user has moved on, so only two things still run: what this invocation or the inbox
/// answers, and an idempotent tool that was killed. A child goes on only for an approval or a result.
/// A denial needs no agent, so it always gets a session going.
pub(super) fn begin_after_tools(
    past: Past<'_>,
    request: &Request<'_>,
    answers: &[(String, Answer)],
) -> Result<Decision, Failure> {
    let (state, mut draft) = (past.state, Draft::new(past.state));
    let Some(last) = state.call.as_ref().filter(|_| has_open_tools(state)) else {
        return Ok(begin(draft, request));
    };
    // The requests of a call that was cancelled hold nothing up.
    let open_requests = if state.is_under_way() { state.pending().len() } else { 0 };
    if answers.is_empty() && open_requests > 0 {
        return Err(suspended(state));
    }
    let needs_agents = answers
        .iter()
        .any(|(_, answer)| !matches!(answer.verdict, Verdict::Deny(_) | Verdict::Error(_)));
    let keeps_waiting = open_requests > answers.len();
    // The engine's next job inherits the requests of one that was lost.
    let goes_around_engine =
        (needs_agents || keeps_waiting) && !matches!(request.command, Command::Turn(_));
    if let Some(engine) = last.engine().filter(|_| goes_around_engine) {
        return Err(InvokeErrorKind::Conflict.because(format_args!(
            "the last call runs on {engine}: answer it through its handle there, or deny all that it waits for"
        )));
    }
    let (mut call, can_run) = match resumed_record(past, request, last) {
        Ok(call) => (call, needs_agents || request.has_last_agents),
        Err(refusal) if needs_agents => return Err(refusal),
        Err(_) => (last.clone(), false),
    };
    // The invocation's kind of answer, data, limits and engine are for the call that is about to begin.
    let setup = Arc::make_mut(&mut call.setup);
    (setup.output, setup.data) = (last.setup.output.clone(), last.setup.data.clone());
    setup.budget = last.setup.budget;
    setup.accounts = last.setup.accounts.clone().or(setup.accounts.take());
    call.turn = last.turn.clone();
    draft.resume(call, answers);

    // An answer that the call has had already undoes neither a stop nor a limit.
    let stays_stopped = !state.is_under_way() && answers.is_empty();
    let is_answered = (!request.answers.is_empty() || state.has_taken_items) && !stays_stopped;
    for (index, slot) in draft.state.batch.slots.clone().iter().enumerate() {
        let still_runs = match &slot.progress {
            Progress::New if keeps_waiting => true,
            Progress::Answered(answer) => matches!(**answer, Verdict::Result(_)),
            Progress::ChildrenWait | Progress::Replied if keeps_waiting => true,
            _ if keeps_waiting && (slot.keeps_children || !slot.children.is_empty()) => true,
            Progress::Started if !slot.keeps_children && slot.children.is_empty() => {
                state.status == Status::Running
            }
            _ => is_answered && draft.state.has_unused_answer(slot),
        };
        let waits = keeps_waiting && draft.state.pending_in(slot).next().is_some();
        if !(slot.is_finished() || waits || still_runs && can_run) {
            draft.finish_tool(index, draft.state.result_if_given_up(slot));
        }
    }
    let still_runs =
        |child: &Child| keeps_waiting || can_run && is_answered && child.has_unused_answer();
    let ends = draft.state.background().filter(|child| !still_runs(child)).map(Child::given_up);
    for fact in Vec::from_iter(ends) {
        draft.add(fact);
    }
    let children_run = !draft.state.tree().background.is_empty();
    Ok(match (draft.state.batch.is_open() || children_run, can_run) {
        // The log keeps how the stopped call ended, for a repeat of its message.
        (false, _) if stays_stopped => begin(Draft::new(state), request),
        (false, _) => begin(draft, request),
        (true, true) => draft.then(Then::FinishTools),
        (true, false) => {
            draft.add(Fact::Suspended { used: last.used.clone().unwrap_or_default() });
            draft.then(Then::Wait)
        }
    })
}

/// Takes back the messages from the index `from` on, and begins a call in their place.
pub(super) fn begin_instead(
    past: Past<'_>,
    request: &Request<'_>,
    from: Option<usize>,
    cause: Cause,
) -> Result<Decision, Failure> {
    if !request.answers.is_empty() {
        return Err(
            InvokeErrorKind::InvalidInput.because("an edit or a regenerate takes no answers")
        );
    }
    let (mut draft, mut setup) =
        (Draft::new(past.state), CallSetup { cause, ..request.setup.clone() });
    if let Some(from) = from {
        draft.state = state_before(past.log, from)?;
        (draft.takes_back, setup.hidden_effects) = (Some(from), effects(past.log, from));
    }
    if let Cause::Regenerate(_) = setup.cause {
        // A message that the application appended, or that format 1 stored, has begun no call.
        let asked = past.log.messages.iter().rposition(Message::is_from_user);
        let is_in_call = |placed: &PlacedFact| {
            matches!(placed.fact, Fact::Began(_) | Fact::Resumed(_) | Fact::Ended { .. })
                && Some(placed.at) > asked
        };
        let has_call = past.state.is_under_way() || past.log.facts.iter().any(is_in_call);
        let last = past.state.call.as_ref().filter(|_| has_call);
        setup.message_id = last.map(|last| last.setup.message_name().into());
    }
    let mut draft = begin_with(draft, request, setup);
    // The inbox's notes are no part of what is taken back. No item has the number 0.
    for note in from.into_iter().flat_map(|from| posted_notes(past.log, from)) {
        draft.add(Fact::Took { item: 0 });
        draft.add(note.clone());
    }
    // The follow-ups that wait are those of today, whichever waited back then. They come last, since
    // a store that erases an edit looks for what it hid just before its message.
    if draft.state.queued != past.state.queued {
        for _ in 0..draft.state.queued.len() {
            draft.add(Fact::Dequeued);
        }
        for message in past.state.queued.iter().cloned() {
            draft.add(Fact::Queued { message });
        }
    }
    Ok(draft.then(Then::Begin))
}

/// The notes that came from the inbox, from the message `from` on.
fn posted_notes(log: &Conversation, from: usize) -> impl Iterator<Item = &Message> {
    let last_facts = log.facts.chunk_by(|a, b| a.at == b.at).filter_map(<[_]>::last);
    last_facts
        .filter(move |placed| placed.at >= from && matches!(placed.fact, Fact::Took { .. }))
        .filter_map(|placed| log.messages.get(placed.at).filter(|message| message.is_note()))
}

pub(super) fn state_before(log: &Conversation, message: usize) -> Result<State, Failure> {
    let mut kept = log.clone();
    kept.rewind(message);
    kept.repair().map_err(|damage| InvokeErrorKind::InvalidInput.because(damage))
}
