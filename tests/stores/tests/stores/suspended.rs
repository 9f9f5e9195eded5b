//! Calls that wait for an answer in a database.
#![expect(clippy::print_stdout, reason = "the manual quotes the counts")]

use std::env;
use std::sync::{Arc, Mutex};

use invocant_core::store::{FindSessions, Fork, ReadMessages, Rewind, Session, SessionStatus};
use invocant_core::{Answer, Invocation, InvokeErrorKind, Runtime};
use invocant_store_tests::shop;

use crate::support::{Database, Worker, read, say, texts, until};

const DAY_MS: u64 = 86_400_000;

on_both_databases!(
    eight_processes_that_give_one_approval_run_the_tool_once,
    of_approvals_and_denials_at_once_the_first_wins,
    suspended_calls_hold_no_heap_and_no_connection,
    a_bad_answer_is_named_and_changes_nothing,
    a_damaged_or_newer_log_is_named_and_changes_nothing,
);

/// A runtime, and the effects that its tools have had.
async fn open_shop(database: &Database) -> (Runtime, impl Fn() -> Vec<String>) {
    let effects = Arc::new(Mutex::new(Vec::new()));
    let seen = effects.clone();
    let agent = shop(move |effect| {
        effects.lock().unwrap().push(effect);
        async {}
    });
    let runtime = Runtime::builder().agent(agent.build().unwrap()).history(database.open().await);
    (runtime.build().unwrap(), move || seen.lock().unwrap().clone())
}

/// Starts an order, and gives the id under which its refund waits.
async fn suspend(runtime: &Runtime, session: &str) -> String {
    let error = runtime.invoke(say(session, "order")).await.unwrap_err();
    assert_eq!(error.kind(), InvokeErrorKind::Suspended, "{error}");
    error.pending()[0].id().to_owned()
}

/// All that the database has of its sessions, but for their holds.
fn dump(database: &Database) -> Vec<String> {
    database.either(
        "SELECT json_array(id, visible_messages, other_entries, status, updated_us) FROM sessions ORDER BY id;
         SELECT json_array(position, format, entry) FROM entries ORDER BY session, position",
        "SELECT (id, visible_messages, other_entries, status, updated_at) FROM invocant_sessions
         WHERE updated_at IS NOT NULL ORDER BY id;
         SELECT (position, format, entry) FROM invocant_entries ORDER BY session, position",
    )
}

/// What eight processes print when each gives its answer at the same moment.
async fn answer_at_once(database: &Database, answers: [&str; 8]) -> Vec<String> {
    let id = suspend(&open_shop(database).await.0, "s").await;
    let mut workers = answers.map(|_| Worker::spawn("answer", database, "s", DAY_MS));
    for (worker, answer) in workers.iter_mut().zip(answers) {
        worker.start_with(&format!("{answer} {id}"));
    }
    let mut lines = Vec::new();
    for worker in &mut workers {
        lines.extend(worker.lines.by_ref().map(Result::unwrap));
        worker.finish();
    }
    lines
}

fn count(lines: &[String], start: &str) -> usize {
    lines.iter().filter(|line| line.starts_with(start)).count()
}

async fn eight_processes_that_give_one_approval_run_the_tool_once(database: &Database) {
    let lines = answer_at_once(database, ["approve"; 8]).await;
    assert_eq!([count(&lines, "effect"), count(&lines, "answered order")], [1, 8], "{lines:?}");
    assert_eq!(
        texts(&read(&*database.open().await, "s").await),
        ["order", "", "charge order done", "ship order done", "refund order done", "order"]
    );
}

async fn of_approvals_and_denials_at_once_the_first_wins(database: &Database) {
    let answers = std::array::from_fn(|index| ["approve", "deny"][index % 2]);
    let lines = answer_at_once(database, answers).await;
    let is_approved = read(&*database.open().await, "s").await[4].text() == "refund order done";
    let counts = ["effect", "answered", "refused InvalidAnswer"].map(|start| count(&lines, start));
    assert_eq!(counts, [usize::from(is_approved), 4, 4], "{lines:?}");
}

