//! What one session's owner, its task, its transport and its requests share.

use std::collections::{HashMap, VecDeque};
use std::process::ExitStatus;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use invocant_core::CancellationToken;
use rmcp::model::{ProgressNotificationParam, ProgressToken, RequestId};
use tokio::sync::{Semaphore, broadcast, watch};
use tokio::time::Instant;

use crate::error::{McpError, McpErrorKind};
use crate::process::Group;
use crate::question::Asker;

/// rmcp drops a cancellation that does not fit its queue of 1,024, so stay well under that.
pub(crate) const MAX_REQUESTS_AT_ONCE: usize = 256;

/// How many of the latest tokens are kept out of errors. Older ones have been replaced.
const TOKENS_HIDDEN: usize = 4;

/// How long after a request was cancelled a question may still be its own.
const LATE_QUESTION: Duration = Duration::from_secs(10);

pub(crate) type ProgressSender = broadcast::Sender<ProgressNotificationParam>;

pub(crate) struct Link {
    /// The program or the origin, after the name if there is one.
    pub(crate) label: String,
    /// Whether the server is told that it may ask the user.
    pub(crate) takes_questions: bool,
    /// `None` for the connection's own session, which lists the tools.
    pub(crate) tenant: Option<String>,
    /// What a server might quote back in an error, longest first.
    secrets: Vec<String>,
    tokens: Mutex<VecDeque<String>>,
    pub(crate) group: Group,
    pub(crate) exit: OnceLock<ExitStatus>,
    /// tokio's semaphore hands a free place to the request that has waited longest.
    pub(crate) places: Arc<Semaphore>,
    /// The requests in flight that want to hear of their progress.
    pub(crate) progress: Mutex<HashMap<ProgressToken, ProgressSender>>,
    /// The requests in flight that a server may ask a question for.
    pub(crate) askers: Mutex<HashMap<RequestId, Asker>>,
    /// The last two users who cancelled a request, and when. One of them differs from any other user.
    cancelled: Mutex<VecDeque<(Instant, Asker)>>,
    pub(crate) is_http: AtomicBool,
    /// Whether an HTTP server gave no session id, and so has no stream to report changes on.
    pub(crate) is_sessionless: AtomicBool,
    /// Whether a server of the newer lifecycle has agreed to report changes.
    pub(crate) is_subscribed: AtomicBool,
    /// Whether nobody waits for a listing or a discovery, so that it must not ask for a sign-in.
    pub(crate) lists_unattended: AtomicBool,
    /// When the list of tools has to be read again, if ever.
    pub(crate) stale_at: Mutex<Option<Instant>>,
    /// How often the server has said that its list changed, and how many of those were followed.
    pub(crate) changes: watch::Sender<u64>,
    pub(crate) followed: watch::Sender<u64>,
    /// Whether the application ended the session, and not the server.
    pub(crate) released: AtomicBool,
    pub(crate) stopping: CancellationToken,
    pub(crate) stopped: CancellationToken,
}

impl Link {
    pub(crate) fn new(label: String, mut secrets: Vec<String>, takes_questions: bool) -> Self {
        secrets.sort_by_key(|secret| usize::MAX - secret.len());
        Self {
            label,
            takes_questions,
            tenant: None,
            secrets,
            tokens: Mutex::default(),
            group: Group::default(),
            exit: OnceLock::new(),
            places: Arc::new(Semaphore::new(MAX_REQUESTS_AT_ONCE)),
            progress: Mutex::default(),
            askers: Mutex::default(),
            cancelled: Mutex::default(),
            is_http: AtomicBool::new(false),
            is_sessionless: AtomicBool::new(false),
            is_subscribed: AtomicBool::new(false),
            lists_unattended: AtomicBool::new(false),
            stale_at: Mutex::default(),
            changes: watch::Sender::new(0),
            followed: watch::Sender::new(0),
            released: AtomicBool::new(false),
            stopping: CancellationToken::new(),
            stopped: CancellationToken::new(),
        }
    }

    /// The link of another session with the same server.
    pub(crate) fn another(&self, tenant: Option<String>) -> Self {
        Self { tenant, ..Self::new(self.label.clone(), self.secrets.clone(), self.takes_questions) }
    }

    /// Who a question is for. Unless it came on one request's stream, the server has not said. It
    /// then goes to a caller only if all requests in flight or just cancelled are the same user's.
    pub(crate) fn asker_of(&self, request: Option<&RequestId>) -> Option<Asker> {
        let askers = lock(&self.askers);
        if let Some(request) = request {
            return askers.get(request).cloned();
        }
        let any = askers.values().find(|asker| asker.can_ask())?;
        let cancelled = lock(&self.cancelled);
        let recent = cancelled.iter().filter(|(at, _)| at.elapsed() < LATE_QUESTION);
        let mut others = askers.values().chain(recent.map(|(_, asker)| asker));
        others.all(|other| other.has_same_user(any)).then(|| any.clone())
    }

    pub(crate) fn note_cancelled(&self, request: &RequestId) {
        let Some(asker) = lock(&self.askers).remove(request) else { return };
        let mut cancelled = lock(&self.cancelled);
        cancelled.retain(|(_, other)| !other.has_same_user(&asker));
        cancelled.truncate(1);
        cancelled.push_front((Instant::now(), asker));
    }

    /// Starts an orderly end of the session.
    pub(crate) fn release(&self) {
        self.released.store(true, Relaxed);
        self.stopping.cancel();
    }

    pub(crate) fn note_change(&self) {
        self.changes.send_modify(|changes| *changes += 1);
    }

    pub(crate) fn hide_token(&self, token: &str) {
        let mut tokens = lock(&self.tokens);
        tokens.truncate(TOKENS_HIDDEN - 1);
        tokens.push_front(token.to_owned());
    }

    pub(crate) fn redact(&self, text: &str) -> String {
        let tokens = lock(&self.tokens);
        // A short value, such as a version or `true`, is no key and would blot out plain words.
        let secrets = tokens.iter().chain(&self.secrets).filter(|secret| secret.len() >= 6);
        secrets.fold(text.to_owned(), |text, secret| text.replace(secret, "[hidden]"))
    }

    /// The error as it may leave this crate.
    pub(crate) fn report(&self, error: &McpError) -> McpError {
        let (kind, why) = if self.released.load(Relaxed) {
            let why = "its McpConnection was closed or dropped: keep it while its tools are in use";
            (McpErrorKind::Closed, why.to_owned())
        } else {
            (error.kind(), self.redact(&error.to_string()))
        };
        let why = &why[..why.floor_char_boundary(2000)];
        McpError::new(kind, format!("MCP server {}: {why}", self.label))
    }
}

/// No code that can panic runs under this crate's locks, so a poisoned one is still whole.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
