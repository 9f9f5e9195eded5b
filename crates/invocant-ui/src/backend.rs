//! Reads a session's turns from the runtime's store.

use std::sync::Arc;

use futures_util::TryStreamExt;
use invocant_core::executor::Executor;
use invocant_core::session::{SessionError, SessionErrorKind, Update, Watch};
use invocant_core::store::{
    Entry, FindSessions, HistoryStore, ReadEntries, Session, SessionInfo, SessionStatus, StoreError,
};
use invocant_core::{EventKind, InvokeError, InvokeErrorKind, Runtime};

use crate::error::Error;
use crate::turn::Thread;

/// The entries of a short turn. Each further read takes as many as have been read.
const FIRST_READ: usize = 16;

type OnError = dyn Fn(&(dyn std::error::Error + 'static)) + Send + Sync;
type FileUrls = dyn Fn(&str, &str) -> String + Send + Sync;

/// A runtime that is known to have an executor and a store.
#[derive(Clone)]
pub(crate) struct Backend {
    pub(crate) runtime: Runtime,
    pub(crate) on_error: Arc<OnError>,
    pub(crate) file_urls: Option<Arc<FileUrls>>,
}

impl Backend {
    pub(crate) fn executor(&self) -> &dyn Executor {
        self.runtime.executor().expect("Chats::new has checked that there is an executor")
    }

    pub(crate) fn store(&self) -> &dyn HistoryStore {
        self.runtime.history().expect("Chats::new has checked that there is a store")
    }

    /// The last `count` turns before a position, and whether anything comes before them.
    pub(crate) async fn read(
        &self,
        session: &str,
        count: usize,
        before: u64,
    ) -> Result<(Thread, bool), Error> {
        let mut newest_first: Vec<(u64, Entry)> = Vec::new();
        loop {
            let size = FIRST_READ.max(newest_first.len()).max(count.saturating_mul(4).min(1024));
            let before = newest_first.last().map_or(before, |(position, _)| *position);
            let read = ReadEntries::last(checked(session)?, size).with_before(before);
            let page = self.store().read_entries(read).await.map_err(|error| self.hide(&error))?;
            let is_all = page.len() < size;
            newest_first.extend(page.into_iter().rev());
            let mut thread =
                Thread::of(newest_first.iter().rev().map(|(position, entry)| (*position, entry)));
            // Until a call begins, a message that looks like a turn's first may be steering.
            let whole =
                thread.turns.iter().skip_while(|turn| !is_all && !turn.opening.began_call).count();
            if is_all || whole >= count {
                let dropped = thread.turns.drain(..thread.turns.len() - whole.min(count)).count();
                return Ok((thread, dropped > 0 || !is_all));
            }
        }
    }

    /// Adds to the end of a log what its entries do not say: what waits, and whether anybody runs the call.
    pub(crate) async fn complete(
        &self,
        session: &str,
        mut thread: Thread,
    ) -> Result<Thread, Error> {
        if thread.status != SessionStatus::Idle {
            // Both come from one look, or a request that is answered meanwhile would be in neither.
            let now = self.watch(session).await?.0;
            (thread.pending, thread.answered) = (now.pending, now.answered);
        }
        thread.is_abandoned =
            thread.status == SessionStatus::Running && self.is_abandoned(session).await?;
        Ok(thread)
    }

    pub(crate) async fn is_abandoned(&self, session: &str) -> Result<bool, Error> {
        let found = self.store().find(FindSessions::one(checked(session)?)).await;
        Ok(found.map_err(|error| self.hide(&error))?.iter().any(SessionInfo::is_abandoned))
    }

    /// The last call's turn so far, and what follows.
    pub(crate) async fn watch(&self, session: &str) -> Result<(Thread, Watch), Error> {
        let (mut thread, mut watch) =
            (Thread::default(), self.runtime.session(checked(session)?.id()).watch());
        while let Some(update) = watch.try_next().await.map_err(|error| self.hide_session(error))? {
            match update {
                Update::Saved { position, entry, .. } => thread.take_entry(position, &entry),
                Update::Event(event @ EventKind::Request { .. }) => thread.take_event(&event),
                Update::CaughtUp => break,
                _ => {}
            }
        }
        thread.settle();
        Ok((thread, watch))
    }

    /// Gives the error to the application, and something harmless to the client.
    pub(crate) fn hide(&self, error: &StoreError) -> Error {
        tracing::warn!(kind = ?error.kind(), "the store failed while a chat was served");
        (self.on_error)(error);
        Error::store()
    }

    pub(crate) fn hide_session(&self, error: SessionError) -> Error {
        use SessionErrorKind::{Full, Invalid, NoCall, Refused};
        if !matches!(error.kind(), NoCall | Refused | Invalid | Full) {
            tracing::warn!(kind = ?error.kind(), "a chat's session could not be reached");
            (self.on_error)(&error);
        }
        Error::of_session(&error)
    }

    pub(crate) fn hide_call(&self, error: &InvokeError) -> Error {
        use InvokeErrorKind::{
            Cancelled, Conflict, InvalidAnswer, Refused, ShuttingDown, Suspended,
        };
        if !matches!(
            error.kind(),
            Cancelled | Conflict | InvalidAnswer | Refused | ShuttingDown | Suspended
        ) {
            tracing::warn!(kind = ?error.kind(), "a chat's call failed");
            (self.on_error)(error);
        }
        Error::of_call(error)
    }
}

pub(crate) fn checked(session: &str) -> Result<Session<'_>, Error> {
    let session = Session::new(session);
    session.check_id().map_err(|_| Error::invalid("That is not the name of a conversation."))?;
    Ok(session)
}
