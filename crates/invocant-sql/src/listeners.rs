//! Who listens to which session, and what each was last told.

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{fmt, mem};

use invocant_core::store::inbox::{Listener, Pulse, Role};

use crate::step::key_hash;

type OnPulse = Arc<dyn Fn(Pulse) + Send + Sync>;

/// One store's [listeners](invocant_core::store::inbox::Inbox::listen). Clones are the same.
///
/// The store serves them all in *rounds*: it [begins](Self::begin_round) one, reads what that asks
/// for, and [ends](Self::end_round) it. It does so at intervals, and whenever it is woken. Pulses
/// keep their order if one thread makes all calls of `end_round` and [`tell_item`](Self::tell_item).
#[derive(Clone)]
pub struct Listeners {
    state: Arc<Mutex<State>>,
    wake: Arc<dyn Fn() + Send + Sync>,
}

#[derive(Default)]
struct State {
    /// By the hash of their session's id.
    subscribers: BTreeMap<i64, Vec<Subscriber>>,
    /// For each session, this store's latest hold, and whether that may have had news at its start.
    holds: BTreeMap<String, (i64, bool)>,
    /// The hashes of the sessions whose readers are due.
    due: BTreeSet<i64>,
    are_holders_due: bool,
    are_watchers_changed: bool,
    /// Counts events, to tell whether one came after the start of a round.
    clock: u64,
}

struct Subscriber {
    session: String,
    role: Role,
    /// When it began to listen. No other began at the same time.
    since: u64,
    hold: Option<i64>,
    told: Option<Pulse>,
    /// When an append last told it of an item.
    told_item_at: u64,
    on_pulse: OnPulse,
}

/// Something that may have changed a pulse. A session is named by the [hash](key_hash) of its id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Change {
    /// The session's log, pieces or holder, of which that holder need not be told.
    Log(i64),
    /// The session's items or watchers, or that it was deleted.
    Inbox(i64),
    /// Anything, in any session.
    Any,
}

impl Change {
    /// [`Log`](Self::Log) for the session with this id.
    pub fn log(session: &str) -> Self {
        Self::Log(key_hash(session))
    }

    /// [`Inbox`](Self::Inbox) for the session with this id.
    pub fn inbox(session: &str) -> Self {
        Self::Inbox(key_hash(session))
    }
}

/// What a store has to read for its listeners, and what it has found.
#[derive(Debug)]
pub struct Round {
    began: u64,
    sessions: BTreeMap<String, Pulse>,
    holds: Option<BTreeMap<i64, Pulse>>,
}

impl Round {
    /// The sessions whose pulse is wanted. One that is not [found](Self::found) is gone.
    pub fn sessions(&self) -> impl Iterator<Item = &str> {
        self.sessions.keys().map(String::as_str)
    }

    /// Whether it wants each of the store's holds whose session has items, is watched or was deleted.
    pub fn wants_holds(&self) -> bool {
        self.holds.is_some()
    }

    /// Gives a session's pulse.
    pub fn found(&mut self, session: &str, pulse: Pulse) {
        if let Some(wanted) = self.sessions.get_mut(session) {
            *wanted = pulse;
        }
    }

    /// Gives the pulse for the hold with this number.
    pub fn found_hold(&mut self, hold: i64, pulse: Pulse) {
        let needed = if pulse.is_gone() { Pulse::gone() } else { Pulse::default() };
        let needed = needed.with_last(pulse.last_item(), 0).with_is_watched(pulse.is_watched());
        if let Some(holds) = &mut self.holds {
            holds.insert(hold, needed);
        }
    }

