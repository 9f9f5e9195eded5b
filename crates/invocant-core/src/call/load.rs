//! Finds a call's log, in the store or in its parent's, and folds it.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;
use std::time::Duration;

use invocant_context::CallId;

use super::agent::ActiveAgent;
use super::files::{self, unloaded};
use super::journal::Journal;
use super::post::{Address, posted_entries};
use super::reading::{Reach, read_enough};
use super::remote::Remote;
use super::run::{Input, Run};
use super::session::OpenSession;
use super::uplink::Uplink;
use crate::BoxFuture;
use crate::error::{Failure, InvokeErrorKind, StoreError, StoreErrorKind};
use crate::event::EventKind;
use crate::log::{Command, Conversation, Fact, Status, end_dropped, files_of, key};
use crate::message::Content;
use crate::reporter::Reporter;
use crate::store::files::{check_total, no_file};
use crate::store::{FindSessions, HistoryStore, Session, SessionInfo, SessionStatus};

/// How long a new message waits for an abandoned call to be taken up, since every replica may decline it.
const LOOKS_FOR_RECOVERY: u32 = 30;
const LOOK_EVERY: Duration = Duration::from_millis(100);

pub(super) async fn load(agent: &ActiveAgent, run: &mut Run) -> Result<(), Failure> {
    let (shared, context) = (&agent.shared, run.context().clone());
    if let (true, Some(store), Some(id)) =
        (run.options.uses_history, &shared.history, context.given_session_id())
    {
        return Box::pin(load_session(agent, &**store, Session::new(id), run)).await;
    }
    if run.turn().is_some() {
        let why = "a call that runs turn by turn needs a session id, and a history store";
        return Err(InvokeErrorKind::InvalidInput.because(why));
    }
    if let Some((parent, earlier)) = Uplink::new(&context, agent.id(), run.input.message.as_ref()) {
        if !earlier.is_empty() {
            run.journal = Journal::unread(Conversation::of_entries(earlier));
            (run.input.command, run.input.message) = (Command::Rejoin, None);
            run.input.answers.clear();
        }
        run.journal.parent = Some(parent);
    }
    // Without a store there is no session in which a tool could run a second time.
    run.journal.log.is_copy_of_session &= shared.history.is_some();
    run.journal.read().map_err(|damage| {
        InvokeErrorKind::InvalidInput.because(format_args!("{damage}: remove it"))
    })
}

/// Loads the files that guardrails, tools and the caller may see before any request: those that the
/// invocation brings, and those that wait in the log. It is `None` if there is nothing to load.
pub(super) fn load_first_files(run: &Run) -> Option<BoxFuture<'_, Result<(), Failure>>> {
    let (input, journal) = (&run.input, &run.journal);
    let answers = input.answers.iter().flat_map(|(_, answer)| answer.verdict.files());
    let brought = input.message.iter().flat_map(Content::files).chain(answers);
    let brought = unloaded(brought.chain(files_of(&journal.held_back)));

    let results = journal.state.tree().results.iter().map(|result| &**result);
    let mut waiting = unloaded(journal.state.queued.iter().chain(results).flat_map(Content::files));
    let facts = journal.log.facts.iter().rev().map(|placed| &placed.fact);
    for fact in facts.take_while(|fact| {
        journal.state.batch.is_open() && !matches!(fact, Fact::ToolsCalled { .. })
    }) {
        if let Fact::Answered { answer, .. } = fact {
            waiting.extend(unloaded(answer.files()));
        }
    }
    if brought.is_empty() && waiting.is_empty() {
        return None;
    }
    let context = run.context();
    Some(Box::pin(async move {
        check_total(&brought).map_err(|why| InvokeErrorKind::InvalidInput.because(why))?;
        files::load(context, [&brought[..], &waiting].concat()).await?;
        let has_all = brought.iter().all(|file| file.is_loaded());
        has_all.then_some(()).ok_or_else(|| InvokeErrorKind::InvalidInput.because(no_file()))
    }))
}

