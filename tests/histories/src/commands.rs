//! What a client can do, and how it chooses.

use std::collections::BTreeSet;
use std::time::Duration;

use invocant_core::store::{Fork, ReadLog, ReadMessages, Session, StoreError};
use invocant_core::{Answer, Budget, Invocation, InvokeErrorKind, Pending};

use crate::agent::{AGENT, RUDE};
use crate::calls::{Trouble, call};
use crate::handles::{Reach, reach};
use crate::history::{Append, Event, Moment, Outcome};
use crate::world::World;

const MAX_SESSIONS: usize = 5;

/// A command for one session.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Order {
    pub(crate) session: String,
    pub(crate) command: Command,
}

/// A `budget` is a number of requests to the model. `for_call` is a message's id.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Command {
    Send {
        id: String,
        text: String,
        budget: Option<u64>,
        answer: Option<Verdict>,
    },
    Edit {
        id: String,
        text: String,
        replaced: String,
    },
    Regenerate {
        key: String,
        for_call: Option<String>,
    },
    Answer(Verdict),
    Resume {
        for_call: Option<String>,
    },
    Recover {
        budget: Option<u64>,
    },
    /// What `keep_recovering` does.
    RecoverUnasked,
    Reach(Reach),
    Fork {
        target: String,
        is_from_middle: bool,
    },
    Undo,
    Delete,
    Restart {
        grace: Duration,
    },
}

/// An answer to a request for an approval.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Verdict {
    pub(crate) request: String,
    pub(crate) tool_call: String,
    pub(crate) approves: bool,
}

impl Verdict {
    pub(crate) fn on(request: &Pending, approves: bool) -> Self {
        Self { request: request.id().into(), tool_call: request.tool_call_id().into(), approves }
    }

    pub(crate) fn answer(&self) -> Answer {
        if self.approves { Answer::approve() } else { Answer::deny("no") }
    }
}

impl Command {
    /// The user's message that it brings.
    pub(crate) fn text(&self) -> Option<&str> {
        match self {
            Self::Send { text, .. } | Self::Edit { text, .. } => Some(text),
            _ => None,
        }
    }

    pub(crate) fn verdict(&self) -> Option<&Verdict> {
        match self {
            Self::Send { answer, .. } => answer.as_ref(),
            Self::Answer(verdict) | Self::Reach(Reach::Answer(verdict)) => Some(verdict),
            _ => None,
        }
    }

    /// Whether it has an id that makes its repeats give one answer.
    pub(crate) fn has_id(&self) -> bool {
        matches!(self, Self::Send { .. } | Self::Edit { .. } | Self::Regenerate { .. })
    }

    pub(crate) fn erases(&self) -> bool {
        matches!(self, Self::Undo | Self::Delete)
    }
}

