//! What a store can do beyond keeping the log.

use std::fmt;

use super::StoreFuture;
use super::accounts::Accounts;
use super::chats::ChatStore;
use super::files::FileStore;
use super::inbox::Inbox;
use super::session::Session;

/// What a [`HistoryStore`](super::HistoryStore) can do beyond what a call needs.
///
/// Each ability is a reference to whatever implements it. So a wrapper keeps them all, also those
/// that later releases add, by returning the value of the store that it wraps.
#[derive(Clone, Copy, Default)]
pub struct Abilities<'a> {
    is_shared: bool,
    chats: Option<&'a dyn ChatStore>,
    key_index: Option<&'a dyn KeyIndex>,
    inbox: Option<&'a dyn Inbox>,
    accounts: Option<&'a dyn Accounts>,
    files: Option<&'a dyn FileStore>,
}

impl<'a> Abilities<'a> {
    /// Those of a store that only serves calls, in one process.
    pub fn none() -> Self {
        Self::default()
    }

    /// Says that the log outlives this process, and that other processes can hold its sessions.
    #[must_use]
    pub fn shared(self) -> Self {
        Self { is_shared: true, ..self }
    }

    /// Adds lists, pages and edits of sessions.
    #[must_use]
    pub fn with_chats(self, chats: &'a dyn ChatStore) -> Self {
        Self { chats: Some(chats), ..self }
    }

    /// Adds an index of keys.
    #[must_use]
    pub fn with_key_index(self, key_index: &'a dyn KeyIndex) -> Self {
        Self { key_index: Some(key_index), ..self }
    }

    /// Adds files that are kept apart from the entries.
    #[must_use]
    pub fn with_files(self, files: &'a dyn FileStore) -> Self {
        Self { files: Some(files), ..self }
    }

    /// Adds an inbox, by which any process reaches a session.
    #[must_use]
    pub fn with_inbox(self, inbox: &'a dyn Inbox) -> Self {
        Self { inbox: Some(inbox), ..self }
    }

    /// Adds accounts, which cap what many calls spend together.
    #[must_use]
    pub fn with_accounts(self, accounts: &'a dyn Accounts) -> Self {
        Self { accounts: Some(accounts), ..self }
    }

    /// Whether the store is [shared](Self::shared).
    pub fn is_shared(&self) -> bool {
        self.is_shared
    }

    /// What lists, pages and edits the sessions, if anything does.
    pub fn chats(&self) -> Option<&'a dyn ChatStore> {
        self.chats
    }

    /// The index of keys, if there is one.
    pub fn key_index(&self) -> Option<&'a dyn KeyIndex> {
        self.key_index
    }

    /// What keeps the accounts, if anything does.
    pub fn accounts(&self) -> Option<&'a dyn Accounts> {
        self.accounts
    }

    /// What keeps the files, unless their bytes stay in the entries.
    pub fn files(&self) -> Option<&'a dyn FileStore> {
        self.files
    }

    /// The inbox, if there is one.
    pub fn inbox(&self) -> Option<&'a dyn Inbox> {
        self.inbox
    }
}

impl fmt::Debug for Abilities<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Abilities")
            .field("is_shared", &self.is_shared)
            .field("chats", &self.chats.is_some())
            .field("key_index", &self.key_index.is_some())
            .field("accounts", &self.accounts.is_some())
            .field("files", &self.files.is_some())
            .field("inbox", &self.inbox.is_some())
            .finish()
    }
}

/// The ability to tell a repeated message or answer from a new one without reading the whole log.
///
/// Only a store that [skips](super::ReadLog::with_from_last_cut) the start of a log gains by it.
pub trait KeyIndex: Send + Sync {
    /// Whether any entry of the session, hidden or not, has this key.
    ///
    /// It may wrongly say `true`, as for two keys with one hash, but never wrongly `false`.
    fn look_up_key<'a>(&'a self, session: Session<'a>, key: &'a str) -> StoreFuture<'a, bool>;
}
