//! What a connection's owner, its task and its tools share.

use std::sync::atomic::AtomicBool;

use invocant_core::CancellationToken;
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, watch};

use crate::error::McpError;
use crate::process::Group;

/// rmcp drops a cancellation that does not fit its queue of 1,024, so stay well under that.
pub(crate) const MAX_CALLS_AT_ONCE: usize = 256;

pub(crate) struct Link {
    /// The program or the origin.
    pub(crate) label: String,
    /// What a server might quote back in an error, longest first.
    secrets: Vec<String>,
    pub(crate) thread: Handle,
    pub(crate) group: Group,
    pub(crate) slots: Semaphore,
    /// How often the server has said that its list changed, and how many of those were followed.
    pub(crate) changes: watch::Sender<u64>,
    pub(crate) followed: watch::Sender<u64>,
    pub(crate) released: AtomicBool,
    pub(crate) stopping: CancellationToken,
    pub(crate) stopped: CancellationToken,
}

impl Link {
    pub(crate) fn new(label: String, mut secrets: Vec<String>, thread: Handle) -> Self {
        // A short value, such as a version or `true`, is no key and would blot out plain words.
        secrets.retain(|secret| secret.len() >= 6);
        secrets.sort_by_key(|secret| usize::MAX - secret.len());
        Self {
            label,
            secrets,
            thread,
            group: Group::default(),
            slots: Semaphore::new(MAX_CALLS_AT_ONCE),
            changes: watch::Sender::new(0),
            followed: watch::Sender::new(0),
            released: AtomicBool::new(false),
            stopping: CancellationToken::new(),
            stopped: CancellationToken::new(),
        }
    }

    pub(crate) fn note_change(&self) {
        self.changes.send_modify(|changes| *changes += 1);
    }

    pub(crate) fn redact(&self, text: &str) -> String {
        self.secrets.iter().fold(text.to_owned(), |text, secret| text.replace(secret, "[hidden]"))
    }

    /// The error as it may leave this crate.
    pub(crate) fn report(&self, error: &McpError) -> McpError {
        let why = self.redact(&error.to_string());
        let why = &why[..why.floor_char_boundary(2000)];
        McpError::new(error.kind(), format!("MCP server {}: {why}", self.label))
    }
}
