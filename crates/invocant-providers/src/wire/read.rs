//! Borrowed views of a server's JSON, which put up with a null or a value of another type.

use std::borrow::Cow;

use invocant_core::{ModelError, ModelErrorKind};
use serde::de::IgnoredAny;

use super::scan::{List, MAX_ELEMENTS, Scan};
use super::{Result, failure};

/// Parses an object that the protocol needs.
#[inline(always)]
pub(crate) fn parse<'a, T: Scan<'a>>(json: &'a str) -> Result<T> {
    let mut record = T::default();
    record.fill(json).ok_or_else(|| unreadable(json))?;
    Ok(record)
}

#[cold]
pub(crate) fn unreadable(json: &str) -> ModelError {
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
    /// `json` must be one value, or `""`.
    pub(super) fn new(json: &'a str) -> Self {
        Self(json)
    }

    /// The JSON text, or `""`.
    pub(crate) fn json(self) -> &'a str {
        self.0
    }

    /// Whether it is absent, or stands for nothing in the way that some server has.
    #[inline]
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
    #[inline]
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
        let mut text = Text::default();
        text.push(self);
        text.into_string().into()
    }

    /// A count, also one written as `7.0` or `"7"`.
    #[inline]
    pub(crate) fn number(self) -> Option<u64> {
        if self.0.is_empty() {
            return None;
        }
        let loosely = || Some(self.0.trim_matches('"').parse::<f64>().ok()? as u64);
        self.0.parse().ok().or_else(loosely)
    }

    /// The value as an object that the reply can do without.
    pub(crate) fn object<T: Scan<'a>>(self) -> Option<T> {
        let mut record = T::default();
        record.fill(self.0).map(|()| record)
    }

    /// The elements of an array, or the value alone if it is not one.
    pub(crate) fn elements(self) -> Result<impl Iterator<Item = Self>> {
        let list = if self.0.starts_with('[') { self.object() } else { Some(List::of(self)) };
        // It has been read as JSON once, so only its length can be wrong.
        let list = list.ok_or_else(|| {
            let message = format!("the reply has a list of more than {MAX_ELEMENTS} elements");
            ModelError::new(ModelErrorKind::TooLarge, message)
        })?;
        Ok(list.into_elements().filter(|element| !element.0.is_empty()))
    }
}

/// Text that arrives as JSON strings, piece by piece.
///
/// It undoes the escapes itself. serde would allocate for each piece that has one, and refuses a
/// piece that ends between the two halves of a surrogate pair.
#[derive(Default)]
pub(crate) struct Text {
    text: String,
    first_half: Option<u16>,
}

impl Text {
    /// Adds the value of a string, and gives what was added.
    #[inline]
    pub(crate) fn push(&mut self, piece: Field<'_>) -> &str {
        let (start, mut rest) = (self.text.len(), piece.word());
        while !rest.is_empty() {
            let (plain, escaped) =
                rest.split_at(rest.bytes().position(|byte| byte == b'\\').unwrap_or(rest.len()));
            self.push_str(plain);
            rest = self.push_escape(escaped).unwrap_or_default();
        }
        &self.text[start..]
    }

    /// Adds tool arguments, which some servers give as an object and not as a string.
    pub(crate) fn push_arguments(&mut self, piece: Field<'_>) -> usize {
        if piece.is_string() {
            return self.push(piece).len();
        }
        self.push_str(piece.0);
        piece.0.len()
    }

    #[inline]
    pub(crate) fn push_str(&mut self, plain: &str) {
        if !plain.is_empty() {
            self.give_up_on_pair();
            self.text.push_str(plain);
        }
    }

    /// Adds the escape that `escaped` starts with, and gives what follows it.
    fn push_escape<'a>(&mut self, escaped: &'a str) -> Option<&'a str> {
        self.push_str(match escaped.get(1..2)? {
            "n" => "\n",
            "t" => "\t",
            "r" => "\r",
            "b" => "\u{8}",
            "f" => "\u{c}",
            "u" => {
                self.push_unit(u16::from_str_radix(escaped.get(2..6)?, 16).ok()?);
                return escaped.get(6..);
            }
            itself => itself,
        });
        escaped.get(2..)
    }

    fn push_unit(&mut self, unit: u16) {
        if (0xd800..0xdc00).contains(&unit) {
            self.give_up_on_pair();
            self.first_half = Some(unit);
            return;
        }
        let characters = char::decode_utf16(self.first_half.take().into_iter().chain([unit]));
        self.text.extend(characters.map(|read| read.unwrap_or(char::REPLACEMENT_CHARACTER)));
    }

    fn give_up_on_pair(&mut self) {
        if self.first_half.take().is_some() {
            self.text.push(char::REPLACEMENT_CHARACTER);
        }
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.text
    }

    /// The text as a tool's arguments. Some servers write `null` for none.
    pub(crate) fn as_arguments(&self) -> &str {
        if self.text == "null" { "" } else { &self.text }
    }

    pub(crate) fn into_string(mut self) -> String {
        self.give_up_on_pair();
        self.text
    }
}
