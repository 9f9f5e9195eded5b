//! The core's own check agrees with the `jsonschema` crate, on generated schemas and values.

use std::future::ready;

use futures::executor::block_on;
use invocant_core::Tool;
use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use serde_json::{Map, Value, json};

// The sets are small, so that values often meet the edges of schemas.
const NAMES: &[&str] = &["a", "b", "7", "-7"];
const TYPES: &[&str] = &["null", "boolean", "integer", "number", "string", "array", "object"];
const PATTERNS: &[&str] = &["^a", "b$", r"^\d+$", r"^-?\d+$", r"^(?!a)\w"];
const BOUNDS: &[&str] = &["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"];
const SIZES: &[&str] =
    &["minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"];
const WITH_ONE_SCHEMA: &[&str] = &[
    "not",
    "items",
    "contains",
    "additionalProperties",
    "propertyNames",
    "unevaluatedItems",
    "unevaluatedProperties",
];

fn number() -> impl Strategy<Value = Value> {
    prop_oneof![(-3..7).prop_map(Value::from), (-8..16).prop_map(|n| json!(f64::from(n) / 4.0))]
}

fn object(values: impl Strategy<Value = Value>) -> impl Strategy<Value = Value> {
    btree_map(select(NAMES), values, 0..4).prop_map(|members| json!(members))
}

fn value() -> impl Strategy<Value = Value> {
    let plain = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        number(),
        select(&["", "a", "ab", "é😀", "7", "-7", "\"\\", "٣"][..]).prop_map(Value::from),
    ];
    plain.prop_recursive(3, 12, 3, |inner| {
        prop_oneof![vec(inner.clone(), 0..4).prop_map(Value::from), object(inner)]
    })
}

/// One schema with the keywords of several.
fn merged(parts: impl Strategy<Value = Value>) -> impl Strategy<Value = Value> {
    vec(parts, 1..4).prop_map(|parts| {
        Map::from_iter(parts.iter().filter_map(Value::as_object).flatten().map(clone_member)).into()
    })
}

fn clone_member((name, value): (&String, &Value)) -> (String, Value) {
    (name.clone(), value.clone())
}

fn plain_keyword() -> BoxedStrategy<Value> {
    prop_oneof![
        subsequence(TYPES, 1..5).prop_map(|types| json!({ "type": types })),
        value().prop_map(|value| json!({ "const": value })),
        vec(value(), 1..4).prop_map(|values| json!({ "enum": values })),
        (select(BOUNDS), number()).prop_map(|(name, limit)| json!({ name: limit })),
        select(&[0.5, 0.75, 2.0, 3.0][..]).prop_map(|divisor| json!({ "multipleOf": divisor })),
        (select(SIZES), 0..3).prop_map(|(name, limit)| json!({ name: limit })),
        select(PATTERNS).prop_map(|pattern| json!({ "pattern": pattern })),
        Just(json!({ "uniqueItems": true })),
        subsequence(NAMES, 1..3).prop_map(|names| json!({ "required": names })),
        subsequence(NAMES, 1..3).prop_map(|names| json!({ "dependentRequired": { "a": names } })),
        select(&["items", "additionalProperties"][..])
            .prop_map(|name| json!({ name: { "$ref": "#/properties/x" } })),
    ]
    .boxed()
}

fn schema() -> impl Strategy<Value = Value> {
    let plain = prop_oneof![1 => any::<bool>().prop_map(Value::from), 4 => plain_keyword()];
    plain.prop_recursive(3, 24, 3, |inner| {
        merged(prop_oneof![
            2 => plain_keyword(),
            4 => (select(WITH_ONE_SCHEMA), inner.clone()).prop_map(|(name, one)| json!({ name: one })),
            3 => (select(&["allOf", "anyOf", "oneOf", "prefixItems"][..]), vec(inner.clone(), 1..4))
                .prop_map(|(name, all)| json!({ name: all })),
            3 => (select(&["properties", "dependentSchemas"][..]), object(inner.clone()))
                .prop_map(|(name, all)| json!({ name: all })),
            1 => (select(PATTERNS), inner.clone())
                .prop_map(|(pattern, one)| json!({ "patternProperties": { pattern: one } })),
            1 => (inner.clone(), 0..3, 0..3).prop_map(|(one, min, max)| {
                json!({ "contains": one, "minContains": min, "maxContains": max })
            }),
            1 => vec(inner, 3).prop_map(|all| json!({ "if": all[0], "then": all[1], "else": all[2] })),
        ])
    })
}

fn assert_agreement(schema: &Value, values: &[Value]) {
    let schema = json!({ "type": "object", "properties": { "x": schema } });
    let theirs = jsonschema::draft202012::new(&schema).unwrap();
    let ours = Tool::with_schema("check", "", schema.clone(), |_: Value| ready(Ok(())));
    for arguments in values.iter().map(|value| json!({ "x": value })) {
        let outcome = block_on(ours.call(&format!("{arguments:#}")));
        assert_eq!(
            outcome.is_ok(),
            theirs.is_valid(&arguments),
            "{schema} {arguments} {outcome:?}"
        );
    }
}

proptest! {
    #[test]
    fn both_pass_the_same_values(schema in schema(), values in vec(value(), 24)) {
        assert_agreement(&schema, &values);
    }

    /// The core matches these without an engine. The second is the grammar of semver.org.
    #[test]
    fn both_match_the_same_decimals_and_versions(texts in vec(spelling(), 100)) {
        for pattern in [
            r"^-?\d+(\.\d+)?([eE]\d+)?$",
            r"^(0|[1-9]\d*)\.(0|[1-9]\d*)\.(0|[1-9]\d*)(?:-((?:0|[1-9]\d*|\d*[a-zA-Z-][0-9a-zA-Z-]*)(?:\.(?:0|[1-9]\d*|\d*[a-zA-Z-][0-9a-zA-Z-]*))*))?(?:\+([0-9a-zA-Z-]+(?:\.[0-9a-zA-Z-]+)*))?$",
        ] {
            assert_agreement(&json!({ "pattern": pattern }), &texts);
        }
    }
}

fn spelling() -> impl Strategy<Value = Value> {
    let pieces = vec(select(&["0", "1", ".", "-", "+", "e", "1.0"][..]), 0..6);
    (select(&["", "1", "1.0.", "1.0.0-"][..]), pieces)
        .prop_map(|(start, pieces)| format!("{start}{}", pieces.concat()).into())
}
