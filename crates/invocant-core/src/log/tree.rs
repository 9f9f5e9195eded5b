//! How the facts about children change the state.
//!
//! A child's entries are inside its parent's [`Fact::Child`], so the state of a log holds the state of
//! each child that may still go on. An answer is recorded once, in the topmost log, and the fold takes it
//! down to whichever log has the request.

use std::mem;
use std::sync::Arc;

use super::batch::Progress;
use super::fact::{ChildLog, in_order};
use super::state::{Child, State, is_progress};
use super::{Answer, Checkpoint, ChildRecord, Fact, Kind, Status, Verdict, key};

/// Format 2 gave children no ids. Theirs start here, so that they meet none that are counted.
pub(super) const FORMAT_2_IDS: u64 = 1 << 48;

impl Child {
    fn new(record: Arc<ChildRecord>) -> Self {
        let (entries, state, steering) = Default::default();
        Self { record, entries, state, steering, is_stopped: false, is_unread: false }
    }

    fn take(&mut self, entry: &Kind) {
        if !self.is_unread {
            self.is_unread = self.state.take_kind(entry).is_err();
            self.entries.push(entry.clone());
        }
    }
}

impl State {
    pub(super) fn start_child(&mut self, record: &Arc<ChildRecord>) -> Option<()> {
        let slot = self.batch.unfinished(record.index)?;
        match record.background {
            Some(_) => self.tree_mut().background.push(record.id),
            None => slot.children.push(record.id),
        }
        let tree = self.tree_mut();
        if record.id < FORMAT_2_IDS {
            tree.last_child = tree.last_child.max(record.id);
        }
        tree.children.insert(record.id, Child::new(record.clone())).is_none().then_some(())
    }

    pub(super) fn forget_children(&mut self, ids: &[u64]) {
        for id in ids {
            self.tree_mut().children.remove(id);
        }
    }

    pub(super) fn take_child_fact(&mut self, fact: &Fact) -> Option<()> {
        match fact {
            Fact::Child { id, entries, used } => {
                let child = self.tree_mut().children.get_mut(id)?;
                entries.iter().for_each(|entry| child.take(entry));
                let index = child.record.background.is_none().then_some(child.record.index);
                if let Some(slot) = index.and_then(|index| self.batch.unfinished(index))
                    && is_progress(fact)
                {
                    slot.note_progress();
                }
                if used.is_some() {
                    self.call.as_mut()?.used.clone_from(used);
                }
            }
            Fact::Skipped { .. } => {
                self.tree_mut().children.values_mut().for_each(|child| child.is_unread = true);
            }
            Fact::ChildSteered { id, message } => {
                self.tree_mut().children.get_mut(id)?.steering.push(message.clone());
            }
            Fact::ChildStopped { id } => self.tree_mut().children.get_mut(id)?.is_stopped = true,
            Fact::ChildEnded { id, result } => {
                let tree = self.tree_mut();
                tree.background.remove(tree.background.iter().position(|other| other == id)?);
                tree.children.remove(id);
                tree.results.push_back(result.clone());
            }
            Fact::ResultEntered { is_free } => {
                self.tree_mut().results.pop_front()?;
                let call = self.call.as_mut()?;
                call.turns_left = call.turns_left.saturating_add(u32::from(*is_free));
            }
            _ => return None,
        }
        Some(())
    }

    /// Gives the answer to whichever log has its request, and says whether one has. `fact` is its entry.
    pub(super) fn take_answer(
        &mut self,
        fact: &Fact,
        id: &str,
        answer: &Arc<Verdict>,
        always: bool,
    ) -> bool {
        let mut slots = self.batch.slots.iter_mut();
        if let Some(slot) = slots.find(|slot| slot.pending().is_some_and(|asked| asked.id == id)) {
            slot.take_answer(answer, always);
            return true;
        }
        let asker = self.path_to(id).first().map(|child| child.record.clone());
        let Some(record) = asker else { return false };
        if let Some(child) = self.tree_mut().children.get_mut(&record.id) {
            child.take(&Kind::Fact(fact.clone()));
        }
        if let Some(slot) =
            self.batch.unfinished(record.index).filter(|_| record.background.is_none())
        {
            slot.note_progress();
            if slot.progress == Progress::ChildrenWait {
                slot.progress = Progress::Started;
            }
        }
        true
    }

    /// A reader that starts at a cut knows of the children that were open there, and not their steps.
    pub(super) fn restore_tree(&mut self, checkpoint: &Checkpoint) {
        let Checkpoint { last_child, children, results, values, .. } = checkpoint;
        if *last_child == 0 && values.is_empty() {
            return;
        }
        let tree = self.tree_mut();
        (tree.last_child, tree.results) = (*last_child, results.clone().into());
        tree.values.clone_from(values);
        tree.background = children.iter().map(|record| record.id).collect();
        for record in children {
            let unread = || Child { is_unread: true, ..Child::new(record.clone()) };
            tree.children.entry(record.id).or_insert_with(unread);
        }
    }

    pub(super) fn wait_for_children(&mut self, index: usize, logs: &[ChildLog]) -> Option<()> {
        // An answer that is on its way down can cross this fact on its way up.
        let is_answered =
            self.children(&self.batch.slots.get(index)?.children).any(Child::has_fresh_answer);
        let slot = self.batch.unfinished(index)?;
        slot.progress =
            if is_answered && logs.is_empty() { Progress::Started } else { Progress::ChildrenWait };
        slot.note_progress();
        if logs.is_empty() { Some(()) } else { self.take_format_2_children(index, logs) }
    }

    fn take_format_2_children(&mut self, index: usize, logs: &[ChildLog]) -> Option<()> {
        let slot = self.batch.unfinished(index)?;
        (slot.keeps_children, slot.has_lost_children) = (true, false);
        let earlier = mem::take(&mut slot.children);
        self.forget_children(&earlier);
        for (log, number) in logs.iter().zip(0..) {
            let id = FORMAT_2_IDS + ((index as u64) << 24) + number;
            let (agent, input) = (log.agent.clone(), key::fingerprint(&log.input));
            self.start_child(&Arc::new(ChildRecord { id, index, agent, input, background: None }))?;

            let child = self.tree_mut().children.get_mut(&id)?;
            let (messages, stand_ins) = (&log.conversation.messages, &log.conversation.stand_ins);
            let logged = messages.get(..stand_ins.start).filter(|_| !stand_ins.is_empty());
            for entry in in_order(logged.unwrap_or(messages), 0, &log.conversation.facts) {
                child.take(&entry);
            }
            for (id, verdict) in log.answers.iter().cloned() {
                child.take(&Kind::Fact(Fact::answered(id, Answer::new(verdict))));
            }
            // One that failed while it waited has no requests here, though its entries do.
            child.is_stopped = log.pending.is_empty() && child.state.is_waiting();
            if child.state.status != Status::Completed && child.can_run() {
                self.batch.unfinished(index)?.progress = Progress::Started;
            }
        }
        Some(())
    }
}
