//! All that the readers of one turn are to be shown.

use std::collections::VecDeque;

use invocant_core::{EventKind, InvokeError, InvokeErrorKind, InvokeOutput, Pending};

use super::{Activity, End, Item, Notice, Step, Stored, ToolState, Turn};
use crate::error::Error;

/// A reader that is further behind than this misses the oldest notices, and nothing else.
const MAX_NOTICES: usize = 64;

pub(crate) struct View {
    pub(crate) earlier: Vec<Turn>,
    pub(crate) turn: Turn,
    /// The last notices, each with its number.
    pub(crate) notices: VecDeque<(usize, Notice)>,
    /// The steering messages that the call did not take.
    pub(crate) undelivered: Vec<String>,
    pub(crate) end: Option<End>,
}

impl View {
    pub(crate) fn new(mut earlier: Vec<Turn>, turn: Turn) -> Self {
        earlier.last_mut().into_iter().for_each(Turn::close);
        Self { earlier, turn, notices: VecDeque::new(), undelivered: Vec::new(), end: None }
    }

    /// The last turn of a session, which has ended unless a call is at work.
    pub(crate) fn of(mut stored: Stored) -> Self {
        let turn = stored.turns.pop().unwrap_or_else(|| Turn::new(String::new(), None));
        let mut view = Self::new(stored.turns, turn);
        view.end_as_stored(stored.activity, &stored.pending);
        view
    }

    pub(crate) fn take_event(&mut self, event: &EventKind) {
        match event {
            EventKind::Text { text, .. } => self.stream(|step| step.text.push_str(text)),
            EventKind::Reasoning { text, .. } => self.stream(|step| step.reasoning.push_str(text)),
            EventKind::ToolArguments { index, id, name, text, .. } => {
                self.stream(|step| step.add_arguments(*index, id, name, text));
            }
            EventKind::ProviderToolCall { call, .. } => {
                self.stream(|step| step.add_provider_tool(call))
            }
            EventKind::Discard { .. } => self.stream(Step::discard),
            EventKind::ModelReply {
                text,
                reasoning,
                finish,
                provider_tool_calls,
                tool_calls,
                citations,
                ..
            } => {
                let mut whole = Step::whole(text, reasoning, finish);
                whole.add_uses(provider_tool_calls, tool_calls, citations);
                self.stream(|step| step.replace(whole));
            }
            EventKind::ToolProgress { id, progress, .. } => {
                if let Some(tool) = self.turn.last_step_mut().and_then(|step| step.open_tool(id)) {
                    tool.progress = Some(progress.clone());
                }
            }
            EventKind::ToolResult { id, content, is_error, denial, changed_arguments, .. } => {
                let (content, denial) = (content.clone(), denial.clone());
                let done = ToolState::Done { content, is_error: *is_error, denial };
                if let Some(step) = self.turn.last_step_mut() {
                    step.finish_tool(id, done, changed_arguments.as_deref());
                }
            }
            EventKind::Delivered { content, .. } => {
                self.turn.items.push(Item::Steering(content.clone()))
            }
            EventKind::Refused { reason, .. } => self.notify("refused", reason),
            EventKind::WaitingForSession { .. } => {
                self.notify("waiting", "Waiting for another answer in this conversation to end.");
            }
            EventKind::Retry { .. } | EventKind::Fallback { .. } => {
                self.notify("retry", "The model did not answer. Trying again.");
            }
            _ => {}
        }
    }

    /// Shows the session as it is, in place of what a command that was refused would have made of it.
    pub(crate) fn withdraw(&mut self, stored: Option<Stored>) {
        self.turn = Turn::new(self.turn.id.clone(), None);
        if let Some(stored) = stored {
            self.earlier = stored.into_turns();
        }
    }

    /// Ends the turn as its call has ended. `stored` is the session after that, if it could be read.
    pub(crate) fn end_call(
        &mut self,
        outcome: &Result<InvokeOutput, InvokeError>,
        stored: Option<Stored>,
    ) {
        if let Some(mut stored) = stored {
            self.catch_up(&mut stored);
        }
        let undelivered =
            outcome.as_ref().map_or_else(InvokeError::undelivered, InvokeOutput::undelivered);
        self.undelivered = undelivered.iter().map(|message| message.text().to_owned()).collect();
        let Err(error) = outcome else { return self.finish() };
        self.turn.suspend(error.pending());
        self.turn.close();
        self.end = Some(match error.kind() {
            InvokeErrorKind::Suspended if error.unsaved().is_empty() => End::Finished,
            InvokeErrorKind::Cancelled => End::Stopped,
            _ => End::Failed(Error::of_call(error)),
        });
    }

    /// Takes in what a call on another replica has saved since.
    pub(crate) fn follow(&mut self, mut stored: Stored) {
        let same = stored.turns.iter().rfind(|turn| turn.id == self.turn.id);
        if same.is_none_or(|same| same.items.len() < self.turn.items.len()) {
            self.end = Some(End::Failed(Error::stale()));
            return;
        }
        self.catch_up(&mut stored);
        match stored.turns.is_empty() {
            true => self.end_as_stored(stored.activity, &stored.pending),
            // The session has gone on to a later turn.
            false => self.end_as_stored(Activity::Idle, &[]),
        }
    }

    /// Takes this turn and the earlier ones out of `stored`.
    fn catch_up(&mut self, stored: &mut Stored) {
        let Some(at) = stored.turns.iter().rposition(|turn| turn.id == self.turn.id) else {
            return;
        };
        self.earlier = stored.turns.drain(..at).collect();
        self.turn.catch_up(stored.turns.remove(0));
    }

    fn end_as_stored(&mut self, activity: Activity, pending: &[Pending]) {
        if activity == Activity::Running {
            return;
        }
        self.turn.suspend(pending);
        match self.turn.end.clone().filter(|_| pending.is_empty()) {
            None | Some(End::Finished) => self.finish(),
            // Whoever recovers the call gives its tools their results.
            end if activity == Activity::Abandoned => self.end = end,
            end => {
                self.turn.close();
                self.end = end;
            }
        }
    }

    fn finish(&mut self) {
        if let Some(Notice { kind, message }) = self.turn.shortfall() {
            self.notify(kind, &message);
        }
        self.end = Some(End::Finished);
    }

    /// Changes the step that is streaming, which starts now if there is none.
    fn stream(&mut self, change: impl FnOnce(&mut Step)) {
        if self.turn.last_step().is_none_or(|step| step.finish.is_some()) {
            self.turn.items.push(Item::Step(Step::default()));
        }
        if let Some(step) = self.turn.last_step_mut() {
            change(step);
        }
    }

    fn notify(&mut self, kind: &'static str, message: &str) {
        let number = self.notice_count();
        if self.notices.len() == MAX_NOTICES {
            self.notices.pop_front();
        }
        self.notices.push_back((number, Notice::new(kind, message)));
    }

    pub(crate) fn notice_count(&self) -> usize {
        self.notices.back().map_or(0, |(number, _)| number + 1)
    }
}
