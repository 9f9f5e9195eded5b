//! Runs a request's commands as a task, and says when the store has them.

use std::collections::BTreeSet;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use futures_channel::oneshot::{self, Sender};
use futures_util::StreamExt;
use futures_util::future::select;
use invocant_core::store::SessionStatus;
use invocant_core::{EventKind, InvokeErrorKind, InvokeStream};

use crate::backend::Backend;
use crate::command::{Command, Kind};
use crate::error::Error;
use crate::reader::{Outcome, Source};
use crate::turn::Thread;

/// How often a command that waits for its session looks at the call that holds it: soon, and then less often.
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// A place among the calls that may run at once.
pub(crate) struct Place(Arc<AtomicUsize>);

impl Place {
    pub(crate) fn take(taken: &Arc<AtomicUsize>, limit: usize) -> Result<Self, Error> {
        let place =
            taken.fetch_update(Relaxed, Relaxed, |count| (count < limit).then_some(count + 1));
        place
            .map(|_| Self(taken.clone()))
            .map_err(|_| Error::busy("Too many answers are under way. Wait for one, or stop it."))
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

pub(crate) struct Launch {
    pub(crate) backend: Backend,
    pub(crate) session: String,
    /// The ids of the user's messages that the client has seen, and so has moved on from.
    pub(crate) seen: BTreeSet<String>,
    pub(crate) place: Place,
}

#[derive(PartialEq)]
enum Heard {
    /// The store has the command, and its call waits to be polled.
    Accepted,
    /// The call that holds the session has it: this was a second click, or an answer through the inbox.
    Joined,
    Waiting,
    Ended,
}

impl Launch {
    /// `earlier` has the new messages before the last, which are stored and get no answer of their own.
    pub(crate) async fn run(
        self,
        earlier: Vec<(Command, InvokeStream)>,
        command: Command,
        mut call: InvokeStream,
        respond: Sender<Result<Source, Error>>,
    ) {
        let notices = match self.store(earlier).await {
            Ok(notices) => notices,
            Err(error) => return drop(respond.send(Err(error))),
        };
        let heard = self.until_stored(&command, &mut call).await;
        let (backend, session) = (&self.backend, self.session.as_str());
        if heard == Heard::Ended {
            let source = self.show_recorded(&command, call).await;
            drop(self.place);
            return drop(respond.send(source));
        }
        // The watch starts before the call goes on, so that it misses nothing which only streams.
        let (tell, outcome) = oneshot::channel();
        let (place, outcome) = (heard == Heard::Accepted).then_some((self.place, outcome)).unzip();
        let source = Source::of(backend, session, Some(&command.turn_id)).await;
        _ = respond.send(source.map(|source| Source { outcome, notices, ..source }));
        let outcome = finish(backend, call).await;
        // In this order, so that a client which has seen the end finds the place free.
        drop(place);
        _ = tell.send(outcome);
    }

    /// Gives a notice for each message that a guardrail has refused.
    async fn store(
        &self,
        earlier: Vec<(Command, InvokeStream)>,
    ) -> Result<Vec<(&'static str, String)>, Error> {
        let mut notices = Vec::new();
        for (command, mut call) in earlier {
            self.until_stored(&command, &mut call).await;
            call.cancel();
            let Err(error) = call.output().await else { continue };
            match (error.kind(), self.backend.hide_call(&error)) {
                (InvokeErrorKind::Refused, error) => notices.push(("refused", error.to_string())),
                (InvokeErrorKind::Store | InvokeErrorKind::ShuttingDown, error) => {
                    return Err(error);
                }
                _ => {}
            }
        }
        Ok(notices)
    }

    async fn until_stored(&self, command: &Command, call: &mut InvokeStream) -> Heard {
        match hear(call).await {
            Heard::Waiting => {
                let turn = pin!(hear_after_waits(call));
                select(turn, pin!(self.meet_holder(command))).await.factor_first().0
            }
            heard => heard,
        }
    }

    /// Stops the call that holds the session if the client has given it up. It returns only if that
    /// call has the command already.
    async fn meet_holder(&self, command: &Command) -> Heard {
        let mut pause = FIRST_PAUSE;
        loop {
            if let Ok((thread, _)) = self.backend.read(&self.session, 1, u64::MAX).await {
                if is_obeyed(command, &thread) {
                    return Heard::Joined;
                }
                if let Some(call) = thread.call.filter(|_| self.gives_up(command, &thread)) {
                    let cancelled =
                        self.backend.runtime.session(&self.session).for_call(call).cancel().await;
                    drop(cancelled.map_err(|error| self.backend.hide_session(error)));
                }
            }
            self.backend.executor().sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    /// Whether the last call is in the command's way. It may also be the command's own, by now.
    fn gives_up(&self, command: &Command, thread: &Thread) -> bool {
        let id = thread.last_id().unwrap_or_default();
        let is_own = thread.request_id.as_ref() == Some(&command.request_id);
        thread.status == SessionStatus::Running
            && match command.kind {
                // Somebody else may have approved a refund, and "any news?" must not cut it off.
                Kind::Send(_) if thread.acts_on_answer() => false,
                Kind::Send(_) => self.seen.contains(id) && id != command.turn_id && !is_own,
                Kind::Edit { .. } => id != command.turn_id || thread.call == command.last_call,
                _ => false,
            }
    }

    /// For a command that has ended without running: it was refused, or had been obeyed before.
    async fn show_recorded(&self, command: &Command, call: InvokeStream) -> Result<Source, Error> {
        if let Err(error) = call.output().await {
            let is_refused =
                matches!(error.kind(), InvokeErrorKind::Conflict | InvokeErrorKind::InvalidAnswer);
            let was_recovered =
                matches!(command.kind, Kind::Recover) && error.kind() == InvokeErrorKind::Conflict;
            let thread = self.backend.read(&self.session, 1, u64::MAX).await.ok();
            if !was_recovered
                && (is_refused || !thread.is_some_and(|(it, _)| is_obeyed(command, &it)))
            {
                return Err(self.backend.hide_call(&error));
            }
        }
        Source::of(&self.backend, &self.session, Some(&command.turn_id)).await
    }
}

async fn hear(call: &mut InvokeStream) -> Heard {
    while let Some(event) = call.next().await {
        match event.kind() {
            _ if event.call_id() != call.call_id() => {}
            EventKind::Accepted { .. } => return Heard::Accepted,
            EventKind::WaitingForSession { .. } => return Heard::Waiting,
            _ => {}
        }
    }
    Heard::Ended
}

/// A command waits more than once if the call before it is handed over meanwhile.
async fn hear_after_waits(call: &mut InvokeStream) -> Heard {
    loop {
        match hear(call).await {
            Heard::Waiting => {}
            heard => return heard,
        }
    }
}

async fn finish(backend: &Backend, mut call: InvokeStream) -> Outcome {
    let mut left_out = BTreeSet::new();
    while let Some(event) = call.next().await {
        match event.kind() {
            EventKind::LeftOut { what, .. } if event.call_id() == call.call_id() => {
                left_out.insert(what.clone());
            }
            _ => {}
        }
    }
    let (failure, undelivered) = match call.output().await {
        Ok(output) => (None, output.undelivered().to_vec()),
        Err(error) => {
            (Some((error.kind(), backend.hide_call(&error))), error.undelivered().to_vec())
        }
    };
    Outcome { failure, undelivered, left_out }
}

/// Whether the last turn shows what the command asks for.
fn is_obeyed(command: &Command, thread: &Thread) -> bool {
    let Some(turn) = thread.turns.last().filter(|turn| turn.id() == command.turn_id) else {
        return false;
    };
    let has_begun = thread.call != command.last_call;
    match &command.kind {
        Kind::Send(_) => has_begun,
        Kind::Edit { message, .. } => has_begun && turn.opening.content == *message,
        Kind::Resume if !command.answers.is_empty() => command
            .answers
            .iter()
            .all(|(id, answer)| thread.answered.get(id) == Some(&answer.is_approval())),
        Kind::Recover => thread.status == SessionStatus::Running && !has_begun,
        _ => thread.request_id.as_ref() == Some(&command.request_id),
    }
}
