//! Holds a model to the patterns and the string formats in its schemas.
//!
//! The core checks every other keyword by itself, and with this crate in the program it checks
//! patterns too. A string format, such as `date` or `email`, is only an annotation until the runtime
//! has a [`JsonSchemaValidator`].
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
/// Each schema is compiled once. It never fetches a `$ref`, from the network or from a file. No
/// value fits a schema that cannot be compiled.
///
/// It reports the first 5 faults, in up to 500 bytes each. It keeps 4,096 compiled schemas, and
/// forgets them all when it has no room for another.
#[derive(Default)]
pub struct JsonSchemaValidator {
    /// By the schema's text.
    compiled: RwLock<HashMap<String, Compiled>>,
}

type Compiled = Result<Arc<jsonschema::Validator>, String>;

impl JsonSchemaValidator {
    /// A validator that has compiled nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    fn compiled(&self, schema: &str) -> Compiled {
        if let Some(known) =
            self.compiled.read().unwrap_or_else(PoisonError::into_inner).get(schema)
        {
            return known.clone();
        }
        let new = compile(schema).map(Arc::new).map_err(|why| {
            format!(
                "no value can be checked, since the schema is not valid: {:.500}",
                why.to_string()
            )
        });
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
        let schema = self.compiled(candidate.schema_json())?;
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
