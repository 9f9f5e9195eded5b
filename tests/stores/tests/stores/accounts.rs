//! A cap that many calls and processes share.
#![expect(clippy::print_stdout, reason = "the manual quotes the counts")]

use std::thread;
use std::time::Duration;

use futures::executor::block_on;
use futures::future::join_all;
use invocant_core::context::Metric;
use invocant_core::store::{Account, Accounts, FindSessions, Reservation, Session};
use invocant_core::{Agent, Budget, InvokeErrorKind, Metrics, Reply, Usage};
use invocant_store_tests::{Store, open};
use invocant_testing::{ScriptedModel, Step};

use crate::support::{Database, Setting, Worker, random, say, until};

on_every_store!(forty_calls_at_once_stay_within_their_cap, a_dropped_call_settles_its_account);
on_both_databases!(
    a_thousand_calls_in_processes_that_are_killed_stay_within_their_cap,
    a_reservation_expires_as_an_estimate_until_it_is_renewed_or_settled,
);

const CAP: u64 = 800_000;
const LEASE_MS: u64 = 2000;
const KILLS_OF_EACH: u64 = 2;

fn tokens(metrics: Metrics) -> u64 {
    metrics.input_tokens() + metrics.output_tokens()
}

fn accounts(store: &dyn Store) -> &dyn Accounts {
    store.abilities().accounts().unwrap()
}

fn read(store: &dyn Store, key: &str) -> Account {
    block_on(accounts(store).read_account(key)).unwrap()
}

async fn forty_calls_at_once_stay_within_their_cap(setting: Setting) {
    let model = ScriptedModel::from_fn(|request| {
        let output = request.settings().max_output_tokens().unwrap().min(4000);
        let reply = Reply::text("Done.").with_usage(Usage::new(500, output.into()));
        Step::from(reply).after(Duration::from_millis(5))
    });
    let runtime = setting.runtime(Agent::builder("a", model));
    let call = |number| {
        say(&format!("{number}"), &"x".repeat(500)).account("t", Budget::new().tokens(50_000))
    };
    let outcomes = join_all((0..40).map(|number| runtime.invoke(call(number)))).await;
    let errors = Vec::from_iter(outcomes.into_iter().filter_map(Result::err));
    assert!(errors.iter().all(|error| error.kind() == InvokeErrorKind::Budget), "{errors:?}");

    let account = runtime.account("t").await.unwrap();
    assert_eq!((account.spent(), account.reserved()), (runtime.metrics(), Metrics::default()));
    assert_eq!((errors.len(), tokens(account.spent())), (29, 49_500));
    let sessions = setting.store.find(FindSessions::new(40)).await.unwrap();
    assert_eq!(sessions.iter().map(|session| tokens(session.metrics())).sum::<u64>(), 49_500);
}

async fn a_dropped_call_settles_its_account(setting: Setting) {
    let model = ScriptedModel::new([Step::stall().after_text("x".repeat(400))]);
    let runtime = setting.runtime(Agent::builder("a", model));
    let (streamed, has_streamed) = std::sync::mpsc::channel();
    let call = say("s", "Go.").account("t", Budget::new()).on_chunk(move |_| _ = streamed.send(()));
    let mut call = runtime.invoke(call);
    std::future::poll_fn(|cx| {
        assert!(futures::FutureExt::poll_unpin(&mut call, cx).is_pending());
        has_streamed.try_recv().map_or(std::task::Poll::Pending, std::task::Poll::Ready)
    })
    .await;
    drop(call);
    while runtime.account("t").await.unwrap().reserved() != Metrics::default() {}
    assert_eq!(runtime.account("t").await.unwrap().spent().output_tokens(), 100);
    setting.store.hold(Session::new("s")).await.unwrap().release().await;
}

