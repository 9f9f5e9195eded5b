//! The queue for each session, which all processes share.
//!
//! A call that wants a session adds a ticket to the `tickets` table, and holds the session once its
//! ticket is the first. It may append for as long as its ticket is there and is not revoked. A
//! ticket goes when its call leaves, when the session is deleted, or when it is in the way and its
//! store is gone.
//!
//! A store is gone if its lock file is free, or if it has not raised its count of heartbeats for as
//! long as its lease. The store that waits times that on its own monotonic clock, so setting the
//! system's clock takes no session from anybody.

use std::collections::{BTreeMap, VecDeque};
use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_channel::oneshot;
use invocant_core::store::StoreErrorKind;
use rusqlite::{Connection, OptionalExtension, params};

use crate::error::{Error, Result};
use crate::lock_file::{LockFiles, Slot};
use crate::tables::inbox::delete_pieces;

/// One call's place in a session's queue.
#[derive(Clone)]
pub(crate) struct Ticket {
    pub(crate) session: Arc<str>,
    pub(crate) number: i64,
    /// Whether the call leaves because its caller dropped it.
    pub(crate) is_call_dropped: bool,
}

impl Ticket {
    fn exists(&self, connection: &Connection) -> Result<bool> {
        let find = "SELECT 1 FROM tickets WHERE session = ? AND number = ?";
        Ok(connection.prepare_cached(find)?.exists(params![&*self.session, self.number])?)
    }

    pub(crate) fn may_append(&self, connection: &Connection) -> Result<bool> {
        let find = "SELECT 1 FROM tickets WHERE session = ? AND number = ? AND NOT is_revoked";
        Ok(connection.prepare_cached(find)?.exists(params![&*self.session, self.number])?)
    }

    fn remove(&self, connection: &Connection, slot: i64) -> Result {
        if self.is_call_dropped && self.may_append(connection)? {
            let mark = "UPDATE sessions SET was_dropped = true WHERE id = ?";
            connection.prepare_cached(mark)?.execute([&*self.session])?;
        }
        let first = "SELECT number FROM tickets WHERE session = ? ORDER BY place LIMIT 1";
        let first = connection.prepare_cached(first)?.query_row([&*self.session], |row| row.get(0));
        if first.optional()? == Some(self.number) {
            delete_pieces(connection, &self.session)?;
        }
        let remove = "DELETE FROM tickets WHERE session = ?1 AND place = (
            SELECT place FROM tickets WHERE session = ?1 AND number = ?2 LIMIT 1)";
        if connection.prepare_cached(remove)?.execute(params![&*self.session, self.number])? == 0 {
            let forget = "DELETE FROM deleted_tickets WHERE slot = ? AND number = ?";
            connection.prepare_cached(forget)?.execute([slot, self.number])?;
        }
        Ok(())
    }
}

/// Answers when a ticket has become the first, or can no longer become it.
pub(crate) type Turn = oneshot::Receiver<Result>;

/// One store's part in the queues. It lives on the writer's thread.
pub(crate) struct Queues {
    lock_files: LockFiles,
    slot: Slot,
    lease: Duration,
    /// This store's tickets that are not yet first, in their order.
    waiting: BTreeMap<Arc<str>, VecDeque<(Ticket, oneshot::Sender<Result>)>>,
    /// Sessions that this store has left since it last served their waiters.
    left: Vec<Arc<str>>,
    /// Tickets that could not be removed when their calls left.
    stale: Vec<Ticket>,
    /// Sessions whose first ticket seemed to be that of a store that is gone.
    blocked: Vec<Arc<str>>,
    /// For each other slot, the last count of heartbeats, and when it was first seen.
    heartbeats: BTreeMap<i64, (i64, Instant)>,
}

struct First {
    number: i64,
    slot: i64,
    is_gone: bool,
}

impl Queues {
    /// Takes a slot, and removes the rows of the store that had it before.
    pub(crate) fn open(
        connection: &Connection,
        lock_files: LockFiles,
        lease: Duration,
    ) -> Result<Self> {
        let slot = lock_files.take_slot().map_err(Error::lock_file)?;
        let queues = Self {
            lock_files,
            slot,
            lease,
            waiting: BTreeMap::new(),
            left: Vec::new(),
            stale: Vec::new(),
            blocked: Vec::new(),
            heartbeats: BTreeMap::new(),
        };
        for table in ["tickets", "deleted_tickets", "watchers"] {
            // Looking first spares most openings the wait for the file's lock.
            let (rows, slot) = (format!("FROM {table} WHERE slot = ?"), [queues.slot()]);
            if connection.prepare(&format!("SELECT 1 {rows}"))?.exists(slot)? {
                connection.execute(&format!("DELETE {rows}"), slot)?;
            }
        }
        Ok(queues)
    }

    pub(crate) fn slot(&self) -> i64 {
        self.slot.number
    }

    pub(crate) fn lock_files(&self) -> &LockFiles {
        &self.lock_files
    }

    pub(crate) fn has_tickets(&self, connection: &Connection) -> Result<bool> {
        let find = "SELECT 1 FROM tickets WHERE slot = ?";
        Ok(connection.prepare_cached(find)?.exists([self.slot.number])?)
    }

