//! A call's log as it grows. Each entry goes to the state, and to the store if there is one.

#[cfg(all(test, not(invocant_loom)))]
mod tests;

use std::mem;
use std::sync::Arc;
use std::task::{Context, Poll};

use super::session::OpenSession;
use crate::error::Failure;
use crate::log::{Conversation, Damage, Entry, Fact, Kind, PlacedFact, Progress, State};
use crate::message::{Message, ToolResult};
use crate::reporter::Reporter;

/// The messages stand apart so that a request can borrow them while facts are being recorded.
#[derive(Default)]
pub(super) struct Journal {
    pub(super) messages: Vec<Message>,
    pub(super) ledger: Ledger,
    /// The user's messages that were pushed onto a conversation while its batch was open.
    pub(super) held_back: Vec<Message>,
    /// Whether the state has taken the entries that the call started with.
    pub(super) is_read: bool,
}

/// All of a journal but its messages.
#[derive(Default)]
pub(super) struct Ledger {
    pub(super) facts: Vec<PlacedFact>,
    pub(super) state: State,
    pub(super) session: Option<Box<OpenSession>>,
}

impl Journal {
    pub(super) fn unread(mut conversation: Conversation) -> Self {
        let held_back = conversation.remove_stand_ins();
        let ledger = Ledger { facts: conversation.facts, ..Ledger::default() };
        Self { messages: conversation.messages, ledger, held_back, is_read: false }
    }

    /// Folds the entries so far. If they are damaged, they stay as they are.
    pub(super) fn read(&mut self) -> Result<(), Damage> {
        if self.messages.is_empty() && self.ledger.facts.is_empty() {
            // Many calls may wait at once, so a new log has room for one exchange and no more.
            (self.messages, self.ledger.facts) = (Vec::with_capacity(2), Vec::with_capacity(2));
            self.is_read = true;
            return Ok(());
        }
        let mut conversation = self.take_conversation();
        let state = conversation.repair();
        (self.messages, self.ledger.facts) = (conversation.messages, conversation.facts);
        (self.ledger.state, self.is_read) = (state?, true);
        Ok(())
    }

    pub(super) fn take_conversation(&mut self) -> Conversation {
        let (messages, facts) = (mem::take(&mut self.messages), mem::take(&mut self.ledger.facts));
        Conversation { messages, facts, ..Conversation::default() }
    }

    pub(super) fn state(&self) -> &State {
        &self.ledger.state
    }

    /// Grows the log once for a reply with so many tool calls, their results and the next reply.
    pub(super) fn make_room_for_step(&mut self, calls: usize) {
        self.messages.reserve(calls + 2);
        self.ledger.facts.reserve(calls + 2);
    }

    pub(super) fn push(&mut self, message: Message) {
        let taken = self.ledger.state.take_message(&message);
        debug_assert_eq!(taken, Ok(()));
        self.ledger.queue(|| Kind::Message(message.clone()));
        self.messages.push(message);
    }

    /// Adds the messages that were held back, once no batch is open, and keeps the conversation
    /// valid: a reply's tool calls are answered as interrupted, and a result, which could answer
    /// nothing, is left out.
    pub(super) fn push_held_back(&mut self) {
        for message in mem::take(&mut self.held_back) {
            if message.as_tool_result().is_none() {
                self.push(message);
                self.give_up_batch();
            }
        }
    }

    pub(super) fn record(&mut self, fact: Fact) {
        self.ledger.record(fact);
    }

    /// Records the result of a tool call. Results become messages in the model's order, so one
    /// that is early is kept as a fact until its turn.
    pub(super) fn finish_tool(&mut self, index: usize, result: ToolResult) {
        if index == self.state().batch.first_open {
            self.push(result.into());
        } else {
            self.record(Fact::ToolFinished { index, result: Arc::new(result) });
        }
        self.deliver_results();
    }

    /// Makes messages of the early results whose turn has come.
    pub(super) fn deliver_results(&mut self) {
        while let Some(slot) = self.state().batch.slots.get(self.state().batch.first_open)
            && let Progress::Finished(result) = &slot.progress
        {
            self.push(ToolResult::clone(result).into());
        }
    }

    /// Gives each open call the result that it has as things stand.
    pub(super) fn give_up_batch(&mut self) {
        if self.state().batch.is_open() {
            for result in Vec::from_iter(self.state().batch.results_so_far()) {
                self.push(result.into());
            }
        }
    }
}

impl Ledger {
    pub(super) fn record(&mut self, fact: Fact) {
        let taken = self.state.take_fact(&fact);
        debug_assert_eq!(taken, Ok(()));
        self.queue(|| Kind::Fact(fact.clone()));
        self.facts.push(PlacedFact { at: self.state.messages, fact });
    }

    fn queue(&mut self, entry: impl FnOnce() -> Kind) {
        let Some(session) = &mut self.session else { return };
        session.queue(Entry(entry()));
        #[cfg(all(test, not(invocant_loom)))]
        tests::observe(session.position + session.queued.len() as u64, &self.state);
    }

    /// Ready when the store has confirmed every entry so far.
    pub(super) fn poll_save(
        &mut self,
        reporter: &Reporter,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), Failure>> {
        self.session.as_mut().map_or(Poll::Ready(Ok(())), |session| session.poll_save(reporter, cx))
    }
}
