//! A call's log as it grows. Each entry goes to the state, and to the store or the parent's log.

#[cfg(all(test, not(invocant_loom)))]
mod tests;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::task::{Context, Poll};

use invocant_context::{InvokeContext, Metrics};

use super::session::OpenSession;
use super::uplink::Uplink;
use crate::children::Pause;
use crate::error::Failure;
use crate::log::{Conversation, Damage, Entry, Fact, Kind, Past, PlacedFact, State};
use crate::message::{Message, ToolResult};
use crate::reporter::Reporter;

#[derive(Default)]
pub(super) struct Journal {
    pub(super) log: Conversation,
    pub(super) state: State,
    pub(super) session: Option<Box<OpenSession>>,
    pub(super) parent: Option<Box<Uplink>>,
    /// While a new message waits for the last call's tools: what that call had used. The meter has only
    /// what they use now.
    pub(super) carried: Option<Arc<Metrics>>,
    requests_changed: bool,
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
    messages: &'a [Message],
    facts: &'a mut Vec<PlacedFact>,
    pub(super) state: &'a mut State,
    session: Option<&'a mut OpenSession>,
    pub(super) parent: Option<&'a mut Uplink>,
    carried: Option<&'a Metrics>,
    /// Whether other requests may be open than the listener was last told.
    pub(super) requests_changed: &'a mut bool,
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
        let named_message = self.session.as_ref().and_then(|session| session.named_message);
        Past { log: &self.log, state: &self.state, taken_back: &self.taken_back, named_message }
    }

    pub(super) fn split(&mut self) -> (&[Message], Ledger<'_>) {
        let Conversation { messages, facts, .. } = &mut self.log;
        let ledger = Ledger {
            messages,
            facts,
            state: &mut self.state,
            session: self.session.as_deref_mut(),
            parent: self.parent.as_deref_mut(),
            carried: self.carried.as_deref(),
            requests_changed: &mut self.requests_changed,
        };
        (messages, ledger)
    }

    pub(super) fn add(&mut self, entry: Entry) {
        match entry.0 {
            Kind::Message(message) => self.push_alone(message),
            Kind::Fact(fact) => self.record(fact),
        }
    }

    pub(super) fn push(&mut self, message: Message) {
        let is_open = !self.state.queued.is_empty() || !self.state.tree().background.is_empty();
        if is_open && message.as_tool_result().is_none() {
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

    /// Sends a child's last step, and tells its tool if it has more to do.
    pub(super) fn leave_parent(&mut self, pause: Option<Pause>) {
        let Some(mut parent) = self.parent.take() else { return };
        let log = (&self.log.messages[..], &self.log.facts[..]);
        parent.send(log);
        pause.inspect(|why| parent.pause(log, *why));
    }

    /// Makes messages of the early results whose turn has come.
    pub(super) fn deliver_results(&mut self) {
        while let Some(result) = self.state.batch.next_early_result() {
            self.push(result);
        }
    }

    /// Gives each open call the result that it has if it goes no further.
    pub(super) fn give_up_batch(&mut self) {
        for result in Vec::from_iter(self.state.results_if_given_up()) {
            self.push(result.into());
        }
    }
}

impl Ledger<'_> {
    pub(super) fn record(&mut self, fact: Fact) {
        let taken = self.state.take_fact(&fact);
        debug_assert_eq!(taken, Ok(()));
        self.queue(|| fact.clone().into());
        *self.requests_changed |= fact.touches_requests();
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
        match (&mut self.session, &mut self.parent) {
            (Some(session), _) => session.poll_save(reporter, cx),
            (_, Some(parent)) => parent.poll_save((self.messages, self.facts), cx),
            _ => Poll::Ready(Ok(())),
        }
    }

    pub(super) fn is_saved(&self) -> bool {
        self.session.as_ref().is_none_or(|session| session.is_saved())
            && self
                .parent
                .as_ref()
                .is_none_or(|parent| parent.is_saved((self.messages, self.facts)))
    }

    /// How many messages the store has been given.
    pub(super) fn version(&self) -> u64 {
        self.session.as_ref().map_or(0, |session| session.version)
    }

    /// Records a fact that the parent's log has already.
    pub(super) fn record_from_parent(&mut self, fact: Fact) {
        if let Some(parent) = &mut self.parent {
            parent.send((self.messages, self.facts));
            parent.skip_fact();
        }
        self.record(fact);
    }

    /// What the whole call has used, for the log.
    pub(super) fn used(&self, context: &InvokeContext) -> Metrics {
        self.carried.copied().unwrap_or_default() + context.meter().total()
    }
}
