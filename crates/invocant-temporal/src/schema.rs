//! Between the client's type for a structured answer and the JSON that workers know it by.

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

// Providers want an object at the root, so any other value goes inside one.
#[derive(Deserialize, JsonSchema)]
struct Wrapped<T> {
    value: T,
}

pub(crate) fn of<T: JsonSchema>() -> Value {
    if is_object::<T>() { generate::<T>() } else { generate::<Wrapped<T>>() }
}

pub(crate) fn parse<T: DeserializeOwned + JsonSchema>(json: &str) -> serde_json::Result<T> {
    if is_object::<T>() {
        return serde_json::from_str(json);
    }
    serde_json::from_str(json).map(|Wrapped { value }| value)
}

fn is_object<T: JsonSchema>() -> bool {
    generate::<T>()["type"] == "object"
}

/// It has `$ref` only where `T` is recursive, since some servers cannot follow one.
fn generate<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft2020_12().with(|settings| {
        settings.meta_schema = None;
        settings.inline_subschemas = true;
    });
    let mut schema = settings.into_generator().into_root_schema_for::<T>();
    schema.remove("title");
    schema.to_value()
}
