//! Adding entries to logs.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use invocant_core::Conversation;
use invocant_core::store::SessionStatus;
use invocant_sql::{EntryRow, Step};
use tokio::time::Instant;
use tokio_postgres::types::Type;

use crate::database::{Client, Retry, Values};
use crate::error::{Result, conflict};
use crate::leases::{Lease, Leases};
use crate::shared::{Outcome, Shared};

/// A larger step goes alone, so that it holds up no other session.
const MAX_SHARED_BYTES: usize = 64 * 1024;

/// `$1` to `$3` are the store's, `$4` to `$10` have an element for each step, and the rest have one
/// for each entry. It gives the holds whose steps were stored.
macro_rules! append {
    ($when_locked:literal) => {
        concat!(
            "WITH step AS (
                SELECT number, step.*, session.messages + session.facts AS start, session.rewinds
                FROM unnest($4, $5, $6, $7, $8, $9, $10)
                    AS step (id, hold, expected, messages, facts, status, cut)
                JOIN SCHEMA.invocant_sessions AS session USING (id, hold)
                WHERE holder = $1 AND expected = session.messages + session.facts
                FOR NO KEY UPDATE OF session ",
            $when_locked,
            "), grown AS (
                UPDATE SCHEMA.invocant_sessions AS old
                SET messages = old.messages + step.messages, facts = old.facts + step.facts,
                    status = coalesce(step.status, old.status),
                    unsettled = CASE coalesce(step.status, old.status)
                        WHEN 'idle' THEN 0 ELSE unsettled + step.messages + step.facts END,
                    last_cut = coalesce(cut, last_cut), updated_at = now(),
                    created_at = CASE WHEN updated_at IS NULL THEN now() ELSE created_at END,
                    lease_until = clock_timestamp() + make_interval(secs => $2)
                FROM step WHERE old.number = step.number AND step.messages + step.facts > 0
            ), inserted AS (
                INSERT INTO SCHEMA.invocant_entries
                    (session, position, format, entry, is_message, keeps, rewinds, stored_at)
                SELECT number, start + place, $3, entry, is_message, keeps, rewinds, now()
                FROM unnest($11, $12, $13, $14, $15) AS new (hold, place, entry, is_message, keeps)
                JOIN step USING (hold)
            )
            SELECT hold FROM step"
        )
    };
}

const APPEND: &str = append!("");
/// It does not wait for a session that is being changed by something else, such as a long delete.
const APPEND_TOGETHER: &str = append!("SKIP LOCKED");

/// Whether the log has the entries `$2` where a step that expected `$3` would have put them.
const IS_APPENDED: &str = "
    SELECT 1 FROM SCHEMA.invocant_sessions WHERE id = $1 AND cardinality($2) > 0 AND $2 = ARRAY(
        SELECT entry FROM SCHEMA.invocant_entries WHERE session = number
        ORDER BY position OFFSET $3 LIMIT cardinality($2))";

/// A step, with the hold that it is stored under.
struct Append {
    session: Vec<u8>,
    hold: i64,
    step: Step,
    deadline: Instant,
}

/// One store's appends.
#[derive(Clone)]
pub(crate) struct Appender {
    leases: Arc<Leases>,
    shared: Shared<Append>,
}

impl Appender {
    pub(crate) fn start(leases: Arc<Leases>) -> Self {
        let own = leases.clone();
        let together = move |appends, deadline| append_together(own.clone(), appends, deadline);
        Self { shared: Shared::start(&leases.database.runtime, together), leases }
    }

    /// Stores a step once, however often it has to be sent. It runs on the store's thread.
    pub(crate) async fn append(&self, lease: &Lease, step: Step, deadline: Instant) -> Result {
        let is_small =
            step.rows().iter().map(|row| row.json().len()).sum::<usize>() <= MAX_SHARED_BYTES;
        let append =
            Arc::new(Append { session: lease.session.clone(), hold: lease.hold, step, deadline });
        let outcome = match is_small {
            true => self.shared.send(append.clone(), deadline).await?,
            false => Outcome::LeftOut,
        };
        if outcome == Outcome::Done
            || self.append_alone(&append, outcome == Outcome::Unknown).await?
        {
            return Ok(());
        }
        Err(conflict(format!(
            "the session is not at position {}, or was deleted, or its lease ran out and another \
             call took it: call again",
            append.step.expected()
        )))
    }

