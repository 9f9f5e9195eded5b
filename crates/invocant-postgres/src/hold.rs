//! Holding a session: a lease in its row, by the database's clock.
//!
//! Each hold is a task on the store's thread that takes the session, appends, and frees it, in that
//! order. The caller has only a channel to it, so dropping that at any point frees the session.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use deadpool_postgres::Object;
use invocant_core::store::{
    Append, HistoryStore, Session, SessionHold, StoreError, StoreErrorKind, StoreFuture,
};
use invocant_core::{BoxFuture, Conversation};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, timeout};
use tokio_postgres::types::Type;

use crate::PostgresStore;
use crate::database::{Database, Pauses, Retry, Values};
use crate::error::{Result, check_key, stopped};

/// A store may take over its own earlier hold, whose release failed, and take the same one twice.
/// `NOT EXISTS` keeps a waiter from locking the holder's row.
const TAKE: &str = "
    INSERT INTO invocant_sessions AS old (id, holder, hold, held_until)
    SELECT $1, $2, $3, clock_timestamp() + make_interval(secs => $4)
    WHERE NOT EXISTS (
        SELECT FROM invocant_sessions WHERE id = $1 AND holder <> $2 AND held_until > clock_timestamp())
    ON CONFLICT (id) DO UPDATE
    SET holder = $2, hold = $3, held_until = clock_timestamp() + make_interval(secs => $4)
    WHERE old.holder IS NULL OR old.held_until <= clock_timestamp()
        OR (old.holder = $2 AND old.hold <= $3)
    RETURNING 1";

const APPEND: &str = "
    WITH grown AS (
        UPDATE invocant_sessions
        SET length = length + cardinality($6), updated_at = now(),
            held_until = clock_timestamp() + make_interval(secs => $4)
        WHERE id = $1 AND holder = $2 AND hold = $3 AND length = $5
        RETURNING number
    ), inserted AS (
        INSERT INTO invocant_messages (session, position, format, message)
        SELECT number, $5 + place - 1, $7, message
        FROM grown, unnest($6) WITH ORDINALITY AS step (message, place)
    )
    SELECT 1 FROM grown";

const IS_APPENDED: &str = "
    SELECT 1 FROM invocant_sessions WHERE id = $1 AND cardinality($6) > 0 AND $6 = ARRAY(
        SELECT message FROM invocant_messages
        WHERE session = number AND position >= $5 ORDER BY position LIMIT cardinality($6))";

const FREE: &str = "
    WITH unused AS (
        DELETE FROM invocant_sessions WHERE id = $1 AND holder = $2 AND hold = $3 AND length = 0
    )
    UPDATE invocant_sessions SET holder = NULL, hold = NULL, held_until = NULL
    WHERE id = $1 AND holder = $2 AND hold = $3 AND length > 0";

/// A row that is locked is being appended to, which renews it, or is being freed.
const RENEW: &str = "
    UPDATE invocant_sessions SET held_until = clock_timestamp() + make_interval(secs => $4)
    WHERE number IN (
        SELECT number FROM invocant_sessions JOIN unnest($1, $3) AS held (id, hold) USING (id, hold)
        WHERE holder = $2 FOR NO KEY UPDATE OF invocant_sessions SKIP LOCKED)";

/// The sessions that one store holds.
pub(crate) struct Leases {
    holder: i64,
    seconds: f64,
    last_hold: AtomicI64,
    held: Mutex<BTreeMap<i64, Vec<u8>>>,
}

impl Leases {
    pub(crate) fn new(lease: Duration) -> Self {
        let holder = RandomState::new().hash_one(std::process::id()).cast_signed();
        Self { holder, seconds: lease.as_secs_f64(), last_hold: 0.into(), held: Mutex::default() }
    }

    fn held(&self) -> MutexGuard<'_, BTreeMap<i64, Vec<u8>>> {
        self.held.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Database {
    pub(crate) async fn renew(&self, deadline: Instant) -> Result {
        let (holds, ids): (Vec<_>, Vec<_>) = self.leases.held().clone().into_iter().unzip();
        if holds.is_empty() {
            return Ok(());
        }
        let values: Values<'_> = &[
            (&ids, Type::BYTEA_ARRAY),
            (&self.leases.holder, Type::INT8),
            (&holds, Type::INT8_ARRAY),
            (&self.leases.seconds, Type::FLOAT8),
        ];
        let renew = |client: Arc<Object>| async move { client.query_typed(RENEW, values).await };
        self.run_first(deadline, Retry::Always, renew).await.map(drop)
    }
}

pub(crate) struct Hold {
    database: Arc<Database>,
    commands: mpsc::Sender<Command>,
}

