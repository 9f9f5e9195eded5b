//! Keeps one item that cannot be read from spoiling the list that it is in.

use rmcp::model::{ContentBlock, Prompt, Resource, ResourceContents, ResourceTemplate, Tool};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

pub(super) fn keep_readable(result: &mut Value, server: &str) {
    for block in items(result, "content") {
        mend_block(block);
    }
    for block in items(result, "messages").filter_map(|message| message.get_mut("content")) {
        mend_block(block);
    }
    for tool in items(result, "tools").filter_map(Value::as_object_mut) {
        // Some servers leave out the schema of a tool that takes no arguments, or make it null.
        if tool.get("inputSchema").is_none_or(Value::is_null) {
            tool.insert("inputSchema".to_owned(), json!({"type": "object"}));
        }
    }
    // Such a tool refuses every call that is not a task. rmcp's `Tool` loses the field that says so.
    if let Some(tools) = result.get_mut("tools").and_then(Value::as_array_mut) {
        for tool in tools.extract_if(.., |tool| tool["execution"]["taskSupport"] == "required") {
            let tool = tool["name"].as_str();
            tracing::info!(server, tool, "MCP tool left out: it runs only as a task");
        }
    }
    retain::<Tool>(result, "tools", server);
    retain::<Prompt>(result, "prompts", server);
    retain::<Resource>(result, "resources", server);
    retain::<ResourceTemplate>(result, "resourceTemplates", server);
    retain::<ResourceContents>(result, "contents", server);
}

fn items<'a>(result: &'a mut Value, list: &str) -> impl Iterator<Item = &'a mut Value> {
    result.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten()
}

fn mend_block(block: &mut Value) {
    if !is_readable::<ContentBlock>(block) {
        let kind = block["type"].as_str().unwrap_or_default();
        let text = format!("[not shown: content of the type \"{kind:.40}\" that cannot be read]");
        *block = json!({"type": "text", "text": text});
    }
}

fn retain<T: DeserializeOwned>(result: &mut Value, list: &str, server: &str) {
    let Some(items) = result.get_mut(list).and_then(Value::as_array_mut) else { return };
    let listed = items.len();
    items.retain_mut(is_readable::<T>);
    if let left_out @ 1.. = listed - items.len() {
        tracing::warn!(server, list, left_out, "items of an MCP list cannot be read");
    }
}

/// Whether `item` is a `T`, if need be once the fields that only decorate it are taken out.
fn is_readable<T: DeserializeOwned>(item: &mut Value) -> bool {
    if T::deserialize(&*item).is_ok() {
        return true;
    }
    if let Some(fields) = item.as_object_mut() {
        for decoration in ["annotations", "icons", "outputSchema", "size", "title"] {
            fields.remove(decoration);
        }
    }
    T::deserialize(&*item).is_ok()
}
