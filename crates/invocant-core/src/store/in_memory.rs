use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::future::ready;
use std::ops::Bound;
use std::sync::Arc;

use super::terms::terms;
use super::{
    Append, AppendLog, Entry, Forget, HistoryStore, ListSessions, Log, Memory, MemoryScope,
    MemoryStore, ReadLog, Recall, Remember, Session, SessionHold, StoreError, StoreErrorKind,
    StoreFuture,
};
use crate::log::Conversation;
use crate::sync::Mutex;

/// History and memory that last as long as the process. Clones are the same store.
///
/// It keeps everything until it is deleted. Search ranks by the number of
/// [terms](Remember::terms) in common.
#[derive(Clone, Default)]
pub struct InMemoryStore(Arc<Mutex<Data>>);

#[derive(Default)]
struct Data {
    histories: BTreeMap<String, History>,
    /// The sessions that are held or waited for.
    gates: BTreeMap<String, Gate>,
    memories: BTreeMap<MemoryScope, Vec<Memory>>,
    last_memory: u64,
}

#[derive(Default)]
struct History {
    entries: Vec<Entry>,
    /// The position of each message among the entries.
    messages: Vec<usize>,
    /// How many messages a reader from the last cut skips.
    skippable: usize,
}

impl History {
    fn push(&mut self, entry: Entry) {
        if entry.as_message().is_some() {
            self.messages.push(self.entries.len());
        }
        if let Some(kept) = entry.kept_messages() {
            self.skippable = self.messages.len().saturating_sub(kept.max(1) as usize);
        }
        self.entries.push(entry);
    }

    fn read(&self, from_last_cut: bool) -> Log {
        let messages = if from_last_cut { self.skippable } else { 0 };
        let entries = if messages == 0 { 0 } else { self.messages[messages] };
        Log::new(self.entries[entries..].to_vec()).with_skipped(entries as u64, messages as u64)
    }
}

#[derive(Default)]
struct Gate {
    lock: Arc<async_lock::Mutex<()>>,
    users: usize,
    deletions: u64,
}

/// A place at a session's gate, which is a hold once it has the guard.
struct Hold {
    store: InMemoryStore,
    session: String,
    deletions: u64,
    guard: Option<async_lock::MutexGuardArc<()>>,
}

impl InMemoryStore {
    /// An empty store.
    pub fn new() -> Self {
        Self::default()
    }
}

fn done<'a, T: Send + 'a>(value: T) -> StoreFuture<'a, T> {
    Box::pin(ready(Ok(value)))
}

impl HistoryStore for InMemoryStore {
    fn hold<'a>(&'a self, session: Session<'a>) -> StoreFuture<'a, Box<dyn SessionHold>> {
        Box::pin(async move {
            let session = session.id().to_owned();
            let lock = {
                let mut data = self.0.lock();
                let gate = data.gates.entry(session.clone()).or_default();
                gate.users += 1;
                gate.lock.clone()
            };
            let mut hold = Hold { store: self.clone(), session, deletions: 0, guard: None };
            hold.guard = Some(lock.lock_arc().await);
            hold.deletions = self.0.lock().gates[&hold.session].deletions;
            Ok(Box::new(hold) as Box<dyn SessionHold>)
        })
    }

    fn read<'a>(&'a self, session: Session<'a>) -> StoreFuture<'a, Conversation> {
        Box::pin(async move { Ok(self.read_log(ReadLog::new(session)).await?.into_conversation()) })
    }

    fn read_log<'a>(&'a self, read: ReadLog<'a>) -> StoreFuture<'a, Log> {
        let data = self.0.lock();
        let history = data.histories.get(read.session().id());
        done(history.map(|history| history.read(read.is_from_last_cut())).unwrap_or_default())
    }

    fn list<'a>(&'a self, page: ListSessions<'a>) -> StoreFuture<'a, Vec<String>> {
        let start = page.after().map_or(Bound::Unbounded, Bound::Excluded);
        let data = self.0.lock();
        let sessions = data.histories.range::<str, _>((start, Bound::Unbounded));
        done(sessions.take(page.limit()).map(|(id, _)| id.clone()).collect())
    }

