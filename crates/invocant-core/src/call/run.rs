//! The part of a call that outlives its loop. Whatever is here survives a cancellation.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use invocant_context::{InvokeContext, Metrics, OpenCall};
use tracing::Span;

use super::agent::ActiveAgent;
use super::journal::Journal;
use super::output::OutputMode;
use super::upkeep::{Upkeep, take_mail};
use crate::accounts::Tab;
use crate::agent::AgentRef;
use crate::agent::prompt::Variables;
use crate::error::{Failure, InvokeErrorKind, ToolError};
use crate::event::EventKind;
use crate::log::{
    AccountList, Answer, Command, Conversation, EngineTurn, Entry, HookSource, Status, TurnRecord,
};
use crate::message::{Content, ToolCall, ToolResult};
use crate::reporter::Reporter;
use crate::telemetry::Timing;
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
    pub(super) upkeep: Upkeep,
    /// The tool calls of the open batch that have been taken up, by index.
    pub(super) tools: Vec<Option<LiveTool>>,
    /// The index of the message that has this call's latest text, unless a request has followed it.
    pub(super) last_reply: Option<usize>,
    /// What the call has used that the results of earlier invocations have told.
    pub(super) told: Metrics,
    /// Whether this call has written to the log. One that is refused first changes nothing.
    pub(super) is_admitted: bool,
    /// Whether it gives the result of a call that had ended before.
    pub(super) is_repeat: bool,
}

/// What the caller asked for, whichever agent answers.
pub(crate) struct CallOptions {
    /// The agent as the invocation named it.
    pub(crate) agent: AgentRef,
    /// The context that the caller gave, whose queues are further inboxes.
    pub(crate) supplied: Option<InvokeContext>,
    pub(crate) answer_wait: Duration,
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
    pub(crate) command: Command,
    pub(crate) message: Option<Content>,
    /// Whether the guardrails have passed the message.
    pub(crate) is_checked: bool,
    /// Whether the log had the message already, under its id.
    pub(crate) is_logged: bool,
    /// Whether `keep_recovering` has sent it, which waits for no holder and means no stop by a drop.
    pub(crate) is_unattended: bool,
    pub(crate) replaced_entry: Option<u64>,
    pub(crate) message_id: Option<Arc<str>>,
    pub(crate) notes: Vec<String>,
    pub(crate) answers: Vec<(String, Answer)>,
    pub(crate) for_call: Option<String>,
    pub(crate) data: Option<Arc<str>>,
    pub(crate) accounts: Option<AccountList>,
    pub(crate) request_id: Option<Arc<str>>,
}

/// The messages that have left their queues and are not in the conversation. They live outside the
/// loop, so that they can be handed back if it is dropped while a guardrail runs.
#[derive(Default)]
pub(super) struct Inbox {
    /// Those that will not enter it.
    pub(super) returned: Vec<Content>,
    /// The same, of the follow-ups that waited in the log.
    pub(super) dequeued: Vec<Content>,
    pub(super) unchecked: VecDeque<Content>,
}

