//! What is on the disk once a store is closed or dropped.

use std::fs;
use std::path::Path;

use futures::executor::block_on;
use futures::poll;
use invocant_core::Message;
use invocant_core::store::{AppendLog, HistoryStore, ListSessions, Session, StoreErrorKind};
use invocant_sqlite::SqliteStore;
use invocant_store_tests::PATIENT;

use crate::support::{Database, seed};

async fn filled(database: &Database) -> SqliteStore {
    let store = SqliteStore::builder(&database.location).timeout(PATIENT).open().await.unwrap();
    for id in ["kept", "undone"] {
        seed(&store, id, &[Message::user(format!("{id} text"))]).await;
    }
    store.undo(Session::new("undone")).await.unwrap();
    store
}

/// The sessions that a copy of the main file alone has.
async fn in_main_file(database: &Database) -> Vec<String> {
    let (copy, bytes) = (Database::sqlite(), fs::read(&database.location).unwrap());
    assert!(!String::from_utf8_lossy(&bytes).contains("undone text"));
    fs::write(&copy.location, bytes).unwrap();
    copy.open().await.list(ListSessions::new(9)).await.unwrap()
}

fn wal(database: &Database) -> String {
    format!("{}-wal", database.location)
}

#[test]
fn closing_finishes_what_was_begun_and_leaves_one_whole_file() {
    block_on(async {
        let (database, step) = (Database::sqlite(), [Message::user("late").into()]);
        let store = filled(&database).await;
        let (clone, hold) = (store.clone(), store.hold(Session::new("late")).await.unwrap());
        let mut append = hold.append_log(AppendLog::new(0, &step));
        drop(poll!(&mut append));
        store.close().await.unwrap();
        assert!(!Path::new(&wal(&database)).exists());
        assert_eq!(in_main_file(&database).await, ["kept", "late"]);

        let error = clone.read(Session::new("kept")).await.unwrap_err();
        assert_eq!(error.kind(), StoreErrorKind::Unavailable);
        assert!(error.to_string().contains("was closed"), "{error}");
        hold.release().await;
        clone.close().await.unwrap();
    });
}

#[test]
fn closing_empties_the_log_though_another_store_has_the_file_open() {
    block_on(async {
        let database = Database::sqlite();
        let _other = database.open().await;
        filled(&database).await.close().await.unwrap();
        assert_eq!(fs::metadata(wal(&database)).unwrap().len(), 0);
        assert_eq!(in_main_file(&database).await, ["kept"]);
    });
}

#[test]
fn dropping_the_last_clone_leaves_one_whole_file() {
    block_on(async {
        let database = Database::sqlite();
        let store = filled(&database).await;
        drop((store.clone(), store));
        assert!(!Path::new(&wal(&database)).exists());
        assert_eq!(in_main_file(&database).await, ["kept"]);
    });
}
