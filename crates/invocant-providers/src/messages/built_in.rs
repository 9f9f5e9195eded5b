//! The tools that the server runs itself.

use std::collections::BTreeMap;

use invocant_core::message::{ProviderToolCall, Source};
use invocant_core::model::{ProviderTool, ProviderToolKind};
use serde::Deserialize;

use super::block::{Block, Kind};
use crate::reply::source;
use crate::wire::read::Field;
use crate::wire::write::{Object, unless_empty};

/// These versions work on every current model, and need no beta header.
pub(super) fn definition(tool: &ProviderTool) -> Object {
    let named = |version| Object::new().with("type", version).with("name", tool.name());
    let version = match tool.kind() {
        ProviderToolKind::CodeExecution => return named("code_execution_20250825"),
        ProviderToolKind::WebFetch => "web_fetch_20250910",
        _ => "web_search_20250305",
    };
    named(version)
        .with("max_uses", tool.max_uses())
        .with("allowed_domains", unless_empty(tool.allowed_domains()))
        .with("blocked_domains", unless_empty(tool.blocked_domains()))
}

/// A result's block, or an object inside one.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Outcome<'a> {
    #[serde(borrow, rename = "type")]
    kind: Field<'a>,
    tool_use_id: Field<'a>,
    content: Field<'a>,
    error_code: Field<'a>,
    url: Field<'a>,
    title: Field<'a>,
}

/// Pairs the server's calls with their results.
#[derive(Default)]
pub(super) struct Calls {
    /// Where each call is among the reply's blocks, by its id.
    open: BTreeMap<String, usize>,
    pub(super) finished: Vec<ProviderToolCall>,
}

impl Calls {
    /// Takes the start of the block that follows `earlier`, and gives the call that it finishes.
    pub(super) fn read(
        &mut self,
        block: &Block,
        json: Field<'_>,
        earlier: &[Block],
    ) -> Option<ProviderToolCall> {
        if block.kind != Kind::Other {
            return None;
        } else if let Some(id) = block.members().id.some_string() {
            self.open.insert(id, earlier.len());
            return None;
        }
        let result: Outcome<'_> = json.members();
        let id = result.tool_use_id.some_string()?;
        // After a pause the call itself is in the reply before.
        let call = self.open.remove(&id).and_then(|at| earlier.get(at)).map(Block::to_call);
        let name = match call
            .as_ref()
            .map_or(result.kind.word().trim_end_matches("_tool_result"), |call| call.name())
        {
            name if name.ends_with("code_execution") => "code_execution",
            name => name,
        };
        let arguments = call.as_ref().map_or("{}", |call| call.valid_arguments());
        let found =
            result.content.elements().into_iter().flatten().map(Field::members::<Outcome<'_>>);
        let sources =
            found.map(|each| source(each.url, each.title)).filter(|each| *each != Source::new());
        let call = ProviderToolCall::new(&id, name, arguments).with_sources(sources);
        let error = result.content.members::<Outcome<'_>>().error_code.some_string();
        self.finished.push(error.into_iter().fold(call, ProviderToolCall::with_error));
        self.finished.last().cloned()
    }
}
