//! The last cut of sessions whose log is not kept, so that they are not summarized afresh at each
//! call: those in a store that keeps only messages, and those that are rebuilt from their messages.

use std::collections::VecDeque;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use thin_vec::ThinVec;

use crate::log::{Checkpoint, Cut, Fact, PlacedFact, Status};
use crate::message::Message;
use crate::sync::Mutex;

const MAX_SESSIONS: usize = 4096;

/// Oldest first.
#[derive(Default)]
pub(crate) struct RememberedCuts(Mutex<VecDeque<Remembered>>);

#[derive(Clone)]
struct Remembered {
    session: Arc<str>,
    /// How many messages came before the cut, and their hash.
    at: usize,
    hash: u64,
    cut: Cut,
}

impl RememberedCuts {
    pub(super) fn remember(&self, session: &Arc<str>, before: &[Message], cut: &Cut) {
        let (session, at, hash) = (session.clone(), before.len(), hash(before));
        let mut all = self.0.lock();
        all.retain(|other| other.session != session);
        if all.len() == MAX_SESSIONS {
            all.pop_front();
        }
        all.push_back(Remembered { session, at, hash, cut: cut.clone() });
    }

    /// The session's cut, if `messages` still start with those that it was made of.
    pub(super) fn recall(&self, session: &Arc<str>, messages: &[Message]) -> Option<PlacedFact> {
        let found = self.0.lock().iter().rfind(|other| other.session == *session)?.clone();
        let checkpoint =
            Checkpoint { cut: found.cut, status: Status::None, call: None, skills: ThinVec::new() };
        (hash(messages.get(..found.at)?) == found.hash)
            .then(|| PlacedFact { at: found.at, fact: Fact::Cut(Arc::new(checkpoint)) })
    }
}

fn hash(messages: &[Message]) -> u64 {
    let mut hasher = DefaultHasher::new();
    messages.hash(&mut hasher);
    hasher.finish()
}
