//! What a call shares with its controls: its open requests, and the answers that are given to them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::atomic::AtomicBool;
use std::task::Waker;

use invocant_context::CancellationToken;

use crate::error::{AnswerError, AnswerErrorKind};
use crate::log::{Answer, Pending, Verdict};
use crate::sync::Mutex;

/// Once both flags are true, the call's waiting messages are for any of its controls to take.
#[derive(Default)]
pub(crate) struct Progress {
    /// Whether the call has put back all the messages that it will not deliver.
    pub(crate) has_exited: AtomicBool,
    /// Whether its future, stream or handle has been dropped.
    pub(crate) is_abandoned: AtomicBool,
    pub(crate) desk: Desk,
}

/// One lock decides between an answer and the call's suspension, so the answer is either taken by this
/// call or handed back for the next one.
#[derive(Default)]
pub(crate) struct Desk(Mutex<Option<Box<Requests>>>);

#[derive(Default)]
struct Requests {
    /// Those that the listener has been told of, and that have no answer.
    open: BTreeMap<String, Pending>,
    answered: BTreeMap<String, Verdict>,
    /// The answers that the call has not looked at.
    given: VecDeque<(String, Answer)>,
    is_closed: bool,
    call: Option<Waker>,
}

impl Desk {
    pub(crate) fn give(
        &self,
        id: &str,
        answer: Answer,
        call: &CancellationToken,
    ) -> Result<(), AnswerError> {
        use AnswerErrorKind::{Answered, Closed, Invalid, Unknown};
        let refuse = |kind, why| Err(AnswerError { kind, why });
        let mut lock = self.0.lock();
        let desk = lock.get_or_insert_default();
        if desk.is_closed || call.is_cancelled() {
            return refuse(Closed, "the call has ended, so send it with Invocation::answer");
        }
        match (desk.answered.get(id), desk.open.get(id).map(|request| request.misfit(&answer))) {
            (Some(first), _) if *first == answer.verdict => return Ok(()),
            (Some(_), _) => {
                return refuse(Answered, "the request has had another, and the first one wins");
            }
            (None, None) => return refuse(Unknown, "nothing in this call waits under that id"),
            (None, Some(Some(why))) => return refuse(Invalid, why),
            (None, Some(None)) => {}
        }
        desk.open.remove(id);
        desk.answered.insert(id.to_owned(), answer.verdict.clone());
        desk.given.push_back((id.to_owned(), answer));
        let call = desk.call.take();
        drop(lock);
        call.into_iter().for_each(Waker::wake);
        Ok(())
    }

    /// Makes these the open requests. It gives those that are new, and the ids of those that are gone.
    pub(super) fn show(&self, pending: &[&Pending], waker: &Waker) -> (Vec<Pending>, Vec<String>) {
        let mut lock = self.0.lock();
        if lock.is_none() && pending.is_empty() {
            return Default::default();
        }
        let desk = lock.get_or_insert_default();
        let ids = BTreeSet::from_iter(pending.iter().map(|request| request.id()));
        let gone = desk
            .open
            .extract_if(.., |id, _| !ids.contains(id.as_str()))
            .map(|(id, _)| id)
            .collect();
        let is_new = |id| !desk.open.contains_key(id) && !desk.answered.contains_key(id);
        let new = Vec::from_iter(
            pending.iter().filter(|it| is_new(it.id())).map(|it| Pending::clone(it)),
        );
        desk.open.extend(new.iter().map(|request| (request.id.clone(), request.clone())));
        let earlier = desk.call.replace(waker.clone());
        drop((lock, earlier));
        (new, gone)
    }

    /// The oldest answer that was given. If there is none, `waker` is woken when there is.
    pub(super) fn take(&self, waker: &Waker) -> Option<(String, Answer)> {
        let mut lock = self.0.lock();
        let desk = lock.as_mut()?;
        let (given, earlier) = (desk.given.pop_front(), desk.call.replace(waker.clone()));
        drop((lock, earlier));
        given
    }

    /// Notes the answer that the log has taken, which may have come another way.
    pub(super) fn settle(&self, id: &str, answer: &Answer) {
        let mut lock = self.0.lock();
        let desk = lock.get_or_insert_default();
        desk.open.remove(id);
        desk.answered.insert(id.to_owned(), answer.verdict.clone());
    }

    /// Forgets an answer that was refused, so that its request is shown again.
    pub(super) fn reopen(&self, id: &str) {
        self.0.lock().as_mut().and_then(|desk| desk.answered.remove(id));
    }

    /// Takes no more answers, unless one waits, and says whether it is closed.
    pub(super) fn close_if_empty(&self) -> bool {
        let mut lock = self.0.lock();
        let desk = lock.get_or_insert_default();
        desk.is_closed = desk.given.is_empty();
        desk.is_closed
    }

    /// A control can outlive its call, and must keep neither that call's task nor its contents.
    pub(super) fn clear(&self) {
        let desk = self.0.lock().take();
        drop(desk);
    }
}
