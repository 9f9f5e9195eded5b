//! Makes a store as slow as one across a network, and writes down what it has saved.

use std::any::Any;
use std::sync::{Arc, Mutex};

use invocant_core::BoxFuture;
use invocant_core::store::inbox::{
    Inbox, Items, Listener, Post, Posted, Publish, Pulse, ReadPieces, RemoveItems, Role,
};
use invocant_core::store::{
    Abilities, AppendLog, HistoryStore, Log, ReadLog, Session, SessionHold, StoreFuture,
};

use crate::calls::OrderNumber;
use crate::history::{Append, Event};
use crate::world::Surroundings;

/// The appends that the store has not confirmed. One whose call was dropped may have been saved all
/// the same, and then the next read shows that.
#[derive(Default)]
pub(crate) struct Appends(Mutex<Vec<Append>>);

impl Appends {
    fn begin(&self, surroundings: &Surroundings, append: Append) {
        self.give_up(surroundings, |old| old.session == append.session);
        self.0.lock().unwrap().push(append);
    }

    pub(crate) fn give_up(&self, surroundings: &Surroundings, is_meant: impl Fn(&Append) -> bool) {
        for append in self.0.lock().unwrap().extract_if(.., |append| is_meant(append)) {
            surroundings.record(Event::Unconfirmed(append));
        }
    }

    fn has_any(&self, session: &str) -> bool {
        self.0.lock().unwrap().iter().any(|append| append.session == session)
    }

    fn confirm(&self, surroundings: &Surroundings, is_saved: impl Fn(&Append) -> bool) {
        for append in self.0.lock().unwrap().extract_if(.., |append| is_saved(append)) {
            surroundings.record(Event::Saved(append));
        }
    }
}

type OnPulse = Arc<dyn Fn(Pulse) + Send + Sync>;

/// The pulses that their session's holder has yet to hear.
#[derive(Default)]
pub(crate) struct LatePulses(Mutex<Vec<(String, OnPulse, Pulse)>>);

impl LatePulses {
    fn tell(&self, session: &str) {
        // The lock is kept, so that no append completes while another thread tells its holder.
        let mut late = self.0.lock().unwrap();
        late.extract_if(.., |it| it.0 == session).for_each(|(_, on_pulse, pulse)| on_pulse(pulse));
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

    fn inbox(&self) -> &dyn Inbox {
        self.store.abilities().inbox().expect("the store has an inbox")
    }

    fn slowly<'a, T: Send + 'a>(
        &'a self,
        work: impl FnOnce(&'a dyn Inbox) -> StoreFuture<'a, T> + Send + 'a,
    ) -> StoreFuture<'a, T> {
        Box::pin(async move {
            self.surroundings.pause(3).await;
            let result = work(self.inbox()).await;
            self.surroundings.pause(3).await;
            result
        })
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
            if self.surroundings.appends.has_any(read.session().id()) {
                let whole = self.store.read_log(ReadLog::new(read.session())).await?;
                self.surroundings.appends.confirm(&self.surroundings, |append| {
                    append.session == read.session().id() && append.is_in(&whole)
                });
            }
            self.surroundings.pause(3).await;
            Ok(log)
        })
    }

    fn abilities(&self) -> Abilities<'_> {
        self.store.abilities().with_inbox(self)
    }
}

impl Inbox for Watched {
    fn post<'a>(&'a self, post: Post<'a>) -> StoreFuture<'a, Posted> {
        self.slowly(move |inbox| inbox.post(post))
    }

    fn read_items<'a>(&'a self, session: Session<'a>) -> StoreFuture<'a, Items> {
        self.slowly(move |inbox| inbox.read_items(session))
    }

    fn remove_items<'a>(&'a self, remove: RemoveItems<'a>) -> StoreFuture<'a, Vec<u64>> {
        self.slowly(move |inbox| inbox.remove_items(remove))
    }

    fn listen(&self, listener: Listener<'_>) -> Box<dyn Any + Send + Sync> {
        if listener.role() != Role::Holder {
            return self.inbox().listen(listener);
        }
        // As where a store polls, a holder hears late, unless it appends meanwhile.
        let (session, surroundings) =
            (listener.session().id().to_owned(), self.surroundings.clone());
        let on_pulse = listener.on_pulse().clone();
        let later = move |pulse| {
            surroundings.late.0.lock().unwrap().push((session.clone(), on_pulse.clone(), pulse));
            let (own, session) = (surroundings.clone(), session.clone());
            surroundings.spawn(async move {
                own.pause(40).await;
                own.late.tell(&session);
            });
        };
        self.inbox().listen(Listener::new(listener.session(), Role::Holder, Arc::new(later)))
    }

    fn publish<'a>(&'a self, publish: Publish<'a>) -> StoreFuture<'a, ()> {
        self.slowly(move |inbox| inbox.publish(publish))
    }

    fn read_pieces<'a>(&'a self, read: ReadPieces<'a>) -> StoreFuture<'a, Vec<(u64, String)>> {
        self.slowly(move |inbox| inbox.read_pieces(read))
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
                by: OrderNumber::current(),
            };
            surroundings.appends.begin(surroundings, own.clone());
            self.hold.append_log(append).await?;
            surroundings.appends.confirm(surroundings, |append| *append == own);
            surroundings.pause(3).await;
            surroundings.late.tell(&self.session);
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
