//! Reading the arguments that a model wrote.

use serde::de::{DeserializeOwned, IgnoredAny};

use super::schema;
use crate::error::ToolError;

/// A tool that takes `()` is still called with an object, whatever that holds.
pub(super) fn parse<A: DeserializeOwned>(json: &str, takes_nothing: bool) -> Result<A, String> {
    if takes_nothing {
        schema::parse_object::<IgnoredAny>(json).and_then(|_| schema::parse("null"))
    } else {
        schema::parse_object(json)
    }
}

pub(crate) fn invalid_arguments(why: String) -> ToolError {
    ToolError::message(format!("invalid arguments: {why}. Correct them and call the tool again."))
}
