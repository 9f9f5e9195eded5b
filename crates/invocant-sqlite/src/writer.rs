//! The thread that writes. It runs all the jobs that are waiting in one transaction, in the order
//! in which they were sent, so that one sync of the disk serves them all.

use std::collections::VecDeque;
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, select};
use invocant_core::store::StoreErrorKind;
use invocant_sql::Change;
use rusqlite::Connection;

use crate::error::{Error, Result};
use crate::poller::Poller;
use crate::queues::Queues;
use crate::tables::old_files;
use crate::tables::pulses::set_watched;

/// A transaction takes no further job after this long, so that other processes get to write.
const LONGEST_BATCH: Duration = Duration::from_millis(50);
/// How often the tickets of this store's waiters are looked at.
const POLL_PERIOD: Duration = Duration::from_millis(10);
/// SQLite's own wait for a lock sleeps ever longer, and so would lose to a busy process.
const LOCK_PAUSE: Duration = Duration::from_millis(1);
/// How long the move of old files rests after a slice has failed.
const MOVE_PAUSE: Duration = Duration::from_secs(1);

/// Whether a write must be on the disk before it is confirmed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Durability {
    /// Not synced. This is enough for tickets, because a power cut also ends the calls that own
    /// them.
    Volatile,
    Synced,
}

/// A change, and who waits for it.
pub(crate) struct Job {
    durability: Durability,
    /// When the job fails if another process still has the file locked.
    deadline: Instant,
    work: Box<dyn Work>,
}

impl Job {
    /// `change` happens whole or not at all. It runs a second time if another job spoils its
    /// transaction. `finish` gets its result after the commit.
    pub(crate) fn new<T: Send + 'static>(
        durability: Durability,
        deadline: Instant,
        change: impl FnMut(&Connection, &mut Queues) -> Result<T> + Send + 'static,
        finish: impl FnOnce(Result<T>, &mut Queues) + Send + 'static,
    ) -> Self {
        Self { durability, deadline, work: Box::new(Closures { change, result: None, finish }) }
    }
}

/// Hides the type of a job's result.
trait Work: Send {
    /// Makes the change and keeps its result.
    fn run(&mut self, connection: &Connection, queues: &mut Queues) -> Result;

    /// Hands over the result that was kept, unless the transaction failed.
    fn finish(self: Box<Self>, transaction: Result, queues: &mut Queues);
}

struct Closures<T, C, F> {
    change: C,
    result: Option<Result<T>>,
    finish: F,
}

impl<T: Send, C, F> Work for Closures<T, C, F>
where
    C: FnMut(&Connection, &mut Queues) -> Result<T> + Send,
    F: FnOnce(Result<T>, &mut Queues) + Send,
{
    fn run(&mut self, connection: &Connection, queues: &mut Queues) -> Result {
        let result = self.result.insert((self.change)(connection, queues));
        result.as_ref().map(drop).map_err(Error::clone)
    }

    fn finish(self: Box<Self>, transaction: Result, queues: &mut Queues) {
        let result = match (self.result, transaction) {
            (Some(Err(error)), _) | (_, Err(error)) => Err(error),
            (Some(Ok(value)), Ok(())) => Ok(value),
            (None, Ok(())) => unreachable!("a job is in a transaction only once it has run"),
        };
        (self.finish)(result, queues);
    }
}

pub(crate) struct Writer {
    connection: Connection,
    queues: Queues,
    poller: Poller,
    /// Whether the file may not yet say which sessions this store watches.
    has_unwritten_watchers: bool,
    /// When the next slice of old files is to move, while any may be left.
    next_move: Option<Instant>,
    /// Jobs that have been received and have not yet run.
    backlog: VecDeque<Job>,
    durability: Durability,
}

impl Writer {
    /// The connection's `synchronous` must be `FULL`.
    pub(crate) fn new(connection: Connection, queues: Queues, poller: Poller) -> Self {
        let (backlog, durability) = (VecDeque::new(), Durability::Synced);
        let next_move = old_files::are_left(&connection).unwrap_or(true).then(Instant::now);
        Self {
            connection,
            queues,
            poller,
            next_move,
            has_unwritten_watchers: false,
            backlog,
            durability,
        }
    }

    /// Runs until no job can come any more. `wakes` says that the listeners need something.
    pub(crate) fn serve(
        &mut self,
        jobs: &Receiver<Job>,
        wakes: &Receiver<()>,
        heartbeat_period: Duration,
    ) {
        let (mut heartbeat, mut poll) = (Instant::now() + heartbeat_period, Instant::now());
        loop {
            if self.backlog.is_empty() {
                let is_polling = self.queues.has_waiters() || self.needs_tending();
                let deadlines =
                    [is_polling.then_some(poll), self.poller.deadline(), self.next_move];
                let deadline = deadlines.into_iter().flatten().fold(heartbeat, Instant::min);
                select! {
                    recv(jobs) -> job => match job {
                        Ok(job) => self.backlog.push_back(job),
                        Err(_) => return,
                    },
                    recv(wakes) -> _ => {}
                    default(deadline.saturating_duration_since(Instant::now())) => {}
                }
            }
            self.backlog.extend(jobs.try_iter().take(jobs.len()));
            let now = Instant::now();
            let is_heartbeat_due =
                now >= heartbeat && self.queues.has_tickets(&self.connection).unwrap_or(false);
            self.has_unwritten_watchers |= self.poller.listeners.take_are_watchers_changed();
            let has_work = !self.backlog.is_empty() || is_heartbeat_due || self.needs_tending();
            if !has_work && now >= heartbeat || has_work && self.write_batch() {
                heartbeat = now + heartbeat_period;
            }
            if self.next_move.is_some_and(|due| now >= due) {
                self.move_old_files();
            }
            self.queues.hand_over(&self.connection);
            self.poller.poll(&self.connection, &self.queues);
            if now >= poll {
                let started = Instant::now();
                self.queues.poll(&self.connection);
                // However many sessions are waited for, polling takes a small part of the time.
                poll = Instant::now() + POLL_PERIOD.max(started.elapsed() * 10);
            }
        }
    }

