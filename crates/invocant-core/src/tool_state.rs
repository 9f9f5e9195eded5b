//! What the loop keeps in the context of one tool call.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use invocant_context::{BoxFuture, InvokeContext, ToolAnnotations, ToolCall, ToolScope};
use serde_json::Value;

use crate::call_state::CallState;
use crate::children::Children;
use crate::event::EventKind;
use crate::log::BatchId;
use crate::reporter::Reporter;
use crate::sync::Mutex;

pub(crate) struct ToolState {
    /// The context of the call that the tool runs in.
    pub(crate) context: InvokeContext,
    pub(crate) call: ToolCall,
    pub(crate) agent_id: Arc<str>,
    /// The call's batch and its index there, which make its idempotency key.
    pub(crate) place: Option<(BatchId, usize)>,
    pub(crate) annotations: Option<ToolAnnotations>,
    pub(crate) max_output_bytes: usize,
    /// Where its children leave their logs, if the tool can resume them.
    pub(crate) children: Option<Children>,
    pub(crate) so_far: SoFar,
}

/// What comes about while the tool runs.
#[derive(Default)]
pub(crate) struct SoFar {
    key: OnceLock<String>,
    output: Mutex<String>,
    /// Held while progress is sent, so that none can follow the result, even from another thread.
    has_result: Mutex<bool>,
    /// How long its reports of progress have waited for the reader, in all.
    waited: Mutex<Duration>,
}

impl ToolScope for ToolState {
    fn tool_call_id(&self) -> &str {
        self.call.id()
    }

    fn agent_id(&self) -> Option<&str> {
        Some(&self.agent_id)
    }

    fn idempotency_key(&self) -> Option<&str> {
        let (batch, index) = self.place?;
        Some(self.so_far.key.get_or_init(|| format!("{batch}-{index}")))
    }

    fn tool_annotations(&self) -> Option<&ToolAnnotations> {
        self.annotations.as_ref()
    }

    fn add_partial_output(&self, text: &str) {
        let mut output = self.so_far.output.lock();
        output.push_str(tail(text, self.max_output_bytes));
        // Trimming only at twice the limit keeps many small additions linear.
        if output.len() / 2 > self.max_output_bytes {
            *output = tail(&output, self.max_output_bytes).to_owned();
        }
    }

    fn report_progress(&self, progress: Value) -> BoxFuture<'_, ()> {
        Box::pin(async move {
            let (reporter, so_far) = (Reporter::of(&self.context), &self.so_far);
            {
                let has_result = so_far.has_result.lock();
                if *has_result {
                    return;
                }
                let (id, name) = (self.call.id().to_owned(), self.call.name().to_owned());
                reporter.emit(|| EventKind::ToolProgress { id, name, progress });
            }
            let (start, before) = (self.context.now(), *so_far.waited.lock());
            reporter.read().await;
            // Not a sum, since reports that wait at the same time hold the tool up only once.
            let after = before + self.context.now().saturating_sub(start);
            let mut waited = so_far.waited.lock();
            *waited = after.max(*waited);
        })
    }
}

fn state(context: &InvokeContext) -> Option<&ToolState> {
    context.tool_scope()
}

/// How long the tool has waited for the call's reader.
pub(crate) fn time_waited_for_reader(context: &InvokeContext) -> Duration {
    state(context).map_or(Duration::ZERO, |tool| *tool.so_far.waited.lock())
}

/// `text`, and then what the tool has left for the model.
pub(crate) fn with_partial_output(context: &InvokeContext, text: &str) -> String {
    let Some(tool) = state(context) else { return text.to_owned() };
    match tail(&tool.so_far.output.lock(), tool.max_output_bytes) {
        "" => text.to_owned(),
        output => format!("{text}\nOutput so far:\n{output}"),
    }
}

pub(crate) fn end_progress(context: &InvokeContext) {
    state(context).inspect(|tool| *tool.so_far.has_result.lock() = true);
}

/// Where the children of this tool call leave their logs, if the tool can resume them.
pub(crate) fn children(context: &InvokeContext) -> Option<&Children> {
    state(context)?.children.as_ref()
}

/// In a child, the [`children`] that it is one of.
pub(crate) fn siblings(context: &InvokeContext) -> Option<&Children> {
    children(CallState::of(context)?.parent.as_ref()?)
}

/// Whether anyone would learn that this call waits, and could resume it.
pub(crate) fn can_suspend(context: &InvokeContext) -> bool {
    CallState::of(context).is_some_and(|call| call.depth == 0) || siblings(context).is_some()
}

fn tail(text: &str, bytes: usize) -> &str {
    &text[text.ceil_char_boundary(text.len().saturating_sub(bytes))..]
}
