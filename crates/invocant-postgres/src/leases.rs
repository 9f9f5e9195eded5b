//! Who has a session, and who is next.
//!
//! The holder has a lease in the session's row, by the database's clock. Each call that waits has a
//! row in `invocant_waiters`, with a lease of its own. A session can be taken if it has no holder
//! and no other store's waiter came earlier. Deleting a session deletes its waiters' rows too, and
//! that is how they learn of it.

use std::collections::BTreeMap;
use std::slice;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use tokio::time::{Instant, sleep};
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use crate::database::{Client, Database, Retry, Values};
use crate::error::Result;
use crate::hints::Hints;
use crate::planned::plan_once;
use crate::rows::get;
use crate::shared::{Outcome, Shared};

/// The condition for taking a session. A call that has it already, and lost the answer, must not
/// queue behind those that wait for it. A store orders its own calls itself, and so may pass a hold
/// or a wait of its own, which can only be left from a release that failed.
macro_rules! is_free {
    () => {
        "(EXISTS (SELECT FROM SCHEMA.invocant_sessions WHERE id = $1 AND holder = $2 AND hold = $3)
        OR NOT EXISTS (
            SELECT FROM SCHEMA.invocant_sessions
            WHERE id = $1 AND holder <> $2 AND lease_until > clock_timestamp())
        AND NOT EXISTS (
            SELECT FROM SCHEMA.invocant_waiters
            WHERE session = $1 AND holder <> $2 AND waits_until > clock_timestamp()
                AND place < ALL (
                    SELECT place FROM SCHEMA.invocant_waiters WHERE holder = $2 AND hold = $3)))"
    };
}

/// Taking the same hold twice succeeds twice, so the statement can be repeated. It gives whether
/// the session has items, and whether it is watched.
macro_rules! take {
    ($condition:literal) => {
        concat!(
            "INSERT INTO SCHEMA.invocant_sessions AS old (id, holder, hold, lease_until)
            SELECT $1, $2, $3, clock_timestamp() + make_interval(secs => $4) WHERE ",
            is_free!(),
            $condition,
            " ON CONFLICT (id) DO UPDATE
            SET holder = $2, hold = $3, is_revoked = false,
                alerted = CASE WHEN old.items <> '{}' THEN $2 END,
                lease_until = clock_timestamp() + make_interval(secs => $4)
            WHERE old.holder IS NULL OR old.lease_until <= clock_timestamp()
                OR (old.holder = $2 AND old.hold <= $3)
            RETURNING items <> '{}', EXISTS (
                SELECT FROM SCHEMA.invocant_watchers WHERE session = $1 AND watches_until > now()
            ), DURABLY"
        )
    };
}

const TAKE: &str = take!("");

/// The lock keeps a waiter from making a session anew while it is being deleted.
const TAKE_IN_TURN: &str = take!(
    " AND EXISTS (
        SELECT FROM SCHEMA.invocant_waiters WHERE holder = $2 AND hold = $3 FOR KEY SHARE)"
);

const JOIN: &str = "
    INSERT INTO SCHEMA.invocant_waiters (session, holder, hold, waits_until)
    VALUES ($1, $2, $3, clock_timestamp() + make_interval(secs => $4)) ON CONFLICT DO NOTHING";

/// Only reads, so that waiting costs the server no sync of its disk.
const LOOK: &str =
    concat!("SELECT ", is_free!(), " FROM SCHEMA.invocant_waiters WHERE holder = $2 AND hold = $3");

/// It also clears away the rows of waiters that died long ago.
const LEAVE: &str = "
    DELETE FROM SCHEMA.invocant_waiters
    WHERE (holder = $2 AND hold = $3) OR waits_until < now() - interval '1 day'";

