use serde_json::Value;

use super::shared::*;

/// `schema` and every schema inside it.
fn all(schema: &Value) -> Vec<&Value> {
    let named =
        ["properties", "$defs"].into_iter().filter_map(|keyword| schema[keyword].as_object());
    let listed = ["anyOf", "oneOf", "allOf", "prefixItems"]
        .into_iter()
        .flat_map(|keyword| list(&schema[keyword]));
    let inner = named.flat_map(|each| each.values()).chain(listed).chain(schema.get("items"));
    [schema].into_iter().chain(inner.flat_map(all)).collect()
}

fn has_type(schema: &Value, name: &str) -> bool {
    schema["type"] == name || list(&schema["type"]).iter().any(|kind| kind == name)
}

fn properties(schema: &Value) -> impl Iterator<Item = &String> {
    schema["properties"].as_object().into_iter().flat_map(|all| all.keys())
}

/// The schema of a tool's arguments.
pub(super) fn tool(schema: &Value, needs_plain_names: bool) -> Verdict {
    require!(schema["type"] == "object" && schema["properties"].is_object());
    require!(
        ["oneOf", "anyOf", "allOf", "enum", "not"]
            .iter()
            .all(|keyword| schema.get(keyword).is_none())
    );
    for schema in all(schema) {
        require!(
            schema.is_object() && (schema["required"].is_null() || schema["required"].is_array())
        );
        require!(!has_type(schema, "array") || schema["items"].is_object());
        require!(!needs_plain_names || properties(schema).all(|name| fits(name, "_.-")));
    }
    Ok(())
}

fn strict(schema: &Value) -> Verdict {
    require!(schema["type"] == "object" && schema["anyOf"].is_null());
    for schema in all(schema) {
        require!(has_only(
            schema,
            "type properties required additionalProperties items enum const anyOf format title description"
        ));
        require!(!has_type(schema, "object") || schema["additionalProperties"] == false);
        require!(is_one_of(
            &schema["format"],
            "date-time time date duration email hostname ipv4 ipv6 uuid"
        ));
    }
    Ok(())
}

pub(super) fn openai_format(format: &Value) -> Verdict {
    require!(is_name(&format["name"]) && format["schema"].is_object());
    if format["strict"] == true {
        openai_strict(&format["schema"])?;
    }
    Ok(())
}

pub(super) fn openai_strict(schema: &Value) -> Verdict {
    strict(schema)?;
    for schema in all(schema) {
        require!(properties(schema).count() == list(&schema["required"]).len());
    }
    Ok(())
}

/// The limits hold for a request's strict tools and its answer's format together.
pub(super) fn anthropic_strict(tools: &[&Value], format: Option<&Value>) -> Verdict {
    require!(tools.len() <= 20);
    let schemas = tools.iter().copied().chain(format);
    schemas.clone().try_for_each(strict)?;
    let all = Vec::from_iter(schemas.flat_map(all));
    require!(all.iter().all(|schema| schema["enum"].is_null() || !schema["type"].is_array()));
    let unions =
        all.iter().filter(|schema| schema["type"].is_array() || schema["anyOf"].is_array());
    require!(unions.count() <= 16);
    let optional =
        all.iter().map(|schema| properties(schema).count() - list(&schema["required"]).len());
    require!(optional.sum::<usize>() <= 24);
    Ok(())
}
