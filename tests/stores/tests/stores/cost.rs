//! The cost of an append and of a look-up, counted by the system underneath. `--nocapture` shows the counts.
#![expect(clippy::print_stdout, reason = "the manual quotes the counts")]

use futures::executor::block_on;
use invocant_core::Message;
use invocant_core::store::{
    AppendLog, Entry, HistoryStore, ReadEntries, ReadLog, ReadMessages, Session,
};
use invocant_postgres::PostgresStore;
use invocant_store_tests::{PATIENT, open};

use crate::support::{Database, seed, until};

const LENGTHS: [usize; 2] = [10, 20_000];

/// Makes a session of each length, named for it.
fn fill(database: &Database) {
    block_on(async {
        let store = database.open().await;
        for length in LENGTHS {
            let messages = vec![Message::user("an old message ".repeat(10)); length];
            seed(&*store, &length.to_string(), &messages).await;
        }
    });
}

#[test]
#[cfg(target_os = "linux")]
fn a_sqlite_append_moves_no_more_bytes_after_a_long_history() {
    let database = Database::sqlite();
    fill(&database);
    let [short, long] = LENGTHS.map(|length| {
        until(|| database.sql("PRAGMA wal_checkpoint(TRUNCATE)") == ["0"]);
        let mut worker =
            crate::support::Worker::spawn("cost", &database, &length.to_string(), 60_000);
        worker.start();
        worker.line().parse::<u64>().unwrap()
    });
    println!("bytes read and written: {short} and {long}");
    assert!(short > 4096 && long < short * 2, "{short} and {long}");
}

/// How many rows of entries the server has read and written.
fn entry_rows(database: &Database) -> u64 {
    // A connection hands in its counts when it ends.
    let open = "SELECT pid FROM pg_stat_activity
                WHERE datname = current_database() AND application_name = 'invocant'";
    until(|| database.sql(open).is_empty());
    let count = "SELECT sum(seq_tup_read + idx_tup_fetch + n_tup_ins + n_tup_upd + n_tup_del)
                 FROM pg_stat_user_tables WHERE relname LIKE 'invocant%entries'";
    database.sql(count)[0].parse().unwrap()
}

