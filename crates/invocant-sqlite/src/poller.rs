//! Serving a store's listeners, on the writer's thread and between its transactions.
//!
//! This store's own writes say what they have changed. Another's only move the connection's
//! `data_version`, which costs next to nothing to ask for.

use std::time::{Duration, Instant};

use invocant_sql::{Change, Listeners, Round};
use rusqlite::Connection;

use crate::error::Result;
use crate::queues::Queues;
use crate::tables::pulses::Pulses;

/// How often the store asks whether another has written.
const PERIOD: Duration = Duration::from_millis(20);
/// How often all pulses are read even so, since a process that dies writes nothing.
const QUIET_PERIOD: Duration = Duration::from_millis(250);

pub(crate) struct Poller {
    pub(crate) listeners: Listeners,
    /// The `data_version` when all listeners were last served, and when that was.
    served: (i64, Instant),
    next_poll: Instant,
    /// No round begins before this, so that any number of listeners leave most time to writes.
    rests_until: Instant,
    /// Whether a round may be due, and has had to wait.
    is_behind: bool,
}

impl Poller {
    pub(crate) fn new(listeners: Listeners) -> Self {
        let now = Instant::now();
        Self { listeners, served: (0, now), next_poll: now, rests_until: now, is_behind: false }
    }

    /// When [`poll`](Self::poll) has to run again, unless the store is woken.
    pub(crate) fn deadline(&self) -> Option<Instant> {
        let deadline = if self.is_behind { self.rests_until } else { self.next_poll };
        (!self.listeners.is_empty()).then_some(deadline)
    }

    /// A failure is ignored, because a later round reads everything again.
    pub(crate) fn poll(&mut self, connection: &Connection, queues: &Queues) {
        let now = Instant::now();
        self.is_behind = now < self.rests_until;
        if self.is_behind || self.listeners.is_empty() {
            return;
        }
        if now >= self.next_poll {
            self.next_poll = now + PERIOD;
            let version = data_version(connection).unwrap_or(self.served.0);
            if version != self.served.0 || now >= self.served.1 + QUIET_PERIOD {
                self.served = (version, now);
                self.listeners.note(Change::Any);
            }
        }
        if let Some(mut round) = self.listeners.begin_round() {
            if read(connection, queues, &mut round).is_ok() {
                self.listeners.end_round(&round);
            }
            self.rests_until = Instant::now() + (now.elapsed() * 4).min(QUIET_PERIOD);
        }
    }
}

fn data_version(connection: &Connection) -> Result<i64> {
    Ok(connection.prepare_cached("PRAGMA data_version")?.query_row([], |row| row.get(0))?)
}

fn read(connection: &Connection, queues: &Queues, round: &mut Round) -> Result {
    let snapshot = connection.unchecked_transaction()?;
    Pulses::new(&snapshot, queues.lock_files()).fill(round, queues.slot())
}
