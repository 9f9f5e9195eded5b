//! Says which command a request means, and what its reader is shown first.
//!
//! The history may have changed by the time that the call holds its session. So each command names
//! the message or the call that it is for, and the runtime refuses it if that no longer fits.

use std::collections::BTreeMap;

use invocant_core::store::{ReadMessages, Rewind, Session, StoreError, StoreErrorKind};
use invocant_core::{AgentRef, Answer, CallId, Content, Invocation};

use crate::error::Error;
use crate::protocol::Entry;
use crate::request::{ChatRequest, Intent, Protocol};
use crate::run::Backend;
use crate::turn::{Activity, Mark, Stored, Turn, View};

pub(crate) enum Plan {
    /// Starts nothing, and shows the last turn.
    Join(Box<Stored>),
    Call(Box<Call>),
}

pub(crate) struct Call {
    pub(crate) command: Command,
    pub(crate) view: View,
    pub(crate) entry: Entry,
}

type Answers = Vec<(String, Answer)>;

pub(crate) enum Command {
    Send(Content, Answers),
    Edit(Content),
    /// An edit of a message that began no call, which the runtime has no name for.
    EraseAndSend(Content),
    Regenerate(Option<CallId>),
    Resume(Option<CallId>, Answers),
    Recover(Option<CallId>),
}

impl Command {
    pub(crate) fn message(&self) -> Option<&Content> {
        match self {
            Self::Send(message, _) | Self::Edit(message) | Self::EraseAndSend(message) => {
                Some(message)
            }
            _ => None,
        }
    }

    pub(crate) fn is_edit(&self) -> bool {
        matches!(self, Self::Edit(_) | Self::EraseAndSend(_))
    }

    pub(crate) fn into_invocation(self, agent: AgentRef, turn_id: &str) -> Invocation {
        let send = |message| Invocation::new(agent.clone(), message).client_message_id(turn_id);
        let (invocation, call, answers) = match self {
            Self::Send(message, answers) => (send(message), None, answers),
            Self::Edit(message) => (send(message).replacing(turn_id), None, vec![]),
            Self::EraseAndSend(message) => (send(message), None, vec![]),
            Self::Regenerate(call) => (Invocation::regenerate(agent), call, vec![]),
            // If no call has taken up the message, the one that begins now keeps its id.
            Self::Resume(call, answers) => {
                (Invocation::resume(agent).client_message_id(turn_id), call, answers)
            }
            Self::Recover(call) => (Invocation::recover(agent), call, vec![]),
        };
        let invocation = call.into_iter().fold(invocation, Invocation::for_call);
        answers.into_iter().fold(invocation, |it, (id, answer)| it.answer(id, answer))
    }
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
    let Some(mark) = stored.find(&id).cloned() else {
        let answers =
            answers(request, &stored, Some(Answer::deny("the user wrote a new message instead")));
        let view = View::new(stored.turns, Turn::new(id, Some(message.clone())));
        return Ok(call(Command::Send(message, answers), view, Entry::Start));
    };
    // A later message counts from when it is accepted, which is before it is saved.
    let is_last_turn =
        mark.turn + 1 == stored.turns.len() && running.iter().all(|id| stored.find(id).is_some());
    let is_last_message = is_last_turn && stored.is_last(&id);
    let is_running = stored.activity == Activity::Running || !running.is_empty();
    match request.intent {
        Intent::Edit => Ok(edit(stored, &mark, message)),
        Intent::Unstated if message != mark.content => Ok(edit(stored, &mark, message)),
        // Only a client that names an earlier reply means to give up the turns after it. Any other
        // has not seen them.
        Intent::Regenerate { is_named: true }
            if !is_last_turn && stored.turns[mark.turn].has_answer() =>
        {
            Ok(edit(stored, &mark, mark.content.clone()))
        }
        _ if !is_last_turn => Err(Error::stale()),
        _ if is_running => Ok(Plan::Join(stored.into())),
        _ if stored.activity == Activity::Abandoned => {
            Ok(in_last_turn(Command::Recover(stored.call), stored, Entry::Join))
        }
        Intent::Send | Intent::Watch => Ok(Plan::Join(stored.into())),
        // In AG-UI steering is a message of its own, which this client would have if it were up to date.
        Intent::Unstated if !is_last_message => Err(Error::stale()),
        Intent::Unstated | Intent::Regenerate { .. } => Ok(try_again(stored, &mark)),
    }
}

