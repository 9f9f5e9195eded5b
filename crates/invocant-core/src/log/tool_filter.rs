use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

/// Which tools a call may use, by name. It is in the log, so that it still holds after a resume.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct ToolFilter {
    /// `None` allows all that are not hidden.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    allowed: Option<BTreeSet<String>>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    hidden: BTreeSet<String>,
}

impl ToolFilter {
    pub(crate) fn allow_only(&mut self, mut names: BTreeSet<String>) {
        names.retain(|name| self.allows(name));
        self.allowed = Some(names);
    }

    pub(crate) fn hide(&mut self, names: impl IntoIterator<Item = String>) {
        self.hidden.extend(names);
    }

    /// A filter that lets through only what both this and `other` do.
    pub(crate) fn and(&self, other: &Self) -> Self {
        let mut both = self.clone();
        both.hide(other.hidden.clone());
        other.allowed.clone().into_iter().for_each(|names| both.allow_only(names));
        both
    }

    pub(crate) fn hidden(&self) -> &BTreeSet<String> {
        &self.hidden
    }

    pub(crate) fn hides(&self, name: &str) -> bool {
        self.hidden.contains(name)
    }

    pub(crate) fn allows(&self, name: &str) -> bool {
        !self.hides(name) && self.allowed.as_ref().is_none_or(|allowed| allowed.contains(name))
    }
}
