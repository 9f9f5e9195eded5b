use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub(super) type Members = IndexMap<String, Node>;

/// JSON whose objects keep their order, as a `Value` does not. A model answers in that order.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub(super) enum Node {
    Object(Members),
    Array(Vec<Node>),
    Scalar(Value),
}

static NULL: Node = Node::Scalar(Value::Null);

impl Node {
    pub(super) fn object<const N: usize>(members: [(&str, Self); N]) -> Self {
        Self::Object(members.into_iter().map(|(name, value)| (name.to_owned(), value)).collect())
    }

    /// The member of this name, or null.
    pub(super) fn get(&self, name: &str) -> &Self {
        self.members().and_then(|members| members.get(name)).unwrap_or(&NULL)
    }

    pub(super) fn members(&self) -> Option<&Members> {
        if let Self::Object(members) = self { Some(members) } else { None }
    }

    /// An array's elements, and none for anything else.
    pub(super) fn elements(&self) -> &[Self] {
        if let Self::Array(elements) = self { elements } else { &[] }
    }

    pub(super) fn as_str(&self) -> Option<&str> {
        if let Self::Scalar(Value::String(text)) = self { Some(text) } else { None }
    }

    pub(super) fn is_null(&self) -> bool {
        *self == NULL
    }

    /// Whether this schema's `type` is `name`, or a list with that in it.
    pub(super) fn has_type(&self, name: &str) -> bool {
        let kind = self.get("type");
        kind.elements().iter().chain([kind]).any(|each| each.as_str() == Some(name))
    }

    pub(super) fn to_json(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }
}

impl From<&str> for Node {
    fn from(text: &str) -> Self {
        Self::Scalar(text.into())
    }
}

impl From<bool> for Node {
    fn from(value: bool) -> Self {
        Self::Scalar(value.into())
    }
}
