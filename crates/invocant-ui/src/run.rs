//! The calls that run in this process, each as a task that keeps its view up to date.

use std::collections::BTreeMap;
use std::future::pending;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use futures_util::StreamExt;
use futures_util::future::select;
use http::StatusCode;
use invocant_core::executor::Executor;
use invocant_core::store::{HistoryStore, StoreError};
use invocant_core::{EventKind, InvokeControl, InvokeErrorKind, InvokeStream, Runtime};

use crate::error::Error;
use crate::turn::{End, Stored, View};

pub(crate) type OnError = dyn Fn(&(dyn std::error::Error + 'static)) + Send + Sync;

/// A runtime that is known to have an executor and a store.
#[derive(Clone)]
pub(crate) struct Backend {
    pub(crate) runtime: Runtime,
    pub(crate) on_error: Arc<OnError>,
}

impl Backend {
    pub(crate) fn executor(&self) -> &dyn Executor {
        self.runtime.executor().expect("Chats::new has checked that there is an executor")
    }

    pub(crate) fn store(&self) -> &dyn HistoryStore {
        self.runtime.history().expect("Chats::new has checked that there is a store")
    }

    pub(crate) async fn read(&self, session: &str) -> Result<Stored, Error> {
        Stored::read(self.store(), session).await.map_err(|error| self.hide(&error))
    }

    /// Gives the error to the application, and something harmless to the client.
    pub(crate) fn hide(&self, error: &StoreError) -> Error {
        tracing::warn!(kind = ?error.kind(), "the store failed while a chat was served");
        (self.on_error)(error);
        Error::store()
    }
}

/// A view, and the way to wait for it to change.
pub(crate) struct Feed {
    view: Mutex<View>,
    pub(crate) changed: event_listener::Event,
    pub(crate) readers: AtomicUsize,
}

impl Feed {
    pub(crate) fn new(view: View) -> Arc<Self> {
        Arc::new(Self { view: Mutex::new(view), changed: Default::default(), readers: 0.into() })
    }

    pub(crate) fn view(&self) -> MutexGuard<'_, View> {
        lock(&self.view)
    }

    pub(crate) fn update(&self, change: impl FnOnce(&mut View)) {
        change(&mut self.view());
        self.changed.notify(usize::MAX);
    }

    pub(crate) async fn ended(&self) {
        loop {
            let changed = self.changed.listen();
            if self.view().end.is_some() {
                return;
            }
            changed.await;
        }
    }
}

pub(crate) struct Run {
    pub(crate) turn_id: String,
    pub(crate) control: InvokeControl,
    pub(crate) feed: Arc<Feed>,
    pub(crate) steered_bytes: AtomicUsize,
    /// Whether its view leaves out a part of the history, which its first save is to take back.
    takes_back: bool,
    saves: AtomicUsize,
    is_superseded: AtomicBool,
    /// Tells of a change to the last two.
    changed: event_listener::Event,
}

impl Run {
    pub(crate) fn new(control: InvokeControl, view: View, takes_back: bool) -> Self {
        let (turn_id, feed) = (view.turn.id.clone(), Feed::new(view));
        let (steered_bytes, saves, is_superseded, changed) = Default::default();
        Self { turn_id, control, feed, steered_bytes, takes_back, saves, is_superseded, changed }
    }

    /// Has the call cancelled as soon as its message is stored, since its sender was told that it is accepted.
    pub(crate) fn supersede(&self) {
        self.is_superseded.store(true, Ordering::SeqCst);
        self.changed.notify(usize::MAX);
    }

    async fn cancel_when_superseded(&self, backend: &Backend, session: &str) {
        loop {
            let changed = self.changed.listen();
            if self.is_superseded.load(Ordering::SeqCst) && self.saves.load(Ordering::SeqCst) > 0 {
                // The first saves may only have settled the tools of the turn before.
                let stored = backend.read(session).await.ok();
                if stored.is_none_or(|it| it.turns.iter().any(|turn| turn.id == self.turn_id)) {
                    return self.control.cancel();
                }
            }
            changed.await;
        }
    }

    pub(crate) fn is_unread(&self) -> bool {
        self.feed.readers.load(Ordering::Relaxed) == 0
    }
}

/// The runs of each session, oldest first.
#[derive(Clone, Default)]
pub(crate) struct Runs(Arc<Mutex<Table>>);

#[derive(Default)]
struct Table {
    sessions: BTreeMap<String, Vec<Arc<Run>>>,
    count: usize,
}

pub(crate) enum Admission {
    /// With the runs of the session that were there before.
    New(Registration, Vec<Arc<Run>>),
    /// The same message has been posted twice.
    Repeat(Arc<Run>),
}

impl Runs {
    pub(crate) fn of(&self, session: &str) -> Vec<Arc<Run>> {
        lock(&self.0).sessions.get(session).cloned().unwrap_or_default()
    }

    pub(crate) fn admit(
        &self,
        session: &str,
        run: Run,
        may_repeat: bool,
        limit: usize,
    ) -> Result<Admission, Error> {
        let mut table = lock(&self.0);
        let others = table.sessions.get(session).cloned().unwrap_or_default();
        if let Some(first) = others.iter().find(|other| may_repeat && other.turn_id == run.turn_id)
        {
            return Ok(Admission::Repeat(first.clone()));
        }
        if table.count >= limit {
            let message = "Too many answers are under way. Wait for one, or stop it.";
            return Err(Error::new(StatusCode::TOO_MANY_REQUESTS, "busy", message));
        }
        let run = Arc::new(run);
        table.sessions.entry(session.to_owned()).or_default().push(run.clone());
        table.count += 1;
        Ok(Admission::New(
            Registration { runs: self.clone(), session: session.to_owned(), run },
            others,
        ))
    }
}

/// A run's place in the table. However it is given up, the run's readers get an end.
pub(crate) struct Registration {
    runs: Runs,
    session: String,
    pub(crate) run: Arc<Run>,
}

impl Registration {
    /// Runs the call to its end, whether or not anybody reads.
    pub(crate) async fn drive(self, mut call: InvokeStream, backend: Backend) {
        let (run, feed) = (&self.run, &self.run.feed);
        let events = async {
            while let Some(event) = call.next().await {
                match event.kind() {
                    _ if event.call_id() != call.call_id() => {}
                    EventKind::Saved { .. } => {
                        run.saves.fetch_add(1, Ordering::SeqCst);
                        run.changed.notify(usize::MAX);
                    }
                    kind => feed.update(|view| view.take_event(kind)),
                }
            }
        };
        let watch = async {
            run.cancel_when_superseded(&backend, &self.session).await;
            pending::<()>().await;
        };
        select(pin!(events), pin!(watch)).await;
        let outcome = call.output().await;
        if let Err(error) = &outcome {
            use InvokeErrorKind::{Cancelled, Refused, Suspended};
            if !matches!(error.kind(), Cancelled | Refused | Suspended) {
                tracing::warn!(kind = ?error.kind(), "a chat's call failed");
                (backend.on_error)(error);
            }
        }
        let is_refused = outcome.as_ref().is_err_and(|error| {
            let kind = error.kind();
            run.takes_back || matches!(kind, InvokeErrorKind::Refused | InvokeErrorKind::Conflict)
        });
        let mut stored = backend.read(&self.session).await.ok();
        // In this order, so that a client which has seen the end finds the place free.
        self.leave();
        feed.update(|view| {
            if is_refused && run.saves.load(Ordering::SeqCst) == 0 {
                view.withdraw(stored.take());
            }
            view.end_call(&outcome, stored);
        });
    }

    /// Ends a run whose call never started.
    pub(crate) fn fail(self, error: Error) {
        self.leave();
        self.run.feed.update(|view| view.end = Some(End::Failed(error)));
    }

    fn leave(&self) {
        let table = &mut *lock(&self.runs.0);
        let Some(runs) = table.sessions.get_mut(&self.session) else { return };
        table.count -= runs.extract_if(.., |run| Arc::ptr_eq(run, &self.run)).count();
        if runs.is_empty() {
            table.sessions.remove(&self.session);
        }
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.leave();
        self.run.feed.update(|view| _ = view.end.get_or_insert(End::Failed(Error::interrupted())));
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
