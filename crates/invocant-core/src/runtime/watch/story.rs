//! Puts a call's saved entries and its unsaved text into one order. It does no I/O.

use std::collections::{BTreeSet, VecDeque};
use std::mem;

use crate::event::EventKind;
use crate::live::{Notice, Piece};
use crate::log::{Answer, Entry, Fact, Kind, State};
use crate::message::Message;

/// One thing that a [watched](crate::session::SessionHandle::watch) call has done.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Update {
    /// An entry of the log. Those of children are left out.
    #[non_exhaustive]
    Saved {
        /// Its position in the log.
        position: u64,
        /// The entry.
        entry: Entry,
    },
    /// What the call streams, and what no entry of its own says.
    ///
    /// Each reply's whole text comes as `Text` before its entry, and so does what the log keeps of an
    /// unfinished one. `Discard` withdraws that text, as when another process starts the reply again.
    /// `Request` and `RequestEnded` cover children too. `Reasoning`, `ToolArguments`, `ToolProgress`,
    /// `ProviderToolCall`, `Retry`, `Fallback`, `LeftOut` and `Refused` may be missed by a watcher that
    /// comes late or is far behind.
    Event(EventKind),
    /// All that was saved when the watch began has come.
    CaughtUp,
}

pub(super) struct Story {
    pub(super) updates: VecDeque<Update>,
    pub(super) state: State,
    /// How many entries and how many messages have been told.
    pub(super) position: u64,
    pub(super) messages: u64,
    /// Whether the log has moved on from the call.
    pub(super) is_over: bool,
    requests: BTreeSet<String>,
    /// What has been shown of a reply that is not saved.
    shown: Option<Shown>,
}

#[derive(Default)]
struct Shown {
    reasoning: String,
    text: String,
}

impl Story {
    /// Starts with `turn`, the last entries of a log that adds up to `state`.
    pub(super) fn new(turn: Vec<(u64, Entry)>, state: State, position: u64, messages: u64) -> Self {
        let (updates, requests) = Default::default();
        let mut story =
            Self { updates, state, position, messages, is_over: false, requests, shown: None };
        turn.into_iter().for_each(|(position, entry)| story.tell(position, entry));
        story.tell_requests();
        story.updates.push_back(Update::CaughtUp);
        story
    }

    /// Takes new entries, and a piece that was read before them.
    pub(super) fn take(&mut self, entries: Vec<(u64, Entry)>, piece: Option<Piece>) {
        let (draft, notices) =
            piece.map(|it| ((it.draft, it.is_whole, it.parts), it.notices)).unzip();
        let mut notices = VecDeque::from(notices.unwrap_or_default());
        for (position, entry) in entries {
            let is_next_call =
                matches!(entry.0, Kind::Fact(Fact::Began(_) | Fact::TakenBack { .. }));
            if is_next_call || self.state.take(&entry).is_err() {
                self.end_before_next_call();
                return;
            }
            let is_message = entry.as_message().is_some();
            if is_message || entry.as_tool_result().is_some() || entry.status().is_some() {
                self.tell_notices(&mut notices);
            }
            (self.position, self.messages) = (position + 1, self.messages + u64::from(is_message));
            let touches_requests = matches!(&entry.0, Kind::Fact(fact) if fact.touches_requests());
            self.tell(position, entry);
            if touches_requests || !self.requests.is_empty() {
                self.tell_requests();
            }
        }
        self.updates.extend(notices.into_iter().map(|notice| Update::Event(notice.event)));

        let Some((_, is_whole, parts)) =
            draft.filter(|(draft, ..)| draft.messages == self.messages)
        else {
            return;
        };
        if is_whole {
            self.discard();
        }
        for event in
            parts.into_iter().map(|part| part.into_event()).filter(|_| self.state.is_under_way())
        {
            let shown = self.shown.get_or_insert_default();
            match &event {
                EventKind::Text { text } => shown.text += text,
                EventKind::Reasoning { text } => shown.reasoning += text,
                _ => {}
            }
            self.updates.push_back(Update::Event(event));
        }
    }

    /// The next call's message comes just before the fact that it has begun, and in the same append.
    fn end_before_next_call(&mut self) {
        while let Some(Update::Saved { entry, .. }) = self.updates.back()
            && entry.as_message().is_some_and(Message::is_from_user)
        {
            self.updates.pop_back();
        }
        self.is_over = true;
    }

    fn tell(&mut self, position: u64, entry: Entry) {
        match &entry.0 {
            Kind::Fact(Fact::Child { .. }) => return,
            Kind::Fact(Fact::Answered { id, answer, by, always }) if self.requests.remove(id) => {
                let answer =
                    Some(Answer { verdict: (**answer).clone(), by: by.clone(), always: *always });
                self.updates
                    .push_back(Update::Event(EventKind::RequestEnded { id: id.clone(), answer }));
            }
            Kind::Message(Message::Assistant { reply }) => {
                self.complete(reply.reasoning(), reply.content().text())
            }
            Kind::Fact(Fact::Ended { text, .. }) => self.complete("", text),
            Kind::Message(_) | Kind::Fact(Fact::Suspended { .. }) => self.discard(),
            Kind::Fact(_) => {}
        }
        self.updates.push_back(Update::Saved { position, entry });
    }

    /// Makes what has been shown equal to what was saved.
    fn complete(&mut self, reasoning: &str, text: &str) {
        if self.shown.as_ref().is_some_and(|shown| !text.starts_with(&shown.text)) {
            self.discard();
        }
        let shown = self.shown.take().unwrap_or_default();
        // Reasoning that has been missed has no place after the start of the text.
        let rest = reasoning
            .strip_prefix(&shown.reasoning)
            .filter(|rest| !rest.is_empty() && shown.text.is_empty());
        let reasoning = rest.map(|text| EventKind::Reasoning { text: text.to_owned() });
        let rest = text.strip_prefix(&shown.text).filter(|rest| !rest.is_empty());
        let text = rest.map(|text| EventKind::Text { text: text.to_owned() });
        self.updates.extend(reasoning.into_iter().chain(text).map(Update::Event));
    }

    fn discard(&mut self) {
        let shown = self.shown.take().map(|shown| EventKind::Discard { text: shown.text });
        self.updates.extend(shown.map(Update::Event));
    }

    fn tell_notices(&mut self, notices: &mut VecDeque<Notice>) {
        while let Some(notice) = notices.pop_front_if(|notice| notice.messages <= self.messages) {
            self.updates.push_back(Update::Event(notice.event));
        }
    }

    fn tell_requests(&mut self) {
        // The requests of a cancelled call hold nothing up, so nobody should be asked about them.
        let open = if self.state.is_under_way() { self.state.pending() } else { Vec::new() };
        let told = mem::replace(
            &mut self.requests,
            open.iter().map(|request| request.id.clone()).collect(),
        );
        let gone = told
            .difference(&self.requests)
            .map(|id| EventKind::RequestEnded { id: id.clone(), answer: None });
        let new = open.into_iter().filter(|request| !told.contains(&request.id));
        let new = new.map(|request| EventKind::Request { request: request.clone() });
        self.updates.extend(gone.chain(new).map(Update::Event));
    }
}