/// The orders that a client gives next, one after the other. `stopped` is the session in which its
/// last call was cancelled or timed out, if it was.
pub(crate) fn choose(world: &World, stopped: Option<&str>) -> Vec<Order> {
    let (dice, known) = (&*world.surroundings, world.known());
    let session = &known.sessions[dice.below(known.sessions.len())];
    let to = |session: &str, command| Order { session: session.to_owned(), command };
    let may_fork = known.sessions.len() < MAX_SESSIONS;
    let fork_and_resume = |source: &str| {
        let target = format!("{}/{}", known.sessions[0], dice.name("fork"));
        let resumes = [&target, source].map(|it| to(it, Command::Resume { for_call: None }));
        let fork = to(source, Command::Fork { target, is_from_middle: dice.one_in(4) });
        [fork].into_iter().chain(resumes.into_iter().take(dice.below(8))).collect()
    };
    // Only a stopped call leaves an approval unused, and chance alone would seldom fork just then.
    if let Some(stopped) = stopped.filter(|_| may_fork && !dice.one_in(3)) {
        return fork_and_resume(stopped);
    }
    // What was meant for one session at times goes to another, which may be a fork of it.
    let mostly = |own: String| if dice.one_in(6) { session.clone() } else { own };
    let text = || dice.name(if dice.one_in(15) { RUDE } else { "text" });
    let send = |id, answer| {
        let budget = dice.one_in(4).then(|| 1 + dice.below(2) as u64);
        Command::Send { id, text: text(), budget, answer }
    };
    let message = dice.recent(&known.messages);
    let for_call = message.clone().filter(|_| dice.one_in(3)).map(|(_, id)| id);
    let request = dice.recent(&known.requests);
    let request = request.map(|(own, it)| (mostly(own), Verdict::on(&it, !dice.one_in(4))));
    if dice.below(10) < 4 {
        let has_key = dice.one_in(2);
        let reach = match (dice.below(20), request, dice.recent(&known.keyed)) {
            (0..2, _, Some(earlier)) => return vec![earlier],
            (2..7, Some((own, it)), _) => return vec![to(&own, Command::Reach(Reach::Answer(it)))],
            (7..10, ..) => Reach::Cancel { for_call },
            (10..13, ..) => Reach::Steer { text: text(), has_key },
            (13..15, ..) => Reach::FollowUp { text: text(), has_key },
            (15, ..) => Reach::Note { text: dice.name("note"), has_key },
            (16 | 17, ..) => Reach::TakeUndelivered,
            _ => Reach::Watch,
        };
        return vec![to(session, Command::Reach(reach))];
    }

    let order = match (dice.below(100), message, request, dice.recent(&known.repeatable)) {
        (0..15, .., Some(earlier)) => to(&mostly(earlier.session), earlier.command),
        (15..17, Some((own, taken_id)), ..) => to(&own, send(taken_id, None)),
        (17..37, _, Some((own, verdict)), _) => to(&own, Command::Answer(verdict)),
        (37..41, _, Some((own, verdict)), _) => to(&own, send(dice.name("id"), Some(verdict))),
        (41..47, Some((own, replaced)), ..) => {
            to(&mostly(own), Command::Edit { id: dice.name("id"), text: text(), replaced })
        }
        (47..53, ..) => to(session, Command::Regenerate { key: dice.name("key"), for_call }),
        (53..59, ..) => to(session, Command::Resume { for_call }),
        (59..66, ..) => to(session, Command::Recover { budget: dice.one_in(3).then_some(100) }),
        (66..73, ..) if may_fork => return fork_and_resume(session),
        (73, ..) => to(session, Command::Delete),
        (74..77, ..) => to(session, Command::Undo),
        (77..82, ..) => to(session, Command::Restart { grace: dice.millis(10) }),
        _ => to(session, send(dice.name("id"), None)),
    };
    vec![order]
}

pub(crate) async fn perform(world: &World, order: Order) -> Outcome {
    perform_with(world, order, Trouble::choose(&world.surroundings)).await
}

async fn perform_with(world: &World, order: Order, trouble: Trouble) -> Outcome {
    let surroundings = &world.surroundings;
    remember(world, &order);
    let number = surroundings.record(Event::Ordered(order.clone()));
    let (session, store) = (Session::new(&order.session), world.any_store());
    let invoke = |invocation| call(world, number, &order.session, invocation, trouble);

    let outcome = match &order.command {
        Command::Send { id, text, budget, answer } => {
            let send = Invocation::new(AGENT, text.as_str()).client_message_id(id);
            invoke(answer.iter().fold(budget.iter().fold(send, with_budget), with_answer)).await
        }
        Command::Edit { id, text, replaced } => {
            let edit = Invocation::new(AGENT, text.as_str()).replacing(replaced);
            invoke(edit.client_message_id(id)).await
        }
        Command::Regenerate { key, for_call } => {
            let regenerate = Invocation::regenerate(AGENT).client_message_id(key);
            invoke(for_call.iter().fold(regenerate, Invocation::for_call)).await
        }
        Command::Answer(verdict) => invoke(with_answer(Invocation::new(AGENT, ""), verdict)).await,
        Command::Resume { for_call } => {
            invoke(for_call.iter().fold(Invocation::resume(AGENT), Invocation::for_call)).await
        }
        Command::Recover { budget } => {
            invoke(budget.iter().fold(Invocation::recover(AGENT), with_budget)).await
        }
        Command::RecoverUnasked => unreachable!("only a runtime gives this order"),
        Command::Reach(how) => reach(world, number, &order.session, how).await,
        Command::Fork { target, is_from_middle } => {
            fork(world, number, session, target, *is_from_middle).await.into()
        }
        Command::Undo => {
            read_log(world, session).await;
            store.undo(session).await.map(drop).into()
        }
        Command::Delete => {
            read_log(world, session).await;
            store.delete(session).await.into()
        }
        Command::Restart { grace } => {
            world.restart(*grace).await;
            Outcome::Done
        }
    };
    surroundings.record(Event::Returned { number, outcome: outcome.clone() });
    outcome
}

