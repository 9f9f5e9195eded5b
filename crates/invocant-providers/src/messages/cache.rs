//! Where a request's cache marks go, beside any that the user has set.

use serde::Serialize;
use serde_json::Value;

use crate::prompt::Prompt;

/// The server refuses a request with more.
const MAX_MARKS: usize = 4;

#[derive(Clone, Copy, Serialize)]
#[serde(tag = "type", rename = "ephemeral")]
pub(super) struct Mark {
    #[serde(skip_serializing_if = "Option::is_none")]
    ttl: Option<&'static str>,
}

pub(super) const SHORT: Mark = Mark { ttl: None };

pub(super) struct Marks {
    /// For the end of the tools and the shared system prompt.
    pub(super) head: Option<Mark>,
    /// How many go in the conversation.
    pub(super) conversation: usize,
}

impl Marks {
    pub(super) fn new(prompt: &Prompt<'_>) -> Self {
        let field = |name| prompt.target.body_field(name);
        let blocks =
            [field("tools"), field("system")].into_iter().filter_map(Value::as_array).flatten();
        // A mark at the top level has the server mark the end of the conversation itself.
        let theirs = blocks.map(|block| &block["cache_control"]).chain([field("cache_control")]);
        let theirs = Vec::from_iter(theirs.filter(|mark| !mark.is_null()));
        let free = if prompt.marks_cache() { MAX_MARKS.saturating_sub(theirs.len()) } else { 0 };
        // No mark may live longer than one before it.
        let ttl = theirs.iter().any(|mark| mark["ttl"] == "1h").then_some("1h");
        let is_ours = prompt.marks_conversation() && field("cache_control").is_null();
        Self {
            head: (free > 0).then_some(Mark { ttl }),
            conversation: if is_ours { free.saturating_sub(1).min(2) } else { 0 },
        }
    }
}
