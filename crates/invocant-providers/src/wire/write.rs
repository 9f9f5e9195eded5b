//! Puts a request's JSON together from parts that serde writes.

use std::borrow::Cow;

use indexmap::IndexMap;
use serde::ser::Error;
use serde::{Serialize, Serializer};
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

/// A JSON object whose members stay in order, and keep their very text.
#[derive(Default, Serialize)]
#[serde(transparent)]
pub(crate) struct Object(IndexMap<Cow<'static, str>, Box<RawValue>>);

impl Object {
    pub(crate) fn new() -> Self {
        Self::default()
    }

    /// The members of `json`, or none if it is not an object.
    pub(crate) fn parse(json: &str) -> Self {
        Self(serde_json::from_str(json).unwrap_or_default())
    }

    /// Sets a member, unless its value is `None`.
    pub(crate) fn with(mut self, name: &'static str, value: impl Serialize) -> Self {
        let value = raw(value);
        if value.get() != "null" {
            self.0.insert(name.into(), value);
        }
        self
    }

    pub(crate) fn unless_empty(self) -> Option<Self> {
        Some(self).filter(|object| !object.0.is_empty())
    }

    /// Works in a user's own field. Where there is one of that name, null removes it, an object is
    /// merged into it, an array is added to its end, and anything else replaces it.
    pub(crate) fn merge(&mut self, name: &str, theirs: &Value) {
        let ours = self.0.get(name).map_or("", |ours| ours.get());
        let merged = match theirs {
            Value::Null => {
                self.0.shift_remove(name);
                return;
            }
            Value::Array(added) if ours.starts_with('[') => {
                let mut all: Vec<Box<RawValue>> = serde_json::from_str(ours).unwrap_or_default();
                all.extend(added.iter().map(raw));
                raw(all)
            }
            Value::Object(added) if ours.starts_with('{') => {
                let mut all = Self::parse(ours);
                all.0.extend(added.iter().map(|(name, value)| (name.clone().into(), raw(value))));
                raw(all)
            }
            _ => raw(theirs),
        };
        self.0.insert(name.to_owned().into(), merged);
    }

    pub(crate) fn to_bytes(&self) -> Vec<u8> {
        let size: usize =
            self.0.iter().map(|(name, value)| name.len() + value.get().len() + 4).sum();
        let mut bytes = Vec::with_capacity(size + 2);
        // Neither a `Vec` nor text that is JSON already can fail.
        _ = serde_json::to_writer(&mut bytes, self);
        bytes
    }
}

/// `value` as JSON. This crate's types have no map with keys other than text, so it cannot fail.
pub(crate) fn raw(value: impl Serialize) -> Box<RawValue> {
    to_raw_value(&value).unwrap_or_default()
}

/// Text that is known to be JSON, and is written as that and not as a string.
#[derive(Clone, Copy)]
pub(crate) struct Verbatim<'a>(pub(crate) &'a str);

impl Serialize for Verbatim<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serde_json::from_str::<&RawValue>(self.0).map_err(S::Error::custom)?.serialize(serializer)
    }
}

/// A message's content. Text alone goes as a string, which every chat template takes.
#[derive(Serialize)]
#[serde(untagged)]
pub(crate) enum TextOr<'a, Part> {
    Text(Cow<'a, str>),
    Parts(Vec<Part>),
}

/// `list`, or `None` in place of an empty one, which many servers refuse.
pub(crate) fn unless_empty<T>(list: &[T]) -> Option<&[T]> {
    Some(list).filter(|list| !list.is_empty())
}
