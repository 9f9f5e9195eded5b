//! What reaches a listener from another process, beyond what the conformance suite can arrange.

use std::any::Any;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, channel};

use invocant_core::Message;
use invocant_core::store::inbox::{Inbox, Listener, Post, Pulse, Role};
use invocant_core::store::{HistoryStore, Session};
use invocant_store_tests::PATIENT;

use crate::support::{Database, seed, until};

on_both_databases!(
    a_session_is_no_longer_watched_once_its_watchers_store_has_died,
    a_lost_lease_is_not_taken_for_a_delete,
    a_listener_that_panics_or_has_an_odd_id_stops_no_other,
    a_deleted_session_leaves_nothing_once_its_holder_has_let_go,
);

pub(crate) fn inbox(store: &dyn HistoryStore) -> &dyn Inbox {
    store.abilities().inbox().unwrap()
}

pub(crate) struct Ear {
    pub(crate) heard: Receiver<Pulse>,
    _listening: Box<dyn Any + Send + Sync>,
}

impl Ear {
    pub(crate) fn new(store: &dyn HistoryStore, session: &str, role: Role) -> Self {
        let (sender, heard) = channel();
        let on_pulse = Arc::new(move |pulse| _ = sender.send(pulse));
        let listener = Listener::new(Session::new(session), role, on_pulse);
        Self { heard, _listening: inbox(store).listen(listener) }
    }

    /// Waits for such a pulse, and gives it with all that came before it.
    pub(crate) fn hear(&self, is_meant: impl Fn(&Pulse) -> bool) -> Vec<Pulse> {
        let mut pulses = Vec::new();
        while !pulses.last().is_some_and(&is_meant) {
            pulses.push(self.heard.recv_timeout(PATIENT).unwrap());
        }
        pulses
    }
}

async fn a_session_is_no_longer_watched_once_its_watchers_store_has_died(database: &Database) {
    let (store, other) = (database.open().await, database.open().await);
    let _hold = store.hold(Session::new("s")).await.unwrap();
    let (holder, _watcher) =
        (Ear::new(&*store, "s", Role::Holder), Ear::new(&*other, "s", Role::Watcher));
    holder.hear(Pulse::is_watched);
    // Its listener is not dropped, so it leaves what a killed process would.
    drop(other);
    holder.hear(|pulse| !pulse.is_watched());
    let rows =
        ["watchers", "invocant_watchers"].map(|table| format!("SELECT count(*) FROM {table}"));
    assert_eq!(database.number(&rows[0], &rows[1]), 1);
}

async fn a_lost_lease_is_not_taken_for_a_delete(database: &Database) {
    let (store, other) = (database.open().await, database.open().await);
    seed(&*store, "s", &[Message::user("q")]).await;
    let _lost = store.hold(Session::new("s")).await.unwrap();
    let holder = Ear::new(&*store, "s", Role::Holder);
    inbox(&*other).post(Post::new(Session::new("s"), "item")).await.unwrap();
    holder.hear(|pulse| pulse.last_item() > 0);
    database.either("DELETE FROM tickets", "UPDATE invocant_sessions SET lease_until = now()");
    let _taken = other.hold(Session::new("s")).await.unwrap();
    // The item is the new holder's concern, so the poll that finds the lease lost takes it back.
    assert_eq!(holder.hear(|pulse| pulse.last_item() == 0), [Pulse::default()]);
}

async fn a_listener_that_panics_or_has_an_odd_id_stops_no_other(database: &Database) {
    let store = database.open().await;
    let panics = Listener::new(Session::new("s"), Role::Reader, Arc::new(|_| panic!("on purpose")));
    let (_panics, reader) = (inbox(&*store).listen(panics), Ear::new(&*store, "s", Role::Reader));
    // PostgreSQL cannot put an id of this length in an index.
    let long = String::from_iter(('\u{4e00}'..).step_by(7).take(2000));
    let (_odd, watcher) =
        (Ear::new(&*store, &long, Role::Watcher), Ear::new(&*store, "s", Role::Watcher));
    reader.hear(Pulse::is_gone);
    seed(&*store, "s", &[Message::user("q")]).await;
    reader.hear(|pulse| pulse.entries() == 1);
    watcher.hear(Pulse::is_watched);
}

async fn a_deleted_session_leaves_nothing_once_its_holder_has_let_go(database: &Database) {
    let store = database.open().await;
    seed(&*store, "s", &[Message::user("q")]).await;
    let hold = store.hold(Session::new("s")).await.unwrap();
    let watcher = Ear::new(&*store, "s", Role::Watcher);
    watcher.hear(Pulse::is_watched);
    inbox(&*store).post(Post::new(Session::new("s"), "item").with_key("k")).await.unwrap();
    store.delete(Session::new("s")).await.unwrap();
    drop((hold, watcher));
    let count = |tables: [&str; 4]| {
        format!("SELECT {}", tables.map(|it| format!("(SELECT count(*) FROM {it})")).join(" + "))
    };
    let sqlite = count(["items", "item_keys", "watchers", "deleted_tickets"]);
    let postgres = count([
        "invocant_items",
        "invocant_item_keys",
        "invocant_watchers",
        "invocant_deleted_holds",
    ]);
    until(|| database.number(&sqlite, &postgres) == 0);
}
