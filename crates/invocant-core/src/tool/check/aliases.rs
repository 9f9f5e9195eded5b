//! Finds the field that a Rust type reads a property as, when its schema does not list the name.
//!
//! A schema says nothing of `#[serde(alias)]`, so a value under an alias would escape its field's
//! bounds. Only the type knows its aliases, and serde has no way to list them. But when it is given
//! a property twice, its error has the field's true name. It ignores an unknown one both times.

use std::collections::BTreeMap;

use serde_json::Value;

use super::json::Member;
use super::rule::SchemaId;

/// Parses JSON text as the Rust type behind a schema, and keeps nothing of it.
pub(crate) type Parse<'a> = &'a dyn Fn(&str) -> Result<(), String>;

/// Each question parses the whole text again. This limits the bytes of all of them together.
const MAX_PARSED_BYTES: usize = 64 << 20;

#[derive(Clone, PartialEq)]
pub(super) enum Reading {
    Ignored,
    Field(String),
    /// The type reads it and does not say as what, as an untagged enum does.
    Unclear,
}

pub(super) struct Aliases<'a> {
    text: &'a str,
    parse: Parse<'a>,
    parsed_bytes: usize,
    known: BTreeMap<(SchemaId, &'a str), Reading>,
}

impl<'a> Aliases<'a> {
    pub(super) fn new(text: &'a str, parse: Parse<'a>) -> Self {
        Self { text, parse, parsed_bytes: 0, known: BTreeMap::new() }
    }

    /// How the type reads `member`, in an object of this schema. `None` past the limit.
    pub(super) fn reading(&mut self, schema: SchemaId, member: &'a Member) -> Option<Reading> {
        if let Some(known) = self.known.get(&(schema, member.name())) {
            return Some(known.clone());
        }
        let reading = self.parse_with(&self.text[member.span.clone()], member)?.map_or_else(
            |why| {
                let named = why.rsplit_once("duplicate field `");
                let field = named.and_then(|(_, rest)| rest.rsplit_once('`'));
                field.map_or(Reading::Unclear, |(field, _)| Reading::Field(field.to_owned()))
            },
            |()| Reading::Ignored,
        );
        self.known.insert((schema, member.name()), reading.clone());
        Some(reading)
    }

    /// Whether the type keeps quiet about errors in the field `name` of the object that `member` is
    /// in, as a flattened `Option` does. An alias of that field then seems to be ignored.
    pub(super) fn hides_errors(&mut self, name: &str, member: &Member) -> bool {
        let twice = format!("{0}:null,{0}:null", Value::from(name));
        self.parse_with(&twice, member).is_none_or(|parsed| parsed.is_ok())
    }

    /// Parses the text with more members put in before `member`. `None` past the limit.
    fn parse_with(&mut self, more: &str, member: &Member) -> Option<Result<(), String>> {
        (self.parsed_bytes <= MAX_PARSED_BYTES).then(|| {
            let (before, after) = self.text.split_at(member.span.start);
            self.parsed_bytes += self.text.len() + more.len();
            (self.parse)(&format!("{before}{more},{after}"))
        })
    }
}
