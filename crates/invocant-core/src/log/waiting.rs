//! What a log and its children wait for, and what the model is told of those that go no further.

use std::sync::Arc;

use super::batch::{Progress, Slot};
use super::state::{Child, Next, State};
use super::{Fact, Pending, Status, child_report};
use crate::error::InvokeErrorKind;
use crate::message::ToolResult;

impl Child {
    /// Whether taking it up would get anything done. That includes giving its result.
    pub(crate) fn can_run(&self) -> bool {
        self.pending().is_empty() || self.state.can_run()
    }

    /// The fact that ends a background child where it stands.
    pub(crate) fn given_up(&self) -> Fact {
        let result = child_report::result_of(self, Err("the agent was stopped".into()));
        Fact::ChildEnded { id: self.record.id, result: Arc::new(result) }
    }

    fn pending(&self) -> Vec<&Pending> {
        // One that was cancelled goes on with its parent. One that failed has given its error.
        let has_failed = self.state.error.is_some_and(|kind| kind != InvokeErrorKind::Cancelled);
        if self.is_stopped || self.is_unread || has_failed {
            Vec::new()
        } else {
            self.state.pending()
        }
    }

    /// Whether it or a child of its own has had an answer of any kind, and has not run since.
    pub(super) fn has_fresh_answer(&self) -> bool {
        let is_answered = |slot: &Slot| match slot.progress {
            Progress::New => slot.waits > 0,
            Progress::Answered(_) | Progress::Replied => true,
            _ => false,
        };
        self.state.batch.slots.iter().any(is_answered)
            || self.state.tree().children.values().any(Self::has_fresh_answer)
    }

    /// Whether it or a child of its own has an approval or a result that it has yet to act on.
    pub(crate) fn has_unused_answer(&self) -> bool {
        let state = &self.state;
        !self.is_stopped
            && (state.batch.slots.iter().any(Slot::has_unused_answer)
                || state.tree().children.values().any(Self::has_unused_answer))
    }
}

impl State {
    pub(crate) fn background(&self) -> impl Iterator<Item = &Child> {
        self.children(&self.tree().background)
    }

    pub(crate) fn children<'a>(&'a self, ids: &'a [u64]) -> impl Iterator<Item = &'a Child> {
        ids.iter().filter_map(|id| self.tree().children.get(id))
    }

    /// Whether a background child has not ended, or the model has not read the result of one.
    pub(crate) fn awaits_children(&self) -> bool {
        !self.tree().background.is_empty() || !self.tree().results.is_empty()
    }

    /// The open requests at any depth, in the order of the tool calls.
    pub(crate) fn pending(&self) -> Vec<&Pending> {
        let own = self.batch.slots.iter().flat_map(|slot| self.pending_in(slot));
        // The children that a rewind has opened again will not go on.
        let background = self.background().filter(|_| !self.was_rewound);
        own.chain(background.flat_map(Child::pending)).collect()
    }

    pub(crate) fn pending_in<'a>(&'a self, slot: &'a Slot) -> impl Iterator<Item = &'a Pending> {
        slot.pending().into_iter().chain(self.children(&slot.children).flat_map(Child::pending))
    }

    pub(crate) fn is_waiting(&self) -> bool {
        !self.pending().is_empty()
    }

    pub(crate) fn is_open_request(&self, id: &str) -> bool {
        self.pending().iter().any(|request| request.id == id)
    }

    pub(crate) fn has_had_children(&self) -> bool {
        self.tree().last_child > 0 || !self.tree().children.is_empty()
    }

    /// The child that has this request, with those above it first.
    pub(crate) fn path_to(&self, request: &str) -> Vec<&Child> {
        let asks = |child: &&Child| child.pending().iter().any(|pending| pending.id == request);
        let Some(child) = self.tree().children.values().find(asks) else { return Vec::new() };
        [child].into_iter().chain(child.state.path_to(request)).collect()
    }

    /// Whether the call could get anything done with no further answer.
    pub(crate) fn can_run(&self) -> bool {
        let is_idle = |slot: &Slot| slot.is_waiting() || slot.is_finished();
        let own = match self.next() {
            // A call suspends only when it has nothing to do, so a new tool call is held up by another.
            Next::RunTools if self.status == Status::Suspended => {
                self.batch.slots.iter().any(|slot| {
                    let is_held_up = slot.starts == 0 && slot.waits == 0;
                    !(is_idle(slot) || is_held_up)
                })
            }
            Next::RunTools => !self.batch.slots.iter().all(is_idle),
            Next::CheckAnswer => {
                self.tree().background.is_empty() || !self.tree().results.is_empty()
            }
            Next::AskModel | Next::OutOfTurns => true,
        };
        own || self.background().any(Child::can_run)
    }

    /// Whether a child has more to do in an engine's next turn.
    pub(crate) fn has_child_steps_left(&self) -> bool {
        self.batch.slots.iter().any(|slot| slot.progress == Progress::ChildrenYield)
            || self.background().any(Child::can_run)
    }

    /// Whether the tool call or one of its children has an approval or a result to act on.
    pub(crate) fn has_unused_answer(&self, slot: &Slot) -> bool {
        slot.has_unused_answer() || self.children(&slot.children).any(Child::has_unused_answer)
    }

    /// What the model is told of a tool call that goes no further, whatever it waits for.
    pub(crate) fn result_if_given_up(&self, slot: &Slot) -> ToolResult {
        match self.batch.id {
            Some(_) => self.with_childrens_work(slot, slot.result_if_given_up()),
            None => ToolResult::interrupted(&slot.call),
        }
    }

    /// `result`, and then what the tool call's children had done.
    pub(crate) fn with_childrens_work(&self, slot: &Slot, mut result: ToolResult) -> ToolResult {
        let work = String::from_iter(self.children(&slot.children).map(child_report::work_of));
        if !work.is_empty() {
            let text = format!("{}{work}", result.content.text());
            result.content = result.content.with_text(text);
        }
        result
    }

    /// A result for each open tool call as things stand.
    pub(crate) fn results_so_far(&self) -> impl Iterator<Item = ToolResult> {
        self.open_slots().map(|slot| match self.pending_in(slot).next() {
            Some(_) => ToolResult::error(&slot.call, "waiting for an answer"),
            None => self.result_if_given_up(slot),
        })
    }

    /// A result for each open tool call, if the batch is given up with whatever it waits for.
    pub(crate) fn results_if_given_up(&self) -> Vec<ToolResult> {
        self.open_slots().map(|slot| self.result_if_given_up(slot)).collect()
    }

    /// The facts that end each background child where it stands.
    pub(crate) fn give_up_background(&self) -> Vec<Fact> {
        self.background().map(Child::given_up).collect()
    }

    fn open_slots(&self) -> impl Iterator<Item = &Slot> {
        self.batch.slots.iter().filter(|slot| slot.is_open())
    }
}