/// Frees the holds `$3` on the sessions `$1`, and gives those that it found. `$4` says of each
/// whether its call was dropped. A session that was held and never stored to leaves no row.
macro_rules! free {
    ($when_locked:literal) => {
        concat!(
            "WITH held AS (
                SELECT number, hold, updated_at, last_piece,
                    is_dropped AND NOT is_revoked AS is_marked
                FROM SCHEMA.invocant_sessions AS session
                JOIN unnest($1, $3, $4) AS held (id, hold, is_dropped) USING (id, hold)
                WHERE holder = $2 FOR UPDATE OF session ",
            $when_locked,
            "), unused AS (
                DELETE FROM SCHEMA.invocant_sessions
                WHERE number = ANY (ARRAY(SELECT number FROM held WHERE updated_at IS NULL))
            ), freed AS (
                UPDATE SCHEMA.invocant_sessions SET holder = NULL, hold = NULL, lease_until = NULL,
                    alerted = NULL, last_piece = 0,
                    was_dropped = was_dropped OR number IN (SELECT number FROM held WHERE is_marked)
                WHERE number = ANY (ARRAY(SELECT number FROM held WHERE updated_at IS NOT NULL))
            )
            SELECT hold, number, last_piece, DURABLY FROM held"
        )
    };
}

const FREE: &str = free!("");
const FREE_TOGETHER: &str = free!("SKIP LOCKED");

/// What is left to do for some freed holds, so that the others need not plan it. It deletes the pieces
/// of the sessions `$3` up to the places `$4`, and the notes that the holds `$2` were deleted.
const TIDY: &str = "
    WITH pieces AS (
        DELETE FROM SCHEMA.invocant_pieces USING unnest($3, $4) AS freed (number, last_piece)
        WHERE session = number AND place <= last_piece
    )
    DELETE FROM SCHEMA.invocant_deleted_holds WHERE holder = $1 AND hold = ANY ($2)";

/// Renews this store's leases. It skips a locked row, so that no session holds up the others, and
/// gives the ids and holds that it has skipped.
const RENEW: &str = "
    WITH waiters AS (
        UPDATE SCHEMA.invocant_waiters
        SET waits_until = clock_timestamp() + make_interval(secs => $4)
        WHERE holder = $2 AND hold IN (
            SELECT hold FROM SCHEMA.invocant_waiters
            WHERE holder = $2 AND hold = ANY ($3) FOR NO KEY UPDATE SKIP LOCKED)
    ), renewed AS (
        UPDATE SCHEMA.invocant_sessions
        SET lease_until = clock_timestamp() + make_interval(secs => $4)
        WHERE number IN (
            SELECT number FROM SCHEMA.invocant_sessions AS session
            JOIN unnest($1, $3) AS held (id, hold) USING (id, hold)
            WHERE holder = $2 FOR NO KEY UPDATE OF session SKIP LOCKED)
        RETURNING id, hold
    )
    SELECT id, hold FROM (SELECT * FROM unnest($1, $3) EXCEPT TABLE renewed) AS missed (id, hold)
    JOIN SCHEMA.invocant_sessions USING (id, hold) WHERE holder = $2";

/// One store's leases, which a task renews for as long as this lives.
pub(crate) struct Leases {
    pub(crate) database: Arc<Database>,
    pub(crate) hints: Arc<Hints>,
    pub(crate) holder: i64,
    pub(crate) seconds: f64,
    /// [`TAKE`], or the function that stands for it.
    take: String,
    last_hold: AtomicI64,
    /// The session of each hold and wait.
    running: Mutex<BTreeMap<i64, Vec<u8>>>,
}

/// One call's wait for a session, and then its hold. It is renewed until it is dropped.
pub(crate) struct Lease {
    leases: Arc<Leases>,
    pub(crate) session: String,
    pub(crate) hold: i64,
    /// Whether the session is freed because the caller dropped its call.
    pub(crate) is_call_dropped: AtomicBool,
    /// Whether the session had items when it was taken.
    had_items: AtomicBool,
    /// Whether it was watched then.
    was_watched: AtomicBool,
}

/// What a waiter sees.
pub(crate) enum Turn {
    NotYet,
    Now,
    Deleted,
}

