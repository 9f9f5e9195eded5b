//! Serving a store's listeners: one task, with one query at a time for all of them.

use std::collections::BTreeSet;
use std::sync::{Arc, Weak};
use std::time::Duration;

use invocant_core::store::inbox::Pulse;
use invocant_sql::{Change, Round};
use tokio::time::{Instant, sleep, timeout_at};
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use crate::database::{Client, Database, Retry, Values};
use crate::error::{Result, check_key};
use crate::hints::{Hints, Receiver};
use crate::rows::{get, text};

/// How often all listeners are served, whether or not a hint has come.
const PERIOD: Duration = Duration::from_millis(200);
/// A slow round puts off the next, but by no more than this.
const LONGEST_REST: Duration = Duration::from_secs(1);
/// How long a session counts as watched after its watcher's process last said so.
const WATCH_LEASE: Duration = Duration::from_secs(6);

/// The columns of a session's row that [`pulse`] reads, after any two others. The base of the serials
/// moves when entries are erased, and a new session's is random, so it serves as the revision.
pub(crate) const PULSE: &str = "
    visible_messages + other_entries, serial_base, coalesce(items[cardinality(items)], 0),
    last_piece, coalesce(lease_until > clock_timestamp(), false),
    EXISTS (SELECT FROM SCHEMA.invocant_watchers AS watcher
        WHERE watcher.session = id AND watches_until > now())";

/// The sessions `$2`, and with `$3` the holds of the store `$1` that have news. It finds those from
/// the news, so a hold that has none is neither sent, read nor returned.
fn round_statement() -> String {
    format!(
        "SELECT id, CASE WHEN holder = $1 THEN hold END, {PULSE}, updated_at IS NOT NULL
        FROM (
            SELECT wanted, bool_or(is_read) AS is_read FROM (
                SELECT unnest($2), true
                UNION ALL SELECT id, false FROM SCHEMA.invocant_sessions
                WHERE $3 AND alerted = $1 AND items <> '{{}}'
                UNION ALL SELECT session, false FROM SCHEMA.invocant_watchers
                WHERE $3 AND watches_until > now()
            ) AS reasons (wanted, is_read) GROUP BY wanted
        ) AS asked, LATERAL (SELECT * FROM SCHEMA.invocant_sessions WHERE id = wanted LIMIT 1) AS found
        WHERE is_read OR holder = $1
        UNION ALL SELECT NULL, hold, 0, 0, 0, 0, false, false, false
        FROM SCHEMA.invocant_deleted_holds WHERE $3 AND holder = $1"
    )
}

/// Says that the store `$1` watches the sessions `$2` for `$4` seconds more, and no longer watches
/// `$3`. It also clears away the rows of stores that died. None of that needs to be durable.
const WATCH: &str = "
    WITH ended AS (
        DELETE FROM SCHEMA.invocant_watchers WHERE (session, store) IN (
            SELECT session, store FROM SCHEMA.invocant_watchers
            WHERE CASE store WHEN $1 THEN session = ANY ($3) ELSE watches_until < now() END
            FOR UPDATE SKIP LOCKED)
    ), renewed AS (
        INSERT INTO SCHEMA.invocant_watchers (session, store, watches_until)
        SELECT unnest($2), $1, clock_timestamp() + make_interval(secs => $4)
        ON CONFLICT (session, store) DO UPDATE SET watches_until = excluded.watches_until
    )
    SELECT set_config('synchronous_commit', 'off', true)";

pub(crate) fn pulse(row: &Row) -> Result<Pulse> {
    let number = |column| get(row, column).map(i64::cast_unsigned);
    Ok(Pulse::new(number(2)?, number(3)?)
        .with_last(number(4)?, number(5)?)
        .with_is_held(get(row, 6)?)
        .with_is_watched(get(row, 7)?))
}

