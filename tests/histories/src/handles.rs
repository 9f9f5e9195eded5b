//! What a client does through a session's handle, and the replicas' own recovery.

use std::sync::Arc;
use std::time::Duration;

use futures::TryStreamExt;
use invocant_core::session::{Posting, SessionError, SessionHandle, Update};
use invocant_core::store::{FindSessions, Session, SessionStatus};
use invocant_core::{EventKind, InvokeContext, Runtime, with_context};

use crate::calls::OrderNumber;
use crate::commands::{Command, Order, Verdict};
use crate::history::{Event, Moment, Outcome};
use crate::world::{Surroundings, World};

/// A use of a session's handle. A text is its own key against repeats, if it `has_key`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Reach {
    Cancel { for_call: Option<String> },
    Steer { text: String, has_key: bool },
    FollowUp { text: String, has_key: bool },
    Note { text: String, has_key: bool },
    Answer(Verdict),
    TakeUndelivered,
    Watch,
}

impl Reach {
    /// The text that it posts, and whether that is safe to repeat.
    pub(crate) fn text(&self) -> Option<(&str, bool)> {
        match self {
            Self::Steer { text, has_key }
            | Self::FollowUp { text, has_key }
            | Self::Note { text, has_key } => Some((text, *has_key)),
            _ => None,
        }
    }
}

pub(crate) async fn reach(world: &World, number: Moment, session: &str, reach: &Reach) -> Outcome {
    let handle = world.any_runtime().session(session);
    let context = InvokeContext::builder().extension(OrderNumber(number)).build();
    let reaching = use_handle(&world.surroundings, (number, session), handle, reach);
    with_context(context, reaching).await.unwrap_or_else(|error| Outcome::TurnedAway(error.kind()))
}

async fn use_handle(
    surroundings: &Arc<Surroundings>,
    (number, session): (Moment, &str),
    handle: SessionHandle,
    reach: &Reach,
) -> Result<Outcome, SessionError> {
    let post = |posting: Posting| match reach.text() {
        Some((key, true)) => posting.key(key),
        _ => posting,
    };
    match reach {
        Reach::Cancel { for_call } => {
            let handle = for_call.iter().fold(handle, SessionHandle::for_call);
            return Ok(if handle.cancel().await? { Outcome::Done } else { Outcome::NoCall });
        }
        Reach::Steer { text, .. } => post(handle.steer(text.as_str())).await?,
        Reach::FollowUp { text, .. } => post(handle.follow_up(text.as_str())).await?,
        Reach::Note { text, .. } => post(handle.note(text)).await?,
        Reach::Answer(verdict) => handle.answer(&verdict.request, verdict.answer()).await?,
        Reach::TakeUndelivered => {
            for message in handle.take_undelivered().await? {
                surroundings.record(Event::ReadBack { text: message.text().to_owned() });
            }
        }
        Reach::Watch => {
            surroundings.spawn_counted(watch(
                surroundings.clone(),
                number,
                session.to_owned(),
                handle,
            ));
        }
    }
    Ok(Outcome::Done)
}

async fn watch(
    surroundings: Arc<Surroundings>,
    by: Moment,
    session: String,
    handle: SessionHandle,
) {
    let (mut watch, mut updates) = (handle.watch(), Vec::new());
    let error = loop {
        match watch.try_next().await {
            Ok(Some(update)) => {
                if let Update::Event(EventKind::Request { request, .. }) = &update {
                    surroundings.known().requests.push((session.clone(), request.clone()));
                }
                updates.push(update);
            }
            end => break end.err().map(|error| error.to_string()),
        }
        // A slow reader finds several steps at once.
        if surroundings.one_in(8) {
            surroundings.pause(20).await;
        }
    };
    surroundings.record(Event::Watched { by, updates, error });
}

/// Has `runtime` recover the calls of this run's sessions, each as an order of its own.
pub(crate) fn keep_recovering(surroundings: &Arc<Surroundings>, runtime: &Runtime) {
    let own = surroundings.clone();
    let recovering = runtime.keep_recovering(move |call, invocation| {
        let surroundings = own.clone();
        async move {
            // Other runs may share the database.
            let session = call.session_id().to_owned();
            if session.split('/').next() != Some(&surroundings.known().sessions[0]) {
                return None;
            }
            surroundings.pause(10).await;
            let order = Order { session: session.clone(), command: Command::RecoverUnasked };
            let number = surroundings.record(Event::Ordered(order));
            surroundings.record(Event::Returned { number, outcome: Outcome::Done });
            Some(invocation.data(number.into()).extension(OrderNumber(number)))
        }
    });
    // Replicas do not look in step.
    let delay = surroundings.pause(250);
    surroundings.spawn_counted(async move {
        delay.await;
        recovering.await.unwrap();
    });
}

/// Waits until the replicas have gone on with every call that is theirs to recover.
pub(crate) async fn await_recovery(world: &World) {
    let sessions = world.known().sessions.clone();
    for id in sessions {
        let find = FindSessions::one(Session::new(&id));
        let is_settled = async || {
            // A session becomes recoverable before it runs, so they are asked about in that order.
            world.any_store().find(find.recoverable()).await.unwrap().is_empty()
                && (world.any_store().find(find).await.unwrap().iter())
                    .all(|it| it.status() != SessionStatus::Running || it.was_dropped())
        };
        wait_until(&world.surroundings, &format!("the recovery of {id}"), is_settled).await;
    }
}

/// Waits for a minute at most, which is long even for a database on a busy machine.
pub(crate) async fn wait_until(
    surroundings: &Surroundings,
    what: &str,
    is_over: impl AsyncFn() -> bool,
) {
    for _ in 0..600 {
        if is_over().await {
            return;
        }
        surroundings.sleep(Duration::from_millis(100)).await;
    }
    surroundings.record(Event::NeverCame { what: what.to_owned() });
}
