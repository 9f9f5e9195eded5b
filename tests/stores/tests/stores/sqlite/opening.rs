//! Whose file it is.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::path::Path;

use futures::executor::block_on;
use futures::future::join_all;
use invocant_core::store::StoreErrorKind;
use invocant_sqlite::SqliteStore;
use rusqlite::Connection;

use crate::support::Database;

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
        database.load_fixture(1);
        database.sql(&format!("PRAGMA journal_mode = {mode}; PRAGMA user_version = 4"));
        assert_refused_untouched(&database.location, "schema version 4");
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
        assert_eq!(database.sql("PRAGMA journal_mode; PRAGMA user_version"), ["wal", "3"]);
    }
}
