//! What listeners cost the server, and how a post and an append meet there.

use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::{Duration, Instant};

use futures::executor::block_on;
use futures::future::try_join_all;
use invocant_core::Message;
use invocant_core::store::inbox::{Post, Posted, Role};
use invocant_core::store::{AppendLog, Entry, Session};
use invocant_store_tests::{PATIENT, open};

use super::proxy;
use crate::pulses::{Ear, inbox};
use crate::support::{Database, seed, until};

pub(super) const LISTENING: &str = "SELECT pid FROM pg_stat_activity
    WHERE datname = current_database() AND query = 'LISTEN invocant' AND state = 'idle'";

fn fact(json: &str) -> Entry {
    Entry::decode(0, 3, json.as_bytes()).unwrap()
}

#[test]
#[ignore = "needs POSTGRES_URL: run .ci/postgres"]
fn a_post_and_the_end_of_a_call_that_wait_for_one_lock_know_of_each_other() {
    let database = Database::postgres().with_quick_login();
    let (store, other) = (block_on(database.open()), block_on(database.open()));
    let began = r#"{"fact":"began","id":"0000000000000001","agent":{"id":"a"},"turns_left":9}"#;
    let (start, end) = ([fact(began)], [fact(r#"{"fact":"ended","is_completed":true}"#)]);
    let waiting = "SELECT count(*) FROM pg_stat_activity
        WHERE datname = current_database() AND wait_event_type = 'Lock'";
    for (id, is_post_first) in [("a", true), ("b", false)] {
        let hold = block_on(store.hold(Session::new(id))).unwrap();
        block_on(hold.append_log(AppendLog::new(0, &start))).unwrap();
        let holder = Ear::new(&*store, id, Role::Holder);
        // Both statements begin, and so take their snapshots, before either has the row.
        let lock = format!(
            "DO $$ BEGIN
                PERFORM FROM invocant_sessions FOR UPDATE;
                WHILE ({waiting}) < 2 LOOP PERFORM pg_sleep(0.01), pg_stat_clear_snapshot(); END LOOP;
            END $$"
        );
        let sleeping = waiting.replace("wait_event_type = 'Lock'", "wait_event = 'PgSleep'");
        let post = Post::new(Session::new(id), "stop").with_needs_call(true);
        let wait_for = |is_second: bool| until(|| !is_second || database.sql(waiting) == ["1"]);
        let (posted, was_told) = thread::scope(|scope| {
            scope.spawn(|| database.sql(&lock));
            until(|| database.sql(&sleeping) == ["1"]);
            let posted = scope.spawn(|| {
                wait_for(!is_post_first);
                block_on(inbox(&*other).post(post)).unwrap()
            });
            wait_for(is_post_first);
            block_on(hold.append_log(AppendLog::new(1, &end))).unwrap();
            let was_told = holder.heard.try_iter().any(|pulse| pulse.last_item() > 0);
            (posted.join().unwrap(), was_told)
        });
        let expected = if is_post_first { (Posted::Added, true) } else { (Posted::Idle, false) };
        assert_eq!((posted, was_told), expected);
    }
}

#[test]
#[ignore = "needs POSTGRES_URL: run .ci/postgres"]
fn listening_adds_no_statement_to_a_call_but_the_polls() {
    block_on(async {
        let database = Database::postgres();
        let (url, faults) = proxy::start(&database);
        let store = open(&format!("{url}?sslmode=disable"), PATIENT).await.unwrap();
        let mut fewest = usize::MAX;
        // On a loaded machine, a call may last until a poll.
        for id in (0..20).map(|number| number.to_string()) {
            let before = faults.requests.load(SeqCst);
            let hold = store.hold(Session::new(&id)).await.unwrap();
            let holder = Ear::new(&*store, &id, Role::Holder);
            hold.append_log(AppendLog::new(0, &[Message::user("q").into()])).await.unwrap();
            drop(holder);
            hold.release().await;
            fewest = fewest.min(faults.requests.load(SeqCst) - before);
        }
        assert_eq!(fewest, 3);
    });
}

#[test]
#[ignore = "needs POSTGRES_URL: run .ci/postgres"]
fn one_small_query_serves_all_holders_and_none_is_made_for_nobody() {
    block_on(async {
        let database = Database::postgres().with_quick_login();
        let (url, faults) = proxy::start(&database);
        let store = open(&format!("{url}?sslmode=disable"), PATIENT * 9).await.unwrap();
        let ids = Vec::from_iter((0..500).map(|number| number.to_string()));
        let _holds = try_join_all(ids.iter().map(|id| store.hold(Session::new(id)))).await.unwrap();
        let holders = Vec::from_iter(ids.iter().map(|id| Ear::new(&*store, id, Role::Holder)));
        until(|| database.sql(LISTENING).len() == 1);
        let counts = || [&faults.requests, &faults.bytes].map(|count| count.load(SeqCst));
        let ([requests, bytes], started) = (counts(), Instant::now());
        until(|| counts()[0] >= requests + 6);
        assert!(started.elapsed().as_millis() >= 600, "{:?}", started.elapsed());
        let [requests, bytes] = [counts()[0] - requests, counts()[1] - bytes];
        assert!(bytes / requests < 2500, "{bytes} bytes in {requests} polls");

        // Another store's polls are the clock.
        let (other_url, clock) = proxy::start(&database);
        let other = open(&format!("{other_url}?sslmode=disable"), PATIENT).await.unwrap();
        drop(holders);
        let (_reader, before) = (Ear::new(&*other, "0", Role::Reader), counts()[0]);
        until(|| clock.requests.load(SeqCst) >= 20);
        assert!(counts()[0] <= before + 1);
    });
}

#[test]
#[ignore = "needs POSTGRES_URL: run .ci/postgres"]
fn a_hint_makes_a_poll_at_once_and_its_connection_is_made_anew() {
    block_on(async {
        let database = Database::postgres().with_quick_login();
        let (store, other) = (database.open().await, database.open().await);
        seed(&*store, "s", &[Message::user("q")]).await;
        let reader = Ear::new(&*store, "s", Role::Reader);
        until(|| database.sql(LISTENING).len() == 1);
        let first = database.sql(LISTENING);
        database.sql(&format!("SELECT pg_terminate_backend({})", first[0]));
        until(|| database.sql(LISTENING).iter().any(|pid| *pid != first[0]));
        let (mut last, mut times) = (0, Vec::new());
        for _ in 0..20 {
            let started = Instant::now();
            inbox(&*other).post(Post::new(Session::new("s"), "item")).await.unwrap();
            last = reader.hear(|pulse| pulse.last_item() > last).pop().unwrap().last_item();
            times.push(started.elapsed());
        }
        // By polling alone, each but the first would take a whole period of 200 ms.
        assert!(times[1..].iter().any(|time| time.as_millis() < 100), "{times:?}");
    });
}

#[test]
#[ignore = "needs POSTGRES_URL: run .ci/postgres"]
fn a_lease_whose_row_was_locked_is_renewed_without_waiting_for_the_next_time() {
    let database = Database::postgres().with_quick_login();
    let store = block_on(open(&database.location, Duration::from_secs(24))).unwrap();
    let _holds = ["busy", "quiet"].map(|id| block_on(store.hold(Session::new(id))).unwrap());
    let lease = |id| format!("(SELECT lease_until FROM invocant_sessions WHERE id = '{id}')");
    let (busy, quiet) = (lease("busy"), lease("quiet"));
    // It has the row, as a post or a piece would, until the other session's lease is renewed.
    database.sql(&format!(
        "DO $$ DECLARE before timestamptz; BEGIN
            PERFORM FROM invocant_sessions WHERE id = 'busy' FOR UPDATE;
            before := {quiet};
            WHILE {quiet} = before LOOP PERFORM pg_sleep(0.01); END LOOP;
        END $$"
    ));
    let first = database.sql(&format!("SELECT {quiet}")).remove(0);
    until(|| database.sql(&format!("SELECT {busy} > '{first}'")) == ["t"]);
    assert_eq!(database.sql(&format!("SELECT {quiet}")), [first]);
}