#[test]
#[ignore = "needs POSTGRES_URL: run .ci/postgres"]
fn a_postgres_look_up_page_and_edit_touch_few_rows_of_a_long_history() {
    let database = Database::postgres().with_quick_login();
    fill(&database);
    database.sql("ALTER TABLE invocant_entries SET (autovacuum_enabled = false); ANALYZE");
    let before = entry_rows(&database);
    block_on(async {
        let (store, session) = (database.open().await, Session::new("20000"));
        assert!(!store.has_key(session, "none").await.unwrap());
        let page = ReadMessages::last(session, 5);
        let last = store.read_messages(page).await.unwrap();
        assert_eq!(store.read_messages(page.with_before(last[0].id())).await.unwrap().len(), 5);
        let edit = [Entry::decode(0, 3, br#"{"fact":"taken_back","entries":2}"#).unwrap()];
        let hold = store.hold(session).await.unwrap();
        hold.append_log(AppendLog::new(20_000, &edit)).await.unwrap();
    });
    let rows = entry_rows(&database) - before;
    println!("entry rows read and written: {rows}");
    assert!(rows < 100, "{rows}");
}

#[test]
#[ignore = "needs POSTGRES_URL: run .ci/postgres"]
fn a_postgres_append_touches_no_more_rows_after_a_long_history() {
    let database = Database::postgres();
    fill(&database);
    database.sql("ALTER TABLE invocant_entries SET (autovacuum_enabled = false); ANALYZE");
    let rows = || entry_rows(&database);
    let counts = LENGTHS.map(|length| {
        let before = rows();
        block_on(async {
            let hold = database.open().await.hold(Session::new(&length.to_string())).await.unwrap();
            hold.append_log(AppendLog::new(length as u64, &[Message::user("one more").into()]))
                .await
                .unwrap();
        });
        rows() - before
    });
    println!("entry rows read and written: {counts:?}");
    assert_eq!(counts, [1, 1]);
}

#[test]
#[ignore = "needs POSTGRES_URL: run .ci/postgres"]
fn a_postgres_read_touches_no_childs_entry_that_it_skips() {
    let (database, session) = (Database::postgres().with_quick_login(), Session::new("s"));
    let child = Entry::decode(0, 3, br#"{"fact":"child","id":1,"entries":[]}"#).unwrap();
    let turn = [vec![Message::user("q").into()], vec![child; 2000]].concat();
    block_on(async {
        let hold = database.open().await.hold(session).await.unwrap();
        hold.append_log(AppendLog::new(0, &[&turn[..]; 3].concat())).await.unwrap();
    });
    database.sql("ALTER TABLE invocant_child_entries SET (autovacuum_enabled = false); ANALYZE");
    let before = entry_rows(&database);
    block_on(async {
        let store = database.open().await;
        let log = store.read_log(ReadLog::new(session).with_children_from(6001)).await.unwrap();
        assert_eq!((log.entries().len(), log.next_position()), (8, 6003));
        assert_eq!(store.read_entries(ReadEntries::last(session, 9)).await.unwrap().len(), 3);
        assert_eq!(store.read_messages(ReadMessages::last(session, 9)).await.unwrap().len(), 3);
    });
    let rows = entry_rows(&database) - before;
    println!("entry rows read: {rows}");
    assert!(rows < 100, "{rows}");
}

#[test]
#[ignore = "needs POSTGRES_URL: run .ci/postgres"]
fn a_postgres_call_keeps_plans_that_suit_a_table_which_has_since_grown() {
    let database = Database::postgres().with_quick_login();
    let url = format!("{}&options=-ctrack_functions%3Dpl", database.location);
    block_on(async {
        let store = PostgresStore::builder(url).max_connections(1).timeout(PATIENT);
        let store = store.connect().await.unwrap();
        let hold = store.hold(Session::new("s")).await.unwrap();
        database.sql("ALTER TABLE invocant_sessions SET (autovacuum_enabled = false); ANALYZE");
        let grow = "INSERT INTO invocant_sessions (id) SELECT int4send(generate_series(1, 5000))";
        for position in 0..10 {
            hold.append_log(AppendLog::new(position, &[Message::user("q").into()])).await.unwrap();
            let read = ReadLog::new(Session::new("s")).with_from_last_cut(true);
            store.read_log(read.with_children_from(u64::MAX)).await.unwrap();
            store.hold(Session::new(&position.to_string())).await.unwrap().release().await;
            database.sql(if position == 0 { grow } else { "" });
        }
    });
    entry_rows(&database);
    let appends_reads_and_takes = "SELECT calls FROM pg_stat_user_functions ORDER BY funcname";
    assert_eq!(database.sql(appends_reads_and_takes), ["10", "10", "11"]);
    let read = "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_user_tables
                WHERE relname = 'invocant_sessions'";
    assert!(database.number("", read) < 200, "{:?}", database.sql(read));
}

#[test]
#[ignore = "needs POSTGRES_URL: run .ci/postgres"]
fn a_postgres_store_does_without_a_function_of_another_owner() {
    let database = Database::postgres().with_quick_login();
    drop(block_on(database.open()));
    let names =
        database.sql("SELECT proname FROM pg_proc WHERE proname ~ 'invocant_.*_[0-9a-f]+$'");
    assert_eq!(names.len(), 3);
    for name in names {
        database.sql(&format!("ALTER FUNCTION {name} OWNER TO pg_monitor"));
    }
    let url = format!("{}&options=-ctrack_functions%3Dpl", database.location);
    block_on(async {
        seed(&*open(&url, PATIENT).await.unwrap(), "s", &[Message::user("q")]).await
    });
    assert_eq!(entry_rows(&database), 1);
    assert_eq!(database.sql("SELECT calls FROM pg_stat_user_functions"), [""; 0]);
}
