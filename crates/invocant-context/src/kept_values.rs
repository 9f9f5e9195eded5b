//! Small values that tools and hooks keep from one call to the next.

use std::fmt;
use std::mem;
use std::sync::Arc;

use serde_json::Value;

use crate::sync::Mutex;
use crate::values::ToolError;

const MAX_VALUE_BYTES: usize = 4096;
/// A value is stored inside other JSON, and parsers refuse more than 127 levels in all.
const MAX_LEVELS: usize = 32;

type Pair = (Arc<str>, Arc<Value>);

/// JSON values by key, which a call's loop saves with its conversation.
///
/// Tools and hooks get them from [`session_values`](crate::InvokeContext::session_values) and
/// [`conversation_values`](crate::InvokeContext::conversation_values). The model does not see them.
#[derive(Default)]
pub struct Values(Mutex<Option<Box<Lists>>>);

#[derive(Default)]
struct Lists {
    all: Vec<Pair>,
    changed: Vec<Pair>,
}

impl Values {
    /// How many values are kept. One more pushes out the one that was set longest ago.
    pub const MAX: usize = 1024;

    /// The value of this key.
    pub fn get(&self, key: &str) -> Option<Value> {
        let lists = self.0.lock();
        let (_, value) = lists.as_ref()?.all.iter().rfind(|(other, _)| **other == *key)?;
        Some(Value::clone(value))
    }

    /// Sets the value of this key. `Null` removes it.
    ///
    /// # Errors
    ///
    /// If the key and the value have more than 4 KiB together, or the value has more than 32 levels.
    pub fn set(&self, key: &str, value: impl Into<Value>) -> Result<(), ToolError> {
        let value = value.into();
        if key.len() > MAX_VALUE_BYTES || !Self::can_store(&value, MAX_VALUE_BYTES - key.len()) {
            return Err("a key and its value may have 4 KiB together, and 32 levels".into());
        }
        let pair: Pair = (key.into(), Arc::new(value));
        let mut lists = self.0.lock();
        let Lists { all, changed } = &mut **lists.get_or_insert_default();
        changed.retain(|(other, _)| **other != *key);
        changed.push(pair.clone());
        Self::put(all, pair);
        Ok(())
    }
}

/// For a loop that saves the values.
impl Values {
    /// Starts from the values that were saved, oldest first.
    pub fn restore(&self, saved: &[(Arc<str>, Arc<Value>)]) {
        let mut lists = self.0.lock();
        if lists.is_some() || !saved.is_empty() {
            lists.get_or_insert_default().all = saved.to_vec();
        }
    }

    /// What has been set since the last time, oldest first.
    pub fn take_changes(&self) -> Vec<(Arc<str>, Arc<Value>)> {
        self.0.lock().as_mut().map_or(Vec::new(), |lists| mem::take(&mut lists.changed))
    }

    /// Makes one change to a list of saved values.
    pub fn put(saved: &mut Vec<(Arc<str>, Arc<Value>)>, (key, value): (Arc<str>, Arc<Value>)) {
        saved.retain(|(other, _)| *other != key);
        saved.extend((!value.is_null()).then_some((key, value)));
        saved.drain(..saved.len().saturating_sub(Self::MAX));
    }

    /// Whether `value` has at most so many bytes as JSON, and few enough levels to be read again.
    pub fn can_store(value: &Value, bytes: usize) -> bool {
        has_levels_within(value, MAX_LEVELS) && value.to_string().len() <= bytes
    }
}

fn has_levels_within(value: &Value, levels: usize) -> bool {
    let fits = |inner| levels > 0 && has_levels_within(inner, levels - 1);
    match value {
        Value::Array(items) => items.iter().all(fits),
        Value::Object(fields) => fields.values().all(fits),
        _ => true,
    }
}

impl fmt::Debug for Values {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Values").finish_non_exhaustive()
    }
}