    /// What the subscriber is to know, if this round has read that.
    fn pulse_for(&self, subscriber: &Subscriber) -> Option<Pulse> {
        if subscriber.since > self.began {
            return None;
        }
        if subscriber.role != Role::Holder {
            return self.sessions.get(&subscriber.session).copied();
        }
        let found = self.holds.as_ref()?.get(&subscriber.hold?).copied().unwrap_or_default();
        let told = subscriber.told?;
        if told.is_gone() {
            None
        } else if subscriber.told_item_at > self.began && !found.is_gone() {
            Some(found.with_last(found.last_item().max(told.last_item()), 0))
        } else {
            Some(found)
        }
    }
}

impl Listeners {
    /// `wake` is called when a round is due before its time, and when the first listener comes. It
    /// must not block.
    pub fn new(wake: impl Fn() + Send + Sync + 'static) -> Self {
        Self { state: Arc::default(), wake: Arc::new(wake) }
    }

    /// Says that the store holds a session, until the result is dropped. Unless the hold
    /// `may_have_news` already, its listener causes no round.
    pub fn hold(&self, session: &str, hold: i64, may_have_news: bool) -> Held {
        self.lock().holds.insert(session.to_owned(), (hold, may_have_news));
        Held { listeners: self.clone(), session: session.to_owned(), hold }
    }

    /// Does [`Inbox::listen`](invocant_core::store::inbox::Inbox::listen).
    pub fn listen(&self, listener: &Listener<'_>) -> Box<dyn Any + Send + Sync> {
        let (session, role) = (listener.session().id(), listener.role());
        let (hash, is_holder, mut state) = (key_hash(session), role == Role::Holder, self.lock());
        let (since, hold) = (state.tick(), state.holds.get(session).copied());
        let has_news = is_holder && hold.is_some_and(|(_, may_have_news)| may_have_news);
        let wakes = !is_holder || has_news || state.subscribers.is_empty();
        state.are_holders_due |= has_news;
        state.are_watchers_changed |= role == Role::Watcher;
        state.due.extend((!is_holder).then_some(hash));
        state.subscribers.entry(hash).or_default().push(Subscriber {
            session: session.to_owned(),
            role,
            since,
            hold: hold.map(|(hold, _)| hold).filter(|_| is_holder),
            told: is_holder.then(Pulse::default),
            told_item_at: 0,
            on_pulse: listener.on_pulse().clone(),
        });
        self.unlock(state, wakes);
        Box::new(Listening { listeners: self.clone(), hash, since })
    }

    /// Makes a round due, if anybody listens for this change.
    pub fn note(&self, change: Change) {
        let mut locked = self.lock();
        let State { subscribers, due, are_holders_due, .. } = &mut *locked;
        let hashes = match change {
            Change::Log(hash) | Change::Inbox(hash) => hash..=hash,
            Change::Any => i64::MIN..=i64::MAX,
        };
        for (hash, subscribers) in subscribers.range(hashes) {
            for subscriber in subscribers {
                match subscriber.role {
                    Role::Holder => *are_holders_due |= !matches!(change, Change::Log(_)),
                    _ => drop(due.insert(*hash)),
                }
            }
        }
        let is_due = *are_holders_due || !due.is_empty();
        self.unlock(locked, is_due);
    }

    /// Whether nobody listens, so that no round is needed until the store is woken.
    pub fn is_empty(&self) -> bool {
        self.lock().subscribers.is_empty()
    }

    /// Whether a watcher has come or gone since this was last asked.
    pub fn take_are_watchers_changed(&self) -> bool {
        mem::take(&mut self.lock().are_watchers_changed)
    }

    /// The sessions that have a watcher here. The store makes that known to other processes.
    pub fn watched(&self) -> BTreeSet<String> {
        let state = self.lock();
        let watchers = state.subscribers.values().flatten().filter(|it| it.role == Role::Watcher);
        watchers.map(|watcher| watcher.session.clone()).collect()
    }

