//! What the loop keeps in the context of one tool call.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use invocant_context::{
    BoxFuture, InvokeContext, ToolAnnotations, ToolAnswer, ToolCall, ToolScope, Values,
};
use serde_json::Value;

use crate::call_state::{CallState, parents};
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
    pub(crate) is_approved_always: bool,
    pub(crate) answer: Option<Arc<ToolAnswer>>,
    pub(crate) so_far: SoFar,
}

/// What comes about while the tool runs.
#[derive(Default)]
pub(crate) struct SoFar {
    key: OnceLock<String>,
    children: Children,
    /// What one of the loop's own tools has left for the loop, as middleware has passed it on.
    order: Mutex<Option<String>>,
    /// The id of the background child that it starts.
    child_id: OnceLock<u64>,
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

    fn reply_key(&self) -> Option<String> {
        self.place.map(|(batch, _)| batch.to_string())
    }

    fn tool_annotations(&self) -> Option<&ToolAnnotations> {
        self.annotations.as_ref()
    }

    fn session_values(&self) -> Option<&Values> {
        Some(&CallState::topmost(&self.context)?.values)
    }

    fn conversation_values(&self) -> Option<&Values> {
        Some(&CallState::of(&self.context)?.values)
    }

    fn is_approved_always(&self) -> bool {
        self.is_approved_always
    }

    fn tool_answer(&self) -> Option<&ToolAnswer> {
        self.answer.as_deref()
    }

    fn max_tool_result_bytes(&self) -> Option<usize> {
        Some(self.max_output_bytes)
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
            if !self.send_progress(&reporter, progress) {
                return;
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

impl ToolState {
    /// Says whether it was sent, which it is not once the tool has its result.
    fn send_progress(&self, reporter: &Reporter, progress: Value) -> bool {
        let has_result = self.so_far.has_result.lock();
        if !*has_result {
            let (id, name) = (self.call.id().to_owned(), self.call.name().to_owned());
            reporter.emit(|| EventKind::ToolProgress { id, name, progress });
        }
        !*has_result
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

/// Shows a child's progress in the tool call that started it, and in each one above that.
pub(crate) fn report_to_parents(child: &InvokeContext, progress: &Value) {
    for (context, tool) in parents(child).map_while(|context| Some((context, state(context)?))) {
        context.in_scope(|| tool.send_progress(&Reporter::of(&tool.context), progress.clone()));
    }
}

/// The tool call's place in its batch. A background child's has none, and the child's record has that.
pub(crate) fn index(context: &InvokeContext) -> Option<usize> {
    Some(state(context)?.place.map_or(0, |(_, index)| index))
}

pub(crate) fn children(context: &InvokeContext) -> Option<&Children> {
    Some(&state(context)?.so_far.children)
}

pub(crate) fn order(context: &InvokeContext) -> Option<&Mutex<Option<String>>> {
    Some(&state(context)?.so_far.order)
}

pub(crate) fn child_id(context: &InvokeContext) -> Option<&OnceLock<u64>> {
    Some(&state(context)?.so_far.child_id)
}

fn tail(text: &str, bytes: usize) -> &str {
    &text[text.ceil_char_boundary(text.len().saturating_sub(bytes))..]
}
