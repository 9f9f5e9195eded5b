use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;
use std::{env, thread};

use futures::executor::block_on;
use futures::future::{join_all, join4};
use invocant_core::store::{
    AppendLog, HistoryStore, MemoryScope, MemoryStore, Recall, Remember, Session, StoreErrorKind,
};
use invocant_core::{InvokeErrorKind, Message, Runtime};
use invocant_postgres::PostgresStore;
use invocant_store_tests::{PATIENT, Store, agent, open};
use invocant_testing::check_conversation;

use super::{CONNECTIONS, proxy};
use crate::support::{Database, done, read, say, seed, texts, until, whole_exchanges};

/// A store with a short time limit. On a loaded machine, connecting may need several tries.
fn impatient(url: &str) -> PostgresStore {
    let mut store = None;
    until(|| {
        let connect = PostgresStore::builder(url).timeout(Duration::from_secs(2)).connect();
        store = thread::scope(|scope| scope.spawn(|| block_on(connect).ok()).join().unwrap());
        store.is_some()
    });
    store.unwrap()
}

pub(super) fn pg_ctl(arguments: &[&str]) {
    let program = env::var("POSTGRES_CTL").expect("POSTGRES_CTL is not set: run .ci/postgres");
    assert!(Command::new(program).args(arguments).status().unwrap().success());
}

fn runtime(agent: invocant_core::AgentBuilder, store: impl HistoryStore) -> Runtime {
    Runtime::builder().agent(agent.build().unwrap()).history(store).build().unwrap()
}

#[test]
#[ignore = "needs POSTGRES_URL: run .ci/postgres"]
fn a_write_whose_answer_is_lost_is_stored_once() {
    block_on(async {
        let database = Database::postgres();
        let (url, faults) = proxy::start(&database);
        let store = open(&format!("{url}?sslmode=disable"), PATIENT).await.unwrap();
        let lose = |text| *faults.lose_answer_to.lock().unwrap() = Some(text);
        lose("invocant_take_");
        let hold = store.hold(Session::new("s")).await.unwrap();
        lose("invocant_append_");
        hold.append_log(AppendLog::new(
            0,
            &[Message::user("one").into(), Message::user("two").into()],
        ))
        .await
        .unwrap();
        lose("invocant_append_");
        let stale =
            hold.append_log(AppendLog::new(1, &[Message::user("stale").into()])).await.unwrap_err();
        assert_eq!(stale.kind(), StoreErrorKind::Conflict);
        assert_eq!(texts(&read(&*store, "s").await), ["one", "two"]);

        lose("INSERT INTO invocant_memories");
        let scope = MemoryScope::key("k");
        let unknown = store.remember(Remember::new(&scope, "fact")).await.unwrap_err();
        assert_eq!(unknown.kind(), StoreErrorKind::Unavailable);
        assert_eq!(store.recall(Recall::new(&scope, "", 9)).await.unwrap().len(), 1);
        assert_eq!(faults.lost_answers.load(SeqCst), 4);
    });
}

#[test]
#[ignore = "needs POSTGRES_URL: run .ci/postgres"]
fn a_holder_that_lost_the_answer_does_not_queue_behind_its_own_waiter() {
    block_on(async {
        let database = Database::postgres();
        let (url, faults) = proxy::start(&database);
        let store = open(&format!("{url}?sslmode=disable"), PATIENT).await.unwrap();
        // Another replica's call joins the queue just as the session is taken.
        database.sql(
            "CREATE FUNCTION queue() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                 INSERT INTO invocant_waiters (holder, hold, session, waits_until)
                 VALUES (1, 1, NEW.id, 'infinity');
                 RETURN NEW;
             END $$;
             CREATE TRIGGER queue AFTER INSERT ON invocant_sessions FOR EACH ROW EXECUTE FUNCTION queue()",
        );
        *faults.lose_answer_to.lock().unwrap() = Some("invocant_take_");
        let never = || panic!("the holder waits");
        store.hold(Session::new("s").with_on_wait(&never)).await.unwrap();
        assert_eq!(faults.lost_answers.load(SeqCst), 1);
    });
}

#[test]
#[ignore = "needs POSTGRES_URL: run .ci/postgres"]
fn a_silent_network_is_an_error_and_the_store_recovers() {
    let database = Database::postgres();
    let (url, faults) = proxy::start(&database);
    let store = impatient(&url);
    let hold = block_on(store.hold(Session::new("s"))).unwrap();
    faults.is_silent.store(true, SeqCst);
    let (append, reads, wait, connect) = block_on(join4(
        hold.append_log(AppendLog::new(0, &[Message::user("lost").into()])),
        join_all((0..2000).map(|_| store.read(Session::new("s")))),
        store.hold(Session::new("other")),
        PostgresStore::builder(&url).timeout(Duration::from_millis(100)).connect(),
    ));
    let others = [append.err(), wait.err(), connect.err()];
    for error in reads.into_iter().map(Result::err).chain(others).map(Option::unwrap) {
        assert_eq!(error.kind(), StoreErrorKind::Unavailable);
        assert!(error.to_string().contains("in time"), "{error}");
    }
    block_on(hold.release());
    drop(hold);
    faults.is_silent.store(false, SeqCst);
    until(|| block_on(store.read(Session::new("s"))).is_ok());
    block_on(seed(&store, "s", &[Message::user("stored")]));
    assert_eq!(texts(&block_on(read(&store, "s"))), ["stored"]);
}