fn edit(stored: Stored, mark: &Mark, message: Content) -> Plan {
    let mut earlier = stored.turns;
    earlier.truncate(mark.turn + usize::from(mark.item.is_some()));
    if let Some((item, steered)) = mark.item.zip(earlier.last_mut()) {
        *steered = steered.start(item);
    }
    let view = View::new(earlier, Turn::new(mark.id.clone(), Some(message.clone())));
    let command = if mark.began_call { Command::Edit } else { Command::EraseAndSend };
    call(command(message), view, Entry::Start)
}

/// Goes on with a turn that has no answer, and otherwise has its last reply written anew.
fn try_again(mut stored: Stored, mark: &Mark) -> Plan {
    let turn = &stored.turns[mark.turn];
    if !turn.has_answer() && stored.pending.is_empty() {
        return in_last_turn(Command::Resume(stored.call, vec![]), stored, Entry::Join);
    }
    if stored.find(&turn.id).is_some_and(|opening| !opening.began_call) {
        return edit(stored, mark, mark.content.clone());
    }
    stored.turns[mark.turn] = turn.start(stored.settled_items);
    in_last_turn(Command::Regenerate(stored.call), stored, Entry::Join)
}

/// Plans a request with no new message: it answers what waits, or finishes a call that was abandoned.
///
/// It never goes on with a call that was stopped, since clients post such requests by themselves.
fn go_on(request: &mut ChatRequest, stored: Stored) -> Result<Plan, Error> {
    let answers = answers(request, &stored, None);
    let command = if !request.approvals.is_empty() {
        return Err(Error::stale());
    } else if !answers.is_empty() {
        Command::Resume(stored.call, answers)
    } else if stored.activity == Activity::Abandoned && request.intent != Intent::Watch {
        Command::Recover(stored.call)
    } else if request.protocol == Protocol::AiSdk {
        // The AI SDK would add a replay to the reply that it has, and show everything twice.
        return Err(Error::stale());
    } else {
        return Ok(Plan::Join(stored.into()));
    };
    Ok(in_last_turn(command, stored, Entry::Continue))
}

fn in_last_turn(command: Command, mut stored: Stored, entry: Entry) -> Plan {
    match stored.turns.pop() {
        Some(turn) => call(command, View::new(stored.turns, turn.start(turn.items.len())), entry),
        None => Plan::Join(stored.into()),
    }
}

fn call(command: Command, view: View, entry: Entry) -> Plan {
    Plan::Call(Box::new(Call { command, view, entry }))
}

/// Takes the request's answers to what really waits. Only a tool of the browser's takes a result.
fn answers(request: &mut ChatRequest, stored: &Stored, otherwise: Option<Answer>) -> Answers {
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

/// Erases a message and all after it, for [`Command::EraseAndSend`].
pub(crate) async fn erase(backend: &Backend, session: &str, id: &str) -> Result<(), Error> {
    let stored = backend.read(session).await?;
    let mark = stored.find(id).filter(|mark| !mark.began_call).ok_or_else(Error::stale)?;
    let (store, session) = (backend.store(), Session::new(session));
    let hide = |error: StoreError| match error.kind() {
        StoreErrorKind::NotFound => Error::stale(),
        _ => backend.hide(&error),
    };
    let page =
        store.read_messages(ReadMessages::first(session, mark.index + 1)).await.map_err(hide)?;
    let found = page.get(mark.index).filter(|found| *found.message().content() == mark.content);
    store.rewind(Rewind::new(session, found.ok_or_else(Error::stale)?.id())).await.map_err(hide)
}
