//! What passes between a call and its children, which may run on other threads.
//!
//! Only a call's own loop writes its log. So a child sends each step here, and waits until the parent
//! has saved it. Answers and steering go the other way.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;
use std::task::{Poll, Waker};

use crate::log::Fact;
use crate::sync::Mutex;

#[derive(Default)]
pub(crate) struct Mail(Mutex<Mailbox>);

#[derive(Default)]
struct Mailbox {
    parent: Option<Waker>,
    /// `None` until the call has a child, which keeps a plain call small.
    letters: Option<Box<Letters>>,
}

#[derive(Default)]
struct Letters {
    last_child: u64,
    facts: Vec<Fact>,
    /// How many steps have been sent, taken into the parent's log, and saved.
    sent: u64,
    taken: u64,
    saved: u64,
    has_failed: bool,
    /// Every answer that the parent has taken in this invocation. A child ignores those of others.
    answers: Vec<Fact>,
    steering: BTreeMap<u64, Vec<Arc<str>>>,
    /// The children that wait for a save, and those that listen for answers and steering.
    saving: BTreeMap<u64, Waker>,
    listening: BTreeMap<u64, Waker>,
}

/// The parent's side.
impl Mail {
    pub(crate) fn count_from(&self, last_child: u64) {
        if last_child > 0 {
            self.with(|letters| letters.last_child = letters.last_child.max(last_child));
        }
    }

    /// Takes the children's steps. `waker` is woken when there are more.
    pub(crate) fn take(&self, waker: Option<&Waker>) -> Vec<Fact> {
        let mut mailbox = self.0.lock();
        let waker =
            waker.filter(|new| !mailbox.parent.as_ref().is_some_and(|old| old.will_wake(new)));
        let earlier = waker.and_then(|waker| mailbox.parent.replace(waker.clone()));
        let facts = mailbox.letters.as_mut().map(|letters| {
            letters.taken = letters.sent;
            mem::take(&mut letters.facts)
        });
        drop((mailbox, earlier));
        facts.unwrap_or_default()
    }

    /// Says that all steps which were taken are saved, or that none ever will be.
    pub(crate) fn confirm(&self, is_saved: bool) {
        let mut mailbox = self.0.lock();
        if !is_saved {
            mailbox.letters.get_or_insert_default().has_failed = true;
        }
        let Some(letters) =
            mailbox.letters.as_mut().filter(|it| it.has_failed || it.saved < it.taken)
        else {
            return;
        };
        if !letters.has_failed {
            letters.saved = letters.taken;
        }
        let saving = mem::take(&mut letters.saving);
        drop(mailbox);
        saving.into_values().for_each(Waker::wake);
    }

    pub(crate) fn pass_answer(&self, answer: Fact) {
        let listening = self.with(|letters| {
            letters.answers.push(answer);
            mem::take(&mut letters.listening)
        });
        listening.into_values().for_each(Waker::wake);
    }

    /// Gives a child all that it has been told so far.
    pub(crate) fn steer(&self, child: u64, messages: &[Arc<str>]) {
        let listening = self.with(|letters| {
            letters.steering.insert(child, messages.to_vec());
            letters.listening.remove(&child)
        });
        listening.into_iter().for_each(Waker::wake);
    }

    /// A context can outlive its call, and must not keep that call's task alive.
    pub(crate) fn close(&self) {
        let mailbox = mem::take(&mut *self.0.lock());
        drop(mailbox);
    }

    fn with<T>(&self, change: impl FnOnce(&mut Letters) -> T) -> T {
        change(self.0.lock().letters.get_or_insert_default())
    }
}

/// A child's side.
impl Mail {
    pub(crate) fn next_id(&self) -> u64 {
        self.with(|letters| {
            letters.last_child = letters.last_child.saturating_add(1);
            letters.last_child
        })
    }

    /// Sends one step, and gives its number and the parent's waker, to wake outside any lock.
    pub(crate) fn send(&self, facts: impl IntoIterator<Item = Fact>) -> (u64, Option<Waker>) {
        let mut mailbox = self.0.lock();
        let letters = mailbox.letters.get_or_insert_default();
        letters.facts.extend(facts);
        letters.sent += 1;
        (letters.sent, mailbox.parent.take())
    }

    /// Whether the step with this number was saved, once that is known.
    pub(crate) fn poll_saved(&self, child: u64, step: u64, waker: &Waker) -> Poll<bool> {
        let (poll, earlier) =
            self.with(|letters| match letters.saved >= step || letters.has_failed {
                true => (Poll::Ready(letters.saved >= step), None),
                false => (Poll::Pending, letters.saving.insert(child, waker.clone())),
            });
        drop(earlier);
        poll
    }

    /// The answers after the first so many. `waker` is woken by the next answer or steering message.
    pub(crate) fn answers(&self, child: u64, heard: usize, waker: &Waker) -> Vec<Fact> {
        let (answers, earlier) = self.with(|letters| {
            let answers = letters.answers.get(heard..).unwrap_or_default().to_vec();
            (answers, letters.listening.insert(child, waker.clone()))
        });
        drop(earlier);
        answers
    }

    pub(crate) fn steering(&self, child: u64, number: usize) -> Option<Arc<str>> {
        self.with(|letters| letters.steering.get(&child)?.get(number).cloned())
    }

    pub(crate) fn leave(&self, child: u64) {
        let wakers =
            self.with(|letters| (letters.saving.remove(&child), letters.listening.remove(&child)));
        drop(wakers);
    }
}
