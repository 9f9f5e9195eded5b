//! From an invocation and a log to a running call: a new one, or the last one again.
//!
//! Everything that can refuse a call is checked before its first entry is recorded.

use std::collections::BTreeSet;
use std::mem;
use std::sync::Arc;

use super::agent::ActiveAgent;
use super::answers::{Answers, check_edits, new_answers};
use super::by_turn;
use super::dispatch::run_tools;
use super::journal::Journal;
use super::run::Run;
use super::session::OpenSession;
use crate::error::{Failure, InvokeErrorKind, StoreError, StoreErrorKind};
use crate::log::{
    CallRecord, CallSetup, Fact, OutputRecord, Progress, Slot, Status, ToolFilter, Verdict,
};
use crate::message::Message;
use crate::store::Session;
use crate::tool_state;

/// Finds the call's log, in the store or in its parent's, and folds it. Says whether it is that of
/// a child which has run before.
pub(super) async fn load(agent: &ActiveAgent, run: &mut Run) -> Result<bool, Failure> {
    let (shared, context) = (&agent.shared, &run.reporter.context);
    let mut has_run = false;
    if let (true, Some(store), Some(id)) =
        (run.options.uses_history, &shared.history, context.session())
    {
        Session::new(id)
            .check_id()
            .map_err(|error| InvokeErrorKind::InvalidInput.because(error))?;
        // A long call would otherwise read all of its earlier turns in each one.
        let loads_all = shared.loads_whole_history && run.input.turn.is_none();
        let open = OpenSession::open(&**store, id, loads_all, &run.reporter);
        let (session, conversation) = Box::pin(open).await?;
        run.journal = Journal::unread(conversation);
        run.journal.ledger.session = Some(session);
    } else if let Some(siblings) = tool_state::siblings(context) {
        let key = (agent.agent.0.id.clone(), run.input.message.clone().unwrap_or_default());
        if let Some(log) = siblings.take(&key.0, &key.1) {
            (run.journal, has_run) = (Journal::unread(log.conversation.into()), true);
            (run.input.message, run.input.notes, run.input.answers) =
                (None, Vec::new(), log.answers.into());
        }
        run.child_key = Some(Box::new(key));
    }

    let journal = &mut run.journal;
    journal.read().map(|()| has_run).map_err(|damage| match journal.ledger.session {
        Some(_) => StoreError::new(StoreErrorKind::Damaged, format!("stored {damage}")).into(),
        None => InvokeErrorKind::InvalidInput.because(format_args!("{damage}: remove it")),
    })
}

/// Leaves the log with a running call, and `agent` as that call's.
pub(super) async fn start(
    agent: &mut ActiveAgent,
    run: &mut Run,
    has_run: bool,
) -> Result<(), Failure> {
    // A repeated answer or child gets the recorded result, as it would have the first time.
    let brought_answers = !run.input.answers.is_empty();
    let is_repeat = has_run || brought_answers;
    let answers = new_answers(&run.journal, mem::take(&mut run.input.answers))?;
    let has_message = run.input.message.is_some() || !run.journal.held_back.is_empty();
    let state = run.journal.state();

    if run.is_on_copy_of_session && state.batch.id.is_some() && agent.shared.history.is_some() {
        return Err(InvokeErrorKind::InvalidInput.because(
            "the conversation is a copy of a stored session whose tool calls are still open, so they \
             could run twice: give the invocation that session's id, and no conversation",
        ));
    }
    let is_idle = |slot: &Slot| slot.is_waiting() || slot.is_finished();
    if answers.is_empty()
        && state.batch.is_waiting()
        && (has_message
            || state.status == Status::Suspended && state.batch.slots.iter().all(is_idle))
    {
        return Err(run.suspended());
    }
    if has_message {
        if state.batch.id.is_some() {
            Box::pin(finish_last_batch(agent, run, answers, brought_answers)).await?;
        }
        return begin(agent, run);
    }
    let answer = state.answer.and_then(|index| run.journal.messages.get(index));
    let goes_on = match state.status {
        Status::None => false,
        _ if by_turn::is_continuing(run) => true,
        Status::Running | Status::Suspended => true,
        // A tool's final result may have come before a sibling was stopped.
        Status::Stopped => {
            state.is_unanswered() || answer.and_then(Message::as_tool_result).is_some()
        }
        Status::Completed => is_repeat && !state.is_unanswered(),
    };
    match state.call.as_ref().filter(|_| goes_on) {
        Some(last) => {
            let resumed = plan_resume(agent, run, last.clone(), &answers)?;
            *agent = resume(run, resumed, answers);
            Ok(())
        }
        None if state.is_unanswered() => begin(agent, run),
        None => Err(InvokeErrorKind::InvalidInput
            .because("the message is blank, and the conversation has nothing left to answer")),
    }
}