    /// Moves the write-ahead log into the file and empties it, though other processes have it open.
    pub(crate) fn checkpoint(&self, timeout: Duration) -> Result {
        let deadline = Instant::now() + timeout;
        // SQLite's own wait would keep other processes from writing meanwhile.
        while self.connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0))? {
            if Instant::now() >= deadline {
                let cause = "the store is closed, but its last writes are still in the -wal file: \
                             end the other process's transaction";
                return Err(Error::new(StoreErrorKind::Unavailable, cause));
            }
            thread::sleep(LOCK_PAUSE);
        }
        Ok(())
    }

    /// It rests three times as long as it has worked, so that other processes get to write.
    fn move_old_files(&mut self) {
        let started = Instant::now();
        let moved = self.begin(Durability::Volatile).and_then(|()| {
            let outcome = old_files::move_slice(&self.connection);
            self.end(outcome)
        });
        let rest = if moved.is_ok() { started.elapsed() * 3 } else { MOVE_PAUSE };
        let are_left = old_files::are_left(&self.connection).unwrap_or(true);
        self.next_move = are_left.then(|| Instant::now() + rest);
    }

    /// Whether a transaction is needed even if there is no job.
    fn needs_tending(&self) -> bool {
        self.queues.needs_tending() || self.has_unwritten_watchers
    }

    /// Runs first in every transaction.
    fn tend(&mut self) -> Result {
        self.queues.tend(&self.connection)?;
        if self.has_unwritten_watchers {
            let listeners = &self.poller.listeners;
            // The round that this makes due comes after the transaction, on this same thread.
            for session in set_watched(&self.connection, self.queues.slot(), &listeners.watched())?
            {
                listeners.note(Change::inbox(&session));
            }
        }
        Ok(())
    }

    /// Runs jobs from the backlog in one transaction. It is false if the file was locked.
    fn write_batch(&mut self) -> bool {
        let durability = self.backlog.iter().map(|job| job.durability).max();
        if let Err(error) = self.begin(durability.unwrap_or(Durability::Volatile)) {
            let now = Instant::now();
            let is_over = |job: &mut Job| !error.is_busy() || job.deadline <= now;
            while let Some(job) = self.backlog.pop_front_if(is_over) {
                job.work.finish(Err(error.clone()), &mut self.queues);
            }
            if error.is_busy() {
                thread::sleep(LOCK_PAUSE);
            }
            return !error.is_busy();
        }
        let (started, mut batch, mut outcome) = (Instant::now(), Vec::new(), Ok(()));
        while let Some(mut job) = self.backlog.pop_front() {
            outcome = self.run(&mut job);
            batch.push(job);
            if outcome.is_err() || started.elapsed() >= LONGEST_BATCH {
                break;
            }
        }
        let outcome = self.end(outcome);
        // One job can spoil the transaction for all, such as by being too large for the disk.
        let goes_alone = outcome.is_err() && batch.len() > 1;
        for mut job in batch {
            let outcome = if goes_alone { self.write_alone(&mut job) } else { outcome.clone() };
            job.work.finish(outcome, &mut self.queues);
        }
        true
    }

    fn write_alone(&mut self, job: &mut Job) -> Result {
        while let Err(error) = self.begin(job.durability) {
            if !error.is_busy() || Instant::now() >= job.deadline {
                return Err(error);
            }
            thread::sleep(LOCK_PAUSE);
        }
        let outcome = self.run(job);
        self.end(outcome)
    }

    fn begin(&mut self, durability: Durability) -> Result {
        if self.durability != durability {
            let level = if durability == Durability::Synced { "FULL" } else { "NORMAL" };
            self.connection.pragma_update(None, "synchronous", level)?;
            self.durability = durability;
        }
        self.execute("BEGIN IMMEDIATE")?;
        self.tend().or_else(|error| self.end(Err(error)))
    }

    /// A job that is refused has changed nothing, and the transaction goes on. It is an error only
    /// if a job fails halfway, so that the transaction has to be undone.
    fn run(&mut self, job: &mut Job) -> Result {
        let changes = self.connection.total_changes();
        job.work.run(&self.connection, &mut self.queues).or_else(|error| {
            let is_clean =
                self.connection.total_changes() == changes && !self.connection.is_autocommit();
            if is_clean { Ok(()) } else { Err(error) }
        })
    }

    fn end(&mut self, outcome: Result) -> Result {
        let outcome = outcome.and_then(|()| self.execute("COMMIT"));
        match outcome {
            Ok(()) => {
                self.queues.committed();
                self.has_unwritten_watchers = false;
            }
            // This fails only if SQLite has already rolled the transaction back.
            Err(_) => drop(self.execute("ROLLBACK")),
        }
        outcome
    }

    fn execute(&self, sql: &str) -> Result {
        self.connection.prepare_cached(sql)?.execute([]).map(drop).map_err(Error::from)
    }
}
