//! The part of a scope that other threads can reach.

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::Arc;
use std::task::{Wake, Waker};

use crate::sync::Mutex;

/// Names a function, a request or a `run_until`. No two of them have the same.
pub(super) type Id = u64;

/// A request, whose type only its function knows.
pub(super) type Payload = Box<dyn Any + Send>;

/// Each request with the function that it is for, in the order of their coming.
pub(super) type Requests = BTreeMap<Id, (Id, Payload)>;

/// It holds at most one entry for each call that waits and each run that the scope holds.
#[derive(Default)]
pub(super) struct Mailbox(Mutex<State>);

#[derive(Default)]
struct State {
    last_id: Id,
    requests: Requests,
    woken: BTreeSet<Id>,
    abandoned: BTreeSet<Id>,
    runners: BTreeMap<Id, Waker>,
    is_closed: bool,
}

impl Mailbox {
    pub(super) fn new_id(&self) -> Id {
        let mut state = self.0.lock();
        state.last_id += 1;
        state.last_id
    }

    /// Changes the state and wakes the scope. Nothing is dropped under the lock, since the
    /// destructors of a request are the application's code.
    fn tell<T>(&self, change: impl FnOnce(&mut State) -> T) -> Option<T> {
        let mut state = self.0.lock();
        if state.is_closed {
            drop(state);
            return None;
        }
        let (output, runners) = (change(&mut state), mem::take(&mut state.runners));
        drop(state);
        runners.into_values().for_each(Waker::wake);
        Some(output)
    }

    /// Asks for a run of `function`. If the scope is gone, `payload` is dropped.
    pub(super) fn post(&self, function: Id, payload: Payload) -> Id {
        let id = self.new_id();
        self.tell(|state| state.requests.insert(id, (function, payload)));
        id
    }

    /// Takes a request back, or has the scope drop the run or the function `id`.
    pub(super) fn abandon(&self, id: Id) {
        self.tell(|state| {
            let request = state.requests.remove(&id);
            if request.is_none() {
                state.abandoned.insert(id);
            }
            request
        });
    }

    pub(super) fn waker(self: &Arc<Self>, run: Id) -> Waker {
        Arc::new(Alarm { mailbox: self.clone(), run }).into()
    }

    pub(super) fn listen(&self, runner: Id, waker: &Waker) {
        let _earlier = self.0.lock().runners.insert(runner, waker.clone());
    }

    pub(super) fn stop_listening(&self, runner: Id) {
        let _earlier = self.0.lock().runners.remove(&runner);
    }

    /// The new requests, and the runs that want a poll.
    pub(super) fn take_work(&self) -> (Requests, BTreeSet<Id>) {
        let mut state = self.0.lock();
        (mem::take(&mut state.requests), mem::take(&mut state.woken))
    }

    pub(super) fn is_abandoned(&self, id: Id) -> bool {
        self.0.lock().abandoned.contains(&id)
    }

    pub(super) fn take_abandoned(&self) -> BTreeSet<Id> {
        mem::take(&mut self.0.lock().abandoned)
    }

    /// Refuses all later requests, and gives those that have not started.
    pub(super) fn close(&self) -> Requests {
        let mut state = self.0.lock();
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