fn begin(agent: &mut ActiveAgent, run: &mut Run) -> Result<(), Failure> {
    let last = run.journal.state().call.as_ref().filter(|_| run.options.resumes_agent);
    if let Some(last) = last {
        *agent = agent.restore(&last.setup)?;
    }
    let mut setup = Arc::new(new_setup(agent, run));
    if let Some(CallRecord { setup: last, .. }) = last {
        let setup = Arc::make_mut(&mut setup);
        (setup.earlier_agents, setup.handoffs) = (last.earlier_agents.clone(), last.handoffs);
    }
    agent.configure(&setup)?;
    agent.refresh(run, run.output.has_tools())?;

    run.is_admitted = true;
    run.journal.give_up_batch();
    run.journal.push_held_back();
    if let Some(message) = run.input.message.take() {
        run.journal.push(Message::user(message));
    }
    run.journal.record(Fact::Began(new_record(setup, agent, run)));
    Ok(())
}

/// The set-up of a call that starts now, with `agent`.
fn new_setup(agent: &ActiveAgent, run: &Run) -> CallSetup {
    let context = run.context();
    let tools = agent.overrides.as_ref().map(|overrides| &overrides.tools);
    CallSetup {
        id: run.open.id(),
        agent: agent.record(),
        first_id: None,
        cause: Default::default(),
        data: None,
        hidden_effects: Vec::new(),
        message_id: run.input.message_id.clone(),
        earlier_agents: Vec::new(),
        handoffs: 0,
        hooks: run.options.hooks,
        replaced_extensions: run.options.replaced_extensions,
        handoff_enabled: run.options.handoff_enabled,
        tools: tools.filter(|tools| **tools != ToolFilter::default()).cloned().map(Arc::new),
        has_own_model: agent.own_model().is_some(),
        skills: distinct(context.skills()),
        output: run.output.record(),
        budget: context.meter().budget(),
    }
}

/// The record of a call that has used nothing yet.
fn new_record(setup: Arc<CallSetup>, agent: &ActiveAgent, run: &Run) -> CallRecord {
    CallRecord {
        setup,
        used: None,
        told: None,
        turns_left: agent.agent.0.limits.max_turns,
        repairs: 0,
        continuations: 0,
        has_replied: false,
        is_past_last_turn: false,
        turn: by_turn::new_record(run),
    }
}

fn distinct(ids: &[String]) -> Vec<String> {
    if ids.is_empty() {
        return Vec::new();
    }
    let mut seen = BTreeSet::new();
    ids.iter().filter(|id| seen.insert(*id)).cloned().collect()
}

/// The agents and the record with which the last call would go on, or why it may not.
fn plan_resume(
    named: &ActiveAgent,
    run: &Run,
    mut call: CallRecord,
    answers: &Answers,
) -> Result<(ActiveAgent, CallRecord), Failure> {
    let (state, own, last) = (run.journal.state(), new_setup(named, run), &*call.setup);
    // A turn that was stopped or failed has not ended its call, which the next attempt goes on with.
    let was_stopped = state.status == Status::Stopped && !by_turn::is_continuing(run);
    // With no tool left to run, trying a stopped call again is much like making a new one.
    let is_retry = was_stopped && !state.batch.is_open();
    if own.hooks < last.hooks && !is_retry {
        return Err(InvokeErrorKind::InvalidInput.because(
            "the call had hooks that this one lacks, and it never goes on with fewer checks: give \
             it a context with its hooks",
        ));
    }
    if last.has_own_model && !own.has_own_model && !is_retry {
        return Err(InvokeErrorKind::InvalidInput.because(
            "the call had a model of its own, and it never goes on with the agent's unasked: give \
             it one with Invocation::model",
        ));
    }
    if own.replaced_extensions < last.replaced_extensions && !is_retry {
        return Err(InvokeErrorKind::InvalidInput.because(
            "the call had its own extension in place of the runtime's, such as a workspace, and it \
             never goes on with the runtime's unasked: give it that again with Invocation::extension",
        ));
    }
    let mut setup = CallSetup {
        id: own.id,
        replaced_extensions: own.replaced_extensions,
        has_own_model: own.has_own_model,
        tools: match (&last.tools, &own.tools) {
            (Some(last), Some(own)) => Some(Arc::new(last.and(own))),
            (last, own) => last.as_ref().or(own.as_ref()).cloned(),
        },
        hooks: own.hooks,
        handoff_enabled: last.handoff_enabled || own.handoff_enabled,
        skills: distinct(&[&last.skills[..], &own.skills].concat()),
        ..last.clone()
    };
    if own.output != OutputRecord::Text {
        setup.output = own.output;
    }
    // A call that was cancelled or failed is tried afresh, or one that met a limit could not be.
    if was_stopped {
        setup.budget = own.budget;
        call = CallRecord { turn: call.turn, ..new_record(call.setup, named, run) };
    }
    if is_retry && setup.agent.id == own.agent.id && !setup.agent.has_hooks {
        setup.agent = own.agent.clone();
    }
    let had_part =
        setup.earlier_agents.iter().chain([&setup.agent]).any(|was| was.id == own.agent.id);
    call.setup = Arc::new(setup);
    // Naming an agent that had no part in the call hands the call to it, as to a fallback.
    if is_retry && !had_part && !run.options.resumes_agent {
        call.hand_off(own.agent);
    }

    let mut agent = named.restore(&call.setup)?;
    agent.configure(&call.setup)?;
    agent.refresh(run, state.batch.is_open() || call.setup.output != OutputRecord::LongText)?;
    // A child's answers are in its parent's log already, so there a bad edit is the tool's error.
    if run.child_key.is_none() {
        check_edits(&agent, &run.journal, answers)?;
    }
    Ok((agent, call))
}

