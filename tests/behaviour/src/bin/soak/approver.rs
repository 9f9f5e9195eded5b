//! Answers what one call waits for, and compares the tools that ran with those that it approved.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::Relaxed;

use invocant::{Answer, Pending};

use crate::agent::{Runs, TALLY};
use crate::dice::hash;

/// It knows a tool call by its arguments, which no two of them share.
#[derive(Default)]
pub struct Approver {
    runs: Runs,
    approved: BTreeSet<String>,
    have_run: BTreeSet<String>,
}

impl Approver {
    /// Where the call's tools note their runs.
    pub fn runs(&self) -> Runs {
        self.runs.clone()
    }

    /// A request always gets the same answer, since a call that is cancelled early needs it again.
    pub fn answer(&mut self, request: &Pending, session: &str) -> Answer {
        if hash(request.arguments()).is_multiple_of(3) {
            Answer::deny("not this one")
        } else if request.is_external() {
            Answer::result(session)
        } else {
            self.approved.insert(request.arguments().to_owned());
            Answer::approve()
        }
    }

    /// Each tool that has run must have been approved before, and must not have run before.
    pub fn check_runs(&mut self) {
        for run in self.runs.take() {
            let is_right = self.approved.contains(&run) && self.have_run.insert(run);
            TALLY.wrong_runs.fetch_add(u64::from(!is_right), Relaxed);
        }
    }

    /// This holds only for a call that nothing has interrupted.
    pub fn check_all_have_run(&self) {
        let missing = self.approved.difference(&self.have_run).count();
        TALLY.wrong_runs.fetch_add(missing as u64, Relaxed);
    }
}
