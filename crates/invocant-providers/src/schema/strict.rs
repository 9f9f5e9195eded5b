//! Narrows a schema to the subset that the vendors' constrained decoding takes.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use super::node::{Members, Node};
use crate::dialect::OutputSchemas;

/// OpenAI refuses a strict schema that is nested deeper.
const MAX_DEPTH: usize = 10;

/// A toolset may give new schemas for ever, so past this a model forgets those that it has seen.
const MAX_KNOWN_BYTES: usize = 1 << 20;

/// The string formats that the vendors take.
const FORMATS: [&str; 9] =
    ["date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"];

/// Keywords that shape a value, so that the schema would mean something else without them.
const STRUCTURAL: [&str; 9] = [
    "nullable",
    "$ref",
    "$defs",
    "allOf",
    "not",
    "if",
    "prefixItems",
    "patternProperties",
    "unevaluatedProperties",
];

/// What Anthropic still takes in one request, over its tools and its answer together.
pub(crate) struct Room {
    tools: usize,
    optional: usize,
    unions: usize,
}

impl Default for Room {
    fn default() -> Self {
        Self { tools: 20, optional: 24, unions: 16 }
    }
}

impl Room {
    /// Takes what `schema` needs beside so many `tools`, if there is that much left.
    fn take(&mut self, schema: &Narrowed, tools: usize) -> Option<()> {
        if schema.rules == OutputSchemas::Anthropic {
            *self = Self {
                tools: self.tools.checked_sub(tools)?,
                optional: self.optional.checked_sub(schema.optional)?,
                unions: self.unions.checked_sub(schema.unions)?,
            };
        }
        Some(())
    }
}

struct Narrowed {
    json: String,
    rules: OutputSchemas,
    optional: usize,
    unions: usize,
}

/// `schema` with its objects closed, and bounds such as `minimum` moved into descriptions. There is
/// none for a map, a tuple, a recursive type, a value of any type, or one past the vendor's limits.
pub(crate) fn narrow(schema: &str, rules: OutputSchemas, room: &mut Room) -> Option<String> {
    let narrowed = Narrower { rules, ..Narrower::default() }.narrow_root(schema)?;
    room.take(&narrowed, 0).map(|()| narrowed.json)
}

/// The strict forms of one model's tool schemas, which every request needs again.
#[derive(Default)]
pub(crate) struct StrictTools(Mutex<Known>);

#[derive(Default)]
struct Known {
    by_schema: BTreeMap<String, Option<Narrowed>>,
    bytes: usize,
}

impl StrictTools {
    /// Like [`narrow`], but the model must stay able to write every call that it could before.
    ///
    /// So there is none for an object with no properties, which may stand for any. Nor is there one
    /// for an optional property at OpenAI, which would need a null: to a tool that may mean "erase".
    pub(crate) fn narrow(
        &self,
        schema: &str,
        rules: OutputSchemas,
        room: &mut Room,
    ) -> Option<String> {
        let known = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let mut admit = |narrowed: &Option<Narrowed>| {
            let narrowed = narrowed.as_ref()?;
            room.take(narrowed, 1).map(|()| narrowed.json.clone())
        };
        if let Some(narrowed) = known().by_schema.get(schema) {
            return admit(narrowed);
        }
        let narrowed =
            Narrower { rules, keeps_every_value: true, ..Narrower::default() }.narrow_root(schema);
        let (json, mut known) = (admit(&narrowed), known());
        if known.bytes > MAX_KNOWN_BYTES {
            *known = Known::default();
        }
        known.bytes += schema.len();
        known.by_schema.insert(schema.to_owned(), narrowed);
        json
    }
}

/// Also counts, over the whole schema, what the vendors limit.
#[derive(Default)]
struct Narrower {
    rules: OutputSchemas,
    keeps_every_value: bool,
    properties: usize,
    optional: usize,
    unions: usize,
    enum_values: usize,
}

impl Narrower {
    fn narrow_root(mut self, schema: &str) -> Option<Narrowed> {
        let schema: Node = serde_json::from_str(schema).ok()?;
        // No vendor takes a union at the root.
        schema.get("properties").members()?;
        let json = self.narrow(&schema, 0)?.to_json();
        let Self { rules, optional, unions, .. } = self;
        let fits = self.properties <= 5000 && self.enum_values <= 1000;
        fits.then_some(Narrowed { json, rules, optional, unions })
    }

