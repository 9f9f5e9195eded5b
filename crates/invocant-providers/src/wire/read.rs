//! Borrowed views of a server's JSON, which put up with a null or a value of another type.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;

use invocant_core::{ModelError, ModelErrorKind};
use serde::de::{self, IgnoredAny, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::unescaper::Unescaper;
use super::{Result, failure};

/// An element may take a hundred times its JSON's size in memory, so bytes alone are no bound.
const MAX_ELEMENTS: usize = 65_536;

/// Parses an object that the protocol needs.
pub(crate) fn parse<'a, T: Deserialize<'a>>(json: &'a str) -> Result<T> {
    Field(json).object().ok_or_else(|| unreadable(json))
}

fn unreadable(json: &str) -> ModelError {
    let message = match serde_json::from_str::<IgnoredAny>(json) {
        _ if !json.starts_with('{') => return failure::unexpected(json),
        Err(error) if error.is_eof() => {
            return ModelError::new(
                ModelErrorKind::CutOff,
                "the reply ended in the middle of its JSON",
            );
        }
        Err(error) => format!("the reply is not JSON: {error}"),
        Ok(_) => "the reply has a value of the wrong type, or a list that is too long".to_owned(),
    };
    failure::reported(json)
        .unwrap_or_else(|| ModelError::new(ModelErrorKind::InvalidReply, message))
}

/// Any JSON value, still as text. Null is the same as absent.
#[derive(Clone, Copy, Default)]
pub(crate) struct Field<'a>(&'a str);

impl<'a> Field<'a> {
    /// The JSON text, or `""`.
    pub(crate) fn json(self) -> &'a str {
        self.0
    }

    /// Whether it is absent, or stands for nothing in the way that some server has.
    pub(crate) fn is_empty(self) -> bool {
        self.0.is_empty() || matches!(self.0, "\"\"" | "[]" | "{}" | "false")
    }

    pub(crate) fn is_string(self) -> bool {
        self.0.starts_with('"')
    }

    pub(crate) fn or(self, other: Self) -> Self {
        if self.is_empty() { other } else { self }
    }

    /// What is between a string's quotes, with its escapes left in. Anything else gives `""`.
    pub(crate) fn word(self) -> &'a str {
        self.0.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or_default()
    }

    /// A string's value, or the digits of a number. Anything else gives `""`.
    pub(crate) fn string(self) -> Cow<'a, str> {
        if self.0.starts_with(|first: char| first.is_ascii_digit()) {
            return self.0.into();
        } else if !self.0.contains('\\') {
            return self.word().into();
        }
        let (mut text, mut unescaper) = (String::new(), Unescaper::default());
        unescaper.push(&mut text, self.word());
        unescaper.give_up_on_pair(&mut text);
        text.into()
    }

    /// A count, also one written as `7.0` or `"7"`.
    pub(crate) fn number(self) -> Option<u64> {
        if self.0.is_empty() {
            return None;
        }
        let loosely = || Some(self.0.trim_matches('"').parse::<f64>().ok()? as u64);
        self.0.parse().ok().or_else(loosely)
    }

    /// A string's value, unless it is empty.
    pub(crate) fn some_string(self) -> Option<String> {
        Some(self.string()).filter(|string| !string.is_empty()).map(Cow::into_owned)
    }

    /// A copy of the value, to be sent back unchanged.
    pub(crate) fn to_raw(self) -> Box<RawValue> {
        RawValue::from_string(self.0.to_owned()).unwrap_or_default()
    }

    /// The value as an object that the reply can do without.
    pub(crate) fn object<T: Deserialize<'a>>(self) -> Option<T> {
        // serde would also read an array, as a struct's fields in order.
        self.0.starts_with('{').then(|| serde_json::from_str(self.0).ok())?
    }

    /// The value as an object, with no members if it is anything else.
    pub(crate) fn members<T: Deserialize<'a> + Default>(self) -> T {
        self.object().unwrap_or_default()
    }

    /// The elements of an array, or the value alone if it is not one.
    pub(crate) fn elements(self) -> Result<impl Iterator<Item = Self>> {
        let list = match self.0.starts_with('[') {
            // It has been read as JSON once, so only its length can be wrong.
            true => serde_json::from_str(self.0).map_err(|_| {
                let message = format!("the reply has a list of more than {MAX_ELEMENTS} elements");
                ModelError::new(ModelErrorKind::TooLarge, message)
            })?,
            false => List { first: Some(self), rest: Vec::new() },
        };
        Ok(list.first.into_iter().chain(list.rest).filter(|element| !element.0.is_empty()))
    }
}

impl<'a> From<&'a RawValue> for Field<'a> {
    fn from(value: &'a RawValue) -> Self {
        Self(value.get())
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Field<'a> {
    fn deserialize<D: Deserializer<'de>>(json: D) -> Result<Self, D::Error> {
        Ok(Option::<&RawValue>::deserialize(json)?.map(Self::from).unwrap_or_default())
    }
}

/// An array of limited length, or null. An event's lists mostly have one element, which needs no
/// allocation here.
pub(crate) struct List<T> {
    first: Option<T>,
    rest: Vec<T>,
}

impl<T> List<T> {
    pub(crate) fn iter(&self) -> impl Iterator<Item = &T> {
        self.first.iter().chain(&self.rest)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.first.is_none()
    }
}

impl<T> Default for List<T> {
    fn default() -> Self {
        Self { first: None, rest: Vec::new() }
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for List<T> {
    fn deserialize<D: Deserializer<'de>>(json: D) -> Result<Self, D::Error> {
        json.deserialize_any(ListVisitor(PhantomData))
    }
}

struct ListVisitor<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for ListVisitor<T> {
    type Value = List<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an array or null")
    }

    fn visit_unit<E: de::Error>(self) -> Result<List<T>, E> {
        Ok(List::default())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut elements: A) -> Result<List<T>, A::Error> {
        let mut list = List { first: elements.next_element()?, rest: Vec::new() };
        while let Some(element) = elements.next_element()? {
            if list.rest.len() + 1 == MAX_ELEMENTS {
                return Err(de::Error::custom("the list is too long"));
            }
            list.rest.push(element);
        }
        Ok(list)
    }
}
