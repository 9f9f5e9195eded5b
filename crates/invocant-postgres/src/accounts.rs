//! Accounts and their reservations.
//!
//! A whole company may share one account, whose row each reservation locks until its commit. So those
//! that wait share a statement. Each statement locks its accounts first and in the order of their keys.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use invocant_core::store::{Account, Accounts, Reservation, StoreFuture};
use invocant_core::{Budget, Metrics};
use invocant_sql::integer;
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_postgres::types::Type;

use crate::counts::{change, metrics, sum};
use crate::database::{Database, Retry, Values, bytes};
use crate::error::{Result, unavailable};
use crate::rows::get;
use crate::shared::{Outcome, Shared};

const CREATE: &str = "
    INSERT INTO SCHEMA.invocant_accounts (key)
    SELECT key FROM unnest($1) AS key ORDER BY key ON CONFLICT DO NOTHING";

/// A row that is locked is being settled or deleted.
const RENEW: &str = "
    UPDATE SCHEMA.invocant_reservations SET expires_at = clock_timestamp() + make_interval(secs => $3)
    WHERE (account, id) IN (
        SELECT account, id FROM SCHEMA.invocant_reservations
        JOIN unnest($1, $2) AS renewed (account, id) USING (account, id)
        FOR NO KEY UPDATE OF invocant_reservations SKIP LOCKED)
    RETURNING set_config('synchronous_commit', 'off', true)";

const READ: &str = "
    SELECT charge, ARRAY(
        SELECT least(sum(count), 9223372036854775807)::bigint
        FROM SCHEMA.invocant_reservations, unnest(most) WITH ORDINALITY AS counts (count, place)
        WHERE account = $1 AND expires_at > now() GROUP BY place ORDER BY place)
    FROM SCHEMA.invocant_accounts WHERE key = $1";

const DELETE: &str = "DELETE FROM SCHEMA.invocant_accounts WHERE key = $1 RETURNING DURABLY";

/// The part of a statement that adds each row of `changed` to its account's charge.
fn charging() -> String {
    format!(
        "charged AS (
            UPDATE SCHEMA.invocant_accounts SET charge = {}
            FROM (
                SELECT account, array_agg(total ORDER BY place) AS totals FROM (
                    SELECT account, place, sum(count) AS total
                    FROM changed, unnest(change) WITH ORDINALITY AS counts (count, place)
                    GROUP BY account, place) AS figures
                GROUP BY account) AS sums
            WHERE key = account)",
        sum("charge", "totals")
    )
}

/// Makes each reservation whose accounts all have a charge within `$6` to `$8`. It gives their ids,
/// and how many of the accounts `$5` exist. A refusal waits for no disk.
fn reserve_statement() -> String {
    format!(
        "WITH locked AS (
            SELECT key, charge FROM SCHEMA.invocant_accounts WHERE key = ANY ($5)
            ORDER BY key FOR NO KEY UPDATE
        ), roomy AS (
            SELECT key FROM locked JOIN unnest($5, $6, $7, $8) AS room (key, calls, tokens, cost) USING (key)
            WHERE (charge[1] > calls OR charge[2]::numeric + charge[3] > tokens OR charge[4] > cost)
                IS NOT TRUE
        ), asked AS (
            SELECT * FROM unnest($1, $2, $3) AS asked (account, id, most)
        ), changed AS (
            INSERT INTO SCHEMA.invocant_reservations (account, id, expires_at, most)
            SELECT account, id, clock_timestamp() + make_interval(secs => $4), most::bigint[]
            FROM asked WHERE id NOT IN (SELECT id FROM asked WHERE account NOT IN (TABLE roomy))
            RETURNING account, id, most AS change
        ), forgotten AS (
            DELETE FROM SCHEMA.invocant_reservations
            WHERE account = ANY (ARRAY(TABLE roomy)) AND expires_at < now() - interval '1 day'
        ), {}
        SELECT ARRAY(SELECT id FROM changed), (SELECT count(*) FROM locked),
            CASE WHEN EXISTS (TABLE changed) THEN DURABLY
                ELSE set_config('synchronous_commit', 'off', true) END",
        charging()
    )
}

/// It reaches the disk with the next step that any session saves.
fn settle_statement() -> String {
    format!(
        "WITH locked AS (
            SELECT key FROM SCHEMA.invocant_accounts WHERE key = ANY ($1) ORDER BY key FOR NO KEY UPDATE
        ), changed AS (
            DELETE FROM SCHEMA.invocant_reservations AS old
            USING unnest($1, $2, $3) AS settled (key, id, change)
            WHERE account = key AND old.id = settled.id AND key = ANY (ARRAY(TABLE locked))
            RETURNING account, change::bigint[]
        ), {}
        SELECT set_config('synchronous_commit', 'off', true)",
        charging()
    )
}