/// What a tool call has in this process, beside its place in the log.
pub(super) struct LiveTool {
    pub(super) context: InvokeContext,
    pub(super) span: Span,
    pub(super) timing: Timing,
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
        open: Arc<OpenCall>,
        reporter: Reporter,
        input: Input,
        output: OutputMode,
        options: CallOptions,
    ) -> Self {
        Self {
            open,
            reporter,
            options,
            input,
            inbox: Inbox::default(),
            output,
            journal: Journal::default(),
            upkeep: Upkeep::new(),
            tools: Vec::new(),
            last_reply: None,
            told: Metrics::default(),
            is_admitted: false,
            is_repeat: false,
        }
    }

    pub(crate) fn go_on_from(&mut self, conversation: Conversation) {
        self.journal = Journal::unread(conversation);
    }

    pub(crate) fn context(&self) -> &InvokeContext {
        &self.reporter.context
    }

    /// Takes on the usage and the budget of the log's last call.
    pub(super) fn count_on(&mut self) {
        let Some(call) = &self.journal.state.call else { return };
        self.told = call.told.as_deref().copied().unwrap_or_default();
        let used = call.used.as_deref().copied().unwrap_or_default();
        self.context().meter().resume(used, call.setup.budget);
        self.journal.carried = None;
    }

    /// Puts the call under the accounts that its invocation names.
    pub(super) fn charge_own(&self, agent: &ActiveAgent) -> Result<(), Failure> {
        Tab::open(self.context(), agent.shared.bank.as_ref(), self.input.accounts.as_ref())
    }

    /// Puts the call under the accounts of the log's last call, if that has any.
    pub(super) fn charge_logged(&self, agent: &ActiveAgent) -> Result<(), Failure> {
        let logged = self.journal.state.call.as_ref().and_then(|call| call.setup.accounts.as_ref());
        Tab::open(
            self.context(),
            agent.shared.bank.as_ref(),
            logged.or(self.input.accounts.as_ref()),
        )
    }

    /// What the whole call has used, for the log.
    pub(super) fn used(&self) -> Arc<Metrics> {
        let carried = self.journal.carried.as_deref().copied().unwrap_or_default();
        Arc::new(carried + self.context().meter().total())
    }

    pub(super) fn turn(&self) -> Option<&EngineTurn> {
        if let Command::Turn(turn) = &self.input.command { Some(turn) } else { None }
    }

    /// The engine's turn and what the log knows of it, if its call is the log's last.
    pub(super) fn logged_turn(&self) -> Option<(&EngineTurn, &TurnRecord)> {
        let (turn, call) = self.turn().zip(self.journal.state.call.as_ref())?;
        Some((turn, call.turn.as_deref().filter(|_| turn.is_of(call))?))
    }

    /// Whether the log has the message already, since this is a later turn of its call.
    pub(super) fn has_begun(&self) -> bool {
        self.logged_turn().is_some()
    }

    /// Saves what is new, and waits for a stream's reader to catch up.
    pub(super) async fn end_step(&mut self) -> Result<(), Failure> {
        poll_fn(|cx| self.poll_save(cx)).await?;
        self.reporter.read().await;
        Ok(())
    }

    pub(super) fn poll_save(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Failure>> {
        self.upkeep.poll_save(&mut self.journal.split().1, &self.reporter, cx)
    }

    /// See [`Upkeep::poll_news`].
    pub(super) fn poll_news(&mut self, agent: &ActiveAgent, cx: &mut Context<'_>) -> bool {
        self.upkeep.poll_news(agent, &mut self.journal.split().1, &self.reporter, cx)
    }

    pub(super) fn take_mail(&mut self) {
        take_mail(&mut self.journal.split().1, &self.reporter.context, None);
    }

    /// Awaits `future`, and attends to the children meanwhile, which it may be waiting for.
    pub(super) async fn meanwhile<T>(
        &mut self,
        agent: &ActiveAgent,
        future: impl Future<Output = T>,
    ) -> Result<T, Failure> {
        let mut future = pin!(future);
        poll_fn(|cx| {
            let output = future.as_mut().poll(cx);
            if output.is_pending() && self.journal.state.status == Status::Running {
                self.poll_news(agent, cx);
                let _: Poll<()> = self.poll_save(cx)?;
            }
            output.map(Ok)
        })
        .await
    }

    /// Records the result of the open batch's call at `index`, and tells the listener.
    pub(super) fn finish_tool(
        &mut self,
        index: usize,
        result: ToolResult,
        error: Option<ToolError>,
    ) {
        let result = self.journal.state.batch.slots[index].with_changes(result);
        let live = self.tools.get_mut(index).and_then(Option::take);
        live.as_ref().inspect(|live| tool_state::end_progress(&live.context));
        self.announce_result(
            &result,
            live.as_ref().map_or(result.name(), |live| live.call.name()),
            error,
        );
        self.journal.finish_tool(index, result);
    }

    /// Adds an entry that was decided, and tells the listener if it is a tool's result.
    pub(super) fn add(&mut self, entry: Entry) {
        let batch = &self.journal.state.batch;
        // An early result is in the log twice, and the listener hears of it once.
        let is_new =
            |id: &str| batch.slots.iter().any(|slot| slot.call.id() == id && !slot.is_finished());
        if let Some(result) =
            entry.as_tool_result().filter(|it| batch.id.is_some() && is_new(it.id()))
        {
            self.announce_result(result, result.name(), None);
        }
        self.journal.add(entry);
    }

    fn announce_result(&self, result: &ToolResult, name: &str, error: Option<ToolError>) {
        self.reporter.emit_tool(|| EventKind::ToolResult {
            id: result.id().to_owned(),
            name: name.to_owned(),
            is_error: result.is_error(),
            content: result.content().clone(),
            error,
            denial: result.denial().map(str::to_owned),
            changed_arguments: result.changed_arguments().map(str::to_owned),
        });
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
