//! Narrows a JSON Schema to the subset that the vendors' constrained decoding takes.

use serde_json::{Map, Value, json};

use super::write::Json;

/// OpenAI refuses a strict schema that is nested deeper.
const MAX_DEPTH: usize = 10;

/// The string formats that both vendors take.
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

/// Which properties a strict object must list as required.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Required {
    All,
    AsGiven,
}

/// `schema` with its objects closed, and bounds such as `minimum` moved into descriptions.
/// There is none for a map, a tuple, a recursive type or a value of any type.
pub(crate) fn strict(schema: &Value, required: Required) -> Option<Value> {
    // Neither vendor takes a union at the root.
    schema.get("properties")?;
    narrow(schema, required, 0)
}

fn narrow(schema: &Value, required: Required, depth: usize) -> Option<Value> {
    let schema = schema.as_object().filter(|_| depth <= MAX_DEPTH)?;
    let inner = |schema| narrow(schema, required, depth + 1);
    let (mut narrowed, mut notes) = (Map::new(), Vec::new());
    for (keyword, value) in schema {
        let (keyword, value) = match keyword.as_str() {
            "type" | "enum" | "const" | "title" | "required" => (keyword.as_str(), value.clone()),
            "format" if FORMATS.iter().any(|format| value == format) => ("format", value.clone()),
            "items" => ("items", inner(value)?),
            "anyOf" | "oneOf" => {
                ("anyOf", value.as_array()?.iter().map(inner).collect::<Option<_>>()?)
            }
            "properties" => {
                let properties = value.as_object()?.iter();
                let properties = properties.map(|(name, each)| Some((name.clone(), inner(each)?)));
                ("properties", Value::Object(properties.collect::<Option<_>>()?))
            }
            "description" | "$schema" => continue,
            "additionalProperties" if value == false => continue,
            "additionalProperties" => return None,
            keyword if STRUCTURAL.contains(&keyword) => return None,
            keyword => {
                notes.push(format!("{keyword}: {value}"));
                continue;
            }
        };
        narrowed.insert(keyword.to_owned(), value);
    }

    let kind = schema.get("type").unwrap_or(&Value::Null);
    let is =
        |name: &str| kind == name || kind.as_array().is_some_and(|all| all.contains(&json!(name)));
    let has = |keyword| narrowed.contains_key(keyword);
    if !(has("type") || has("anyOf"))
        || (is("array") && !has("items"))
        || (is("object") && has("anyOf"))
    {
        return None;
    }
    if is("object") {
        let names = Value::from_iter(narrowed.get("properties")?.as_object()?.keys().cloned());
        if required == Required::All {
            narrowed.insert("required".to_owned(), names);
        }
        narrowed.insert("additionalProperties".to_owned(), false.into());
    }
    let description = schema.get("description").and_then(Value::as_str).map(str::to_owned);
    let notes = (!notes.is_empty()).then(|| format!("({})", notes.join(", ")));
    let description = Vec::from_iter(description.into_iter().chain(notes)).join(" ");
    if !description.is_empty() {
        narrowed.insert("description".to_owned(), description.into());
    }
    Some(narrowed.into())
}

/// Writes the members of OpenAI's format object: strict if the schema allows it, else as a hint.
pub(crate) fn write_for_openai(out: &mut Json, schema: &Value) {
    let strict = strict(schema, Required::All);
    out.next(r#""name":"answer","strict":"#).display(strict.is_some());
    out.raw(r#","schema":"#).display(strict.as_ref().unwrap_or(schema));
}
