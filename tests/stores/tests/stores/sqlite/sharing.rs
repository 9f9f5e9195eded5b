//! Many sessions in one file.

use std::fs;
use std::path::Path;
use std::time::Duration;

use futures::executor::block_on;
use futures::future::{join, join_all, try_join_all};
use futures::poll;
use invocant_core::Message;
use invocant_core::store::{
    AppendLog, HistoryStore, MemoryScope, MemoryStore, ReadMessages, Recall, Remember, Rewind,
    Session, StoreErrorKind,
};
use invocant_sqlite::SqliteStore;

use crate::support::{Database, read, seed, texts, until};

#[test]
fn a_locked_file_is_an_error_for_each_write_and_the_store_goes_on() {
    block_on(async {
        let database = Database::sqlite();
        let store = SqliteStore::builder(&database.location).timeout(Duration::from_millis(200));
        let (store, scope) = (store.open().await.unwrap(), MemoryScope::key("k"));
        let hold = store.hold(Session::new("s")).await.unwrap();
        let other = database.lock();
        // If each waited the whole timeout in turn, these would take ten minutes.
        for result in join_all((0..3000).map(|_| store.remember(Remember::new(&scope, "x")))).await
        {
            let error = result.unwrap_err();
            assert!(error.to_string().contains("locked"), "{error}");
            assert_eq!(error.kind(), StoreErrorKind::Unavailable);
        }
        hold.append_log(AppendLog::new(0, &[Message::user("refused").into()])).await.unwrap_err();
        hold.release().await;
        drop((hold, other));
        seed(&store, "s", &[Message::user("stored")]).await;
        assert_eq!(texts(&read(&store, "s").await), ["stored"]);
    });
}

#[test]
fn one_commit_serves_many_appends_and_reads_go_on_beside_it() {
    block_on(async {
        let (database, step) = (Database::sqlite(), [Message::user("stored").into()]);
        let store = database.open().await;
        let ids = Vec::from_iter((0..2000).map(|number| number.to_string()));
        let holds = try_join_all(ids.iter().map(|id| store.hold(Session::new(id)))).await.unwrap();
        // Each transaction is one heartbeat.
        let commits = || database.number("SELECT heartbeats FROM slots", "");
        let (before, other) = (commits(), database.lock());
        let mut appends =
            Vec::from_iter(holds.iter().map(|hold| hold.append_log(AppendLog::new(0, &step))));
        for append in &mut appends {
            assert!(poll!(append).is_pending());
        }
        assert_eq!(read(&*store, "0").await, []);
        drop(other);
        try_join_all(appends).await.unwrap();
        assert!(commits() - before < 200, "{} commits", commits() - before);
        assert_eq!(database.sql("SELECT count(*) FROM entries"), ["2000"]);
    });
}

#[test]
fn a_write_that_fails_halfway_is_undone_and_spoils_no_other() {
    block_on(async {
        let database = Database::sqlite();
        let store = database.open().await;
        for (session, how) in [("a", "ABORT"), ("b", "ROLLBACK")] {
            database.sql(&format!(
                "CREATE TRIGGER {session} BEFORE INSERT ON entries WHEN NEW.entry LIKE '%{how}%'
                 BEGIN SELECT RAISE({how}, 'no room'); END"
            ));
            let steps = ["fine", how, "fine"]
                .map(|text| ["first", text].map(|text| Message::user(text).into()));
            let ids = [0, 1, 2].map(|number| format!("{session}{number}"));
            let holds =
                try_join_all(ids.iter().map(|id| store.hold(Session::new(id)))).await.unwrap();
            let other = database.lock();
            let appends = holds
                .iter()
                .zip(&steps)
                .map(|(hold, step)| hold.append_log(AppendLog::new(0, step)));
            let (results, ()) = join(join_all(appends), async { drop(other) }).await;
            assert_eq!(Vec::from_iter(results.iter().map(Result::is_ok)), [true, false, true]);
            assert!(results[1].as_ref().unwrap_err().to_string().contains("no room"));
            for (id, length) in ids.iter().zip([2, 0, 2]) {
                assert_eq!(read(&*store, id).await.len(), length);
            }
        }
    });
}

#[test]
fn operations_that_are_no_longer_polled_hold_up_no_other() {
    block_on(async {
        let (database, scope) = (Database::sqlite(), MemoryScope::key("k"));
        let store = database.open().await;
        let other = database.lock();
        let mut writes =
            Vec::from_iter((0..2000).map(|_| store.remember(Remember::new(&scope, "x"))));
        let mut reads = Vec::from_iter((0..2000).map(|_| store.recall(Recall::new(&scope, "", 1))));
        for (write, read) in writes.iter_mut().zip(&mut reads) {
            drop((poll!(write), poll!(read)));
        }
        drop(other);
        seed(&*store, "s", &[Message::user("stored")]).await;
        assert_eq!(texts(&read(&*store, "s").await), ["stored"]);
    });
}

#[test]
fn a_long_read_gives_way_to_others_and_never_mixes_two_histories() {
    block_on(async {
        let (database, session) = (Database::sqlite(), Session::new("large"));
        let store = database.open().await;
        let large = |text: &str| vec![Message::user(text.repeat(300_000)); 20];
        seed(&*store, "large", &large("a")).await;
        for (text, rewinds) in [("b", true), ("c", false)] {
            // The next slice is asked for only when the read is polled again.
            let mut long = store.read(session);
            assert!(poll!(&mut long).is_pending());
            let first = store.read_messages(ReadMessages::first(session, 1)).await.unwrap();
            match rewinds {
                true => store.rewind(Rewind::new(session, first[0].id())).await.unwrap(),
                false => store.delete(session).await.unwrap(),
            }
            seed(&*store, "large", &large(text)).await;
            assert!(long.await.unwrap().messages() == large(text), "the read was not started anew");
        }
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
