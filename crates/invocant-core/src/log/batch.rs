//! The tool calls of one reply, and how far each has come.

use std::mem;
use std::sync::Arc;

use super::{AgentRecord, BatchId, ChildLog, Entry, Fact, LoadedSkill, Pending, Verdict};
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
    /// How many of those a shutdown has cut short, which was not the tool's fault.
    excused_starts: u32,
    pub(super) has_suspended_children: bool,
    pub(crate) waits: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Progress {
    /// It has not started. It may have been approved.
    New,
    Waiting(Arc<Pending>),
    /// A denial, a result or an error stands in for running it.
    Answered(Arc<Verdict>),
    ChildrenWait(Vec<ChildLog>),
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
            has_suspended_children: false,
            waits: 0,
        };
        Self { slots: calls.iter().map(slot).collect(), ..Self::default() }
    }

    pub(crate) fn is_open(&self) -> bool {
        self.first_open < self.slots.len()
    }

    pub(crate) fn is_waiting(&self) -> bool {
        self.pending().next().is_some()
    }

    pub(crate) fn pending(&self) -> impl Iterator<Item = &Pending> {
        self.slots.iter().flat_map(Slot::pending)
    }

    /// The slot at `index`, if it has no result.
    pub(super) fn unfinished(&mut self, index: usize) -> Option<&mut Slot> {
        self.slots.get_mut(index).filter(|slot| !slot.is_finished())
    }

    /// Notes that `result` is message number `at`. Fails if it answers no open call.
    pub(super) fn deliver(&mut self, result: &ToolResult, at: usize) -> Option<()> {
        let open = &mut self.slots[self.first_open..];
        let slot = open.iter_mut().find(|slot| slot.call.id() == result.id() && slot.is_open())?;
        slot.progress = Progress::Delivered(at);
        self.first_open += open.iter().take_while(|slot| !slot.is_open()).count();
        Some(())
    }

    /// Fails if nothing waits under `id`.
    pub(super) fn answer(&mut self, id: &str, answer: &Arc<Verdict>) -> Option<()> {
        let slot = self.slots.iter_mut().find(|slot| slot.pending().any(|asked| asked.id == id))?;
        slot.progress = match (mem::replace(&mut slot.progress, Progress::New), &**answer) {
            (Progress::ChildrenWait(mut children), answer) => {
                for child in &mut children {
                    if let Some(at) = child.pending.iter().position(|asked| asked.id == id) {
                        child.answers.push((child.pending.remove(at).id, answer.clone()));
                    }
                }
                Progress::ChildrenWait(children)
            }
            (Progress::Waiting(asked), Verdict::Approve) => {
                let edit = slot.approval.take().and_then(|earlier| earlier.edit);
                slot.approval = Some(Approval { arguments: asked.arguments.clone(), edit }.into());
                Progress::New
            }
            (_, Verdict::ApproveWith(edit)) => {
                let approval = Approval { arguments: edit.clone(), edit: Some(edit.clone()) };
                slot.approval = Some(approval.into());
                Progress::New
            }
            _ => Progress::Answered(answer.clone()),
        };
        Some(())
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

    /// A result for each open call, if the batch is given up together with whatever it waits for.
    pub(crate) fn results_if_given_up(&self) -> Vec<ToolResult> {
        let open = self.slots.iter().filter(|slot| slot.is_open());
        let result = |(slot, so_far): (&Slot, _)| match slot.pending().next() {
            Some(_) if slot.starts > 0 => ToolResult::interrupted(&slot.call),
            Some(_) => ToolResult::not_run(&slot.call),
            None => so_far,
        };
        open.zip(self.results_so_far()).map(result).collect()
    }

    /// A result for each open call as things stand, for a batch that will go no further.
    pub(crate) fn results_so_far(&self) -> impl Iterator<Item = ToolResult> {
        self.slots.iter().filter(|slot| slot.is_open()).map(|slot| match self.id {
            Some(_) => slot.result_so_far(),
            None => ToolResult::interrupted(&slot.call),
        })
    }
}

impl Slot {
    fn is_open(&self) -> bool {
        !matches!(self.progress, Progress::Delivered(_))
    }

    pub(crate) fn is_finished(&self) -> bool {
        matches!(self.progress, Progress::Finished(_) | Progress::Delivered(_))
    }

    /// Whether an idempotent tool that has started and not finished may start again. It may not once
    /// it has resumed children: their logs went with that run, so they would repeat their tools.
    pub(crate) fn may_start_again(&self) -> bool {
        self.starts - self.excused_starts < MAX_STARTS && !self.has_suspended_children
    }

    pub(super) fn excuse_start(&mut self) {
        if self.progress == Progress::Started {
            self.excused_starts = self.starts.min(self.excused_starts.saturating_add(1));
        }
    }

    /// Whether it can do nothing until an answer comes.
    pub(crate) fn is_waiting(&self) -> bool {
        match &self.progress {
            Progress::Waiting(_) => true,
            Progress::ChildrenWait(children) => {
                children.iter().all(|child| child.answers.is_empty() && !child.has_unused_answer)
            }
            _ => false,
        }
    }

    pub(crate) fn pending(&self) -> impl Iterator<Item = &Pending> {
        let (own, children) = match &self.progress {
            Progress::Waiting(pending) => (Some(&**pending), &[][..]),
            Progress::ChildrenWait(children) => (None, &children[..]),
            _ => (None, &[][..]),
        };
        own.into_iter().chain(children.iter().flat_map(|child| &child.pending))
    }

    /// What the model would have to be told of this call if it went no further.
    pub(crate) fn result_so_far(&self) -> ToolResult {
        let call = &self.call;
        self.with_changes(match &self.progress {
            Progress::Finished(result) => ToolResult::clone(result),
            _ if self.pending().next().is_some() => {
                ToolResult::error(call, "waiting for an answer")
            }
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

    /// `result`, with the arguments that took the place of the model's, if the tool had any use of them.
    pub(crate) fn with_changes(&self, mut result: ToolResult) -> ToolResult {
        let is_given = matches!(&self.progress, Progress::Answered(answer) if !matches!(**answer, Verdict::Deny(_)));
        if self.starts > 0 || is_given {
            result.changed_arguments.clone_from(&self.changed_arguments);
        }
        result
    }
}
