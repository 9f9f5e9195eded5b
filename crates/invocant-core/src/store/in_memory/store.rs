use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::future::ready;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use invocant_context::{Deadline, Metrics};

use super::record::Record;
use crate::error::{StoreError, StoreErrorKind};
use crate::store::inbox::{Pulse, Role};
use crate::store::{Memory, MemoryScope, Session, StoreFuture};
use crate::sync::Mutex;

/// History and memory that last as long as the process. Clones are the same store.
///
/// It keeps everything until it is deleted. Search ranks by the number of
/// [terms](crate::store::Remember::terms) in common.
#[derive(Clone, Default)]
pub struct InMemoryStore(pub(super) Arc<Mutex<Data>>);

#[derive(Default)]
pub(super) struct Data {
    pub(super) sessions: BTreeMap<String, Record>,
    /// The tickets of each session that is held. The first is the holder's.
    pub(super) queues: BTreeMap<String, BTreeMap<u64, Option<Waker>>>,
    /// The tickets of holders whose session was rewound or forked to.
    pub(super) revoked: BTreeSet<u64>,
    pub(super) subscribers: BTreeMap<String, Vec<Subscriber>>,
    /// The last number that a ticket, an item, a piece or a subscriber got.
    last_number: u64,
    pub(super) last_message: u64,
    pub(super) memories: BTreeMap<MemoryScope, Vec<Memory>>,
    pub(super) last_memory: u64,
    pub(super) accounts: BTreeMap<String, Tally>,
    clock: Option<fn() -> SystemTime>,
    last_microsecond: u64,
}

/// One account.
#[derive(Clone, Default)]
pub(super) struct Tally {
    pub(super) charge: Metrics,
    /// What each has added to the charge, and when it expires.
    pub(super) reservations: BTreeMap<u64, (Metrics, Deadline)>,
}

/// One who listens to a session.
pub(super) struct Subscriber {
    pub(super) number: u64,
    pub(super) role: Role,
    /// The ticket that held the session when it began to listen.
    pub(super) ticket: Option<u64>,
    /// Whether the session was deleted under that ticket.
    pub(super) is_gone: bool,
    /// Whether its last pulse had anything that a holder needs.
    pub(super) had_news: bool,
    pub(super) on_pulse: Arc<dyn Fn(Pulse) + Send + Sync>,
}

impl InMemoryStore {
    /// An empty store.
    pub fn new() -> Self {
        Self::default()
    }

    /// An empty store that takes its times from `clock`.
    ///
    /// WebAssembly in a browser has no system clock, so there the times of a store from
    /// [`new`](Self::new) are in the right order, but in 1970.
    pub fn with_clock(clock: fn() -> SystemTime) -> Self {
        Self(Arc::new(Mutex::new(Data { clock: Some(clock), ..Data::default() })))
    }
}

impl Data {
    pub(super) fn session(&mut self, session: Session<'_>) -> Result<&mut Record, StoreError> {
        let missing = || StoreError::new(StoreErrorKind::NotFound, "there is no such session");
        self.sessions.get_mut(session.id()).ok_or_else(missing)
    }

    /// The ticket that holds the session.
    pub(super) fn holder(&self, session: &str) -> Option<u64> {
        self.queues.get(session)?.keys().next().copied()
    }

    pub(super) fn next_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    /// The time in whole microseconds, and later than any before.
    pub(super) fn now(&mut self) -> SystemTime {
        let now = match self.clock {
            Some(clock) => clock(),
            None if cfg!(all(target_family = "wasm", target_os = "unknown")) => UNIX_EPOCH,
            None => SystemTime::now(),
        };
        let microsecond = now.duration_since(UNIX_EPOCH).unwrap_or_default().as_micros() as u64;
        self.last_microsecond = microsecond.max(self.last_microsecond.saturating_add(1));
        UNIX_EPOCH + Duration::from_micros(self.last_microsecond)
    }
}

pub(super) fn done<'a, T: Send + 'a>(value: T) -> StoreFuture<'a, T> {
    Box::pin(ready(Ok(value)))
}

impl fmt::Debug for InMemoryStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("InMemoryStore").finish_non_exhaustive()
    }
}
