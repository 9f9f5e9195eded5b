//! Telling other stores, by `NOTIFY`, that they need not wait for their next poll.
//!
//! A hint may be lost, and has only the hash of a session's id. It goes in a statement of its own,
//! since the server commits one transaction that notifies at a time, and so would sync one append
//! at a time.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, RandomState};
use std::mem;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use invocant_sql::{Change, Listeners};
use tokio::sync::Notify;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tokio_postgres::types::Type;

use crate::database::{Database, Retry};

const SEND: &str = "SELECT pg_notify('invocant', hint) FROM unnest($1) AS hint";
/// Hints that wait to be sent. More are dropped.
const MAX_UNSENT: usize = 10_000;
/// How long a notification may take to arrive before the connection counts as a pooler's.
const PROBE_TIME: Duration = Duration::from_secs(2);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);
const PAUSE_BEHIND_POOLER: Duration = Duration::from_secs(600);

/// One store's listeners, and its way to those of other stores.
pub(crate) struct Hints {
    /// Tells this store from all others, also as the holder of sessions.
    pub(crate) store: i64,
    pub(crate) listeners: Listeners,
    /// Wakes the poller.
    pub(crate) is_due: Arc<Notify>,
    unsent: Mutex<BTreeSet<Change>>,
    has_unsent: Notify,
    /// This store's holds that the last poll found watched.
    watched_holds: Mutex<BTreeSet<i64>>,
    /// Whether no hint can arrive here. The other replicas are likely to connect in the same way.
    is_behind_pooler: AtomicBool,
}

impl Hints {
    pub(crate) fn start(database: &Arc<Database>) -> Arc<Self> {
        let is_due = Arc::new(Notify::new());
        let poller = is_due.clone();
        let hints = Arc::new(Self {
            store: random().cast_signed(),
            listeners: Listeners::new(move || poller.notify_one()),
            is_due,
            unsent: Mutex::default(),
            has_unsent: Notify::new(),
            watched_holds: Mutex::default(),
            is_behind_pooler: false.into(),
        });
        database.runtime.spawn(keep_sending(Arc::downgrade(database), hints.clone()));
        hints
    }

    /// Tells the listeners of this store and of others.
    pub(crate) fn give(&self, change: Change) {
        self.listeners.note(change);
        let mut unsent = lock(&self.unsent);
        if unsent.len() < MAX_UNSENT && !self.is_behind_pooler.load(Ordering::Relaxed) {
            unsent.insert(change);
            self.has_unsent.notify_one();
        }
    }

    /// Tells of what a hold did. Other stores hear of it only if the session is watched, so that a
    /// plain call sends nothing.
    pub(crate) fn give_for_hold(&self, session: &str, hold: i64, was_watched: bool) {
        if was_watched || lock(&self.watched_holds).contains(&hold) {
            self.give(Change::log(session));
        } else {
            self.listeners.note(Change::log(session));
        }
    }

    pub(crate) fn set_watched_holds(&self, holds: BTreeSet<i64>) {
        *lock(&self.watched_holds) = holds;
    }

    fn encode(&self, change: Change) -> String {
        match change {
            Change::Log(hash) => format!("{} log {hash}", self.store),
            Change::Inbox(hash) => format!("{} inbox {hash}", self.store),
            _ => format!("{} any 0", self.store),
        }
    }

    /// It gives none for a hint of this store's own, or for anything else on the channel.
    fn decode(&self, hint: &str) -> Option<Change> {
        let (store, rest) = hint.split_once(' ')?;
        match rest.split_once(' ').filter(|_| store.parse() != Ok(self.store))? {
            ("log", hash) => hash.parse().ok().map(Change::Log),
            ("inbox", hash) => hash.parse().ok().map(Change::Inbox),
            ("any", _) => Some(Change::Any),
            _ => None,
        }
    }
}

async fn keep_sending(database: Weak<Database>, hints: Arc<Hints>) {
    loop {
        hints.has_unsent.notified().await;
        let unsent = mem::take(&mut *lock(&hints.unsent));
        let unsent = Vec::from_iter(unsent.into_iter().map(|change| hints.encode(change)));
        if let Some(database) = database.upgrade().filter(|_| !unsent.is_empty()) {
            let deadline = database.deadline();
            drop(
                database.query(deadline, Retry::Never, SEND, &[(&unsent, Type::TEXT_ARRAY)]).await,
            );
        }
    }
}

/// The task that waits for other stores' hints, on a connection that it keeps.
#[derive(Default)]
pub(crate) struct Receiver(Option<JoinHandle<()>>);

impl Receiver {
    /// Starts the task, unless it runs or is pausing after a failure.
    pub(crate) fn keep_receiving(&mut self, database: &Arc<Database>, hints: &Arc<Hints>) {
        if self.0.as_ref().is_none_or(JoinHandle::is_finished) {
            let (database, hints) = (database.clone(), hints.clone());
            self.0 = Some(tokio::spawn(async move {
                sleep(receive(database, &hints).await.unwrap_or(PAUSE_AFTER_FAILURE)).await;
            }));
        }
    }
}

/// Passes on hints until the connection fails. It gives a pause if trying again soon is of no use.
///
/// Behind a pooler in transaction mode, `LISTEN` stays on a connection that is then another
/// program's, which would get all of our hints. So it is first tried on a channel that is used once.
async fn receive(database: Arc<Database>, hints: &Hints) -> Option<Duration> {
    let mut kept = database.keep_connection().await?;
    let (probe, deadline) = (format!("invocant_{:x}", random()), database.deadline());
    kept.execute(&format!("LISTEN {probe}"), deadline).await?;
    database.query(deadline, Retry::Never, &format!("NOTIFY {probe}"), &[]).await.ok()?;
    // The store's thread ends with the database, so this task must not keep that.
    let (weak, _) = (Arc::downgrade(&database), drop(database));
    let arrived = timeout(PROBE_TIME, kept.next_notification()).await;
    hints.is_behind_pooler.store(arrived.is_err(), Ordering::Relaxed);
    let deadline = weak.upgrade()?.deadline();
    kept.execute(&format!("UNLISTEN {probe}"), deadline).await?;
    if arrived.is_err() {
        return Some(PAUSE_BEHIND_POOLER);
    }
    kept.execute("LISTEN invocant", deadline).await?;
    // What changed until now has given a hint that nobody heard.
    let mut change = Some(Change::Any);
    loop {
        change.into_iter().for_each(|change| hints.listeners.note(change));
        change = hints.decode(&kept.next_notification().await?);
    }
}

fn random() -> u64 {
    RandomState::new().hash_one(std::process::id())
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
