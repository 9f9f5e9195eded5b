use std::error::Error;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use invocant_core::store::StoreError;

use crate::accounts::Ledger;
use crate::append::Appender;
use crate::database::Database;
use crate::hints::Hints;
use crate::hold::Holder;
use crate::leases::Leases;
use crate::old_files::start_moving;
use crate::poller::keep_polling;
use crate::settings::{Password, Settings};
use crate::{read, schema};

/// History and memory in a PostgreSQL database, which any number of replicas may share.
///
/// A connection is taken from the pool for one statement at a time, never for a call or a wait.
/// They are driven by a thread of the store's own, which ends with the last clone and hold. If a
/// write's future is dropped, the write happens whole or not at all.
///
/// A session id or a memory key is at most 2,000 bytes, and a memory at most 64 KiB.
///
/// It refuses an operation while 1,000,000 are waiting. A call that waits for a session polls every 5 to
/// 250 ms. One query every 200 ms fetches what other replicas have sent to this one's calls and watchers,
/// and a `NOTIFY` brings it forward. A session counts as watched for up to 6 s after its watcher has died.
#[derive(Clone)]
pub struct PostgresStore {
    pub(crate) database: Arc<Database>,
    pub(crate) holder: Holder,
    pub(crate) hints: Arc<Hints>,
    pub(crate) ledger: Ledger,
    pub(crate) usual_read: Arc<str>,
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
    /// `sslmode` and `sslrootcert` mean what they do in libpq, but the default is `verify-full`
    /// if a host is remote or a root is given. Only that mode proves who the server is.
    ///
    /// Of several hosts, it uses one that answers and allows writes.
    ///
    /// It passes over a host that is silent for its share of the timeout. A server is local if each
    /// `hostaddr`, or else each host, is `localhost`, a loopback address or a Unix socket. White space
    /// around the URL and parameters for other clients, such as `pgbouncer=true`, are ignored. Any other
    /// unknown one is an error.
    pub fn builder(url: impl Into<String>) -> PostgresStoreBuilder {
        PostgresStoreBuilder(Settings {
            url: url.into(),
            roots: None,
            schema: None,
            password: None,
            max_connections: 10,
            lease: Duration::from_secs(20),
            timeout: Duration::from_secs(10),
        })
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
pub struct PostgresStoreBuilder(Settings);

impl PostgresStoreBuilder {
    /// Sets the size of the pool, from 1 to 1,000: 10 by default. One connection of two or more is
    /// kept free for renewing leases and for polling, and one of four or more waits for notifications.
    pub fn max_connections(self, max_connections: usize) -> Self {
        Self(Settings { max_connections, ..self.0 })
    }

    /// Trusts the certificates in `pem` and no others, in place of the URL's `sslrootcert`.
    pub fn root_certificates(self, pem: impl Into<Vec<u8>>) -> Self {
        Self(Settings { roots: Some(pem.into()), ..self.0 })
    }

    /// Keeps the tables in this schema, which is created if it is missing, and not in the first of
    /// the search path. Unlike a search path, this works through a pooler such as PgBouncer.
    pub fn schema(self, name: impl Into<String>) -> Self {
        Self(Settings { schema: Some(name.into()), ..self.0 })
    }

    /// Asks `password` for the password of each new connection, in place of the URL's. That suits
    /// one that rotates, or a cloud's short-lived token.
    ///
    /// The function runs on the store's thread, inside a tokio runtime, and must not block. If it
    /// fails, so does the operation that needed the connection, and the error's text is shown.
    pub fn fetch_password<F, E>(self, password: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<String, E>> + Send + 'static,
        E: Into<Box<dyn Error + Send + Sync>>,
    {
        let password = Password::new(Box::new(move || {
            let password = password();
            Box::pin(async { password.await.map_err(|error| error.into().to_string()) })
        }));
        Self(Settings { password: Some(password), ..self.0 })
    }

    /// Sets how long a session stays held after its process dies or is cut off, by the database's
    /// clock: 20 seconds by default. A running process renews its leases, however long its calls take.
    /// It is also how long an account's reservation lasts once its call has died or stalled.
    pub fn lease(self, lease: Duration) -> Self {
        Self(Settings { lease, ..self.0 })
    }

    /// Sets how long one operation may take, with its wait for a connection and its retries: 10
    /// seconds by default. It does not limit the wait for a session that another call holds.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self(Settings { timeout, ..self.0 })
    }

    /// Connects, and creates the `invocant_` tables if they are missing. Several processes may do
    /// so at once.
    ///
    /// Tables of an older format are upgraded, after which older releases refuse them. That takes
    /// the rights of their owner, and must end within the [timeout](Self::timeout).
    ///
    /// # Errors
    ///
    /// [`Incompatible`](invocant_core::store::StoreErrorKind::Incompatible) for the tables of
    /// another program or of a newer release, which are left as they were.
    /// [`Unavailable`](invocant_core::store::StoreErrorKind::Unavailable) if the server cannot be
    /// reached, is not trusted or refuses the login, and
    /// [`InvalidInput`](invocant_core::store::StoreErrorKind::InvalidInput) for a bad URL or setting.
    pub async fn connect(self) -> Result<PostgresStore, StoreError> {
        self.0.check()?;
        let lease = self.0.lease;
        let database = Database::start(self.0).await?;
        database.spawn(schema::prepare(database.clone())).await?;
        start_moving(&database).await?;
        let hints = Hints::start(&database);
        database.runtime.spawn(keep_polling(Arc::downgrade(&database), hints.clone()));
        let leases = Leases::start(database.clone(), hints.clone(), lease);
        let planning = async move {
            let leases = leases.await;
            let usual_read = read::plan_usual(&leases.database).await;
            Ok((Holder::new(Appender::start(leases.clone()).await, leases), usual_read))
        };
        let (holder, usual_read) = database.spawn(planning).await?;
        let ledger = Ledger::start(database.clone(), lease);
        Ok(PostgresStore { database, holder, hints, ledger, usual_read })
    }
}

/// Leaves out the URL, which may hold a password.
impl fmt::Debug for PostgresStoreBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PostgresStoreBuilder")
            .field("max_connections", &self.0.max_connections)
            .field("schema", &self.0.schema)
            .field("lease", &self.0.lease)
            .field("timeout", &self.0.timeout)
            .finish_non_exhaustive()
    }
}
