//! Reads the start of a JSON text as the value that it is so far.

use serde_json::Value;

/// Up to this length every piece is read. Beyond it the text must grow by a 32nd first, which
/// keeps the work linear in the length of the answer.
const ALWAYS_READ_BYTES: usize = 2048;

/// The longest escape is a surrogate pair, and an unfinished one is at most a byte shorter.
const LONGEST_ESCAPE: usize = 12;

/// A structured answer that is streaming.
#[derive(Default)]
pub(crate) struct PartialValue {
    read_bytes: usize,
    last: Option<Value>,
}

impl PartialValue {
    /// The value of `text`, if it has changed. `is_wrapped` says that it is inside `{"value":..}`.
    pub(crate) fn update(&mut self, text: &str, is_wrapped: bool, is_whole: bool) -> Option<Value> {
        let is_due =
            text.len() <= ALWAYS_READ_BYTES || text.len() >= self.read_bytes + self.read_bytes / 32;
        if !is_due && !is_whole {
            return None;
        }
        self.read_bytes = text.len();
        let value = match parse(text)? {
            Value::Object(mut wrapper) if is_wrapped => wrapper.remove("value")?,
            value => value,
        };
        (self.last.as_ref() != Some(&value)).then(|| self.last.insert(value).clone())
    }
}

/// Closes what is open. A string counts as far as it has come, but a key, a number or a word only
/// once it has ended, since `1` may yet become `15`.
fn parse(text: &str) -> Option<Value> {
    // Models put a fence or a sentence before the value, even when told not to.
    let json = &text[text.find(['{', '['])?..];
    let mut closers = String::new();
    // Where the last whole value, or the start of an object or array, ends.
    let mut whole = 0;
    let (mut in_string, mut is_escaped, mut is_key) = (false, false, false);
    for (at, byte) in json.bytes().enumerate() {
        match byte {
            _ if is_escaped => is_escaped = false,
            b'\\' if in_string => is_escaped = true,
            b'"' => {
                in_string = !in_string;
                if !in_string && !is_key {
                    whole = at + 1;
                }
            }
            _ if in_string => {}
            b'{' | b'[' => {
                closers.push(if byte == b'{' { '}' } else { ']' });
                (whole, is_key) = (at + 1, byte == b'{');
            }
            b'}' | b']' => {
                closers.pop();
                whole = at + 1;
                if closers.is_empty() {
                    break;
                }
            }
            b':' => is_key = false,
            b',' => (whole, is_key) = (at, closers.ends_with('}')),
            _ => {}
        }
    }
    let closers = String::from_iter(closers.chars().rev());
    if in_string && !is_key {
        let mut starts =
            (0..LONGEST_ESCAPE).filter_map(|cut| json.get(..json.len().checked_sub(cut)?));
        return starts.find_map(|start| serde_json::from_str(&format!("{start}\"{closers}")).ok());
    }
    serde_json::from_str(&format!("{}{closers}", &json[..whole])).ok()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_what_cannot_change_its_meaning_is_read() {
        for (text, value) in [
            ("```json\n{", json!({})),
            (r#"{"na"#, json!({})),
            (r#"{"name":"#, json!({})),
            (r#"{"name":"Os"#, json!({ "name": "Os" })),
            (r#"{"name":"a\"#, json!({ "name": "a" })),
            (r#"{"name":"a\ud83d\ude0"#, json!({ "name": "a" })),
            (r#"{"a":[1,2"#, json!({ "a": [1] })),
            (r#"{"a":[{"b":true},{"c":"]"#, json!({ "a": [{ "b": true }, { "c": "]" }] })),
            ("{\"a\":1}\n```", json!({ "a": 1 })),
        ] {
            assert_eq!(parse(text), Some(value), "{text}");
        }
    }

    #[test]
    fn every_start_of_a_value_is_read() {
        let text = r#"{"a": ["é\n\"\u00e9\ud83d\ude00", -1.5e3, null, {}], "b\"": {"c": [[]]}}"#;
        for end in (1..=text.len()).filter(|end| text.is_char_boundary(*end)) {
            assert!(parse(&text[..end]).is_some(), "{}", &text[..end]);
        }
    }

    #[test]
    fn a_long_answer_is_read_a_bounded_number_of_times() {
        let text = format!(r#"{{"a":"{}"#, "x".repeat(100_000));
        let mut value = PartialValue::default();
        let read =
            (1..text.len()).step_by(10).filter_map(|end| value.update(&text[..end], false, false));
        assert!((300..400).contains(&read.count()));
    }
}
