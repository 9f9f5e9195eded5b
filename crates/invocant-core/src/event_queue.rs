//! The events that wait for the reader of a call's stream.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Waker;

use asyncband::latch::Latch;

use crate::event::Event;
use crate::sync::Mutex;

/// Writers wait for this to be empty before their next step, so it holds one step's events.
#[derive(Default)]
pub(crate) struct EventQueue(Mutex<State>);

#[derive(Default)]
struct State {
    events: VecDeque<Event>,
    has_reader: bool,
    is_closed: bool,
    reader: Option<Waker>,
    /// Opens when the reader has caught up.
    read: Option<Arc<Latch>>,
}

impl EventQueue {
    /// Keeps events from now on, or drops them and those that wait.
    pub(crate) fn set_has_reader(&self, has_reader: bool) {
        self.0.lock().has_reader = has_reader;
        while !has_reader && self.next(None).is_some() {}
    }

    pub(crate) fn has_reader(&self) -> bool {
        self.0.lock().has_reader
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.0.lock().is_closed
    }

    pub(crate) fn push(&self, event: Event) {
        self.add(Some(event), false);
    }

    /// Adds `last`, and drops all later events, even those that a child sends from another thread.
    /// Says whether the queue was open until now.
    pub(crate) fn close(&self, last: Option<Event>) -> bool {
        self.add(last, true)
    }

    fn add(&self, event: Option<Event>, closes: bool) -> bool {
        let mut state = self.0.lock();
        let was_open = !state.is_closed;
        if was_open && state.has_reader {
            state.events.extend(event);
        }
        state.is_closed |= closes;
        let (reader, read) = (state.reader.take(), state.read.take_if(|_| closes));
        drop(state);
        reader.into_iter().for_each(Waker::wake);
        read.inspect(|read| read.count_down());
        was_open
    }

    /// Waits until the reader has caught up.
    pub(crate) async fn read(&self) {
        let read = {
            let mut state = self.0.lock();
            if state.is_closed || state.events.is_empty() {
                return;
            }
            state.read.get_or_insert_with(|| Arc::new(Latch::new(1))).clone()
        };
        read.wait().await;
    }

    /// The next event. If there is none, `reader` is woken when there is.
    pub(crate) fn next(&self, reader: Option<&Waker>) -> Option<Event> {
        let mut state = self.0.lock();
        let Some(event) = state.events.pop_front() else {
            state.reader = reader.cloned();
            return None;
        };
        let is_empty = state.events.is_empty();
        let read = state.read.take_if(|_| is_empty);
        drop(state);
        read.inspect(|read| read.count_down());
        Some(event)
    }
}
