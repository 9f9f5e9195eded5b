//! One writer at a time for each file. The table is the process's, since two calls may open the
//! same directory, or one inside the other, as two workspaces.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::{Condvar, Mutex, PoisonError};

static HELD: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
static RELEASED: Condvar = Condvar::new();

pub(super) struct Held(String);

/// Blocks until the file is free. A holder is always a running thread, so a full pool cannot stall.
pub(super) fn hold(file: &Path) -> Held {
    // On macOS and Windows, names that differ in case are one file.
    let key = file.to_string_lossy().to_lowercase();
    let held = HELD.lock().unwrap_or_else(PoisonError::into_inner);
    let free = RELEASED.wait_while(held, |held| held.contains(&key));
    free.unwrap_or_else(PoisonError::into_inner).insert(key.clone());
    Held(key)
}

impl Drop for Held {
    fn drop(&mut self) {
        HELD.lock().unwrap_or_else(PoisonError::into_inner).remove(&self.0);
        RELEASED.notify_all();
    }
}
