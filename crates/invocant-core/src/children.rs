//! The children of one run of a tool.
//!
//! A child that has to wait for an answer ends, and so does its tool. To go on, the tool runs again.
//! It then starts the same child, which finds its log here.

use std::mem;
use std::sync::Arc;

use crate::log::{Child, ChildRecord, Kind};
use crate::sync::Mutex;

#[derive(Default)]
pub(crate) struct Children(Mutex<Phase>);

#[derive(Default)]
enum Phase {
    /// The tool has not started, so a child is one of a hook's.
    #[default]
    Hooks,
    Running(Run),
    /// The tool has its result. A child that outlives it goes on, with no log in the parent's.
    Finished,
    /// The tool may run again and take up its children, so none of this run may go on.
    Left,
}

struct Run {
    terms: Terms,
    /// The children that can go on, and that this run has not started.
    earlier: Vec<EarlierChild>,
    /// Those that have ended for now, and why.
    paused: Vec<(u64, Pause)>,
}

/// What a child takes from the tool that starts it.
#[derive(Clone, Copy)]
pub(crate) struct Terms {
    /// Whether the tool can run again, so that the child can wait for an answer.
    pub(crate) can_resume: bool,
    /// Whether the child could go on after a kill, and so has to wait for each step to be saved.
    pub(crate) is_durable: bool,
    pub(crate) is_under_engine: bool,
    pub(crate) pace: Pace,
}

/// How far a call goes.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Pace {
    #[default]
    ToItsEnd,
    /// One request to the model and its tools, as in an engine's turn.
    OneTurn,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Pause {
    Waits,
    Yields,
}

pub(crate) struct EarlierChild {
    pub(crate) record: Arc<ChildRecord>,
    pub(crate) entries: Vec<Kind>,
}

impl From<&Child> for EarlierChild {
    fn from(child: &Child) -> Self {
        Self { record: child.record.clone(), entries: child.entries.clone() }
    }
}

/// The tool's side.
impl Children {
    pub(crate) fn begin(&self, terms: Terms, earlier: Vec<EarlierChild>) {
        *self.0.lock() = Phase::Running(Run { terms, earlier, paused: Vec::new() });
    }

    pub(crate) fn is_paused(&self) -> bool {
        matches!(&*self.0.lock(), Phase::Running(run) if !run.paused.is_empty())
    }

    /// Takes no more steps of any child, and gives those that have paused.
    pub(crate) fn end(&self, is_stopped: bool) -> Vec<(u64, Pause)> {
        let mut phase = self.0.lock();
        let Phase::Running(run) = &mut *phase else { return Vec::new() };
        let paused = mem::take(&mut run.paused);
        *phase = if is_stopped || !paused.is_empty() { Phase::Left } else { Phase::Finished };
        paused
    }
}

/// A child's side.
impl Children {
    /// The terms for a child, with its log if it was started in this way before. `None` for a child
    /// that has no place in its parent's log.
    pub(crate) fn join(&self, agent: &str, input: u64) -> Option<(Terms, Option<EarlierChild>)> {
        let Phase::Running(run) = &mut *self.0.lock() else { return None };
        let is_same = |EarlierChild { record, .. }: &EarlierChild| {
            record.background.is_some() || (&*record.agent == agent && record.input == input)
        };
        let earlier = run.earlier.iter().position(is_same).map(|index| run.earlier.remove(index));
        run.paused.retain(|(id, _)| earlier.as_ref().is_none_or(|child| child.record.id != *id));
        Some((run.terms, earlier))
    }

    /// Whether a child that starts now would repeat what another run of the tool does.
    pub(crate) fn is_left(&self) -> bool {
        matches!(*self.0.lock(), Phase::Left)
    }

    /// Calls `send` unless the run is over. The run cannot end meanwhile.
    pub(crate) fn while_running<T>(&self, send: impl FnOnce() -> T) -> Option<T> {
        let phase = self.0.lock();
        matches!(*phase, Phase::Running(_)).then(send)
    }

    /// Keeps the log, since a tool that tries the child again must not make it ask twice.
    pub(crate) fn pause(&self, child: EarlierChild, why: Pause) {
        if let Phase::Running(run) = &mut *self.0.lock() {
            run.paused.push((child.record.id, why));
            run.earlier.push(child);
        }
    }
}
