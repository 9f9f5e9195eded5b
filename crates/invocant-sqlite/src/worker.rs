//! The thread that owns the connection. It runs jobs in the order in which they were sent.

use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::{Duration, Instant};

use async_lock::Semaphore;
use futures_channel::oneshot;
use invocant_core::store::{StoreError, StoreErrorKind};
use rusqlite::{Connection, Transaction};

use crate::SqliteStoreBuilder;
use crate::error::{Error, Result};
use crate::hold::Leases;

/// Further operations wait in their callers' futures.
const MAX_QUEUED: usize = 1024;

type Job = Box<dyn FnOnce(&mut Database) + Send>;

#[derive(Clone)]
pub(crate) struct Worker {
    jobs: Sender<Job>,
    places: Arc<Semaphore>,
    settings: Arc<SqliteStoreBuilder>,
}

pub(crate) struct Database {
    pub(crate) connection: Connection,
    pub(crate) leases: Leases,
}

impl Worker {
    pub(crate) async fn start(
        settings: SqliteStoreBuilder,
    ) -> std::result::Result<Self, StoreError> {
        let ((jobs, queue), (opened, has_opened)) = (mpsc::channel(), oneshot::channel());
        let settings = Arc::new(settings);
        let worker =
            Self { jobs, places: Arc::new(Semaphore::new(MAX_QUEUED)), settings: settings.clone() };
        let work = move || match Database::open(&settings) {
            Ok(database) => {
                drop(opened.send(Ok(())));
                database.serve(&queue, settings.lease / 4);
            }
            Err(error) => drop(opened.send(Err(error))),
        };
        thread::Builder::new().name("invocant-sqlite".into()).spawn(work).map_err(|error| {
            let cause = format!("the store's thread could not start: {error}");
            Error::new(StoreErrorKind::Unavailable, cause).at(worker.path())
        })?;
        worker.answer(has_opened).await?;
        Ok(worker)
    }

    pub(crate) fn path(&self) -> &Path {
        &self.settings.path
    }

    pub(crate) async fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Database) -> Result<T> + Send + 'static,
    ) -> std::result::Result<T, StoreError> {
        let asked = Instant::now();
        let place = self.places.acquire_arc().await;
        let answer = self.send(asked, move |database| {
            drop(place);
            job(database)
        });
        self.answer(answer).await
    }

    /// Queues a job at once. Only the end of a hold may pass the limit so, which adds one per hold.
    pub(crate) fn send<T: Send + 'static>(
        &self,
        asked: Instant,
        job: impl FnOnce(&mut Database) -> Result<T> + Send + 'static,
    ) -> oneshot::Receiver<Result<T>> {
        let (sender, answer) = oneshot::channel();
        // Time in the queue counts, or each job behind a locked file would wait the whole timeout.
        let deadline = asked + self.settings.timeout;
        drop(self.jobs.send(Box::new(move |database| {
            let wait = deadline.saturating_duration_since(Instant::now());
            let ready = database.connection.busy_timeout(wait).map_err(Error::from);
            drop(sender.send(ready.and_then(|()| job(database))));
        })));
        answer
    }

    async fn answer<T>(
        &self,
        answer: oneshot::Receiver<Result<T>>,
    ) -> std::result::Result<T, StoreError> {
        let stopped = "the store's thread has stopped: open the store again";
        let result =
            answer.await.unwrap_or_else(|_| Err(Error::new(StoreErrorKind::Unavailable, stopped)));
        result.map_err(|error| error.at(self.path()))
    }
}

impl Database {
    fn open(settings: &SqliteStoreBuilder) -> Result<Self> {
        let connection = crate::open::open(&settings.path, settings.timeout)?;
        Ok(Self { leases: Leases::new(&connection, settings.lease)?, connection })
    }

    fn serve(mut self, queue: &Receiver<Job>, renewal: Duration) {
        let mut due = Instant::now() + renewal;
        loop {
            match queue.recv_timeout(due.saturating_duration_since(Instant::now())) {
                Ok(job) => job(&mut self),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
            if Instant::now() >= due {
                // A lease outlasts two failures. If it is then lost, the next append says so.
                drop(self.renew(renewal));
                due = Instant::now() + renewal;
            }
        }
    }

    /// Runs `change` in a transaction, and waits for the disk.
    pub(crate) fn write<T>(
        &mut self,
        change: impl FnOnce(&Transaction<'_>, &Leases) -> Result<T>,
    ) -> Result<T> {
        self.transact("FULL", change)
    }

    /// Runs `change` in a transaction that a power cut may undo. No holder outlives one.
    pub(crate) fn write_leases<T>(
        &mut self,
        change: impl FnOnce(&Transaction<'_>, &Leases) -> Result<T>,
    ) -> Result<T> {
        self.transact("NORMAL", change)
    }

    fn transact<T>(
        &mut self,
        synchronous: &str,
        change: impl FnOnce(&Transaction<'_>, &Leases) -> Result<T>,
    ) -> Result<T> {
        self.connection.pragma_update(None, "synchronous", synchronous)?;
        let transaction = self.connection.transaction()?;
        let value = change(&transaction, &self.leases)?;
        transaction.commit()?;
        Ok(value)
    }
}
