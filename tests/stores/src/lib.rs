//! What the store tests share with the process that they start and kill.

use std::sync::Arc;
use std::time::Duration;

use invocant_core::store::{HistoryStore, MemoryStore, StoreError};
use invocant_core::{
    Agent, AgentBuilder, InvokeContext, Message, Reply, Tool, ToolCall, ToolError,
};
use invocant_postgres::PostgresStore;
use invocant_sqlite::SqliteStore;
use invocant_testing::ScriptedModel;

/// Long enough that a loaded machine does not fail a test.
pub const PATIENT: Duration = Duration::from_secs(120);

/// Any of the shipped stores.
pub trait Store: HistoryStore + MemoryStore {}

impl<S: HistoryStore + MemoryStore> Store for S {}

/// Opens a `postgres://` URL, or else a SQLite file.
pub async fn open(location: &str, lease: Duration) -> Result<Arc<dyn Store>, StoreError> {
    Ok(if location.starts_with("postgres") {
        Arc::new(PostgresStore::builder(location).lease(lease).timeout(PATIENT).connect().await?)
    } else {
        Arc::new(SqliteStore::builder(location).lease(lease).timeout(PATIENT).open().await?)
    })
}

/// The agent `a`. It calls `work` once for each message, and then answers with that message.
pub fn agent<F>(work: impl Fn() -> F + Send + Sync + 'static) -> AgentBuilder
where
    F: Future<Output = String> + Send + 'static,
{
    let model = ScriptedModel::from_fn(|request| match request.messages() {
        [.., question, _, Message::Tool { .. }] => Reply::text(question.text()),
        _ => Reply::tool_call("work", "{}"),
    });
    Agent::builder("a", model).tool(Tool::new("work", "Do the work", move |(): ()| {
        let work = work();
        async { Ok::<_, ToolError>(work.await) }
    }))
}

/// The agent `a`. For each order it calls three tools at once, and then answers with the order:
/// `charge`, `ship`, which is idempotent, and `refund`, which needs an approval.
///
/// Each tool awaits `effect` with its name, the order and its idempotency key, joined by spaces.
/// Its result is its name, the order and `done`.
pub fn shop<F>(effect: impl Fn(String) -> F + Clone + Send + Sync + 'static) -> AgentBuilder
where
    F: Future<Output = ()> + Send + 'static,
{
    let model = ScriptedModel::from_fn(|request| match request.messages() {
        [.., order, _, _, _, Message::Tool { .. }] => Reply::text(order.text()),
        messages => {
            let order = messages.last().map_or("", Message::text);
            let call = |tool| ToolCall::new(&format!("{tool} {order}"), tool, "{}");
            Reply::text("").with_tool_calls(["charge", "ship", "refund"].map(call))
        }
    });
    let tool = |name: &str| {
        let effect = effect.clone();
        Tool::new(name, "Has an effect", move |(): ()| {
            let context = InvokeContext::current();
            let call = context.tool_call_id().unwrap_or_default().to_owned();
            let effect =
                effect(format!("{call} {}", context.idempotency_key().unwrap_or_default()));
            async move {
                effect.await;
                Ok::<_, ToolError>(format!("{call} done"))
            }
        })
    };
    let tools = [tool("charge"), tool("ship").idempotent(), tool("refund").needs_approval()];
    Agent::builder("a", model).tools(tools)
}
