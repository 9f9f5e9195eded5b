//! The way to reach a session's call from any process.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use invocant_context::time::within;
use invocant_context::{InvokeContext, with_context};

use super::Runtime;
use crate::BoxFuture;
use crate::agent::Agent;
use crate::call::{Address, Shared, posted_entries};
use crate::error::{SessionError, SessionErrorKind};
use crate::log::{Answer, Item, Status};
use crate::message::Content;
use crate::store::inbox::{Posted, RemoveItems};
use crate::store::{AppendLog, Session, files};

/// How long a cancel waits for a holder that is just letting go. After that the next holder acts on it.
const HOLD_WAIT: Duration = Duration::from_secs(2);
const MAX_KEY_BYTES: usize = 1024;

/// Stops, steers, answers and watches a session's call, whichever process runs it.
///
/// What it accepts is stored first, and is for the call that is under way at that moment. It takes effect
/// once, also after a kill. A message that the call never takes can be [read back](Self::take_undelivered).
#[derive(Clone)]
pub struct SessionHandle {
    pub(super) shared: Arc<Shared>,
    pub(super) id: String,
    for_call: Option<String>,
    agent: Option<Agent>,
    context: Option<InvokeContext>,
}

impl Runtime {
    /// A handle for the stored session with this id. Its methods need a store with an
    /// [inbox](crate::store::inbox).
    pub fn session(&self, id: impl Into<String>) -> SessionHandle {
        SessionHandle {
            shared: self.0.clone(),
            id: id.into(),
            for_call: None,
            agent: None,
            context: None,
        }
    }
}

impl SessionHandle {
    /// Reaches only this call, by its id, its message's or its [engine's key](crate::engine::Turn::new). So
    /// a tab that is behind cannot stop a later one.
    #[must_use]
    pub fn for_call(self, id: impl ToString) -> Self {
        Self { for_call: Some(id.to_string()), ..self }
    }

    /// Gives the call's agent, for its guardrails, if that was invoked as a value and is not registered.
    #[must_use]
    pub fn agent(self, agent: Agent) -> Self {
        Self { agent: Some(agent), ..self }
    }

    /// Has the guardrails run in this context. By default they run in the runtime's, with this session's id.
    #[must_use]
    pub fn context(self, context: InvokeContext) -> Self {
        Self { context: Some(context), ..self }
    }

    /// Stops the call and its children, and says whether one was under way.
    ///
    /// A call that runs stops as soon as its process hears of this. One that is suspended or abandoned
    /// is ended here. Its open requests are given up, and `resume` goes on with the rest.
    ///
    /// # Errors
    ///
    /// If the store fails, or has no inbox.
    pub async fn cancel(&self) -> Result<bool, SessionError> {
        let (address, (store, inbox)) = (self.address(), self.shared.inbox()?);
        let before = address.read().await?;
        let Some(call) = address.call(&before.state).filter(|_| before.state.is_under_way()) else {
            return Ok(false);
        };
        // The key must match only a second click. So it names the invocation, which is new at each resume,
        // and the call, since one invocation can finish the last call's tools and then begin its own. It
        // also has the revision, since keys outlast the rewind that erases an earlier stop.
        let revision = inbox.read_items(address.session).await?.pulse().revision();
        let setup = before.state.call.as_ref().map(|call| &call.setup);
        let key =
            setup.map(|setup| format!("cancel:{}:{}:{revision}", setup.id, setup.lasting_id()));
        if address.post(&Item::Cancel { call }, key.as_deref()).await? == Posted::Idle {
            return Ok(false);
        }
        // A holder hears of the item when it saves, unless it has saved for the last time.
        let pulse = inbox.read_items(address.session).await?.pulse();
        let status = if pulse.entries() == before.position {
            before.state.status
        } else {
            address.read().await?.state.status
        };
        if pulse.last_item() == 0 || pulse.is_held() && status != Status::Suspended {
            return Ok(true);
        }
        if let Some(hold) =
            within(self.shared.base.sleep(HOLD_WAIT), store.hold(address.session)).await
        {
            let (hold, now) = (hold?, address.read().await?);
            let entries = posted_entries(inbox, address.session, &now.state).await?;
            if !entries.is_empty() {
                hold.append_log(AppendLog::new(now.position, &entries)).await?;
            }
            hold.release().await;
        }
        Ok(true)
    }

    /// As [`InvokeControl::steer`](crate::InvokeControl::steer). The message meets the agent's guardrails
    /// before it is stored. A suspended call takes it when it goes on.
    pub fn steer(&self, message: impl Into<Content>) -> Posting {
        self.posting(Letter::Steer, message.into())
    }

    /// As [`InvokeControl::follow_up`](crate::InvokeControl::follow_up), in the same way as [`steer`](Self::steer).
    pub fn follow_up(&self, message: impl Into<Content>) -> Posting {
        self.posting(Letter::FollowUp, message.into())
    }

    /// Tells the model something at its next request, in this call or a later one. It starts no turn, is
    /// marked as not the user's, and meets no guardrail. The session must be there.
    ///
    /// An edit does not take it back.
    pub fn note(&self, text: impl Into<String>) -> Posting {
        self.posting(Letter::Note, text.into().into())
    }

