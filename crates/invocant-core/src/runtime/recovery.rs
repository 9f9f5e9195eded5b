//! Goes on with the calls that nobody runs.

use std::collections::BTreeMap;
use std::fmt;
use std::future::poll_fn;
use std::pin::pin;
use std::task::{Context, Poll};
use std::time::{Duration, SystemTime};

use invocant_context::without_context;
use serde_json::Value;

use super::{Invocation, Runtime};
use crate::BoxFuture;
use crate::call::{InvokeError, InvokeOutput};
use crate::error::{InvokeErrorKind, SessionError, SessionErrorKind, StoreError};
use crate::future_set::FutureSet;
use crate::log::{Command, Item};
use crate::store::{FindSessions, HistoryStore, ReadLog, Session, SessionCursor, SessionInfo};

/// How many recovered calls run at a time, and how many are taken up at once.
const MAX_CALLS: usize = 1024;
const PAGE: usize = 64;
const LOOK_EVERY: Duration = Duration::from_millis(250);
/// How long a session that could not be recovered is left alone, unless it changes.
const AFTER_FAILURE: Duration = Duration::from_secs(5);
const AFTER_DECLINE: Duration = Duration::from_secs(30);

/// A call that [`keep_recovering`](Runtime::keep_recovering) is about to go on with.
#[derive(Clone)]
pub struct AbandonedCall {
    session_id: String,
    data: Value,
}

impl AbandonedCall {
    /// Its session.
    pub fn session_id(&self) -> &str {
        &self.session_id
    }

    /// What was given to [`Invocation::data`], or `Null`.
    pub fn data(&self) -> &Value {
        &self.data
    }
}

/// Leaves out the application's data, which does not belong in a log.
impl fmt::Debug for AbandonedCall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AbandonedCall")
            .field("session_id", &self.session_id)
            .finish_non_exhaustive()
    }
}

impl Runtime {
    /// Goes on with each call whose process has died or shut down, and with each suspended one that has
    /// been [answered](crate::session::SessionHandle::answer). Run it on every replica. It looks four
    /// times a second, runs up to 1,024 calls at a time, and ends with the runtime's [shutdown](Self::shutdown).
    ///
    /// `prepare` gets the call and an invocation that [recovers](Invocation::recover) it. It adds what is
    /// never stored, such as extensions and hooks, or declines with `None` and is asked again in 30 seconds.
    /// Several replicas may prepare one call, and only one of them runs it.
    ///
    /// While this runs, a new message does not give up an abandoned call, but waits its turn behind it. It
    /// goes ahead only if no replica has taken up that call within three seconds.
    ///
    /// ```
    /// # struct Tenant(String);
    /// async fn recover(runtime: invocant_core::Runtime) -> Result<(), invocant_core::session::SessionError> {
    ///     runtime.keep_recovering(|call, invocation| async move {
    ///         Some(invocation.extension(Tenant(call.data()["tenant"].as_str()?.to_owned())))
    ///     }).await
    /// }
    /// ```
    ///
    /// # Errors
    ///
    /// At once, if the store has no inbox or cannot find sessions. Any other failure is logged and tried again.
    pub fn keep_recovering<F, Fut>(
        &self,
        prepare: F,
    ) -> impl Future<Output = Result<(), SessionError>> + Send + use<F, Fut>
    where
        F: Fn(AbandonedCall, Invocation) -> Fut + Send + Sync,
        Fut: Future<Output = Option<Invocation>> + Send,
    {
        let runtime = self.clone();
        without_context(async move { runtime.recover_until_shutdown(&prepare).await })
    }

    async fn recover_until_shutdown<Fut: Future<Output = Option<Invocation>> + Send>(
        &self,
        prepare: &(impl Fn(AbandonedCall, Invocation) -> Fut + Sync),
    ) -> Result<(), SessionError> {
        let (store, _recovering) = (self.0.inbox()?.0, self.0.recovering.clone());
        let mut calls = Recoveries {
            futures: FutureSet::new(MAX_CALLS),
            running: BTreeMap::new(),
            resting: BTreeMap::new(),
            runtime: self,
        };
        let mut after: Option<SessionCursor> = None;
        while !self.is_shutting_down() {
            let find = FindSessions::new(PAGE).recoverable();
            let found = calls
                .meanwhile(store.find(after.as_ref().map_or(find, |it| find.with_after(it))))
                .await;
            let page = match found.map_err(SessionError::from) {
                Err(error) if error.kind() == SessionErrorKind::Unsupported => return Err(error),
                found => found
                    .inspect_err(|error| tracing::warn!(%error, "no calls to recover were found"))
                    .unwrap_or_default(),
            };
            after = page.last().filter(|_| page.len() == PAGE).map(SessionInfo::cursor);
            for session in page {
                calls.take_up(session, |id| Box::pin(self.recover_one(store, id, prepare)));
            }
            let pause = if after.is_some() { LOOK_EVERY / 25 } else { LOOK_EVERY };
            calls.meanwhile(self.0.base.sleep(pause)).await;
        }
        poll_fn(|cx| if calls.poll(cx) == 0 { Poll::Ready(Ok(())) } else { Poll::Pending }).await
    }

