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

/// The one object that `text` stands for, if a server or a model has written it in another way: as
/// nothing, inside a string, or beside the `{}` with which some servers open or close a stream.
pub(crate) fn unwrap_arguments(text: &str) -> Option<String> {
    let mut inner = text.trim_ascii();
    if inner == "{}" {
        return None;
    }
    while let Some(rest) = inner.strip_prefix("{}").or_else(|| inner.strip_suffix("{}")) {
        inner = rest.trim_ascii();
    }
    let object = if inner.starts_with('"') {
        serde_json::from_str(inner).ok()?
    } else if inner.is_empty() || inner != text.trim_ascii() {
        inner.to_owned()
    } else {
        return None;
    };
    match object.trim_ascii() {
        "" => Some("{}".to_owned()),
        _ => schema::parse_object::<IgnoredAny>(&object).is_ok().then_some(object),
    }
}

pub(crate) fn invalid_arguments(why: String) -> ToolError {
    ToolError::message(format!("invalid arguments: {why}. Correct them and call the tool again."))
}
