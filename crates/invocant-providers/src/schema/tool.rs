//! The schema of a tool's arguments. One that a server refuses would fail every request.

use std::borrow::Cow;

use invocant_core::{ModelError, ModelErrorKind, Tool};
use serde_json::Value;

use super::node::Node;
use super::{Aliases, aliases, root};
use crate::dialect::Dialect;
use crate::wire::Result;

/// The keywords whose value is a schema or a list of them, and those that name several.
const NESTED: [&str; 6] =
    ["items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf"];
const NAMED: [&str; 3] = ["properties", "$defs", "definitions"];

/// The schema to send for `tool`, and the other names that its properties go by.
pub(crate) fn fit<'a>(tool: &'a Tool, dialect: &Dialect) -> Result<(Cow<'a, str>, Aliases)> {
    let refuse = |why: &str| {
        let message = format!("the tool {} cannot be sent to this model: {why}", tool.name());
        ModelError::new(ModelErrorKind::InvalidRequest, message)
    };
    let rules = &dialect.tools;
    if rules.needs_letter_first && tool.name().starts_with(|c: char| c.is_ascii_digit() || c == '-')
    {
        return Err(refuse("its name must start with a letter or an underscore"));
    }
    let has_odd_root = |root: &serde_json::Map<_, _>| {
        root.keys().any(|keyword: &String| root::REFUSED.contains(&keyword.as_str()))
    };
    let is_odd_root = tool.schema().as_object().is_some_and(has_odd_root);
    if !is_odd_root && is_accepted(tool.schema(), rules.needs_plain_properties) {
        return Ok((tool.schema_json().into(), Aliases::default()));
    }

    let mut schema: Node = serde_json::from_str(tool.schema_json())
        .map_err(|_| refuse("its schema is nested more than 128 levels deep"))?;
    if is_odd_root {
        schema = root::flatten(&schema).map_err(refuse)?;
    }
    each_schema(&mut schema, &mut mend);
    let mut aliases = Aliases::default();
    if rules.needs_plain_properties {
        each_schema(&mut schema, &mut |schema| aliases.reserve(schema));
        each_schema(&mut schema, &mut |schema| aliases.rename_properties(schema));
    }
    Ok((schema.to_json().into(), aliases))
}

/// Whether [`mend`] and the aliases would leave `schema` as it is. Nearly every schema passes, and
/// is then sent as the text that it already is.
fn is_accepted(schema: &Value, needs_plain_properties: bool) -> bool {
    let Value::Object(keywords) = schema else { return false };
    let inner = |schema| is_accepted(schema, needs_plain_properties);
    keywords.iter().all(|(keyword, value)| match (keyword.as_str(), value) {
        ("type", Value::Array(kinds)) => {
            kinds.iter().all(|kind| kind != "array") || keywords.contains_key("items")
        }
        ("type", kind) => kind != "array" || keywords.contains_key("items"),
        ("required", names) => names.is_array(),
        ("items", items) => inner(items),
        ("additionalProperties", Value::Bool(_)) => true,
        (keyword, Value::Object(named)) if NAMED.contains(&keyword) => {
            let is_checked = needs_plain_properties && keyword == "properties";
            named.iter().all(|(name, each)| (!is_checked || aliases::is_plain(name)) && inner(each))
        }
        (keyword, Value::Array(list)) if NESTED.contains(&keyword) => list.iter().all(inner),
        (keyword, value) => !NESTED.contains(&keyword) || inner(value),
    })
}

/// Calls `visit` on `schema`, and then on each schema inside it.
fn each_schema(schema: &mut Node, visit: &mut dyn FnMut(&mut Node)) {
    visit(schema);
    let Node::Object(keywords) = schema else { return };
    for (keyword, value) in keywords {
        match (keyword.as_str(), value) {
            ("additionalProperties", Node::Scalar(_)) => {}
            (keyword, Node::Object(named)) if NAMED.contains(&keyword) => {
                named.values_mut().for_each(|each| each_schema(each, visit));
            }
            (keyword, Node::Array(list)) if NESTED.contains(&keyword) => {
                list.iter_mut().for_each(|each| each_schema(each, visit));
            }
            (keyword, value) if NESTED.contains(&keyword) => each_schema(value, visit),
            _ => {}
        }
    }
}

/// Rewrites the forms that servers refuse, in one schema and not in those inside it.
fn mend(schema: &mut Node) {
    let is_array = schema.has_type("array");
    let Node::Object(keywords) = schema else {
        // `true` stands for any value, as does the empty schema.
        *schema = Node::object([]);
        return;
    };
    // Older drafts wrote a tuple, and a required property, in ways that the current one forbids.
    if let Some(Node::Array(_)) = keywords.get("items")
        && let Some(tuple) = keywords.shift_remove("items")
    {
        keywords.insert("prefixItems".to_owned(), tuple);
    }
    keywords.retain(|keyword, value| keyword != "required" || matches!(value, Node::Array(_)));
    if is_array {
        keywords.entry("items".to_owned()).or_insert_with(|| Node::object([]));
    }
}
