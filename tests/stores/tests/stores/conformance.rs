use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures::executor::block_on;
use invocant_core::store::{
    Abilities, HistoryStore, InMemoryStore, Log, ReadLog, Session, SessionHold, StoreFuture,
};
use invocant_testing::{check_chat_store, check_history_store, check_store};

use crate::support::{Database, Setting, Spy};

on_every_store!(the_store_conforms);
on_both_databases!(two_stores_on_one_database_conform_as_one);

async fn the_store_conforms(setting: Setting) {
    check_store(&setting.store).await.unwrap();
}

/// One store knows of its own waiters. Between two, only the database can decide.
async fn two_stores_on_one_database_conform_as_one(database: &Database) {
    let stores = InTurn([database.open().await, database.open().await], AtomicUsize::new(0), false);
    check_history_store(&stores).await.unwrap();
}

#[test]
fn a_wrapper_keeps_every_ability_in_one_line() {
    let store = Spy::new(Arc::new(InMemoryStore::new()));
    let abilities = store.abilities();
    assert!(abilities.chats().is_some() && abilities.key_index().is_some());
}

#[test]
fn the_checks_may_follow_each_other_on_one_store() {
    let store = Spy::new(Arc::new(InMemoryStore::new()));
    block_on(check_history_store(&store)).unwrap();
    block_on(check_chat_store(&store)).unwrap();
}

#[test]
fn the_suite_fails_a_store_that_lets_in_two_holders() {
    let store = Arc::new(InMemoryStore::new());
    let careless = InTurn([store.clone(), store], AtomicUsize::new(0), true);
    let error = block_on(check_history_store(&careless)).unwrap_err();
    assert!(error.starts_with("holding: a session has one holder"), "{error}");
}

/// Uses two stores in turn. With the flag, a hold on a session that is taken does not wait.
struct InTurn([Arc<dyn HistoryStore>; 2], AtomicUsize, bool);

impl HistoryStore for InTurn {
    fn hold<'a>(&'a self, session: Session<'a>) -> StoreFuture<'a, Box<dyn SessionHold>> {
        let store = &self.0[self.1.fetch_add(1, Ordering::Relaxed) % 2];
        if !self.2 {
            return store.hold(session);
        }
        Box::pin(async move {
            match futures::FutureExt::now_or_never(store.hold(session)) {
                Some(hold) => hold,
                None => store.hold(Session::new("some other session")).await,
            }
        })
    }

    fn read_log<'a>(&'a self, read: ReadLog<'a>) -> StoreFuture<'a, Log> {
        self.0[0].read_log(read)
    }

    fn abilities(&self) -> Abilities<'_> {
        self.0[1].abilities()
    }
}
