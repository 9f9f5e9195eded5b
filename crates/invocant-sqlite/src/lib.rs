//! Keeps Invocant's conversations and memories in a SQLite file, on any executor.
//!
//! ```no_run
//! use invocant_core::Runtime;
//! use invocant_sqlite::SqliteStore;
//!
//! # async fn run() -> Result<(), Box<dyn std::error::Error>> {
//! let store = SqliteStore::open("sessions.db").await?;
//! let runtime = Runtime::builder().history(store.clone()).build()?;
//! # Ok(()) }
//! ```

mod error;
mod history;
mod hold;
mod memory;
mod open;
mod worker;

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use invocant_core::store::{InMemoryStore, StoreError, StoreErrorKind};

use crate::worker::Worker;

/// History and memory in one SQLite file, which any number of processes on one machine may share.
///
/// The database is used from a thread of the store's own, which ends with the last clone and hold.
/// A write is on the disk when its future completes. If that future is dropped, the write happens
/// whole or not at all.
#[derive(Clone)]
pub struct SqliteStore {
    worker: Worker,
    /// Queues this store's waiters, so that only the first for each session asks the database.
    gates: InMemoryStore,
}

impl SqliteStore {
    /// Opens the file at `path`, or creates it, with the default settings.
    ///
    /// # Errors
    ///
    /// As [`SqliteStoreBuilder::open`].
    pub async fn open(path: impl AsRef<Path>) -> Result<Self, StoreError> {
        Self::builder(path).open().await
    }

    /// Starts the settings for the file at `path`.
    pub fn builder(path: impl AsRef<Path>) -> SqliteStoreBuilder {
        SqliteStoreBuilder {
            path: path.as_ref().to_owned(),
            lease: Duration::from_secs(15),
            timeout: Duration::from_secs(10),
        }
    }
}

impl fmt::Debug for SqliteStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SqliteStore").field("path", &self.worker.path()).finish_non_exhaustive()
    }
}

/// The settings of a [`SqliteStore`]. Each time may be from 10 milliseconds to a day.
#[derive(Clone, Debug)]
#[must_use]
pub struct SqliteStoreBuilder {
    path: PathBuf,
    lease: Duration,
    timeout: Duration,
}

impl SqliteStoreBuilder {
    /// Sets how long a session stays held after its process dies or is stopped: 15 seconds by
    /// default. A running process renews its leases, however long its calls take.
    pub fn lease(self, lease: Duration) -> Self {
        Self { lease, ..self }
    }

    /// Sets how long an operation waits while another process writes to the file: 10 seconds by
    /// default. It does not limit the wait for a session.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Opens the file, or creates it in a folder that exists. Several processes may do so at once.
    ///
    /// # Errors
    ///
    /// [`Incompatible`](StoreErrorKind::Incompatible) for the file of another program or of a newer
    /// release, which is left as it was. [`Unavailable`](StoreErrorKind::Unavailable) if it cannot
    /// be opened for writing, and [`InvalidInput`](StoreErrorKind::InvalidInput) for a bad setting.
    pub async fn open(self) -> Result<SqliteStore, StoreError> {
        for (name, time) in [("lease", self.lease), ("timeout", self.timeout)] {
            if !(Duration::from_millis(10)..=Duration::from_secs(86_400)).contains(&time) {
                let message = format!("the {name} is {time:?}: set it between 10 ms and a day");
                return Err(StoreError::new(StoreErrorKind::InvalidInput, message));
            }
        }
        Ok(SqliteStore { worker: Worker::start(self).await?, gates: InMemoryStore::new() })
    }
}
