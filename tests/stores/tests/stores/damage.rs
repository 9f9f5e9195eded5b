//! Rows that another program has altered.

use invocant_core::Message;
use invocant_core::store::{
    AppendLog, Entry, FindSessions, ReadLog, Session, SetMetadata, StoreErrorKind,
};

use crate::support::{Database, seed};

on_both_databases!(
    a_damaged_row_spoils_no_other_in_a_list,
    a_missing_entry_is_not_taken_for_a_childs,
);

async fn a_damaged_row_spoils_no_other_in_a_list(database: &Database) {
    let (store, title) = (database.open().await, "title".into());
    for id in ["a", "b", "c"] {
        seed(&*store, id, &[Message::user("q")]).await;
        store.set_metadata(SetMetadata::new(Session::new(id), &title)).await.unwrap();
    }
    for change in ["metadata = '{' WHERE id = 'a'", "status = 'odd' WHERE id = 'c'"] {
        let [sqlite, postgres] =
            ["sessions", "invocant_sessions"].map(|table| format!("UPDATE {table} SET {change}"));
        database.either(&sqlite, &postgres);
    }
    let list = async || {
        let found = store.find(FindSessions::new(9)).await.unwrap();
        Vec::from_iter(found.iter().map(|it| (it.is_damaged(), it.metadata() == &title)))
    };
    assert_eq!(list().await, [(true, false), (false, true), (true, true)]);
    store.set_metadata(SetMetadata::new(Session::new("a"), &title)).await.unwrap();
    assert_eq!(list().await[0], (false, true));
}

async fn a_missing_entry_is_not_taken_for_a_childs(database: &Database) {
    let (store, session) = (database.open().await, Session::new("s"));
    let child = Entry::decode(0, 3, br#"{"fact":"child","id":1,"entries":[]}"#).unwrap();
    let fact = Entry::decode(0, 3, br#"{"fact":"took","item":1}"#).unwrap();
    let log = [Message::user("q").into(), child.clone(), fact, child];
    store.hold(session).await.unwrap().append_log(AppendLog::new(0, &log)).await.unwrap();
    let read = ReadLog::new(session).with_children_from(u64::MAX);
    let skipping = [log[0].clone(), Entry::skipped(1), log[2].clone(), Entry::skipped(1)];
    assert_eq!(store.read_log(read).await.unwrap().entries(), skipping);
    let delete =
        ["entries", "invocant_entries"].map(|it| format!("DELETE FROM {it} WHERE position = 2"));
    database.either(&delete[0], &delete[1]);
    assert_eq!(store.read_log(read).await.unwrap_err().kind(), StoreErrorKind::Damaged);
}
