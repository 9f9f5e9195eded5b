use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures::executor::block_on;
use invocant_core::store::inbox::{
    Inbox, Items, Listener, Post, Posted, Publish, ReadPieces, RemoveItems, Role,
};
use invocant_core::store::{
    Abilities, HistoryStore, InMemoryStore, Log, ReadLog, Session, SessionHold, StoreFuture,
};
use invocant_testing::{check_chat_store, check_history_store, check_store};

use crate::pulses::inbox;
use crate::support::{Database, Setting, Spy};

on_every_store!(the_store_conforms);
on_both_databases!(two_stores_on_one_database_conform_as_one);

async fn the_store_conforms(setting: Setting) {
    check_store(&setting.store).await.unwrap();
}

/// One store knows of its own waiters. Between two, only the database can decide.
async fn two_stores_on_one_database_conform_as_one(database: &Database) {
    let stores = InTurn::new([database.open().await, database.open().await]);
    check_history_store(&stores).await.unwrap();
}

#[test]
fn a_wrapper_keeps_every_ability_in_one_line() {
    let store = Spy::new(Arc::new(InMemoryStore::new()));
    let abilities = store.abilities();
    assert!(abilities.chats().is_some() && abilities.key_index().is_some());
    assert!(abilities.inbox().is_some());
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
    let careless = InTurn { is_careless: true, ..InTurn::new([store.clone(), store]) };
    let error = block_on(check_history_store(&careless)).unwrap_err();
    assert!(error.starts_with("holding: a session has one holder"), "{error}");
}

/// Uses two stores in turn.
pub(crate) struct InTurn {
    stores: [Arc<dyn HistoryStore>; 2],
    holds: AtomicUsize,
    /// Whether a hold on a session that is taken does not wait.
    is_careless: bool,
}

impl InTurn {
    pub(crate) fn new(stores: [Arc<dyn HistoryStore>; 2]) -> Self {
        Self { stores, holds: 0.into(), is_careless: false }
    }

    /// The inbox of the store that had the last hold, or of the other.
    fn inbox(&self, is_holders: bool) -> &dyn Inbox {
        inbox(&*self.stores[(self.holds.load(Ordering::Relaxed) + usize::from(is_holders)) % 2])
    }
}

impl HistoryStore for InTurn {
    fn hold<'a>(&'a self, session: Session<'a>) -> StoreFuture<'a, Box<dyn SessionHold>> {
        let store = &self.stores[self.holds.fetch_add(1, Ordering::Relaxed) % 2];
        if !self.is_careless {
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
        self.stores[0].read_log(read)
    }

    fn abilities(&self) -> Abilities<'_> {
        self.stores[1].abilities().with_inbox(self)
    }
}

/// Everything goes from one store to the other.
impl Inbox for InTurn {
    fn post<'a>(&'a self, post: Post<'a>) -> StoreFuture<'a, Posted> {
        self.inbox(false).post(post)
    }

    fn read_items<'a>(&'a self, session: Session<'a>) -> StoreFuture<'a, Items> {
        self.inbox(true).read_items(session)
    }

    fn remove_items<'a>(&'a self, remove: RemoveItems<'a>) -> StoreFuture<'a, Vec<u64>> {
        self.inbox(false).remove_items(remove)
    }

    fn listen(&self, listener: Listener<'_>) -> Box<dyn Any + Send + Sync> {
        self.inbox(listener.role() == Role::Holder).listen(listener)
    }

    fn publish<'a>(&'a self, publish: Publish<'a>) -> StoreFuture<'a, ()> {
        self.inbox(true).publish(publish)
    }

    fn read_pieces<'a>(&'a self, read: ReadPieces<'a>) -> StoreFuture<'a, Vec<(u64, String)>> {
        self.inbox(false).read_pieces(read)
    }
}
