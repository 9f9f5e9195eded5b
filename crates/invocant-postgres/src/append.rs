//! Adding entries to logs.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};

use invocant_core::store::SessionStatus;
use invocant_core::{Conversation, Metrics};
use invocant_sql::{EntryRow, Step};
use tokio::time::Instant;
use tokio_postgres::Row;
use tokio_postgres::types::{ToSql, Type};

use crate::counts;
use crate::database::{Client, Retry, Value, Values};
use crate::error::{Result, conflict};
use crate::leases::{Lease, Leases};
use crate::new_files::{NewFiles, keep_files};
use crate::planned::plan_once;
use crate::shared::{Outcome, Shared};

/// A larger step goes alone, so that it holds up no other session.
const MAX_SHARED_BYTES: usize = 64 * 1024;

/// The part of the statement that indexes the keys `$19`.
const INDEX_KEYS: &str = ", keyed AS (
    INSERT INTO SCHEMA.invocant_keys (session, hash, position)
    SELECT number, hash, expected + place
    FROM unnest($13, $14, $19) AS new (hold, place, hash) JOIN step USING (hold)
    WHERE hash IS NOT NULL ON CONFLICT DO NOTHING)";

/// The part that stores the entries which `$21` says are children's.
const ADD_CHILDREN: &str = ", children AS (
    INSERT INTO SCHEMA.invocant_child_entries (session, position, ordinal, is_hidden, format, entry)
    SELECT number, expected + place,
        row_number() OVER (PARTITION BY number ORDER BY place) + coalesce((
            SELECT ordinal FROM SCHEMA.invocant_child_entries
            WHERE session = number ORDER BY position DESC LIMIT 1), 0),
        is_hidden, $3, entry
    FROM unnest($13, $14, $15, $17, $21) AS new (hold, place, entry, is_hidden, is_of_child)
    JOIN step USING (hold) WHERE is_of_child)";

/// The part that takes the items `$22` out of their inboxes, and the change of their sessions' rows.
const TAKE_ITEMS: (&str, &str) = (
    ", taken AS (
        DELETE FROM SCHEMA.invocant_items USING step JOIN unnest($13, $22) AS new (hold, took) USING (hold)
        WHERE session = number AND place = took)",
    "items = ARRAY(
        SELECT unnest(old.items) EXCEPT
        SELECT took FROM unnest($13, $22) AS new (hold, took) WHERE new.hold = step.hold ORDER BY 1),",
);

/// The parts of the statement that differ for a step which hides stored entries.
struct Hiding {
    query: &'static str,
    lost_messages: &'static str,
    old_cut: &'static str,
    revision: &'static str,
}

const HIDES_NOTHING: Hiding =
    Hiding { query: "", lost_messages: "0", old_cut: "last_cut", revision: "" };

/// For one step alone, which hides all from the position `$20` on.
const HIDES: Hiding = Hiding {
    query: ", hidden AS (
        UPDATE SCHEMA.invocant_entries SET is_hidden = true
        WHERE session = (SELECT number FROM step) AND position >= $20 AND NOT is_hidden
        RETURNING is_message
    ), hidden_children AS (
        UPDATE SCHEMA.invocant_child_entries SET is_hidden = true
        WHERE session = (SELECT number FROM step) AND position >= $20 AND NOT is_hidden)",
    lost_messages: "(SELECT count(*) FROM hidden WHERE is_message)",
    old_cut: "CASE WHEN last_cut >= $20 THEN (
            SELECT position FROM SCHEMA.invocant_entries
            WHERE session = old.number AND position < $20 AND keeps IS NOT NULL AND NOT is_hidden
            ORDER BY position DESC LIMIT 1
        ) ELSE last_cut END",
    revision: "revision = revision + 1,",
};

/// What an append does about a session that something else is changing, such as a long delete.
#[derive(Clone, Copy, PartialEq)]
enum WhenLocked {
    Wait,
    Skip,
}

/// The parts that a statement has. The server plans each anew, so it gets only those that it needs.
#[derive(Clone, Copy)]
struct Parts {
    when_locked: WhenLocked,
    is_one_step: bool,
    has_keys: bool,
    has_children: bool,
    has_used: bool,
    takes_items: bool,
    hides: bool,
    /// Only a step that goes alone may.
    has_files: bool,
}

