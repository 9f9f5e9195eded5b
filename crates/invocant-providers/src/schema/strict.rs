//! Narrows an answer's schema to the subset that the vendors' constrained decoding takes.

use super::node::{Members, Node};
use crate::dialect::OutputSchemas;

/// OpenAI refuses a strict schema that is nested deeper.
const MAX_DEPTH: usize = 10;

/// The string formats that the vendors take.
const FORMATS: [&str; 9] =
    ["date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"];

/// Keywords that shape a value, so that the schema would mean something else without them.
const STRUCTURAL: [&str; 8] = [
    "$ref",
    "$defs",
    "allOf",
    "not",
    "if",
    "prefixItems",
    "patternProperties",
    "unevaluatedProperties",
];

/// `schema` with its objects closed, and bounds such as `minimum` moved into descriptions. There is
/// none for a map, a tuple, a recursive type, a value of any type, or one past the vendor's limits.
pub(crate) fn narrow(schema: &str, rules: OutputSchemas) -> Option<String> {
    let schema: Node = serde_json::from_str(schema).ok()?;
    // No vendor takes a union at the root.
    schema.get("properties").members()?;
    let mut narrower = Narrower { rules, ..Narrower::default() };
    let narrowed = narrower.narrow(&schema, 0)?;
    let fits = match rules {
        OutputSchemas::Anthropic => narrower.optional <= 24 && narrower.unions <= 16,
        _ => narrower.properties <= 5000 && narrower.enum_values <= 1000,
    };
    fits.then(|| narrowed.to_json())
}

/// Also counts, over the whole schema, what the vendors limit.
#[derive(Default)]
struct Narrower {
    rules: OutputSchemas,
    properties: usize,
    optional: usize,
    unions: usize,
    enum_values: usize,
}

impl Narrower {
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
            self.close(&mut narrowed, schema.get("required").elements())?;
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

    fn close(&mut self, object: &mut Members, required: &[Node]) -> Option<()> {
        let names = object.get("properties")?.members()?.keys();
        let names = Vec::from_iter(names.map(|name| Node::from(name.as_str())));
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