/// A reservation, and what a statement adds to the charges of its accounts.
struct Operation {
    reservation: Reservation,
    change: String,
}

#[derive(Clone, Copy)]
enum Verb {
    Reserve,
    Renew,
    Settle,
}

/// One store's accounts.
#[derive(Clone)]
pub(crate) struct Ledger {
    statements: Statements,
    /// One for each [`Verb`].
    shared: Arc<[Shared<Operation>; 3]>,
    /// The reservations that are being made. Each channel closes once that is over.
    under_way: Arc<Mutex<BTreeMap<u64, watch::Receiver<()>>>>,
}

impl Ledger {
    pub(crate) fn start(database: Arc<Database>, lease: Duration) -> Self {
        let statements = Statements { database, lease };
        let shared = [Verb::Reserve, Verb::Renew, Verb::Settle].map(|verb| {
            let own = statements.clone();
            Shared::start(&statements.database.runtime, move |operations, deadline| {
                let own = own.clone();
                async move { own.run(verb, &operations, deadline, Retry::Never).await }
            })
        });
        Self { statements, shared: Arc::new(shared), under_way: Arc::default() }
    }

    /// Does `verb` on the store's thread, after any attempt to make the reservation.
    fn submit<'a>(
        &'a self,
        verb: Verb,
        reservation: &'a Reservation,
        change: String,
    ) -> StoreFuture<'a, bool> {
        Box::pin(async move {
            let (database, id) = (&self.statements.database, reservation.id());
            let (earlier, making) = match verb {
                Verb::Reserve => (None, Some(Making::begin(self, id))),
                _ => (self.under_way().get(&id).cloned(), None),
            };
            let operation = Arc::new(Operation { reservation: reservation.clone(), change });
            let ledger = self.clone();
            let work = async move {
                let _making = making;
                if let Some(mut earlier) = earlier {
                    _ = earlier.changed().await;
                }
                ledger.run(verb, operation).await
            };
            database.spawn(work).await
        })
    }

    async fn run(&self, verb: Verb, operation: Arc<Operation>) -> Result<bool> {
        let (statements, deadline) = (&self.statements, self.statements.database.deadline());
        let retry =
            match (self.shared[verb as usize].send(operation.clone(), deadline).await?, verb) {
                (Outcome::Done, _) => return Ok(true),
                // It may have been made, and must not be made twice.
                (Outcome::Unknown, Verb::Reserve) => {
                    let reservation = operation.reservation.clone();
                    let change = change(Metrics::default(), reservation.most());
                    let undo = [Arc::new(Operation { reservation, change })];
                    statements.run(Verb::Settle, &undo, deadline, Retry::Always).await?;
                    Retry::UnlessSent
                }
                // There was no room for all that came with it, and there may be for it alone.
                (_, Verb::Reserve) => Retry::UnlessSent,
                _ => Retry::Always,
            };
        Ok(statements.run(verb, &[operation], deadline, retry).await? == [true])
    }

    fn under_way(&self) -> MutexGuard<'_, BTreeMap<u64, watch::Receiver<()>>> {
        self.under_way.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Lists a reservation as under way for as long as it lives.
struct Making {
    ledger: Ledger,
    id: u64,
    _sender: watch::Sender<()>,
}

impl Making {
    fn begin(ledger: &Ledger, id: u64) -> Self {
        let (sender, receiver) = watch::channel(());
        ledger.under_way().insert(id, receiver);
        Self { ledger: ledger.clone(), id, _sender: sender }
    }
}

impl Drop for Making {
    fn drop(&mut self) {
        self.ledger.under_way().remove(&self.id);
    }
}

#[derive(Clone)]
struct Statements {
    database: Arc<Database>,
    lease: Duration,
}

