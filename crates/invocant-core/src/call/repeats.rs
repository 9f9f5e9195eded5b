//! Notices a model that goes round in circles.
//!
//! A *step* is a reply with its tool results. It is *stale* if one of the few steps before it made
//! the same calls and got the same results. Only the last messages are read, and nothing is kept
//! between turns, so a call that is resumed comes to the same verdict.

use std::iter::from_fn;

use super::agent::ActiveAgent;
use super::prepare::real_call;
use super::run::Run;
use crate::error::{Failure, InvokeErrorKind};
use crate::message::{Message, ToolCall};
use crate::tool::is_same_json;

/// After so many stale steps in a row the model is told. That is the third of the same.
const TELL_AT: usize = 2;
/// After so many it is stopped.
const STOP_AT: usize = 4;
/// The most steps in a circle that is noticed.
const LONGEST_CIRCLE: usize = 4;

const NOTE: &str = "You keep making the same tool call, and it keeps giving the same result. Do not \
    make it again. Use the result that you have, try something else, or say what is in your way.";

#[derive(PartialEq)]
pub(super) enum Repeats {
    Bearable,
    TooMany,
}

/// Tells the model if it repeats itself. The note then ends the conversation, so no step is judged
/// twice, and a call that is tried again after the stop gets another turn.
pub(super) fn tell(agent: &ActiveAgent, run: &mut Run) -> Repeats {
    let stale = stale_steps(agent, in_view(run));
    if stale >= TELL_AT {
        run.journal.push(Message::note(NOTE));
    }
    let has_asked = run.journal.state.call.as_ref().is_some_and(|call| call.used.is_some());
    if stale == STOP_AT && has_asked { Repeats::TooMany } else { Repeats::Bearable }
}

pub(super) fn failure(agent: &ActiveAgent, run: &Run) -> Failure {
    let call = steps(in_view(run)).next().and_then(|step| step.calls.first());
    let call = call.map(|call| real_call(agent, call));
    InvokeErrorKind::MaxTurns.because(format_args!(
        "the agent {:?} was stopped, since it kept calling {:.64?} with the same arguments and \
         got the same result: if that is how the tool is used, mark it with Tool::polling",
        agent.id(),
        call.as_ref().map_or("", ToolCall::name),
    ))
}

/// The messages that the last cut kept, and all after it. A resumed call reads no earlier ones.
fn in_view(run: &Run) -> &[Message] {
    let cut = run.journal.state.cut.as_ref();
    let first = cut.map_or(0, |(at, checkpoint)| at.saturating_sub(checkpoint.cut.keeps));
    run.journal.log.messages.get(first..).unwrap_or_default()
}

/// How many stale steps the messages end with, up to [`STOP_AT`].
fn stale_steps(agent: &ActiveAgent, messages: &[Message]) -> usize {
    if messages.last().and_then(Message::as_tool_result).is_none() {
        return 0;
    }
    let is_polling = |call: &ToolCall| {
        let call = real_call(agent, call);
        agent.tool(call.name()).is_some_and(|tool| tool.0.is_polling)
            || agent.toolsets().any(|set| set.is_polling(call.name()))
    };
    let is_stale = |step: &Step<'_>| {
        steps(step.before).take(LONGEST_CIRCLE).any(|earlier| step.is_same_as(&earlier))
            && !step.calls.iter().any(is_polling)
    };
    steps(messages).take(STOP_AT).take_while(is_stale).count()
}

struct Step<'a> {
    before: &'a [Message],
    calls: &'a [ToolCall],
    results: &'a [Message],
}

/// The steps that `messages` end with, newest first. Any message but our own note is news to the
/// model, and so ends them.
fn steps(mut messages: &[Message]) -> impl Iterator<Item = Step<'_>> {
    from_fn(move || {
        if let [before @ .., last] = messages
            && last.is_note()
            && last.text() == NOTE
        {
            messages = before;
        }
        let at = messages.iter().rposition(|message| message.as_tool_result().is_none())?;
        let (calls, results) = (messages[at].tool_calls(), &messages[at + 1..]);
        messages = &messages[..at];
        (!calls.is_empty()).then_some(Step { before: messages, calls, results })
    })
}

impl Step<'_> {
    fn is_same_as(&self, other: &Self) -> bool {
        let mut results = self.results.iter().zip(other.results);
        self.calls.len() == other.calls.len()
            && self.calls.iter().zip(other.calls).all(|(own, other)| is_same_call(own, other))
            && results.all(|(own, other)| own.content() == other.content())
    }
}

fn is_same_call(own: &ToolCall, other: &ToolCall) -> bool {
    // Reading JSON allocates. Arguments that differ only in layout or order have the same letters,
    // and nearly all others are told apart by that.
    let letters = |call: &ToolCall| {
        let bytes = call.arguments().bytes().filter(|byte| !byte.is_ascii_whitespace());
        bytes.map(|byte| u64::from(byte).pow(3)).fold(0, u64::wrapping_add)
    };
    own.name() == other.name()
        && (own.arguments() == other.arguments()
            || letters(own) == letters(other) && is_same_json(own.arguments(), other.arguments()))
}
