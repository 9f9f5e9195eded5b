//! What the entries of a log add up to, and what a call does next.

use std::collections::{BTreeMap, VecDeque};
use std::mem;
use std::sync::Arc;

use invocant_context::kept_values;
use serde_json::Value;

use super::batch::{Batch, Progress, Slot};
use super::{
    AgentRecord, CallRecord, Checkpoint, ChildRecord, Cut, Entry, Fact, Kind, LoadedSkill,
    Prompted, Status,
};
use crate::error::InvokeErrorKind;
use crate::message::{Content, Finish, Message, ToolCall};

/// The fold of a log. Only [`take_message`](Self::take_message) and [`take_fact`](Self::take_fact)
/// change it, so it is the same for whoever reads the same entries.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct State {
    pub(crate) status: Status,
    /// Why the last call did not complete, if it has ended and the log says.
    pub(crate) error: Option<InvokeErrorKind>,
    /// The follow-ups that wait with the call, oldest first.
    pub(crate) queued: VecDeque<Content>,
    /// The last call, whether or not it has ended.
    pub(crate) call: Option<CallRecord>,
    /// The tool calls of the last reply.
    pub(crate) batch: Batch,
    /// The skills that the model has loaded, in any call.
    pub(crate) skills: Vec<Arc<LoadedSkill>>,
    /// The last cut, and how many messages came before it.
    pub(crate) cut: Option<(usize, Arc<Checkpoint>)>,
    /// The index of the last message of the answer so far: a reply, or a tool's final result.
    pub(crate) answer: Option<usize>,
    /// The replies before that one whose text is part of the answer, since they were paused or cut
    /// off.
    earlier_parts: Vec<usize>,
    last: Last,
    has_begun_since_cut: bool,
    /// Whether the last entry is one that a message always follows.
    pub(super) was_rewound: bool,
    /// Whether the call has got anything done, or has let go in good order, since it was last taken up.
    pub(super) has_progressed: bool,
    /// Whether the call has taken anything from its session's inbox.
    pub(super) has_taken_items: bool,
    /// How many messages there are.
    pub(crate) messages: usize,
    /// `None` until it is needed, which keeps a plain call small.
    tree: Option<Box<Tree>>,
}

/// What a log knows of its children, and the values that it keeps.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Tree {
    /// The children that may still go on, by id.
    pub(crate) children: BTreeMap<u64, Child>,
    /// The ids of those that are in the background.
    pub(crate) background: Vec<u64>,
    pub(crate) last_child: u64,
    /// The results of background children that the model has yet to read.
    pub(crate) results: VecDeque<Arc<Content>>,
    /// In a child, how many of its parent's messages it has taken.
    pub(crate) steered: usize,
    pub(crate) values: Vec<(Arc<str>, Arc<Value>)>,
}

/// A child's log, and what that adds up to.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Child {
    pub(crate) record: Arc<ChildRecord>,
    pub(crate) entries: Vec<Kind>,
    pub(crate) state: State,
    /// All that its parent's model has told it.
    pub(crate) steering: Vec<Arc<str>>,
    pub(crate) is_stopped: bool,
    /// Whether some of its entries may not have been read, so that it must not go on from these.
    pub(crate) is_unread: bool,
}

/// How the conversation ends, once the batch is closed.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Last {
    #[default]
    Nothing,
    /// With something for the model to reply to.
    Question,
    Paused,
    Answer,
    /// With a tool's result that is its call's answer.
    FinalResult,
}

/// What a running call does next.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Next {
    AskModel,
    RunTools,
    /// Decides whether the answer is the kind that the caller asked for.
    CheckAnswer,
    OutOfTurns,
}

impl State {
    pub(crate) fn next(&self) -> Next {
        let Some(call) = &self.call else { return Next::AskModel };
        match self.last {
            _ if self.batch.is_open() && call.is_past_last_turn => Next::OutOfTurns,
            _ if self.batch.is_open() => Next::RunTools,
            Last::Answer | Last::FinalResult => Next::CheckAnswer,
            _ if call.turns_left == 0 => Next::OutOfTurns,
            _ => Next::AskModel,
        }
    }

    pub(crate) fn tree(&self) -> &Tree {
        static EMPTY: Tree = Tree {
            children: BTreeMap::new(),
            background: Vec::new(),
            last_child: 0,
            results: VecDeque::new(),
            steered: 0,
            values: Vec::new(),
        };
        self.tree.as_deref().unwrap_or(&EMPTY)
    }

    pub(super) fn tree_mut(&mut self) -> &mut Tree {
        self.tree.get_or_insert_default()
    }

    /// Whether the answer is the result of a tool that ends the call.
    pub(crate) fn has_final_result(&self) -> bool {
        self.last == Last::FinalResult
    }

