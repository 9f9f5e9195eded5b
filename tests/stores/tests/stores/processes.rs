//! Real processes, side by side and killed.

use std::thread;
use std::time::Duration;

use futures::executor::block_on;
use invocant_core::{Message, Runtime};
use invocant_store_tests::agent;
use invocant_testing::check_conversation;

use crate::support::{Database, Worker, done, random, read, say, texts, whole_exchanges};

const DAY_MS: u64 = 86_400_000;
const SHORT_MS: u64 = 100;

on_both_databases!(
    eight_processes_create_one_database_and_make_eight_whole_exchanges,
    after_a_kill_in_a_tool_the_next_call_is_told_that_it_may_have_run,
    two_hundred_kills_lose_no_saved_step,
);

async fn runtime(database: &Database) -> Runtime {
    let runtime = Runtime::builder().agent(agent(done).build().unwrap());
    runtime.history(database.open().await).build().unwrap()
}

async fn eight_processes_create_one_database_and_make_eight_whole_exchanges(database: &Database) {
    let mut workers = Vec::from_iter((0..8).map(|_| Worker::spawn("once", database, "s", DAY_MS)));
    workers.iter_mut().for_each(Worker::start);
    let mut asked =
        Vec::from_iter(workers.iter_mut().map(|worker| format!("{} 0", worker.finish())));
    let stored = read(&*database.open().await, "s").await;
    let mut answered = whole_exchanges(&stored);
    asked.sort_unstable();
    answered.sort_unstable();
    assert_eq!(answered, asked);
}

async fn after_a_kill_in_a_tool_the_next_call_is_told_that_it_may_have_run(database: &Database) {
    let mut worker = Worker::spawn("hang", database, "s", SHORT_MS);
    worker.start();
    while worker.line() != "working" {}
    worker.kill();
    let output = runtime(database).await.invoke(say("s", "next")).await.unwrap();
    let stored = read(&*database.open().await, "s").await;
    assert_eq!(output.conversation().messages(), stored);
    assert_eq!(texts(&stored[1..3]), ["", "interrupted, may have taken effect"]);
    assert_eq!(whole_exchanges(&stored[3..]), ["next"]);
}

/// Four lanes kill at once, so that writers also die while others wait for their locks.
async fn two_hundred_kills_lose_no_saved_step(database: &Database) {
    let lanes = thread::scope(|scope| {
        let lanes = [1, 2, 3, 4].map(|lane| scope.spawn(move || block_on(kill_50(database, lane))));
        lanes.map(|lane| lane.join().unwrap())
    });
    let stored = lanes.concat();
    let repaired =
        stored.iter().filter(|message| message.text().starts_with("interrupted")).count();
    assert!(
        stored.len() > 800 && repaired > 5,
        "the kills missed: {} and {repaired}",
        stored.len()
    );
    if database.is_sqlite() {
        assert_eq!(database.sql("PRAGMA integrity_check"), ["ok"]);
    }
}

async fn kill_50(database: &Database, lane: u64) -> Vec<Message> {
    let (store, mut seed, mut histories) = (database.open().await, lane, vec![Vec::new(); 5]);
    for kill in 0..50 {
        let (session, known) = (format!("{lane}/{}", kill % 5), &mut histories[kill % 5]);
        let mut worker = Worker::spawn("repeat", database, &session, SHORT_MS);
        worker.start();
        // With no steps to wait for, the kill falls while the store opens or the session is taken.
        let mut lines = Vec::from_iter((0..random(&mut seed, 12)).map(|_| worker.line()));
        thread::sleep(Duration::from_micros(random(&mut seed, 4000)));
        worker.kill();
        lines.extend(worker.lines.by_ref().map(Result::unwrap));
        let saved = lines.last().map_or(0, |line| line["saved ".len()..].parse().unwrap());

        let stored = read(&*store, &session).await;
        assert!(stored.len() >= saved, "{saved} were reported saved, and {} are", stored.len());
        assert!(stored.starts_with(known), "an earlier step has changed");
        // A reply whose tool was running is answered when the next call loads it.
        let open =
            stored.last().and_then(Message::as_reply).map_or(0, |reply| reply.tool_calls().len());
        check_conversation(&stored[..stored.len() - open].to_vec().into()).unwrap();
        *known = stored;
    }
    let (runtime, mut all) = (runtime(database).await, Vec::new());
    for (index, known) in histories.iter().enumerate() {
        let output = runtime.invoke(say(&format!("{lane}/{index}"), "last")).await.unwrap();
        check_conversation(output.conversation()).unwrap();
        assert!(output.conversation().messages().starts_with(known));
        all.extend(output.into_conversation().into_messages());
    }
    all
}

#[test]
fn a_kill_while_a_sqlite_file_is_created_leaves_one_that_opens() {
    let mut seed = 5;
    for _ in 0..40 {
        let database = Database::sqlite();
        let mut worker = Worker::spawn("hang", &database, "killed", DAY_MS);
        worker.start();
        thread::sleep(Duration::from_micros(random(&mut seed, 15_000)));
        worker.kill();
        let output = block_on(async { runtime(&database).await.invoke(say("s", "q")).await });
        assert_eq!(output.unwrap().text(), "q");
    }
}