impl Leases {
    /// It runs on the store's thread.
    pub(crate) async fn start(
        database: Arc<Database>,
        hints: Arc<Hints>,
        lease: Duration,
    ) -> Arc<Self> {
        let takes = [Type::BYTEA, Type::INT8, Type::INT8, Type::FLOAT8];
        let returns = "has_items bool, is_watched bool, setting text";
        let take = plan_once(&database, "take", TAKE, &takes, returns).await;
        let leases = Arc::new(Self {
            take: take.unwrap_or_else(|| TAKE.to_owned()),
            database,
            holder: hints.store,
            hints,
            seconds: lease.as_secs_f64(),
            last_hold: 0.into(),
            running: Mutex::default(),
        });
        leases.database.runtime.spawn(keep_renewing(Arc::downgrade(&leases), lease / 4));
        leases
    }

    /// A later lease has a higher number.
    pub(crate) fn lease(self: &Arc<Self>, session: &str) -> Lease {
        let hold = self.last_hold.fetch_add(1, Ordering::Relaxed);
        self.running().insert(hold, session.into());
        Lease {
            leases: self.clone(),
            session: session.into(),
            hold,
            is_call_dropped: false.into(),
            had_items: false.into(),
            was_watched: false.into(),
        }
    }

    /// Lets sessions that are freed at the same time share a statement.
    pub(crate) fn frees(self: &Arc<Self>) -> Shared<Lease> {
        let own = self.clone();
        Shared::start(&self.database.runtime, move |leases: Vec<_>, deadline| {
            let own = own.clone();
            async move { own.free(FREE_TOGETHER, Retry::Never, &leases, deadline).await }
        })
    }

    async fn free(
        &self,
        sql: &str,
        retry: Retry,
        leases: &[Arc<Lease>],
        deadline: Instant,
    ) -> Result<Vec<bool>> {
        let (ids, holds): (Vec<_>, Vec<_>) =
            leases.iter().map(|lease| (lease.session.as_bytes(), lease.hold)).unzip();
        let dropped = leases.iter().map(|lease| lease.is_call_dropped.load(Ordering::Relaxed));
        let dropped = Vec::from_iter(dropped);
        let values: Values<'_> = &[
            (&ids, Type::BYTEA_ARRAY),
            (&self.holder, Type::INT8),
            (&holds, Type::INT8_ARRAY),
            (&dropped, Type::BOOL_ARRAY),
        ];
        let (mut freed, mut sessions, mut places) = (Vec::<i64>::new(), Vec::new(), Vec::new());
        for row in &self.database.query(deadline, retry, sql, values).await? {
            freed.push(get(row, 0)?);
            if let place @ 1.. = get::<i64>(row, 2)? {
                sessions.push(get::<i64>(row, 1)?);
                places.push(place);
            }
        }
        // A statement that skips no lock misses only a hold that is lost or deleted.
        let missing = Vec::from_iter(holds.iter().filter(|it| sql == FREE && !freed.contains(it)));
        if !(missing.is_empty() && sessions.is_empty()) {
            let values: Values<'_> = &[
                (&self.holder, Type::INT8),
                (&missing, Type::INT8_ARRAY),
                (&sessions, Type::INT8_ARRAY),
                (&places, Type::INT8_ARRAY),
            ];
            // Nobody reads what a failure leaves, and later statements clear it away.
            drop(self.database.query(deadline, Retry::Always, TIDY, values).await);
        }
        Ok(holds.iter().map(|hold| freed.contains(hold)).collect())
    }

    fn running(&self) -> MutexGuard<'_, BTreeMap<i64, Vec<u8>>> {
        self.running.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Pieces and items lock a session's row often, so it comes back to those that it had to skip.
    async fn renew(&self, period: Duration) -> Result {
        let (deadline, mut due) = (Instant::now() + period, Vec::from_iter(self.running().clone()));
        let sql = &self.database.schema.qualify(RENEW);
        // The last attempts would time out, and that costs their connections.
        while !due.is_empty() && Instant::now() + period / 2 < deadline {
            let (holds, ids): (Vec<_>, Vec<_>) = due.into_iter().unzip();
            let values: Values<'_> = &[
                (&ids, Type::BYTEA_ARRAY),
                (&self.holder, Type::INT8),
                (&holds, Type::INT8_ARRAY),
                (&self.seconds, Type::FLOAT8),
            ];
            let renew = |client: Client| async move { client.query_typed(sql, values).await };
            let skipped = self.database.run_first(deadline, Retry::Always, renew).await?;
            due = skipped
                .iter()
                .map(|row| Ok((get(row, 1)?, get(row, 0)?)))
                .collect::<Result<_>>()?;
            if !due.is_empty() {
                sleep(period / 50).await;
            }
        }
        Ok(())
    }
}

