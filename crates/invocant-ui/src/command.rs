//! Translates a client's request into one of the runtime's commands.
//!
//! The log may have changed by the time that the command holds its session. So each names the message
//! or the call that it is for, and the runtime refuses it if that no longer fits.

use http::StatusCode;
use invocant_core::store::{Entry, EntryView, ReadLog, SessionStatus};
use invocant_core::{AgentRef, Answer, CallId, Content, Invocation};

use crate::ai_sdk;
use crate::backend::{Backend, checked};
use crate::error::Error;
use crate::request::{ChatRequest, Intent, Protocol, Trigger};
use crate::turn::{NO_ID, Said, Thread};

pub(crate) struct Command {
    pub(crate) kind: Kind,
    /// The message that opens the turn which the client is shown.
    pub(crate) turn_id: String,
    pub(crate) request_id: String,
    /// The call that was the last when the request came.
    pub(crate) last_call: Option<CallId>,
    pub(crate) answers: Vec<(String, Answer)>,
}

pub(crate) enum Kind {
    /// No command: the request is only shown its turn.
    Show,
    Send(Content),
    Edit {
        message: Content,
        /// The position of a message that the log has no id for.
        entry: Option<u64>,
    },
    Regenerate,
    Resume,
    Recover,
}

impl Command {
    pub(crate) async fn of(
        request: &ChatRequest,
        backend: &Backend,
        session: &str,
    ) -> Result<Self, Error> {
        let stored = match request.messages.last() {
            Some((id, _)) => is_stored(backend, session, id).await?,
            None => false,
        };
        // With answers, a message that is stored is only the end of a history that was cut short.
        let only_answers = request.trigger == Trigger::Unstated && !request.approvals.is_empty();
        match request.messages.last() {
            Some((id, message)) if !stored => {
                let thread = backend.read(session, 1, u64::MAX).await?.0;
                Self::send(request, &backend.complete(session, thread).await?, id, message)
            }
            // As the runtime does for an edit or a regenerate, this reads what is hidden too.
            Some((id, message)) if !only_answers => {
                let read = ReadLog::new(checked(session)?).with_children_from(u64::MAX);
                let log =
                    backend.store().read_log(read).await.map_err(|error| backend.hide(&error))?;
                let thread = Thread::of(log.visible_entries());
                let thread = backend.complete(session, thread).await?;
                let own = request.client.run_id.as_ref().map(|_| request_id(request, &thread));
                let is_repeat = log.entries().iter().any(|entry| {
                    matches!(entry.view(), EntryView::Began(call) | EntryView::Resumed(call)
                        if own.is_some() && call.request_id() == own.as_deref())
                });
                match thread.find(id) {
                    Some(found) => Self::again(request, &thread, found, message, is_repeat),
                    None if is_repeat => Err(Error::stale()),
                    None => Self::send(request, &thread, id, message),
                }
            }
            _ => {
                let thread = backend.read(session, 1, u64::MAX).await?.0;
                Self::go_on(request, &backend.complete(session, thread).await?)
            }
        }
    }

    fn new(kind: Kind, turn_id: &str, request: &ChatRequest, thread: &Thread) -> Self {
        let (turn_id, request_id) = (turn_id.to_owned(), request_id(request, thread));
        Self { kind, turn_id, request_id, last_call: thread.call, answers: Vec::new() }
    }

    fn send(
        request: &ChatRequest,
        thread: &Thread,
        id: &str,
        message: &Content,
    ) -> Result<Self, Error> {
        let command = Self::new(Kind::Send(message.clone()), id, request, thread);
        // The requests of a call that runs are given up when it is stopped.
        let answers =
            if thread.is_running() { Vec::new() } else { answers(request, thread, true)? };
        Ok(Self { answers, ..command })
    }

    /// For a request whose last message is stored: `said`, in the turn with this index.
    fn again(
        request: &ChatRequest,
        thread: &Thread,
        (index, said): (usize, &Said),
        message: &Content,
        is_repeat: bool,
    ) -> Result<Self, Error> {
        let (turn, is_last) = (&thread.turns[index], index + 1 == thread.turns.len());
        let command = |kind| Ok(Self::new(kind, turn.id(), request, thread));
        let edit = |message: &Content| {
            let (message, entry) = (message.clone(), (!said.began_call).then_some(said.position));
            Ok(Self::new(Kind::Edit { message, entry }, &said.id, request, thread))
        };
        let is_same = *message == said.content;
        let is_repeat = is_repeat
            || is_same && request.trigger == Trigger::Send
            || is_same && said.request_id == Some(request_id(request, thread));
        match request.trigger {
            _ if is_repeat && is_last && thread.is_abandoned => command(Kind::Recover),
            _ if is_repeat => command(Kind::Show),
            // Only the guardrails can say whether this is the same message.
            Trigger::Send => command(Kind::Send(message.clone())),
            Trigger::Edit => edit(message),
            Trigger::Unstated if !is_same => edit(message),
            // Only a client that names an earlier reply means to give up the turns after it. Any other
            // has not seen them.
            Trigger::Regenerate { is_named: true } if !is_last && turn.has_answer() => {
                edit(&said.content)
            }
            _ if !is_last => Err(Error::stale()),
            _ if thread.is_running() => command(Kind::Show),
            _ if thread.is_abandoned => command(Kind::Recover),
            // In AG-UI steering is a message of its own, which this client would have if it were up to date.
            Trigger::Unstated if turn.said().next_back().is_some_and(|last| last.id != said.id) => {
                Err(Error::stale())
            }
            _ if !turn.has_answer() && thread.pending.is_empty() => command(Kind::Resume),
            _ if !turn.opening.began_call => edit(&said.content),
            _ => command(Kind::Regenerate),
        }
    }

