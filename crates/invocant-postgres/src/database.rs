//! The pool, the thread that drives it, and the time limit and retries of every statement.
//!
//! Each operation is one statement and so its own transaction. A replica that dies or is cut off
//! therefore leaves no row locked, and a pooler in transaction mode has no state to lose.

use std::sync::Arc;
use std::time::Duration;
use std::{thread, time};

use deadpool::managed::{Object, Pool, PoolError};
use invocant_core::store::StoreError;
use tokio::runtime::{self, Handle};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_postgres::Row;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::connector::{Connector, Failure};
use crate::error::{Result, is_passing, is_undone, stopped, unavailable};
use crate::hosts::Hosts;
use crate::schema_name::SchemaName;
use crate::settings::Settings;
use crate::tls;
use crate::url::Url;

/// Operations under way, beside one for each hold. More are refused.
const MAX_QUEUED: usize = 1_000_000;
/// A smaller pool has no connection to spare for [`Database::keep_connection`].
const MIN_POOL_TO_SPARE_ONE: usize = 4;
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

pub(crate) type Client = Arc<Object<Connector>>;

pub(crate) type Values<'a> = &'a [(&'a (dyn ToSql + Sync), Type)];

pub(crate) type Value = (Box<dyn ToSql + Send + Sync>, Type);

pub(crate) fn bytes(bytes: impl Into<Vec<u8>>) -> Value {
    (Box::new(bytes.into()), Type::BYTEA)
}

pub(crate) fn integer(number: Option<i64>) -> Value {
    (Box::new(number), Type::INT8)
}

pub(crate) fn position(number: u64) -> Value {
    integer(Some(invocant_sql::integer(number)))
}

pub(crate) fn boolean(value: bool) -> Value {
    (Box::new(value), Type::BOOL)
}

pub(crate) fn limit(rows: usize) -> Value {
    integer(Some(i64::try_from(rows).unwrap_or(i64::MAX)))
}

pub(crate) struct Database {
    pub(crate) server: String,
    pub(crate) schema: SchemaName,
    pub(crate) runtime: Handle,
    pool: Pool<Connector>,
    tls: MakeRustlsConnect,
    /// Whether the server is checked because it is remote and the URL names no `sslmode`.
    has_remote_default: bool,
    timeout: Duration,
    places: Arc<Semaphore>,
    /// One fewer than the pool has connections, so that a renewal never waits behind a crowd.
    turns: Arc<Semaphore>,
    /// Its drop ends the thread.
    _alive: oneshot::Sender<()>,
}

/// What may be done when a connection fails.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Retry {
    Never,
    /// The statement must not run twice.
    UnlessSent,
    Always,
}

impl Database {
    pub(crate) async fn start(settings: Settings) -> Result<Arc<Self>> {
        let (started, has_started) = oneshot::channel();
        let work = move || {
            let (alive, ended) = oneshot::channel();
            match Self::new(&settings, alive) {
                Ok((database, runtime)) => {
                    drop(started.send(Ok(database)));
                    drop(runtime.block_on(ended));
                }
                Err(error) => drop(started.send(Err(error))),
            }
        };
        thread::Builder::new()
            .name("invocant-postgres".into())
            .spawn(work)
            .map_err(cannot_start)?;
        has_started.await.map_err(stopped)?
    }

    fn new(
        settings: &Settings,
        alive: oneshot::Sender<()>,
    ) -> Result<(Arc<Self>, runtime::Runtime)> {
        let mut url = Url::parse(&settings.url)?;
        let (tls, server) = (tls::configure(&mut url, settings.roots.as_deref())?, url.server());
        let has_remote_default = url.sslmode.is_none() && url.is_remote();
        let runtime = runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(cannot_start)?;
        let password = settings.password.clone();
        let hosts = Hosts::new(&url.config)?;
        let pool = Pool::builder(Connector::new(hosts, settings.timeout, tls.clone(), password));
        let database = Self {
            server,
            schema: SchemaName::new(settings.schema.clone().or(url.schema))?,
            runtime: runtime.handle().clone(),
            pool: pool.max_size(settings.max_connections).build().map_err(cannot_start)?,
            tls,
            has_remote_default,
            timeout: settings.timeout,
            places: Arc::new(Semaphore::new(MAX_QUEUED)),
            turns: Arc::new(Semaphore::new((settings.max_connections - 1).max(1))),
            _alive: alive,
        };
        Ok((Arc::new(database), runtime))
    }

    /// The time limit of an operation that starts now. The caller's tokio clock may be paused.
    pub(crate) fn deadline(&self) -> Instant {
        Instant::from_std(time::Instant::now() + self.timeout)
    }

    /// Runs `work` to its end on the store's thread, where no call's context is in sight.
    pub(crate) async fn spawn<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        // All waiting is done on that thread, so a caller that is not polled is in nobody's way.
        let place = self.places.clone().try_acquire_owned().map_err(|_| {
            unavailable(format!("{MAX_QUEUED} operations are waiting: start fewer calls at once"))
        })?;
        let task = self.runtime.spawn(async move {
            let _place = place;
            work.await
        });
        task.await.map_err(stopped)?
    }

    /// [`query`](Self::query) from any executor.
    pub(crate) async fn ask(
        self: &Arc<Self>,
        retry: Retry,
        sql: impl AsRef<str> + Send + 'static,
        values: Vec<Value>,
    ) -> Result<Vec<Row>> {
        let (database, deadline) = (self.clone(), self.deadline());
        self.spawn(async move {
            let values =
                Vec::from_iter(values.iter().map(|(value, of)| (&**value as _, of.clone())));
            database.query(deadline, retry, sql.as_ref(), &values).await
        })
        .await
    }

    pub(crate) async fn query(
        &self,
        deadline: Instant,
        retry: Retry,
        sql: &str,
        values: Values<'_>,
    ) -> Result<Vec<Row>> {
        let sql = &self.schema.qualify(sql);
        let statement = |client: Client| async move { client.query_typed(sql, values).await };
        self.run(deadline, retry, statement).await
    }

    pub(crate) async fn run<T, F>(
        &self,
        deadline: Instant,
        retry: Retry,
        statement: impl FnMut(Client) -> F,
    ) -> Result<T>
    where
        F: Future<Output = Result<T, tokio_postgres::Error>>,
    {
        let turn = timeout_at(deadline, self.turns.acquire()).await;
        let _turn = turn.map_err(|_| self.late("had no free connection"))?;
        self.run_first(deadline, retry, statement).await
    }

    /// [`run`](Self::run), ahead of the operations that are waiting.
    pub(crate) async fn run_first<T, F>(
        &self,
        deadline: Instant,
        retry: Retry,
        mut statement: impl FnMut(Client) -> F,
    ) -> Result<T>
    where
        F: Future<Output = Result<T, tokio_postgres::Error>>,
    {
        let mut pauses = Pauses::default();
        loop {
            let (error, is_sent) = match timeout_at(deadline, self.pool.get()).await {
                Err(_) => return Err(self.late("could not be reached")),
                Ok(Err(PoolError::Backend(Failure::Silent))) => {
                    if retry == Retry::Never || Instant::now() >= deadline {
                        return Err(self.late("could not be reached"));
                    }
                    continue;
                }
                Ok(Err(PoolError::Backend(Failure::Driver(error)))) => (error, false),
                Ok(Err(PoolError::Backend(Failure::Password(cause)))) => {
                    let server = &self.server;
                    return Err(unavailable(format!("{server}: fetch_password failed: {cause}")));
                }
                // The pool has no time limits or hooks of its own, and is never closed.
                Ok(Err(error)) => return Err(stopped(error)),
                // Do not start a statement that is already late. It would time out at once, and a
                // healthy connection would be thrown away for each operation in a backlog.
                Ok(Ok(_)) if Instant::now() >= deadline => {
                    return Err(self.late("had no free connection"));
                }
                Ok(Ok(client)) => {
                    let client = Arc::new(client);
                    let result = timeout_at(deadline, statement(client.clone())).await;
                    match result {
                        Ok(Ok(value)) => return Ok(value),
                        Ok(Err(error)) if is_undone(&error) => (error, false),
                        Ok(Err(error)) => {
                            // Take the connection out of the pool, because after a failover its
                            // server may be read-only.
                            drop(Arc::into_inner(client).map(Object::take));
                            (error, true)
                        }
                        Err(_) => {
                            self.cancel(&client);
                            drop(Arc::into_inner(client).map(Object::take));
                            return Err(self.late("did not answer"));
                        }
                    }
                }
            };
            let may_repeat = retry == Retry::Always || (retry == Retry::UnlessSent && !is_sent);
            let pause = pauses.next();
            if !may_repeat || !is_passing(&error) || Instant::now() + pause >= deadline {
                let cause = tls::explain(&error, self.has_remote_default);
                return Err(unavailable(format!("{}: {cause}", self.server)));
            }
            sleep(pause).await;
        }
    }

    /// Takes a connection out of use for all else, if the pool can spare one and the server is there.
    pub(crate) async fn keep_connection(&self) -> Option<Kept> {
        if self.pool.status().max_size < MIN_POOL_TO_SPARE_ONE {
            return None;
        }
        let turn = self.turns.clone().acquire_owned().await.ok()?;
        let connection = timeout(self.timeout, self.pool.get()).await.ok()?.ok()?;
        Some(Kept { connection: Some(connection), _turn: turn })
    }

    /// Asks the server to stop a statement, which it would go on with after the connection closed.
    fn cancel(&self, client: &tokio_postgres::Client) {
        let (token, tls) = (client.cancel_token(), self.tls.clone());
        self.runtime.spawn(timeout(self.timeout, async move { token.cancel_query(tls).await }));
        // If the network has lost one connection without a word, it has lost the idle ones too.
        drop(self.pool.retain(|_, _| false));
    }

    fn late(&self, cause: &str) -> StoreError {
        unavailable(format!(
            "{} {cause} in time: check the server and the network, or raise the store's timeout of \
             {:?}",
            self.server, self.timeout
        ))
    }
}

/// A connection that counts towards the pool's size. It may have state, so it never goes back.
pub(crate) struct Kept {
    connection: Option<Object<Connector>>,
    _turn: OwnedSemaphorePermit,
}

impl Kept {
    /// It gives none if that fails.
    pub(crate) async fn execute(&self, sql: &str, deadline: Instant) -> Option<()> {
        timeout_at(deadline, self.connection.as_ref()?.batch_execute(sql)).await.ok()?.ok()
    }

    /// The next notification's payload, or none if the connection has closed.
    pub(crate) async fn next_notification(&mut self) -> Option<String> {
        self.connection.as_mut()?.notifications.recv().await
    }
}

impl Drop for Kept {
    fn drop(&mut self) {
        drop(self.connection.take().map(Object::take));
    }
}

fn cannot_start(error: impl std::error::Error) -> StoreError {
    unavailable(format!("the PostgreSQL store could not start: {error}"))
}

/// Waits that double, up to a limit.
#[derive(Default)]
struct Pauses(Duration);

impl Pauses {
    fn next(&mut self) -> Duration {
        self.0 = (self.0 * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
        self.0
    }
}
