//! A call's stored history: holding the session, loading it, and saving each step.

use std::mem;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use super::{Record, Step};
use crate::context::time::{sleep_on, within};
use crate::error::{InvokeErrorKind, StoreError, StoreErrorKind};
use crate::event::EventKind;
use crate::store::{Append, HistoryStore, Session, SessionHold, StoreFuture};
use crate::sync::Mutex;
use crate::unwind::catch_future;

/// How long an ended call waits to save its last step and free the session.
const CLOSE_LIMIT: Duration = Duration::from_secs(5);

pub(super) struct OpenSession {
    hold: Arc<dyn SessionHold>,
    /// How many of the conversation's messages the store has been given.
    given: usize,
    /// The store's count once it has confirmed them. Less, if a repair filled gaps in old history.
    version: u64,
    /// An append under way. It lives here so that a cancellation cannot leave its result unknown.
    /// The mutex only makes it `Sync`.
    appending: Mutex<Option<StoreFuture<'static, ()>>>,
    /// False once an append has failed, and so the version is unknown.
    is_writable: bool,
}

impl Record {
    pub(super) async fn open_session(&mut self, store: &dyn HistoryStore, id: &str) -> Step {
        let hold = store.hold(Session::new(id)).await?.into();
        let mut history = store.read(Session::new(id)).await?;
        let version = history.messages().len() as u64;
        let unsaved = history.close().map_err(|index| {
            let message = format!("stored message {index} is a tool result with no call");
            StoreError::new(StoreErrorKind::Damaged, message)
        })?;
        let given = history.messages().len() - unsaved;
        history.messages.append(&mut self.conversation.messages);
        (self.conversation, self.saved) = (history, Some(given));
        self.session = Some(Box::new(OpenSession {
            hold,
            given,
            version,
            appending: Mutex::default(),
            is_writable: true,
        }));
        Ok(())
    }

    pub(super) async fn save(&mut self) -> Step {
        let Some(session) = &mut self.session else { return Ok(()) };
        loop {
            if let Some(appending) = session.appending.get_mut() {
                let result = catch_future(pin!(appending)).await;
                *session.appending.get_mut() = None;
                session.is_writable = matches!(result, Ok(Ok(())));
                result.map_err(panicked)??;
                self.saved = Some(session.given);
                self.reporter.emit(|| EventKind::Saved { messages: session.version });
            }
            let new = self.conversation.messages()[session.given..].to_vec();
            if new.is_empty() || !session.is_writable {
                return Ok(());
            }
            session.given += new.len();
            let version = session.version + new.len() as u64;
            let (hold, expected) =
                (session.hold.clone(), mem::replace(&mut session.version, version));
            *session.appending.get_mut() =
                Some(Box::pin(async move { hold.append(Append::new(expected, &new)).await }));
        }
    }

    pub(super) async fn close_session(&mut self) -> Step {
        let closing = async {
            let timer = sleep_on(self.context().executor(), CLOSE_LIMIT);
            let closing = pin!(async {
                let saved = self.save().await;
                if let Some(session) = &self.session {
                    session.hold.release().await;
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

fn panicked(panic: String) -> Box<crate::error::Failure> {
    InvokeErrorKind::Panicked.because(format_args!("the history store panicked: {panic}"))
}
