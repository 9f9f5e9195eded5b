//! Other names for a tool's properties, where a server refuses their own, such as `ids[]`.

use std::collections::{BTreeMap, BTreeSet};

use indexmap::IndexMap;
use serde_json::value::RawValue;

use super::node::Node;
use crate::wire::is_word;
use crate::wire::write::raw;

/// Arguments that are nested deeper are not sent back in any case.
const MAX_DEPTH: usize = 64;

pub(super) fn is_plain(name: &str) -> bool {
    is_word(name, "_.-")
}

/// The model reads and writes the aliases. The tool and the stored history have the true names.
#[derive(Clone, Default)]
pub(crate) struct Aliases {
    by_name: BTreeMap<String, String>,
    taken: BTreeSet<String>,
}

impl Aliases {
    pub(crate) fn is_empty(&self) -> bool {
        self.by_name.is_empty()
    }

    /// Keeps the names of `schema`'s properties from being used as aliases.
    pub(super) fn reserve(&mut self, schema: &Node) {
        let properties = schema.get("properties").members().into_iter().flatten();
        self.taken.extend(properties.map(|(name, _)| name.clone()));
    }

    pub(super) fn rename_properties(&mut self, schema: &mut Node) {
        let Node::Object(keywords) = schema else { return };
        if let Some(Node::Object(properties)) = keywords.get_mut("properties") {
            *properties =
                properties.drain(..).map(|(name, each)| (self.alias(&name), each)).collect();
        }
        if let Some(Node::Array(required)) = keywords.get_mut("required") {
            for name in required {
                if let Some(alias) = name.as_str().map(|name| self.alias(name)) {
                    *name = alias.as_str().into();
                }
            }
        }
    }

    fn alias(&mut self, name: &str) -> String {
        if is_plain(name) {
            return name.to_owned();
        }
        let make = || {
            let mend = |c: char| if c.is_ascii_alphanumeric() { c } else { '_' };
            let stem = String::from_iter(name.chars().take(48).map(mend));
            let mut alias = stem.clone();
            // The numbers from here on have not been tried with any stem.
            let mut number = self.taken.len();
            while alias.is_empty() || !self.taken.insert(alias.clone()) {
                number += 1;
                alias = format!("{stem}_{number}");
            }
            alias
        };
        self.by_name.entry(name.to_owned()).or_insert_with(make).clone()
    }

    /// `arguments` as the model is to read them.
    pub(crate) fn apply(&self, arguments: &str) -> String {
        rename(arguments, self.by_name.iter().collect())
    }

    /// `arguments` as the tool is to read them.
    pub(crate) fn undo(&self, arguments: &str) -> String {
        // Some servers stream `{}` first. The loop would take that off, but too late for the names.
        let rest = arguments.strip_prefix("{}").filter(|rest| rest.trim_start().starts_with('{'));
        let arguments = rest.unwrap_or(arguments);
        rename(arguments, self.by_name.iter().map(|(name, alias)| (alias, name)).collect())
    }
}

/// Text that is not JSON stays as it is, and the tool reports that.
fn rename(json: &str, names: BTreeMap<&String, &String>) -> String {
    let renamed = serde_json::from_str(json).map(|value| rename_keys(value, &names, 0));
    renamed.map_or_else(|_| json.to_owned(), |value| value.get().to_owned())
}

/// It works on raw values, so that every number keeps all its digits.
fn rename_keys(
    value: &RawValue,
    names: &BTreeMap<&String, &String>,
    depth: usize,
) -> Box<RawValue> {
    let inner = |value| rename_keys(value, names, depth + 1);
    if depth > MAX_DEPTH {
        value.to_owned()
    } else if let Ok(members) = serde_json::from_str::<IndexMap<String, &RawValue>>(value.get()) {
        let renamed =
            members.iter().map(|(key, each)| (names.get(key).copied().unwrap_or(key), inner(each)));
        raw(IndexMap::<_, _>::from_iter(renamed))
    } else if let Ok(elements) = serde_json::from_str::<Vec<&RawValue>>(value.get()) {
        raw(Vec::from_iter(elements.into_iter().map(inner)))
    } else {
        value.to_owned()
    }
}
