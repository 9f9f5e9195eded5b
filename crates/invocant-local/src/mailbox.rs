//! The part of a scope that other threads can reach.

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Wake, Waker};

use asyncband::latch::Latch;

/// Names a function or a request. No two of them have the same.
pub(crate) type Id = u64;

/// A request, whose type only its function knows.
pub(crate) type Payload = Box<dyn Any + Send>;

/// Each request with the function that it is for, in the order of their coming.
pub(crate) type Requests = BTreeMap<Id, (Id, Payload)>;

/// It holds at most one entry for each call that waits and each run that the scope holds.
#[derive(Default)]
pub(crate) struct Mailbox(Mutex<State>);

#[derive(Default)]
struct State {
    last_id: Id,
    requests: Requests,
    woken: BTreeSet<Id>,
    abandoned: BTreeSet<Id>,
    /// Opens at the next change, for each `run_until` that waits.
    changed: Option<Arc<Latch>>,
    is_closed: bool,
}

impl Mailbox {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn new_id(&self) -> Id {
        let mut state = self.state();
        state.last_id += 1;
        state.last_id
    }

    /// Changes the state and wakes the scope. Nothing is dropped under the lock, since the
    /// destructors of a request are the application's code.
    fn tell<T>(&self, change: impl FnOnce(&mut State) -> T) -> Option<T> {
        let mut state = self.state();
        if state.is_closed {
            drop(state);
            return None;
        }
        let (output, changed) = (change(&mut state), state.changed.take());
        drop(state);
        changed.inspect(|latch| latch.count_down());
        Some(output)
    }

    /// Asks for a run of `function`. If the scope is gone, `payload` is dropped.
    pub(crate) fn post(&self, function: Id, payload: Payload) -> Id {
        let id = self.new_id();
        self.tell(|state| state.requests.insert(id, (function, payload)));
        id
    }

    /// Takes a request back, or has the scope drop the run or the function `id`.
    pub(crate) fn abandon(&self, id: Id) {
        self.tell(|state| {
            let request = state.requests.remove(&id);
            if request.is_none() {
                state.abandoned.insert(id);
            }
            request
        });
    }

    pub(crate) fn waker(self: &Arc<Self>, run: Id) -> Waker {
        Arc::new(Alarm { mailbox: self.clone(), run }).into()
    }

    /// Ready at the next change.
    pub(crate) fn listen(&self) -> impl Future<Output = ()> + use<> {
        self.state().changed.get_or_insert_with(|| Arc::new(Latch::new(1))).clone().wait_owned()
    }

    /// The new requests, and the runs that want a poll.
    pub(crate) fn take_work(&self) -> (Requests, BTreeSet<Id>) {
        let mut state = self.state();
        (mem::take(&mut state.requests), mem::take(&mut state.woken))
    }

    pub(crate) fn is_abandoned(&self, id: Id) -> bool {
        self.state().abandoned.contains(&id)
    }

    pub(crate) fn take_abandoned(&self) -> BTreeSet<Id> {
        mem::take(&mut self.state().abandoned)
    }

    /// Refuses all later requests, and gives those that have not started.
    pub(crate) fn close(&self) -> Requests {
        let mut state = self.state();
        state.is_closed = true;
        mem::take(&mut state.requests)
    }
}

/// One run's waker, so that a wake costs one poll however many runs there are.
struct Alarm {
    mailbox: Arc<Mailbox>,
    run: Id,
}

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        self.mailbox.tell(|state| state.woken.insert(self.run));
    }
}
