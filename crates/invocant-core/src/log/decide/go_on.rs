//! The entries by which the last call goes on.

use std::collections::BTreeSet;
use std::sync::Arc;

use invocant_context::Budget;

use super::draft::Draft;
use crate::error::{Failure, InvokeErrorKind};
use crate::log::command::{Command, Decision, Past, Request, Then};
use crate::log::{Answer, CallRecord, CallSetup, OutputRecord, Pending, State, Status, TurnRecord};

pub(super) fn go_on(
    past: Past<'_>,
    request: &Request<'_>,
    answers: &[(String, Answer)],
    then: Then,
) -> Result<Decision, Failure> {
    let state = past.state;
    let is_idle = state.batch.slots.iter().all(|slot| slot.is_waiting() || slot.is_finished());
    let only_waits =
        state.status == Status::Suspended && is_idle && !state.can_run() && state.is_waiting();
    if answers.is_empty() && only_waits && !request.waits_for_answers {
        return Err(suspended(state));
    }
    let Some(last) = state.call.as_ref().filter(|_| state.status != Status::None) else {
        return Err(
            InvokeErrorKind::Conflict.because("the conversation has moved on from that call")
        );
    };
    let mut draft = Draft::new(state);
    draft.resume(resumed_record(past, request, last)?, answers);
    Ok(draft.then(then))
}

pub(crate) fn suspended(state: &State) -> Failure {
    let tools = Vec::from_iter(state.pending().into_iter().map(Pending::tool));
    InvokeErrorKind::Suspended.because(format_args!(
        "the call waits for an answer about {}: give one for each of error.pending() with \
         Invocation::answer",
        tools.join(", ")
    ))
}

/// The record of a call that has used nothing yet.
pub(super) fn first_record(setup: Arc<CallSetup>, request: &Request<'_>) -> CallRecord {
    let turn = match request.command {
        Command::Turn(turn) => {
            let (engine, key) = (Some(turn.engine.clone()), turn.key.clone());
            Some(Box::new(TurnRecord {
                engine,
                key,
                is_stopped: false,
                steered: 0,
                refused: Vec::new(),
            }))
        }
        _ => None,
    };
    CallRecord {
        setup,
        used: None,
        told: None,
        turns_left: request.max_turns,
        repairs: 0,
        continuations: 0,
        has_replied: false,
        is_past_last_turn: false,
        deaths: 0,
        turn,
    }
}

/// The record with which `last` would go on, or why it may not.
pub(super) fn resumed_record(
    past: Past<'_>,
    request: &Request<'_>,
    last: &CallRecord,
) -> Result<CallRecord, Failure> {
    let (state, own, was) = (past.state, &request.setup, &*last.setup);
    let turn = match request.command {
        Command::Turn(turn) if turn.is_of(last) => Some(turn),
        _ => None,
    };
    // A turn that was stopped or failed has not ended its call, which the next attempt goes on with.
    let was_stopped = state.status == Status::Stopped && turn.is_none();
    // With no tool left to run, a stopped call can be tried again with another model or agent.
    let is_retry = was_stopped && !state.batch.is_open() && state.tree().background.is_empty();
    // Naming an agent that had no part in the call hands the call to it, as to a fallback.
    let had_part =
        was.earlier_agents.iter().chain([&was.agent]).any(|agent| agent.id == own.agent.id);
    let hands_over = is_retry && !had_part && !request.resumes_agent;
    check_nothing_is_missing(was, own, hands_over)?;

    let mut setup = merged(was, own);
    setup.retries = setup.retries.wrapping_add(was_stopped.into());
    if own.budget != Budget::new() {
        setup.budget = own.budget;
    }
    if own.accounts.is_some() && (was.accounts.is_none() || *request.command != Command::Recover) {
        setup.accounts.clone_from(&own.accounts);
    }
    if is_retry && was.agent.id == own.agent.id && !was.agent.has_hooks {
        setup.agent = own.agent.clone();
    }
    // A call that was cancelled or failed counts from zero, so that one which met a limit can go on.
    let mut call = first_record(Arc::new(setup), request);
    if !was_stopped {
        // An invocation that was killed gave no result, so the next result has to tell what it used.
        let told = if state.status == Status::Running { &last.told } else { &last.used };
        call =
            CallRecord { setup: call.setup, turn: call.turn, told: told.clone(), ..last.clone() };
    }
    // A rewind or a drop also leaves a call running in the log, so only a recovery counts one more death.
    call.deaths = deaths(state).saturating_sub((*request.command != Command::Recover).into());
    // A job that takes over another's call keeps its own record, by which its next turns find the call.
    let takes_over = call.turn.is_some() && turn.is_none();
    if let Some(mut record) = last.turn.clone().filter(|_| !takes_over) {
        record.engine = turn.map(|turn| turn.engine.clone());
        record.refused.retain(|number| Some(*number) >= turn.and_then(|turn| turn.steered));
        call.turn = Some(record);
    }
    if hands_over {
        call.hand_off(own.agent.clone());
    }
    Ok(call)
}

/// How often in a row the last call has died with nothing done, if nobody runs it now.
pub(super) fn deaths(state: &State) -> u8 {
    let died =
        state.call.as_ref().filter(|_| state.status == Status::Running && !state.has_progressed);
    died.map_or(0, |call| call.deaths.saturating_add(1))
}

/// The log cannot store code, so the invocation has to bring again what the call had of that.
fn check_nothing_is_missing(
    was: &CallSetup,
    own: &CallSetup,
    hands_over: bool,
) -> Result<(), Failure> {
    let why = if own.hooks < was.hooks {
        "the call had hooks that this one lacks, and it never goes on with fewer checks: give it a \
         context with its hooks"
    } else if was.has_own_model && !own.has_own_model && !hands_over {
        "the call had a model of its own, and it never goes on with the agent's unasked: give it one \
         with Invocation::model"
    } else if own.replaced_extensions < was.replaced_extensions {
        "the call had its own extension in place of the runtime's, such as a workspace, and it never \
         goes on with the runtime's unasked: give it that again with Invocation::extension"
    } else {
        return Ok(());
    };
    Err(InvokeErrorKind::InvalidInput.because(why))
}

/// The call's set-up, with what the invocation that resumes it adds.
fn merged(was: &CallSetup, own: &CallSetup) -> CallSetup {
    let mut seen = BTreeSet::new();
    CallSetup {
        id: own.id,
        first_id: Some(was.lasting_id()),
        data: own.data.clone().or(was.data.clone()),
        traceparent: own.traceparent.or(&was.traceparent),
        request_id: own.request_id.clone().or(was.request_id.clone()),
        hooks: own.hooks,
        has_own_model: own.has_own_model,
        replaced_extensions: own.replaced_extensions,
        handoff_enabled: was.handoff_enabled || own.handoff_enabled,
        tools: match (&was.tools, &own.tools) {
            (Some(was), Some(own)) => Some(Arc::new(was.and(own))),
            (was, own) => was.as_ref().or(own.as_ref()).cloned(),
        },
        skills: was
            .skills
            .iter()
            .chain(&own.skills)
            .filter(|id| seen.insert(*id))
            .cloned()
            .collect(),
        output: if own.output == OutputRecord::Text { &was.output } else { &own.output }.clone(),
        ..was.clone()
    }
}
