//! Writes a request's JSON straight into one buffer.

use std::collections::BTreeMap;
use std::io::Write;

use invocant_core::{Message, ModelRequest};
use serde_json::Value;
use serde_json::value::RawValue;

use super::scan::plain_len;

/// JSON being written. Whatever goes through [`raw`](Self::raw) must be JSON already.
#[derive(Default)]
pub(crate) struct Json(Vec<u8>);

impl Json {
    #[inline]
    pub(crate) fn raw(&mut self, json: &str) -> &mut Self {
        self.0.extend_from_slice(json.as_bytes());
        self
    }

    /// Starts an element or a member, after a comma unless it is the first.
    #[inline]
    pub(crate) fn next(&mut self, json: &str) -> &mut Self {
        if !matches!(self.0.last(), Some(b'[' | b'{')) {
            self.0.push(b',');
        }
        self.raw(json)
    }

    #[inline]
    pub(crate) fn string(&mut self, text: &str) -> &mut Self {
        self.raw("\"").escaped(text).raw("\"")
    }

    /// Writes `text` as the inside of a string. Most of a request is such text, and serde looks at
    /// it a byte at a time.
    pub(crate) fn escaped(&mut self, text: &str) -> &mut Self {
        let mut rest = text.as_bytes();
        loop {
            let (plain, special) = rest.split_at(plain_len(rest));
            self.0.extend_from_slice(plain);
            let Some((&byte, after)) = special.split_first() else { return self };
            match byte {
                b'"' | b'\\' => self.0.extend_from_slice(&[b'\\', byte]),
                b'\n' => self.0.extend_from_slice(b"\\n"),
                b'\t' => self.0.extend_from_slice(b"\\t"),
                b'\r' => self.0.extend_from_slice(b"\\r"),
                _ => _ = self.display(format_args!("\\u{byte:04x}")),
            }
            rest = after;
        }
    }

    /// Writes a number or a `serde_json::Value`.
    pub(crate) fn display(&mut self, json: impl std::fmt::Display) -> &mut Self {
        // A `Vec` takes every write.
        _ = write!(self.0, "{json}");
        self
    }

    pub(crate) fn into_string(self) -> String {
        String::from_utf8(self.0).unwrap_or_default()
    }
}

/// A request's top-level object, with the user's own fields worked in.
pub(crate) struct Body<'a> {
    out: Json,
    extras: Vec<&'a (String, Value)>,
}

impl<'a> Body<'a> {
    pub(crate) fn new(request: &ModelRequest<'_>, extras: &'a [(String, Value)]) -> Self {
        let mut out = Json(Vec::with_capacity(estimate(request)));
        out.raw("{");
        Self { out, extras: extras.iter().collect() }
    }

    /// Writes a field. A user's field of that name is merged into an object, added to an array,
    /// removes it if null, and otherwise replaces it.
    #[inline]
    pub(crate) fn field(&mut self, name: &str, write: impl FnOnce(&mut Json)) {
        let before = self.out.0.len();
        let value_at = self.out.next("\"").raw(name).raw("\":").0.len();
        write(&mut self.out);
        if let Some(index) = self.extras.iter().position(|(extra, _)| extra == name) {
            self.merge(index, before, value_at);
        }
    }

    pub(crate) fn constant(&mut self, name: &str, json: &str) {
        self.field(name, |out| _ = out.raw(json));
    }

    fn merge(&mut self, extra: usize, before: usize, value_at: usize) {
        let ((_, theirs), out) = (self.extras.remove(extra), &mut self.out);
        match (out.0.get(value_at), theirs) {
            (_, Value::Null) => out.0.truncate(before),
            (Some(b'['), Value::Array(elements)) => {
                out.0.pop();
                for element in elements {
                    out.next("").display(element);
                }
                out.raw("]");
            }
            (Some(b'{'), Value::Object(members)) => {
                let ours = Json(out.0.split_off(value_at)).into_string();
                let members = members.iter().map(|(name, value)| (&**name, value.to_string()));
                out.raw(&patch(&ours, members));
            }
            _ => {
                out.0.truncate(value_at);
                out.display(theirs);
            }
        }
    }

    pub(crate) fn finish(mut self) -> Vec<u8> {
        for (name, value) in self.extras.iter().filter(|(_, value)| !value.is_null()) {
            self.out.next("").string(name).raw(":").display(value);
        }
        self.out.raw("}");
        self.out.0
    }
}

/// Enough that the buffer seldom has to move.
fn estimate(request: &ModelRequest<'_>) -> usize {
    let message = |message: &Message| {
        let calls = message.as_reply().map_or(&[][..], |reply| reply.tool_calls());
        let calls: usize = calls.iter().map(|call| call.arguments().len() + 128).sum();
        let images: usize = message.content().images().iter().map(|image| image.url().len()).sum();
        message.text().len() + calls + images + 80
    };
    let tools = request.tools().iter();
    let size = request.system_prompt().len()
        + request.messages().iter().map(message).sum::<usize>()
        + tools
            .map(|tool| tool.description().len() + tool.schema_json().len() + 128)
            .sum::<usize>();
    size + size / 8 + 256
}

pub(crate) fn quoted(text: &str) -> String {
    let mut out = Json(Vec::with_capacity(text.len() + 2));
    out.string(text);
    out.into_string()
}

/// The JSON `object` with these members set. The values of its others keep their very text.
pub(crate) fn patch<'a>(
    object: &str,
    changes: impl IntoIterator<Item = (&'a str, String)>,
) -> String {
    let members: BTreeMap<String, &RawValue> = serde_json::from_str(object).unwrap_or_default();
    let changes = BTreeMap::from_iter(changes);
    let kept = members.iter().map(|(name, value)| (&**name, value.get()));
    let kept = kept.filter(|(name, _)| !changes.contains_key(name));
    let mut out = Json::default();
    out.raw("{");
    for (name, value) in kept.chain(changes.iter().map(|(name, value)| (*name, &**value))) {
        out.next("").string(name).raw(":").raw(value);
    }
    out.raw("}");
    out.into_string()
}
