//! From an append to columns.

use std::fmt;

use invocant_core::Metrics;
use invocant_core::message::File;
use invocant_core::store::{AppendLog, Entry, SessionStatus};

use crate::read::integer;

/// The rows of one append, to be stored whole or not at all. It owns its data, so it can be sent to
/// the thread that writes.
#[derive(Debug)]
pub struct Step {
    expected: i64,
    rows: Vec<EntryRow>,
    status: Option<SessionStatus>,
    engine: Option<Option<String>>,
    hides_from: Option<i64>,
    used: Option<Metrics>,
}

impl Step {
    /// Encodes the entries, with the bytes of their files.
    pub fn new(append: AppendLog<'_>) -> Self {
        Self::of_rows(append, append.entries().iter().map(EntryRow::new).collect())
    }

    /// Encodes the entries for a [`FileStore`](invocant_core::store::FileStore), which keeps each row's
    /// [files](EntryRow::files) apart.
    pub fn with_files_apart(append: AppendLog<'_>) -> Self {
        Self::of_rows(append, append.entries().iter().map(EntryRow::with_files_apart).collect())
    }

    fn of_rows(append: AppendLog<'_>, mut rows: Vec<EntryRow>) -> Self {
        let entries = append.entries();
        let mut still_to_hide = 0;
        for (row, entry) in rows.iter_mut().zip(entries).rev() {
            row.is_hidden = still_to_hide > 0 || entry.taken_back().is_some();
            still_to_hide =
                u64::saturating_sub(still_to_hide, 1).max(entry.taken_back().unwrap_or(0));
        }
        // A call that suspends stays its engine's.
        let last_start_or_end = entries
            .iter()
            .rfind(|entry| entry.status().is_some_and(|status| status != SessionStatus::Suspended));
        let first_hidden = append.position().saturating_sub(still_to_hide);
        Self {
            expected: integer(append.position()),
            rows,
            status: entries.iter().rev().find_map(Entry::status),
            engine: last_start_or_end.map(|entry| entry.engine().map(str::to_owned)),
            hides_from: (still_to_hide > 0).then(|| integer(first_hidden)),
            used: Some(append.used()).filter(|used| *used != Metrics::default()),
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

    /// The session's new engine, which may be none, if the step changes that.
    pub fn engine(&self) -> Option<Option<&str>> {
        self.engine.as_ref().map(Option::as_deref)
    }

    /// If the step takes back entries that are stored: the position from which all are to be hidden.
    pub fn hides_from(&self) -> Option<i64> {
        self.hides_from
    }

    /// What the step adds to the session's metrics, if anything.
    pub fn used(&self) -> Option<Metrics> {
        self.used
    }

    /// How many of the rows are visible messages.
    pub fn messages(&self) -> i64 {
        self.rows.iter().filter(|row| row.is_message && !row.is_hidden).count() as i64
    }

    /// How many of the rows are facts or hidden.
    pub fn others(&self) -> i64 {
        self.rows.len() as i64 - self.messages()
    }

    /// The position in the log of the step's last visible cut, if it has one.
    pub fn last_cut(&self) -> Option<i64> {
        let index = self.rows.iter().rposition(|row| row.keeps.is_some() && !row.is_hidden)?;
        Some(self.expected.saturating_add(index as i64))
    }
}

/// What stands for an [entry's key](Entry::key) in an index, whatever its length and characters.
///
/// This is 64-bit FNV-1a. Databases keep the result, so it never changes.
pub fn key_hash(key: &str) -> i64 {
    let mix = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3);
    key.bytes().fold(0xcbf2_9ce4_8422_2325, mix).cast_signed()
}

/// The columns that come from one entry.
pub struct EntryRow {
    json: String,
    is_message: bool,
    is_of_child: bool,
    is_hidden: bool,
    keeps: Option<i64>,
    key_hash: Option<i64>,
    taken_item: Option<i64>,
    files: Vec<File>,
}

impl EntryRow {
    fn new(entry: &Entry) -> Self {
        Self {
            json: entry.encode(),
            is_message: entry.as_message().is_some(),
            is_of_child: entry.is_of_child(),
            is_hidden: false,
            keeps: entry.kept_messages().map(integer),
            key_hash: entry.key().as_deref().map(key_hash),
            taken_item: entry.taken_item().map(integer),
            files: Vec::new(),
        }
    }

    /// The row of an entry whose [files](Self::files) are kept apart.
    pub fn with_files_apart(entry: &Entry) -> Self {
        let mut files = Vec::from_iter(entry.files().into_iter().cloned());
        if files.is_empty() {
            return Self::new(entry);
        }
        files.sort_by(|a, b| (a.id(), b.is_loaded()).cmp(&(b.id(), a.is_loaded())));
        files.dedup_by(|a, b| a.id() == b.id());
        Self { files, ..Self::new(&entry.without_bytes()) }
    }

    /// The files that the JSON only names, each once. One that is not loaded is in the session already.
    pub fn files(&self) -> &[File] {
        &self.files
    }

    /// The entry itself, for [`Entry::decode`].
    pub fn json(&self) -> &str {
        &self.json
    }

    /// Whether the entry is a message. Otherwise it is a fact.
    pub fn is_message(&self) -> bool {
        self.is_message
    }

    /// Whether the entry is [a child's](Entry::is_of_child).
    pub fn is_of_child(&self) -> bool {
        self.is_of_child
    }

    /// The number of the item that leaves the inbox as this entry is stored.
    pub fn taken_item(&self) -> Option<i64> {
        self.taken_item
    }

    /// Whether the entry takes others back, or is taken back by a later one of its own step.
    pub fn is_hidden(&self) -> bool {
        self.is_hidden
    }

    /// The [hash](key_hash) of its key, if it has one.
    pub fn key_hash(&self) -> Option<i64> {
        self.key_hash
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

#[cfg(test)]
mod tests {
    #[test]
    fn the_hash_of_a_key_never_changes() {
        assert_eq!(super::key_hash("foobar").cast_unsigned(), 0x8594_4171_f739_67e8);
    }
}
