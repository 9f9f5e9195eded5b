use std::sync::Arc;

use invocant_core::store::{Forget, MemoryScope, MemoryStore, Recall, Remember};
use invocant_core::tool::ToolAnnotations;
use invocant_core::{InvokeContext, Json, Tool, ToolError};
use schemars::JsonSchema;
use serde::Deserialize;

const MAX_TEXT_BYTES: usize = 16 * 1024;
const RECALLED: usize = 10;

#[derive(Deserialize, JsonSchema)]
struct RememberArguments {
    /// One fact, in words that a later search would use.
    text: String,
}

#[derive(Deserialize, JsonSchema)]
struct RecallArguments {
    /// Words to look for. Leave it empty for the newest memories.
    #[serde(default)]
    query: String,
}

#[derive(Deserialize, JsonSchema)]
struct ForgetArguments {
    /// The id that `remember` or `recall` gave.
    id: u64,
}

/// The tools `remember`, `recall` and `forget`.
///
/// Their scope is the call's [`MemoryScope`] extension, or else its session; the model cannot name
/// one. With neither they refuse. A text or query is at most 16 KiB, and `recall` gives ten memories.
pub fn memory_tools(store: impl MemoryStore) -> Vec<Tool> {
    let store = Arc::new(store);
    let (for_remember, for_recall) = (store.clone(), store.clone());
    let remember = move |RememberArguments { text }| {
        let store = for_remember.clone();
        async move {
            if text.trim().is_empty() {
                return Err(ToolError::message("the text is empty: say what to remember"));
            }
            let memory = store.remember(Remember::new(&scope()?, bounded(&text)?)).await?;
            Ok(format!("remembered with id {}", memory.id()))
        }
    };
    let recall = move |RecallArguments { query }| {
        let store = for_recall.clone();
        async move { Ok(Json(store.recall(Recall::new(&scope()?, bounded(&query)?, RECALLED)).await?)) }
    };
    let forget = move |ForgetArguments { id }| {
        let store = store.clone();
        async move {
            match store.forget(Forget::one(&scope()?, id)).await? {
                0 => Err(ToolError::message(format!(
                    "there is no memory {id}: find its id with recall"
                ))),
                _ => Ok("forgotten"),
            }
        }
    };
    vec![
        Tool::new("remember", "Keep a fact for later conversations", remember),
        Tool::new("recall", "Search the facts that were kept, best match first", recall)
            .with_annotations(ToolAnnotations::new().with_read_only(true).with_open_world(false)),
        Tool::new("forget", "Delete a fact that was kept", forget),
    ]
}

fn scope() -> Result<MemoryScope, ToolError> {
    let scope = InvokeContext::try_current().and_then(|context| {
        let own = context.extension::<MemoryScope>().cloned();
        // A call with no session has a placeholder for its id, which no store accepts.
        let session = MemoryScope::session(context.session_id());
        own.or_else(|| session.check_name().is_ok().then_some(session))
    });
    let refuse = |cause: &str| ToolError::message(format!("memory is not available: {cause}"));
    let scope = scope.ok_or_else(|| refuse("this call has no session"))?;
    scope.check_name().map_err(|error| refuse(&error.to_string()))?;
    Ok(scope)
}

fn bounded(text: &str) -> Result<&str, ToolError> {
    if text.len() > MAX_TEXT_BYTES {
        return Err(ToolError::message(format!(
            "the text is over {MAX_TEXT_BYTES} bytes: shorten it"
        )));
    }
    Ok(text)
}
