//! Lets steering and follow-up messages into the conversation.

use super::run::Run;
use crate::context::InvokeContext;
use crate::event::EventKind;
use crate::message::{Content, Message};

/// Lets in all steering messages, and says whether there were any.
pub(super) fn admit_steering(run: &mut Run) -> bool {
    let mut messages = run.context().steering().drain();
    if let Some(supplied) = &run.options.supplied {
        messages.append(&mut supplied.steering().drain());
    }
    let has_any = !messages.is_empty();
    messages.into_iter().for_each(|message| deliver(run, message));
    has_any
}

/// Lets in the steering messages, or else one follow-up. With neither it closes the call's queues,
/// in the same step as finding them empty, and returns false.
pub(super) fn admit_next_or_close(run: &mut Run) -> bool {
    let is_empty =
        |context: &InvokeContext| context.steering().is_empty() && context.followup().is_empty();
    while !(run.options.supplied.as_ref().is_none_or(is_empty)
        && run.context().steering().close_if_empty())
    {
        if admit_steering(run) {
            return true;
        }
        let supplied = || run.options.supplied.as_ref()?.followup().pop();
        if let Some(message) = run.context().followup().pop().or_else(supplied) {
            deliver(run, message);
            return true;
        }
    }
    false
}

fn deliver(run: &mut Run, content: Content) {
    run.reporter.emit(|| EventKind::Delivered { content: content.clone() });
    run.journal.push(Message::user(content));
}
