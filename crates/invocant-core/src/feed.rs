//! Where a session's call and its watchers meet, if they are in one runtime.

use std::collections::BTreeMap;
use std::mem;
use std::sync::{Arc, Weak};
use std::task::Waker;

use invocant_context::CallId;

use crate::event::Event;
use crate::live::{Cursor, Live, Piece};
use crate::sync::Mutex;

/// A runtime's feeds, by session. Each lasts while a call or a watcher has it.
#[derive(Clone, Default)]
pub(crate) struct Feeds(Arc<Mutex<BTreeMap<String, Weak<Feed>>>>);

pub(crate) struct Feed {
    feeds: Feeds,
    session: String,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The call that holds the session in this runtime.
    holder: Option<CallId>,
    /// `None` until someone watches, so that no other call keeps anything.
    live: Option<Box<Live>>,
    is_wanted: bool,
    /// Whoever waits for a change, by a key of their own.
    wakers: BTreeMap<u64, Waker>,
    last_key: u64,
}

/// The holder's key among the wakers.
const HOLDER: u64 = 0;

impl Feeds {
    pub(crate) fn of(&self, session: &str) -> Arc<Feed> {
        let mut feeds = self.0.lock();
        feeds.get(session).and_then(Weak::upgrade).unwrap_or_else(|| {
            let feed = Arc::new(Feed {
                feeds: self.clone(),
                session: session.to_owned(),
                state: Mutex::default(),
            });
            feeds.insert(session.to_owned(), Arc::downgrade(&feed));
            feed
        })
    }
}

/// The holder's side.
impl Feed {
    pub(crate) fn hold(&self, call: CallId) {
        self.change(|state| (state.holder, state.live) = (Some(call), None));
    }

    pub(crate) fn leave(&self, call: CallId) {
        self.change(|state| {
            if state.holder == Some(call) {
                (state.holder, state.live) = (None, None);
            }
        });
    }

    pub(crate) fn is_on(&self) -> bool {
        self.state.lock().live.is_some()
    }

    /// Starts to keep what the call streams, once anyone wants that. `waker` is woken by any change.
    pub(crate) fn serve(
        &self,
        is_watched_elsewhere: bool,
        waker: &Waker,
        start: impl FnOnce() -> Live,
    ) {
        let is_wanted = {
            let state = self.state.lock();
            state.live.is_none() && (state.is_wanted || is_watched_elsewhere)
        };
        if is_wanted {
            let live = Box::new(start());
            self.change(|state| state.live = Some(live));
        }
        // With nothing to pass on to the store, the holder need not hear of its own events.
        if is_watched_elsewhere || !self.is_on() {
            self.wake_on_change(HOLDER, waker);
        }
        if self.state.lock().is_wanted && !self.is_on() {
            waker.wake_by_ref();
        }
    }

    pub(crate) fn begin_request(&self) {
        self.state.lock().live.iter_mut().for_each(|live| live.begin_request());
    }

    pub(crate) fn send(&self, event: &Event) {
        self.change(|state| {
            if let Some(live) = state.live.as_mut().filter(|_| state.holder == Some(event.call_id))
            {
                live.take_event(&event.kind);
            }
        });
    }
}

/// A watcher's side.
impl Feed {
    /// Gives the watcher its key.
    pub(crate) fn join(&self) -> u64 {
        self.change(|state| {
            (state.is_wanted, state.last_key) = (true, state.last_key + 1);
            state.last_key
        })
    }

    pub(crate) fn forget(&self, key: u64) {
        let waker = self.state.lock().wakers.remove(&key);
        drop(waker);
    }

    pub(crate) fn is_held_here(&self) -> bool {
        self.state.lock().holder.is_some()
    }

    pub(crate) fn since(&self, cursor: &mut Cursor) -> Option<Piece> {
        self.state.lock().live.as_ref()?.since(cursor)
    }

    pub(crate) fn wake_on_change(&self, key: u64, waker: &Waker) {
        let earlier = self.state.lock().wakers.insert(key, waker.clone());
        drop(earlier);
    }

    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let (output, wakers) = (change(&mut state), mem::take(&mut state.wakers));
        drop(state);
        wakers.into_values().for_each(Waker::wake);
        output
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        let mut feeds = self.feeds.0.lock();
        // A newer feed of the session may have taken its place.
        if feeds.get(&self.session).is_some_and(|feed| feed.strong_count() == 0) {
            feeds.remove(&self.session);
        }
    }
}
