//! A number of places for each key, first come, first served.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use asyncband::semaphore::{OwnedSemaphorePermit, Semaphore};
use invocant_core::middleware::{Attempt, Gate, Pass};
use invocant_core::{BoxFuture, InvokeContext, ModelError};

use super::key::KeyOf;
use super::rank::Stage;

pub(super) struct Places {
    pub(super) count: usize,
    pub(super) key_of: KeyOf,
    rank: u64,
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
    pub(super) fn new(count: usize, key_of: KeyOf) -> Self {
        let stage = if key_of.is_keyed() { Stage::KeyedPlaces } else { Stage::SharedPlaces };
        Self { count, key_of, rank: stage.new_rank(), lines: Mutex::default() }
    }

    async fn take(&self, context: &InvokeContext) -> Place<'_> {
        let key = self.key_of.key(context);
        let semaphore = {
            let mut lines = self.lines.lock().unwrap_or_else(PoisonError::into_inner);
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

impl Gate for Places {
    fn enter<'a>(&'a self, attempt: Attempt<'a>) -> BoxFuture<'a, Result<Pass<'a>, ModelError>> {
        Box::pin(async move {
            let place = self.take(attempt.context()).await;
            Ok(Pass::new(move |_| drop(place)))
        })
    }

    fn rank(&self) -> Option<u64> {
        Some(self.rank)
    }
}

/// A place, or a request's wait for one.
struct Place<'a> {
    places: &'a Places,
    key: String,
    permit: Option<OwnedSemaphorePermit>,
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.permit = None;
        let mut lines = self.places.lines.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(line) = lines.get_mut(&self.key) {
            line.requests -= 1;
            if line.requests == 0 {
                lines.remove(&self.key);
            }
        }
    }
}
