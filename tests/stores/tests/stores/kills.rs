//! Two hundred kills of processes whose tools have effects outside them.
#![expect(clippy::print_stdout, reason = "the manual quotes the counts")]

use std::collections::BTreeMap;
use std::thread;
use std::time::Duration;

use futures::executor::block_on;
use invocant_core::store::{Entry, ReadLog, Session};
use invocant_core::{Conversation, Message};
use invocant_testing::check_conversation;

use crate::support::{Database, Worker, random};

const LEASE_MS: u64 = 100;
const INTERRUPTED: &str = "interrupted, may have taken effect";

/// One session's life, as it was seen from outside its processes.
#[derive(Default)]
struct Witness {
    /// The log after the last kill.
    log: Vec<Entry>,
    /// For each tool call, such as `ship ORDER`, the idempotency key of each run.
    runs: BTreeMap<String, Vec<String>>,
}

impl Witness {
    /// Takes all that a process printed, and the log that it left.
    fn saw(&mut self, lines: &[String], log: &[Entry]) {
        let recorded = String::from_iter(self.log.iter().map(Entry::encode));
        let messages = log.iter().filter_map(Entry::as_message).count();
        for line in lines {
            if let Some(effect) = line.strip_prefix("effect ") {
                let (call, key) = effect.rsplit_once(' ').unwrap();
                assert!(!recorded.contains(&format!("{call} done")), "{call} had finished");
                self.runs.entry(call.to_owned()).or_default().push(key.to_owned());
            } else {
                let saved = line["saved ".len()..].parse().unwrap();
                assert!(messages >= saved, "{saved} were reported saved, and {messages} are");
            }
        }
        assert!(log.starts_with(&self.log), "an earlier step has changed");
        self.log = log.to_vec();
    }

    /// Checks the runs against what the model was told, and gives the results.
    fn judge(&self) -> Vec<String> {
        for (call, keys) in &self.runs {
            let most = if call.starts_with("ship") { 3 } else { 1 };
            assert!(
                keys.len() <= most && keys.iter().all(|key| *key == keys[0]),
                "{call}: {keys:?}"
            );
            assert!(!call.starts_with("refund") || call.ends_with('+'), "{call} was not approved");
        }
        let messages = Vec::from_iter(self.log.iter().filter_map(Entry::as_message).cloned());
        // An order is six messages, and the last may be under way.
        let whole = &messages[..messages.len() / 6 * 6];
        check_conversation(&Conversation::from(whole.to_vec())).unwrap();
        for order in whole.chunks(6) {
            assert_eq!(order[0].text(), order[5].text());
        }
        let results = whole.iter().filter_map(Message::as_tool_result).map(|result| {
            let (call, text) = (result.id(), result.content().text());
            match text {
                INTERRUPTED => {}
                "denied: not due" => assert!(call.ends_with('-'), "{call} was approved"),
                _ => assert!(
                    text == format!("{call} done") && self.runs.contains_key(call),
                    "{text}"
                ),
            }
            text.to_owned()
        });
        results.collect()
    }
}

async fn kill_50(database: &Database, lane: u64) -> [Witness; 5] {
    let (store, mut seed, mut witnesses) = (database.open().await, lane, <[Witness; 5]>::default());
    for kill in 0..50 {
        let session = format!("{lane}/{}", kill % 5);
        let mut worker = Worker::spawn("orders", database, &session, LEASE_MS);
        worker.start();
        // With no lines to wait for, the kill falls while the store opens or the session is taken.
        let mut lines = Vec::from_iter((0..random(&mut seed, 14)).map(|_| worker.line()));
        thread::sleep(Duration::from_micros(random(&mut seed, 4000) * random(&mut seed, 2)));
        worker.kill();
        lines.extend(worker.lines.by_ref().map(Result::unwrap));
        let log = store.read_log(ReadLog::new(Session::new(&session))).await.unwrap();
        witnesses[kill % 5].saw(&lines, log.entries());
    }
    witnesses
}

/// Four lanes kill at once, so that writers also die while others wait for their locks.
fn two_hundred_kills(database: &Database) {
    let lanes = thread::scope(|scope| {
        let lanes = [1, 2, 3, 4].map(|lane| scope.spawn(move || block_on(kill_50(database, lane))));
        lanes.map(|lane| lane.join().unwrap())
    });
    let witnesses = lanes.as_flattened();
    let results = Vec::from_iter(witnesses.iter().flat_map(Witness::judge));
    let interrupted = results.iter().filter(|text| *text == INTERRUPTED).count();
    let runs = || witnesses.iter().flat_map(|witness| witness.runs.values());
    let repeated = runs().filter(|keys| keys.len() > 1).count();
    println!(
        "{} results, {interrupted} interrupted, {repeated} idempotent runs repeated",
        results.len()
    );
    assert!(results.len() > 200 && interrupted > 5 && repeated > 2, "the kills missed");
}

#[test]
fn two_hundred_kills_on_sqlite_lose_no_saved_step_and_repeat_no_finished_tool() {
    let database = Database::sqlite();
    two_hundred_kills(&database);
    assert_eq!(database.sql("PRAGMA integrity_check"), ["ok"]);
}

#[test]
#[ignore = "needs POSTGRES_URL: run .ci/postgres"]
fn two_hundred_kills_on_postgres_lose_no_saved_step_and_repeat_no_finished_tool() {
    two_hundred_kills(&Database::postgres().with_quick_login());
}