    /// The expected count keeps a second attempt from storing the step again. That attempt then has
    /// to find out whether the first is what changed the count.
    async fn append_alone(&self, append: &Append, was_sent: bool) -> Result<bool> {
        let (database, step) = (&self.leases.database, &append.step);
        let (was_sent, is_appended) =
            (&AtomicBool::new(was_sent), &database.schema.qualify(IS_APPENDED));
        let entries = Vec::from_iter(step.rows().iter().map(EntryRow::json));
        let values: Values<'_> = &[
            (&append.session, Type::BYTEA),
            (&entries, Type::TEXT_ARRAY),
            (&step.expected(), Type::INT8),
        ];
        let attempt = |client: Client| async move {
            let is_repeat = was_sent.swap(true, Ordering::Relaxed);
            Ok(!send(&self.leases, &client, APPEND, &[append]).await?.is_empty()
                || (is_repeat && !client.query_typed(is_appended, values).await?.is_empty()))
        };
        database.run(append.deadline, Retry::Always, attempt).await
    }
}

async fn append_together(
    leases: Arc<Leases>,
    appends: Vec<Arc<Append>>,
    deadline: Instant,
) -> Result<Vec<bool>> {
    let (leases, appends) = (&*leases, &Vec::from_iter(appends.iter().map(Arc::as_ref)));
    let attempt =
        |client: Client| async move { send(leases, &client, APPEND_TOGETHER, appends).await };
    let stored = leases.database.run(deadline, Retry::Never, attempt).await?;
    Ok(appends.iter().map(|append| stored.contains(&append.hold)).collect())
}

async fn send(
    leases: &Leases,
    client: &Client,
    sql: &str,
    appends: &[&Append],
) -> Result<Vec<i64>, tokio_postgres::Error> {
    let steps = || appends.iter().map(|append| &append.step);
    let rows = || steps().flat_map(Step::rows);
    let holds_of_rows = appends
        .iter()
        .flat_map(|append| std::iter::repeat_n(append.hold, append.step.rows().len()));
    let values: Values<'_> = &[
        (&leases.holder, Type::INT8),
        (&leases.seconds, Type::FLOAT8),
        (&Conversation::VERSION.cast_signed(), Type::INT4),
        (&Vec::from_iter(appends.iter().map(|append| &append.session)), Type::BYTEA_ARRAY),
        (&Vec::from_iter(appends.iter().map(|append| append.hold)), Type::INT8_ARRAY),
        (&Vec::from_iter(steps().map(Step::expected)), Type::INT8_ARRAY),
        (&Vec::from_iter(steps().map(Step::messages)), Type::INT8_ARRAY),
        (&Vec::from_iter(steps().map(Step::facts)), Type::INT8_ARRAY),
        (
            &Vec::from_iter(steps().map(|step| step.status().map(SessionStatus::as_str))),
            Type::TEXT_ARRAY,
        ),
        (&Vec::from_iter(steps().map(Step::last_cut)), Type::INT8_ARRAY),
        (&Vec::from_iter(holds_of_rows), Type::INT8_ARRAY),
        (&Vec::from_iter(steps().flat_map(|step| 0..step.rows().len() as i64)), Type::INT8_ARRAY),
        (&Vec::from_iter(rows().map(EntryRow::json)), Type::TEXT_ARRAY),
        (&Vec::from_iter(rows().map(EntryRow::is_message)), Type::BOOL_ARRAY),
        (&Vec::from_iter(rows().map(EntryRow::keeps)), Type::INT8_ARRAY),
    ];
    let stored = client.query_typed(&leases.database.schema.qualify(sql), values).await?;
    stored.iter().map(|row| row.try_get(0)).collect()
}
