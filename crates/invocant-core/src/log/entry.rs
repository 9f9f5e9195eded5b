//! Entries as a store sees them.

use super::{Fact, Kind};
use crate::error::{StoreError, StoreErrorKind};
use crate::message::{Message, ToolResult};

/// The newest version of the stored format.
pub(super) const FORMAT: u32 = 3;

/// One entry of a session's log: a message, or a fact about a call, such as that a tool has started.
///
/// A store keeps entries in order and gives them back unchanged. It need not know what a fact
/// says: the methods here tell it all that it has to index.
#[derive(Clone, Debug, PartialEq)]
pub struct Entry(pub(crate) Kind);

/// Where a session's last call stands, by its log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum SessionStatus {
    /// It has ended, or there has been none.
    #[default]
    Idle,
    /// It has not ended. If nobody holds the session, its process died, its future was dropped, a
    /// shutdown handed it over, or an engine has it between two turns.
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
        Some(call.setup.message_name())
    }

    /// What a call may later look for with [`has_key`](crate::store::HistoryStore::has_key): the id of a
    /// message or of an answered request, or the key of a regenerate. It can be any text.
    pub fn key(&self) -> Option<String> {
        let Kind::Fact(fact) = &self.0 else { return None };
        fact.key()
    }

    /// The [`key`](Self::key) that a session has once it has had a message with this
    /// [id](crate::Invocation::client_message_id).
    pub fn message_key(id: &str) -> String {
        super::key::of_message(id)
    }

    /// If this entry takes back a part of the log: how many of the entries just before it are hidden,
    /// with any that were hidden already. This one is hidden too, and a cut among them is void.
    pub fn taken_back(&self) -> Option<u64> {
        match &self.0 {
            Kind::Fact(Fact::TakenBack { entries }) => Some(*entries),
            _ => None,
        }
    }

    /// Whether this entry is a step of a child's log. A call needs those only to go on with that child.
    pub fn is_of_child(&self) -> bool {
        matches!(self.0, Kind::Fact(Fact::Child { .. }))
    }

    /// Stands in a [`Log`](crate::store::Log) for so many children's entries that were
    /// [not read](crate::store::ReadLog::with_children_from). It is never stored.
    pub fn skipped(entries: u64) -> Self {
        Fact::Skipped { entries }.into()
    }

    /// The number of the [inbox's](crate::store::inbox) item that this entry takes. The store takes it out
    /// of the inbox in the same step as it appends the entry.
    pub fn taken_item(&self) -> Option<u64> {
        match &self.0 {
            Kind::Fact(Fact::Took { item }) => Some(*item),
            _ => None,
        }
    }

    /// How many places it has in the log.
    pub(super) fn width(&self) -> u64 {
        if let Kind::Fact(Fact::Skipped { entries }) = self.0 { entries } else { 1 }
    }

    /// If this entry's [`status`](Self::status) is `Running`: the engine that owns the call from here
    /// on. Such a call is never abandoned, though nobody holds its session between two turns.
    pub fn engine(&self) -> Option<&str> {
        let Kind::Fact(Fact::Began(call) | Fact::Resumed(call)) = &self.0 else { return None };
        call.engine()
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

    /// The entry as JSON, to store beside [`Conversation::VERSION`](crate::Conversation::VERSION).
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
        let version = FORMAT;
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

impl From<Fact> for Entry {
    fn from(fact: Fact) -> Self {
        Self(Kind::Fact(fact))
    }
}
