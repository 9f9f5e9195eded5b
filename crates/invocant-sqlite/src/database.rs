//! An open file: one thread that writes to it, and two that read beside that one.
//!
//! An operation is a job in one of two channels. Sending never waits, so a caller that is no longer
//! polled stands in nobody's way.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{PoisonError, RwLock};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};
use futures_channel::oneshot;
use invocant_core::store::{StoreError, StoreErrorKind};
use invocant_sql::{Change, Listeners};
use rusqlite::Connection;

use crate::error::{Error, Result};
use crate::lock_file::LockFiles;
use crate::open;
use crate::poller::Poller;
use crate::queues::{Queues, Ticket};
use crate::writer::{Durability, Job, Writer};

const THREAD_NAME: &str = "invocant-sqlite";
/// How long dropping the store waits for the file to be closed.
const LONGEST_DROP: Duration = Duration::from_secs(2);
const READERS: usize = 2;
/// Operations in each channel. More are refused.
const MAX_QUEUED: usize = 1_000_000;

type Read = Box<dyn FnOnce(&Connection) + Send>;

type Closer = oneshot::Sender<Result>;

/// Dropping it ends the threads, once they have run what was sent.
pub(crate) struct Database {
    path: PathBuf,
    timeout: Duration,
    /// None once the database is closed.
    channels: RwLock<Option<Channels>>,
    /// Takes those who wait for the file to be closed.
    closers: Sender<Closer>,
    /// Nothing is sent on it. It ends when the file is closed.
    has_ended: Receiver<()>,
    listeners: Listeners,
    lock_files: LockFiles,
    last_ticket: AtomicI64,
}

struct Channels {
    writes: Sender<Job>,
    reads: Sender<Read>,
}

/// What the writer's thread owns.
struct Threads {
    writer: Writer,
    jobs: Receiver<Job>,
    wakes: Receiver<()>,
    readers: Vec<JoinHandle<()>>,
    closers: Receiver<Closer>,
    alive: Sender<()>,
}

impl Threads {
    fn run(mut self, lease: Duration, timeout: Duration) {
        self.writer.serve(&self.jobs, &self.wakes, lease / 4);
        // The last connection moves the WAL into the file. Two that close at once might each leave
        // that to the other.
        self.readers.into_iter().for_each(|reader| drop(reader.join()));
        let result = if self.closers.is_empty() { Ok(()) } else { self.writer.checkpoint(timeout) };
        drop((self.writer, self.alive));
        self.closers.try_iter().for_each(|closer| drop(closer.send(result.clone())));
    }
}

impl Database {
    pub(crate) async fn open(
        path: PathBuf,
        lease: Duration,
        timeout: Duration,
    ) -> Result<Self, StoreError> {
        let (opened, has_opened) = oneshot::channel();
        let own_path = path.clone();
        let started = spawn(move || match Self::start(own_path, lease, timeout) {
            Ok((database, threads)) => {
                drop(opened.send(Ok(database)));
                threads.run(lease, timeout);
            }
            Err(error) => drop(opened.send(Err(error))),
        });
        started.map_err(|error| error.at(&path))?;
        has_opened.await.unwrap_or_else(stopped).map_err(|error| error.at(&path))
    }

    fn start(path: PathBuf, lease: Duration, timeout: Duration) -> Result<(Self, Threads)> {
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
        let ((wake, wakes), (alive, has_ended)) =
            (crossbeam_channel::bounded(1), crossbeam_channel::bounded(0));
        let (to_closers, closers) = crossbeam_channel::unbounded();
        let listeners = Listeners::new(move || _ = wake.try_send(()));
        let writer = Writer::new(connection, queues, Poller::new(listeners.clone()));
        let database = Self {
            path,
            timeout,
            channels: RwLock::new(Some(Channels { writes, reads })),
            closers: to_closers,
            has_ended,
            listeners,
            lock_files,
            last_ticket: AtomicI64::new(last_ticket),
        };
        Ok((database, Threads { writer, jobs, wakes, readers, closers, alive }))
    }

    /// Refuses new operations, and waits until the others have run and the file is closed.
    pub(crate) async fn close(&self) -> Result<(), StoreError> {
        let (closer, closed) = oneshot::channel();
        drop(self.closers.send(closer));
        drop(self.channels.write().unwrap_or_else(PoisonError::into_inner).take());
        // There is no answer if the file was closed already.
        closed.await.unwrap_or(Ok(())).map_err(|error| error.at(&self.path))
    }

    /// Drops this, and blocks for a while so that a process which exits next leaves a closed file.
    pub(crate) fn end(self) {
        let has_ended = self.has_ended.clone();
        drop(self);
        // A listener that owned the store drops it on the very thread that this would wait for.
        if thread::current().name() != Some(THREAD_NAME) {
            _ = has_ended.recv_timeout(LONGEST_DROP);
        }
    }