impl Parts {
    /// Enough for nearly every step that comes alone. That has nobody to share the cost of planning
    /// with, which is most of the server's work, so this statement is [planned once](plan_once).
    const USUAL: Self = Self {
        when_locked: WhenLocked::Skip,
        is_one_step: true,
        has_keys: true,
        has_children: true,
        has_used: true,
        takes_items: false,
        hides: false,
        has_files: false,
    };

    fn of(when_locked: WhenLocked, appends: &[&Append]) -> Self {
        let rows = || appends.iter().flat_map(|append| append.step.rows());
        Self {
            when_locked,
            is_one_step: appends.len() == 1,
            has_keys: rows().any(|row| row.key_hash().is_some()),
            has_children: rows().any(EntryRow::is_of_child),
            has_used: appends.iter().any(|append| append.step.used().is_some()),
            takes_items: rows().any(|row| row.taken_item().is_some()),
            has_files: appends.iter().any(|append| !append.files.is_empty()),
            hides: appends.iter().any(|append| append.step.hides_from().is_some()),
        }
    }

    fn is_usual(self) -> bool {
        self.when_locked == WhenLocked::Skip && self.is_one_step && !self.takes_items && !self.hides
    }
}

/// The types of the statement's values. `$1` to `$3` are the store's, `$4` to `$12` and `$23` have an
/// element for each step, and the other arrays have one for each entry.
const TYPES: [Type; 23] = [
    Type::INT8,
    Type::FLOAT8,
    Type::INT4,
    Type::BYTEA_ARRAY,
    Type::INT8_ARRAY,
    Type::INT8_ARRAY,
    Type::INT8_ARRAY,
    Type::INT8_ARRAY,
    Type::TEXT_ARRAY,
    Type::INT8_ARRAY,
    Type::BOOL_ARRAY,
    Type::BYTEA_ARRAY,
    Type::INT8_ARRAY,
    Type::INT8_ARRAY,
    Type::TEXT_ARRAY,
    Type::BOOL_ARRAY,
    Type::BOOL_ARRAY,
    Type::INT8_ARRAY,
    Type::INT8_ARRAY,
    Type::INT8,
    Type::BOOL_ARRAY,
    Type::INT8_ARRAY,
    Type::TEXT_ARRAY,
];

/// It gives the holds whose steps were stored, each with the items that waited.
fn statement(parts: Parts) -> String {
    let part = |is_needed, sql| if is_needed { sql } else { "" };
    let skip = part(parts.when_locked == WhenLocked::Skip, "SKIP LOCKED");
    // A kept plan may do a join by reading a whole index, but looks up a single value.
    let (by_id, number) = match parts.is_one_step {
        true => ("AND old.id = ($4)[1]", "(SELECT number FROM step)"),
        false => ("", "step.number"),
    };
    let index_keys = part(parts.has_keys, INDEX_KEYS);
    let add_children = part(parts.has_children, ADD_CHILDREN);
    let (take_items, items) = if parts.takes_items { TAKE_ITEMS } else { ("", "") };
    let total = counts::sum("used", "more::bigint[]");
    let total = format!("used = CASE WHEN more IS NULL THEN used ELSE {total} END,");
    let used = if parts.has_used { &total } else { "" };
    let hiding = if parts.hides { HIDES } else { HIDES_NOTHING };
    let keep_files = parts.has_files.then(|| {
        let keeper = ", keeper AS (SELECT number, expected AS first_position FROM step)";
        format!("{keeper}{}", keep_files(TYPES.len()))
    });
    let keep_files = keep_files.unwrap_or_default();
    let Hiding { query: hide, lost_messages, old_cut, revision } = hiding;
    format!(
        "WITH step AS (
            SELECT number, step.*, serial_base, items
            FROM unnest($4, $5, $6, $7, $8, $9, $10, $11, $12, $23)
                AS step (id, hold, expected, messages, others, status, cut, sets_engine, engine, more)
            JOIN SCHEMA.invocant_sessions AS old USING (id, hold)
            WHERE holder = $1 AND NOT is_revoked AND expected = visible_messages + other_entries
                {by_id}
            FOR NO KEY UPDATE OF old {skip}
        ){hide}, grown AS (
            UPDATE SCHEMA.invocant_sessions AS old
            SET visible_messages = visible_messages + messages - {lost_messages},
                other_entries = other_entries + others + {lost_messages}, {revision} {items} {used}
                status = coalesce(step.status, old.status),
                unsettled = CASE coalesce(step.status, old.status)
                    WHEN 'idle' THEN 0 ELSE unsettled + messages + others END,
                engine = CASE WHEN sets_engine THEN step.engine ELSE old.engine END,
                was_dropped = false, last_cut = coalesce(cut, {old_cut}), updated_at = now(),
                created_at = CASE WHEN updated_at IS NULL THEN now() ELSE created_at END,
                lease_until = clock_timestamp() + make_interval(secs => $2)
            FROM step WHERE old.number = {number} AND messages + others > 0
        ), inserted AS (
            INSERT INTO SCHEMA.invocant_entries
                (session, position, format, entry, is_message, is_hidden, keeps, serial, stored_at)
            SELECT number, expected + place, $3, entry, is_message, is_hidden, keeps,
                serial_base + expected + place, now()
            FROM unnest($13, $14, $15, $16, $17, $18, $21)
                AS new (hold, place, entry, is_message, is_hidden, keeps, is_of_child)
            JOIN step USING (hold) WHERE NOT is_of_child
        ){index_keys}{add_children}{take_items}{keep_files}
        SELECT hold, items, DURABLY FROM step"
    )
}

