//! Decides from the stored history what a request means.

use std::collections::BTreeMap;
use std::mem;

use invocant_core::store::{ReadMessages, Rewind, Session, StoreError, StoreErrorKind};
use invocant_core::{Answer, Content, Message};

use crate::error::Error;
use crate::protocol::Entry;
use crate::request::{ChatRequest, Intent, Protocol};
use crate::run::Backend;
use crate::turn::{Activity, Item, Stored, Turn, View};

pub(crate) enum Plan {
    /// Starts nothing, and shows the last turn.
    Join(Stored),
    Call(Box<Call>),
}

pub(crate) struct Call {
    pub(crate) view: View,
    /// Blank if the call goes on from the log.
    pub(crate) message: Content,
    pub(crate) answers: Vec<(String, Answer)>,
    pub(crate) entry: Entry,
    /// What to take out of the history first.
    pub(crate) cut: Option<Cut>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Cut {
    /// The turn's message and all after it.
    Message,
    /// All from the turn's first reply on.
    Replies,
}

/// `running` has the turns of the session's calls in this process.
pub(crate) fn plan(
    request: &mut ChatRequest,
    stored: Stored,
    running: &[&str],
) -> Result<Plan, Error> {
    // With answers, a message that is stored already is only the end of a history that was cut short.
    let has_answers = request.intent == Intent::Unstated && !request.approvals.is_empty();
    let Some((id, message)) =
        request.message.take().filter(|(id, _)| !has_answers || stored.find(id).is_none())
    else {
        return go_on(request, stored);
    };
    let Some(mark) = stored.find(&id) else {
        // A message that has not been saved yet can be taken back too.
        let replaces =
            matches!(request.intent, Intent::Edit | Intent::Regenerate) && running.contains(&&*id);
        let answers =
            answers(request, &stored, Some(Answer::deny("the user wrote a new message instead")));
        let view = View::new(stored.turns, Turn::new(id, Some(message.clone())));
        let cut = replaces.then_some(Cut::Message);
        return Ok(Plan::Call(Box::new(Call { view, message, answers, entry: Entry::Start, cut })));
    };
    let is_last = mark.turn + 1 == stored.turns.len();
    let is_running = is_last && (stored.activity == Activity::Running || !running.is_empty());
    let (message, cut) = match request.intent {
        Intent::Edit => (message, Cut::Message),
        Intent::Unstated if message != mark.content => (message, Cut::Message),
        Intent::Unstated if is_running => return Ok(Plan::Join(stored)),
        Intent::Regenerate | Intent::Unstated if mark.item.is_some() => {
            (mark.content.clone(), Cut::Message)
        }
        Intent::Regenerate | Intent::Unstated => (Content::default(), Cut::Replies),
        _ if is_last => return Ok(Plan::Join(stored)),
        _ => return Err(Error::stale()),
    };
    let (at, item) = (mark.turn, mark.item);
    let mut earlier = stored.turns;
    earlier.truncate(at + 1);
    let mut turn = earlier.remove(at);
    if cut == Cut::Replies {
        let steering = turn.items.iter().take_while(|item| matches!(item, Item::Steering(_)));
        turn.items.truncate(steering.count());
    } else {
        let mut kept = mem::replace(&mut turn, Turn::new(id, Some(message.clone())));
        if let Some(item) = item {
            kept.items.truncate(item);
            earlier.push(kept);
        }
    }
    let view = View::new(earlier, turn);
    Ok(Plan::Call(Box::new(Call {
        view,
        message,
        answers: vec![],
        entry: Entry::Start,
        cut: Some(cut),
    })))
}

/// Plans a request with no new message: it answers what waits, or finishes a call that was killed.
fn go_on(request: &mut ChatRequest, mut stored: Stored) -> Result<Plan, Error> {
    let answers = answers(request, &stored, None);
    let resumes = stored.activity == Activity::Abandoned && request.intent != Intent::Watch;
    let has_work = !answers.is_empty() || resumes;
    // The AI SDK would add a replay to the reply that it has, and show everything twice.
    if !request.approvals.is_empty() || (!has_work && request.protocol == Protocol::AiSdk) {
        return Err(Error::stale());
    }
    match stored.turns.pop_if(|_| has_work) {
        Some(turn) => {
            let (view, message) = (View::new(stored.turns, turn), Content::default());
            Ok(Plan::Call(Box::new(Call {
                view,
                message,
                answers,
                entry: Entry::Continue,
                cut: None,
            })))
        }
        None => Ok(Plan::Join(stored)),
    }
}

/// Takes the request's answers to what really waits. Only a tool of the browser's takes a result.
fn answers(
    request: &mut ChatRequest,
    stored: &Stored,
    otherwise: Option<Answer>,
) -> Vec<(String, Answer)> {
    let Some(mut turn) = stored.turns.last().filter(|_| !stored.pending.is_empty()).cloned() else {
        return Vec::new();
    };
    turn.suspend(&stored.pending);
    let take = |given: &mut BTreeMap<String, Answer>, id: &str| {
        given.remove(id).or_else(|| otherwise.clone())
    };
    let answers = turn.waiting().filter_map(|(tool_id, pending)| {
        let answer = match pending.is_external() {
            true => take(&mut request.results, &tool_id),
            false => take(&mut request.approvals, pending.id()),
        };
        Some((pending.id().to_owned(), answer?))
    });
    answers.collect()
}

/// Takes the turn back. It reads the session again, since a call may have added to it as it stopped.
pub(crate) async fn rewind(
    backend: &Backend,
    session: &str,
    turn_id: &str,
    cut: Cut,
) -> Result<(), Error> {
    let stored = backend.read(session).await?;
    let Some(mark) = stored.find(turn_id) else {
        return if cut == Cut::Message { Ok(()) } else { Err(Error::stale()) };
    };
    let (store, session) = (backend.store(), Session::new(session));
    let hide = |error: StoreError| match error.kind() {
        StoreErrorKind::NotFound => Error::stale(),
        _ => backend.hide(&error),
    };
    let page =
        store.read_messages(ReadMessages::first(session, stored.messages)).await.map_err(hide)?;
    let from = page.get(mark.index..).unwrap_or_default();
    if from.first().is_none_or(|first| *first.message().content() != mark.content) {
        return Err(Error::stale());
    }
    // A turn with no reply may be followed by another, which then goes too.
    let next_turn =
        stored.start_of_turn(mark.turn + 1).map_or(usize::MAX, |index| index - mark.index);
    let first = from.iter().enumerate().find(|(offset, stored)| {
        cut == Cut::Message
            || *offset == next_turn
            || matches!(stored.message(), Message::Assistant { .. })
    });
    match first {
        Some((_, first)) => store.rewind(Rewind::new(session, first.id())).await.map_err(hide),
        None => Ok(()),
    }
}