fn resume(
    run: &mut Run,
    (agent, mut call): (ActiveAgent, CallRecord),
    answers: Answers,
) -> ActiveAgent {
    run.count_on_from(&mut call);
    Arc::make_mut(&mut call.setup).budget = run.context().meter().budget();
    call.turn = by_turn::new_record(run).or(call.turn);
    let output = &call.setup.output;
    let had_output =
        run.journal.state().call.as_ref().is_some_and(|last| last.setup.output == *output);
    run.output.resume(output, had_output, agent.model());
    record_resume(run, call, answers);
    agent
}

fn record_resume(run: &mut Run, call: CallRecord, answers: Answers) {
    run.is_admitted = true;
    if run.journal.state().batch.id.is_none() {
        run.journal.give_up_batch();
    }
    run.journal.record(Fact::Resumed(call));
    for (id, answer) in answers {
        run.journal.record(Fact::Answered { id, answer: Arc::new(answer), by: None });
    }
}

/// Settles the batch that the last call left open, so that a new message can follow it.
///
/// The user has moved on, so only two things still run: what this invocation answers, and an
/// idempotent tool that was killed. A denial needs no agent, so it always gets a session going.
async fn finish_last_batch(
    named: &ActiveAgent,
    run: &mut Run,
    answers: Answers,
    brought_answers: bool,
) -> Result<(), Failure> {
    let state = run.journal.state();
    let Some(last) = state.call.clone() else { return Ok(()) };
    let was_killed = state.status == Status::Running;
    let goes_on_waiting = state.batch.pending().count() > answers.len();
    let needs_agent =
        answers.iter().any(|(_, answer)| !matches!(answer, Verdict::Deny(_) | Verdict::Error(_)));
    let (agent, mut call) = match plan_resume(named, run, last.clone(), &answers) {
        Ok((agent, mut call)) => {
            Arc::make_mut(&mut call.setup).output = last.setup.output.clone();
            (Some(agent), call)
        }
        Err(refusal) if needs_agent => return Err(refusal),
        Err(_) => (None, last),
    };
    // If the message is taken, its call starts with counts and a budget of its own.
    if goes_on_waiting {
        run.count_on_from(&mut call);
    }
    record_resume(run, call, answers);

    for (index, slot) in run.journal.state().batch.slots.clone().into_iter().enumerate() {
        let still_runs = match slot.progress {
            Progress::New => goes_on_waiting || brought_answers && slot.approval.is_some(),
            Progress::ChildrenWait(_) => brought_answers,
            Progress::Started => was_killed,
            _ => true,
        };
        let is_left_alone = slot.is_finished() || slot.pending().next().is_some();
        if !(is_left_alone || still_runs && agent.is_some()) {
            run.finish_tool(index, slot.result_so_far(), None);
        }
    }
    match agent {
        Some(mut agent) => run_tools(&mut agent, run).await,
        None if run.journal.state().batch.is_open() => run.suspend().await,
        None => Ok(()),
    }
}
