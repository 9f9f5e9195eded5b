//! Keeps Invocant's conversations and memories in PostgreSQL, for many replicas, on any executor.
//!
//! ```no_run
//! use invocant_core::Runtime;
//! use invocant_postgres::PostgresStore;
//!
//! # async fn run() -> Result<(), Box<dyn std::error::Error>> {
//! let store = PostgresStore::connect("postgres://app@db.internal/app?sslmode=verify-full").await?;
//! let runtime = Runtime::builder().history(store.clone()).build()?;
//! # Ok(()) }
//! ```

mod database;
mod error;
mod history;
mod hold;
mod memory;
mod schema;
mod tls;
mod url;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use invocant_core::store::{InMemoryStore, StoreError};

use crate::database::Database;
use crate::error::invalid;

/// History and memory in a PostgreSQL database, which any number of replicas may share.
///
/// A connection is taken from the pool for one statement at a time, never for a call or a wait.
/// They are driven by a thread of the store's own, which ends with the last clone and hold. If a
/// write's future is dropped, the write happens whole or not at all.
///
/// A session id or a memory key is at most 2,000 bytes, and a memory at most 64 KiB.
#[derive(Clone)]
pub struct PostgresStore {
    database: Arc<Database>,
    /// Queues this store's waiters, so that only the first for each session asks the database.
    gates: InMemoryStore,
}

impl PostgresStore {
    /// Connects to a `postgres://` URL with the default settings.
    ///
    /// # Errors
    ///
    /// As [`PostgresStoreBuilder::connect`].
    pub async fn connect(url: impl Into<String>) -> Result<Self, StoreError> {
        Self::builder(url).connect().await
    }

    /// Starts the settings for a `postgres://` URL.
    ///
    /// `sslmode` and `sslrootcert` mean what they do in libpq: use `sslmode=verify-full` to know
    /// who the server is. With a root and no `sslmode`, that is the default.
    pub fn builder(url: impl Into<String>) -> PostgresStoreBuilder {
        PostgresStoreBuilder {
            url: url.into(),
            roots: None,
            max_connections: 10,
            lease: Duration::from_secs(20),
            timeout: Duration::from_secs(10),
        }
    }
}

impl fmt::Debug for PostgresStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PostgresStore").finish_non_exhaustive()
    }
}

/// The settings of a [`PostgresStore`]. Each time may be from 10 milliseconds to a day.
#[derive(Clone)]
#[must_use]
pub struct PostgresStoreBuilder {
    url: String,
    roots: Option<Vec<u8>>,
    max_connections: usize,
    lease: Duration,
    timeout: Duration,
}

impl PostgresStoreBuilder {
    /// Sets the size of the pool, from 1 to 1,000: 10 by default. One connection of two or more is
    /// kept free for renewing leases.
    pub fn max_connections(self, max_connections: usize) -> Self {
        Self { max_connections, ..self }
    }

    /// Trusts the certificates in `pem` and no others, in place of the URL's `sslrootcert`.
    pub fn root_certificates(self, pem: impl Into<Vec<u8>>) -> Self {
        Self { roots: Some(pem.into()), ..self }
    }

    /// Sets how long a session stays held after its process dies or is cut off, by the database's
    /// clock: 20 seconds by default. A running process renews its leases, however long its calls take.
    pub fn lease(self, lease: Duration) -> Self {
        Self { lease, ..self }
    }

    /// Sets how long one operation may take, with its wait for a connection and its retries: 10
    /// seconds by default. It does not limit the wait for a session that another call holds.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Connects, and creates the `invocant_` tables if they are missing. Several processes may do
    /// so at once.
    ///
    /// # Errors
    ///
    /// [`Incompatible`](invocant_core::store::StoreErrorKind::Incompatible) for the tables of
    /// another program or of a newer release, which are left as they were.
    /// [`Unavailable`](invocant_core::store::StoreErrorKind::Unavailable) if the server cannot be
    /// reached, is not trusted or refuses the login, and
    /// [`InvalidInput`](invocant_core::store::StoreErrorKind::InvalidInput) for a bad URL or setting.
    pub async fn connect(self) -> Result<PostgresStore, StoreError> {
        for (name, time) in [("lease", self.lease), ("timeout", self.timeout)] {
            if !(Duration::from_millis(10)..=Duration::from_secs(86_400)).contains(&time) {
                return Err(invalid(format!(
                    "the {name} is {time:?}: set it between 10 ms and a day"
                )));
            }
        }
        if !(1..=1000).contains(&self.max_connections) {
            let size = self.max_connections;
            return Err(invalid(format!("max_connections is {size}: set it between 1 and 1,000")));
        }
        let database = Database::start(self).await?;
        database.spawn(schema::prepare(database.clone())).await?;
        Ok(PostgresStore { database, gates: InMemoryStore::new() })
    }
}

/// Leaves out the URL, which may hold a password.
impl fmt::Debug for PostgresStoreBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PostgresStoreBuilder")
            .field("max_connections", &self.max_connections)
            .field("lease", &self.lease)
            .field("timeout", &self.timeout)
            .finish_non_exhaustive()
    }
}
