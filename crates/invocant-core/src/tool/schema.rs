//! Between Rust types and the JSON that models write.

mod order;

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use order::InOrder;

/// The schema of `T`, with `$ref` only where `T` is recursive, since some servers cannot follow one.
pub(crate) fn of<T: JsonSchema>() -> Value {
    generate::<T>(SchemaSettings::draft2020_12())
}

/// The schema of `T` as JSON text, with each object's properties as `T` declares them.
pub(crate) fn text_of<T: DeserializeOwned + JsonSchema>(schema: &Value) -> String {
    // The list `required` keeps the order in which fields were declared. The schema for serializing
    // lists the optional fields there too, so it serves as the guide to the order.
    let guide = &generate::<T>(SchemaSettings::draft2020_12().for_serialize());
    write(&InOrder { schema, guide, fields: order::fields_of::<T>() })
}

/// A schema that has no type behind it as JSON text, with properties in the order of `required`.
pub(crate) fn text(schema: &Value) -> String {
    write(&InOrder { schema, guide: &Value::Null, fields: &[] })
}

/// Whether `T` is a struct with named fields, and not a map or any JSON value.
pub(super) fn is_struct<T: DeserializeOwned>() -> bool {
    !order::fields_of::<T>().is_empty()
}

fn write(schema: &InOrder<'_>) -> String {
    serde_json::to_string(schema).expect("every part of a Value can be written")
}

fn generate<T: JsonSchema>(settings: SchemaSettings) -> Value {
    let settings = settings.with(|settings| {
        settings.meta_schema = None;
        settings.inline_subschemas = true;
    });
    let mut schema = settings.into_generator().into_root_schema_for::<T>();
    schema.remove("title");
    schema.to_value()
}

/// Spells out the `type` and `properties` that providers insist on at the root.
pub(super) fn complete_object(schema: &mut Value) {
    if let Some(root) = schema.as_object_mut()
        && root.entry("type").or_insert(json!("object")) == "object"
    {
        root.entry("properties").or_insert(json!({}));
    }
}

/// Parses `text`. The error names the field, for the model to correct.
pub(crate) fn parse<T: DeserializeOwned>(text: &str) -> Result<T, String> {
    serde_json::from_str(text).map_err(|error| {
        // Tracking the path costs on every field, so it is done only to explain a failure.
        let json = &mut serde_json::Deserializer::from_str(text);
        match serde_path_to_error::deserialize::<_, T>(json) {
            Err(tracked) if error.is_data() => tracked.to_string(),
            _ => error.to_string(),
        }
    })
}

/// [`parse`] for an object alone: serde would also read an array, as a struct's fields in order.
pub(crate) fn parse_object<T: DeserializeOwned>(text: &str) -> Result<T, String> {
    if !text.trim_ascii_start().starts_with('{') {
        return Err("expected a JSON object".to_owned());
    }
    parse(text)
}