    /// Whether the last call has begun and not ended.
    pub(crate) fn is_under_way(&self) -> bool {
        matches!(self.status, Status::Running | Status::Suspended)
    }

    /// Whether the follow-ups wait only because a rewind has erased what became of them. A call that
    /// ends delivers them or hands them back, in the same append.
    pub(crate) fn has_stale_followups(&self) -> bool {
        !self.queued.is_empty() && (self.was_rewound || !self.is_under_way())
    }

    /// Whether the model or a tool has something left to do.
    pub(crate) fn is_unanswered(&self) -> bool {
        matches!(self.last, Last::Question | Last::Paused)
    }

    /// Whether a call that was stopped could do anything more. A tool's final result may have come
    /// before a sibling was stopped, and has yet to be accepted.
    pub(crate) fn has_work_left(&self) -> bool {
        self.is_unanswered() || self.has_final_result() || self.awaits_children()
    }

    /// Whether the answer under way has parts from before the last cut.
    pub(crate) fn has_answer_parts_before_cut(&self) -> bool {
        let Some((_, checkpoint)) = &self.cut else { return false };
        // Format 2 says only that a long text has been continued.
        let had_parts = checkpoint.has_answer_parts
            || checkpoint.call.as_ref().is_some_and(|call| call.continuations > 0);
        had_parts && !self.has_begun_since_cut
    }

    /// The replies that a further one would continue, since they were paused or cut off.
    pub(crate) fn answer_parts(&self) -> impl Iterator<Item = usize> {
        self.earlier_parts.iter().copied().chain(self.answer.filter(|_| self.last == Last::Paused))
    }

    pub(crate) fn has_answer_parts(&self) -> bool {
        !self.earlier_parts.is_empty() || self.last == Last::Paused
    }

    pub(crate) fn last_cut(&self) -> Option<&Cut> {
        self.cut.as_ref().map(|(_, checkpoint)| &checkpoint.cut)
    }

    /// The fact that records `cut` at this point.
    pub(crate) fn checkpoint(&self, cut: Cut) -> Fact {
        Fact::Cut(Arc::new(Checkpoint {
            cut,
            status: self.status,
            call: self.call.clone(),
            skills: self.skills.clone(),
            error: self.error,
            queued: self.queued.iter().cloned().collect(),
            has_answer_parts: self.has_answer_parts(),
            last_child: self.tree().last_child,
            children: self.background().map(|child| child.record.clone()).collect(),
            results: self.tree().results.iter().cloned().collect(),
            values: self.tree().values.clone(),
        }))
    }

