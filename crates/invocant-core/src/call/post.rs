//! Checks what is sent to a session's call against its log, and puts it into the inbox.

use std::sync::Arc;
use std::time::Duration;

use invocant_context::{InvokeContext, with_context};

use super::agent::ActiveAgent;
use super::answer_checks::{check_answer, check_fit, guardrails_for};
use super::journal::Journal;
use super::reading::{Reach, read_enough};
use super::shared::Shared;
use crate::accounts::Tab;
use crate::agent::Agent;
use crate::error::SessionErrorKind::{Engine, Full, Invalid, NoCall, UnknownAgent};
use crate::error::{Failure, SessionError, StoreError};
use crate::log::{
    Answer, Attempt, CallRecord, Conversation, Entry, Fact, Item, SessionStatus, State,
    invalid_answer, recorded_answer, take_posted,
};
use crate::message::{Content, File};
use crate::store::inbox::{Inbox, Post, Posted};
use crate::store::{Session, files};

/// The pauses in milliseconds while an answer waits to see what the holder of its session saves.
const LOOKS_AT_HOLDER: [u64; 9] = [5, 10, 20, 40, 75, 150, 300, 600, 800];

/// A session, and what its caller knows of the call in it.
#[derive(Clone, Copy)]
pub(crate) struct Address<'a> {
    pub(crate) shared: &'a Arc<Shared>,
    pub(crate) session: Session<'a>,
    /// The call's first agent, if that is not the runtime's.
    pub(crate) agent: Option<&'a Agent>,
    pub(crate) for_call: Option<&'a str>,
}

/// A session's log as it was a moment ago.
pub(crate) struct Snapshot {
    pub(crate) log: Conversation,
    pub(crate) state: State,
    pub(crate) position: u64,
    pub(crate) messages: u64,
}

