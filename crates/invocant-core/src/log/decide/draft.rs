use crate::log::command::{Decision, Then};
use crate::log::{Answer, CallRecord, Entry, Fact, State};
use crate::message::{Message, ToolResult};

/// The entries of a decision so far, and the state that they lead to.
pub(super) struct Draft {
    pub(super) state: State,
    pub(super) takes_back: Option<usize>,
    entries: Vec<Entry>,
}

impl Draft {
    pub(super) fn new(state: &State) -> Self {
        Self { state: state.clone(), takes_back: None, entries: Vec::new() }
    }

    pub(super) fn add(&mut self, entry: impl Into<Entry>) {
        let entry = entry.into();
        let taken = self.state.take(&entry);
        debug_assert_eq!(taken, Ok(()));
        self.entries.push(entry);
    }

    pub(super) fn resume(&mut self, call: CallRecord, answers: &[(String, Answer)]) {
        // Nobody knows whether the tools of a reply from outside the loop have run.
        if self.state.batch.id.is_none() {
            self.give_up_batch();
        }
        self.add(Fact::Resumed(call));
        for (id, answer) in answers.iter().cloned() {
            self.add(Fact::answered(id, answer));
        }
    }

    pub(super) fn finish_tool(&mut self, index: usize, result: ToolResult) {
        self.add(self.state.batch.entry_for(index, result));
        while let Some(result) = self.state.batch.next_early_result() {
            self.add(result);
        }
    }

    /// Closes the batch, with whatever it waits for.
    pub(super) fn give_up_batch(&mut self) {
        for result in self.state.results_if_given_up() {
            self.add(Message::from(result));
        }
    }

    pub(super) fn give_up_background(&mut self) {
        for fact in self.state.give_up_background() {
            self.add(fact);
        }
    }

    pub(super) fn into_entries(self) -> Vec<Entry> {
        self.entries
    }

    pub(super) fn then(self, then: Then) -> Decision {
        Decision::Append { takes_back: self.takes_back, entries: self.entries, then }
    }
}

/// The facts that close what a rewind has opened again. The follow-ups may have been delivered, and the
/// children may have run their tools, so neither must come a second time.
pub(super) fn undo_stale(state: &State) -> Vec<Fact> {
    let mut facts = if state.was_rewound { state.give_up_background() } else { Vec::new() };
    if state.has_stale_followups() {
        facts.extend(state.queued.iter().map(|_| Fact::Dequeued));
    }
    facts
}