    /// A round for the listeners that are due, if any is. For one at its time, first
    /// [note](Self::note) [`Change::Any`].
    pub fn begin_round(&self) -> Option<Round> {
        let mut state = self.lock();
        let (began, due) = (state.tick(), mem::take(&mut state.due));
        let holds = mem::take(&mut state.are_holders_due).then(BTreeMap::new);
        let due = due.iter().filter_map(|hash| state.subscribers.get(hash)).flatten();
        let readers = due.filter(|subscriber| subscriber.role != Role::Holder);
        let sessions = BTreeMap::from_iter(readers.map(|it| (it.session.clone(), Pulse::gone())));
        (holds.is_some() || !sessions.is_empty()).then_some(Round { began, sessions, holds })
    }

    /// Tells each listener whose pulse has changed. Drop a round instead if its read has failed.
    pub fn end_round(&self, round: &Round) {
        let (mut state, mut news) = (self.lock(), Vec::new());
        let mut consider = |subscriber: &mut Subscriber| {
            news.extend(round.pulse_for(subscriber).and_then(|pulse| subscriber.learn(pulse)));
        };
        if round.wants_holds() {
            state.subscribers.values_mut().flatten().for_each(consider);
        } else {
            for hash in round.sessions().map(key_hash) {
                state.subscribers.get_mut(&hash).into_iter().flatten().for_each(&mut consider);
            }
        }
        drop(state);
        tell(news);
    }

    /// Tells the holder the highest number of the items that waited after its append, if any did.
    pub fn tell_item(&self, session: &str, hold: i64, last_item: u64) {
        if last_item == 0 {
            return;
        }
        let mut state = self.lock();
        let now = state.tick();
        let subscribers = state.subscribers.get_mut(&key_hash(session)).into_iter().flatten();
        let news = subscribers.filter(|it| it.hold == Some(hold)).filter_map(|holder| {
            holder.told_item_at = now;
            holder.learn(holder.told.filter(|told| !told.is_gone())?.with_last(last_item, 0))
        });
        let news = news.collect();
        drop(state);
        tell(news);
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn unlock(&self, state: MutexGuard<'_, State>, wakes: bool) {
        drop(state);
        if wakes {
            (self.wake)();
        }
    }
}

impl State {
    fn tick(&mut self) -> u64 {
        self.clock += 1;
        self.clock
    }
}

impl Subscriber {
    /// What to tell it, unless it knows this pulse.
    fn learn(&mut self, pulse: Pulse) -> Option<(OnPulse, Pulse)> {
        (self.told.replace(pulse) != Some(pulse)).then(|| (self.on_pulse.clone(), pulse))
    }
}

/// This runs on a thread that all sessions need, so one listener's panic must not end it.
fn tell(news: Vec<(OnPulse, Pulse)>) {
    for (on_pulse, pulse) in news {
        drop(catch_unwind(AssertUnwindSafe(move || on_pulse(pulse))));
    }
}

/// The result of [`Listeners::hold`].
#[derive(Debug)]
pub struct Held {
    listeners: Listeners,
    session: String,
    hold: i64,
}

impl Drop for Held {
    fn drop(&mut self) {
        let mut state = self.listeners.lock();
        if state.holds.get(&self.session).is_some_and(|(hold, _)| *hold == self.hold) {
            state.holds.remove(&self.session);
        }
    }
}

struct Listening {
    listeners: Listeners,
    hash: i64,
    since: u64,
}

impl Drop for Listening {
    fn drop(&mut self) {
        let mut state = self.listeners.lock();
        let Some(subscribers) = state.subscribers.get_mut(&self.hash) else { return };
        // Its function may own another listener, so it is dropped after the lock is released.
        let own = subscribers.extract_if(.., |subscriber| subscriber.since == self.since).next();
        if subscribers.is_empty() {
            state.subscribers.remove(&self.hash);
        }
        let was_watcher = own.as_ref().is_some_and(|own| own.role == Role::Watcher);
        state.are_watchers_changed |= was_watcher;
        self.listeners.unlock(state, was_watcher);
    }
}

impl fmt::Debug for Listeners {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Listeners").finish_non_exhaustive()
    }
}