/// Whether the log has the entries `$2` where a step that expected `$3` would have put them.
const IS_APPENDED: &str = "
    SELECT hold, items FROM SCHEMA.invocant_sessions
    WHERE id = $1 AND cardinality($2) > 0 AND $2 = ARRAY(
        SELECT entry FROM (
            SELECT position, entry FROM SCHEMA.invocant_entries WHERE session = number
            UNION ALL SELECT position, entry FROM SCHEMA.invocant_child_entries WHERE session = number
        ) AS log
        WHERE position >= $3 ORDER BY position LIMIT cardinality($2))";

/// A step, with the hold that it is stored under.
struct Append {
    session: Vec<u8>,
    hold: i64,
    step: Step,
    /// The values of its [`NewFiles`].
    files: Vec<Value>,
    deadline: Instant,
    /// Once the step is stored: the highest number of an item that still waited then, or zero.
    last_item: AtomicI64,
}

impl Append {
    /// Takes the row that says that the step is stored.
    fn stored(&self, row: &Row) -> Result<(), tokio_postgres::Error> {
        let is_taken =
            |item: &i64| self.step.rows().iter().any(|it| it.taken_item() == Some(*item));
        let last_item = row.try_get::<_, Vec<i64>>(1)?.into_iter().rfind(|item| !is_taken(item));
        self.last_item.store(last_item.unwrap_or(0), Ordering::Relaxed);
        Ok(())
    }
}

/// One store's appends.
#[derive(Clone)]
pub(crate) struct Appender {
    leases: Arc<Leases>,
    shared: Shared<Append>,
}

impl Appender {
    /// It runs on the store's thread.
    pub(crate) async fn start(leases: Arc<Leases>) -> Self {
        let (sql, returns) = (statement(Parts::USUAL), "stored int8, waiting int8[], setting text");
        let usual = plan_once(&leases.database, "append", &sql, &TYPES, returns).await;
        let usual = usual.map(|sql| Arc::<str>::from(leases.database.schema.qualify(&sql)));
        let own = leases.clone();
        let together =
            move |appends, deadline| append_together(own.clone(), usual.clone(), appends, deadline);
        Self { shared: Shared::start(&leases.database.runtime, together), leases }
    }

