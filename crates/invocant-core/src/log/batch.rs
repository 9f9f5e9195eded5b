//! The tool calls of one reply, and how far each has come.

use std::mem;
use std::sync::Arc;

use invocant_context::ToolAnswer;
use serde_json::Value;

use super::{AgentRecord, BatchId, Entry, Fact, LoadedSkill, Pending, Verdict};
use crate::message::{Message, ToolCall, ToolResult};

/// How often an idempotent tool is started in all. One that kills its process must not do so for ever.
const MAX_STARTS: u32 = 3;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Batch {
    /// `None` for a reply that the loop did not log, whose tools may all have started.
    pub(crate) id: Option<BatchId>,
    pub(crate) slots: Vec<Slot>,
    /// The first slot whose result is not yet a message.
    pub(crate) first_open: usize,
    pub(super) handoff: Option<Box<AgentRecord>>,
    pub(super) skills: Vec<Arc<LoadedSkill>>,
    pub(super) final_result: Option<usize>,
}

/// One tool call of a batch.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Slot {
    pub(crate) call: ToolCall,
    pub(crate) progress: Progress,
    pub(crate) approval: Option<Box<Approval>>,
    /// The arguments that it last started or waited with, if they are not the model's.
    pub(super) changed_arguments: Option<Arc<str>>,
    pub(crate) starts: u32,
    /// How many of those made progress, or were cut short by a shutdown.
    excused_starts: u32,
    pub(crate) waits: u32,
    /// The ids of its children, apart from one in the background.
    pub(crate) children: Vec<u64>,
    /// Whether the log has every step of those, so that running the tool again repeats none.
    pub(crate) keeps_children: bool,
    /// Whether it has had children whose last steps the log lacks.
    pub(super) has_lost_children: bool,
    /// The answer to its last question.
    pub(crate) answer: Option<Arc<ToolAnswer>>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Progress {
    /// It has not started. It may have been approved.
    New,
    Waiting(Arc<Pending>),
    /// A denial, a result or an error stands in for running it.
    Answered(Arc<Verdict>),
    /// A run has ended with this question, and with this state.
    Asking(Arc<Pending>, Arc<Value>),
    /// Its question has an answer, so it runs again.
    Replied,
    ChildrenWait,
    ChildrenYield,
    Started,
    Finished(Arc<ToolResult>),
    /// Its result is in the conversation, at this index.
    Delivered(usize),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Approval {
    /// The only arguments that the tool may run with.
    pub(crate) arguments: String,
    /// What the approver put in place of the model's arguments, for the hooks to start from.
    pub(crate) edit: Option<String>,
    pub(crate) always: bool,
}

impl Batch {
    pub(super) fn new(calls: &[ToolCall]) -> Self {
        let slot = |call: &ToolCall| Slot {
            call: call.clone(),
            progress: Progress::New,
            approval: None,
            changed_arguments: None,
            starts: 0,
            excused_starts: 0,
            waits: 0,
            children: Vec::new(),
            keeps_children: false,
            has_lost_children: false,
            answer: None,
        };
        Self { slots: calls.iter().map(slot).collect(), ..Self::default() }
    }

    pub(crate) fn is_open(&self) -> bool {
        self.first_open < self.slots.len()
    }

    /// The slot at `index`, if it has no result.
    pub(super) fn unfinished(&mut self, index: usize) -> Option<&mut Slot> {
        self.slots.get_mut(index).filter(|slot| !slot.is_finished())
    }

    pub(super) fn awaits(&self, result: &ToolResult) -> bool {
        self.slots[self.first_open..]
            .iter()
            .any(|slot| slot.call.id() == result.id() && slot.is_open())
    }

    /// Notes that `result` is message number `at`, and gives its slot. Fails if it answers no open call.
    pub(super) fn deliver(&mut self, result: &ToolResult, at: usize) -> Option<&mut Slot> {
        let open = &mut self.slots[self.first_open..];
        let found = open.iter().position(|slot| slot.call.id() == result.id() && slot.is_open())?;
        open[found].progress = Progress::Delivered(at);
        self.first_open += open.iter().take_while(|slot| !slot.is_open()).count();
        Some(&mut open[found])
    }

    /// The entry that gives the call at `index` its result. Results become messages in the model's
    /// order, so one that is early is kept as a fact until its turn.
    pub(crate) fn entry_for(&self, index: usize, result: ToolResult) -> Entry {
        match index == self.first_open {
            true => Message::from(result).into(),
            false => Fact::ToolFinished { index, result: Arc::new(result) }.into(),
        }
    }

    /// The early result whose turn has come.
    pub(crate) fn next_early_result(&self) -> Option<Message> {
        match &self.slots.get(self.first_open)?.progress {
            Progress::Finished(result) => Some(ToolResult::clone(result).into()),
            _ => None,
        }
    }
}

impl Slot {
    pub(super) fn is_open(&self) -> bool {
        !matches!(self.progress, Progress::Delivered(_))
    }

    pub(crate) fn is_finished(&self) -> bool {
        matches!(self.progress, Progress::Finished(_) | Progress::Delivered(_))
    }

    /// Whether a tool that has started and not finished may start again, if it can bear that.
    pub(crate) fn may_start_again(&self) -> bool {
        self.starts - self.excused_starts < MAX_STARTS && !self.has_lost_children
    }

    pub(super) fn excuse_start(&mut self) {
        if self.progress == Progress::Started {
            self.excused_starts = self.starts.min(self.excused_starts.saturating_add(1));
        }
    }

    pub(super) fn note_progress(&mut self) {
        self.excused_starts = self.starts;
    }

    /// Whether it can do nothing until an answer comes, or until a child has ended.
    pub(crate) fn is_waiting(&self) -> bool {
        self.pending().is_some() || self.progress == Progress::ChildrenWait
    }

    /// Its own request. Those of its children are in their logs.
    pub(crate) fn pending(&self) -> Option<&Pending> {
        match &self.progress {
            Progress::Waiting(pending) | Progress::Asking(pending, _) => Some(pending),
            _ => None,
        }
    }

    /// Takes the answer to its own request.
    pub(super) fn take_answer(&mut self, answer: &Arc<Verdict>, always: bool) {
        self.progress = match (mem::replace(&mut self.progress, Progress::New), &**answer) {
            (Progress::Asking(_, state), answer) => {
                let reply = match answer {
                    Verdict::Result(content) => Ok(content.clone()),
                    Verdict::Deny(text) | Verdict::Error(text) => Err(text.clone()),
                    Verdict::Approve | Verdict::ApproveWith(_) => Err(String::new()),
                };
                self.answer = Some(Arc::new(ToolAnswer::new(state, reply)));
                self.note_progress();
                Progress::Replied
            }
            (Progress::Waiting(asked), Verdict::Approve) => {
                let edit = self.approval.take().and_then(|earlier| earlier.edit);
                self.approval =
                    Some(Approval { arguments: asked.arguments.clone(), edit, always }.into());
                Progress::New
            }
            (_, Verdict::ApproveWith(edit)) => {
                let approval =
                    Approval { arguments: edit.clone(), edit: Some(edit.clone()), always };
                self.approval = Some(approval.into());
                Progress::New
            }
            _ => Progress::Answered(answer.clone()),
        };
    }

    /// Whether it has an approval or a result that it has yet to act on.
    pub(super) fn has_unused_answer(&self) -> bool {
        match &self.progress {
            Progress::New => self.approval.is_some(),
            Progress::Answered(answer) => matches!(**answer, Verdict::Result(_)),
            Progress::Replied => self.answer.as_ref().is_some_and(|answer| answer.reply().is_ok()),
            _ => false,
        }
    }

    /// What the model would have to be told of this call if it went no further, whatever it waits for.
    pub(super) fn result_if_given_up(&self) -> ToolResult {
        let call = &self.call;
        self.with_changes(match &self.progress {
            Progress::Finished(result) => ToolResult::clone(result),
            Progress::Answered(answer) => match &**answer {
                Verdict::Deny(reason) => ToolResult::denied(call, reason),
                Verdict::Error(text) => ToolResult::error(call, text),
                // A result that the hooks and the middleware have not seen is not shown.
                _ => ToolResult::interrupted(call),
            },
            _ if self.starts > 0 => ToolResult::interrupted(call),
            _ => ToolResult::not_run(call),
        })
    }

    /// The arguments that it last started with, if they are not the model's.
    pub(crate) fn changed_arguments(&self) -> Option<&str> {
        self.changed_arguments.as_deref()
    }

    /// `result`, with the arguments that took the place of the model's, if the tool had any use of them.
    pub(crate) fn with_changes(&self, mut result: ToolResult) -> ToolResult {
        let is_given = matches!(&self.progress, Progress::Answered(answer) if !matches!(**answer, Verdict::Deny(_)));
        if self.starts > 0 || is_given {
            result.changed_arguments.clone_from(&self.changed_arguments);
        }
        result
    }
}