async fn a_reservation_expires_as_an_estimate_until_it_is_renewed_or_settled(database: &Database) {
    let brief = open(&database.location, Duration::from_millis(50)).await.unwrap();
    let (lasting, none) = (database.open().await, Metrics::default());
    let most = none.with(Metric::InputTokens, 90).with(Metric::EstimatedTokens, 90);
    let reservation =
        |id, most| Reservation::new(id, vec![("t".into(), Budget::new().tokens(100))], most);
    assert!(accounts(&*brief).reserve(&reservation(1, most)).await.unwrap());
    let shows = |expected| {
        thread::scope(|scope| {
            scope.spawn(|| until(|| read(&*lasting, "t") == expected));
        })
    };
    shows(Account::new(most, none));
    assert!(!accounts(&*lasting).reserve(&reservation(2, most)).await.unwrap());
    accounts(&*lasting).renew(&reservation(1, most)).await.unwrap();
    shows(Account::new(most, most));
    accounts(&*brief).renew(&reservation(1, most)).await.unwrap();
    shows(Account::new(most, none));
    let used = none.with(Metric::InputTokens, 7);
    accounts(&*brief).settle(&reservation(1, most), used).await.unwrap();
    shows(Account::new(used, none));

    // One that expired long ago leaves its table, and stays charged.
    assert!(accounts(&*brief).reserve(&reservation(3, most)).await.unwrap());
    database.either(
        "UPDATE reservations SET expires_us = 0",
        "UPDATE invocant_reservations SET expires_at = 'epoch'",
    );
    assert!(accounts(&*lasting).reserve(&reservation(4, none)).await.unwrap());
    let count = ["", "invocant_"].map(|it| format!("SELECT count(*) FROM {it}reservations"));
    assert_eq!(database.number(&count[0], &count[1]), 1);
    shows(Account::new(used + most, none));
}

/// Runs one process after another, and gives the requests and tokens that their model counted.
fn spend_and_kill(database: &Database, lane: u64) -> (u64, u64) {
    let (mut seed, mut lines) = (lane + 1, Vec::new());
    for life in 0..=KILLS_OF_EACH {
        let mut worker = Worker::spawn("spend", database, &lane.to_string(), LEASE_MS);
        worker.start_with(&CAP.to_string());
        let requests = if life < KILLS_OF_EACH { 1 + random(&mut seed, 400) } else { u64::MAX };
        let seen = (0..requests).map(|_| worker.line()).take_while(|line| line != "spent");
        lines.extend(seen);
        worker.kill();
        lines.extend(worker.lines.by_ref().map(Result::unwrap));
    }
    let used = lines.iter().filter_map(|line| line.strip_prefix("used "));
    used.fold((0, 0), |(requests, sum), used| (requests + 1, sum + used.parse::<u64>().unwrap()))
}

async fn a_thousand_calls_in_processes_that_are_killed_stay_within_their_cap(database: &Database) {
    let store = database.open().await;
    let (requests, counted) = thread::scope(|scope| {
        let lanes = [0, 1, 2].map(|lane| scope.spawn(move || spend_and_kill(database, lane)));
        let counts = lanes.map(|lane| lane.join().unwrap());
        scope.spawn(|| until(|| read(&*store, "company").reserved() == Metrics::default()));
        counts.into_iter().fold((0, 0), |sum, more| (sum.0 + more.0, sum.1 + more.1))
    });
    let spent = accounts(&*store).read_account("company").await.unwrap().spent();
    let (charged, estimated) = (tokens(spent), spent.estimated_tokens());
    println!(
        "{requests} requests used {counted} tokens; {charged} are charged, {estimated} as estimates"
    );

    assert!(counted <= charged && charged <= CAP, "{counted} were used, and {charged} charged");
    assert!(estimated > 0, "no kill left a reservation");
    assert!(charged - estimated <= counted, "more is settled than was used");
    assert!(charged >= CAP / 10 * 9, "only {charged} could be used");
    let mut users = Metrics::default();
    for user in 0..10 {
        users =
            users + accounts(&*store).read_account(&format!("user/{user}")).await.unwrap().spent();
    }
    assert_eq!(users, spent, "a request was charged to only one of its accounts");
}
