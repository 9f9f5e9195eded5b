//! A call's stored history: holding the session, and saving each step.

use std::future::poll_fn;
use std::mem;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use invocant_context::time::within;
use invocant_context::unwind::{catch, catch_future};
use invocant_context::{InvokeContext, Metrics, WithContext, with_context};

use crate::error::{Failure, InvokeErrorKind, StoreError, StoreErrorKind};
use crate::event::EventKind;
use crate::log::{Entry, Fact, Log};
use crate::message::Message;
use crate::reporter::Reporter;
use crate::store::{AppendLog, HistoryStore, Session, SessionHold, StoreFuture};

/// How long an ended call waits to save its last step and free the session.
pub(super) const CLOSE_LIMIT: Duration = Duration::from_secs(5);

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
    pub(super) version: u64,
    /// The index of the user's message that an edit names by its position.
    pub(super) named_message: Option<usize>,
    /// Those two numbers before each message that the log can be taken back to.
    steps: Vec<(u64, u64)>,
    /// How many of the last messages the store has not confirmed.
    pub(super) unconfirmed: usize,
    /// False once an append has failed, and so the store's position is unknown.
    is_writable: bool,
    /// What the store has been told that this invocation used.
    told: Metrics,
}

/// The end of a log that was read. Its fields are those of [`OpenSession`].
pub(crate) struct Place {
    pub(crate) position: u64,
    pub(crate) version: u64,
    steps: Vec<(u64, u64)>,
}

impl Place {
    pub(super) fn after(log: &Log, may_take_back: bool) -> Self {
        let mut place =
            Self { position: log.next_position(), version: log.version(), steps: Vec::new() };
        if may_take_back {
            let messages =
                log.visible_entries().filter_map(|(at, entry)| Some((at, entry.as_message()?)));
            let steps = messages.zip(0..).filter(|((_, message), _)| is_step(message));
            place.steps = steps.map(|((position, _), version)| (position, version)).collect();
        }
        place
    }
}

impl OpenSession {
    /// Waits for the session, and holds it.
    pub(super) async fn open(
        store: &dyn HistoryStore,
        session: Session<'_>,
        reporter: &Reporter,
    ) -> Result<Box<Self>, Failure> {
        Ok(Box::new(Self {
            hold: Some(store.hold(session).await?.into()),
            context: reporter.context.detached(),
            queued: Vec::new(),
            appending: None,
            position: 0,
            version: 0,
            named_message: None,
            steps: Vec::new(),
            unconfirmed: 0,
            is_writable: true,
            told: Metrics::default(),
        }))
    }

    /// Goes on after a log that was read while the session was held.
    pub(super) fn follow(&mut self, Place { position, version, steps }: Place) {
        (self.position, self.version, self.steps) = (position, version, steps);
    }

    /// Finds the user's message at this position among `messages`, which are those of the whole log.
    pub(super) fn name_message(&mut self, position: u64, messages: &[Message]) {
        let step = self.steps.iter().position(|(at, _)| *at == position);
        let mut steps = messages.iter().enumerate().filter(|(_, message)| is_step(message));
        let found = step.and_then(|step| steps.nth(step));
        self.named_message =
            found.filter(|(_, message)| message.is_from_user()).map(|(index, _)| index);
    }

    /// Queues the entry that hides `messages`, which are the last of a log that was read whole.
    ///
    /// A call may have added results that old history lacked, so only the other messages are counted.
    pub(super) fn take_back(&mut self, messages: &[Message]) {
        let hidden = messages.iter().filter(|message| is_step(message)).count();
        if let Some(&(position, version)) = self.steps.get(self.steps.len().saturating_sub(hidden))
        {
            self.version = version;
            self.queue(Fact::TakenBack { entries: self.position - position }.into());
        }
    }

    pub(super) fn note_dropped(&self) {
        drop(catch(|| self.hold.iter().for_each(|hold| hold.note_dropped())));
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
        let so_far = self.context.meter().read();
        let used = so_far - mem::replace(&mut self.told, so_far);
        let append = async move {
            hold.append_log(AppendLog::new(position, &entries).with_used(used)).await
        };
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

fn is_step(message: &Message) -> bool {
    message.as_tool_result().is_none()
}

fn panicked(panic: String) -> Failure {
    InvokeErrorKind::Panicked.because(format_args!("the history store panicked: {panic}"))
}
