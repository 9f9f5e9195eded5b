//! Finds a call's log, in the store or in its parent's, and folds it.

use super::journal::Journal;
use super::run::Run;
use super::session::OpenSession;
use super::shared::Shared;
use crate::error::{Failure, InvokeErrorKind, StoreError, StoreErrorKind};
use crate::log::{Answer, Command, Damage, key};
use crate::store::{HistoryStore, ReadLog, Session};
use crate::tool_state;

pub(super) async fn load(shared: &Shared, agent_id: &str, run: &mut Run) -> Result<(), Failure> {
    let context = run.context().clone();
    if let (true, Some(store), Some(id)) =
        (run.options.uses_history, &shared.history, context.session())
    {
        return Box::pin(load_session(&**store, Session::new(id), run)).await;
    }
    if run.turn().is_some() {
        let why = "a call that runs turn by turn needs a session id, and a history store";
        return Err(InvokeErrorKind::InvalidInput.because(why));
    }
    if let Some(siblings) = tool_state::siblings(&context) {
        let message = run.input.message.clone().unwrap_or_default();
        if let Some(log) = siblings.take(agent_id, &message) {
            run.journal = Journal::unread(log.conversation.into());
            (run.input.command, run.input.message) = (Command::Rejoin, None);
            run.input.answers =
                log.answers.into_iter().map(|(id, it)| (id, Answer::new(it))).collect();
        }
        run.child_key = Some(Box::new((agent_id.into(), message)));
    }
    // Without a store there is no session in which a tool could run a second time.
    run.journal.log.is_copy_of_session &= shared.history.is_some();
    run.journal.read().map_err(|damage| {
        InvokeErrorKind::InvalidInput.because(format_args!("{damage}: remove it"))
    })
}

/// Reads from the last cut, so that a call costs the same however long its session is. Only a command
/// that reaches back before the cut has it all read.
async fn load_session(
    store: &dyn HistoryStore,
    session: Session<'_>,
    run: &mut Run,
) -> Result<(), Failure> {
    session.check_id().map_err(|error| InvokeErrorKind::InvalidInput.because(error))?;
    run.journal.session = Some(OpenSession::open(store, session, &run.reporter).await?);
    let takes_back = matches!(run.input.command, Command::Edit { .. } | Command::Regenerate);
    read(store, ReadLog::new(session).with_from_last_cut(!takes_back), takes_back, run).await?;
    if !run.journal.log.is_whole() && reaches_before_cut(store, session, run).await? {
        read(store, ReadLog::new(session), false, run).await?;
    }
    Ok(())
}

async fn read(
    store: &dyn HistoryStore,
    read: ReadLog<'_>,
    takes_back: bool,
    run: &mut Run,
) -> Result<(), Failure> {
    let (log, journal) = (store.read_log(read).await?, &mut run.journal);
    journal.session.iter_mut().for_each(|session| session.follow(&log, takes_back));
    (journal.taken_back, journal.log) = (log.hidden_keys(), log.into_conversation());
    journal.read().map_err(damaged)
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
    let answered = answered.filter(|id| state.batch.pending().all(|pending| pending.id != **id));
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

pub(super) fn damaged(damage: Damage) -> Failure {
    StoreError::new(StoreErrorKind::Damaged, format!("stored {damage}")).into()
}
