//! The attempts of one runtime that wait for room in an account.
//!
//! A thousand that wait must not ask the store a thousand times as often as one. So only the first in
//! a line polls, and each that leaves wakes the next.

use std::collections::BTreeMap;
use std::time::Duration;

use asyncband::oneshot::{self, Sender};
use invocant_context::InvokeContext;
use invocant_context::time::within;

use crate::sync::Mutex;

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);
/// After this long with no look at an account, the first in its line is taken to have stalled, as a
/// stream does that nobody reads.
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Lines(Mutex<State>);

#[derive(Default)]
struct State {
    lines: BTreeMap<String, Line>,
    last_ticket: u64,
}

#[derive(Default)]
struct Line {
    /// By ticket. Waking one takes it out, so one that has stalled swallows only one call.
    asleep: BTreeMap<u64, Sender<()>>,
    /// How many have a [`Place`] here, asleep or not.
    places: usize,
    /// How often one of them has gone to look at the account.
    looks: u64,
}

/// One attempt's place in the line of one account.
pub(super) struct Place<'a> {
    lines: &'a Lines,
    pub(super) key: &'a str,
    ticket: u64,
    pause: Duration,
}

impl Lines {
    pub(super) fn is_waited_for(&self, key: &str) -> bool {
        self.0.lock().lines.contains_key(key)
    }

    pub(super) fn join<'a>(&'a self, key: &'a str) -> Place<'a> {
        let mut state = self.0.lock();
        state.last_ticket += 1;
        state.lines.entry(key.to_owned()).or_default().places += 1;
        Place { lines: self, key, ticket: state.last_ticket, pause: FIRST_PAUSE }
    }

    /// Has the first that waits for this account look at it again.
    pub(super) fn wake(&self, key: &str) {
        let first = self.0.lock().lines.get_mut(key).and_then(|line| line.asleep.pop_first());
        if let Some((_, sender)) = first {
            _ = sender.send(());
        }
    }
}

impl Place<'_> {
    /// Waits until it is this one's turn to look at the account.
    pub(super) async fn wait(&mut self, context: &InvokeContext) {
        loop {
            let (sender, woken) = oneshot::channel();
            let (is_first, looks) = self.with_line(|line| {
                line.asleep.insert(self.ticket, sender);
                (line.asleep.keys().next() == Some(&self.ticket), line.looks)
            });
            let timer = context.sleep(if is_first { self.pause } else { PATIENCE });
            let is_woken = within(timer, woken.into_future()).await.is_some();
            let is_due = self.with_line(|line| {
                // A call may have come just after the timer.
                let was_called = line.asleep.remove(&self.ticket).is_none();
                let is_first = line.asleep.keys().next().is_none_or(|next| *next > self.ticket);
                let is_due = was_called || is_first || line.looks == looks && !is_woken;
                line.looks += u64::from(is_due);
                is_due
            });
            if is_due {
                self.pause = (self.pause * 2).min(LONGEST_PAUSE);
                return;
            }
        }
    }

    fn with_line<T>(&self, change: impl FnOnce(&mut Line) -> T) -> T {
        let mut state = self.lines.0.lock();
        change(state.lines.get_mut(self.key).expect("a line lasts as long as any place in it"))
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let own = self.with_line(|line| line.asleep.remove(&self.ticket));
        let mut state = self.lines.0.lock();
        if let Some(line) = state.lines.get_mut(self.key) {
            line.places -= 1;
            if line.places == 0 {
                state.lines.remove(self.key);
            }
        }
        drop((state, own));
        self.lines.wake(self.key);
    }
}
