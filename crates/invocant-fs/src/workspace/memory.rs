//! Where the tools keep what a session has read, when a loop of the user's own runs them and so there
//! is no log to keep it in.

use std::collections::VecDeque;
use std::fmt;
use std::sync::{Mutex, PoisonError};

use serde_json::Value;

/// Those that were set last are kept.
const MAX_VALUES: usize = 1024;

#[derive(Default)]
pub(crate) struct Memory(Mutex<VecDeque<(String, String, Value)>>);

impl Memory {
    pub(crate) fn get(&self, session: &str, key: &str) -> Option<Value> {
        let values = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        values.iter().find(|it| it.0 == session && it.1 == key).map(|it| it.2.clone())
    }

    pub(crate) fn set(&self, session: &str, key: &str, value: Value) {
        let mut values = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        values.retain(|it| it.0 != session || it.1 != key);
        values.push_front((session.to_owned(), key.to_owned(), value));
        values.truncate(MAX_VALUES);
    }
}

impl fmt::Debug for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Memory").finish_non_exhaustive()
    }
}
