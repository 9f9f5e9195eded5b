//! Rewrites the keys, strings and numbers of a JSON text, and leaves every other byte as it is.
//!
//! Parsing it and writing it again would reorder its keys, round its numbers and hide the first of
//! two values under one key.

use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use serde_json::{Deserializer, Value};

use super::functions::Rewrite;

pub(super) fn rewrite(json: &str, rewrite: &Rewrite) -> String {
    if serde_json::from_str::<IgnoredAny>(json).is_err() {
        return rewrite(json);
    }
    let (mut done, mut rest) = (String::new(), json);
    while let Some(start) = rest.find(|c: char| c == '"' || c == '-' || c.is_ascii_digit())
        && let Some(Ok(token)) =
            Deserializer::from_str(&rest[start..]).into_iter::<&RawValue>().next()
    {
        let token = token.get();
        done.push_str(&rest[..start]);
        rest = &rest[start + token.len()..];
        // A number is taken as it is written, and so is a string with half a surrogate pair.
        let text = serde_json::from_str(token).unwrap_or_else(|_| token.to_owned());
        match rewrite(&text) {
            same if same == text => done.push_str(token),
            changed => done.push_str(&Value::from(changed).to_string()),
        }
    }
    done + rest
}
