//! A number of places for each key, first come, first served.

use std::collections::HashMap;
use std::sync::Arc;

use asyncband::semaphore::{OwnedSemaphorePermit, Semaphore};

use super::{KeyOf, next_number};
use crate::sync::Mutex;
use invocant_context::InvokeContext;

pub(in crate::middleware) struct Places {
    pub(in crate::middleware) count: usize,
    pub(in crate::middleware) key_of: KeyOf,
    pub(super) number: usize,
    /// Only the keys that have a request under way or waiting.
    lines: Mutex<HashMap<String, Line>>,
}

struct Line {
    /// It hands a freed place to the first waiter, and does not just wake it. So a newcomer cannot
    /// overtake, and a waiter that is no longer polled keeps one place and holds up nobody else.
    semaphore: Arc<Semaphore>,
    requests: usize,
}

impl Places {
    pub(in crate::middleware) fn new(count: usize, key_of: KeyOf) -> Self {
        Self { count, key_of, number: next_number(), lines: Mutex::default() }
    }

    pub(super) async fn take(&self, context: &InvokeContext) -> Place<'_> {
        let key = self.key_of.key(context);
        let semaphore = {
            let mut lines = self.lines.lock();
            let empty = || Line { semaphore: Arc::new(Semaphore::new(self.count)), requests: 0 };
            let line = lines.entry(key.clone()).or_insert_with(empty);
            line.requests += 1;
            line.semaphore.clone()
        };
        let mut place = Place { places: self, key, permit: None };
        place.permit = Some(semaphore.acquire_owned(1).await);
        place
    }
}

/// A place, or a request's wait for one.
pub(super) struct Place<'a> {
    places: &'a Places,
    key: String,
    permit: Option<OwnedSemaphorePermit>,
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.permit = None;
        let mut lines = self.places.lines.lock();
        if let Some(line) = lines.get_mut(&self.key) {
            line.requests -= 1;
            if line.requests == 0 {
                lines.remove(&self.key);
            }
        }
    }
}
