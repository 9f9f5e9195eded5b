//! For a loop that saves the [`Values`] which tools and hooks keep from one call to the next.

use std::fmt;
use std::mem;
use std::sync::Arc;

use serde_json::Value;

use crate::sync::Mutex;
use crate::values::ToolError;

const MAX_VALUES: usize = 1024;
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
    /// The value of this key.
    pub fn get(&self, key: &str) -> Option<Value> {
        let lists = self.0.lock();
        let (_, value) = lists.as_ref()?.all.iter().rfind(|(other, _)| **other == *key)?;
        Some(Value::clone(value))
    }

    /// Sets the value of this key. `Null` removes it. Past 1,024 keys, the one that was set longest ago goes.
    ///
    /// # Errors
    ///
    /// If the key and the value have more than 4 KiB together, or the value has more than 32 levels.
    pub fn set(&self, key: &str, value: impl Into<Value>) -> Result<(), ToolError> {
        let value = value.into();
        if key.len() > MAX_VALUE_BYTES || !fits(&value, MAX_VALUE_BYTES - key.len()) {
            return Err("a key and its value may have 4 KiB together, and 32 levels".into());
        }
        let pair: Pair = (key.into(), Arc::new(value));
        let mut lists = self.0.lock();
        let Lists { all, changed } = &mut **lists.get_or_insert_default();
        changed.retain(|(other, _)| **other != *key);
        changed.push(pair.clone());
        apply(all, pair);
        Ok(())
    }
}

/// Has `values` start from those that were saved, oldest first.
pub fn restore(values: &Values, saved: &[(Arc<str>, Arc<Value>)]) {
    let mut lists = values.0.lock();
    if lists.is_some() || !saved.is_empty() {
        lists.get_or_insert_default().all = saved.to_vec();
    }
}

/// What has been set since the last time, oldest first.
pub fn take_changes(values: &Values) -> Vec<(Arc<str>, Arc<Value>)> {
    values.0.lock().as_mut().map_or(Vec::new(), |lists| mem::take(&mut lists.changed))
}

/// Makes one change to a list of saved values.
pub fn apply(saved: &mut Vec<(Arc<str>, Arc<Value>)>, (key, value): (Arc<str>, Arc<Value>)) {
    saved.retain(|(other, _)| *other != key);
    saved.extend((!value.is_null()).then_some((key, value)));
    saved.drain(..saved.len().saturating_sub(MAX_VALUES));
}

/// Whether `value` has at most so many bytes as JSON, and few enough levels to be read again.
pub fn fits(value: &Value, bytes: usize) -> bool {
    has_levels_within(value, MAX_LEVELS) && value.to_string().len() <= bytes
}

fn has_levels_within(value: &Value, levels: usize) -> bool {
    let is_within = |inner| levels > 0 && has_levels_within(inner, levels - 1);
    match value {
        Value::Array(items) => items.iter().all(is_within),
        Value::Object(fields) => fields.values().all(is_within),
        _ => true,
    }
}

impl fmt::Debug for Values {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Values").finish_non_exhaustive()
    }
}
