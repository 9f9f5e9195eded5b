use bigdecimal::BigDecimal;
use invocant::{Tool, ToolError};
use serde_json::value::RawValue;

/// Without a limit, the sum of `1e999999999` and `1` would fill the memory.
const MAX_DIGITS: usize = 1000;

// The terms stay text until they are parsed, since an `f64` would round them.
#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Terms {
    #[schemars(with = "serde_json::Number")]
    a: Box<RawValue>,
    #[schemars(with = "serde_json::Number")]
    b: Box<RawValue>,
}

/// `add(a, b)`, which answers with the exact sum and nothing else.
pub fn add() -> Tool {
    Tool::new("add", "Add two numbers", |Terms { a, b }| async move {
        Ok((number("a", &a)? + number("b", &b)?).normalized().to_plain_string())
    })
}

fn number(name: &str, json: &RawValue) -> Result<BigDecimal, ToolError> {
    // Models often put a number in quotes.
    Some(json.get().trim_matches('"').trim())
        .filter(|text| text.len() <= MAX_DIGITS)
        .and_then(|text| text.parse::<BigDecimal>().ok())
        .filter(|number| number.fractional_digit_count().unsigned_abs() <= MAX_DIGITS as u64)
        .ok_or_else(|| {
            ToolError::message(format!("{name} must be a number of at most {MAX_DIGITS} digits"))
        })
}
