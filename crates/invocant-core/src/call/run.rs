//! The part of a call that outlives its loop. Whatever is here survives a cancellation.

use std::sync::Arc;

use invocant_context::{InvokeContext, Metrics, OpenCall};
use tracing::Span;

use super::answers::Answers;
use super::by_turn::Turn;
use super::inbox::Inbox;
use super::journal::Journal;
use super::output::OutputMode;
use crate::agent::prompt::Variables;
use crate::error::{Failure, InvokeErrorKind, ToolError};
use crate::event::EventKind;
use crate::log::{CallRecord, Conversation, Fact, HookSource, Pending, Status};
use crate::message::{Content, ToolCall, ToolResult};
use crate::reporter::Reporter;
use crate::tool::Tool;
use crate::tool_state;

pub(crate) struct Run {
    pub(crate) open: Arc<OpenCall>,
    pub(super) reporter: Reporter,
    pub(super) options: CallOptions,
    pub(super) input: Input,
    pub(super) inbox: Inbox,
    pub(super) output: OutputMode,
    pub(super) journal: Journal,
    /// The tool calls of the open batch that have been taken up, by index.
    pub(super) tools: Vec<Option<LiveTool>>,
    /// The index of the message that has this call's latest text, unless a request has followed it.
    pub(super) last_reply: Option<usize>,
    /// What the call has used that the results of earlier invocations have told.
    pub(super) told: Metrics,
    /// Whether this call has written to the log. One that is refused first changes nothing.
    pub(super) is_admitted: bool,
    /// Whether the conversation that it was given is the result of a stored call.
    pub(super) is_on_copy_of_session: bool,
    /// For a child that can suspend, the id of its agent and its message. Its parent keeps its log
    /// under these.
    pub(super) child_key: Option<Box<(Arc<str>, Content)>>,
}

/// What the caller asked for, whichever agent answers.
pub(crate) struct CallOptions {
    /// The context that the caller gave, whose queues are further inboxes.
    pub(crate) supplied: Option<InvokeContext>,
    pub(crate) variables: Variables,
    pub(crate) hooks: HookSource,
    pub(crate) replaced_extensions: usize,
    pub(crate) handoff_enabled: bool,
    pub(crate) resumes_agent: bool,
    pub(crate) uses_history: bool,
    /// Whether the agent that it names has any.
    pub(crate) has_guardrails: bool,
}

/// What the caller brought, until it is in the log.
#[derive(Default)]
pub(crate) struct Input {
    pub(crate) message: Option<Content>,
    /// Whether the guardrails have passed the message.
    pub(crate) is_checked: bool,
    pub(crate) message_id: Option<Arc<str>>,
    pub(crate) notes: Vec<String>,
    pub(crate) answers: Answers,
    pub(crate) turn: Option<Box<Turn>>,
}

/// What a tool call has in this process, beside its place in the log.
pub(super) struct LiveTool {
    pub(super) context: InvokeContext,
    pub(super) span: Span,
    /// The call to the real tool, with the hooks' rewrites once they have run.
    pub(super) call: ToolCall,
    /// `None` if the call may not run at all.
    pub(super) tool: Option<Tool>,
    /// Whether this call has recorded the tool's start. That comes before the start itself.
    pub(super) is_starting: bool,
    pub(super) has_started: bool,
}

impl Run {
    pub(crate) fn new(
        open: OpenCall,
        reporter: Reporter,
        input: Input,
        output: OutputMode,
        options: CallOptions,
    ) -> Self {
        Self {
            open: Arc::new(open),
            reporter,
            options,
            input,
            inbox: Inbox::default(),
            output,
            journal: Journal::default(),
            tools: Vec::new(),
            last_reply: None,
            told: Metrics::default(),
            is_admitted: false,
            is_on_copy_of_session: false,
            child_key: None,
        }
    }

    pub(crate) fn go_on_from(&mut self, conversation: Conversation) {
        self.is_on_copy_of_session = conversation.is_copy_of_session;
        self.journal = Journal::unread(conversation);
    }

    pub(crate) fn context(&self) -> &InvokeContext {
        &self.reporter.context
    }

    /// Takes on the usage and the budget of the log's last call, which goes on.
    pub(super) fn count_on_from(&mut self, call: &mut CallRecord) {
        // An invocation that was killed gave no result, so this one's has to tell what it used.
        let was_killed = self.journal.state().status == Status::Running && call.turn.is_none();
        if !was_killed {
            call.told.clone_from(&call.used);
        }
        self.told = call.told.as_deref().copied().unwrap_or_default();
        let used = call.used.as_deref().copied().unwrap_or_default();
        self.context().meter().resume(used, call.setup.budget);
    }

    /// Saves what is new, and waits for a stream's reader to catch up.
    pub(super) async fn end_step(&mut self) -> Result<(), Failure> {
        std::future::poll_fn(|cx| self.journal.ledger.poll_save(&self.reporter, cx)).await?;
        self.reporter.read().await;
        Ok(())
    }

    /// Records the result of the open batch's call at `index`, and tells the listener.
    pub(super) fn finish_tool(
        &mut self,
        index: usize,
        result: ToolResult,
        error: Option<ToolError>,
    ) {
        let result = self.journal.state().batch.slots[index].with_changes(result);
        let live = self.tools.get_mut(index).and_then(Option::take);
        live.as_ref().inspect(|live| tool_state::end_progress(&live.context));
        self.reporter.emit_tool(|| EventKind::ToolResult {
            id: result.id().to_owned(),
            name: live.as_ref().map_or(result.name(), |live| live.call.name()).to_owned(),
            is_error: result.is_error(),
            content: result.content().clone(),
            error,
            denial: result.denial().map(str::to_owned),
            changed_arguments: result.changed_arguments().map(str::to_owned),
        });
        self.journal.finish_tool(index, result);
    }

    /// Always fails: as suspended once that is saved, and otherwise with the store's error.
    pub(super) async fn suspend(&mut self) -> Result<(), Failure> {
        self.journal.record(Fact::Suspended { used: Arc::new(self.context().meter().total()) });
        self.end_step().await?;
        Err(self.suspended())
    }

    pub(super) fn suspended(&self) -> Failure {
        let tools = Vec::from_iter(self.journal.state().batch.pending().map(Pending::tool));
        InvokeErrorKind::Suspended.because(format_args!(
            "the call waits for an answer about {}: give one for each of error.pending() with \
             Invocation::answer",
            tools.join(", ")
        ))
    }
}

/// Fails if the call should go no further.
pub(super) fn check(context: &InvokeContext) -> Result<(), Failure> {
    if context.is_cancelled() {
        return Err(InvokeErrorKind::Cancelled.because(""));
    }
    match context.deadline() {
        Some(deadline) if deadline.remaining().is_zero() => Err(timed_out()),
        _ => Ok(()),
    }
}

pub(super) fn timed_out() -> Failure {
    InvokeErrorKind::Timeout.because("the call timed out: give it a longer timeout")
}
