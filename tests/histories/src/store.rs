//! Makes a store as slow as one across a network, and writes down what it has saved.

use std::sync::{Arc, Mutex};

use invocant_core::store::{
    Abilities, AppendLog, HistoryStore, Log, ReadLog, Session, SessionHold, StoreFuture,
};
use invocant_core::{BoxFuture, InvokeContext};

use crate::calls::OrderNumber;
use crate::history::{Append, Event};
use crate::world::Surroundings;

/// The appends that the store has not confirmed. One whose call was dropped may have been saved all
/// the same, and then the next read shows that.
#[derive(Default)]
pub(crate) struct Appends(Mutex<Vec<Append>>);

impl Appends {
    fn begin(&self, append: Append) {
        let mut open = self.0.lock().unwrap();
        open.retain(|old| (&old.session, old.position) != (&append.session, append.position));
        open.push(append);
    }

    fn confirm(&self, surroundings: &Surroundings, is_saved: impl Fn(&Append) -> bool) {
        for append in self.0.lock().unwrap().extract_if(.., |append| is_saved(append)) {
            surroundings.record(Event::Saved(append));
        }
    }
}

#[derive(Clone)]
pub(crate) struct Watched {
    store: Arc<dyn HistoryStore>,
    surroundings: Arc<Surroundings>,
}

impl Watched {
    pub(crate) fn new(store: Arc<dyn HistoryStore>, surroundings: Arc<Surroundings>) -> Self {
        Self { store, surroundings }
    }
}

impl HistoryStore for Watched {
    fn hold<'a>(&'a self, session: Session<'a>) -> StoreFuture<'a, Box<dyn SessionHold>> {
        Box::pin(async move {
            self.surroundings.pause(3).await;
            let hold = self.store.hold(session).await?;
            let (session, surroundings) = (session.id().to_owned(), self.surroundings.clone());
            Ok(Box::new(WatchedHold { hold, session, surroundings }) as _)
        })
    }

    fn read_log<'a>(&'a self, read: ReadLog<'a>) -> StoreFuture<'a, Log> {
        Box::pin(async move {
            let log = self.store.read_log(read).await?;
            self.surroundings.appends.confirm(&self.surroundings, |append| {
                append.session == read.session().id() && append.is_in(&log)
            });
            self.surroundings.pause(3).await;
            Ok(log)
        })
    }

    fn abilities(&self) -> Abilities<'_> {
        self.store.abilities()
    }
}

struct WatchedHold {
    hold: Box<dyn SessionHold>,
    session: String,
    surroundings: Arc<Surroundings>,
}

impl SessionHold for WatchedHold {
    fn append_log<'a>(&'a self, append: AppendLog<'a>) -> StoreFuture<'a, ()> {
        let surroundings = &*self.surroundings;
        Box::pin(async move {
            surroundings.pause(3).await;
            let own = Append {
                session: self.session.clone(),
                position: append.position(),
                entries: append.entries().to_vec(),
                began: surroundings.now(),
                by: InvokeContext::current().extension::<OrderNumber>().unwrap().0,
            };
            surroundings.appends.begin(own.clone());
            self.hold.append_log(append).await?;
            surroundings.appends.confirm(surroundings, |append| *append == own);
            surroundings.pause(3).await;
            Ok(())
        })
    }

    fn note_dropped(&self) {
        self.hold.note_dropped();
    }

    fn release(&self) -> BoxFuture<'_, ()> {
        self.hold.release()
    }
}
