//! From an append to columns.

use std::fmt;

use invocant_core::store::{AppendLog, Entry, SessionStatus};

/// The rows of one append, to be stored whole or not at all. It owns its data, so it can be sent to
/// the thread that writes.
#[derive(Debug)]
pub struct Step {
    expected: i64,
    rows: Vec<EntryRow>,
    status: Option<SessionStatus>,
}

impl Step {
    /// Encodes the entries.
    pub fn new(append: AppendLog<'_>) -> Self {
        let row = |entry: &Entry| EntryRow {
            json: entry.encode(),
            is_message: entry.as_message().is_some(),
            keeps: entry.kept_messages().map(|kept| kept.try_into().unwrap_or(i64::MAX)),
        };
        Self {
            expected: append.position().try_into().unwrap_or(i64::MAX),
            rows: append.entries().iter().map(row).collect(),
            status: append.entries().iter().rev().find_map(Entry::status),
        }
    }

    /// The first row's position. Fail with `Conflict` unless the session has this many entries.
    pub fn expected(&self) -> i64 {
        self.expected
    }

    /// The rows, in order. There may be none.
    pub fn rows(&self) -> &[EntryRow] {
        &self.rows
    }

    /// The session's new status, if the step sets one.
    pub fn status(&self) -> Option<SessionStatus> {
        self.status
    }

    /// How many of the rows are messages.
    pub fn messages(&self) -> i64 {
        self.rows.iter().filter(|row| row.is_message).count() as i64
    }

    /// How many of the rows are not messages.
    pub fn facts(&self) -> i64 {
        self.rows.len() as i64 - self.messages()
    }

    /// The position in the log of the step's last cut, if it has one.
    pub fn last_cut(&self) -> Option<i64> {
        let index = self.rows.iter().rposition(|row| row.keeps.is_some())?;
        Some(self.expected.saturating_add(index as i64))
    }
}

/// The columns that come from one entry.
pub struct EntryRow {
    json: String,
    is_message: bool,
    keeps: Option<i64>,
}

impl EntryRow {
    /// The entry itself, for [`Entry::decode`].
    pub fn json(&self) -> &str {
        &self.json
    }

    /// Whether the entry is a message. Otherwise it is a fact.
    pub fn is_message(&self) -> bool {
        self.is_message
    }

    /// For a cut, how many of the messages before it are kept.
    pub fn keeps(&self) -> Option<i64> {
        self.keeps
    }
}

/// It leaves out the JSON, so that no message's contents reach a log.
impl fmt::Debug for EntryRow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EntryRow").finish_non_exhaustive()
    }
}
