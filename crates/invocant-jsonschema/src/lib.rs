//! Holds a model to all of a JSON Schema, and not only to the Rust type behind it.
//!
//! A tool whose schema says 1 to 5,000 still runs with -999,999, since its `i64` parses. With a
//! [`JsonSchemaValidator`] on the runtime, the model is told what is wrong and tries again.
//!
//! ```
//! use invocant_core::Runtime;
//! use invocant_jsonschema::JsonSchemaValidator;
//!
//! let runtime = Runtime::builder().validator(JsonSchemaValidator::new()).build()?;
//! # Ok::<_, invocant_core::BuildError>(())
//! ```

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, PoisonError, RwLock};

use invocant_core::tool::{Candidate, Validator};
use jsonschema::ValidationError;

const MAX_COMPILED: usize = 4096;
const MAX_FAULTS: usize = 5;
const MAX_FAULT_BYTES: usize = 500;

/// Checks values against JSON Schema, from draft 4 to 2020-12, with string formats such as `date`.
///
/// Each schema is compiled once. It never fetches a `$ref`, from the network or from a file. A
/// schema that cannot be compiled, as an MCP server's may be, checks nothing, and a warning in the
/// log says so.
#[derive(Default)]
pub struct JsonSchemaValidator {
    /// By the schema's text. `None` for one that does not compile.
    compiled: RwLock<HashMap<String, Option<Arc<jsonschema::Validator>>>>,
}

impl JsonSchemaValidator {
    /// A validator that has compiled nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    fn compiled(&self, schema: &str) -> Option<Arc<jsonschema::Validator>> {
        if let Some(known) =
            self.compiled.read().unwrap_or_else(PoisonError::into_inner).get(schema)
        {
            return known.clone();
        }
        let new = compile(schema)
            .inspect_err(|why| {
                tracing::warn!("a schema checks nothing, since it is not valid: {why}")
            })
            .ok()
            .map(Arc::new);
        let mut compiled = self.compiled.write().unwrap_or_else(PoisonError::into_inner);
        if compiled.len() >= MAX_COMPILED {
            compiled.clear();
        }
        compiled.insert(schema.to_owned(), new.clone());
        new
    }
}

fn compile(schema: &str) -> Result<jsonschema::Validator, Box<dyn std::error::Error>> {
    // Another crate in the program may have turned on the features that fetch.
    let options = jsonschema::options().offline().should_validate_formats(true);
    Ok(options.build(&serde_json::from_str(schema)?)?)
}

impl Validator for JsonSchemaValidator {
    fn validate(&self, candidate: Candidate<'_>) -> Result<(), String> {
        let Some(schema) = self.compiled(candidate.schema_json()) else { return Ok(()) };
        if schema.is_valid(candidate.value()) {
            return Ok(());
        }
        let faults = schema.iter_errors(candidate.value()).take(MAX_FAULTS).map(describe);
        Err(Vec::from_iter(faults).join("; "))
    }
}

/// The value is not quoted: the model has it, and it may be long or end up in a logged error.
fn describe(fault: ValidationError<'_>) -> String {
    let place = match fault.instance_path().as_str() {
        "" => "the object",
        pointer => pointer,
    };
    let mut text = format!("at {place}, {}", fault.masked_with("the value"));
    text.truncate(text.floor_char_boundary(MAX_FAULT_BYTES));
    text
}

impl fmt::Debug for JsonSchemaValidator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JsonSchemaValidator").finish_non_exhaustive()
    }
}
