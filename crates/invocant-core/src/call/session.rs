//! A call's stored history: holding the session, loading it, and saving each step.

use std::future::poll_fn;
use std::mem;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use invocant_context::time::within;
use invocant_context::unwind::{catch, catch_future};
use invocant_context::{InvokeContext, WithContext, with_context};

use crate::error::{Failure, InvokeErrorKind, StoreError, StoreErrorKind};
use crate::event::EventKind;
use crate::log::{Conversation, Entry};
use crate::reporter::Reporter;
use crate::store::{AppendLog, HistoryStore, ReadLog, Session, SessionHold, StoreFuture};

/// How long an ended call waits to save its last step and free the session.
const CLOSE_LIMIT: Duration = Duration::from_secs(5);

pub(super) struct OpenSession {
    /// `None` only while it is being dropped.
    hold: Option<Arc<dyn SessionHold>>,
    /// The call's context, with tasks that its end does not cancel: the last save comes after that.
    context: InvokeContext,
    /// The entries that the store has not been given.
    pub(super) queued: Vec<Entry>,
    /// An append under way, and the number of its messages. It lives here so that a cancellation
    /// cannot leave its result unknown.
    appending: Option<(WithContext<StoreFuture<'static, ()>>, usize)>,
    /// How many entries and how many messages the store has, once that append is confirmed.
    pub(super) position: u64,
    version: u64,
    /// How many of the last messages the store has not confirmed.
    pub(super) unconfirmed: usize,
    /// False once an append has failed, and so the store's position is unknown.
    is_writable: bool,
}

impl OpenSession {
    /// Waits for the session, and reads it.
    pub(super) async fn open(
        store: &dyn HistoryStore,
        id: &str,
        loads_whole_history: bool,
        reporter: &Reporter,
    ) -> Result<(Box<Self>, Conversation), Failure> {
        let announce = || reporter.emit(|| EventKind::WaitingForSession {});
        let session = Session::new(id);
        let read = ReadLog::new(session).with_from_last_cut(!loads_whole_history);
        let mut open = Box::new(Self {
            hold: Some(store.hold(session.with_on_wait(&announce)).await?.into()),
            context: reporter.context.detached(),
            queued: Vec::new(),
            appending: None,
            position: 0,
            version: 0,
            unconfirmed: 0,
            is_writable: true,
        });
        let log = store.read_log(read).await?;
        (open.position, open.version) = (log.next_position(), log.version());
        Ok((open, log.into_conversation()))
    }

    pub(super) fn queue(&mut self, entry: Entry) {
        self.unconfirmed += usize::from(entry.as_message().is_some());
        self.queued.push(entry);
    }

    pub(super) fn is_saved(&self) -> bool {
        self.is_writable && self.appending.is_none() && self.queued.is_empty()
    }

    /// All that is queued while one append is under way goes into the next.
    pub(super) fn poll_save(
        &mut self,
        reporter: &Reporter,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), Failure>> {
        loop {
            if let Some((appending, messages)) = &mut self.appending {
                let result = match catch(|| Pin::new(appending).poll(cx)) {
                    Ok(poll) => ready!(poll).map_err(Failure::from),
                    Err(panic) => Err(panicked(panic)),
                };
                let messages = *messages;
                (self.appending, self.is_writable) = (None, result.is_ok());
                result?;
                self.unconfirmed -= messages;
                if messages > 0 {
                    reporter.emit(|| EventKind::Saved { messages: self.version });
                }
            }
            if self.queued.is_empty() || !self.is_writable {
                return Poll::Ready(Ok(()));
            }
            self.begin_append();
        }
    }

    fn begin_append(&mut self) {
        let (Some(hold), entries) = (self.hold.clone(), mem::take(&mut self.queued)) else {
            return;
        };
        let messages = entries.iter().filter_map(Entry::as_message).count();
        let position = self.position;
        self.position += entries.len() as u64;
        self.version += messages as u64;
        let append = async move { hold.append_log(AppendLog::new(position, &entries)).await };
        self.appending = Some((with_context(self.context.clone(), Box::pin(append)), messages));
    }

    /// Saves what is left and frees the session.
    pub(super) async fn close(&mut self, reporter: &Reporter) -> Result<(), Failure> {
        let closing = async {
            let timer = self.context.sleep(CLOSE_LIMIT);
            let closing = pin!(async {
                let saved = poll_fn(|cx| self.poll_save(reporter, cx)).await;
                if let Some(hold) = self.hold.clone() {
                    with_context(self.context.clone(), async move { hold.release().await }).await;
                }
                saved
            });
            within(timer, closing).await.unwrap_or_else(|| {
                let message = format!("the last step was not saved within {CLOSE_LIMIT:?}");
                Err(StoreError::new(StoreErrorKind::Unavailable, message).into())
            })
        };
        catch_future(pin!(closing)).await.map_err(panicked)?
    }
}

impl Drop for OpenSession {
    fn drop(&mut self) {
        let held = (self.appending.take(), self.hold.take());
        drop(catch(|| self.context.in_scope(|| drop(held))));
    }
}

fn panicked(panic: String) -> Failure {
    InvokeErrorKind::Panicked.because(format_args!("the history store panicked: {panic}"))
}
