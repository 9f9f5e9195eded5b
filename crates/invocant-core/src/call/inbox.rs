//! Lets a user's messages into the conversation, past the guardrails.

use invocant_context::InvokeContext;

use super::agent::ActiveAgent;
use super::by_turn;
use super::run::Run;
use crate::error::{Failure, Refusal};
use crate::event::EventKind;
use crate::message::{Content, Message};

/// Refused messages are kept until the call ends, so one more than this ends it.
const MAX_REFUSED: usize = 1024;

/// The messages that have left their queues and are not in the conversation. They live outside the
/// loop, so that they can be handed back if it is dropped while a guardrail runs.
#[derive(Default)]
pub(super) struct Inbox {
    refused: Vec<Content>,
    /// The next one is last.
    unchecked: Vec<Content>,
}

impl Inbox {
    pub(super) fn is_empty(&self) -> bool {
        self.refused.is_empty() && self.unchecked.is_empty()
    }

    pub(super) fn take_all(&mut self) -> Vec<Content> {
        self.refused.drain(..).chain(self.unchecked.drain(..).rev()).collect()
    }

    fn add(&mut self, messages: Vec<Content>) {
        if !messages.is_empty() {
            self.unchecked.splice(..0, messages.into_iter().rev());
        }
    }
}

/// Puts the call's first message through the guardrails of the agents that will take it.
pub(super) async fn check_first(named: &ActiveAgent, run: &mut Run) -> Result<(), Failure> {
    let Some(message) = &run.input.message else { return Ok(()) };
    let last = run.journal.state().call.as_ref().filter(|_| run.options.resumes_agent);
    let restored = last.map(|last| named.restore(&last.setup).map(Box::new)).transpose()?;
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
    let has_any = run.input.turn.is_some() && Box::pin(admit_from_turn(agent, run)).await?;
    run.inbox.add(run.context().steering().drain());
    if let Some(supplied) = &run.options.supplied {
        run.inbox.add(supplied.steering().drain());
    }
    Ok((!run.inbox.unchecked.is_empty() && Box::pin(deliver(agent, run)).await?) || has_any)
}

/// Lets in those of a turn's steering messages that the log has not counted. Each is saved together
/// with its count.
async fn admit_from_turn(agent: &ActiveAgent, run: &mut Run) -> Result<bool, Failure> {
    let mut has_any = false;
    while let Some(message) = by_turn::next_steer(run) {
        let checked = check(agent, message).await;
        by_turn::count_steer(run, checked.is_err());
        has_any |= enter(run, checked).is_ok();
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
    if run.input.turn.is_some() && admit_steering(agent, run).await? {
        return Ok(true);
    }
    let is_empty =
        |context: &InvokeContext| context.steering().is_empty() && context.followup().is_empty();
    while !(run.options.supplied.as_ref().is_none_or(is_empty) && run.open.close_queues_if_empty())
    {
        if admit_steering(agent, run).await? {
            return Ok(true);
        }
        let supplied = || run.options.supplied.as_ref()?.followup().pop();
        let followup = run.context().followup().pop().or_else(supplied);
        run.inbox.add(Vec::from_iter(followup));
        if Box::pin(deliver(agent, run)).await? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Checks the inbox's messages in order, and says whether any has entered.
async fn deliver(agent: &ActiveAgent, run: &mut Run) -> Result<bool, Failure> {
    let mut has_any = false;
    while let Some(message) = run.inbox.unchecked.last() {
        let checked = check(agent, message.clone()).await;
        let message = run.inbox.unchecked.pop();
        match enter(run, checked) {
            Ok(()) => has_any = true,
            Err(refusal) => {
                run.inbox.refused.extend(message);
                if run.inbox.refused.len() > MAX_REFUSED {
                    return Err(refusal.into());
                }
            }
        }
    }
    Ok(has_any)
}

fn enter(run: &mut Run, checked: Result<Content, Refusal>) -> Result<(), Refusal> {
    let content = checked.inspect_err(|refusal| {
        run.reporter.emit(|| EventKind::Refused { reason: refusal.to_string() });
    })?;
    run.reporter.emit(|| EventKind::Delivered { content: content.clone() });
    run.journal.push(Message::user(content));
    Ok(())
}

async fn check(agent: &ActiveAgent, mut message: Content) -> Result<Content, Refusal> {
    for guardrail in agent.guardrails() {
        message = guardrail.check(message).await?;
    }
    Ok(message)
}
