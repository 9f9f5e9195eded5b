//! Real processes, side by side and killed.

use std::thread;
use std::time::Duration;

use futures::executor::block_on;
use invocant_core::Runtime;
use invocant_core::store::FindSessions;
use invocant_store_tests::agent;

use crate::support::{Database, Worker, done, random, read, say, texts, until, whole_exchanges};

const DAY_MS: u64 = 86_400_000;
const SHORT_MS: u64 = 100;

on_both_databases!(
    eight_processes_create_one_database_and_make_eight_whole_exchanges,
    after_a_kill_in_a_tool_the_next_call_is_told_that_it_may_have_run,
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
    let store = database.open().await;
    let abandoned = || {
        let find = || block_on(store.find(FindSessions::new(9).abandoned())).unwrap().len();
        thread::scope(|scope| scope.spawn(find).join().unwrap())
    };
    worker.kill();
    until(|| abandoned() == 1);
    let output = runtime(database).await.invoke(say("s", "next")).await.unwrap();
    let stored = read(&*database.open().await, "s").await;
    assert_eq!(output.conversation().messages(), stored);
    assert_eq!(texts(&stored[1..3]), ["", "interrupted, may have taken effect"]);
    assert_eq!(whole_exchanges(&stored[3..]), ["next"]);
    assert_eq!(abandoned(), 0);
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
