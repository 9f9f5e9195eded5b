//! Two hundred kills of processes that run trees of children, in the background too.
#![expect(clippy::print_stdout, reason = "the manual quotes the counts")]

use std::collections::{BTreeMap, BTreeSet};
use std::thread;
use std::time::Duration;

use futures::executor::block_on;
use invocant_core::store::{Ending, Entry, EntryView, ReadLog, Rewind, Session};

use crate::support::{Database, Worker, random};

const LEASE_MS: u64 = 100;

/// One session's life, as it was seen from outside its processes.
#[derive(Default)]
struct Witness {
    /// The log after the last kill, and the texts of its replies and results, at any depth.
    log: Vec<Entry>,
    saved: BTreeSet<String>,
    /// How often the mock was asked for each reply, and how often each tool call ran.
    asked: BTreeMap<String, u64>,
    runs: BTreeMap<String, u64>,
    /// The requests whose reply was not in the log when their process was killed.
    cut: Vec<String>,
}

fn collect_texts(entries: &[Entry], texts: &mut BTreeSet<String>) {
    for entry in entries {
        match entry.view() {
            EntryView::Child { entries, .. } => collect_texts(&entries, texts),
            EntryView::Message(message) => _ = texts.insert(message.text().to_owned()),
            EntryView::ToolFinished(result) => _ = texts.insert(result.content().text().to_owned()),
            _ => {}
        }
    }
}

impl Witness {
    /// Takes all that a process printed, and the log that it left.
    fn saw(&mut self, lines: &[String], log: &[Entry]) {
        assert!(log.starts_with(&self.log), "an earlier step has changed");
        let mut new = BTreeSet::new();
        collect_texts(&log[self.log.len()..], &mut new);
        for line in lines {
            if let Some(call) = line.strip_prefix("effect ") {
                assert!(!self.saved.contains(&format!("{call} done")), "{call} had finished");
                let runs = self.runs.entry(call.to_owned()).or_default();
                *runs += 1;
                assert!(*runs == 1 || call.ends_with("ship"), "{call} ran again");
            } else {
                let reply = &line["asked ".len()..];
                assert!(!self.saved.contains(reply), "{reply} was saved, and is asked for again");
                *self.asked.entry(reply.to_owned()).or_default() += 1;
                self.cut.extend((!new.contains(reply)).then(|| reply.to_owned()));
            }
        }
        self.saved.extend(new);
        self.log = log.to_vec();
    }

    /// Holds the usage of each completed call to the mock's count. It gives, for each, the requests that
    /// the mock counted, those that a kill cut, and those that the log counted.
    fn judge(&self) -> Vec<[u64; 3]> {
        let (mut order, mut calls) = ("", Vec::new());
        for entry in &self.log {
            match entry.view() {
                EntryView::Message(message) if Rewind::starts_turn(message) => {
                    order = message.text()
                }
                EntryView::Ended { ending, used, .. } => {
                    assert_eq!(ending, Ending::Completed, "{order}");
                    let is_own = |reply: &&String| reply.split(['/', '#']).next() == Some(order);
                    let own = self.asked.iter().filter(|(reply, _)| is_own(reply));
                    let asked = own.map(|(_, times)| times).sum::<u64>();
                    let (cut, used) =
                        (self.cut.iter().filter(is_own).count() as u64, used.unwrap());
                    for counted in [used.llm_calls(), used.output_tokens(), used.input_tokens() / 3]
                    {
                        assert!(
                            (asked - cut..=asked).contains(&counted),
                            "{order} has used {used:?} in {asked} requests, of which {cut} were cut"
                        );
                    }
                    calls.push([asked, cut, used.output_tokens()]);
                }
                _ => {}
            }
        }
        calls
    }
}

async fn kill_50(database: &Database, lane: u64) -> [Witness; 5] {
    let (store, mut seed, mut witnesses) = (database.open().await, lane, <[Witness; 5]>::default());
    for kill in 0..50 {
        let session = format!("{lane}-{}", kill % 5);
        let mut worker = Worker::spawn("tree", database, &session, LEASE_MS);
        worker.start();
        // A whole call prints 21 lines.
        let mut lines = Vec::from_iter((0..random(&mut seed, 14)).map(|_| worker.line()));
        thread::sleep(Duration::from_micros(random(&mut seed, 4000) * random(&mut seed, 2)));
        worker.kill();
        lines.extend(worker.lines.by_ref().map(Result::unwrap));
        let log = store.read_log(ReadLog::new(Session::new(&session))).await.unwrap();
        witnesses[kill % 5].saw(&lines, log.entries());
    }
    witnesses
}

fn two_hundred_kills(database: &Database) {
    let lanes = thread::scope(|scope| {
        let lanes = [1, 2, 3, 4].map(|lane| scope.spawn(move || block_on(kill_50(database, lane))));
        lanes.map(|lane| lane.join().unwrap())
    });
    let witnesses = lanes.as_flattened();
    let calls = Vec::from_iter(witnesses.iter().flat_map(Witness::judge));
    let [asked, cut, counted] = [0, 1, 2].map(|at| calls.iter().map(|it| it[at]).sum::<u64>());
    let runs = Vec::from_iter(witnesses.iter().flat_map(|witness| witness.runs.values()));
    let repeated = runs.iter().filter(|times| ***times > 1).count();
    println!(
        "{} trees: {asked} requests, {cut} cut, {counted} counted; {} tool calls, {repeated} \
         idempotent ones repeated",
        calls.len(),
        runs.len()
    );
    assert!(calls.len() > 20 && cut > 5 && repeated > 2, "the kills missed");
}

#[test]
fn two_hundred_kills_in_a_tree_on_sqlite_repeat_no_finished_tool_and_lose_no_usage() {
    two_hundred_kills(&Database::sqlite());
}

#[test]
#[ignore = "needs POSTGRES_URL: run .ci/postgres"]
fn two_hundred_kills_in_a_tree_on_postgres_repeat_no_finished_tool_and_lose_no_usage() {
    two_hundred_kills(&Database::postgres().with_quick_login());
}
