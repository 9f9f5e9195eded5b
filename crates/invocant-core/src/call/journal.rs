//! A call's log as it grows. Each entry goes to the state, and to the store if there is one.

#[cfg(all(test, not(invocant_loom)))]
mod tests;

use std::collections::BTreeSet;
use std::task::{Context, Poll};

use super::session::OpenSession;
use crate::error::Failure;
use crate::log::{Conversation, Damage, Entry, Fact, Kind, Past, PlacedFact, State};
use crate::message::{Message, ToolResult};
use crate::reporter::Reporter;

#[derive(Default)]
pub(super) struct Journal {
    pub(super) log: Conversation,
    pub(super) state: State,
    pub(super) session: Option<Box<OpenSession>>,
    /// The keys of the entries that the session has taken back.
    pub(super) taken_back: BTreeSet<String>,
    /// The user's messages that were pushed onto a conversation while its batch was open.
    pub(super) held_back: Vec<Message>,
    /// Whether the state has taken the entries that the call started with.
    pub(super) is_read: bool,
    /// The whole log and its state, while the journal looks back.
    present: Option<Box<(Conversation, State)>>,
}

/// The part of a journal that records facts, for while a request borrows its messages.
pub(super) struct Ledger<'a> {
    facts: &'a mut Vec<PlacedFact>,
    pub(super) state: &'a mut State,
    session: Option<&'a mut OpenSession>,
}

impl Journal {
    pub(super) fn unread(mut log: Conversation) -> Self {
        Self { held_back: log.remove_stand_ins(), log, ..Self::default() }
    }

    /// Folds the entries so far. If they are damaged, they stay as they are.
    pub(super) fn read(&mut self) -> Result<(), Damage> {
        (self.state, self.is_read) = (self.log.repair()?, true);
        for placed in &self.log.facts {
            if let Fact::Edited { keys } = &placed.fact {
                self.taken_back.extend(keys.iter().cloned());
            }
        }
        Ok(())
    }

    pub(super) fn past(&self) -> Past<'_> {
        Past { log: &self.log, state: &self.state, taken_back: &self.taken_back }
    }

    pub(super) fn split(&mut self) -> (&[Message], Ledger<'_>) {
        let (Conversation { messages, facts, .. }, session) =
            (&mut self.log, self.session.as_deref_mut());
        (messages, Ledger { facts, state: &mut self.state, session })
    }

    pub(super) fn add(&mut self, entry: Entry) {
        match entry.0 {
            Kind::Message(message) => self.push_alone(message),
            Kind::Fact(fact) => self.record(fact),
        }
    }

    pub(super) fn push(&mut self, message: Message) {
        if !self.state.queued.is_empty() && message.as_tool_result().is_none() {
            self.record(Fact::Proceeds);
        }
        self.push_alone(message);
    }

    fn push_alone(&mut self, message: Message) {
        let taken = self.state.take_message(&message);
        debug_assert_eq!(taken, Ok(()));
        self.split().1.queue(|| message.clone().into());
        self.log.messages.push(message);
    }

    pub(super) fn record(&mut self, fact: Fact) {
        self.split().1.record(fact);
    }

    /// Hides the messages from `index` on. A conversation just loses them, and a store is told so.
    pub(super) fn take_back(&mut self, index: usize) -> Result<(), Damage> {
        if let Some(session) = &mut self.session {
            session.take_back(&self.log.messages[index..]);
        }
        let lost =
            self.log.facts.iter().filter(|placed| placed.at > index && self.session.is_none());
        let keys = Vec::from_iter(lost.flat_map(|placed| match &placed.fact {
            Fact::Edited { keys } => keys.clone(),
            fact => Vec::from_iter(fact.key()),
        }));
        self.log.rewind(index);
        if !keys.is_empty() {
            self.log.record(Fact::Edited { keys });
        }
        self.read()
    }

    /// Sets aside all that came after the first so many facts, to give the result of that time.
    pub(super) fn look_back(&mut self, facts: usize) -> Result<(), Damage> {
        let Some(last) = self.log.facts.get(facts.wrapping_sub(1)) else { return Ok(()) };
        let messages = last.at;
        self.present = Some(Box::new((self.log.clone(), self.state.clone())));
        self.log.messages.truncate(messages);
        self.log.facts.truncate(facts);
        self.read()
    }

    /// Undoes [`look_back`](Self::look_back), so that the caller's conversation loses nothing.
    pub(super) fn catch_up(&mut self) {
        if let Some(present) = self.present.take() {
            (self.log, self.state) = *present;
        }
    }

    pub(super) fn finish_tool(&mut self, index: usize, result: ToolResult) {
        self.add(self.state.batch.entry_for(index, result));
        self.deliver_results();
    }

    /// Makes messages of the early results whose turn has come.
    pub(super) fn deliver_results(&mut self) {
        while let Some(result) = self.state.batch.next_early_result() {
            self.push(result);
        }
    }

    /// Gives each open call the result that it has as things stand.
    pub(super) fn give_up_batch(&mut self) {
        for result in Vec::from_iter(self.state.batch.results_so_far()) {
            self.push(result.into());
        }
    }
}

impl Ledger<'_> {
    pub(super) fn record(&mut self, fact: Fact) {
        let taken = self.state.take_fact(&fact);
        debug_assert_eq!(taken, Ok(()));
        self.queue(|| fact.clone().into());
        self.facts.push(PlacedFact { at: self.state.messages, fact });
    }

    fn queue(&mut self, entry: impl FnOnce() -> Entry) {
        let Some(session) = &mut self.session else { return };
        session.queue(entry());
        #[cfg(all(test, not(invocant_loom)))]
        tests::observe(session.position + session.queued.len() as u64, self.state);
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