    fn delete<'a>(&'a self, session: Session<'a>) -> StoreFuture<'a, ()> {
        let mut data = self.0.lock();
        data.histories.remove(session.id());
        data.memories.remove(&MemoryScope::session(session.id()));
        if let Some(gate) = data.gates.get_mut(session.id()) {
            gate.deletions += 1;
        }
        done(())
    }
}

impl SessionHold for Hold {
    fn append<'a>(&'a self, append: Append<'a>) -> StoreFuture<'a, ()> {
        let entries = Vec::from_iter(append.messages().iter().cloned().map(Entry::from));
        let version = |history: &History| history.messages.len();
        Box::pin(ready(self.add(entries, "version", version, append.expected_version())))
    }

    fn append_log<'a>(&'a self, append: AppendLog<'a>) -> StoreFuture<'a, ()> {
        let position = |history: &History| history.entries.len();
        Box::pin(ready(self.add(
            append.entries().to_vec(),
            "position",
            position,
            append.position(),
        )))
    }
}

impl Hold {
    /// Adds `entries` if the session's `measure` is as expected.
    fn add(
        &self,
        entries: Vec<Entry>,
        name: &str,
        measure: fn(&History) -> usize,
        expected: u64,
    ) -> Result<(), StoreError> {
        let mut data = self.store.0.lock();
        let actual = data.histories.get(&self.session).map_or(0, measure) as u64;
        let conflict = if data.gates[&self.session].deletions != self.deletions {
            "the session was deleted while it was held".to_owned()
        } else if actual != expected {
            format!("the session is at {name} {actual}, not {expected}")
        } else {
            if !entries.is_empty() {
                let history = data.histories.entry(self.session.clone()).or_default();
                entries.into_iter().for_each(|entry| history.push(entry));
            }
            return Ok(());
        };
        Err(StoreError::new(StoreErrorKind::Conflict, conflict))
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.guard = None;
        let mut data = self.store.0.lock();
        if let Some(gate) = data.gates.get_mut(&self.session) {
            gate.users -= 1;
            if gate.users == 0 {
                data.gates.remove(&self.session);
            }
        }
    }
}

impl MemoryStore for InMemoryStore {
    fn remember<'a>(&'a self, remember: Remember<'a>) -> StoreFuture<'a, Memory> {
        let mut data = self.0.lock();
        data.last_memory += 1;
        let memory = Memory::new(data.last_memory, remember.text());
        data.memories.entry(remember.scope().clone()).or_default().push(memory.clone());
        done(memory)
    }

    fn recall<'a>(&'a self, recall: Recall<'a>) -> StoreFuture<'a, Vec<Memory>> {
        let (query, is_blank) = (recall.terms(), recall.query().trim().is_empty());
        let memories = self.0.lock().memories.get(recall.scope()).cloned().unwrap_or_default();
        let scored = memories.into_iter().map(|memory| {
            let own = BTreeSet::from_iter(terms(memory.text()));
            (query.iter().filter(|term| own.contains(*term)).count(), memory)
        });
        let mut found = Vec::from_iter(scored.filter(|(score, _)| is_blank || *score > 0));
        found.sort_by_key(|(score, memory)| Reverse((*score, memory.id())));
        done(found.into_iter().take(recall.limit()).map(|(_, memory)| memory).collect())
    }

    fn forget<'a>(&'a self, forget: Forget<'a>) -> StoreFuture<'a, u64> {
        let mut data = self.0.lock();
        let mut memories = data.memories.remove(forget.scope()).unwrap_or_default();
        let before = memories.len();
        memories.retain(|memory| forget.id().is_some_and(|id| id != memory.id()));
        let forgotten = before - memories.len();
        if !memories.is_empty() {
            data.memories.insert(forget.scope().clone(), memories);
        }
        done(forgotten as u64)
    }
}

impl fmt::Debug for InMemoryStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("InMemoryStore").finish_non_exhaustive()
    }
}
