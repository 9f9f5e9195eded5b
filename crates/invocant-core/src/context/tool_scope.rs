//! What the context adds inside one tool call.

use std::sync::OnceLock;
use std::time::Duration;

use serde_json::Value;
use smol_str::SmolStr;

use super::{Children, Frame, InvokeContext, Reporter};
use crate::annotations::ToolAnnotations;
use crate::event::EventKind;
use crate::hook::{Decision, Hook};
use crate::log::BatchId;
use crate::message::ToolCall;
use crate::sync::Mutex;

static NO_ANNOTATIONS: ToolAnnotations = ToolAnnotations::new();

pub(crate) struct ToolScope {
    call: ToolCall,
    agent_id: SmolStr,
    /// The call's batch and its index there, which make its idempotency key.
    place: Option<(BatchId, usize)>,
    key: OnceLock<Box<str>>,
    annotations: ToolAnnotations,
    partial_output: Mutex<String>,
    max_output_bytes: usize,
    /// Held while progress is sent, so that none can follow the result, even from another thread.
    has_result: Mutex<bool>,
    /// How long its reports of progress have waited for the reader, in all.
    waited: Mutex<Duration>,
    children: Option<Box<Children>>,
}

impl ToolScope {
    pub(crate) fn new(
        call: ToolCall,
        agent_id: SmolStr,
        place: Option<(BatchId, usize)>,
        annotations: ToolAnnotations,
        max_output_bytes: usize,
        children: Option<Children>,
    ) -> Self {
        let (key, partial_output, has_result, waited) = Default::default();
        Self {
            call,
            agent_id,
            place,
            key,
            annotations,
            partial_output,
            max_output_bytes,
            has_result,
            waited,
            children: children.map(Box::new),
        }
    }
}

impl Hook {
    /// A hook that [asks](Decision::ask) before every tool that is not marked
    /// [read-only](ToolAnnotations::is_read_only). Handoffs, and the tools that load skills and
    /// search for tools, count as read-only.
    pub fn ask_unless_read_only() -> Self {
        Self::new(|_| async {
            let context = InvokeContext::try_current();
            Ok(match context.is_some_and(|context| context.tool_annotations().is_read_only()) {
                true => Decision::allow(),
                false => Decision::ask("this tool may change something"),
            })
        })
    }
}

/// Inside a tool call: in the tool, its hooks and its middleware.
impl InvokeContext {
    /// The id of the tool call that this code serves.
    pub fn tool_call_id(&self) -> Option<&str> {
        Some(self.tool()?.call.id())
    }

    /// The id of the agent that made the tool call. In a hook that may be a child, or an agent that
    /// was handed off to.
    pub fn agent_id(&self) -> Option<&str> {
        Some(&self.tool()?.agent_id)
    }

    /// A key that is the same each time this tool call runs, in any process, and that no other
    /// tool call has. Give it to the service that the tool calls, so that an
    /// [idempotent](crate::Tool::idempotent) tool takes effect once.
    pub fn idempotency_key(&self) -> Option<&str> {
        let tool = self.tool()?;
        let (batch, index) = tool.place?;
        Some(tool.key.get_or_init(|| format!("{batch}-{index}").into()))
    }

    /// What the tool says of its own effects. Outside a tool call these are the defaults.
    pub fn tool_annotations(&self) -> &ToolAnnotations {
        self.tool().map_or(&NO_ANNOTATIONS, |tool| &tool.annotations)
    }

    /// Adds to what the model reads if the tool is cancelled or times out, such as a command's
    /// output so far. A tool that returns has only its result.
    ///
    /// The end of it is kept, up to the agent's
    /// [`max_tool_result_bytes`](crate::AgentBuilder::max_tool_result_bytes). It is not saved while
    /// the tool runs, so a kill loses it.
    pub fn add_partial_output(&self, text: &str) {
        let Some(tool) = self.tool() else { return };
        let mut output = tool.partial_output.lock();
        output.push_str(tail(text, tool.max_output_bytes));
        // Trimming only at twice the limit keeps many small additions linear.
        if output.len() / 2 > tool.max_output_bytes {
            *output = tail(&output, tool.max_output_bytes).to_owned();
        }
    }

    /// Sends a [`ToolProgress`](EventKind::ToolProgress) event, and waits while the call's reader
    /// is behind. The model does not see it. Once the tool has its result this does nothing.
    pub async fn report_progress(&self, progress: impl Into<Value>) {
        let (Some(tool), reporter) = (self.tool(), Reporter::of(self)) else { return };
        {
            let has_result = tool.has_result.lock();
            if *has_result {
                return;
            }
            reporter.emit(|| EventKind::ToolProgress {
                id: tool.call.id().to_owned(),
                name: tool.call.name().to_owned(),
                progress: progress.into(),
            });
        }
        let (start, before) = (self.executor().now(), *tool.waited.lock());
        reporter.read().await;
        // Not a sum, since reports that wait at the same time hold the tool up only once.
        let after = before + self.executor().now().saturating_sub(start);
        let mut waited = tool.waited.lock();
        *waited = after.max(*waited);
    }

    /// How long the tool has waited for the call's reader.
    pub(crate) fn time_waited_for_reader(&self) -> Duration {
        self.tool().map_or(Duration::ZERO, |tool| *tool.waited.lock())
    }

    pub(crate) fn for_tool_call(&self, tool: ToolScope) -> Self {
        Self(Frame::Tool { call: self.clone(), tool }.into())
    }

    /// `text`, and then what the tool has left for the model.
    pub(crate) fn with_partial_output(&self, text: &str) -> String {
        let Some(tool) = self.tool() else { return text.to_owned() };
        match tail(&tool.partial_output.lock(), tool.max_output_bytes) {
            "" => text.to_owned(),
            output => format!("{text}\nOutput so far:\n{output}"),
        }
    }

    pub(crate) fn end_progress(&self) {
        self.tool().inspect(|tool| *tool.has_result.lock() = true);
    }

    /// Where the children of this tool call leave their logs, if the tool can resume them.
    pub(crate) fn children(&self) -> Option<&Children> {
        self.tool()?.children.as_deref()
    }

    /// In a child, the [`children`](Self::children) that it is one of.
    pub(crate) fn siblings(&self) -> Option<&Children> {
        self.call()?.parent.as_ref()?.children()
    }

    /// Whether anyone would learn that this call waits, and could resume it.
    pub(crate) fn can_suspend(&self) -> bool {
        self.call().is_some_and(|call| call.depth == 0) || self.siblings().is_some()
    }

    fn tool(&self) -> Option<&ToolScope> {
        match &*self.0 {
            Frame::Tool { tool, .. } => Some(tool),
            _ => None,
        }
    }
}

fn tail(text: &str, bytes: usize) -> &str {
    &text[text.ceil_char_boundary(text.len().saturating_sub(bytes))..]
}