    pub(crate) fn has_waiters(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// Whether [`tend`](Self::tend) has tickets to remove.
    pub(crate) fn needs_tending(&self) -> bool {
        !self.stale.is_empty() || !self.blocked.is_empty()
    }

    /// Joins a session's queue. There is no turn to wait for if the session was free.
    pub(crate) fn join(
        &mut self,
        connection: &Connection,
        ticket: &Ticket,
    ) -> Result<Option<Turn>> {
        let is_taken = self.clear_the_way(connection, &ticket.session)?;
        let mut join = connection.prepare_cached(
            "INSERT INTO tickets (session, place, slot, number, is_alerted)
             VALUES (?1, (SELECT coalesce(max(place) + 1, 0) FROM tickets WHERE session = ?1), ?2, ?3,
                 EXISTS (SELECT 1 FROM sessions JOIN items ON session = number WHERE id = ?1))",
        )?;
        join.execute(params![&*ticket.session, self.slot.number, ticket.number])?;
        Ok(is_taken.then(|| {
            let (sender, turn) = oneshot::channel();
            let waiters = self.waiting.entry(ticket.session.clone()).or_default();
            waiters.push_back((ticket.clone(), sender));
            turn
        }))
    }

    pub(crate) fn leave(&mut self, connection: &Connection, ticket: &Ticket) -> Result {
        if self.waiting.contains_key(&ticket.session) {
            self.left.push(ticket.session.clone());
        }
        ticket.remove(connection, self.slot())
    }

    /// Keeps a ticket whose removal failed. This store is alive, so nobody else would remove it.
    pub(crate) fn leave_later(&mut self, ticket: Ticket) {
        self.stale.push(ticket);
    }

    /// Runs first in every transaction: gives a heartbeat, and removes the tickets that must go.
    pub(crate) fn tend(&mut self, connection: &Connection) -> Result {
        let mut beat = connection.prepare_cached(
            "INSERT INTO slots (slot, heartbeats, lease_ms) VALUES (?1, 0, ?2)
             ON CONFLICT DO UPDATE SET heartbeats = heartbeats + 1, lease_ms = ?2",
        )?;
        beat.execute([self.slot.number, self.lease.as_millis() as i64])?;
        self.stale.iter().try_for_each(|ticket| ticket.remove(connection, self.slot()))?;
        for session in mem::take(&mut self.blocked) {
            self.clear_the_way(connection, &session)?;
            self.left.push(session);
        }
        Ok(())
    }

    /// Says that a transaction that began with [`tend`](Self::tend) was committed.
    pub(crate) fn committed(&mut self) {
        self.stale.clear();
    }

    /// Serves the waiters for the sessions that this store has just left.
    pub(crate) fn hand_over(&mut self, connection: &Connection) {
        for session in mem::take(&mut self.left) {
            self.serve(connection, session);
        }
    }

    /// Serves the waiters for every session, which another store may have left or deleted.
    pub(crate) fn poll(&mut self, connection: &Connection) {
        self.blocked.clear();
        self.left = self.waiting.keys().cloned().collect();
        self.hand_over(connection);
    }

    /// Answers the waiters at the front whose wait is over. It only reads, outside a transaction,
    /// so that waiters do not stand in a holder's way, and act only on what is committed.
    fn serve(&mut self, connection: &Connection, session: Arc<str>) {
        let Some(mut waiters) = self.waiting.remove(&session) else { return };
        while let Some((ticket, sender)) = waiters.pop_front() {
            if sender.is_canceled() {
                continue;
            }
            match self.is_first(connection, &ticket) {
                Ok(false) => {
                    waiters.push_front((ticket, sender));
                    self.waiting.insert(session, waiters);
                    return;
                }
                outcome => drop(sender.send(outcome.map(drop))),
            }
        }
    }

    fn is_first(&mut self, connection: &Connection, ticket: &Ticket) -> Result<bool> {
        match self.first(connection, &ticket.session)? {
            Some(first) if first.number == ticket.number => return Ok(true),
            Some(first) if first.is_gone => self.blocked.push(ticket.session.clone()),
            _ => {}
        }
        if ticket.exists(connection)? {
            return Ok(false);
        }
        let cause = "the session was deleted while this call waited for it, or this process was \
                     stopped for longer than its lease";
        Err(Error::new(StoreErrorKind::Conflict, cause))
    }

    /// Removes the tickets at the front whose stores are gone, and says whether any other is left.
    fn clear_the_way(&mut self, connection: &Connection, session: &str) -> Result<bool> {
        loop {
            match self.first(connection, session)? {
                Some(First { is_gone: true, slot, .. }) => {
                    let remove = "DELETE FROM tickets WHERE session = ? AND slot = ?";
                    connection.execute(remove, params![session, slot])?;
                }
                first => return Ok(first.is_some()),
            }
        }
    }

    fn first(&mut self, connection: &Connection, session: &str) -> Result<Option<First>> {
        let mut first = connection.prepare_cached(
            "SELECT number, slot, coalesce(heartbeats, 0), coalesce(lease_ms, 0)
             FROM tickets LEFT JOIN slots USING (slot) WHERE session = ? ORDER BY place LIMIT 1",
        )?;
        let first = first.query_row([session], |row| row.try_into()).optional()?;
        Ok(first.map(|(number, slot, heartbeats, lease_ms): (_, _, _, u32)| {
            let is_gone = slot != self.slot.number
                && (self.lock_files.is_vacant(slot)
                    || self.silence(slot, heartbeats) > Duration::from_millis(lease_ms.into()));
            First { number, slot, is_gone }
        }))
    }

    /// How long this store has seen a slot's count stay at `heartbeats`.
    fn silence(&mut self, slot: i64, heartbeats: i64) -> Duration {
        let now = Instant::now();
        let seen = self.heartbeats.entry(slot).or_insert((heartbeats, now));
        if seen.0 != heartbeats {
            *seen = (heartbeats, now);
        }
        now - seen.1
    }
}
