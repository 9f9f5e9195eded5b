//! The cuts of one request: the last one in the call's log, and those that are on their way there.

use std::mem;
use std::sync::Arc;

use crate::event::EventKind;
use crate::log::{Checkpoint, Cut, Shortened, State};
use crate::message::Message;
use crate::sync::Mutex;

/// What one request knows of its conversation's last cut.
#[derive(Default)]
pub(crate) struct History {
    /// How many of the request's first messages stand in for what that cut dropped.
    pub(super) head: usize,
    /// How many of its last messages came after that cut. The usage that an earlier reply reports
    /// is of a longer request.
    pub(super) fresh: usize,
    /// What `Runtime::compact` was told.
    pub(crate) instructions: Option<Box<str>>,
    cuts: Mutex<Cuts>,
}

#[derive(Default)]
struct Cuts {
    /// The last cut, and what has come since it.
    last: Option<(Arc<Checkpoint>, Since)>,
    /// The last cut that was made during this request. Every waiting call has this field.
    latest: Option<Box<Cut>>,
    unrecorded: Vec<(Cut, EventKind)>,
}

#[derive(Clone, Copy)]
struct Since {
    messages: usize,
    results: usize,
}

impl History {
    /// For a request that starts out with the messages `shown`.
    pub(crate) fn new(shown: &[Message], state: &State) -> Self {
        let Some((at, checkpoint)) = &state.cut else {
            return Self { fresh: shown.len(), ..Self::default() };
        };
        let fresh = &shown[shown.len() - (state.messages - at)..];
        let results = fresh.iter().filter_map(Message::as_tool_result).count();
        let last = Some((checkpoint.clone(), Since { messages: fresh.len(), results }));
        let cuts = Mutex::new(Cuts { last, ..Cuts::default() });
        Self { head: checkpoint.cut.head_len(), fresh: fresh.len(), instructions: None, cuts }
    }

    /// The last cut, counted back from now, and whether it is newer than the request's messages.
    pub(super) fn current_cut(&self) -> (Cut, bool) {
        let cuts = self.cuts.lock();
        match (&cuts.latest, &cuts.last) {
            (Some(latest), _) => (Cut::clone(latest), true),
            (None, None) => (Cut { keeps: usize::MAX, ..Cut::default() }, false),
            (None, Some((checkpoint, since))) => {
                let mut cut = checkpoint.cut.clone();
                cut.keeps = cut.keeps.saturating_add(since.messages);
                for Shortened { back, .. } in &mut cut.shortened {
                    *back = back.saturating_add(since.results);
                }
                (cut, false)
            }
        }
    }

    /// Has the loop record `cut`, and announce it with `event`.
    pub(super) fn add_cut(&self, cut: Cut, event: EventKind) {
        let mut cuts = self.cuts.lock();
        cuts.latest = Some(Box::new(cut.clone()));
        cuts.unrecorded.push((cut, event));
    }

    pub(crate) fn take_new_cuts(&self) -> Vec<(Cut, EventKind)> {
        mem::take(&mut self.cuts.lock().unrecorded)
    }
}