    /// Answers a request of the call or of a child. A call that runs goes on at once. A suspended one
    /// becomes [recoverable](Runtime::keep_recovering). The same answer again does nothing.
    ///
    /// If another runtime or an invocation holds the session, this waits up to two seconds to see which
    /// answer that saves. The answer is stored before the wait, so dropping the future then leaves it in force.
    ///
    /// # Errors
    ///
    /// `Invalid` if nothing waits under `id` or it has had another answer, `NoCall` if the call has been
    /// stopped, and `Refused` from a guardrail.
    pub async fn answer(&self, id: &str, answer: Answer) -> Result<(), SessionError> {
        let posted = with_context(self.own_context(), self.address().answer(id, answer)).await?;
        self.address().confirm(id, &posted).await
    }

    /// Takes out the messages that were accepted for a call which has ended without them, oldest first.
    ///
    /// # Errors
    ///
    /// If the store fails, or has no inbox.
    pub async fn take_undelivered(&self) -> Result<Vec<Content>, SessionError> {
        let (address, inbox) = (self.address(), self.shared.inbox()?.1);
        // Reading the inbox first keeps out the messages of a call that begins meanwhile.
        let items = inbox.read_items(address.session).await?;
        let messages = Item::decode_all(items.items())
            .filter(|(_, item)| matches!(item, Item::Message { .. } | Item::Undelivered { .. }));
        let mut left = Vec::from_iter(messages);
        if left.is_empty() {
            return Ok(Vec::new());
        }
        // A call that has saved its answer still takes a message, for as long as it holds the session.
        let now = address.read().await?;
        let pulse = inbox.read_items(address.session).await?.pulse();
        let may_reopen = now.state.status == Status::Completed
            && (pulse.is_held() || pulse.entries() != now.position);
        left.retain(|(_, item)| {
            !(item.is_for(&now.state) && (now.state.is_under_way() || may_reopen))
        });

        // A follow-up that waited in the log only names its files.
        let mut named = Vec::new();
        for (_, item) in &left {
            if let Item::Undelivered { message } = item {
                named.extend(message.files());
            }
        }
        files::load(self.shared.inbox()?.0.abilities().files(), address.session, named).await?;

        let numbers = Vec::from_iter(left.iter().map(|(number, _)| *number));
        let removed = inbox.remove_items(RemoveItems::new(address.session, &numbers)).await?;
        let taken = left.into_iter().filter_map(|(number, item)| match item {
            Item::Message { message, .. } | Item::Undelivered { message }
                if removed.contains(&number) =>
            {
                Some(message)
            }
            _ => None,
        });
        Ok(taken.collect())
    }

    pub(super) fn address(&self) -> Address<'_> {
        let (agent, for_call) = (self.agent.as_ref(), self.for_call.as_deref());
        Address { shared: &self.shared, session: Session::new(&self.id), agent, for_call }
    }

    fn own_context(&self) -> InvokeContext {
        self.context.clone().unwrap_or_else(|| self.shared.context().session_id(&self.id).build())
    }

    fn posting(&self, letter: Letter, content: Content) -> Posting {
        Posting { unsent: Some((self.clone(), letter, content)), key: None, sending: None }
    }

    async fn post(
        self,
        letter: Letter,
        content: Content,
        key: Option<String>,
    ) -> Result<(), SessionError> {
        if content.is_blank() {
            return Err(SessionErrorKind::Invalid.because("the text is blank"));
        }
        if key.as_ref().is_some_and(|key| key.len() > MAX_KEY_BYTES) {
            return Err(SessionErrorKind::Invalid.because("a key must have at most 1,024 bytes"));
        }
        // A client may choose a message's key, which must not keep out a note or a cancel.
        let key = key.map(|key| {
            format!("{}:{key}", if letter == Letter::Note { "note" } else { "message" })
        });
        let (address, key) = (self.address(), key.as_deref());
        match letter {
            Letter::Note => {
                address.post(&Item::Note { text: content.text().to_owned() }, key).await.map(drop)
            }
            _ => {
                with_context(
                    self.own_context(),
                    address.send(content, letter == Letter::FollowUp, key),
                )
                .await
            }
        }
    }
}

impl fmt::Debug for SessionHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SessionHandle").field("id", &self.id).finish_non_exhaustive()
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Letter {
    Steer,
    FollowUp,
    Note,
}

/// A message or a note on its way to a session. It is stored once this has given `Ok`.
#[must_use = "nothing is sent until this is awaited"]
pub struct Posting {
    unsent: Option<(SessionHandle, Letter, Content)>,
    key: Option<String>,
    sending: Option<BoxFuture<'static, Result<(), SessionError>>>,
}

impl Posting {
    /// Makes it safe to repeat. If the session has ever accepted one with this key, it adds nothing.
    pub fn key(self, key: impl Into<String>) -> Self {
        Self { key: Some(key.into()), ..self }
    }
}

impl Future for Posting {
    type Output = Result<(), SessionError>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        if let Some((handle, letter, content)) = self.unsent.take() {
            self.sending = Some(Box::pin(handle.post(letter, content, self.key.take())));
        }
        self.sending.as_mut().map_or(Poll::Pending, |sending| sending.as_mut().poll(cx))
    }
}

impl fmt::Debug for Posting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Posting").finish_non_exhaustive()
    }
}