async fn keep_renewing(leases: Weak<Leases>, period: Duration) {
    loop {
        sleep(period).await;
        let Some(leases) = leases.upgrade() else { return };
        // A lease outlasts one failure. If it is then lost, the next append says so.
        drop(leases.renew(period).await);
    }
}

impl Lease {
    /// Takes the session if it is free and nobody waits for it.
    pub(crate) async fn take(&self) -> Result<bool> {
        self.take_by(&self.leases.take).await
    }

    async fn take_by(&self, sql: &str) -> Result<bool> {
        let Some(row) = self.run(sql).await?.pop() else { return Ok(false) };
        self.had_items.store(get(&row, 0)?, Ordering::Relaxed);
        self.was_watched.store(get(&row, 1)?, Ordering::Relaxed);
        self.tell_readers();
        Ok(true)
    }

    /// Whether its holder's listener has anything to hear from the start.
    pub(crate) fn had_news(&self) -> bool {
        self.had_items.load(Ordering::Relaxed) || self.was_watched.load(Ordering::Relaxed)
    }

    /// Tells those who follow the session that its log or its holder has changed.
    pub(crate) fn tell_readers(&self) {
        let was_watched = self.was_watched.load(Ordering::Relaxed);
        self.leases.hints.give_for_hold(&self.session, self.hold, was_watched);
    }

    pub(crate) async fn join_queue(&self) -> Result {
        self.run(JOIN).await.map(drop)
    }

    /// Takes the session if this waiter is next.
    pub(crate) async fn take_in_turn(&self) -> Result<Turn> {
        let Some(row) = self.run(LOOK).await?.pop() else { return Ok(Turn::Deleted) };
        let is_free: bool = get(&row, 0)?;
        let is_taken = is_free && self.take_by(TAKE_IN_TURN).await?;
        Ok(if is_taken { Turn::Now } else { Turn::NotYet })
    }

    /// A failure is ignored, because the lease then expires by itself.
    pub(crate) async fn leave_queue(&self) {
        drop(self.run(LEAVE).await);
    }

    /// A failure is ignored, because the lease then expires by itself.
    pub(crate) async fn free(self: Arc<Self>, frees: &Shared<Self>) {
        let (leases, deadline) = (&self.leases, self.leases.database.deadline());
        if matches!(
            frees.send(self.clone(), deadline).await,
            Ok(Outcome::LeftOut | Outcome::Unknown)
        ) {
            drop(leases.free(FREE, Retry::Always, slice::from_ref(&self), deadline).await);
        }
        self.tell_readers();
    }

    async fn run(&self, sql: &str) -> Result<Vec<Row>> {
        let Leases { database, holder, seconds, .. } = &*self.leases;
        let values: Values<'_> = &[
            (&self.session.as_bytes(), Type::BYTEA),
            (holder, Type::INT8),
            (&self.hold, Type::INT8),
            (seconds, Type::FLOAT8),
        ];
        database.query(database.deadline(), Retry::Always, sql, values).await
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.leases.running().remove(&self.hold);
    }
}
