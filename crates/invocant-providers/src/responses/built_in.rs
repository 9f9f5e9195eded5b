//! The tools that the server runs itself.

use invocant_core::message::{ProviderToolCall, Source};
use invocant_core::model::{ProviderTool, ProviderToolKind};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::reply::source;
use crate::wire::read::Field;
use crate::wire::write::{Object, raw};

pub(super) fn definition(tool: &ProviderTool) -> Value {
    match (tool.kind(), tool.allowed_domains()) {
        (ProviderToolKind::CodeExecution, _) => {
            json!({"type": "code_interpreter", "container": {"type": "auto"}})
        }
        (_, []) => json!({"type": "web_search"}),
        (_, domains) => json!({"type": "web_search", "filters": {"allowed_domains": domains}}),
    }
}

/// What to ask for, so that the reply says what the tool found.
pub(super) fn include(tool: &ProviderTool) -> Option<&'static str> {
    (tool.kind() == ProviderToolKind::WebSearch).then_some("web_search_call.action.sources")
}

/// An item of a tool's work, or an object inside one.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Work<'a> {
    #[serde(borrow, rename = "type")]
    kind: Field<'a>,
    id: Field<'a>,
    status: Field<'a>,
    error: Field<'a>,
    action: Field<'a>,
    arguments: Field<'a>,
    code: Field<'a>,
    query: Field<'a>,
    queries: Field<'a>,
    sources: Field<'a>,
    results: Field<'a>,
    url: Field<'a>,
    title: Field<'a>,
    filename: Field<'a>,
}

/// What an item says that a tool did, if it is of a tool.
pub(super) fn call(item: Field<'_>) -> Option<ProviderToolCall> {
    let work: Work<'_> = item.object()?;
    let name = match work.kind.word().strip_suffix("_call")? {
        "code_interpreter" => "code_execution",
        name => name,
    };
    let action: Work<'_> = work.action.members();
    let given = |field: Field<'_>| (!field.is_empty()).then(|| field.to_raw());
    let members = Object::new()
        .with("query", given(action.query))
        .with("queries", given(action.queries.or(work.queries)))
        .with("url", given(action.url))
        .with("code", given(work.code));
    let arguments = work.arguments.some_string().unwrap_or_else(|| raw(members).get().to_owned());
    let found = action
        .sources
        .or(work.results)
        .elements()
        .into_iter()
        .flatten()
        .map(Field::members::<Work<'_>>);
    let sources = found.map(|each| source(each.url, each.title.or(each.filename)));
    let sources =
        sources.chain([source(action.url, action.title)]).filter(|each| *each != Source::new());
    let call = ProviderToolCall::new(&work.id.string(), name, &arguments).with_sources(sources);
    let error =
        work.error.some_string().or((work.status.word() == "failed").then(|| "failed".to_owned()));
    Some(error.into_iter().fold(call, ProviderToolCall::with_error))
}

/// Whether an item of the search tool is billed: opening a page and looking in one are not. There is
/// no answer for an item of any other kind.
pub(super) fn is_billed_search(item: Field<'_>) -> Option<bool> {
    let work = item.object::<Work<'_>>().filter(|work| work.kind.word() == "web_search_call")?;
    // xAI gives a search's arguments in place of an action.
    let is_search = match work.action.object::<Work<'_>>() {
        Some(action) => action.kind.word() == "search",
        None => !work.arguments.is_empty(),
    };
    Some(is_search && work.status.word() != "failed")
}
