//! Finds earlier calls in a log, by the facts that began them.

use crate::log::command::{Past, Request};
use crate::log::{CallRecord, Cause, Fact};
use crate::message::Message;

/// Where a call began.
#[derive(Clone, Copy)]
pub(super) struct Began<'a> {
    pub(super) call: &'a CallRecord,
    /// Its index among the facts.
    index: usize,
}

impl<'a> Began<'a> {
    pub(super) fn last(past: Past<'a>, is_meant: impl Fn(&CallRecord) -> bool) -> Option<Self> {
        past.log.facts.iter().enumerate().rev().find_map(|(index, placed)| match &placed.fact {
            Fact::Began(call) if is_meant(call) => Some(Self { call, index }),
            _ => None,
        })
    }

    /// The call that the message with this id began.
    pub(super) fn of_message(past: Past<'a>, id: &str) -> Option<Self> {
        Self::last(past, |CallRecord { setup, .. }| {
            let has_id = setup
                .message_id
                .as_deref()
                .map_or_else(|| setup.message_name() == id, |own| own == id);
            has_id && !matches!(setup.cause, Cause::Regenerate(_))
        })
    }

    /// The last call that has answered its message, which is another after a regenerate.
    pub(super) fn latest_call(self, past: Past<'a>) -> Self {
        let name = self.call.setup.message_name();
        Self::last(past, |call| call.setup.message_name() == name).unwrap_or(self)
    }

    pub(super) fn message_index(self, past: Past<'_>) -> Option<usize> {
        past.log.messages[..past.log.facts[self.index].at].iter().rposition(Message::is_from_user)
    }

    pub(super) fn has_message(self, past: Past<'_>, request: &Request<'_>) -> bool {
        let asked = request.message.or(request.pushed.last().map(Message::content));
        self.message_index(past).map(|at| past.log.messages[at].content()) == asked
    }

    pub(super) fn is_last(self, past: Past<'_>) -> bool {
        self.index + 1 + self.later_facts(past).count() == past.log.facts.len()
    }

    /// How many facts the log had when the call ended for the last time, unless it went on after that.
    pub(super) fn end(self, past: Past<'_>) -> Option<usize> {
        let changes = self.later_facts(past).enumerate();
        let last = changes
            .filter(|(_, fact)| matches!(fact, Fact::Resumed(_) | Fact::Ended { .. }))
            .last()?;
        matches!(last.1, Fact::Ended { .. }).then_some(self.index + last.0 + 2)
    }

    /// The facts from here to the next call.
    fn later_facts(self, past: Past<'_>) -> impl Iterator<Item = &Fact> {
        let later = past.log.facts[self.index + 1..].iter().map(|placed| &placed.fact);
        later.take_while(|fact| !matches!(fact, Fact::Began(_)))
    }
}
