//! Finds what a `$ref` names. It looks only inside the schema, and fetches nothing.

use std::collections::BTreeMap;

use serde_json::Value;

/// A schema, and the nearest one around it that has an `$id`, where its references start.
#[derive(Clone, Copy)]
pub(super) struct Located<'a> {
    pub(super) schema: &'a Value,
    base: &'a Value,
}

impl<'a> Located<'a> {
    pub(super) fn root(schema: &'a Value) -> Self {
        Self { schema, base: schema }
    }

    pub(super) fn inner(self, schema: &'a Value) -> Self {
        let has_id = schema["$id"].as_str().is_some_and(|id| !id.starts_with('#'));
        Self { schema, base: if has_id { schema } else { self.base } }
    }
}

pub(super) struct References<'a> {
    root: &'a Value,
    /// The schemas that have an `$id`, and those that have an anchor under the address of their
    /// base. Few schemas have either, so it is filled at its first use.
    named: Option<BTreeMap<(Option<*const Value>, &'a str), Located<'a>>>,
}

impl<'a> References<'a> {
    pub(super) fn new(root: &'a Value) -> Self {
        Self { root, named: None }
    }

    pub(super) fn resolve(&mut self, from: Located<'a>, reference: &'a str) -> Option<Located<'a>> {
        let (id, fragment) = reference.split_once('#').unwrap_or((reference, ""));
        let base = if id.is_empty() { from.base } else { self.find(None, id)?.schema };
        if !fragment.is_empty() && !fragment.starts_with('/') {
            return self.find(Some(base), fragment);
        }
        // Some generators leave a `%` in a name as it is.
        let decoded = percent_decode(fragment).and_then(|pointer| base.pointer(&pointer));
        Some(Located::root(base).inner(decoded.or_else(|| base.pointer(fragment))?))
    }

    fn find(&mut self, base: Option<*const Value>, name: &'a str) -> Option<Located<'a>> {
        let named = self.named.get_or_insert_with(|| {
            let (mut named, mut waiting) = (BTreeMap::new(), vec![Located::root(self.root)]);
            while let Some(located @ Located { schema, base }) = waiting.pop() {
                let id = schema["$id"].as_str();
                if let Some(id) = id {
                    named.insert((None, id.trim_end_matches('#')), located);
                }
                if let Some(anchor) = schema["$anchor"].as_str().or_else(|| id?.strip_prefix('#')) {
                    named.insert((Some(std::ptr::from_ref(base)), anchor), located);
                }
                let members = schema.as_object().into_iter().flat_map(|members| members.values());
                let parts = members.chain(schema.as_array().into_iter().flatten());
                waiting.extend(parts.map(|part| located.inner(part)));
            }
            named
        });
        named.get(&(base, name)).copied()
    }
}

fn percent_decode(text: &str) -> Option<String> {
    let mut pieces = text.split('%');
    let mut bytes = Vec::from(pieces.next()?);
    for piece in pieces {
        let (code, rest) = piece.split_at_checked(2)?;
        bytes.push(u8::from_str_radix(code, 16).ok()?);
        bytes.extend(rest.bytes());
    }
    String::from_utf8(bytes).ok()
}