    pub(crate) fn take(&mut self, entry: &Entry) -> Result<(), &'static str> {
        self.take_kind(&entry.0)
    }

    pub(super) fn take_kind(&mut self, entry: &Kind) -> Result<(), &'static str> {
        match entry {
            Kind::Message(message) => self.take_message(message),
            Kind::Fact(fact) => self.take_fact(fact),
        }
    }

    /// Fails on a tool result that answers no open call. Any other message gives up an open batch.
    pub(crate) fn take_message(&mut self, message: &Message) -> Result<(), &'static str> {
        let at = self.messages;
        (self.was_rewound, self.has_progressed) = (false, true);
        match message {
            Message::Tool { result } => {
                let slot = self.batch.deliver(result, at);
                let slot = slot.ok_or("is a tool result that answers no call")?;
                let children = mem::take(&mut slot.children);
                self.forget_children(&children);
                if !self.batch.is_open() {
                    self.close_batch();
                }
            }
            Message::User { is_from_loop, .. } => {
                self.close_batch();
                if !is_from_loop {
                    self.forget_answer();
                    // A new question is for a new call, and not for the one that was stopped.
                    if self.status == Status::Stopped {
                        self.status = Status::None;
                    }
                }
                self.last = Last::Question;
            }
            Message::Assistant { reply } => {
                self.close_batch();
                self.take_reply(at, reply.finish(), reply.tool_calls());
            }
        }
        self.messages += 1;
        Ok(())
    }

    /// Fails on a fact that cannot follow the entries so far.
    pub(crate) fn take_fact(&mut self, fact: &Fact) -> Result<(), &'static str> {
        self.was_rewound = matches!(fact, Fact::Proceeds);
        self.has_progressed = match fact {
            Fact::Began(_) | Fact::Resumed(_) => false,
            _ => self.has_progressed || matches!(fact, Fact::Yielded { .. }) || is_progress(fact),
        };
        match fact {
            Fact::Began(call) => {
                (self.call, self.status, self.error) = (Some(call.clone()), Status::Running, None);
                (self.answer, self.has_begun_since_cut) = (None, self.cut.is_some());
                self.earlier_parts.clear();
                self.has_taken_items = false;
                // That result was the answer of another call, so this one asks the model.
                if self.last == Last::FinalResult {
                    self.last = Last::Question;
                }
            }
            Fact::Resumed(call) => {
                (self.call, self.status, self.error) = (Some(call.clone()), Status::Running, None);
            }
            Fact::Prompted { reason } => self.take_prompt(*reason)?,
            Fact::Cut(checkpoint) => {
                (self.status, self.call) = (checkpoint.status, checkpoint.call.clone());
                self.skills.clone_from(&checkpoint.skills);
                (self.error, self.queued) = (checkpoint.error, checkpoint.queued.clone().into());
                (self.cut, self.has_begun_since_cut) =
                    (Some((self.messages, checkpoint.clone())), false);
                self.restore_tree(checkpoint);
            }
            Fact::Suspended { used } => {
                self.call_mut()?.used = Some(used.clone());
                self.status = Status::Suspended;
            }
            Fact::Yielded { used } => {
                let call = self.call_mut()?;
                (call.used, call.told) = (Some(used.clone()), Some(used.clone()));
                self.batch.slots.iter_mut().for_each(Slot::excuse_start);
            }
            Fact::Ended { is_completed, error, used, .. } => {
                let call = self.call_mut()?;
                call.used = used.clone().or(call.used.take());
                self.status = if *is_completed { Status::Completed } else { Status::Stopped };
                self.error = *error;
            }
            Fact::Steered { is_refused } => {
                if let Some(turn) = &mut self.call_mut()?.turn {
                    turn.refused.extend(is_refused.then_some(turn.steered));
                    turn.steered = turn.steered.saturating_add(1);
                } else {
                    self.tree_mut().steered += 1;
                }
            }
            Fact::Queued { message } => self.queued.push_back(message.clone()),
            Fact::Dequeued => {
                drop(self.queued.pop_front().ok_or("takes a message where none waits")?)
            }
            Fact::Edited { .. } | Fact::Proceeds => {}
            Fact::Took { .. } => self.has_taken_items = true,
            Fact::Used { used } => self.call_mut()?.used = Some(used.clone()),
            Fact::ValueSet { key, value } => {
                kept_values::apply(&mut self.tree_mut().values, (key.clone(), value.clone()));
            }
            Fact::ValuesCleared => self.tree_mut().values.clear(),
            Fact::Answered { id, answer, always, .. } => {
                // The request may be in a child's entries that were not read.
                let is_taken = self.take_answer(fact, id, answer, *always);
                if !is_taken && self.tree().children.is_empty() {
                    return Err("answers a request that is not open");
                }
            }
            Fact::Child { .. }
            | Fact::Skipped { .. }
            | Fact::ChildSteered { .. }
            | Fact::ChildStopped { .. }
            | Fact::ChildEnded { .. }
            | Fact::ResultEntered { .. } => {
                self.take_child_fact(fact).ok_or("speaks of a child that is not there")?;
            }
            Fact::TakenBack { .. } => return Err("belongs only in a store"),
            _ if !self.batch.is_open() => return Err("speaks of tool calls where none is open"),
            Fact::ToolsCalled { batch, used } => {
                self.call_mut()?.used = Some(used.clone());
                self.batch.id = Some(*batch);
            }
            _ if self.batch.id.is_none() => {
                return Err("speaks of tool calls that were not logged");
            }
            _ => self.take_tool_fact(fact).ok_or("speaks of a tool call that is not open")?,
        }
        Ok(())
    }

    fn take_tool_fact(&mut self, fact: &Fact) -> Option<()> {
        let batch = &mut self.batch;
        match fact {
            Fact::ToolStarted { index, changed_arguments, keeps_children, .. } => {
                let slot = batch.unfinished(*index)?;
                slot.changed_arguments.clone_from(changed_arguments);
                (slot.progress, slot.starts) = (Progress::Started, slot.starts.saturating_add(1));
                slot.keeps_children = *keeps_children;
                if !keeps_children && !slot.children.is_empty() {
                    slot.has_lost_children = true;
                    let children = mem::take(&mut slot.children);
                    self.forget_children(&children);
                }
            }
            Fact::ToolPutBack { index } => {
                let slot = batch.unfinished(*index).filter(|slot| slot.starts == 1)?;
                (slot.progress, slot.starts) = (Progress::New, 0);
            }
            Fact::ToolWaits { index, pending, changed_arguments } => {
                let slot = batch.unfinished(*index)?;
                slot.changed_arguments.clone_from(changed_arguments);
                slot.progress = Progress::Waiting(pending.clone());
                slot.waits = slot.waits.saturating_add(1);
            }
            Fact::ToolAsks { index, pending, state } => {
                let slot = batch.unfinished(*index)?;
                slot.progress = Progress::Asking(pending.clone(), state.clone());
                slot.waits = slot.waits.saturating_add(1);
            }
            Fact::ChildrenWait { index, children } => self.wait_for_children(*index, children)?,
            Fact::ChildrenYield { index } => {
                let slot = batch.unfinished(*index)?;
                slot.progress = Progress::ChildrenYield;
                slot.note_progress();
            }
            Fact::ChildStarted(record) => self.start_child(record)?,
            Fact::ToolFinished { index, result } => {
                let slot = batch.unfinished(*index).filter(|slot| slot.call.id() == result.id())?;
                slot.progress = Progress::Finished(result.clone());
                let children = mem::take(&mut slot.children);
                self.forget_children(&children);
            }
            Fact::Handoff { to } => batch.handoff = Some(Box::new(to.clone())),
            Fact::SkillLoaded(skill) => batch.skills.push(skill.clone()),
            // Of two, the first in the model's order counts, whichever finished first.
            Fact::FinalResult { index } => {
                batch.unfinished(*index)?;
                batch.final_result = Some(batch.final_result.map_or(*index, |was| was.min(*index)));
            }
            _ => return None,
        }
        Some(())
    }

    fn take_reply(&mut self, at: usize, finish: &Finish, calls: &[ToolCall]) {
        if self.last == Last::Paused {
            self.earlier_parts.extend(self.answer);
        }
        self.last = match finish {
            _ if !calls.is_empty() => Last::Question,
            Finish::Paused => Last::Paused,
            _ => Last::Answer,
        };
        if !calls.is_empty() {
            self.earlier_parts.clear();
            self.batch = Batch::new(calls);
        }
        self.answer = Some(at);
        if let Some(call) = &mut self.call {
            (call.turns_left, call.has_replied) = (call.turns_left.saturating_sub(1), true);
        }
    }

    /// None of these turns counts against the limit, so each gives one back.
    fn take_prompt(&mut self, reason: Prompted) -> Result<(), &'static str> {
        let call = self.call_mut()?;
        call.turns_left = call.turns_left.saturating_add(1);
        match reason {
            Prompted::Repair => {
                call.repairs = call.repairs.saturating_add(1);
                self.forget_answer();
            }
            Prompted::Continuation => {
                call.continuations = call.continuations.saturating_add(1);
                self.earlier_parts.extend(self.answer.take());
            }
            Prompted::LastTurn => (call.is_past_last_turn, call.turns_left) = (true, 1),
        }
        Ok(())
    }

    /// Lets the batch's handoff, skills and final result take effect. They wait until now so that
    /// all calls of a batch meet the same agent, tools and hooks, also after a kill.
    fn close_batch(&mut self) {
        if self.batch.slots.is_empty() {
            return;
        }
        let batch = mem::take(&mut self.batch);
        batch.slots.iter().for_each(|slot| self.forget_children(&slot.children));
        for skill in batch.skills {
            self.skills.retain(|loaded| loaded.id != skill.id);
            self.skills.push(skill);
        }
        if let (Some(to), Some(call)) = (batch.handoff, &mut self.call) {
            call.hand_off(*to);
        }
        if let Some(slot) = batch.final_result.and_then(|index| batch.slots.get(index))
            && let Progress::Delivered(at) = slot.progress
        {
            (self.answer, self.last) = (Some(at), Last::FinalResult);
        }
    }

    /// A message that comes between the parts of a long text leaves them be.
    fn forget_answer(&mut self) {
        if self.answer.take().is_some() {
            self.earlier_parts.clear();
        }
    }

    fn call_mut(&mut self) -> Result<&mut CallRecord, &'static str> {
        self.call.as_mut().ok_or("speaks of a call where none has begun")
    }
}

/// Whether a fact shows work that will not have to be done again, at any depth.
pub(super) fn is_progress(fact: &Fact) -> bool {
    match fact {
        Fact::Child { entries, .. } => entries.iter().any(|entry| match entry {
            Kind::Message(message) => !matches!(message, Message::User { .. }),
            Kind::Fact(fact) => is_progress(fact),
        }),
        _ => matches!(
            fact,
            Fact::ToolFinished { .. }
                | Fact::ToolWaits { .. }
                | Fact::ToolAsks { .. }
                | Fact::ChildEnded { .. }
                | Fact::Cut(_)
        ),
    }
}

impl CallRecord {
    /// Makes `to` the active agent. Each agent is listed once, also when they hand back and forth.
    pub(crate) fn hand_off(&mut self, to: AgentRecord) {
        let setup = Arc::make_mut(&mut self.setup);
        setup.earlier_agents.push(mem::replace(&mut setup.agent, to));
        setup.earlier_agents.retain(|earlier| earlier.id != setup.agent.id);
        (setup.handoffs, self.has_replied) = (setup.handoffs.wrapping_add(1), false);
    }
}
