//! The two tools through which a model finds and calls deferred tools.
//!
//! A tool that is found is described in a result and never joins the request's list of tools, since
//! that list comes first in a request and a change to it would empty the provider's cache.

use std::cmp::Reverse;
use std::future::ready;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;

use crate::error::ToolError;
use crate::message::ToolCall;
use crate::tool::{Effect, Tool};

const SEARCH_TOOLS: &str = "search_tools";
pub(crate) const CALL_TOOL: &str = "call_tool";
pub(crate) const NAMES: [&str; 2] = [SEARCH_TOOLS, CALL_TOOL];

const MAX_FOUND: usize = 5;
const MAX_NAMES: usize = 500;
const MAX_QUERY_WORDS: usize = 32;

#[derive(Deserialize)]
struct Search {
    query: String,
}

#[derive(Deserialize)]
struct Wrapped<'a> {
    name: String,
    #[serde(borrow)]
    arguments: Option<&'a RawValue>,
}

pub(crate) fn tools(deferred: &Arc<[Tool]>) -> [Tool; 2] {
    let deferred = deferred.clone();
    let search = Tool::built_in(
        SEARCH_TOOLS,
        "Find more tools by keywords or by name, before you conclude that you lack one. An empty \
         query lists their names.",
        json!({ "properties": { "query": { "type": "string" } }, "required": ["query"] }),
        move |Search { query }| ready(Ok(search(&deferred, &query))),
    );
    // The arguments are text, since a strict server allows no object without listed properties.
    let properties = json!({
        "name": { "type": "string" },
        "arguments": { "type": "string", "description": "A JSON object that fits the tool's schema." },
    });
    // The loop unwraps each call that is well formed, so only the others come here.
    let call = Tool::built_in(
        CALL_TOOL,
        "Call a tool that search_tools has found.",
        json!({ "properties": properties, "required": ["name", "arguments"] }),
        |_: serde::de::IgnoredAny| {
            ready(Err::<(), _>(ToolError::message("give the `name` of a tool that you have found")))
        },
    );
    [search.read_only(), call.read_only().with_effect(Effect::CallDeferred)]
}

/// The call inside a `call_tool`. Its arguments may be JSON text, or the object itself.
pub(crate) fn unwrap(call: &ToolCall) -> Option<ToolCall> {
    let Wrapped { name, arguments } = serde_json::from_str(call.valid_arguments()).ok()?;
    let raw = arguments.map_or("{}", RawValue::get);
    let text = serde_json::from_str::<String>(raw).unwrap_or_else(|_| raw.to_owned());
    Some(ToolCall::new(call.id(), &name, if text.trim().is_empty() { "{}" } else { &text }))
}

fn search(tools: &[Tool], query: &str) -> String {
    let query = query.trim().to_lowercase();
    let words = query.split(|character: char| !character.is_alphanumeric());
    let words = Vec::from_iter(words.filter(|word| !word.is_empty()).take(MAX_QUERY_WORDS));
    let texts = Vec::from_iter(
        tools.iter().map(|tool| (tool.name().to_lowercase(), tool.description().to_lowercase())),
    );
    let mut scores =
        Vec::from_iter(texts.iter().map(|(name, _)| usize::from(*name == query) << 24));
    for word in words {
        // A plural finds the singular too.
        let word = word.strip_suffix('s').filter(|stem| stem.len() > 2).unwrap_or(word);
        let hits = texts.iter().map(|(name, description)| {
            2 * usize::from(name.contains(word)) + usize::from(description.contains(word))
        });
        let hits = Vec::from_iter(hits);
        // A word that most tools have does not tell them apart, so rare words count for more.
        let weight = tools.len() / hits.iter().filter(|hit| **hit > 0).count().max(1);
        let weight = 1 + weight.max(1).ilog2() as usize;
        scores.iter_mut().zip(hits).for_each(|(score, hit)| *score += hit * weight);
    }

    let mut found = Vec::from_iter(scores.into_iter().zip(tools).filter(|(score, _)| *score > 0));
    found.sort_by_key(|(score, _)| Reverse(*score));
    if found.is_empty() {
        let names = Vec::from_iter(tools.iter().take(MAX_NAMES).map(Tool::name)).join(", ");
        let more = if tools.len() > MAX_NAMES { ", and more" } else { "" };
        return format!("Search for one of these by its name: {names}{more}");
    }
    let mut text = format!("Call these with {CALL_TOOL}.");
    for (_, tool) in found.into_iter().take(MAX_FOUND) {
        text.extend(["\n\n", tool.name(), ": ", tool.description()]);
        text.extend(["\nArguments: ", tool.schema_json()]);
    }
    text
}
