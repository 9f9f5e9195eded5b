//! What only a file can do.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::path::Path;
use std::time::Duration;

use futures::executor::block_on;
use futures::future::{join_all, try_join_all};
use invocant_core::Message;
use invocant_core::store::{
    Append, HistoryStore, MemoryScope, MemoryStore, Recall, Remember, Session, StoreErrorKind,
};
use invocant_sqlite::SqliteStore;
use rusqlite::Connection;

use crate::support::{Database, read, seed, texts, until};

/// The files beside `path`, but for SQLite's shared memory, which every reader writes to.
fn files(path: &str) -> BTreeMap<OsString, Vec<u8>> {
    let entries = fs::read_dir(Path::new(path).parent().unwrap()).unwrap().map(Result::unwrap);
    let entries = entries.filter(|entry| !entry.file_name().to_str().unwrap().ends_with("-shm"));
    entries.map(|entry| (entry.file_name(), fs::read(entry.path()).unwrap())).collect()
}

#[track_caller]
fn assert_refused_untouched(path: &str, words: &str) {
    let before = files(path);
    let error = block_on(SqliteStore::open(path)).unwrap_err();
    assert_eq!(error.kind(), StoreErrorKind::Incompatible, "{error}");
    assert!(error.to_string().starts_with(path) && error.to_string().contains(words), "{error}");
    assert!(files(path) == before, "the files have changed");
}

#[test]
fn a_file_that_is_no_database_is_left_untouched() {
    for bytes in [&b"\n"[..], b"ab", b"SQLite format 3\0", &[0; 8192], &b"notes ".repeat(9000)] {
        let database = Database::sqlite();
        fs::write(&database.location, bytes).unwrap();
        assert_refused_untouched(&database.location, "choose another path");
    }
}

#[test]
fn another_programs_database_is_left_untouched() {
    for sql in [
        "CREATE TABLE sessions (id)",
        "CREATE TABLE t (x); PRAGMA user_version = 1",
        "PRAGMA application_id = 7",
        "PRAGMA journal_mode = WAL; CREATE TABLE t (x)",
    ] {
        let database = Database::sqlite();
        database.sql(sql);
        assert_refused_untouched(&database.location, "another program's");
    }
}

#[test]
fn a_database_whose_program_crashed_is_not_recovered() {
    let spill =
        "CREATE TABLE t (x); PRAGMA cache_size = 1; BEGIN; INSERT INTO t VALUES (zeroblob(999999))";
    for (sql, log) in
        [("PRAGMA journal_mode = WAL; CREATE TABLE t (x)", "-wal"), (spill, "-journal")]
    {
        let (running, crashed) = (Database::sqlite(), Database::sqlite());
        let connection = Connection::open(&running.location).unwrap();
        connection.execute_batch(sql).unwrap();
        for suffix in ["", log] {
            fs::copy(running.location.clone() + suffix, crashed.location.clone() + suffix).unwrap();
        }
        assert_refused_untouched(&crashed.location, "another program's");
    }
}

#[test]
fn a_newer_database_is_left_untouched() {
    for mode in ["WAL", "DELETE"] {
        let database = Database::sqlite();
        fs::write(&database.location, include_bytes!("../../fixtures/sqlite-v1.db")).unwrap();
        database.sql(&format!("PRAGMA journal_mode = {mode}; PRAGMA user_version = 2"));
        assert_refused_untouched(&database.location, "schema version 2");
    }
}

#[test]
fn a_path_that_cannot_be_a_database_is_named() {
    let folder = tempfile::tempdir().unwrap();
    for (path, kind) in [
        (folder.path().join("missing/a.db"), StoreErrorKind::Unavailable),
        (folder.path().to_owned(), StoreErrorKind::Unavailable),
        (":memory:".into(), StoreErrorKind::InvalidInput),
        ("".into(), StoreErrorKind::InvalidInput),
    ] {
        let error = block_on(SqliteStore::open(&path)).unwrap_err();
        assert_eq!(error.kind(), kind, "{error}");
        assert!(error.to_string().starts_with(path.to_str().unwrap()), "{error}");
    }
}

#[test]
fn many_stores_create_one_file_at_once() {
    for _ in 0..10 {
        let database = Database::sqlite();
        block_on(join_all((0..8).map(|_| database.open())));
        assert_eq!(database.sql("PRAGMA journal_mode; PRAGMA user_version"), ["wal", "1"]);
    }
}

#[test]
fn a_locked_file_is_an_error_for_each_write_and_the_store_goes_on() {
    block_on(async {
        let database = Database::sqlite();
        let store = SqliteStore::builder(&database.location).timeout(Duration::from_millis(200));
        let (store, scope) = (store.open().await.unwrap(), MemoryScope::key("k"));
        let hold = store.hold(Session::new("s")).await.unwrap();
        let other = Connection::open(&database.location).unwrap();
        other.execute_batch("BEGIN IMMEDIATE").unwrap();
        // If each waited the whole timeout in turn, these would take ten minutes.
        for result in join_all((0..3000).map(|_| store.remember(Remember::new(&scope, "x")))).await
        {
            let error = result.unwrap_err();
            assert!(error.to_string().contains("locked"), "{error}");
            assert_eq!(error.kind(), StoreErrorKind::Unavailable);
        }
        hold.append(Append::new(0, &[Message::user("refused")])).await.unwrap_err();
        hold.release().await;
        drop((hold, other));
        seed(&store, "s", &[Message::user("stored")]).await;
        assert_eq!(texts(&read(&store, "s").await), ["stored"]);
    });
}

#[test]
fn more_operations_than_the_queue_holds_all_complete() {
    block_on(async {
        let (database, scope) = (Database::sqlite(), MemoryScope::key("k"));
        let store = database.open().await;
        let memory = store.remember(Remember::new(&scope, "fact")).await.unwrap();
        let found = try_join_all((0..3000).map(|_| store.recall(Recall::new(&scope, "", 1)))).await;
        assert_eq!(found.unwrap().concat(), vec![memory; 3000]);
    });
}

#[test]
fn a_clock_that_was_set_back_does_not_lengthen_a_dead_holders_lease() {
    block_on(async {
        let database = Database::sqlite();
        let store = database.open().await;
        database
            .sql("INSERT INTO holds VALUES ('s', 1, unixepoch('now', '+1 year') * 1000, 15000)");
        seed(&*store, "s", &[Message::user("taken")]).await;
        assert_eq!(read(&*store, "s").await.len(), 1);
    });
}

#[test]
fn a_deleted_session_leaves_no_trace_in_the_file() {
    let database = Database::sqlite();
    block_on(async {
        let store = database.open().await;
        for word in ["zebra", "koala"] {
            seed(&*store, word, &[Message::user(word)]).await;
            store.remember(Remember::new(&MemoryScope::session(word), word)).await.unwrap();
        }
        store.delete(Session::new("zebra")).await.unwrap();
    });
    until(|| !Path::new(&format!("{}-wal", database.location)).exists());
    let bytes = fs::read(&database.location).unwrap();
    let text = String::from_utf8_lossy(&bytes);
    assert!(text.contains("koala") && !text.contains("zebra"));
}
