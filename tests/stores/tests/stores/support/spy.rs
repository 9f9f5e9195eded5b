use std::sync::{Arc, Mutex};

use invocant_core::store::{
    Append, HistoryStore, ListSessions, Session, SessionHold, StoreError, StoreErrorKind,
    StoreFuture,
};
use invocant_core::{BoxFuture, Conversation};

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

    fn read<'a>(&'a self, session: Session<'a>) -> StoreFuture<'a, Conversation> {
        self.note("read".into(), self.store.read(session))
    }

    fn list<'a>(&'a self, page: ListSessions<'a>) -> StoreFuture<'a, Vec<String>> {
        self.note("list".into(), self.store.list(page))
    }

    fn delete<'a>(&'a self, session: Session<'a>) -> StoreFuture<'a, ()> {
        self.note("delete".into(), self.store.delete(session))
    }
}

impl SessionHold for Hold {
    fn append<'a>(&'a self, append: Append<'a>) -> StoreFuture<'a, ()> {
        let entry = format!("append {}", append.messages().len());
        self.0.note(entry, Box::pin(async move { self.1.append(append).await }))
    }

    fn release(&self) -> BoxFuture<'_, ()> {
        self.1.release()
    }
}
