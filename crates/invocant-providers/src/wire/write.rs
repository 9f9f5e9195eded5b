//! Puts a request's JSON together from parts that serde writes.

use std::borrow::Cow;

use indexmap::IndexMap;
use serde::ser::Error;
use serde::{Serialize, Serializer};
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

/// Text that is known to be JSON, and is written as that and not as a string.
#[derive(Clone, Copy)]
pub(crate) struct Verbatim<'a>(pub(crate) &'a str);

impl Serialize for Verbatim<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serde_json::from_str::<&RawValue>(self.0).map_err(Error::custom)?.serialize(serializer)
    }
}

fn write(out: &mut Vec<u8>, value: impl Serialize) {
    // A `Vec` takes every write, no map here has keys other than text, and a `Verbatim` is JSON.
    _ = serde_json::to_writer(out, &value);
}

/// `value` as JSON that can be stored.
pub(crate) fn raw(value: impl Serialize) -> Box<RawValue> {
    to_raw_value(&value).unwrap_or_default()
}

/// The JSON `object` with these members set. The values of its others keep their very text.
pub(crate) fn patch<'a>(
    object: &str,
    changes: impl IntoIterator<Item = (&'a str, Box<RawValue>)>,
) -> Box<RawValue> {
    let mut members: IndexMap<String, Box<RawValue>> =
        serde_json::from_str(object).unwrap_or_default();
    members.extend(changes.into_iter().map(|(name, value)| (name.to_owned(), value)));
    raw(members)
}

/// A JSON object, most of whose members may be absent.
pub(crate) struct Object(Vec<u8>);

impl Object {
    pub(crate) fn new() -> Self {
        Self(b"{}".into())
    }

    /// Adds a member, unless its value is `None`.
    pub(crate) fn with(mut self, name: &str, value: impl Serialize) -> Self {
        let json = &mut self.0;
        json.pop();
        let before = json.len();
        json.extend((before > 1).then_some(b','));
        write(json, name);
        json.push(b':');
        let value_at = json.len();
        write(json, value);
        if json[value_at..] == *b"null" {
            json.truncate(before);
        }
        json.push(b'}');
        self
    }

    pub(crate) fn unless_empty(self) -> Option<Self> {
        Some(self).filter(|object| object.0 != b"{}")
    }
}

impl Serialize for Object {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serde_json::from_slice::<&RawValue>(&self.0).map_err(Error::custom)?.serialize(serializer)
    }
}

/// A request's top-level object, with the user's own fields worked in.
pub(crate) struct Body<'a> {
    object: Object,
    /// Those that have not met a member of their name yet.
    fields: Vec<&'a (String, Value)>,
}

impl<'a> Body<'a> {
    pub(crate) fn new(fields: &'a [(String, Value)], expected_bytes: usize) -> Self {
        let mut object = Object::new();
        object.0.reserve(expected_bytes);
        Self { object, fields: fields.iter().collect() }
    }

    /// Adds a member, unless its value is `None`.
    pub(crate) fn with(mut self, name: &str, value: impl Serialize) -> Self {
        self.object = match self.fields.iter().position(|(field, _)| field == name) {
            Some(index) => self.object.with(name, merge(&raw(value), &self.fields.remove(index).1)),
            None => self.object.with(name, value),
        };
        self
    }

    pub(crate) fn finish(self) -> Vec<u8> {
        self.fields.iter().fold(self.object, |object, (name, value)| object.with(name, value)).0
    }
}

/// A user's object is merged into ours, and an array is added to ours. Anything else replaces ours.
fn merge(ours: &RawValue, theirs: &Value) -> Box<RawValue> {
    match theirs {
        Value::Array(added) => {
            let mut all: Vec<Box<RawValue>> = serde_json::from_str(ours.get()).unwrap_or_default();
            all.extend(added.iter().map(raw));
            raw(all)
        }
        Value::Object(added) => {
            patch(ours.get(), added.iter().map(|(name, value)| (name.as_str(), raw(value))))
        }
        _ => raw(theirs),
    }
}

/// A message's content. Text alone goes as a string, which every chat template takes.
#[derive(Serialize)]
#[serde(untagged)]
pub(crate) enum TextOr<'a, Part> {
    Text(Cow<'a, str>),
    Parts(Vec<Part>),
}

/// One of two kinds of value in a list.
#[derive(Serialize)]
#[serde(untagged)]
pub(crate) enum Either<Left, Right> {
    Left(Left),
    Right(Right),
}

/// `list`, or `None` in place of an empty one, which many servers refuse.
pub(crate) fn unless_empty<T>(list: &[T]) -> Option<&[T]> {
    Some(list).filter(|list| !list.is_empty())
}
