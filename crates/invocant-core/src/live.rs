//! What a running call has streamed and not saved, for those who watch it.
//!
//! Nothing here is queued for a reader. Each has a [`Cursor`], and takes what is new when it is ready,
//! so a slow one holds up nobody and costs no memory. A watcher in another process has a copy, which
//! [`Piece`]s keep up to date.

use std::collections::VecDeque;

use invocant_context::CallId;
use serde::{Deserialize, Serialize};

use crate::event::EventKind;

/// How many notices are kept. A watcher that is further behind misses the oldest.
const MAX_NOTICES: usize = 256;

#[derive(Default)]
pub(crate) struct Live {
    draft: Draft,
    parts: Vec<Part>,
    notices: VecDeque<Notice>,
    last_notice: u64,
    /// Whether it has had the reply from its start. The text can be made up for, and the rest cannot.
    is_from_start: bool,
}

/// Names one attempt at a reply.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Draft {
    call: Option<CallId>,
    attempt: u64,
    /// How many messages the session has before that reply.
    pub(crate) messages: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Part {
    kind: PartKind,
    text: String,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum PartKind {
    Text,
    Reasoning,
    Arguments { index: usize, id: String, name: String },
}

/// An event that no entry records, such as a tool's progress.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Notice {
    number: u64,
    /// How many messages the session had then.
    pub(crate) messages: u64,
    pub(crate) event: EventKind,
}

/// How far a reader has come.
#[derive(Clone, Copy, Default)]
pub(crate) struct Cursor {
    draft: Draft,
    /// How many parts it has begun, and how many bytes it has of the last of those.
    parts: usize,
    bytes: usize,
    notice: u64,
}

/// What is new to a reader.
#[derive(Serialize, Deserialize)]
pub(crate) struct Piece {
    pub(crate) draft: Draft,
    /// Whether its parts are the whole draft so far.
    pub(crate) is_whole: bool,
    pub(crate) parts: Vec<Part>,
    pub(crate) notices: Vec<Notice>,
}

impl Live {
    /// Starts in the middle of a call, which has streamed `text` of its reply.
    pub(crate) fn start(call: CallId, messages: u64, text: String) -> Self {
        let mut live = Self {
            draft: Draft { call: Some(call), attempt: 0, messages },
            is_from_start: false,
            ..Self::default()
        };
        if !text.is_empty() {
            live.push(PartKind::Text, &text);
        }
        live
    }

    pub(crate) fn take_event(&mut self, event: &EventKind) {
        use EventKind::{
            Discard, Fallback, LeftOut, ProviderToolCall, Reasoning, Refused, Retry, Saved, Text,
            ToolArguments, ToolProgress,
        };
        match event {
            Text { text } => self.push(PartKind::Text, text),
            Reasoning { text } => self.push(PartKind::Reasoning, text),
            ToolArguments { index, id, name, text } if self.is_from_start => {
                self.push(
                    PartKind::Arguments { index: *index, id: id.clone(), name: name.clone() },
                    text,
                );
            }
            Discard { .. } => self.begin(Draft { attempt: self.draft.attempt + 1, ..self.draft }),
            Saved { messages } if *messages != self.draft.messages => {
                self.begin(Draft { messages: *messages, ..self.draft })
            }
            ToolProgress { .. }
            | ProviderToolCall { .. }
            | Retry { .. }
            | Fallback { .. }
            | LeftOut { .. }
            | Refused { .. } => {
                let (number, messages) = (self.last_notice + 1, self.draft.messages);
                self.note(Notice { number, messages, event: event.clone() });
            }
            _ => {}
        }
    }

    /// Says that a request goes out now, so that all of its reply will be here.
    pub(crate) fn begin_request(&mut self) {
        self.is_from_start = true;
    }

    /// Brings a copy up to date.
    pub(crate) fn take_piece(&mut self, Piece { draft, is_whole, parts, notices }: Piece) {
        if draft.call != self.draft.call {
            *self = Self::default();
        }
        if is_whole {
            self.begin(draft);
        }
        if self.draft == draft {
            parts.into_iter().for_each(|Part { kind, text }| self.push(kind, &text));
        }
        self.draft.call = draft.call;
        for notice in notices {
            if notice.number > self.last_notice {
                self.note(notice);
            }
        }
    }

    /// What is new since `cursor`, if anything is, which then moves on.
    pub(crate) fn since(&self, cursor: &mut Cursor) -> Option<Piece> {
        let (is_whole, notice) = (cursor.draft != self.draft, cursor.notice);
        let notice = if cursor.draft.call == self.draft.call { notice } else { 0 };
        let (begun, bytes) = if is_whole { (0, 0) } else { (cursor.parts, cursor.bytes) };
        let last = begun.checked_sub(1).and_then(|index| self.parts.get(index));
        let rest = last.and_then(|part| {
            let text = part.text.get(bytes..).filter(|text| !text.is_empty())?;
            Some(Part { kind: part.kind.clone(), text: text.to_owned() })
        });
        let parts = Vec::from_iter(rest.into_iter().chain(self.parts.iter().skip(begun).cloned()));
        let first_new = self.notices.partition_point(|it| it.number <= notice);
        let notices = Vec::from_iter(self.notices.range(first_new..).cloned());
        let bytes = self.parts.last().map_or(0, |part| part.text.len());
        *cursor =
            Cursor { draft: self.draft, parts: self.parts.len(), bytes, notice: self.last_notice };
        let is_new = is_whole || !parts.is_empty() || !notices.is_empty();
        is_new.then_some(Piece { draft: self.draft, is_whole, parts, notices })
    }

    fn begin(&mut self, draft: Draft) {
        self.draft = draft;
        self.parts.clear();
    }

    fn push(&mut self, kind: PartKind, text: &str) {
        match self.parts.last_mut() {
            Some(last) if last.kind == kind => last.text.push_str(text),
            _ => self.parts.push(Part { kind, text: text.to_owned() }),
        }
    }

    fn note(&mut self, notice: Notice) {
        if self.notices.len() == MAX_NOTICES {
            self.notices.pop_front();
        }
        self.last_notice = notice.number;
        self.notices.push_back(notice);
    }
}

impl Cursor {
    /// Has the next piece bring the whole draft again, but no notice twice.
    pub(crate) fn restart(&mut self) {
        self.draft.attempt = u64::MAX;
    }
}

impl Part {
    pub(crate) fn into_event(self) -> EventKind {
        let Self { kind, text } = self;
        match kind {
            PartKind::Text => EventKind::Text { text },
            PartKind::Reasoning => EventKind::Reasoning { text },
            PartKind::Arguments { index, id, name } => {
                EventKind::ToolArguments { index, id, name, text }
            }
        }
    }
}
