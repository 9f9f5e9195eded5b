//! Puts a request's JSON together from parts that serde writes.
//!
//! Nearly all of a request is long text, and JSON that has been checked already. serde_json would
//! look at each byte of both, which more than doubles the cost of a request. So [`Text`] and
//! [`Verbatim`] pass through it as bytes, which [`Bypass`] writes. They work only with the functions
//! here.

use std::borrow::Cow;
use std::io;

use indexmap::IndexMap;
use serde::{Serialize, Serializer};
use serde_json::Value;
use serde_json::ser::Formatter;
use serde_json::value::RawValue;

use super::escape;

/// Starts bytes that are JSON already. No UTF-8 has this byte, so no text can pass for JSON.
const IS_JSON: u8 = 0xFF;

fn serialize_json<S: Serializer>(json: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    let mut marked = Vec::with_capacity(json.len() + 1);
    marked.push(IS_JSON);
    marked.extend_from_slice(json);
    serializer.serialize_bytes(&marked)
}

/// Text that is known to be JSON, and is written as that and not as a string.
#[derive(Clone, Copy)]
pub(crate) struct Verbatim<'a>(pub(crate) &'a str);

impl Serialize for Verbatim<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serialize_json(self.0.as_bytes(), serializer)
    }
}

/// A string that may be long.
#[derive(Clone)]
pub(crate) struct Text<'a>(pub(crate) Cow<'a, str>);

impl<'a> From<&'a str> for Text<'a> {
    fn from(text: &'a str) -> Self {
        Self(text.into())
    }
}

impl Serialize for Text<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self.0.as_bytes())
    }
}

/// Writes compact JSON, and takes bytes for a [`Text`] or a [`Verbatim`].
struct Bypass;

impl Formatter for Bypass {
    fn write_byte_array<W: ?Sized + io::Write>(
        &mut self,
        out: &mut W,
        bytes: &[u8],
    ) -> io::Result<()> {
        match bytes {
            [IS_JSON, json @ ..] => out.write_all(json),
            text => escape::write_quoted(out, text),
        }
    }
}

fn write(out: &mut Vec<u8>, value: impl Serialize) {
    // A `Vec` takes every write, and no map here has keys other than text.
    _ = value.serialize(&mut serde_json::Serializer::with_formatter(out, Bypass));
}

/// `value` as JSON that can be stored.
pub(crate) fn raw(value: impl Serialize) -> Box<RawValue> {
    let mut json = Vec::new();
    write(&mut json, value);
    serde_json::from_slice(&json).unwrap_or_default()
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
        self.add(name, |out| write(out, value));
        self
    }

    pub(crate) fn unless_empty(self) -> Option<Self> {
        Some(self).filter(|object| object.0 != b"{}")
    }

    fn add(&mut self, name: &str, write_value: impl FnOnce(&mut Vec<u8>)) {
        let json = &mut self.0;
        json.pop();
        let before = json.len();
        json.extend((before > 1).then_some(b','));
        write(json, name);
        json.push(b':');
        let value_at = json.len();
        write_value(json);
        if json[value_at..] == *b"null" {
            json.truncate(before);
        }
        json.push(b'}');
    }
}

impl Serialize for Object {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serialize_json(&self.0, serializer)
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
    Text(Text<'a>),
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
