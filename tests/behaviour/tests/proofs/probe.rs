//! Watches one call from inside, and interrupts it at a chosen point.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::task::Poll;
use std::time::Duration;

use invocant::testing::Simulation;
use invocant::{CancellationToken, InvokeContext, InvokeControl, InvokeStatus, Message};
use invocant_tests::{Log, session};

pub const TIMEOUT: Duration = Duration::from_millis(200);

/// Each begins by steering, so that there is always a message that could be lost.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Interrupt {
    Steer,
    Cancel,
    CancelParent,
    TimeOut,
    Drop,
}

pub const INTERRUPTS: [Interrupt; 5] = [
    Interrupt::Steer,
    Interrupt::Cancel,
    Interrupt::CancelParent,
    Interrupt::TimeOut,
    Interrupt::Drop,
];

pub struct Probe {
    pub session: String,
    pub interrupt: Interrupt,
    pub at: usize,
    pub simulation: Weak<Simulation>,
    pub parent: CancellationToken,
    pub control: OnceLock<InvokeControl>,
    pub seen: Seen,
}

#[derive(Default)]
pub struct Seen {
    points: AtomicUsize,
    /// Whether the interrupt came while the call was running.
    pub struck: AtomicBool,
    pub accepted: Log<String>,
    /// The ids of the call's own tool calls.
    pub started: Log<String>,
    pub finished: Log<String>,
    pub last_request: Mutex<Vec<Message>>,
    /// A panic inside a call would be contained, so faults are collected.
    pub faults: Log<String>,
}

impl Probe {
    pub fn has_fired(&self) -> bool {
        self.seen.points.load(Relaxed) > self.at
    }

    /// A point in the middle of a poll, where another thread could act.
    pub fn inside(&self, place: &str) {
        self.expect(place, &self.session);
        self.point();
    }

    /// Polls `future` with a point before each poll. Gives `None` if it was dropped at one.
    pub async fn drive<F: Future>(&self, future: F) -> Option<F::Output> {
        let mut future = pin!(future);
        poll_fn(|cx| {
            self.point();
            if self.interrupt == Interrupt::Drop && self.has_fired() {
                return Poll::Ready(None);
            }
            let poll = future.as_mut().poll(cx).map(Some);
            self.expect("the thread after a poll", "none");
            poll
        })
        .await
    }

    /// Checks the context when it is dropped.
    pub fn guard(self: &Arc<Self>) -> impl Send + Sync + use<> {
        let probe = self.clone();
        invocant_tests::OnDrop(move || probe.inside("a destructor"))
    }

    /// Whether this code runs in the call itself, and not in a child.
    pub fn is_root(&self) -> bool {
        InvokeContext::current().call_id() == self.control.get().map(InvokeControl::call_id)
    }

    pub fn expect(&self, place: &str, expected: &str) {
        if session() != expected {
            self.seen.faults.push(format!("{place} saw {}, not {expected}", session()));
        }
    }

    fn point(&self) {
        if self.seen.points.fetch_add(1, Relaxed) != self.at {
            return;
        }
        let control = self.control.get().unwrap();
        self.seen.struck.store(control.status() == InvokeStatus::Running, Relaxed);
        if control.steer("Steer.").is_ok() {
            self.seen.accepted.push("Steer.");
        }
        match self.interrupt {
            Interrupt::Steer | Interrupt::Drop => {}
            Interrupt::Cancel => control.cancel(),
            Interrupt::CancelParent => self.parent.cancel(),
            Interrupt::TimeOut => self.simulation.upgrade().unwrap().advance(TIMEOUT),
        }
    }
}
