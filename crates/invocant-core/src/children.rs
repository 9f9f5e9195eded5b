//! The logs of one tool call's children, on their way to and from the parent's log.
//!
//! A child takes its log out when it starts and puts it back when it ends. So a log that is here
//! is never older than what its child has done, and an approval in it cannot be used twice.

use std::mem;

use crate::log::ChildLog;
use crate::message::Content;
use crate::sync::Mutex;

pub(crate) struct Children {
    path: String,
    logs: Mutex<Logs>,
}

struct Logs {
    /// From the tool's last run, of children that this run has not started.
    earlier: Vec<ChildLog>,
    /// Of the children that have ended in this run.
    ended: Vec<ChildLog>,
}

impl Children {
    pub(crate) fn new(path: String, earlier: Vec<ChildLog>) -> Self {
        Self { path, logs: Mutex::new(Logs { earlier, ended: Vec::new() }) }
    }

    /// What makes the children's pending ids differ from all others in the parent's log.
    pub(crate) fn path(&self) -> &str {
        &self.path
    }

    /// The log of the child that was started in this way before, if there is one to go on with.
    pub(crate) fn take(&self, agent: &str, input: &Content) -> Option<ChildLog> {
        let is_same = |log: &ChildLog| &*log.agent == agent && log.input == *input;
        let Logs { earlier, ended } = &mut *self.logs.lock();
        if let Some(index) = earlier.iter().position(is_same) {
            return Some(earlier.remove(index));
        }
        // A tool that tries a suspended child again must not make it ask twice.
        let index = ended.iter().position(|log| is_same(log) && !log.pending.is_empty())?;
        Some(ended.remove(index))
    }

    pub(crate) fn put(&self, log: ChildLog) {
        self.logs.lock().ended.push(log);
    }

    /// When the tool has returned: all the logs, if a child of this run waits for an answer.
    pub(crate) fn take_if_suspended(&self) -> Option<Vec<ChildLog>> {
        let mut logs = self.logs.lock();
        logs.ended.iter().any(|log| !log.pending.is_empty()).then(|| logs.take_all())
    }

    /// When the tool was stopped: all the logs, if any child waits or has an answer to act on.
    pub(crate) fn take_if_unfinished(&self) -> Option<Vec<ChildLog>> {
        let all = self.logs.lock().take_all();
        let is_open = |log: &ChildLog| {
            log.has_unused_answer || !log.pending.is_empty() || !log.answers.is_empty()
        };
        all.iter().any(is_open).then_some(all)
    }
}

impl Logs {
    fn take_all(&mut self) -> Vec<ChildLog> {
        [mem::take(&mut self.ended), mem::take(&mut self.earlier)].into_iter().flatten().collect()
    }
}