/// Has each session take one more message, with no trouble, and then reads its log for the checks.
pub(crate) async fn finish_sessions(world: &World) {
    let sessions = world.known().sessions.clone();
    for session in sessions {
        let order = |command| {
            perform_with(world, Order { session: session.clone(), command }, Trouble::default())
        };
        let (id, text) = (world.surroundings.name("id"), world.surroundings.name("last"));
        let send = Command::Send { id, text, budget: None, answer: None };
        let (mut outcome, mut refused) = (order(send.clone()).await, BTreeSet::new());
        while let Some(pending) = outcome.waits_for() {
            let denied = Verdict::on(pending, false);
            outcome = order(Command::Answer(denied.clone())).await;
            // An answer that the inbox had may have come first, and then it is not asked for again.
            if outcome.kind() == Some(InvokeErrorKind::InvalidAnswer)
                && !refused.insert(denied.request)
            {
                break;
            }
            outcome = order(send.clone()).await;
        }
        world.surroundings.record(Event::Finished { session: session.clone(), outcome });
        read_log(world, Session::new(&session)).await;
    }
}

/// Takes out of each session's inbox what no call has taken.
pub(crate) async fn read_back(world: &World) {
    let sessions = world.known().sessions.clone();
    for session in sessions {
        perform(world, Order { session, command: Command::Reach(Reach::TakeUndelivered) }).await;
    }
}

/// Lets other clients refer to an order while it still runs.
fn remember(world: &World, order: &Order) {
    let mut known = world.known();
    if matches!(&order.command, Command::Reach(it) if matches!(it.text(), Some((_, true)))) {
        known.keyed.push(order.clone());
    }
    let is_repeatable = order.command.has_id() || order.command.verdict().is_some();
    if is_repeatable && !known.repeatable.contains(order) {
        known.repeatable.push(order.clone());
        if let Command::Send { id, .. } | Command::Edit { id, .. } = &order.command {
            known.messages.push((order.session.clone(), id.clone()));
        }
    }
}

async fn fork(
    world: &World,
    by: Moment,
    source: Session<'_>,
    target: &str,
    is_from_middle: bool,
) -> Result<(), StoreError> {
    let (store, surroundings) = (world.any_store(), &world.surroundings);
    // A client that goes on to use the name makes a session of it, even if the fork fails.
    let forked = async {
        let mut fork = Fork::new(source, Session::new(target));
        if is_from_middle {
            let messages = store.read_messages(ReadMessages::last(source, 6)).await?;
            fork = surroundings.recent(&messages).map_or(fork, |it| fork.with_before(it.id()));
        }
        store.fork(fork).await?;
        let entries = store.read_log(ReadLog::new(fork.target())).await?.entries().to_vec();
        let (session, began) = (target.to_owned(), surroundings.now());
        surroundings.record(Event::Copied(Append { session, position: 0, entries, began, by }));
        Ok(())
    };
    let result = forked.await;
    world.known().sessions.push(target.to_owned());
    result
}

async fn read_log(world: &World, session: Session<'_>) {
    let log = world.any_store().read_log(ReadLog::new(session)).await.unwrap();
    world.surroundings.record(Event::Read { session: session.id().to_owned(), log });
}

fn with_budget(invocation: Invocation, requests: &u64) -> Invocation {
    invocation.budget(Budget::new().llm_calls(*requests))
}

fn with_answer(invocation: Invocation, verdict: &Verdict) -> Invocation {
    invocation.answer(&verdict.request, verdict.answer())
}
