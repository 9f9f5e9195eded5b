//! The step from stored formats 1 and 2 to 3, beside other processes and under kills.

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
    eight_processes_upgrade_format_1_at_once,
    eight_processes_upgrade_format_2_at_once,
);

/// The fixture and 2,000 further sessions, so that the upgrade takes long enough to be hit.
fn fill(database: &Database, version: u32) {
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
    if version == 2 {
        // These are the very statements by which the release with format 2 upgraded.
        let sqlite = include_str!("../../../../crates/invocant-sqlite/src/format-2.sql");
        let postgres = include_str!("../../../../crates/invocant-postgres/src/format-2.sql");
        database.either(
            &format!("PRAGMA foreign_keys = OFF; {sqlite} PRAGMA user_version = 2"),
            &postgres.replace("SCHEMA.", ""),
        );
    }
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

async fn eight_processes_upgrade_format_1_at_once(database: &Database) {
    eight_processes_upgrade_at_once(database, 1).await;
}

async fn eight_processes_upgrade_format_2_at_once(database: &Database) {
    eight_processes_upgrade_at_once(database, 2).await;
}

async fn eight_processes_upgrade_at_once(database: &Database, version: u32) {
    fill(database, version);
    let mut workers = Vec::from_iter((0..8).map(|_| Worker::spawn("once", database, "s", DAY_MS)));
    workers.iter_mut().for_each(Worker::start);
    for worker in &mut workers {
        worker.finish();
    }
    assert_eq!(whole_exchanges(&read(&*database.open().await, "s").await).len(), 8);
    assert_whole(database).await;
}

/// Kills two upgraders at moments that are spread over the time that one takes.
fn kills_during_the_upgrade_lose_nothing(new: fn() -> Database, version: u32, kills: u64) {
    let (mut seed, mut span, mut versions) = (7, None::<Duration>, Vec::new());
    for kill in 0..=kills {
        let database = new().with_quick_login();
        fill(&database, version);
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
    assert!(versions.iter().all(|found| [version.into(), 3].contains(found)), "{versions:?}");
}

#[test]
fn kills_during_a_sqlite_upgrade_lose_nothing() {
    kills_during_the_upgrade_lose_nothing(Database::sqlite, 1, 30);
    kills_during_the_upgrade_lose_nothing(Database::sqlite, 2, 15);
}

#[test]
#[ignore = "needs POSTGRES_URL: run .ci/postgres"]
fn kills_during_a_postgres_upgrade_lose_nothing() {
    kills_during_the_upgrade_lose_nothing(Database::postgres, 1, 12);
    kills_during_the_upgrade_lose_nothing(Database::postgres, 2, 6);
}

/// The `store-worker` of the last release with this format.
fn old_worker(format: u32) -> String {
    let name = format!("FORMAT_{format}_WORKER");
    env::var(&name).unwrap_or_else(|_| panic!("{name} is not set: run .ci/format-1"))
}

fn run_old_worker(database: &Database, format: u32) -> Output {
    let arguments = ["once", &database.location, "s", "60000"];
    Command::new(old_worker(format)).args(arguments).output().unwrap()
}

async fn the_old_release_hands_over_its_data_and_then_refuses_it(database: &Database, format: u32) {
    assert!(run_old_worker(database, format).status.success());
    let endless = if format == 1 { "repeat" } else { "orders" };
    let mut running = Worker::spawn_program(&old_worker(format), endless, database, "busy", DAY_MS);
    running.start();
    let first_line = running.line();

    let store = database.open().await;
    assert_eq!(whole_exchanges(&read(&*store, "s").await).len(), 1);
    // A process that had the database open fails at its next step, and all that it saved is there.
    let lines = running.lines.by_ref().map(Result::unwrap);
    let last_line = lines.filter(|line| line.starts_with("saved")).last().unwrap_or(first_line);
    assert!(!running.succeeds());
    let busy = store.read_messages(ReadMessages::first(Session::new("busy"), usize::MAX)).await;
    assert_eq!(last_line, format!("saved {}", busy.unwrap().len()));

    let mut worker = Worker::spawn("once", database, "s", DAY_MS);
    worker.start();
    worker.finish();
    let before = (store.find(FindSessions::new(9)).await.unwrap(), read(&*store, "s").await);
    let refused = run_old_worker(database, format);
    let error = String::from_utf8(refused.stderr).unwrap();
    assert_eq!(refused.status.code(), Some(1), "{error}");
    for words in ["Incompatible", "schema version 3", "upgrade Invocant"] {
        assert!(error.contains(words), "{error}");
    }
    assert_eq!((store.find(FindSessions::new(9)).await.unwrap(), read(&*store, "s").await), before);
    assert_eq!(texts(&before.1).len(), 8);
}

#[test]
#[ignore = "needs the old releases: run .ci/format-1"]
fn each_old_release_hands_over_a_file_and_then_refuses_it() {
    for format in [1, 2] {
        let database = Database::sqlite();
        block_on(the_old_release_hands_over_its_data_and_then_refuses_it(&database, format));
    }
}

#[test]
#[ignore = "needs the old releases and a server: run .ci/format-1"]
fn each_old_release_hands_over_a_servers_tables_and_then_refuses_them() {
    for format in [1, 2] {
        let database = Database::postgres();
        block_on(the_old_release_hands_over_its_data_and_then_refuses_it(&database, format));
    }
}