impl Address<'_> {
    pub(crate) async fn read(self) -> Result<Snapshot, SessionError> {
        let mut journal = Journal::default();
        let place =
            read_enough(self.shared.inbox()?.0, self.session, Reach::of(true), &mut journal)
                .await?;
        Ok(Snapshot {
            log: journal.log,
            state: journal.state,
            position: place.position,
            messages: place.version,
        })
    }

    /// The last call, if it is the one that is meant.
    pub(crate) fn call(self, state: &State) -> Option<Attempt> {
        let call = state.call.as_ref()?;
        let has_key = |name| call.turn.as_ref().is_some_and(|turn| turn.key == name);
        let is_meant = self.for_call.is_none_or(|name| call.setup.is_called(name) || has_key(name));
        Attempt::last(state).filter(|_| is_meant)
    }

    pub(crate) async fn post(self, item: &Item, key: Option<&str>) -> Result<Posted, SessionError> {
        match post(self.shared.inbox()?.1, self.session, item, key).await? {
            Posted::Full => Err(Full.because(format_args!(
                "{} messages wait in the session's inbox: take those that were not delivered, or try later",
                Post::MAX_ITEMS
            ))),
            posted => Ok(posted),
        }
    }

    pub(crate) async fn send(
        self,
        mut message: Content,
        is_follow_up: bool,
        key: Option<&str>,
    ) -> Result<(), SessionError> {
        let Snapshot { state, .. } = self.read().await?;
        let Some(call) = self.call(&state).filter(|_| state.is_under_way()) else {
            // A repeat succeeds also after its call has ended.
            let is_repeat = match key.filter(|_| state.call.is_some()) {
                Some(key) => {
                    let look = Post::new(self.session, "").with_key(key).with_room(0);
                    self.shared.inbox()?.1.post(look).await? == Posted::Repeat
                }
                None => false,
            };
            return is_repeat.then_some(()).ok_or_else(no_call);
        };
        check_no_engine(&state)?;
        self.load(Vec::from_iter(message.files())).await?;
        for guardrail in self.agents(&state)?.iter().flat_map(ActiveAgent::guardrails) {
            message = with_context(self.charged(&state)?, guardrail.check(message)).await?;
        }
        let handoffs = state.call.as_ref().map_or(0, |call| call.setup.handoffs);
        match self.post(&Item::Message { call, message, is_follow_up, handoffs }, key).await? {
            Posted::Idle => Err(no_call()),
            _ => Ok(()),
        }
    }

    /// Gives the answer as the guardrails have left it.
    pub(crate) async fn answer(self, id: &str, mut answer: Answer) -> Result<Answer, SessionError> {
        let Snapshot { state, log, .. } = self.read().await?;
        let call = self.call(&state).ok_or_else(no_call)?;
        check_no_engine(&state)?;
        let request = state.pending().into_iter().find(|request| request.id == id);
        if let Some(why) = request.and_then(|request| request.misfit(&answer)) {
            return Err(invalid_answer(id, why).into());
        }
        self.load(Vec::from_iter(answer.verdict.files())).await?;
        // A plain approval has no text, so it needs no agent.
        if answer.verdict != Answer::approve().verdict {
            if let Some(agent) = self.agents(&state)? {
                let guardrails = guardrails_for(&agent, &state, id);
                with_context(self.charged(&state)?, check_answer(&guardrails, &mut answer)).await?;
                check_fit(&agent, &state, id, &answer)?;
            } else if !state.path_to(id).is_empty() {
                return Err(unknown_agent("the child that asks"));
            }
        }
        if request.is_none() {
            return same_as(is_recorded(&log, id, &answer), id).map(|()| answer);
        }
        // If the call were tried again before the post, the store would take an answer that is void.
        if !state.is_under_way() {
            return Err(no_call());
        }
        let item = Item::Answer { call, id: id.to_owned(), answer: answer.clone() };
        match self.post(&item, item.key().as_deref()).await? {
            Posted::Idle => Err(no_call()),
            Posted::Repeat => {
                same_as(self.is_first_answer(id, &answer).await?, id).map(|()| answer)
            }
            _ => Ok(answer),
        }
    }

    /// Fails if a posted answer has lost to one that came another way at the same moment.
    ///
    /// Whoever holds the session may have read the inbox before the post, and be about to save
    /// another answer. Any later holder reads the inbox first.
    pub(crate) async fn confirm(self, id: &str, answer: &Answer) -> Result<(), SessionError> {
        let mut pauses = LOOKS_AT_HOLDER.into_iter();
        loop {
            let is_held = self.shared.inbox()?.1.read_items(self.session).await?.pulse().is_held();
            let Snapshot { state, log, .. } = self.read().await?;
            if !state.is_open_request(id) {
                return is_recorded(&log, id, answer)
                    .map_or(Ok(()), |same| same_as(Some(same), id));
            }
            // A call that has saved its start here brings no answer, and its poller may be the one who waits.
            let runs_here = |call: &CallRecord| self.shared.registry.has(call.setup.id);
            let may_lose = is_held && !state.call.as_ref().is_some_and(runs_here);
            match pauses.next().filter(|_| may_lose) {
                Some(pause) => self.shared.base.sleep(Duration::from_millis(pause)).await,
                None => return Ok(()),
            }
        }
    }

    /// The context for guardrails. One may ask a model, which the call's accounts pay for.
    fn charged(self, state: &State) -> Result<InvokeContext, Failure> {
        let given = InvokeContext::current();
        let Some(accounts) = state.call.as_ref().and_then(|call| call.setup.accounts.as_ref())
        else {
            return Ok(given);
        };
        let context = given.child().build();
        Tab::open(&context, self.shared.bank.as_ref(), Some(accounts)).map(|()| context)
    }

    /// Loads what is sent, for the guardrails. It waits in the inbox with its bytes, so that a rewind
    /// cannot take them away.
    async fn load(self, named: Vec<&File>) -> Result<(), SessionError> {
        files::check_total(&named).map_err(|why| Invalid.because(why.to_string()))?;
        files::load(self.shared.inbox()?.0.abilities().files(), self.session, named.clone())
            .await?;
        let has_all = named.iter().all(|file| file.is_loaded());
        has_all.then_some(()).ok_or_else(|| Invalid.because(files::no_file().to_string()))
    }

    /// An answer is in the inbox first and in the log after that, so they are read in that order.
    async fn is_first_answer(
        self,
        id: &str,
        answer: &Answer,
    ) -> Result<Option<bool>, SessionError> {
        let items = self.shared.inbox()?.1.read_items(self.session).await?;
        let waiting = Item::decode_all(items.items()).find_map(|(_, item)| match item {
            Item::Answer { id: other, answer, .. } if other == id => Some(answer.verdict),
            _ => None,
        });
        Ok(match waiting {
            Some(first) => Some(first == answer.verdict),
            None => is_recorded(&self.read().await?.log, id, answer),
        })
    }

    /// The call's agents. `None` if they cannot be found, and have no guardrails that would be missed.
    fn agents(self, state: &State) -> Result<Option<ActiveAgent>, SessionError> {
        let Some(setup) = state.call.as_ref().map(|call| &*call.setup) else { return Ok(None) };
        let mut records = setup.earlier_agents.iter().chain([&setup.agent]);
        let registered =
            || records.clone().find_map(|record| self.shared.catalog.agents.get(&*record.id));
        let named = self.agent.or_else(registered).cloned();
        let found = named.and_then(|named| {
            ActiveAgent::new(self.shared.clone(), named, None).restore(setup).ok()
        });
        if found.is_none() && records.any(|record| record.has_hooks) {
            return Err(unknown_agent(&format!("the agent {:?}", setup.agent.id)));
        }
        Ok(found)
    }
}