    pub(crate) fn listeners(&self) -> &Listeners {
        &self.listeners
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
        let (sender, answer) = oneshot::channel();
        let job: Read = Box::new(move |connection| {
            if !sender.is_canceled() {
                let snapshot = connection.unchecked_transaction().map_err(Error::from);
                drop(sender.send(snapshot.and_then(|snapshot| read(&snapshot))));
            }
        });
        self.send(|channels| &channels.reads, job, MAX_QUEUED)?;
        self.answer(answer).await
    }

    /// Runs `write` whole or not at all, and waits for the disk.
    pub(crate) async fn write<T: Send + 'static>(
        &self,
        mut write: impl FnMut(&Connection) -> Result<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        self.submit(Durability::Synced, move |connection, _| write(connection), |_, _| {}).await
    }

    /// A [`write`](Self::write) that listeners hear of.
    pub(crate) async fn change<T: Send + 'static>(
        &self,
        change: Change,
        mut write: impl FnMut(&Connection) -> Result<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        let note = move |_: &T, listeners: &Listeners| listeners.note(change);
        self.submit(Durability::Synced, move |connection, _| write(connection), note).await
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
        let change = Change::log(&ticket.session);
        let join =
            move |connection: &Connection, queues: &mut Queues| queues.join(connection, &ticket);
        let joined =
            self.submit(Durability::Volatile, join, move |_, listeners| listeners.note(change));
        let Some(turn) = joined.await? else { return Ok(()) };
        on_wait();
        self.answer(turn).await
    }

    /// Takes a ticket out of its queue, whether or not the future is polled. It is never refused.
    pub(crate) fn leave(&self, ticket: Ticket) -> impl Future + use<> {
        let ((sender, has_left), own) = (oneshot::channel::<()>(), ticket.clone());
        let listeners = self.listeners.clone();
        let job = Job::new(
            // The mark of a dropped call must outlast a power cut, or the call would be recovered.
            if ticket.is_call_dropped { Durability::Synced } else { Durability::Volatile },
            Instant::now() + self.timeout,
            move |connection, queues| queues.leave(connection, &own),
            move |result, queues| {
                listeners.note(Change::log(&ticket.session));
                if result.is_err() {
                    queues.leave_later(ticket);
                }
                drop(sender);
            },
        );
        drop(self.send(|channels| &channels.writes, job, usize::MAX));
        has_left
    }

    /// `tell` runs on the writer's thread once `change` is committed, even if this future is dropped.
    pub(crate) async fn submit<T: Send + 'static>(
        &self,
        durability: Durability,
        change: impl FnMut(&Connection, &mut Queues) -> Result<T> + Send + 'static,
        tell: impl FnOnce(&T, &Listeners) + Send + 'static,
    ) -> Result<T, StoreError> {
        let ((sender, answer), listeners) = (oneshot::channel(), self.listeners.clone());
        let finish = move |result: Result<T>, _: &mut Queues| {
            drop(sender.send(result.inspect(|value| tell(value, &listeners))));
        };
        let job = Job::new(durability, Instant::now() + self.timeout, change, finish);
        self.send(|channels| &channels.writes, job, MAX_QUEUED)?;
        self.answer(answer).await
    }

    fn send<T>(
        &self,
        channel: impl FnOnce(&Channels) -> &Sender<T>,
        job: T,
        limit: usize,
    ) -> Result<(), StoreError> {
        let channels = self.channels.read().unwrap_or_else(PoisonError::into_inner);
        let cause = match channels.as_ref().map(channel) {
            None => "the store was closed: open it again".to_owned(),
            Some(channel) if channel.len() >= limit => {
                format!("{limit} operations are waiting: start fewer calls at once")
            }
            Some(channel) => {
                drop(channel.send(job));
                return Ok(());
            }
        };
        Err(Error::new(StoreErrorKind::Unavailable, cause).at(&self.path))
    }

    async fn answer<T>(&self, answer: oneshot::Receiver<Result<T>>) -> Result<T, StoreError> {
        answer.await.unwrap_or_else(stopped).map_err(|error| error.at(&self.path))
    }
}

fn spawn(work: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    thread::Builder::new().name(THREAD_NAME.into()).spawn(work).map_err(|error| {
        let cause = format!("the store's thread could not start: {error}");
        Error::new(StoreErrorKind::Unavailable, cause)
    })
}

fn stopped<T>(_: oneshot::Canceled) -> Result<T> {
    let cause = "the store's thread has stopped: open the store again";
    Err(Error::new(StoreErrorKind::Unavailable, cause))
}
