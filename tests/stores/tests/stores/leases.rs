//! Holders that live, stall or die.

use std::time::Duration;

use futures::FutureExt;
use futures::executor::block_on;
use futures::future::try_join_all;
use invocant_core::Message;
use invocant_core::store::{AppendLog, HistoryStore, ReadLog, Session, StoreErrorKind};
use invocant_postgres::PostgresStore;
use invocant_sqlite::SqliteStore;
use invocant_store_tests::open;

use crate::support::{Database, Worker, read, texts, until};

on_both_databases!(
    a_default_lease_ends_within_30_seconds,
    leases_are_renewed_while_nothing_is_polled,
    a_holder_that_lost_its_lease_can_neither_write_nor_free,
    a_lease_that_ran_out_is_kept_if_nobody_took_it,
    a_stopped_process_loses_its_session_after_its_lease,
    a_waiter_that_died_is_passed_over,
    a_hold_outlives_its_store_and_leaves_nothing_behind,
    a_time_out_of_range_is_refused_by_name,
);

fn expire(database: &Database) {
    database.either(
        "UPDATE slots SET lease_ms = 0",
        "UPDATE invocant_sessions SET lease_until = '2000-01-01'",
    );
}

/// A process whose call holds the session `s`, in a tool that never returns.
fn holder(database: &Database, lease_ms: u64) -> Worker {
    let mut worker = Worker::spawn("hang", database, "s", lease_ms);
    worker.start();
    while worker.line() != "working" {}
    worker
}

async fn a_default_lease_ends_within_30_seconds(database: &Database) {
    let store: Box<dyn HistoryStore> = match database.is_sqlite() {
        true => Box::new(SqliteStore::open(&database.location).await.unwrap()),
        false => Box::new(PostgresStore::connect(&database.location).await.unwrap()),
    };
    let _hold = store.hold(Session::new("s")).await.unwrap();
    let seconds = database.number(
        "SELECT lease_ms / 1000 FROM slots",
        "SELECT extract(epoch FROM lease_until - now())::int FROM invocant_sessions",
    );
    assert!((1..=25).contains(&seconds), "{seconds}");
}

async fn leases_are_renewed_while_nothing_is_polled(database: &Database) {
    let store = open(&database.location, Duration::from_millis(400)).await.unwrap();
    let ids = Vec::from_iter((0..50).map(|number| number.to_string()));
    let _holds = try_join_all(ids.iter().map(|id| store.hold(Session::new(id)))).await.unwrap();
    let mut wait = store.hold(Session::new("0"));
    assert!((&mut wait).now_or_never().is_none());
    // On SQLite a heartbeat comes every 100 ms, and renews all.
    let end = |which: &str| {
        database.number(
            "SELECT heartbeats * 100 FROM slots",
            &format!(
                "SELECT (extract(epoch FROM {which}(lease_until)) * 1000)::bigint FROM (
                    SELECT lease_until FROM invocant_sessions
                    UNION SELECT waits_until FROM invocant_waiters) AS leases"
            ),
        )
    };
    let latest = end("max");
    until(|| end("min") > latest + 400);
}

async fn a_holder_that_lost_its_lease_can_neither_write_nor_free(database: &Database) {
    let (first, second) = (database.open().await, database.open().await);
    let lost = first.hold(Session::new("s")).await.unwrap();
    expire(database);
    let taken = second.hold(Session::new("s")).await.unwrap();
    let error =
        lost.append_log(AppendLog::new(0, &[Message::user("lost").into()])).await.unwrap_err();
    assert_eq!(error.kind(), StoreErrorKind::Conflict);
    lost.release().await;
    taken.append_log(AppendLog::new(0, &[Message::user("taken").into()])).await.unwrap();
    assert_eq!(texts(&read(&*first, "s").await), ["taken"]);
}

async fn a_lease_that_ran_out_is_kept_if_nobody_took_it(database: &Database) {
    let (first, second) = (database.open().await, database.open().await);
    let hold = first.hold(Session::new("s")).await.unwrap();
    expire(database);
    hold.append_log(AppendLog::new(0, &[Message::user("one").into()])).await.unwrap();
    let mut wait = second.hold(Session::new("s"));
    for version in 1..10 {
        assert!((&mut wait).now_or_never().is_none());
        hold.append_log(AppendLog::new(version, &[Message::user("more").into()])).await.unwrap();
    }
}

async fn a_stopped_process_loses_its_session_after_its_lease(database: &Database) {
    let store = database.open().await;
    let worker = holder(database, 400);
    worker.signal("STOP");
    // A process that is stopped in the middle of a heartbeat keeps the whole file locked.
    while database.is_sqlite() && database.is_locked() {
        worker.signal("CONT");
        worker.signal("STOP");
    }
    let hold = store.hold(Session::new("s")).await.unwrap();
    let log = store.read_log(ReadLog::new(Session::new("s"))).await.unwrap();
    assert_eq!(log.version(), 2);
    hold.append_log(AppendLog::new(log.next_position(), &[Message::user("taken").into()]))
        .await
        .unwrap();
}

async fn a_waiter_that_died_is_passed_over(database: &Database) {
    let store = database.open().await;
    let hold = store.hold(Session::new("s")).await.unwrap();
    let mut waiter = Worker::spawn("once", database, "s", 400);
    waiter.start();
    until(|| {
        database.number("SELECT count(*) - 1 FROM tickets", "SELECT count(*) FROM invocant_waiters")
            == 1
    });
    waiter.kill();
    drop(hold);
    store.hold(Session::new("s")).await.unwrap();
    assert_eq!(read(&*store, "s").await, []);
}

/// The lease is a day, so the test would hang if it counted.
#[test]
fn a_sqlite_session_is_free_as_soon_as_its_holder_is_killed() {
    let database = Database::sqlite();
    let store = block_on(database.open());
    for is_opened_later in [false, true] {
        let mut worker = holder(&database, 86_400_000);
        let mut wait = store.hold(Session::new("s"));
        assert!((&mut wait).now_or_never().is_none());
        let wait = Some(wait).filter(|_| !is_opened_later);
        worker.kill();
        block_on(async {
            match wait {
                Some(wait) => wait.await.unwrap(),
                // This store gets the lock file of the one that died.
                None => database.open().await.hold(Session::new("s")).await.unwrap(),
            }
        });
    }
}

#[test]
fn a_sqlite_session_whose_release_failed_is_freed_later() {
    block_on(async {
        let database = Database::sqlite();
        let store = SqliteStore::builder(&database.location).timeout(Duration::from_millis(200));
        let store = store.lease(Duration::from_secs(86_400)).open().await.unwrap();
        let hold = store.hold(Session::new("s")).await.unwrap();
        let other = database.lock();
        hold.release().await;
        drop(other);
        database.open().await.hold(Session::new("s")).await.unwrap();
    });
}

async fn a_hold_outlives_its_store_and_leaves_nothing_behind(database: &Database) {
    let hold = database.open().await.hold(Session::new("s")).await.unwrap();
    hold.append_log(AppendLog::new(0, &[])).await.unwrap();
    let rows = || {
        database.number("SELECT count(*) FROM tickets", "SELECT count(*) FROM invocant_sessions")
    };
    assert_eq!(rows(), 1);
    drop(hold);
    until(|| rows() == 0);
}

async fn a_time_out_of_range_is_refused_by_name(database: &Database) {
    for lease in [Duration::ZERO, Duration::MAX] {
        let error = open(&database.location, lease).await.err().unwrap();
        assert_eq!(error.kind(), StoreErrorKind::InvalidInput);
        assert!(error.to_string().starts_with("the lease is"), "{error}");
    }
}
