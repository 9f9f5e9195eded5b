//! Holds JSON text to a JSON Schema.
//!
//! [`compile`] turns a schema into [`rule`]s once, and [`walk`] applies them to each value. A library
//! for this would be several times the size of the core.

mod aliases;
mod compile;
mod fault;
mod json;
mod mend;
mod number;
mod pattern;
mod places;
mod references;
mod rule;
mod walk;

use serde_json::Value;

pub(crate) use aliases::Parse;
use json::Json;
use rule::Rules;

/// A schema that is ready to check values, or the reason why it cannot.
pub(crate) struct Checker(Result<Rules, String>);

impl Checker {
    /// For a schema that is derived from the type that reads the values.
    pub(crate) fn new(schema: &Value) -> Self {
        Self(compile::compile(schema, true))
    }

    /// For any other schema, whose unions need not be the variants of an enum.
    pub(crate) fn hand_written(schema: &Value) -> Self {
        Self(compile::compile(schema, false))
    }

    /// Why values cannot be held to the schema. `needs_patterns` is false if something else
    /// checks the patterns that this build cannot.
    pub(crate) fn flaw(&self, needs_patterns: bool) -> Option<&str> {
        match &self.0 {
            Ok(rules) => rules.unchecked_pattern.as_deref().filter(|_| needs_patterns),
            Err(why) => Some(why),
        }
    }

    /// Says what is wrong with `text`, and where.
    ///
    /// With `parse`, a Rust type reads the text afterwards, and it may take other spellings of a
    /// value than the schema has: an alias of a field, null for a field that is left out, or a
    /// number in quotes. Those are held to the bounds of what they stand for.
    pub(crate) fn check(&self, text: &str, parse: Option<Parse<'_>>) -> Result<(), String> {
        let rules = self.0.as_ref().map_err(String::clone)?;
        let aliases = parse.map(|parse| aliases::Aliases::new(text, parse));
        walk::check(rules, &Json::read(text)?, aliases)
    }

    /// `text` with the slips put right whose meaning is plain, if it has any and then `fits`.
    ///
    /// A type may read more than its schema says. What it takes as it stands keeps its meaning.
    pub(crate) fn mend(&self, text: &str, fits: impl Fn(&str) -> bool) -> Option<String> {
        let mended = mend::mend(self.0.as_ref().ok()?, text)?;
        (fits(&mended) && (is_same_json(text, &mended) || !fits(text))).then_some(mended)
    }
}

/// Whether two texts say the same, with all their digits. What is not JSON equals only itself.
pub(crate) fn is_same_json(left: &str, right: &str) -> bool {
    left == right || Json::read(left).is_ok_and(|left| Json::read(right) == Ok(left))
}

#[cfg(test)]
mod tests {
    use super::is_same_json;

    #[test]
    fn json_differs_by_any_digit_and_not_by_its_layout() {
        assert!(is_same_json(r#"{"a":1,"b":[2]}"#, r#"{ "b": [2.0], "a": 1 }"#));
        assert!(!is_same_json("12345678901234567890127", "12345678901234567890128"));
        assert!(!is_same_json(r#"{"a":1,"a":2}"#, r#"{"a":2}"#));
        assert!(is_same_json("{", "{") && !is_same_json("{", "{ "));
    }
}
