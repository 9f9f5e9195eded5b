//! A JSON value as it was written.
//!
//! A `serde_json::Value` rounds long numbers and keeps one of two members with the same name, so a
//! check of it could pass a value other than the one that the tool reads.

use std::cmp::Ordering;
use std::ops::Range;

use serde::de::IgnoredAny;

use super::number::Number;

/// As deep as `serde_json` reads.
pub(super) const MAX_DEPTH: usize = 128;

/// `serde_json` reads an object that has such a name as the JSON inside that member's text.
const RESERVED_PREFIX: &str = "$serde_json::private::";

/// Two values are equal just when JSON Schema says so.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Json {
    Null,
    Boolean(bool),
    Number(Number),
    String(String),
    Array(Vec<Json>),
    /// Sorted by name.
    Object(Vec<Member>),
}

pub(super) struct Member {
    /// A string, kept as a value since a schema can apply to it.
    pub(super) key: Json,
    pub(super) value: Json,
    /// Where `"name": value` is in the text.
    pub(super) span: Range<usize>,
}

impl Member {
    pub(super) fn name(&self) -> &str {
        if let Json::String(name) = &self.key { name } else { "" }
    }
}

impl Json {
    pub(super) fn read(text: &str) -> Result<Self, String> {
        serde_json::from_str::<IgnoredAny>(text).map_err(|error| error.to_string())?;
        Reader { text, at: 0 }.value(0)
    }

    /// The members of an object. Any other value has none.
    pub(super) fn members(&self) -> &[Member] {
        if let Self::Object(members) = self { members } else { &[] }
    }

    /// The items of an array. Any other value has none.
    pub(super) fn items(&self) -> &[Self] {
        if let Self::Array(items) = self { items } else { &[] }
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.get(name).is_some()
    }

    pub(super) fn get(&self, name: &str) -> Option<&Self> {
        let at = self.members().binary_search_by(|member| member.name().cmp(name)).ok()?;
        Some(&self.members()[at].value)
    }
}

/// Splits up text that `serde_json` has found to be well formed.
struct Reader<'a> {
    text: &'a str,
    at: usize,
}

impl<'a> Reader<'a> {
    /// Moves to the start of the next value or to a closing bracket, and gives its first byte.
    fn peek(&mut self) -> Option<u8> {
        self.take_while(|byte| byte.is_ascii_whitespace() || matches!(byte, b',' | b':'));
        self.text.as_bytes().get(self.at).copied()
    }

    fn take_while(&mut self, mut goes_on: impl FnMut(u8) -> bool) -> &'a str {
        let rest = &self.text[self.at..];
        let length = rest.bytes().take_while(|&byte| goes_on(byte)).count();
        self.at += length;
        &rest[..length]
    }

    fn value(&mut self, depth: usize) -> Result<Json, String> {
        match self.peek() {
            Some(b'[' | b'{') if depth == MAX_DEPTH => {
                Err(format!("it is nested more than {MAX_DEPTH} levels deep"))
            }
            Some(b'[') => self.array(depth + 1),
            Some(b'{') => self.object(depth + 1),
            Some(b'"') => self.string(),
            _ => match self.take_while(|byte| !b",]} \t\r\n".contains(&byte)) {
                "null" => Ok(Json::Null),
                word @ ("true" | "false") => Ok(Json::Boolean(word == "true")),
                word => Number::read(word).map(Json::Number).ok_or_else(|| "it is not JSON".into()),
            },
        }
    }

    fn string(&mut self) -> Result<Json, String> {
        let (start, mut is_escaped) = (self.at, false);
        self.at += 1;
        let inside = self.take_while(|byte| {
            let is_end = byte == b'"' && !is_escaped;
            is_escaped = byte == b'\\' && !is_escaped;
            !is_end
        });
        self.at += 1;
        if !inside.contains('\\') {
            return Ok(Json::String(inside.into()));
        }
        let decoded = serde_json::from_str(&self.text[start..self.at]);
        decoded.map(Json::String).map_err(|_| "a string has half of a surrogate pair".into())
    }

    fn array(&mut self, depth: usize) -> Result<Json, String> {
        let mut items = Vec::new();
        self.at += 1;
        while self.peek() != Some(b']') {
            items.push(self.value(depth)?);
        }
        self.at += 1;
        Ok(Json::Array(items))
    }

    fn object(&mut self, depth: usize) -> Result<Json, String> {
        let mut members = Vec::new();
        self.at += 1;
        while self.peek() != Some(b'}') {
            let (start, key, value) = (self.at, self.string()?, self.value(depth)?);
            members.push(Member { key, value, span: start..self.at });
        }
        self.at += 1;
        members.sort_unstable();
        if let Some(pair) = members.windows(2).find(|pair| pair[0].key == pair[1].key) {
            return Err(format!("an object has the property \"{:.100}\" twice", pair[0].name()));
        }
        if members.iter().any(|member| member.name().starts_with(RESERVED_PREFIX)) {
            return Err(format!("no property's name may start with {RESERVED_PREFIX}"));
        }
        Ok(Json::Object(members))
    }
}

// Where a member was written is no part of its value.
impl Ord for Member {
    fn cmp(&self, other: &Self) -> Ordering {
        (&self.key, &self.value).cmp(&(&other.key, &other.value))
    }
}

impl PartialOrd for Member {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Member {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Member {}