/// Runs for as long as the store does. A failure is ignored, because the next period mends it.
pub(crate) async fn keep_polling(database: Weak<Database>, hints: Arc<Hints>) {
    let (listeners, mut next_poll) = (&hints.listeners, Instant::now());
    let (mut watches, mut receiver) = (Watches::default(), Receiver::default());
    loop {
        if listeners.is_empty() {
            hints.is_due.notified().await;
            // A call that is over within a period has then cost no query.
            next_poll = Instant::now() + PERIOD;
        } else {
            drop(timeout_at(next_poll, hints.is_due.notified()).await);
        }
        let Some(database) = database.upgrade() else { return };
        let started = Instant::now();
        let is_time = started >= next_poll;
        if is_time {
            listeners.note(Change::Any);
        }
        drop(watches.write(&database, &hints).await);
        if let Some(round) = listeners.begin_round() {
            receiver.keep_receiving(&database, &hints);
            drop(serve(&database, &hints, round).await);
        }
        drop(database);
        // However many listen and however many hints come, this leaves its connection half idle.
        let rest = started.elapsed().min(LONGEST_REST);
        if is_time {
            next_poll = Instant::now() + PERIOD.max(rest);
        }
        if rest >= Duration::from_millis(1) {
            sleep(rest).await;
        }
    }
}

async fn serve(database: &Database, hints: &Hints, mut round: Round) -> Result {
    let sessions = Vec::from_iter(round.sessions().map(str::as_bytes));
    let values: Values<'_> = &[
        (&hints.store, Type::INT8),
        (&sessions, Type::BYTEA_ARRAY),
        (&round.wants_holds(), Type::BOOL),
    ];
    let mut watched_holds = BTreeSet::new();
    for row in &query(database, &round_statement(), values).await? {
        let is_deleted = get::<Option<&[u8]>>(row, 0)?.is_none();
        let pulse = if is_deleted { Pulse::gone() } else { pulse(row)? };
        if let Some(hold) = get(row, 1)? {
            round.found_hold(hold, pulse);
            watched_holds.extend(pulse.is_watched().then_some(hold));
        }
        if get(row, 8)? {
            round.found(&text(row)?, pulse);
        }
    }
    if round.wants_holds() {
        hints.set_watched_holds(watched_holds);
    }
    hints.listeners.end_round(&round);
    Ok(())
}

/// A Stop must not wait behind a crowd of reads, so this goes ahead of them.
async fn query(database: &Database, sql: &str, values: Values<'_>) -> Result<Vec<Row>> {
    let sql = &database.schema.qualify(sql);
    let statement = |client: Client| async move { client.query_typed(sql, values).await };
    database.run_first(database.deadline(), Retry::Never, statement).await
}

/// What the database says that this store watches.
#[derive(Default)]
struct Watches {
    written: BTreeSet<String>,
    /// When to write all of it again, if there is anything to write.
    renewal: Option<Instant>,
}

impl Watches {
    async fn write(&mut self, database: &Database, hints: &Hints) -> Result {
        let now = Instant::now();
        let renews = self.renewal.is_some_and(|renewal| now >= renewal);
        if !hints.listeners.take_are_watchers_changed() && !renews {
            return Ok(());
        }
        let mut watched = hints.listeners.watched();
        // No session has such an id, and it would fail the statement for all.
        watched.retain(|id| check_key(id).is_ok());
        let kept = watched.iter().filter(|id| renews || !self.written.contains(*id));
        let kept = Vec::from_iter(kept.map(String::as_bytes));
        let ended = Vec::from_iter(self.written.difference(&watched).map(String::as_bytes));
        let values: Values<'_> = &[
            (&hints.store, Type::INT8),
            (&kept, Type::BYTEA_ARRAY),
            (&ended, Type::BYTEA_ARRAY),
            (&WATCH_LEASE.as_secs_f64(), Type::FLOAT8),
        ];
        // If the statement fails, the next period tries again.
        let renewal = self.renewal.replace(now + PERIOD).filter(|_| !renews);
        if !(kept.is_empty() && ended.is_empty()) {
            query(database, WATCH, values).await?;
        }
        watched.symmetric_difference(&self.written).for_each(|id| hints.give(Change::inbox(id)));
        self.renewal = (!watched.is_empty()).then(|| renewal.unwrap_or(now + WATCH_LEASE / 3));
        self.written = watched;
        Ok(())
    }
}
