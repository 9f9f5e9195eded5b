//! Lets a user's messages into the conversation, past the guardrails.

use invocant_context::InvokeContext;

use super::agent::ActiveAgent;
use super::files::load_to_check;
use super::run::Run;
use crate::error::{Failure, Refusal};
use crate::event::EventKind;
use crate::log::{Fact, Item, Status, call_before};
use crate::message::{Content, File, Message};

/// Refused messages are kept until the call ends, so one more than this ends it.
const MAX_REFUSED: usize = 1024;
/// How many follow-ups wait with a suspended call. Further ones are handed back.
const MAX_QUEUED: usize = 1024;

/// Puts the call's first message through the guardrails of the agents that will take it.
pub(super) async fn check_first(named: &ActiveAgent, run: &mut Run) -> Result<(), Failure> {
    let Some(message) = run.input.message.as_ref().filter(|_| !run.has_begun()) else {
        return Ok(());
    };
    let last =
        run.options.resumes_agent.then(|| call_before(run.journal.past(), &run.input.command));
    let restored =
        last.flatten().map(|last| named.restore(&last.setup).map(Box::new)).transpose()?;
    let agent = restored.as_deref().unwrap_or(named);
    if !agent.has_guardrails() {
        run.input.is_checked = true;
        return Ok(());
    }
    match Box::pin(check(agent, message.clone())).await {
        Ok(message) => (run.input.message, run.input.is_checked) = (Some(message), true),
        Err(refusal) => {
            run.input.message = None;
            return Err(refusal.into());
        }
    }
    Ok(())
}

/// Lets in all steering messages, and says whether any has entered.
pub(super) async fn admit_steering(agent: &ActiveAgent, run: &mut Run) -> Result<bool, Failure> {
    let has_any = next_counted(run).is_some() && Box::pin(admit_counted(agent, run)).await?;
    let has_any =
        has_posted(run, is_steering) && Box::pin(admit_posted(agent, run, false)).await? || has_any;
    run.inbox.unchecked.extend(run.reporter.context.steering().drain());
    if let Some(supplied) = &run.options.supplied {
        run.inbox.unchecked.extend(supplied.steering().drain());
    }
    Ok((!run.inbox.unchecked.is_empty() && Box::pin(deliver(agent, run)).await?) || has_any)
}

/// Whether a steering message waits, wherever it is from.
pub(super) fn has_steering(run: &Run) -> bool {
    let mut contexts = run.options.supplied.iter().chain([run.context()]);
    contexts.any(|context| !context.steering().is_empty())
        || next_counted(run).is_some()
        || has_posted(run, is_steering)
}

fn is_steering(is_follow_up: bool) -> bool {
    !is_follow_up
}

/// Whether the session's inbox has a message for this call. `is_meant` is told whether that is a follow-up.
pub(super) fn has_posted(run: &Run, is_meant: fn(bool) -> bool) -> bool {
    let is_meant =
        |item: &Item| matches!(item, Item::Message { is_follow_up, .. } if is_meant(*is_follow_up));
    run.upkeep.remote.as_ref().is_some_and(|remote| remote.has(&run.journal.state, is_meant))
}

/// Lets in the steering messages of the session's inbox, or one follow-up. Each leaves the inbox in the
/// append that saves it.
async fn admit_posted(
    agent: &ActiveAgent,
    run: &mut Run,
    follows_up: bool,
) -> Result<bool, Failure> {
    let is_meant = |item: &Item| matches!(item, Item::Message { is_follow_up, .. } if *is_follow_up == follows_up);
    let mut has_any = false;
    while !(has_any && follows_up)
        && let Some(remote) = &mut run.upkeep.remote
        && let Some((item, Item::Message { message, handoffs, .. })) =
            remote.take(&run.journal.state, is_meant)
    {
        // An agent that has taken over since has guardrails that the message has not met.
        let is_checked =
            run.journal.state.call.as_ref().is_some_and(|call| call.setup.handoffs == handoffs);
        match if is_checked {
            Ok(message)
        } else {
            run.meanwhile(agent, check(agent, message)).await?
        } {
            Ok(message) => {
                run.journal.record(Fact::Took { item });
                enter(run, message);
                has_any = true;
            }
            Err(refusal) => announce(run, &refusal),
        }
    }
    Ok(has_any)
}

/// Lets in the notes of the session's inbox, and says whether there were any.
pub(super) fn admit_notes(run: &mut Run) -> bool {
    let mut has_any = false;
    while let Some(remote) = &mut run.upkeep.remote
        && let Some((item, Item::Note { text })) =
            remote.take(&run.journal.state, |it| matches!(it, Item::Note { .. }))
    {
        run.journal.record(Fact::Took { item });
        run.journal.push(Message::note(text));
        has_any = true;
    }
    has_any
}