#[test]
#[ignore = "needs POSTGRES_URL: run .ci/postgres"]
fn a_statement_that_is_too_slow_is_stopped_at_the_server() {
    let database = Database::postgres();
    let store = impatient(&database.location);
    database.sql(
        "CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql
             AS 'BEGIN PERFORM pg_sleep(1000); RETURN NEW; END';
         CREATE TRIGGER stall BEFORE INSERT ON invocant_entries FOR EACH ROW EXECUTE FUNCTION stall()",
    );
    let error = block_on(runtime(agent(done), store.clone()).invoke(say("s", "q"))).unwrap_err();
    assert_eq!(error.kind(), InvokeErrorKind::Store);
    assert!(error.to_string().contains("did not answer in time"), "{error}");
    until(|| database.sql(CONNECTIONS).iter().all(|state| state == "idle"));
}

#[test]
#[ignore = "needs POSTGRES_URL: run .ci/postgres"]
fn a_servers_error_does_not_quote_the_message() {
    let database = Database::postgres();
    let runtime = runtime(agent(done), block_on(database.open()));
    database.sql("ALTER TABLE invocant_entries ADD CONSTRAINT never CHECK (false)");
    let error = block_on(runtime.invoke(say("s", "a secret"))).unwrap_err();
    let shown = format!("{error} {:?}", std::error::Error::source(&error));
    assert!(shown.contains("never") && !shown.contains("secret"), "{shown}");
}

#[test]
#[ignore = "stops the server, and needs POSTGRES_CTL: run .ci/postgres"]
fn a_call_goes_on_after_a_restart_between_its_steps() {
    let database = Database::postgres();
    let store = block_on(database.open());
    for mode in ["fast", "immediate"] {
        let restart = move || {
            pg_ctl(&["restart", "--mode", mode]);
            done()
        };
        block_on(runtime(agent(restart), store.clone()).invoke(say("s", mode))).unwrap();
    }
    assert_eq!(whole_exchanges(&block_on(read(&*store, "s"))), ["fast", "immediate"]);
}

#[test]
#[ignore = "stops the server, and needs POSTGRES_CTL: run .ci/postgres"]
fn a_restart_that_takes_too_long_fails_the_call_with_its_conversation() {
    let database = Database::postgres();
    let store = impatient(&database.location);
    let stop = || {
        pg_ctl(&["stop", "--mode", "immediate"]);
        done()
    };
    let result = block_on(runtime(agent(stop), store.clone()).invoke(say("s", "q")));
    pg_ctl(&["start"]);
    let error = result.unwrap_err();
    assert_eq!(error.kind(), InvokeErrorKind::Store);
    assert_eq!(texts(error.conversation().messages()), ["q", "", "done"]);
    let output = block_on(runtime(agent(done), store).invoke(say("s", "r"))).unwrap();
    let messages = texts(output.conversation().messages());
    assert_eq!(messages, ["q", "", "interrupted, may have taken effect", "r", "", "done", "r"]);
}

#[test]
#[ignore = "stops the server, and needs POSTGRES_CTL: run .ci/postgres"]
fn restarts_under_load_neither_lose_nor_repeat_a_step() {
    let database = Database::postgres();
    restart_under_load(&database, block_on(database.open()));
}

pub(super) fn restart_under_load(database: &Database, store: Arc<dyn Store>) {
    let runtime = runtime(agent(done), store.clone());
    thread::scope(|scope| {
        let restarts = scope.spawn(|| {
            for mode in ["immediate", "fast", "immediate", "fast"] {
                let count =
                    || database.sql("SELECT count(*) FROM invocant_entries")[0].parse::<u32>();
                let before = count().unwrap();
                until(|| count().unwrap() > before + 100);
                pg_ctl(&["restart", "--mode", mode]);
            }
        });
        block_on(join_all((0..20).map(async |session| {
            let (session, mut asked) = (session.to_string(), Vec::new());
            while !restarts.is_finished() {
                asked.push(asked.len().to_string());
                let output = runtime.invoke(say(&session, asked.last().unwrap())).await.unwrap();
                check_conversation(output.conversation()).unwrap();
            }
            assert_eq!(whole_exchanges(&read(&*store, &session).await), asked);
        })));
    });
}