enum Command {
    Append(Step, oneshot::Sender<Result>),
    /// Drops the sender when the session is free.
    Release(oneshot::Sender<()>),
}

struct Step {
    version: i64,
    messages: Vec<String>,
    deadline: Instant,
}

impl Hold {
    pub(crate) async fn wait(store: &PostgresStore, session: Session<'_>) -> Result<Self> {
        check_key(session.id())?;
        let gate = store.gates.hold(session).await?;
        let database = store.database.clone();
        let hold = database.leases.last_hold.fetch_add(1, Ordering::Relaxed);
        let lease = Lease { database: database.clone(), id: session.id().into(), hold };
        let ((commands, inbox), (taken, is_taken)) = (mpsc::channel(1), oneshot::channel());
        database.runtime.spawn(lease.serve(gate, taken, inbox));
        is_taken.await.map_err(stopped)??;
        Ok(Self { database, commands })
    }
}

impl SessionHold for Hold {
    fn append<'a>(&'a self, append: Append<'a>) -> StoreFuture<'a, ()> {
        Box::pin(async move {
            let encode = |message| serde_json::to_string(message).expect("a message is plain data");
            let step = Step {
                version: append.expected_version().cast_signed(),
                messages: append.messages().iter().map(encode).collect(),
                deadline: self.database.deadline(),
            };
            let (sender, answer) = oneshot::channel();
            drop(self.commands.send(Command::Append(step, sender)).await);
            answer
                .await
                .unwrap_or_else(|_| Err(conflict("the session was released: hold it again")))
        })
    }

    fn release(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {
            let (sender, freed) = oneshot::channel();
            drop(self.commands.send(Command::Release(sender)).await);
            drop(freed.await);
        })
    }
}

fn conflict(message: &str) -> StoreError {
    StoreError::new(StoreErrorKind::Conflict, message)
}

struct Lease {
    database: Arc<Database>,
    id: Vec<u8>,
    hold: i64,
}

impl Lease {
    async fn serve(
        self,
        gate: Box<dyn SessionHold>,
        mut taken: oneshot::Sender<Result>,
        mut inbox: mpsc::Receiver<Command>,
    ) {
        let mut pauses = Pauses::default();
        loop {
            match self.run(TAKE).await {
                Ok(true) => break,
                Ok(false) if timeout(pauses.next(), taken.closed()).await.is_ok() => return,
                Ok(false) => {}
                Err(error) => {
                    drop((taken.send(Err(error)), gate));
                    // The session may have been taken, and only the answer lost.
                    return drop(self.run(FREE).await);
                }
            }
        }
        self.database.leases.held().insert(self.hold, self.id.clone());
        drop(taken.send(Ok(())));
        let _release = loop {
            match inbox.recv().await {
                Some(Command::Append(step, answer)) => drop(answer.send(self.append(&step).await)),
                Some(Command::Release(answer)) => break Some(answer),
                None => break None,
            }
        };
        self.database.leases.held().remove(&self.hold);
        // If this fails, the lease runs out.
        drop(self.run(FREE).await);
    }

    /// `$1` to `$4` of each statement about one hold.
    fn values(&self) -> [(&(dyn tokio_postgres::types::ToSql + Sync), Type); 4] {
        let leases = &self.database.leases;
        [
            (&self.id, Type::BYTEA),
            (&leases.holder, Type::INT8),
            (&self.hold, Type::INT8),
            (&leases.seconds, Type::FLOAT8),
        ]
    }

    async fn run(&self, sql: &str) -> Result<bool> {
        let deadline = self.database.deadline();
        Ok(!self.database.query(deadline, Retry::Always, sql, &self.values()).await?.is_empty())
    }

    async fn append(&self, step: &Step) -> Result {
        let format = Conversation::VERSION.cast_signed();
        let own: Values<'_> = &[
            (&step.version, Type::INT8),
            (&step.messages, Type::TEXT_ARRAY),
            (&format, Type::INT4),
        ];
        let (values, was_sent) = (&[&self.values()[..], own].concat(), &AtomicBool::new(false));
        // The version keeps a second attempt from storing the step again. It then has to find out
        // whether the first attempt is what changed the version.
        let attempt = |client: Arc<Object>| async move {
            let is_repeat = was_sent.swap(true, Ordering::Relaxed);
            Ok(!client.query_typed(APPEND, values).await?.is_empty()
                || (is_repeat && !client.query_typed(IS_APPENDED, values).await?.is_empty()))
        };
        if self.database.run(step.deadline, Retry::Always, attempt).await? {
            return Ok(());
        }
        Err(conflict(&format!(
            "the session is not at version {}, or was deleted, or its lease ran out and another \
             call took it: call again",
            step.version.cast_unsigned()
        )))
    }
}
