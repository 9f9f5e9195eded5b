//! Finds a call's log, in the store or in its parent's, and folds it.

use super::journal::Journal;
use super::run::Run;
use super::session::{OpenSession, Place};
use super::shared::Shared;
use super::uplink::Uplink;
use crate::error::{Failure, InvokeErrorKind, StoreError, StoreErrorKind};
use crate::log::{Command, Conversation, Damage, key};
use crate::store::{HistoryStore, ReadLog, Session};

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
    if let Some((parent, earlier)) = Uplink::new(&context, agent_id, run.input.message.as_ref()) {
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

/// Reads from the last cut, so that a call costs the same however long its session is. Only a command
/// that reaches back before the cut has it all read.
async fn load_session(
    store: &dyn HistoryStore,
    session: Session<'_>,
    run: &mut Run,
) -> Result<(), Failure> {
    session.check_id().map_err(|error| InvokeErrorKind::InvalidInput.because(error))?;
    run.journal.session = Some(OpenSession::open(store, session, &run.reporter).await?);
    // An edit or a regenerate has to know which tools ran in what it takes back, also in children.
    let takes_back = matches!(run.input.command, Command::Edit { .. } | Command::Regenerate);
    let mut place = read_enough(store, session, Reach::of(!takes_back), &mut run.journal).await?;
    if !run.journal.log.is_whole() && reaches_before_cut(store, session, run).await? {
        let reach = Reach { from_last_cut: false, ..Reach::of(true) };
        place = read_enough(store, session, reach, &mut run.journal).await?;
    }
    if let Some(session) = &mut run.journal.session {
        session.follow(place);
    }
    Ok(())
}

/// How much of a log is read.
#[derive(Clone, Copy)]
pub(super) struct Reach {
    from_last_cut: bool,
    children_from: u64,
}

impl Reach {
    /// As little as a call can do with, or else all of it.
    pub(super) fn of(is_least: bool) -> Self {
        Self { from_last_cut: is_least, children_from: if is_least { u64::MAX } else { 0 } }
    }
}

/// Reads a log into `journal`, and again from further back if a child that can go on was left out.
pub(super) async fn read_enough(
    store: &dyn HistoryStore,
    session: Session<'_>,
    mut reach: Reach,
    journal: &mut Journal,
) -> Result<Place, Failure> {
    loop {
        let read = ReadLog::new(session).with_from_last_cut(reach.from_last_cut);
        let log = store.read_log(read.with_children_from(reach.children_from)).await?;
        let is_all = !reach.from_last_cut && reach.children_from == 0;
        let (place, starts) = (Place::after(&log, is_all), log.starts_of_children());
        (journal.taken_back, journal.log) = (log.hidden_keys(), log.into_conversation());
        journal.read().map_err(damaged)?;

        let children = journal.state.tree().children.values();
        let unread =
            children.filter(|child| child.is_unread).map(|child| starts.of(child.record.id));
        reach = match unread.min() {
            None => return Ok(place),
            Some(_) if is_all => {
                let message =
                    "a child's stored entries are damaged: restore them, or rewind the session";
                return Err(StoreError::new(StoreErrorKind::Damaged, message).into());
            }
            Some(Some(start)) if start < reach.children_from => {
                Reach { children_from: start, ..reach }
            }
            Some(_) => Reach::of(false),
        };
    }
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

pub(super) fn damaged(damage: Damage) -> Failure {
    StoreError::new(StoreErrorKind::Damaged, format!("stored {damage}")).into()
}
