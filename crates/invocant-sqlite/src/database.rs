//! An open file: one thread that writes to it, and two that read beside that one.
//!
//! An operation is a job in one of two channels. Sending never waits, so a caller that is no longer
//! polled stands in nobody's way.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicI64, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};
use futures_channel::oneshot;
use invocant_core::store::{StoreError, StoreErrorKind};
use rusqlite::Connection;

use crate::error::{Error, Result};
use crate::lock_file::LockFiles;
use crate::open;
use crate::queues::{Queues, Ticket};
use crate::writer::{Durability, Job, Writer};

const READERS: usize = 2;
/// Operations in each channel. More are refused.
const MAX_QUEUED: usize = 1_000_000;

type Read = Box<dyn FnOnce(&Connection) + Send>;

/// Dropping it ends the threads, once they have run what was sent.
pub(crate) struct Database {
    path: PathBuf,
    timeout: Duration,
    writes: Sender<Job>,
    reads: Sender<Read>,
    lock_files: LockFiles,
    last_ticket: AtomicI64,
}

type ReaderThreads = Vec<JoinHandle<()>>;

impl Database {
    pub(crate) async fn open(
        path: PathBuf,
        lease: Duration,
        timeout: Duration,
    ) -> Result<Self, StoreError> {
        let (opened, has_opened) = oneshot::channel();
        let own_path = path.clone();
        let started = spawn(move || match Self::start(own_path, lease, timeout) {
            Ok((database, mut writer, jobs, readers)) => {
                drop(opened.send(Ok(database)));
                writer.serve(&jobs, lease / 4);
                // The last connection moves the WAL into the file. Two that close at once might
                // each leave that to the other.
                readers.into_iter().for_each(|reader| drop(reader.join()));
            }
            Err(error) => drop(opened.send(Err(error))),
        });
        started.map_err(|error| error.at(&path))?;
        has_opened.await.unwrap_or_else(stopped).map_err(|error| error.at(&path))
    }

    fn start(
        path: PathBuf,
        lease: Duration,
        timeout: Duration,
    ) -> Result<(Self, Writer, Receiver<Job>, ReaderThreads)> {
        let connection = open::writer(&path, timeout)?;
        let lock_files = LockFiles::beside(&path).map_err(Error::lock_file)?;
        connection.busy_timeout(timeout)?;
        let queues = Queues::open(&connection, lock_files.clone(), lease)?;
        connection.busy_timeout(Duration::ZERO)?;
        // Ticket numbers start at a random value, so that two stores on one file do not give out
        // the same number.
        let last_ticket = connection.query_row("SELECT random()", [], |row| row.get(0))?;
        let (writes, jobs) = crossbeam_channel::unbounded();
        let (reads, read_jobs) = crossbeam_channel::unbounded::<Read>();
        let readers = (0..READERS).map(|_| {
            let (connection, jobs) =
                (open::reader(lock_files.database(), timeout)?, read_jobs.clone());
            spawn(move || jobs.iter().for_each(|job| job(&connection)))
        });
        let readers = readers.collect::<Result<_>>()?;
        let last_ticket = AtomicI64::new(last_ticket);
        let database = Self { path, timeout, writes, reads, lock_files, last_ticket };
        Ok((database, Writer::new(connection, queues), jobs, readers))
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn lock_files(&self) -> &LockFiles {
        &self.lock_files
    }

    /// Runs `read` on one snapshot of the database.
    pub(crate) async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Connection) -> Result<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        self.check_room(&self.reads)?;
        let (sender, answer) = oneshot::channel();
        drop(self.reads.send(Box::new(move |connection| {
            if !sender.is_canceled() {
                let snapshot = connection.unchecked_transaction().map_err(Error::from);
                drop(sender.send(snapshot.and_then(|snapshot| read(&snapshot))));
            }
        })));
        self.answer(answer).await
    }

    /// Runs `change` whole or not at all, and waits for the disk.
    pub(crate) async fn write<T: Send + 'static>(
        &self,
        mut change: impl FnMut(&Connection) -> Result<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        self.submit(Durability::Synced, move |connection, _| change(connection)).await
    }

    pub(crate) fn new_ticket(&self, session: &str) -> Ticket {
        let number = self.last_ticket.fetch_add(1, Ordering::Relaxed);
        Ticket { session: session.into(), number, is_call_dropped: false }
    }

    /// Waits until `ticket` is the first in its session's queue, and says if it has to wait. From
    /// the first poll on, the ticket is in the queue until [`leave`](Self::leave) is called.
    pub(crate) async fn wait_for_turn(
        &self,
        ticket: Ticket,
        on_wait: impl FnOnce(),
    ) -> Result<(), StoreError> {
        let join =
            move |connection: &Connection, queues: &mut Queues| queues.join(connection, &ticket);
        let Some(turn) = self.submit(Durability::Volatile, join).await? else { return Ok(()) };
        on_wait();
        self.answer(turn).await
    }

    /// Takes a ticket out of its queue, whether or not the future is polled. It is never refused.
    pub(crate) fn leave(&self, ticket: Ticket) -> impl Future + use<> {
        let ((sender, has_left), own) = (oneshot::channel::<()>(), ticket.clone());
        drop(self.writes.send(Job::new(
            // The mark of a dropped call must outlast a power cut, or the call would be recovered.
            if ticket.is_call_dropped { Durability::Synced } else { Durability::Volatile },
            Instant::now() + self.timeout,
            move |connection, queues| queues.leave(connection, &own),
            move |result, queues| {
                if result.is_err() {
                    queues.leave_later(ticket);
                }
                drop(sender);
            },
        )));
        has_left
    }

    async fn submit<T: Send + 'static>(
        &self,
        durability: Durability,
        change: impl FnMut(&Connection, &mut Queues) -> Result<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        self.check_room(&self.writes)?;
        let (sender, answer) = oneshot::channel();
        let finish = move |result, _: &mut Queues| drop(sender.send(result));
        drop(self.writes.send(Job::new(durability, Instant::now() + self.timeout, change, finish)));
        self.answer(answer).await
    }

    fn check_room<T>(&self, channel: &Sender<T>) -> Result<(), StoreError> {
        if channel.len() < MAX_QUEUED {
            return Ok(());
        }
        let cause = format!("{MAX_QUEUED} operations are waiting: start fewer calls at once");
        Err(Error::new(StoreErrorKind::Unavailable, cause).at(&self.path))
    }

    async fn answer<T>(&self, answer: oneshot::Receiver<Result<T>>) -> Result<T, StoreError> {
        answer.await.unwrap_or_else(stopped).map_err(|error| error.at(&self.path))
    }
}

fn spawn(work: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    thread::Builder::new().name("invocant-sqlite".into()).spawn(work).map_err(|error| {
        let cause = format!("the store's thread could not start: {error}");
        Error::new(StoreErrorKind::Unavailable, cause)
    })
}

fn stopped<T>(_: oneshot::Canceled) -> Result<T> {
    let cause = "the store's thread has stopped: open the store again";
    Err(Error::new(StoreErrorKind::Unavailable, cause))
}