/// Reads from the last cut, so that a call costs the same however long its session is. Only a command
/// that reaches back before the cut has it all read.
async fn load_session(
    agent: &ActiveAgent,
    store: &dyn HistoryStore,
    session: Session<'_>,
    run: &mut Run,
) -> Result<(), Failure> {
    session.check_id().map_err(|error| InvokeErrorKind::InvalidInput.because(error))?;
    open(agent, store, session, run).await?;
    if agent.shared.recovers_calls() && overtaken_call(run).is_some() {
        Box::pin(wait_behind_recovery(agent, store, session, run)).await?;
    }
    // Saving a cut would make a dropped call look like one that was killed, and that gets recovered.
    if matches!(run.input.command, Command::Compact)
        && run.journal.state.status == Status::Running
        && store.abilities().chats().is_some()
        && was_dropped(store, session).await?
    {
        let entries = end_dropped(&run.journal.state);
        entries.into_iter().for_each(|entry| run.journal.add(entry));
    }
    Ok(())
}

/// Holds the session, reads its log, and acts on the cancels and answers that wait for it.
async fn open(
    agent: &ActiveAgent,
    store: &dyn HistoryStore,
    session: Session<'_>,
    run: &mut Run,
) -> Result<(), Failure> {
    run.journal.session = Some(hold(agent, store, session, (&run.input, &run.reporter)).await?);
    run.upkeep.remote = Remote::listen(&agent.shared, session, &run.open, &run.reporter);
    if run.input.is_unattended && was_dropped(store, session).await? {
        return Err(InvokeErrorKind::Conflict.because("the call's caller has dropped it"));
    }
    read(store, session, run).await?;
    // A running call hears of its inbox as it saves. One that is taken up again has to look first.
    take_posted(agent, run).await
}

/// Acts on the cancels and answers that wait in the inbox, if the call holds a session that has one.
pub(super) async fn take_posted(agent: &ActiveAgent, run: &mut Run) -> Result<(), Failure> {
    if run.upkeep.remote.is_none() || !run.journal.state.is_under_way() {
        return Ok(());
    }
    let ((store, inbox), context) = (agent.shared.inbox()?, run.context().clone());
    let session = Session::new(context.session_id());
    let entries = posted_entries(inbox, session, &run.journal.state).await?;
    if !entries.is_empty() {
        entries.into_iter().for_each(|entry| run.journal.add(entry));
        poll_fn(|cx| run.journal.split().1.poll_save(&run.reporter, cx)).await?;
        read(store, session, run).await?;
    }
    Ok(())
}

/// The abandoned call that the invocation would end, if that is a new message.
fn overtaken_call(run: &Run) -> Option<CallId> {
    let (input, state) = (&run.input, &run.journal.state);
    let call = state.call.as_ref().filter(|_| state.status == Status::Running)?;
    let is_repeat = input.message_id.as_ref().is_some_and(|id| call.setup.is_called(id));
    let is_new = matches!(input.command, Command::Send) && input.message.is_some() && !is_repeat;
    (is_new && call.engine().is_none()).then_some(call.setup.id)
}

/// Frees the session until its call has been taken up again. Otherwise a message that waited through a
/// deploy would be first to hold the session, and the call before it would never get its answer.
async fn wait_behind_recovery(
    agent: &ActiveAgent,
    store: &dyn HistoryStore,
    session: Session<'_>,
    run: &mut Run,
) -> Result<(), Failure> {
    let find = || store.find(FindSessions::one(session));
    let created_at = find().await?.pop().and_then(|info| info.created_at());
    // A delete fails those who wait in the store's line, and this call is not in that line meanwhile.
    let same_session = |mut found: Vec<SessionInfo>| {
        found.pop().filter(|info| info.created_at() == created_at).ok_or_else(|| {
            let message = "the session was deleted while this call waited for it";
            StoreError::new(StoreErrorKind::Conflict, message)
        })
    };
    let (mut waited_for, mut looks) = (None, 0);
    while let Some(call) = overtaken_call(run) {
        // A call has a new id each time that it goes on, and a rolling deploy can hand it over again.
        if waited_for.replace(call) != Some(call) {
            looks = 0;
        }
        // A rewind into a call leaves that running in the log, and its session idle. Nobody recovers it.
        let info = same_session(find().await?)?;
        let is_left = info.was_dropped() || info.status() != SessionStatus::Running;
        if looks == LOOKS_FOR_RECOVERY || is_left {
            break;
        }
        if let Some(held) = &mut run.journal.session {
            held.close(&run.reporter).await?;
        }
        (run.upkeep.remote, run.journal) = (None, Journal::default());
        run.reporter.emit(|| EventKind::WaitingForSession {});
        let mut is_abandoned = true;
        while is_abandoned && looks < LOOKS_FOR_RECOVERY {
            run.context().sleep(LOOK_EVERY).await;
            (is_abandoned, looks) = (same_session(find().await?)?.is_abandoned(), looks + 1);
        }
        open(agent, store, session, run).await?;
        same_session(find().await?)?;
    }
    Ok(())
}

