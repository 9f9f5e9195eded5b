//! Deleting many sessions, when that is slow.

use std::thread;
use std::time::{Duration, SystemTime};

use futures::executor::block_on;
use invocant_core::Message;
use invocant_core::store::{DeleteIdle, DeleteSessions, FindSessions, Fork, Session};

use crate::support::{Database, seed, until};

/// Has the server run `body` after each statement that deletes sessions, which it finds in `gone`.
fn on_delete(database: &Database, body: &str) {
    database.sql(&format!(
        "CREATE FUNCTION on_delete() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {body}; RETURN NULL; END $$;
         CREATE TRIGGER on_delete AFTER DELETE ON invocant_sessions REFERENCING OLD TABLE AS gone
         EXECUTE FUNCTION on_delete()"
    ));
}

#[test]
#[ignore = "needs POSTGRES_URL: run .ci/postgres"]
fn a_fork_does_not_outlive_the_erasure_of_its_user() {
    let database = Database::postgres();
    let store = block_on(database.open());
    block_on(seed(&*store, "ada/1", &[Message::user("A secret.")]));
    on_delete(&database, "PERFORM pg_sleep(1) FROM gone");
    thread::scope(|scope| {
        scope.spawn(|| block_on(store.delete_many(DeleteSessions::with_prefix("ada/"))).unwrap());
        let sleeps = "SELECT 1 FROM pg_stat_activity
            WHERE wait_event = 'PgSleep' AND datname = current_database()";
        until(|| !database.sql(sleeps).is_empty());
        block_on(store.fork(Fork::new(Session::new("ada/1"), Session::new("ada/2")))).unwrap_err();
    });
    assert_eq!(block_on(store.find(FindSessions::new(9))).unwrap().len(), 0);
}

#[test]
#[ignore = "needs POSTGRES_URL: run .ci/postgres"]
fn idle_sessions_that_take_too_long_together_go_one_by_one() {
    block_on(async {
        let database = Database::postgres();
        let store = database.open().await;
        for session in ["a", "b", "c"] {
            seed(&*store, session, &[Message::user("Hi.")]).await;
        }
        on_delete(
            &database,
            "IF (SELECT count(*) FROM gone) > 1 THEN RAISE query_canceled; END IF",
        );
        let all = DeleteIdle::since(SystemTime::now() + Duration::from_secs(60));
        assert_eq!(store.delete_idle(all).await.unwrap(), 3);
    });
}