    /// Stores a step once, however often it has to be sent. It runs on the store's thread.
    pub(crate) async fn append(&self, lease: &Lease, step: Step, deadline: Instant) -> Result {
        let is_small =
            step.rows().iter().map(|row| row.json().len()).sum::<usize>() <= MAX_SHARED_BYTES;
        let (session, hold) = (lease.session.clone().into_bytes(), lease.hold);
        let files = NewFiles::of(step.rows()).into_values();
        let is_small = is_small && files.is_empty();
        let append = Arc::new(Append { session, hold, step, files, deadline, last_item: 0.into() });
        let outcome = match is_small && append.step.hides_from().is_none() {
            true => self.shared.send(append.clone(), deadline).await?,
            false => Outcome::LeftOut,
        };
        if outcome == Outcome::Done
            || self.append_alone(&append, outcome == Outcome::Unknown).await?
        {
            let last_item = append.last_item.load(Ordering::Relaxed).cast_unsigned();
            self.leases.hints.listeners.tell_item(&lease.session, hold, last_item);
            lease.tell_readers();
            return Ok(());
        }
        Err(conflict(format!(
            "the session is not at position {}, or was deleted, rewound or forked to, or its lease \
             ran out and another call took it: call again",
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
            let is_stored =
                send(&self.leases, &client, None, WhenLocked::Wait, &[append]).await?[0];
            if is_stored || !is_repeat {
                return Ok(is_stored);
            }
            let rows = client.query_typed(is_appended, values).await?;
            rows.first().map_or(Ok(false), |row| append.stored(row).map(|()| true))
        };
        database.run(append.deadline, Retry::Always, attempt).await
    }
}

async fn append_together(
    leases: Arc<Leases>,
    usual: Option<Arc<str>>,
    appends: Vec<Arc<Append>>,
    deadline: Instant,
) -> Result<Vec<bool>> {
    let (leases, appends) = (&*leases, &Vec::from_iter(appends.iter().map(Arc::as_ref)));
    let usual = usual.as_deref();
    let attempt = |client: Client| async move {
        send(leases, &client, usual, WhenLocked::Skip, appends).await
    };
    leases.database.run(deadline, Retry::Never, attempt).await
}

/// Says of each step whether it was stored. `usual` stands for the statement of [`Parts::USUAL`].
async fn send(
    leases: &Leases,
    client: &Client,
    usual: Option<&str>,
    when_locked: WhenLocked,
    appends: &[&Append],
) -> Result<Vec<bool>, tokio_postgres::Error> {
    let steps = || appends.iter().map(|append| &append.step);
    let rows = || steps().flat_map(Step::rows);
    let holds_of_rows = appends
        .iter()
        .flat_map(|append| std::iter::repeat_n(append.hold, append.step.rows().len()));
    let hides_from = steps().find_map(Step::hides_from);
    let engines = steps().map(|step| step.engine().flatten().map(str::as_bytes));
    let values: [&(dyn ToSql + Sync); TYPES.len()] = [
        &leases.holder,
        &leases.seconds,
        &Conversation::VERSION.cast_signed(),
        &Vec::from_iter(appends.iter().map(|append| &append.session)),
        &Vec::from_iter(appends.iter().map(|append| append.hold)),
        &Vec::from_iter(steps().map(Step::expected)),
        &Vec::from_iter(steps().map(Step::messages)),
        &Vec::from_iter(steps().map(Step::others)),
        &Vec::from_iter(steps().map(|step| step.status().map(SessionStatus::as_str))),
        &Vec::from_iter(steps().map(Step::last_cut)),
        &Vec::from_iter(steps().map(|step| step.engine().is_some())),
        &Vec::from_iter(engines),
        &Vec::from_iter(holds_of_rows),
        &Vec::from_iter(steps().flat_map(|step| 0..step.rows().len() as i64)),
        &Vec::from_iter(rows().map(EntryRow::json)),
        &Vec::from_iter(rows().map(EntryRow::is_message)),
        &Vec::from_iter(rows().map(EntryRow::is_hidden)),
        &Vec::from_iter(rows().map(EntryRow::keeps)),
        &Vec::from_iter(rows().map(EntryRow::key_hash)),
        &hides_from,
        &Vec::from_iter(rows().map(EntryRow::is_of_child)),
        &Vec::from_iter(rows().map(EntryRow::taken_item)),
        &Vec::from_iter(steps().map(|step| Some(counts::change(step.used()?, Metrics::default())))),
    ];
    let (mut values, parts) =
        (Vec::from_iter(values.into_iter().zip(TYPES)), Parts::of(when_locked, appends));
    for (value, of) in appends.iter().flat_map(|append| &append.files) {
        values.push((&**value, of.clone()));
    }
    let sql = match usual.filter(|_| parts.is_usual()) {
        Some(usual) => usual,
        None => &leases.database.schema.qualify(&statement(parts)),
    };
    let mut are_stored = vec![false; appends.len()];
    for row in &client.query_typed(sql, &values).await? {
        let hold: i64 = row.try_get(0)?;
        if let Some(index) = appends.iter().position(|append| append.hold == hold) {
            appends[index].stored(row)?;
            are_stored[index] = true;
        }
    }
    Ok(are_stored)
}
