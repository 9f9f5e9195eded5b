//! Where a request's cache marks go, beside any that the user has set.

use invocant_core::InvokeContext;
use serde::Serialize;
use serde_json::Value;

use super::Target;
use crate::dialect::Marked;

/// The servers refuse a request with more.
const MAX_MARKS: usize = 4;

/// Anthropic's `cache_control`, which gateways take too.
#[derive(Clone, Copy, Serialize)]
#[serde(tag = "type", rename = "ephemeral")]
pub(crate) struct Mark {
    #[serde(skip_serializing_if = "Option::is_none")]
    ttl: Option<&'static str>,
}

impl Mark {
    pub(crate) const SHORT: Self = Self { ttl: None };
}

/// OpenAI's `prompt_cache_breakpoint`.
#[derive(Clone, Copy, Serialize)]
#[serde(tag = "mode", rename = "explicit")]
pub(crate) struct Breakpoint {}

#[derive(Default)]
pub(crate) struct Marks {
    /// For the end of the tools and the shared system prompt.
    pub(crate) head: Option<Mark>,
    /// How many go in the conversation. One is at its end. The other is where the request before
    /// ended, since the server looks back from a mark by only twenty blocks.
    pub(crate) conversation: usize,
}

impl Marks {
    pub(super) fn new(target: &Target) -> Self {
        let places = target.dialect.cache.marks;
        if !target.marks_cache || places == Marked::Nowhere {
            return Self::default();
        }
        let field = |name| target.body_field(name);
        let blocks =
            [field("tools"), field("system")].into_iter().filter_map(Value::as_array).flatten();
        // A mark at the top level has the server mark the end of the conversation itself.
        let theirs = blocks.map(|block| &block["cache_control"]).chain([field("cache_control")]);
        let theirs = Vec::from_iter(theirs.filter(|mark| !mark.is_null()));
        let free = MAX_MARKS.saturating_sub(theirs.len());
        // No mark may live longer than one before it.
        let ttl = theirs.iter().any(|mark| mark["ttl"] == "1h").then_some("1h");
        // Writing to a cache costs extra, and nothing will extend a request from outside a call.
        let is_ours = places != Marked::SystemPrompt
            && field("cache_control").is_null()
            && InvokeContext::try_current().is_some();
        Self {
            head: (free > 0).then_some(Mark { ttl }),
            conversation: if is_ours { free.saturating_sub(1).min(2) } else { 0 },
        }
    }
}
