//! Entries as a store sees them.

use super::{Conversation, Fact};
use crate::error::{StoreError, StoreErrorKind};
use crate::message::{Message, ToolResult};

/// One entry of a session's log: a message, or a fact about a call, such as that a tool has started.
///
/// A store keeps entries in order and gives them back unchanged. It need not know what a fact
/// says: the methods here tell it all that it has to index.
#[derive(Clone, Debug, PartialEq)]
pub struct Entry(pub(crate) Kind);

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Kind {
    Message(Message),
    Fact(Fact),
}

/// Where a session's last call stands, by its log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum SessionStatus {
    /// It has ended, or there has been none.
    #[default]
    Idle,
    /// It has not ended. If nobody holds the session, its process died or its future was dropped.
    Running,
    /// It waits for an answer.
    Suspended,
}

impl Entry {
    /// The message, if this entry is one.
    pub fn as_message(&self) -> Option<&Message> {
        match &self.0 {
            Kind::Message(message) => Some(message),
            Kind::Fact(_) => None,
        }
    }

    /// If this entry says that a call has begun: the [id](crate::Invocation::client_message_id) of the
    /// user's message before it, or the call's own if it was given none. No such entry follows a
    /// steering or follow-up message.
    pub fn client_message_id(&self) -> Option<String> {
        let Kind::Fact(Fact::Began(call)) = &self.0 else { return None };
        Some(
            call.setup
                .message_id
                .as_deref()
                .map_or_else(|| call.setup.id.to_string(), str::to_owned),
        )
    }

    /// The tool result that this entry has. One that is ready before those of earlier tool calls is
    /// in the log twice: at once, and as a message when its turn has come.
    pub fn as_tool_result(&self) -> Option<&ToolResult> {
        match &self.0 {
            Kind::Message(message) => message.as_tool_result(),
            Kind::Fact(Fact::ToolFinished { result, .. }) => Some(result),
            Kind::Fact(_) => None,
        }
    }

    /// The status that the session has from this entry on, if this entry sets one.
    pub fn status(&self) -> Option<SessionStatus> {
        match &self.0 {
            Kind::Fact(Fact::Began(_) | Fact::Resumed(_)) => Some(SessionStatus::Running),
            Kind::Fact(Fact::Suspended { .. }) => Some(SessionStatus::Suspended),
            Kind::Fact(Fact::Ended { .. }) => Some(SessionStatus::Idle),
            _ => None,
        }
    }

    /// If this entry is a cut: how many of the messages before it a call still needs. It needs no
    /// other entry from before the cut.
    pub fn kept_messages(&self) -> Option<u64> {
        match &self.0 {
            Kind::Fact(Fact::Cut(checkpoint)) => Some(checkpoint.cut.keeps as u64),
            _ => None,
        }
    }

    /// The entry as JSON, to store beside [`Conversation::VERSION`].
    pub fn encode(&self) -> String {
        let json = match &self.0 {
            Kind::Message(message) => serde_json::to_string(message),
            Kind::Fact(fact) => serde_json::to_string(fact),
        };
        json.expect("an entry has only text for keys, and no serializer that can fail")
    }

    /// Reads what [`encode`](Self::encode) wrote under the version `format`, or a message of
    /// version 1. `position` is the entry's place in its log, for the error.
    ///
    /// # Errors
    ///
    /// `Incompatible` for a newer format, and `Damaged` for anything else that is not an entry.
    /// Neither quotes the entry.
    pub fn decode(position: u64, format: i64, json: &[u8]) -> Result<Self, StoreError> {
        let version = Conversation::VERSION;
        if format > version.into() {
            let message = format!(
                "entry {position} of the session has format version {format}, and this release of \
                 Invocant reads version {version}: upgrade Invocant"
            );
            return Err(StoreError::new(StoreErrorKind::Incompatible, message));
        }
        let message = serde_json::from_slice(json).map(Kind::Message);
        let kind = message.or_else(|_| serde_json::from_slice(json).map(Kind::Fact));
        kind.map(Self).map_err(|_| {
            let message = format!(
                "entry {position} of the session is neither a message nor a fact: restore it, or \
                 delete the session"
            );
            StoreError::new(StoreErrorKind::Damaged, message)
        })
    }
}

impl From<Message> for Entry {
    fn from(message: Message) -> Self {
        Self(Kind::Message(message))
    }
}

/// What a store has read of a session's log: all of it, or its end.
#[derive(Clone, Debug, Default)]
pub struct Log {
    entries: Vec<Entry>,
    skipped_entries: u64,
    skipped_messages: u64,
}

impl Log {
    /// A whole log, oldest entry first.
    pub fn new(entries: Vec<Entry>) -> Self {
        Self { entries, ..Self::default() }
    }

    /// Says that the log has `entries` more at its start, of which `messages` are messages. What is
    /// here must include the last cut, and the messages that it [keeps](Entry::kept_messages).
    #[must_use]
    pub fn with_skipped(self, entries: u64, messages: u64) -> Self {
        Self { skipped_entries: entries, skipped_messages: messages, ..self }
    }

    /// The entries that were read.
    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// The position that the next entry will have: the number of entries, skipped ones included.
    pub fn next_position(&self) -> u64 {
        self.skipped_entries + self.entries.len() as u64
    }

    /// The session's version: the number of its messages, skipped ones included.
    pub fn version(&self) -> u64 {
        self.skipped_messages + self.entries.iter().filter_map(Entry::as_message).count() as u64
    }

    /// The conversation that these entries are.
    pub fn into_conversation(self) -> Conversation {
        let is_partial = self.skipped_entries > 0;
        let last_cut = self.entries.iter().rposition(|entry| entry.kept_messages().is_some());
        // Facts from before the cut may speak of entries that were skipped.
        let first_fact = last_cut.filter(|_| is_partial).unwrap_or(0);
        let mut conversation = Conversation::new();
        for (position, entry) in self.entries.into_iter().enumerate() {
            match entry.0 {
                Kind::Fact(fact) if position >= first_fact => conversation.record(fact),
                Kind::Fact(_) => {}
                // Where old history had a gap, reading starts a little early, even inside a batch.
                Kind::Message(Message::Tool { .. })
                    if position < first_fact && conversation.messages.is_empty() => {}
                Kind::Message(message) => conversation.push(message),
            }
        }
        conversation
    }
}