    /// For a request with no message: it answers what waits, or finishes a call that was abandoned.
    ///
    /// It never goes on with a call that was stopped, since clients post such requests by themselves.
    fn go_on(request: &ChatRequest, thread: &Thread) -> Result<Self, Error> {
        let (turn_id, answers) =
            (thread.last_id().unwrap_or_default(), answers(request, thread, false)?);
        let fits = |(id, answer): (&String, &Answer)| {
            answers.iter().any(|(new, _)| new == id)
                || thread.answered.get(id) == Some(&answer.is_approval())
        };
        let is_behind =
            request.client.reply.as_ref().is_some_and(|(id, _)| *id != ai_sdk::reply_id(turn_id));
        let kind = match request.protocol {
            _ if is_behind || !request.approvals.iter().all(fits) => return Err(Error::stale()),
            _ if !answers.is_empty() => Kind::Resume,
            _ if thread.is_abandoned && request.trigger != Trigger::Watch => Kind::Recover,
            // The AI SDK would post this again at the end of each response.
            Protocol::AiSdk
                if request.approvals.is_empty() && thread.status != SessionStatus::Running =>
            {
                return Err(Error::stale());
            }
            _ => Kind::Show,
        };
        Ok(Self { answers, ..Self::new(kind, turn_id, request, thread) })
    }

    pub(crate) fn intent(&self) -> Intent {
        match self.kind {
            Kind::Show => Intent::Watch,
            Kind::Send(_) => Intent::Send,
            Kind::Edit { .. } => Intent::Edit,
            Kind::Resume if !self.answers.is_empty() => Intent::Answer,
            Kind::Regenerate | Kind::Resume | Kind::Recover => Intent::Regenerate,
        }
    }

    pub(crate) fn invocation(&self, agent: AgentRef) -> Option<Invocation> {
        let id = &self.turn_id;
        let for_call = |it| self.last_call.into_iter().fold(it, Invocation::for_call);
        let send = |message: &Content| {
            Invocation::new(agent.clone(), message.clone()).client_message_id(id)
        };
        let invocation = match &self.kind {
            Kind::Show => return None,
            Kind::Send(message) => send(message),
            Kind::Edit { message, entry: None } => send(message).replacing(id),
            Kind::Edit { message, entry: Some(at) } => for_call(send(message).replacing_entry(*at)),
            Kind::Regenerate => {
                for_call(Invocation::regenerate(agent).client_message_id(&self.request_id))
            }
            // If no call has taken up the message, the one that begins now keeps its id.
            Kind::Resume => for_call(Invocation::resume(agent).client_message_id(id)),
            Kind::Recover => for_call(Invocation::recover(agent)),
        };
        let answers = self.answers.iter().cloned();
        Some(
            answers
                .fold(invocation, |it, (id, answer)| it.answer(id, answer))
                .request_id(&self.request_id),
        )
    }
}

/// Whether the session may have a message with this id.
pub(crate) async fn is_stored(backend: &Backend, session: &str, id: &str) -> Result<bool, Error> {
    let key = Entry::message_key(id);
    let has_key = backend.store().has_key(checked(session)?, &key).await;
    Ok(has_key.map_err(|error| backend.hide(&error))? || id.starts_with(NO_ID))
}

/// An id that is the same when the request is posted again. AG-UI has one. In the AI SDK a second
/// regenerate looks like the first, and is another only if the log has moved on between them.
fn request_id(request: &ChatRequest, thread: &Thread) -> String {
    let id = request.messages.last().map_or("", |(id, _)| id);
    match (&request.client.run_id, request.trigger) {
        (Some(run), _) => format!("run {run} {id}"),
        (_, Trigger::Send) if !id.is_empty() => format!("send {id}"),
        (_, Trigger::Edit) if !id.is_empty() => format!("edit {id}"),
        _ => format!("after {} {id}", thread.last_position),
    }
}

/// The request's answers to what really waits. With a new message, all else is denied.
fn answers(
    request: &ChatRequest,
    thread: &Thread,
    has_message: bool,
) -> Result<Vec<(String, Answer)>, Error> {
    let Some(mut turn) = thread.turns.last().filter(|_| !thread.pending.is_empty()).cloned() else {
        return Ok(Vec::new());
    };
    turn.suspend(&thread.pending);
    let mut answers = Vec::new();
    for (tool_id, pending) in turn.waiting() {
        // Only a tool of the browser's, or a question, takes a result.
        let given = match pending.is_external() {
            true => request.results.get(&tool_id).or(request.results.get(pending.id())),
            false => request.approvals.get(pending.id()),
        };
        let may_answer =
            || request.answerer.as_ref().is_some_and(|(_, may_answer)| may_answer(pending));
        let answer = match given {
            Some(answer) if may_answer() => answer.clone(),
            _ if has_message => Answer::deny("the user wrote a new message instead"),
            None => continue,
            Some(_) => {
                if request.answerer.is_none() {
                    tracing::warn!(
                        "an answer was refused: say who may give one with ChatRequest::answered_by"
                    );
                }
                return Err(Error::new(
                    StatusCode::FORBIDDEN,
                    "forbidden",
                    "You may not answer this request.",
                ));
            }
        };
        let who = request.answerer.iter().map(|(who, _)| who);
        answers.push((pending.id().to_owned(), who.fold(answer, Answer::by)));
    }
    Ok(answers)
}
