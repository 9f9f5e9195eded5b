//! Lines up one store's calls for each session, so that however many wait for one, they use two
//! connections at most. The locks are fair, and are awaited only on the store's own thread.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// The sessions that this store holds or waits for.
#[derive(Clone, Default)]
pub(crate) struct Lines(Arc<Mutex<BTreeMap<String, Arc<Line>>>>);

#[derive(Default)]
pub(crate) struct Line {
    /// Held while a call joins the database's queue, so that calls join in the order they came in.
    pub(crate) door: tokio::sync::Mutex<()>,
    /// Held by the one call that has the session, or is this store's next to get it.
    pub(crate) front: tokio::sync::Mutex<()>,
}

/// Keeps a session's line in being.
pub(crate) struct InLine {
    pub(crate) line: Arc<Line>,
    lines: Lines,
    session: String,
}

impl Lines {
    pub(crate) fn enter(&self, session: &str) -> InLine {
        let line = self.lock().entry(session.to_owned()).or_default().clone();
        InLine { line, lines: self.clone(), session: session.to_owned() }
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<String, Arc<Line>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for InLine {
    fn drop(&mut self) {
        let mut lines = self.lines.lock();
        // If only the map and this guard refer to the line, no other call is in it.
        if Arc::strong_count(&self.line) == 2 {
            lines.remove(&self.session);
        }
    }
}
