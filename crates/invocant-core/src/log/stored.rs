//! A session's log as a store reads it, with what was taken back.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;

use super::tree::FORMAT_2_IDS;
use super::{Conversation, Entry, Fact, Kind, State};
use crate::error::InvokeErrorKind;
use crate::message::Message;

/// Opens a conversation that was read from a cut, if that keeps nothing of the user's to start with.
const NOT_READ: &str = "[the start of this conversation was not read]";

/// What a store has read of a session's log: all of it, or its end.
#[derive(Clone, Debug, Default)]
pub struct Log {
    entries: Vec<Entry>,
    skipped_entries: u64,
    skipped_messages: u64,
}

/// Where in a log each child's entries start.
#[derive(Default)]
pub(crate) struct ChildStarts {
    by_id: BTreeMap<u64, u64>,
    last_batch: Option<u64>,
}

impl ChildStarts {
    /// `None` if that is before what was read.
    pub(crate) fn of(&self, id: u64) -> Option<u64> {
        if id >= FORMAT_2_IDS { self.last_batch } else { self.by_id.get(&id).copied() }
    }
}

impl Log {
    /// A whole log, oldest entry first.
    pub fn new(entries: Vec<Entry>) -> Self {
        Self { entries, ..Self::default() }
    }

    /// Says that the log has `entries` more at its start, of which `messages` are visible messages.
    /// What is here must include the last visible cut, and the visible messages that it
    /// [keeps](Entry::kept_messages).
    #[must_use]
    pub fn with_skipped(self, entries: u64, messages: u64) -> Self {
        Self { skipped_entries: entries, skipped_messages: messages, ..self }
    }

    /// The entries that were read, with those that are [taken back](Entry::taken_back).
    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// The entries that are not taken back, each with its position in the log.
    pub fn visible_entries(&self) -> impl DoubleEndedIterator<Item = (u64, &Entry)> {
        let is_read = |entry: &Entry| !matches!(entry.0, Kind::Fact(Fact::Skipped { .. }));
        let entries =
            self.positioned().zip(self.visibility()).filter(|((_, entry), _)| is_read(entry));
        Vec::from_iter(entries.filter_map(|(entry, is_visible)| is_visible.then_some(entry)))
            .into_iter()
    }

    /// Every entry that was read, with its position.
    pub(crate) fn positioned(&self) -> impl Iterator<Item = (u64, &Entry)> {
        self.entries.iter().scan(self.skipped_entries, |next, entry| {
            Some((mem::replace(next, next.saturating_add(entry.width())), entry))
        })
    }

    /// The position that the next entry will have: the number of entries, skipped ones included.
    pub fn next_position(&self) -> u64 {
        self.entries.iter().map(Entry::width).fold(self.skipped_entries, u64::saturating_add)
    }

    /// The session's version: the number of its visible messages, skipped ones included.
    pub fn version(&self) -> u64 {
        let messages = self.visible_entries().filter_map(|(_, entry)| entry.as_message());
        self.skipped_messages + messages.count() as u64
    }

    /// What a fork adds to its copy, so that no tool call stays open in it and no approval can be used
    /// in both sessions. There is nothing to add to a log whose last call has ended in good order.
    pub fn closing_entries(&self) -> Vec<Entry> {
        let state = self.clone().into_conversation().repair().unwrap_or_default();
        let mut entries = give_up(&state);
        entries.extend(state.queued.iter().map(|_| Entry::from(Fact::Dequeued)));
        entries.extend((!state.tree().values.is_empty()).then(|| Fact::ValuesCleared.into()));
        entries
    }

    /// The conversation that the visible entries are.
    pub fn into_conversation(self) -> Conversation {
        let visible = self.visibility().into_iter().zip(self.entries);
        let entries =
            Vec::from_iter(visible.filter_map(|(is_visible, entry)| is_visible.then_some(entry.0)));
        let mut conversation = Conversation::new();
        conversation.is_partial = self.skipped_entries > 0;
        let last_cut = entries.iter().enumerate().rev().find_map(|(at, entry)| match entry {
            Kind::Fact(Fact::Cut(checkpoint)) if conversation.is_partial => {
                Some((at, checkpoint.clone()))
            }
            _ => None,
        });
        // Facts from before the cut may speak of entries that were skipped.
        let first_fact = last_cut.as_ref().map_or(0, |(at, _)| *at);
        for (at, entry) in entries.into_iter().enumerate() {
            let is_first = at < first_fact && conversation.messages.is_empty();
            match entry {
                Kind::Fact(fact) if at >= first_fact => conversation.record(fact),
                Kind::Fact(_) => {}
                // Where old history had a gap, reading starts a little early, even inside a batch.
                Kind::Message(Message::Tool { .. }) if is_first => {}
                // No provider takes a conversation that starts with a reply.
                Kind::Message(reply @ Message::Assistant { .. }) if is_first => {
                    let question = last_cut.iter().flat_map(|(_, it)| &it.cut.request).next_back();
                    conversation
                        .push(question.cloned().unwrap_or_else(|| Message::from_loop(NOT_READ)));
                    conversation.push(reply);
                }
                Kind::Message(message) => conversation.push(message),
            }
        }
        conversation
    }

    pub(crate) fn starts_of_children(&self) -> ChildStarts {
        let mut starts = ChildStarts::default();
        for (position, entry) in self.positioned() {
            match &entry.0 {
                Kind::Fact(Fact::ChildStarted(child)) => {
                    _ = starts.by_id.insert(child.id, position)
                }
                Kind::Fact(Fact::ToolsCalled { .. }) => starts.last_batch = Some(position),
                _ => {}
            }
        }
        starts
    }

    /// The keys of the entries that are taken back.
    pub(crate) fn hidden_keys(&self) -> BTreeSet<String> {
        let entries = self.entries.iter().zip(self.visibility());
        entries.filter(|(_, is_visible)| !is_visible).filter_map(|(entry, _)| entry.key()).collect()
    }

    /// For each entry, whether it is visible.
    fn visibility(&self) -> Vec<bool> {
        let (mut visibility, mut hidden) = (vec![false; self.entries.len()], 0);
        for (is_visible, entry) in visibility.iter_mut().zip(&self.entries).rev() {
            match (hidden, entry.taken_back()) {
                (0, None) => *is_visible = true,
                (0, Some(entries)) => hidden = entries,
                _ => hidden = u64::saturating_sub(hidden, entry.width()),
            }
        }
        visibility
    }
}

/// The entries that give up the last call's open tool calls and children, and end it as cancelled.
fn give_up(state: &State) -> Vec<Entry> {
    let results = state.results_if_given_up();
    let mut entries =
        Vec::from_iter(results.into_iter().map(|result| Message::from(result).into()));
    entries.extend(state.give_up_background().into_iter().map(Entry::from));
    if state.is_under_way() {
        entries.push(Fact::given_up(InvokeErrorKind::Cancelled).into());
    }
    entries
}
