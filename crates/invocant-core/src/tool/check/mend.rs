//! Puts right a value whose spelling is wrong and whose meaning is plain.
//!
//! A part changes only if no form of the schema takes its type, so there is one way to read it.

use std::iter::from_fn;

use serde_json::Value;

use super::json::{Json, MAX_DEPTH};
use super::places::{Kinds, Places, Step};
use super::rule::Rules;

/// `text` with its slips put right, if it has any. Most text has none and allocates nothing here.
pub(super) fn mend(rules: &Rules, text: &str) -> Option<String> {
    if !scalars(text).any(may_be_slip) {
        return None;
    }
    let mut writer =
        Writer { rules, places: Places::new(rules), text: String::new(), is_changed: false };
    writer.value(&Json::read(text).ok()?, &mut scalars(text), &mut Vec::new())?;
    writer.is_changed.then_some(writer.text)
}

struct Writer<'a> {
    rules: &'a Rules,
    places: Places<'a>,
    text: String,
    is_changed: bool,
}

impl Writer<'_> {
    /// Writes `value`, whose scalars are the next ones of `written`. `None` at a limit.
    fn value<'v>(
        &mut self,
        value: &'v Json,
        written: &mut dyn Iterator<Item = &str>,
        path: &mut Vec<Step<'v>>,
    ) -> Option<()> {
        match value {
            _ if path.len() > MAX_DEPTH => return None,
            Json::Array(items) => {
                self.text.push('[');
                for (index, item) in items.iter().enumerate() {
                    self.separate();
                    path.push(Step::Item(index));
                    self.value(item, written, path)?;
                    path.pop();
                }
                self.text.push(']');
            }
            Json::Object(members) => {
                let mut members = Vec::from_iter(members);
                members.sort_unstable_by_key(|member| member.span.start);
                self.text.push('{');
                for member in members {
                    path.push(Step::Member { of: value, name: member.name() });
                    if member.value == Json::Null && self.null_means_absent(member.name(), path)? {
                        written.next();
                        self.is_changed = true;
                    } else {
                        self.separate();
                        self.text.extend([&Value::from(member.name()).to_string(), ":"]);
                        self.value(&member.value, written, path)?;
                    }
                    path.pop();
                }
                self.text.push('}');
            }
            _ => self.scalar(value, written.next()?, path)?,
        }
        Some(())
    }

    fn scalar(&mut self, value: &Json, written: &str, path: &[Step<'_>]) -> Option<()> {
        let allowed = if may_be_slip(written) { self.places.kinds_at(path)? } else { Kinds::ALL };
        match value {
            Json::Number(number) if allowed.has_only_whole_numbers() => {
                if let Some(integer) = number.as_exact_integer() {
                    self.text.push_str(&integer);
                    self.is_changed = true;
                    return Some(());
                }
            }
            Json::String(text) if !allowed.includes(value) => {
                if let Some(inner) = Json::read(text).ok().filter(|inner| allowed.includes(inner)) {
                    self.is_changed = true;
                    return self.value(&inner, &mut scalars(text), &mut path.to_vec());
                }
            }
            _ => {}
        }
        self.text.push_str(written);
        Some(())
    }

    /// Models write null for a property that they mean to leave out. Under a key of a map it could
    /// as well mean "delete this", so only a property that the schema names goes.
    fn null_means_absent(&mut self, name: &str, path: &[Step<'_>]) -> Option<bool> {
        Some(self.rules.names.contains(name) && !self.places.kinds_at(path)?.includes(&Json::Null))
    }

    fn separate(&mut self) {
        if !self.text.ends_with(['[', '{']) {
            self.text.push(',');
        }
    }
}

/// Whether a scalar is null, an integer that is written as a float, or may be JSON in quotes.
fn may_be_slip(written: &str) -> bool {
    let is_number = |text: &str| text.starts_with(|first: char| matches!(first, '-' | '0'..='9'));
    match written.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(inside) => {
            let mut inside = inside.trim_ascii();
            while let Some(rest) = inside.strip_prefix("\\n") {
                inside = rest.trim_ascii_start();
            }
            inside.starts_with(['[', '{'])
                || matches!(inside, "true" | "false" | "null")
                || is_number(inside)
                    && inside.bytes().all(|byte| b"0123456789+-.eE".contains(&byte))
        }
        None if is_number(written) => {
            let fraction = written.split_once('.').map(|(_, fraction)| fraction);
            written.contains(['e', 'E'])
                || fraction.is_some_and(|digits| digits.bytes().all(|digit| digit == b'0'))
        }
        None => written == "null",
    }
}

/// The strings, numbers, booleans and nulls of JSON text as they are written, in order, without the
/// names of properties. Text that is not JSON gives pieces that mean nothing.
fn scalars(mut text: &str) -> impl Iterator<Item = &str> {
    let is_between = |each: char| each.is_ascii_whitespace() || "[]{},:".contains(each);
    from_fn(move || {
        loop {
            text = text.trim_start_matches(is_between);
            let length = match text.bytes().next()? {
                b'"' => length_of_string(text)?,
                _ => text.find(is_between).unwrap_or(text.len()),
            };
            let scalar;
            (scalar, text) = text.split_at(length);
            if !text.trim_ascii_start().starts_with(':') {
                return Some(scalar);
            }
        }
    })
}

fn length_of_string(text: &str) -> Option<usize> {
    let is_escaped = |at: usize| text[..at].bytes().rev().take_while(|it| *it == b'\\').count() % 2;
    text.match_indices('"').skip(1).find(|(at, _)| is_escaped(*at) == 0).map(|(at, _)| at + 1)
}
