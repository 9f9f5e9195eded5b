use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use invocant_core::store::{StoreError, StoreErrorKind};

use crate::database::Database;

/// History and memory in one SQLite file, which any number of processes on one machine may share.
///
/// The database is used from three threads of the store's own, which end with the last clone and
/// hold. One writes, and commits the writes of many sessions together, and two read beside it. A
/// write is on the disk when its future completes. If that future is dropped, the write happens
/// whole or not at all.
///
/// Dropping the last clone, when no session is held, closes the file and blocks for that, for two
/// seconds at most. [`close`](Self::close) does not block, and needs no other clone to be gone.
///
/// It refuses a read or a write while 1,000,000 of that kind are waiting. While a call runs or a session is
/// watched, it checks every 20 ms whether another process has written. Setting the system's clock has no
/// effect on who holds a session.
#[derive(Clone)]
pub struct SqliteStore {
    pub(crate) database: Arc<Database>,
    pub(crate) lease: Duration,
    _last_clone: Arc<LastClone>,
}

/// It is dropped after a clone's own reference to the database. A hold has none of these, since
/// dropping a hold must not block.
struct LastClone(Option<Arc<Database>>);

impl Drop for LastClone {
    fn drop(&mut self) {
        if let Some(database) = self.0.take().and_then(Arc::into_inner) {
            database.end();
        }
    }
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

    /// Finishes the operations that were begun, moves the `-wal` file into the database, and closes
    /// it. If no other process has it open, the database is then one file, with no erased text in it.
    ///
    /// Call it after [`Runtime::shutdown`](invocant_core::Runtime::shutdown): it frees the sessions that
    /// are still held, and each later operation of any clone fails. Once polled, it goes on if dropped.
    ///
    /// # Errors
    ///
    /// [`Unavailable`](StoreErrorKind::Unavailable) if another process's transaction outlasts the
    /// [timeout](SqliteStoreBuilder::timeout). The store is closed even so, and nothing is lost.
    pub async fn close(&self) -> Result<(), StoreError> {
        self.database.close().await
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
        f.debug_struct("SqliteStore").field("path", &self.database.path()).finish_non_exhaustive()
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
    /// Sets how long others wait for a session of this store's while its process is stopped, such
    /// as in a debugger: 15 seconds by default. A running process keeps its sessions however long
    /// its calls take, and those of a process that has died are free at once. It is also how
    /// long an account's reservation lasts once its call has died or stalled.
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
    /// A file of an older format is upgraded, after which older releases refuse it.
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
        let database = Arc::new(Database::open(self.path, self.lease, self.timeout).await?);
        Ok(SqliteStore {
            _last_clone: Arc::new(LastClone(Some(database.clone()))),
            database,
            lease: self.lease,
        })
    }
}