async fn was_dropped(store: &dyn HistoryStore, session: Session<'_>) -> Result<bool, Failure> {
    Ok(store.find(FindSessions::one(session)).await?.iter().any(SessionInfo::was_dropped))
}

/// Waits for the session. Answers do not wait with it: the call that holds it may be waiting for them.
async fn hold(
    agent: &ActiveAgent,
    store: &dyn HistoryStore,
    session: Session<'_>,
    (input, reporter): (&Input, &Reporter),
) -> Result<Box<OpenSession>, Failure> {
    let waits = AtomicBool::new(false);
    let on_wait = || {
        waits.store(true, Relaxed);
        reporter.emit(|| EventKind::WaitingForSession {});
    };
    let mut opening = pin!(OpenSession::open(store, session.with_on_wait(&on_wait), reporter));
    let at_once = poll_fn(|cx| match opening.as_mut().poll(cx) {
        Poll::Pending if waits.load(Relaxed) => Poll::Ready(None),
        poll => poll.map(Some),
    });
    if let Some(opened) = at_once.await {
        return opened;
    }
    if input.is_unattended {
        return Err(InvokeErrorKind::Conflict.because("another call holds the session"));
    }
    if input.message.is_none() && matches!(input.command, Command::Send | Command::Resume) {
        let address = Address {
            shared: &agent.shared,
            session,
            agent: Some(&agent.agent),
            for_call: input.for_call.as_deref(),
        };
        for (id, answer) in &input.answers {
            // The command is decided once the session is free, and says then what is wrong with it.
            drop(Box::pin(address.answer(id, answer.clone())).await);
        }
    }
    opening.await
}

async fn read(
    store: &dyn HistoryStore,
    session: Session<'_>,
    run: &mut Run,
) -> Result<(), Failure> {
    // An edit or a regenerate has to know which tools ran in what it takes back, also in children.
    let takes_back = matches!(run.input.command, Command::Edit { .. } | Command::Regenerate);
    let mut place = read_enough(store, session, Reach::of(!takes_back), &mut run.journal).await?;
    if !run.journal.log.is_whole() && reaches_before_cut(store, session, run).await? {
        let reach = Reach { from_last_cut: false, ..Reach::of(true) };
        place = read_enough(store, session, reach, &mut run.journal).await?;
    }
    if let Some(session) = &mut run.journal.session {
        session.follow(place);
        run.input
            .replaced_entry
            .inspect(|position| session.name_message(*position, &run.journal.log.messages));
    }
    Ok(())
}

async fn reaches_before_cut(
    store: &dyn HistoryStore,
    session: Session<'_>,
    run: &mut Run,
) -> Result<bool, Failure> {
    let (input, state) = (&run.input, &run.journal.state);
    let is_new_message = input.message.is_some() && !run.has_begun();
    if !is_new_message && state.has_answer_parts_before_cut() {
        return Ok(true);
    }
    let answered = input.answers.iter().map(|(id, _)| id);
    let answered = answered.filter(|id| !state.is_open_request(id));
    let message = input.message_id.as_deref().filter(|_| is_new_message).map(key::of_message);
    let mut keys = Vec::from_iter(answered.map(|id| key::of_answer(id)).chain(message));
    // A double click is about what has just been read.
    for placed in &run.journal.log.facts {
        keys.retain(|key| placed.fact.key().as_ref() != Some(key));
    }
    for key in keys {
        if store.has_key(session, &key).await? {
            return Ok(true);
        }
    }
    Ok(false)
}
