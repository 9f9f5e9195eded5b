//! The step from stored format 1 to 2, beside other processes and under kills.

use std::process::{Command, Output};
use std::time::{Duration, Instant, UNIX_EPOCH};
use std::{env, thread};

use futures::executor::block_on;
use invocant_core::Message;
use invocant_core::store::{FindSessions, Fork, ReadMessages, Rewind, Session};

use crate::support::{Database, Worker, random, read, texts, whole_exchanges};

const DAY_MS: u64 = 86_400_000;

on_both_databases!(
    old_sessions_can_be_found_rewound_and_forked,
    eight_processes_upgrade_one_database_at_once,
);

/// The fixture and 2,000 further sessions, so that the upgrade takes long enough to be hit.
fn fill(database: &Database) {
    database.load_fixture(1);
    let message = r#"'{"role":"user","content":{"text":"old"}}'"#;
    database.either(
        &format!(
            "WITH RECURSIVE n (n) AS (VALUES (10) UNION ALL SELECT n + 1 FROM n WHERE n < 2009)
             INSERT INTO sessions SELECT n, 'old/' || n, 1, n FROM n;
             INSERT INTO messages SELECT number, 0, 1, {message} FROM sessions WHERE number >= 10"
        ),
        &format!(
            "INSERT INTO invocant_sessions (id, length)
             SELECT ('old/' || n)::bytea, 1 FROM generate_series(10, 2009) AS n;
             INSERT INTO invocant_messages
             SELECT number, 0, 1, {message} FROM invocant_sessions WHERE id LIKE 'old/%'"
        ),
    );
}

async fn assert_whole(database: &Database) {
    let store = database.open().await;
    let old = store.find(FindSessions::new(9999).with_prefix("old/")).await.unwrap();
    assert_eq!(old.iter().map(|session| session.message_count()).sum::<u64>(), 2000);
    assert_eq!(read(&*store, "old/2009").await, [Message::user("old")]);
    assert_eq!(read(&*store, "alice").await.len(), 9);
    if database.is_sqlite() {
        assert_eq!(database.sql("PRAGMA integrity_check; PRAGMA foreign_key_check"), ["ok"]);
    }
}

async fn old_sessions_can_be_found_rewound_and_forked(database: &Database) {
    database.load_fixture(1);
    let updated_at = database.number(
        "SELECT updated_at FROM sessions WHERE id = 'alice'",
        "SELECT floor(extract(epoch FROM updated_at)) FROM invocant_sessions WHERE id = 'alice'",
    );
    let (store, alice) = (database.open().await, Session::new("alice"));
    let found = store.find(FindSessions::one(alice)).await.unwrap().remove(0);
    assert_eq!((found.message_count(), found.created_at(), found.is_abandoned()), (9, None, false));
    assert_eq!(found.updated_at().duration_since(UNIX_EPOCH).unwrap().as_secs() as i64, updated_at);
    let page = store.read_messages(ReadMessages::last(alice, 5)).await.unwrap();
    assert_eq!((page[0].message().text(), page[0].time()), ("A cat.", None));
    store.fork(Fork::new(alice, Session::new("copy"))).await.unwrap();
    store.rewind(Rewind::new(alice, page[0].id())).await.unwrap();
    assert_eq!(read(&*store, "alice").await, read(&*store, "copy").await[..4]);
}

async fn eight_processes_upgrade_one_database_at_once(database: &Database) {
    fill(database);
    let mut workers = Vec::from_iter((0..8).map(|_| Worker::spawn("once", database, "s", DAY_MS)));
    workers.iter_mut().for_each(Worker::start);
    for worker in &mut workers {
        worker.finish();
    }
    assert_eq!(whole_exchanges(&read(&*database.open().await, "s").await).len(), 8);
    assert_whole(database).await;
}

/// Kills two upgraders at moments that are spread over the time that one takes.
fn kills_during_the_upgrade_lose_nothing(new: fn() -> Database, kills: u64) {
    let (mut seed, mut span, mut versions) = (7, None::<Duration>, Vec::new());
    for kill in 0..=kills {
        let database = new().with_quick_login();
        fill(&database);
        let mut workers =
            ["a", "b"].map(|session| Worker::spawn("hang", &database, session, DAY_MS));
        let started = Instant::now();
        workers.iter_mut().for_each(Worker::start);
        match span {
            None => {
                workers[0].line();
                span = Some(started.elapsed());
            }
            Some(span) => thread::sleep(
                span * (100 * (kill - 1) + random(&mut seed, 100)) as u32 / (100 * kills) as u32,
            ),
        }
        workers.iter_mut().for_each(Worker::kill);
        versions.push(database.number("PRAGMA user_version", "TABLE invocant_schema"));
        block_on(assert_whole(&database));
    }
    assert!(versions.iter().all(|version| [1, 2].contains(version)), "{versions:?}");
}

#[test]
fn kills_during_a_sqlite_upgrade_lose_nothing() {
    kills_during_the_upgrade_lose_nothing(Database::sqlite, 30);
}

#[test]
#[ignore = "needs POSTGRES_URL: run .ci/postgres"]
fn kills_during_a_postgres_upgrade_lose_nothing() {
    kills_during_the_upgrade_lose_nothing(Database::postgres, 12);
}

/// The `store-worker` of the last release with format 1.
fn old_worker() -> String {
    env::var("FORMAT_1_WORKER").expect("FORMAT_1_WORKER is not set: run .ci/format-1")
}

fn run_old_worker(database: &Database) -> Output {
    Command::new(old_worker()).args(["once", &database.location, "s", "60000"]).output().unwrap()
}

async fn the_old_release_hands_over_its_data_and_then_refuses_it(database: &Database) {
    assert!(run_old_worker(database).status.success());
    let mut running = Worker::spawn_program(&old_worker(), "repeat", database, "busy", DAY_MS);
    running.start();
    let mut last_line = running.line();

    let store = database.open().await;
    assert_eq!(whole_exchanges(&read(&*store, "s").await).len(), 1);
    // A process that had the database open fails at its next step, and all that it saved is there.
    last_line = running.lines.by_ref().last().map_or(last_line, Result::unwrap);
    assert!(!running.succeeds());
    assert_eq!(last_line, format!("saved {}", read(&*store, "busy").await.len()));

    let mut worker = Worker::spawn("once", database, "s", DAY_MS);
    worker.start();
    worker.finish();
    let before = (store.find(FindSessions::new(9)).await.unwrap(), read(&*store, "s").await);
    let refused = run_old_worker(database);
    let error = String::from_utf8(refused.stderr).unwrap();
    assert_eq!(refused.status.code(), Some(1), "{error}");
    for words in ["Incompatible", "schema version 2", "upgrade Invocant"] {
        assert!(error.contains(words), "{error}");
    }
    assert_eq!((store.find(FindSessions::new(9)).await.unwrap(), read(&*store, "s").await), before);
    assert_eq!(texts(&before.1).len(), 8);
}

#[test]
#[ignore = "needs the old release: run .ci/format-1"]
fn format_1_hands_over_a_file_and_then_refuses_it() {
    block_on(the_old_release_hands_over_its_data_and_then_refuses_it(&Database::sqlite()));
}

#[test]
#[ignore = "needs the old release and a server: run .ci/format-1"]
fn format_1_hands_over_a_servers_tables_and_then_refuses_them() {
    block_on(the_old_release_hands_over_its_data_and_then_refuses_it(&Database::postgres()));
}