/// The next steering message of an engine or a parent. They keep theirs, and the log counts them.
fn next_counted(run: &Run) -> Option<Content> {
    match &run.journal.parent {
        Some(parent) => Some((*parent.steering(run.journal.state.tree().steered)?).into()),
        None => run.logged_turn().and_then(|(turn, log)| turn.steer(log.steered)).cloned(),
    }
}

/// Lets in the messages that the log has not counted. Each is saved together with its count.
async fn admit_counted(agent: &ActiveAgent, run: &mut Run) -> Result<bool, Failure> {
    let mut has_any = false;
    while let Some(message) = next_counted(run) {
        let checked = run.meanwhile(agent, check(agent, message)).await?;
        run.journal.record(Fact::Steered { is_refused: checked.is_err() });
        match checked {
            Ok(message) => {
                enter(run, message);
                has_any = true;
            }
            Err(refusal) => announce(run, &refusal),
        }
        run.end_step().await?;
    }
    Ok(has_any)
}

/// Lets in the steering messages, or else one follow-up. With neither it closes the call's queues,
/// in the same step as finding them empty, and returns false.
pub(super) async fn admit_next_or_close(
    agent: &ActiveAgent,
    run: &mut Run,
) -> Result<bool, Failure> {
    let is_empty =
        |context: &InvokeContext| context.steering().is_empty() && context.followup().is_empty();
    loop {
        if admit_steering(agent, run).await? {
            return Ok(true);
        }
        if let Some(message) = run.journal.state.queued.front().cloned() {
            run.journal.record(Fact::Dequeued);
            enter(run, message);
            return Ok(true);
        }
        if has_posted(run, |_| true) && Box::pin(admit_posted(agent, run, true)).await? {
            return Ok(true);
        }
        if run.options.supplied.as_ref().is_none_or(is_empty) && run.open.close_queues_if_empty() {
            return Ok(false);
        }
        let supplied = || run.options.supplied.as_ref()?.followup().pop();
        run.inbox.unchecked.extend(run.context().followup().pop().or_else(supplied));
        if Box::pin(deliver(agent, run)).await? {
            return Ok(true);
        }
    }
}

/// Saves the call's follow-ups in its log, so that they wait with it. An engine keeps its own.
pub(super) async fn queue_followups(agent: &ActiveAgent, run: &mut Run) -> Result<(), Failure> {
    while run.turn().is_none()
        && run.journal.state.queued.len() < MAX_QUEUED
        && let Some(message) = run.context().followup().pop()
    {
        run.inbox.unchecked.push_back(message);
        if let Some(message) = check_next(agent, run).await? {
            run.journal.record(Fact::Queued { message });
        }
    }
    Ok(())
}

/// Checks the inbox's messages in order, and says whether any has entered.
async fn deliver(agent: &ActiveAgent, run: &mut Run) -> Result<bool, Failure> {
    let mut has_any = false;
    while !run.inbox.unchecked.is_empty() {
        if let Some(message) = check_next(agent, run).await? {
            enter(run, message);
            has_any = true;
        }
    }
    Ok(has_any)
}

/// Takes the first message out of the inbox, and gives it unless a guardrail refuses it.
async fn check_next(agent: &ActiveAgent, run: &mut Run) -> Result<Option<Content>, Failure> {
    let Some(message) = run.inbox.unchecked.front() else { return Ok(None) };
    let checked = run.meanwhile(agent, check(agent, message.clone())).await?;
    let message = run.inbox.unchecked.pop_front();
    let Err(refusal) = checked else { return Ok(checked.ok()) };
    announce(run, &refusal);
    run.inbox.returned.extend(message);
    if run.inbox.returned.len() > MAX_REFUSED { Err(refusal.into()) } else { Ok(None) }
}

/// Adds a message. If the call had its answer it goes on, and both are saved in one append.
fn enter(run: &mut Run, content: Content) {
    run.reporter.emit(|| EventKind::Delivered { content: content.clone() });
    run.journal.push(Message::user(content));
    let state = &run.journal.state;
    if let Some(call) = state.call.clone().filter(|_| state.status == Status::Completed) {
        run.journal.record(Fact::reopened(call));
    }
}

fn announce(run: &Run, refusal: &Refusal) {
    run.reporter.emit(|| EventKind::Refused { reason: refusal.to_string() });
}

async fn check(agent: &ActiveAgent, mut message: Content) -> Result<Content, Refusal> {
    if !message.files().all(File::is_loaded) {
        Box::pin(load_to_check(&message)).await?;
    }
    for guardrail in agent.guardrails() {
        message = guardrail.check(message).await?;
    }
    Ok(message)
}