    fn narrow(&mut self, schema: &Node, depth: usize) -> Option<Node> {
        let (mut narrowed, mut notes) = (Members::new(), Vec::new());
        for (keyword, value) in schema.members().filter(|_| depth <= MAX_DEPTH)? {
            let mut inner = |schema| self.narrow(schema, depth + 1);
            let (keyword, value) = match keyword.as_str() {
                kept @ ("type" | "enum" | "title" | "required") => (kept, value.clone()),
                // Gemini has no `const`.
                "const" => ("enum", Node::Array(vec![value.clone()])),
                "format" if FORMATS.contains(&value.as_str()?) => ("format", value.clone()),
                "items" => ("items", inner(value)?),
                "anyOf" | "oneOf" => (
                    "anyOf",
                    Node::Array(value.elements().iter().map(inner).collect::<Option<_>>()?),
                ),
                "properties" => {
                    let properties = value.members()?.iter();
                    let properties =
                        properties.map(|(name, each)| Some((name.clone(), inner(each)?)));
                    ("properties", Node::Object(properties.collect::<Option<_>>()?))
                }
                "description" | "$schema" => continue,
                "additionalProperties" if *value == false.into() => continue,
                "additionalProperties" => return None,
                keyword if STRUCTURAL.contains(&keyword) => return None,
                keyword => {
                    notes.push(format!("{keyword}: {}", value.to_json()));
                    continue;
                }
            };
            narrowed.insert(keyword.to_owned(), value);
        }

        let has = |keyword| narrowed.contains_key(keyword);
        if !(has("type") || has("anyOf"))
            || (schema.has_type("array") && !has("items"))
            || (schema.has_type("object") && has("anyOf"))
        {
            return None;
        }
        self.unions += usize::from(has("anyOf") || schema.get("type").elements().len() > 1);
        self.enum_values += schema.get("enum").elements().len();
        if schema.has_type("object") {
            self.close(&mut narrowed, schema)?;
        }
        split_nullable_enum(&mut narrowed);
        let description = schema.get("description").as_str().map(str::to_owned);
        let notes = (!notes.is_empty()).then(|| format!("({})", notes.join(", ")));
        let description = Vec::from_iter(description.into_iter().chain(notes)).join(" ");
        if !description.is_empty() {
            narrowed.insert("description".to_owned(), description.as_str().into());
        }
        Some(Node::Object(narrowed))
    }

    fn close(&mut self, object: &mut Members, given: &Node) -> Option<()> {
        let names = object.get("properties")?.members()?.keys();
        let names = Vec::from_iter(names.map(|name| Node::from(name.as_str())));
        let required = given.get("required").elements();
        if self.keeps_every_value {
            // Gemini gets the schema as it was, so this stays open there.
            let is_any = names.is_empty()
                && given.get("additionalProperties").is_null()
                && self.rules != OutputSchemas::Gemini;
            let is_defined = |name: &Node| {
                !given.get("properties").get(name.as_str().unwrap_or_default()).is_null()
            };
            let has_optional = required.len() < names.len();
            if is_any
                || !required.iter().all(is_defined)
                || (has_optional && self.rules == OutputSchemas::OpenAi)
            {
                return None;
            }
        }
        self.properties += names.len();
        self.optional += names.len().saturating_sub(required.len());
        if self.rules == OutputSchemas::OpenAi {
            object.insert("required".to_owned(), Node::Array(names));
        }
        object.insert("additionalProperties".to_owned(), false.into());
        Some(())
    }
}

/// Anthropic refuses an `enum` beside a list of types, which is how an `Option` of one is written.
fn split_nullable_enum(schema: &mut Members) {
    let (Some(Node::Array(kinds)), Some(values)) = (schema.get("type"), schema.get("enum")) else {
        return;
    };
    let null = Node::from("null");
    if let [kind] = Vec::from_iter(kinds.iter().filter(|kind| **kind != null))[..] {
        let values = values.elements().iter().filter(|value| !value.is_null()).cloned();
        let mut variants =
            vec![Node::object([("type", kind.clone()), ("enum", Node::Array(values.collect()))])];
        variants.extend(kinds.contains(&null).then(|| Node::object([("type", null)])));
        schema.shift_remove("enum");
        schema.insert("anyOf".to_owned(), Node::Array(variants));
    }
    schema.shift_remove("type");
}
