//! Answers that are almost JSON.
//!
//! JavaScript writes half an emoji when a text is cut, Python writes `NaN`, and a `print` with no
//! line break lands before the next answer. The servers' own SDKs read the first two without fault.

use rmcp::model::RequestId;
use serde_json::{Deserializer, Value};

/// How far from either end of a message its id is looked for.
pub(crate) const ID_REACH: usize = 1024;

/// How many braces in stray text are tried as the start of an answer.
const MAX_STARTS: usize = 16;

/// The answer on a line that is not valid JSON. Requests are not looked for, since a server that
/// logs what it receives would seem to be sending them.
pub(super) fn answer(bytes: &[u8]) -> Option<Value> {
    let line = String::from_utf8_lossy(bytes);
    if !line.contains("\"jsonrpc\"") {
        return None;
    }
    line.match_indices('{').take(MAX_STARTS).find_map(|(start, _)| {
        let json = to_json(&line[start..]);
        let value = Deserializer::from_str(&json).into_iter::<Value>().next()?.ok()?;
        (value.get("jsonrpc").is_some() && value.get("method").is_none()).then_some(value)
    })
}

/// Writes U+FFFD for half a surrogate pair and `null` for a number that JSON lacks, and escapes
/// control characters in strings.
fn to_json(mut rest: &str) -> String {
    let (mut json, mut in_string) = (String::with_capacity(rest.len()), false);
    while let Some(next) = rest.chars().next() {
        let escaped;
        let (length, replacement) = match next {
            '\\' if in_string => match (code_unit(rest), rest.get(6..).and_then(code_unit)) {
                (Some(0xd800..=0xdbff), Some(0xdc00..=0xdfff)) => (12, None),
                (Some(0xd800..=0xdfff), _) => (6, Some("\u{fffd}")),
                _ => (rest.ceil_char_boundary(2), None),
            },
            '\0'..'\x20' if in_string => {
                escaped = format!("\\u{:04x}", u32::from(next));
                (1, Some(escaped.as_str()))
            }
            'N' | 'I' | '-' if !in_string => ["NaN", "Infinity", "-Infinity"]
                .into_iter()
                .find(|word| rest.starts_with(word))
                .map_or((1, None), |word| (word.len(), Some("null"))),
            _ => {
                in_string ^= next == '"';
                (next.len_utf8(), None)
            }
        };
        json.push_str(replacement.unwrap_or(&rest[..length]));
        rest = &rest[length..];
    }
    json
}

fn code_unit(text: &str) -> Option<u16> {
    u16::from_str_radix(text.strip_prefix("\\u")?.get(..4)?, 16).ok()
}

/// The id of an answer that cannot be parsed, from the ends of its bytes. Servers write the id
/// either before the result or after it, and an id inside the result is never taken for it.
pub(super) fn answer_id(start: &[u8], end: &[u8]) -> Option<RequestId> {
    let compact = |bytes: &[u8]| String::from_utf8_lossy(bytes).replace(char::is_whitespace, "");
    let start = compact(&start[..start.len().min(ID_REACH)]);
    let end = compact(&end[end.len().saturating_sub(ID_REACH)..]);
    let body = ["\"result\":", "\"error\":"].iter().filter_map(|key| start.find(key)).min()?;
    let envelope = &start[..body];
    if envelope.contains("\"method\":")
        || !(envelope.contains("\"jsonrpc\":") || end.contains("\"jsonrpc\":"))
    {
        return None;
    }
    let id = match envelope.rsplit_once("\"id\":") {
        Some((_, id)) => id.split(',').next()?,
        None => {
            let last = end.strip_suffix('}')?;
            last.strip_suffix(",\"jsonrpc\":\"2.0\"").unwrap_or(last).rsplit_once("\"id\":")?.1
        }
    };
    serde_json::from_str(id).ok()
}