    /// Gives how long to leave the session alone.
    async fn recover_one<Fut: Future<Output = Option<Invocation>>>(
        &self,
        store: &dyn HistoryStore,
        session_id: String,
        prepare: &impl Fn(AbandonedCall, Invocation) -> Fut,
    ) -> Duration {
        let (call, invocation, id) = match last_call(store, &session_id).await {
            Ok(Some(found)) => found,
            Ok(None) => return AFTER_DECLINE,
            Err(error) => {
                tracing::warn!(%error, "a call to recover could not be read");
                return AFTER_FAILURE;
            }
        };
        let Some(mut invocation) = prepare(call, invocation).await else { return AFTER_DECLINE };
        (invocation.0.input.command, invocation.0.input.is_unattended) = (Command::Recover, true);
        let call = self.invoke(invocation.session_id(&session_id).for_call(id));
        let outcome = if self.executor().is_some() { call.spawn().await } else { call.await };
        // Nobody else sees this result, so what it hands back is kept for `take_undelivered`.
        let session = self.session(session_id);
        for message in
            outcome.as_ref().map_or_else(InvokeError::undelivered, InvokeOutput::undelivered)
        {
            if let Err(error) =
                session.address().post(&Item::Undelivered { message: message.clone() }, None).await
            {
                tracing::warn!(%error, "an undelivered follow-up is only in its call's log");
            }
        }
        match outcome {
            Ok(_) => Duration::ZERO,
            Err(error)
                if matches!(
                    error.kind(),
                    InvokeErrorKind::Conflict
                        | InvokeErrorKind::Suspended
                        | InvokeErrorKind::Cancelled
                        | InvokeErrorKind::ShuttingDown
                ) =>
            {
                Duration::ZERO
            }
            Err(error) => {
                tracing::warn!(kind = ?error.kind(), call = %error.call_id(), "a recovered call has failed");
                AFTER_FAILURE
            }
        }
    }
}

/// The session's last call, an invocation that recovers it, and its id.
async fn last_call(
    store: &dyn HistoryStore,
    session_id: &str,
) -> Result<Option<(AbandonedCall, Invocation, String)>, StoreError> {
    let read = ReadLog::new(Session::new(session_id))
        .with_from_last_cut(true)
        .with_children_from(u64::MAX);
    Ok(store.read_log(read).await?.into_conversation().last_call().map(|call| {
        let abandoned = AbandonedCall {
            session_id: session_id.to_owned(),
            data: call.data().unwrap_or_default(),
        };
        (abandoned, Invocation::recover(call.agent_id()), call.id().to_string())
    }))
}

struct Recoveries<'a> {
    runtime: &'a Runtime,
    futures: FutureSet<'a, Duration>,
    /// The session in each place that is taken.
    running: BTreeMap<usize, SessionInfo>,
    /// For each session that is left alone: its last update, and until when.
    resting: BTreeMap<String, (SystemTime, Duration)>,
}

impl<'a> Recoveries<'a> {
    fn take_up(
        &mut self,
        session: SessionInfo,
        recover: impl FnOnce(String) -> BoxFuture<'a, Duration>,
    ) {
        let rests =
            self.resting.get(session.id()).is_some_and(|(seen, _)| *seen == session.updated_at());
        if rests || self.running.values().any(|other| other.id() == session.id()) {
            return;
        }
        if let Some(place) = (0..MAX_CALLS).find(|place| !self.running.contains_key(place)) {
            self.futures.insert(place, recover(session.id().to_owned()));
            self.running.insert(place, session);
            self.advance(place);
        }
    }

    fn advance(&mut self, place: usize) {
        let Some(rest) = self.futures.poll(place) else { return };
        let rest = rest
            .inspect_err(|_| tracing::warn!("the function that prepares a recovery has panicked"));
        let until = self.runtime.0.base.now() + rest.unwrap_or(AFTER_DECLINE);
        self.resting.extend(
            self.running.remove(&place).map(|it| (it.id().to_owned(), (it.updated_at(), until))),
        );
    }

    /// Gives how many still run.
    fn poll(&mut self, cx: &Context<'_>) -> usize {
        self.futures.take_woken(cx).into_iter().for_each(|place| self.advance(place));
        self.futures.len()
    }

    async fn meanwhile<T>(&mut self, future: impl Future<Output = T>) -> T {
        let mut future = pin!(future);
        let output = poll_fn(|cx| {
            self.poll(cx);
            future.as_mut().poll(cx)
        })
        .await;
        let now = self.runtime.0.base.now();
        self.resting.retain(|_, (_, until)| *until > now);
        output
    }
}
