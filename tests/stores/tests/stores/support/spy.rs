use std::sync::{Arc, Mutex};

use invocant_core::BoxFuture;
use invocant_core::store::{
    Abilities, AppendLog, Entry, HistoryStore, Log, ReadLog, Session, SessionHold, StoreError,
    StoreErrorKind, StoreFuture,
};

/// Notes what is asked of a store, and fails one of those operations.
#[derive(Clone)]
pub(crate) struct Spy {
    store: Arc<dyn HistoryStore>,
    log: Arc<Mutex<Vec<String>>>,
    failing: Option<usize>,
}

struct Hold(Spy, Box<dyn SessionHold>);

impl Spy {
    pub(crate) fn new(store: Arc<dyn HistoryStore>) -> Self {
        Self { store, log: Arc::default(), failing: None }
    }

    pub(crate) fn failing_at(self, operation: usize) -> Self {
        Self { failing: Some(operation), ..self }
    }

    pub(crate) fn log(&self) -> Vec<String> {
        self.log.lock().unwrap().clone()
    }

    fn note<'a, T: 'a>(&'a self, entry: String, work: StoreFuture<'a, T>) -> StoreFuture<'a, T> {
        let mut log = self.log.lock().unwrap();
        log.push(entry);
        if self.failing == Some(log.len() - 1) {
            return Box::pin(async {
                Err(StoreError::new(StoreErrorKind::Unavailable, "disk full"))
            });
        }
        work
    }
}

impl HistoryStore for Spy {
    fn hold<'a>(&'a self, session: Session<'a>) -> StoreFuture<'a, Box<dyn SessionHold>> {
        let hold =
            async move { Ok(Box::new(Hold(self.clone(), self.store.hold(session).await?)) as _) };
        self.note("hold".into(), Box::pin(hold))
    }

    fn read_log<'a>(&'a self, read: ReadLog<'a>) -> StoreFuture<'a, Log> {
        self.note("read".into(), self.store.read_log(read))
    }

    fn abilities(&self) -> Abilities<'_> {
        self.store.abilities()
    }
}

impl SessionHold for Hold {
    fn append_log<'a>(&'a self, append: AppendLog<'a>) -> StoreFuture<'a, ()> {
        let messages = append.entries().iter().filter_map(Entry::as_message).count();
        let entry = format!("append {messages}");
        self.0.note(entry, Box::pin(async move { self.1.append_log(append).await }))
    }

    fn note_dropped(&self) {
        self.1.note_dropped();
    }

    fn release(&self) -> BoxFuture<'_, ()> {
        self.1.release()
    }
}
