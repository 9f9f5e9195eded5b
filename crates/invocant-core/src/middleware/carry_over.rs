//! What one attempt at a request leaves for the next.

use crate::error::ModelError;
use crate::model::ResendNote;
use crate::sync::Mutex;

/// How often a model can have one request sent again at once.
const MAX_RESENDS: usize = 8;

#[derive(Default)]
pub(super) struct CarryOver {
    resend_notes: Vec<ResendNote>,
    /// What has been reported as left out, and why.
    left_out: Mutex<Vec<(String, String)>>,
}

impl CarryOver {
    /// Whether `error` asks for a resend and gets one. It loses its note either way, so that it
    /// cannot cause a resend in some outer call that it is passed on to.
    pub(super) fn grant_resend(&mut self, error: &mut ModelError) -> bool {
        let note = error.take_resend_note().filter(|_| self.resend_notes.len() < MAX_RESENDS);
        note.map(|note| self.resend_notes.push(note)).is_some()
    }

    /// One for each resend so far, oldest first.
    pub(super) fn resend_notes(&self) -> &[ResendNote] {
        &self.resend_notes
    }

    /// Remembers that something is left out, and says whether that is news.
    pub(super) fn note_left_out(&self, what: &str, why: &str) -> bool {
        let mut reported = self.left_out.lock();
        let is_new = !reported.iter().any(|earlier| earlier.0 == what && earlier.1 == why);
        if is_new {
            reported.push((what.to_owned(), why.to_owned()));
        }
        is_new
    }
}
