//! The seam for further checks on what a model wrote.

use std::sync::Arc;

use serde_json::Value;

/// A further check on tool arguments and structured answers, which are always held to their schema.
///
/// It is for what JSON Schema treats as an annotation: string formats such as `date`, and keywords of
/// your own. `invocant::tool::JsonSchemaValidator`, behind the feature `jsonschema`, checks the
/// formats. Give it to [`RuntimeBuilder::validator`](crate::RuntimeBuilder::validator).
pub trait Validator: Send + Sync + 'static {
    /// Checks one value. It runs inside the call's context and poll, so it should not block.
    ///
    /// # Errors
    ///
    /// With what is wrong and where, in words from which the model can correct it.
    fn validate(&self, candidate: Candidate<'_>) -> Result<(), String>;
}

impl<V: Validator + ?Sized> Validator for Arc<V> {
    fn validate(&self, candidate: Candidate<'_>) -> Result<(), String> {
        (**self).validate(candidate)
    }
}

/// What a model wrote, with the schema that it was to follow.
#[derive(Clone, Copy, Debug)]
pub struct Candidate<'a> {
    schema_json: &'a str,
    value: &'a Value,
}

impl<'a> Candidate<'a> {
    /// A value and its schema, to test a [`Validator`] with.
    pub fn new(schema_json: &'a str, value: &'a Value) -> Self {
        Self { schema_json, value }
    }

    /// The schema as JSON text. It is the same text each time, so it can be the key of a cache.
    pub fn schema_json(&self) -> &'a str {
        self.schema_json
    }

    /// The arguments or the answer.
    pub fn value(&self) -> &'a Value {
        self.value
    }
}

/// Text that cannot be read is refused here: a type that skips the bad part would let all else
/// through unchecked.
pub(crate) fn validate(
    validator: Option<&dyn Validator>,
    schema_json: &str,
    json: &str,
) -> Result<(), String> {
    let Some(validator) = validator else { return Ok(()) };
    let value = serde_json::from_str(json).map_err(|error| error.to_string())?;
    validator.validate(Candidate::new(schema_json, &value))
}
