//! What the shipped stores do beyond the trait's promises: they skip all that they may, and their
//! index of keys is exact, also for data of an older format.

use invocant_core::store::{
    AppendLog, Entry, FindSessions, Fork, HistoryStore, ReadLog, ReadMessages, Session,
};
use invocant_core::{Message, Reply};

use crate::support::{Database, Setting};

on_every_store!(a_read_starts_at_what_the_last_visible_cut_keeps, only_stored_keys_are_found);
on_both_databases!(
    an_old_session_is_indexed_by_its_first_look_up,
    an_old_call_stays_its_engines,
    old_ids_stay_and_are_never_used_again,
);

fn fact(json: &str) -> Entry {
    Entry::decode(0, 3, format!(r#"{{"fact":{json}}}"#).as_bytes()).unwrap()
}

fn cut(keeps: u64) -> Entry {
    fact(&format!(r#""cut","cut":{{"keeps":{keeps}}},"status":"completed""#))
}

fn taken_back(entries: u64) -> Entry {
    fact(&format!(r#""taken_back","entries":{entries}"#))
}

/// A call of four entries, whose message has the id `name`.
fn call(name: &str) -> Vec<Entry> {
    let setup = r#""id":"0000000000000001","agent":{"id":"a"},"turns_left":9"#;
    vec![
        Message::user(name).into(),
        fact(&format!(r#""began",{setup},"message_id":"{name}""#)),
        Message::from(Reply::text("done")).into(),
        fact(r#""ended","is_completed":true"#),
    ]
}

async fn add(store: &dyn HistoryStore, id: &str, entries: &[Entry]) {
    let hold = store.hold(Session::new(id)).await.unwrap();
    let log = store.read_log(ReadLog::new(Session::new(id))).await.unwrap();
    hold.append_log(AppendLog::new(log.next_position(), entries)).await.unwrap();
    hold.release().await;
}

async fn skipped(store: &dyn HistoryStore, id: &str) -> u64 {
    let read = ReadLog::new(Session::new(id)).with_from_last_cut(true);
    let end = store.read_log(read).await.unwrap();
    end.next_position() - end.entries().len() as u64
}

async fn has(store: &dyn HistoryStore, id: &str, name: &str) -> bool {
    store.has_key(Session::new(id), &call(name)[1].key().unwrap()).await.unwrap()
}

async fn a_read_starts_at_what_the_last_visible_cut_keeps(setting: Setting) {
    let store = &*setting.store;
    for (step, expected) in [
        ([call("1"), call("2")].concat(), 0),
        (vec![cut(9)], 0),
        (vec![cut(3), cut(2)], 4),
        (call("3"), 4),
        (vec![cut(1)], 13),
        ([vec![taken_back(5)], call("4")].concat(), 4),
        (vec![cut(3)], 6),
        ([call("5"), vec![cut(1)]].concat(), 24),
    ] {
        add(store, "s", &step).await;
        assert_eq!(skipped(store, "s").await, expected, "{step:?}");
    }
    store.fork(Fork::new(Session::new("s"), Session::new("copy"))).await.unwrap();
    assert_eq!(skipped(store, "copy").await, 18);
    for expected in [6, 4, 0] {
        store.undo(Session::new("s")).await.unwrap();
        assert_eq!(skipped(store, "s").await, expected);
    }
}

async fn only_stored_keys_are_found(setting: Setting) {
    let (store, session) = (&*setting.store, Session::new("s"));
    let found = async |id| {
        [has(store, id, "1").await, has(store, id, "2").await, has(store, id, "3").await]
    };
    assert!(store.abilities().key_index().is_some());
    assert_eq!(found("s").await, [false; 3]);
    add(store, "s", &[call("1"), call("2")].concat()).await;
    assert_eq!((found("s").await, found("another").await), ([true, true, false], [false; 3]));
    add(store, "s", &[vec![taken_back(4)], call("3")].concat()).await;
    store.fork(Fork::new(session, Session::new("copy"))).await.unwrap();
    assert_eq!((found("s").await, found("copy").await), ([true; 3], [true, false, true]));
    store.undo(session).await.unwrap();
    assert_eq!(found("s").await, [true, false, false]);
    store.delete(session).await.unwrap();
    add(store, "s", &call("2")).await;
    assert_eq!(found("s").await, [false, true, false]);
}

/// Changes the tables of a format 2 fixture. Their names have a prefix in PostgreSQL.
fn alter(database: &Database, sql: &str) {
    database.either(&sql.replace("invocant_", ""), sql);
}

async fn an_old_session_is_indexed_by_its_first_look_up(database: &Database) {
    database.load_fixture(2);
    let store = database.open().await;
    let log = store.read_log(ReadLog::new(Session::new("copy"))).await.unwrap();
    let key = log.entries().iter().find_map(Entry::key).unwrap();
    add(&*store, "copy", &call("new")).await;
    assert!(store.has_key(Session::new("copy"), &key).await.unwrap());
    // A look-up that read the log again would fail on this.
    alter(database, "UPDATE invocant_entries SET entry = 'unreadable'");
    assert!(store.has_key(Session::new("copy"), &key).await.unwrap());
    assert!(has(&*store, "copy", "new").await && !has(&*store, "copy", "other").await);
}

async fn an_old_call_stays_its_engines(database: &Database) {
    database.load_fixture(2);
    alter(
        database,
        r#"UPDATE invocant_entries
           SET entry = replace(entry, '32}', '32,"turn":{"key":"run/1","steered":0}}')
           WHERE position = 1
               AND session = (SELECT number FROM invocant_sessions WHERE id = 'killed')"#,
    );
    let store = database.open().await;
    let log = store.read_log(ReadLog::new(Session::new("killed"))).await.unwrap();
    let sessions = store.find(FindSessions::new(9)).await.unwrap();
    let owned = sessions.iter().filter_map(|session| Some((session.id(), session.engine()?)));
    assert_eq!(Vec::from_iter(owned), [("killed", log.entries()[1].engine().unwrap())]);
    assert_eq!(store.find(FindSessions::new(9).abandoned()).await.unwrap(), []);
}

async fn old_ids_stay_and_are_never_used_again(database: &Database) {
    database.load_fixture(2);
    // This session was rewound once, so its ids have a gap.
    let (store, session) = (database.open().await, Session::new("会话\0%"));
    let page = ReadMessages::first(session, 99);
    let old = store.read_messages(page).await.unwrap();
    assert_eq!((old[0].id(), old[11].id()), (0, 1 << 32 | 30));
    for (index, stored) in old.iter().enumerate() {
        assert_eq!(
            store.read_messages(page.with_after(stored.id())).await.unwrap(),
            old[index + 1..]
        );
    }
    store.undo(session).await.unwrap();
    add(&*store, session.id(), &call("new")).await;
    let new = store.read_messages(ReadMessages::last(session, 2)).await.unwrap();
    assert!(new[0].id() > old[11].id());
}
