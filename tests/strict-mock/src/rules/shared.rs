use std::collections::HashSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

pub(super) use crate::request::{Request, list, word};

pub(super) type Verdict = Result<(), String>;

pub(super) fn has_only(value: &Value, names: &str) -> bool {
    value
        .as_object()
        .is_some_and(|all| all.keys().all(|key| names.split_whitespace().any(|name| name == key)))
}

pub(super) fn is_one_of(value: &Value, words: &str) -> bool {
    value.is_null() || words.split(' ').any(|each| value == each)
}

/// Whether `text` is 1 to 64 letters, digits and characters of `others`.
pub(super) fn fits(text: &str, others: &str) -> bool {
    (1..=64).contains(&text.len())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || others.contains(c))
}

pub(super) fn is_name(value: &Value) -> bool {
    fits(word(value), "_-")
}

pub(super) fn is_text(value: &Value) -> bool {
    !word(value).trim().is_empty()
}

pub(super) fn holds_object(value: &Value) -> bool {
    serde_json::from_str::<Value>(word(value)).is_ok_and(|value| value.is_object())
}

pub(super) fn is_absent_or_filled(value: &Value) -> bool {
    value.is_null() || !list(value).is_empty()
}

/// Every call has an id of its own, and one result.
#[derive(Default)]
pub(super) struct Calls<'a> {
    seen: HashSet<&'a str>,
    pub(super) open: Vec<&'a str>,
}

impl<'a> Calls<'a> {
    pub(super) fn call(&mut self, id: &'a Value) -> Verdict {
        require!(!word(id).is_empty() && self.seen.insert(word(id)));
        self.open.push(word(id));
        Ok(())
    }

    pub(super) fn result(&mut self, id: &Value) -> Verdict {
        require!(self.open.contains(&word(id)));
        self.open.retain(|open| *open != word(id));
        Ok(())
    }
}

/// An image's bytes must be of its label. Gives the longer side of a PNG, and 0 for any other.
pub(super) fn image(media_type: &str, base64: &str) -> Result<u32, String> {
    let bytes = BASE64_STANDARD.decode(base64).map_err(|why| why.to_string())?;
    require!(["image/png", "image/jpeg", "image/gif", "image/webp"].contains(&media_type));
    require!(!bytes.is_empty() && !bytes.starts_with(b"%PDF"));
    require!(!bytes.starts_with(b"\xff\xd8") || media_type == "image/jpeg");
    if !bytes.starts_with(b"\x89PNG") {
        return Ok(0);
    }
    require!(media_type == "image/png");
    let side = |at: usize| bytes[at..].first_chunk().map_or(0, |side| u32::from_be_bytes(*side));
    Ok(side(16).max(side(20)))
}

pub(super) fn image_url(url: &Value) -> Verdict {
    match word(url).strip_prefix("data:").and_then(|rest| rest.split_once(";base64,")) {
        Some((media_type, data)) => _ = image(media_type, data)?,
        None => require!(word(url).starts_with("http")),
    }
    Ok(())
}

/// Only recent models take OpenAI's cache marks.
pub(super) fn breakpoint(request: &Request, part: &Value) -> Verdict {
    if let Some(mark) = part.get("prompt_cache_breakpoint") {
        require!(mark["mode"] == "explicit" && request.is_for(&["gpt-5.6", "gpt-6"]));
    }
    Ok(())
}
