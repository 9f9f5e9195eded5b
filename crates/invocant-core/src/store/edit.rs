//! The arguments of the methods by which an application changes sessions.

use std::fmt;
use std::ops::Range;

use serde_json::Value;

use super::names::{ids_with_prefix, starting_with};
use super::session::Session;
use crate::error::{StoreError, StoreErrorKind};
use crate::message::Message;

const MAX_METADATA_BYTES: usize = 64 * 1024;

/// The argument of [`HistoryStore::set_metadata`](super::HistoryStore::set_metadata).
#[derive(Clone, Copy)]
pub struct SetMetadata<'a> {
    session: Session<'a>,
    metadata: &'a Value,
    may_create: bool,
}

impl<'a> SetMetadata<'a> {
    /// Gives `session` this metadata, of at most 64 KiB as JSON. `Null` stands for none.
    pub fn new(session: Session<'a>, metadata: &'a Value) -> Self {
        Self { session, metadata, may_create: false }
    }

    /// Creates the session, with no messages, if it is not there. Leave this out for a title that
    /// is written in the background, which would otherwise bring a deleted session back.
    #[must_use]
    pub fn or_create(self) -> Self {
        Self { may_create: true, ..self }
    }

    /// The session.
    pub fn session(&self) -> Session<'a> {
        self.session
    }

    /// The metadata as JSON text, or `None` for `Null`.
    ///
    /// # Errors
    ///
    /// `InvalidInput` if it is too long, or nested so deeply that it could not be read again.
    pub fn json(&self) -> Result<Option<String>, StoreError> {
        let json = self.metadata.to_string();
        if json.len() > MAX_METADATA_BYTES {
            let length = json.len();
            return Err(invalid(format!(
                "the metadata has {length} bytes, and the limit is {MAX_METADATA_BYTES}"
            )));
        }
        // One value that cannot be read would fail every list that its session is in.
        serde_json::from_str::<Value>(&json)
            .map_err(|_| invalid("the metadata is nested more than 127 levels deep"))?;
        Ok(Some(json).filter(|_| !self.metadata.is_null()))
    }

    /// Whether a session that is not there is to be created.
    pub fn may_create(&self) -> bool {
        self.may_create
    }
}

impl fmt::Debug for SetMetadata<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SetMetadata").field("session", &self.session).finish_non_exhaustive()
    }
}

/// The argument of [`HistoryStore::rewind`](super::HistoryStore::rewind).
#[derive(Clone, Copy, Debug)]
pub struct Rewind<'a> {
    session: Session<'a>,
    before: u64,
}

impl<'a> Rewind<'a> {
    /// Takes `session` back to just before the message with the [id](super::StoredMessage::id)
    /// `before`.
    pub fn new(session: Session<'a>, before: u64) -> Self {
        Self { session, before }
    }

    /// The session.
    pub fn session(&self) -> Session<'a> {
        self.session
    }

    /// The id of the first message to delete.
    pub fn before(&self) -> u64 {
        self.before
    }

    /// For stores: whether the user wrote `message`, so that an
    /// [undo](super::HistoryStore::undo) goes back to it.
    pub fn starts_turn(message: &Message) -> bool {
        matches!(message, Message::User { is_from_loop: false, .. })
    }

    /// For stores: checks that a session can be rewound or forked to just before `message`.
    ///
    /// # Errors
    ///
    /// `InvalidInput` for a tool's result. Its tool would look as if it had yet to run.
    pub fn check(message: &Message) -> Result<(), StoreError> {
        match message.as_tool_result() {
            Some(_) => Err(invalid("that message is a tool's result: name the reply before it")),
            None => Ok(()),
        }
    }
}

/// The argument of [`HistoryStore::fork`](super::HistoryStore::fork).
#[derive(Clone, Copy, Debug)]
pub struct Fork<'a> {
    source: Session<'a>,
    target: Session<'a>,
    before: Option<u64>,
}

impl<'a> Fork<'a> {
    /// Copies `source` as it was when it was last idle. A call that is running or waiting is left
    /// out with its message, so that no tool of it can run in both sessions.
    pub fn new(source: Session<'a>, target: Session<'a>) -> Self {
        Self { source, target, before: None }
    }

    /// Copies what comes before the message with this [id](super::StoredMessage::id) instead.
    #[must_use]
    pub fn with_before(self, id: u64) -> Self {
        Self { before: Some(id), ..self }
    }

    /// The session to copy.
    pub fn source(&self) -> Session<'a> {
        self.source
    }

    /// The copy.
    pub fn target(&self) -> Session<'a> {
        self.target
    }

    /// The id of the first message to leave out.
    pub fn before(&self) -> Option<u64> {
        self.before
    }
}

/// The argument of [`HistoryStore::delete_many`](super::HistoryStore::delete_many).
#[derive(Clone, Copy, Debug)]
pub struct DeleteSessions<'a> {
    prefix: &'a str,
}

impl<'a> DeleteSessions<'a> {
    /// The sessions whose id starts with `prefix`. It must end with a separator, as for
    /// [`FindSessions::with_prefix`](super::FindSessions::with_prefix).
    pub fn with_prefix(prefix: &'a str) -> Self {
        Self { prefix }
    }

    /// The range that the bytes of those ids are in. Its end is not UTF-8.
    ///
    /// # Errors
    ///
    /// `InvalidInput` for a prefix that does not end with a separator.
    pub fn id_range(&self) -> Result<Range<Vec<u8>>, StoreError> {
        ids_with_prefix(self.prefix)
    }

    /// The range that the [names](super::MemoryScope::as_str) of their memory scopes are in.
    pub fn scope_range(&self) -> Range<Vec<u8>> {
        starting_with(super::memory::MemoryScope::session(self.prefix).as_str())
    }
}

fn invalid(message: impl Into<String>) -> StoreError {
    StoreError::new(StoreErrorKind::InvalidInput, message)
}