/// `SUSPENDED_CALLS=100000` gives the figure in the manual.
async fn suspended_calls_hold_no_heap_and_no_connection(database: &Database) {
    let calls: i64 = env::var("SUSPENDED_CALLS").map_or(2000, |calls| calls.parse().unwrap());
    let mut worker = Worker::spawn("suspend", database, "", DAY_MS);
    worker.start_with(&calls.to_string());
    let [half, all] = [(); 2].map(|()| worker.line().parse::<i64>().unwrap());
    println!("bytes on the heap after half of {calls} calls and after all: {half} and {all}");
    // One buffer may still double. Even of 1,000 calls, the conversations would be five times this.
    assert!(all - half < 200_000, "{half} and {all}");
    let held = "SELECT count(*) FROM invocant_sessions WHERE holder IS NOT NULL";
    assert_eq!(database.number("SELECT count(*) FROM tickets", held), 0);
    if !database.is_sqlite() {
        let states = "SELECT state FROM pg_stat_activity
                      WHERE datname = current_database() AND application_name = 'invocant'";
        assert!((1..=2).contains(&database.sql(states).len()));
        until(|| database.sql(states).iter().all(|state| state == "idle"));
    }

    let store = database.open().await;
    let inbox = FindSessions::new(500).with_status(SessionStatus::Suspended);
    let (mut page, mut waiting) = (store.find(inbox).await.unwrap(), 0);
    while let Some(cursor) = page.last().map(|session| session.cursor()) {
        waiting += page.len() as i64;
        page = store.find(inbox.with_after(&cursor)).await.unwrap();
    }
    assert_eq!(waiting, calls);
    let request = store.read(Session::new("7")).await.unwrap().pending().remove(0);
    let resume = say("7", "").answer(request.id(), Answer::approve());
    assert_eq!(open_shop(database).await.0.invoke(resume).await.unwrap().text(), "7");
}

async fn a_bad_answer_is_named_and_changes_nothing(database: &Database) {
    let ((runtime, effects), store) = (open_shop(database).await, database.open().await);
    let session = Session::new("s");
    let rewound = suspend(&runtime, "s").await;
    let first = store.read_messages(ReadMessages::first(session, 1)).await.unwrap();
    store.rewind(Rewind::new(session, first[0].id())).await.unwrap();
    let (own, others) = (suspend(&runtime, "s").await, suspend(&runtime, "other").await);
    store.fork(Fork::new(session, Session::new("fork"))).await.unwrap();
    let before = (dump(database), effects());
    for (session, id) in
        [("s", "forged"), ("s", &rewound), ("s", &others), ("fork", &own), ("unknown to all", &own)]
    {
        let error =
            runtime.invoke(say(session, "").answer(id, Answer::approve())).await.unwrap_err();
        assert_eq!(error.kind(), InvokeErrorKind::InvalidAnswer, "{error}");
        assert!(error.to_string().contains("nothing in this conversation waits"), "{error}");
        assert_eq!((dump(database), effects()), before);
    }
}

async fn a_damaged_or_newer_log_is_named_and_changes_nothing(database: &Database) {
    let ((runtime, effects), store) = (open_shop(database).await, database.open().await);
    let table = if database.is_sqlite() { "entries" } else { "invocant_entries" };
    for (change, words) in [
        ("UPDATE t SET format = 4", "has format version 4"),
        ("UPDATE t SET entry = substr(entry, 1, 40)", "is neither a message nor a fact"),
        ("UPDATE t SET entry = replace(entry, 'tool_waits', 'secret')", "is neither a message nor"),
        (r#"UPDATE t SET entry = replace(entry, '"index":2', '"index":9')"#, "that is not open"),
        ("DELETE FROM t", "of the session is missing"),
    ] {
        let id = suspend(&runtime, "s").await;
        let change = change.replacen(" t", &format!(" {table}"), 1);
        database.sql(&format!("{change} WHERE entry LIKE '%tool_waits%'"));
        let before = (dump(database), effects());
        for call in [
            say("s", "").answer(&id, Answer::approve()),
            Invocation::resume("a").session_id("s"),
            say("s", "next"),
        ] {
            let error = runtime.invoke(call).await.unwrap_err();
            assert_eq!(error.kind(), InvokeErrorKind::Store, "{error}");
            let shown = error.to_string();
            assert!(shown.contains(words) && !shown.contains("secret"), "{shown}");
            assert_eq!((dump(database), effects()), before);
        }
        store.delete(Session::new("s")).await.unwrap();
    }
}