/// The entries that act on the cancels and answers in the inbox. The caller holds the session.
pub(crate) async fn posted_entries(
    inbox: &dyn Inbox,
    session: Session<'_>,
    state: &State,
) -> Result<Vec<Entry>, Failure> {
    let items = Vec::from_iter(Item::decode_all(inbox.read_items(session).await?.items()));
    let mut entries = take_posted(state, &items);
    let is_cancelled = entries.last().and_then(Entry::status) == Some(SessionStatus::Idle);
    // No result will hand back the follow-ups that wait in the log, so they are read back as the inbox's are.
    if let Some(call) = state.call.as_ref().filter(|_| is_cancelled && !state.has_stale_followups())
    {
        for (message, number) in state.queued.iter().cloned().zip(0..) {
            let key = format!("queued:{}:{number}", call.setup.id);
            // One that the inbox has no room for stays in the log.
            if post(inbox, session, &Item::Undelivered { message }, Some(&key)).await?
                == Posted::Full
            {
                break;
            }
            entries.push(Fact::Dequeued.into());
        }
    }
    Ok(entries)
}

async fn post(
    inbox: &dyn Inbox,
    session: Session<'_>,
    item: &Item,
    key: Option<&str>,
) -> Result<Posted, StoreError> {
    let json = serde_json::to_string(item).expect("an item has no serializer that can fail");
    let needs_call = !matches!(item, Item::Note { .. } | Item::Undelivered { .. });
    let post = Post::new(session, &json).with_needs_call(needs_call).with_wakes(item.wakes());
    inbox.post(key.map_or(post, |key| post.with_key(key))).await
}

/// Whether the log's answer to `id` is this one. It is `None` if the log has none.
fn is_recorded(log: &Conversation, id: &str, answer: &Answer) -> Option<bool> {
    recorded_answer(log, id).map(|(first, _)| *first == answer.verdict)
}

fn same_as(is_same: Option<bool>, id: &str) -> Result<(), SessionError> {
    let why = match is_same {
        Some(true) => return Ok(()),
        Some(false) => "it has had another answer, and the first one wins",
        None => "nothing in this conversation waits under that id",
    };
    Err(Invalid.because(&invalid_answer(id, why).message))
}

fn check_no_engine(state: &State) -> Result<(), SessionError> {
    match state.call.as_ref().and_then(|call| call.engine()).filter(|_| state.is_under_way()) {
        Some(engine) => {
            Err(Engine.because(format_args!("the call runs on {engine}: use its handle there")))
        }
        None => Ok(()),
    }
}

fn unknown_agent(who: &str) -> SessionError {
    UnknownAgent.because(format_args!(
        "{who} may have guardrails, and the call's agent is not this runtime's: register that, or give \
         it to SessionHandle::agent"
    ))
}

fn no_call() -> SessionError {
    NoCall.because("that call is not under way in the session: send a new message")
}