impl Statements {
    /// Says of each operation whether it was done.
    async fn run(
        &self,
        verb: Verb,
        operations: &[Arc<Operation>],
        deadline: Instant,
        retry: Retry,
    ) -> Result<Vec<bool>> {
        let (mut keys, mut ids, mut changes) = (Vec::new(), Vec::new(), Vec::new());
        for operation in operations {
            for (key, _) in operation.reservation.accounts() {
                keys.push(key.as_bytes());
                ids.push(operation.reservation.id().cast_signed());
                changes.push(operation.change.as_str());
            }
        }
        let (database, seconds) = (&self.database, self.lease.as_secs_f64());
        let values: Values<'_> = &[
            (&keys, Type::BYTEA_ARRAY),
            (&ids, Type::INT8_ARRAY),
            (&changes, Type::TEXT_ARRAY),
            (&seconds, Type::FLOAT8),
        ];
        let (sql, values) = match verb {
            Verb::Reserve => return self.reserve(operations, values, deadline, retry).await,
            Verb::Renew => (RENEW.to_owned(), [&values[..2], &values[3..]].concat()),
            Verb::Settle => (settle_statement(), values[..3].to_vec()),
        };
        database.query(deadline, retry, &sql, &values).await?;
        Ok(vec![true; operations.len()])
    }

    async fn reserve(
        &self,
        operations: &[Arc<Operation>],
        values: Values<'_>,
        deadline: Instant,
        retry: Retry,
    ) -> Result<Vec<bool>> {
        let (keys, [calls, tokens, cost]) = room(operations);
        let room: Values<'_> = &[
            (&keys, Type::BYTEA_ARRAY),
            (&calls, Type::INT8_ARRAY),
            (&tokens, Type::INT8_ARRAY),
            (&cost, Type::INT8_ARRAY),
        ];
        let (database, sql, values) =
            (&self.database, reserve_statement(), [values, room].concat());
        loop {
            let rows = database.query(deadline, retry, &sql, &values).await?;
            let row = rows.first().ok_or_else(|| unavailable("a reservation got no answer"))?;
            let (made, found): (Vec<i64>, i64) = (get(row, 0)?, get(row, 1)?);
            if found < keys.len() as i64 {
                database.query(deadline, Retry::Always, CREATE, &room[..1]).await?;
                if made.is_empty() {
                    continue;
                }
            }
            let is_made = |it: &Arc<Operation>| made.contains(&it.reservation.id().cast_signed());
            return Ok(operations.iter().map(is_made).collect());
        }
    }
}

/// Each account's key, and the highest charge in requests, tokens and cost that leaves room for all of
/// these reservations.
fn room(operations: &[Arc<Operation>]) -> (Vec<&[u8]>, [Vec<Option<i64>>; 3]) {
    let mut accounts = BTreeMap::<&[u8], (Budget, Metrics)>::new();
    for Operation { reservation, .. } in operations.iter().map(Arc::as_ref) {
        for (key, budget) in reservation.accounts() {
            let (least, most) = accounts.entry(key.as_bytes()).or_default();
            (*least, *most) = (least.and(*budget), *most + reservation.most());
        }
    }
    let mut columns = [Vec::new(), Vec::new(), Vec::new()];
    for (budget, most) in accounts.values() {
        let limits = [
            (budget.max_llm_calls(), most.llm_calls()),
            (budget.max_tokens(), most.input_tokens().saturating_add(most.output_tokens())),
            (budget.max_cost(), most.cost()),
        ];
        for (column, (limit, most)) in columns.iter_mut().zip(limits) {
            column.push(limit.map(|limit| limit.checked_sub(most).map_or(-1, integer)));
        }
    }
    (accounts.into_keys().collect(), columns)
}

impl Accounts for Ledger {
    fn reserve<'a>(&'a self, reservation: &'a Reservation) -> StoreFuture<'a, bool> {
        self.submit(Verb::Reserve, reservation, change(reservation.most(), Metrics::default()))
    }

    fn renew<'a>(&'a self, reservation: &'a Reservation) -> StoreFuture<'a, ()> {
        Box::pin(async { self.submit(Verb::Renew, reservation, String::new()).await.map(drop) })
    }

    fn settle<'a>(&'a self, reservation: &'a Reservation, used: Metrics) -> StoreFuture<'a, ()> {
        let settling = self.submit(Verb::Settle, reservation, change(used, reservation.most()));
        Box::pin(async { settling.await.map(drop) })
    }

    fn read_account<'a>(&'a self, key: &'a str) -> StoreFuture<'a, Account> {
        Box::pin(async move {
            let rows = self.statements.database.ask(Retry::Always, READ, vec![bytes(key)]).await?;
            let Some(row) = rows.first() else { return Ok(Account::default()) };
            Ok(Account::new(metrics(get(row, 0)?), metrics(get(row, 1)?)))
        })
    }

    fn delete_account<'a>(&'a self, key: &'a str) -> StoreFuture<'a, ()> {
        let database = &self.statements.database;
        Box::pin(async move {
            database.ask(Retry::UnlessSent, DELETE, vec![bytes(key)]).await.map(drop)
        })
    }

    fn lease(&self) -> Duration {
        self.statements.lease
    }
}
