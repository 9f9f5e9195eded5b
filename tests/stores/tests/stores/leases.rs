use std::time::Duration;

use futures::FutureExt;
use futures::future::try_join_all;
use invocant_core::Message;
use invocant_core::store::{Append, HistoryStore, Session, StoreErrorKind};
use invocant_postgres::PostgresStore;
use invocant_sqlite::SqliteStore;
use invocant_store_tests::open;

use crate::support::{Database, read, texts, until};

on_both_databases!(
    a_default_lease_ends_within_30_seconds,
    leases_are_renewed_while_nothing_is_polled,
    a_holder_that_lost_its_lease_can_neither_write_nor_free,
    a_lease_that_ran_out_is_kept_if_nobody_took_it,
    a_hold_outlives_its_store_and_leaves_nothing_behind,
    a_time_out_of_range_is_refused_by_name,
);

fn expire(database: &Database) {
    database.either(
        "UPDATE holds SET renewed_ms = 0",
        "UPDATE invocant_sessions SET held_until = '2000-01-01'",
    );
}

async fn a_default_lease_ends_within_30_seconds(database: &Database) {
    let store: Box<dyn HistoryStore> = match database.is_sqlite() {
        true => Box::new(SqliteStore::open(&database.location).await.unwrap()),
        false => Box::new(PostgresStore::connect(&database.location).await.unwrap()),
    };
    let _hold = store.hold(Session::new("s")).await.unwrap();
    let seconds = database.number(
        "SELECT lease_ms / 1000 FROM holds",
        "SELECT extract(epoch FROM held_until - now())::int FROM invocant_sessions",
    );
    assert!((1..=25).contains(&seconds), "{seconds}");
}

async fn leases_are_renewed_while_nothing_is_polled(database: &Database) {
    let store = open(&database.location, Duration::from_millis(400)).await.unwrap();
    let ids = Vec::from_iter((0..50).map(|number| number.to_string()));
    let _holds = try_join_all(ids.iter().map(|id| store.hold(Session::new(id)))).await.unwrap();
    let end = |which: &str| {
        database.number(
            &format!("SELECT {which}(renewed_ms) FROM holds"),
            &format!("SELECT (extract(epoch FROM {which}(held_until)) * 1000)::bigint FROM invocant_sessions"),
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
    let error = lost.append(Append::new(0, &[Message::user("lost")])).await.unwrap_err();
    assert_eq!(error.kind(), StoreErrorKind::Conflict);
    lost.release().await;
    taken.append(Append::new(0, &[Message::user("taken")])).await.unwrap();
    assert_eq!(texts(&read(&*first, "s").await), ["taken"]);
}

async fn a_lease_that_ran_out_is_kept_if_nobody_took_it(database: &Database) {
    let (first, second) = (database.open().await, database.open().await);
    let hold = first.hold(Session::new("s")).await.unwrap();
    expire(database);
    hold.append(Append::new(0, &[Message::user("one")])).await.unwrap();
    let mut wait = second.hold(Session::new("s"));
    for version in 1..10 {
        assert!((&mut wait).now_or_never().is_none());
        hold.append(Append::new(version, &[Message::user("more")])).await.unwrap();
    }
}

async fn a_hold_outlives_its_store_and_leaves_nothing_behind(database: &Database) {
    let hold = database.open().await.hold(Session::new("s")).await.unwrap();
    hold.append(Append::new(0, &[])).await.unwrap();
    let rows =
        || database.number("SELECT count(*) FROM holds", "SELECT count(*) FROM invocant_sessions");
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
