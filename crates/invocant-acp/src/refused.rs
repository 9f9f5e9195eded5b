//! The turn that the next prompt replaces, as the protocol has it after a refusal.
//!
//! It is found in the session's log, since another process may have had that turn, or a later one.

use invocant_core::store::{
    CallInfo, Ending, EntryView, HistoryStore, ReadLog, Session, StoreError,
};
use invocant_core::{CallId, Conversation, Finish, Invocation, InvokeErrorKind, Message};

#[derive(Clone, PartialEq)]
pub(crate) struct Refused {
    pub(crate) call: CallId,
    message_id: String,
}

/// What became of a session's last turn.
pub(crate) enum LastTurn {
    Refused(Refused),
    /// The model failed on a prompt with an attachment. The log does not say whether the provider
    /// rejected that attachment or was only down.
    Doubtful(Refused),
    Stays,
}

impl Refused {
    pub(crate) fn of(call: CallInfo<'_>) -> Self {
        Self { call: call.id(), message_id: call.message_id() }
    }

    /// An edit also takes back all that followed, so this one is a conflict if any call has begun
    /// after `last`.
    pub(crate) fn replace(&self, invocation: Invocation, last: CallId) -> Invocation {
        invocation.replacing(&self.message_id).for_call(last)
    }
}

impl LastTurn {
    pub(crate) async fn read(store: &dyn HistoryStore, id: &str) -> Result<Self, StoreError> {
        let read = ReadLog::new(Session::new(id)).with_from_last_cut(true);
        let log = store.read_log(read.with_children_from(u64::MAX)).await?;
        let ending = log.visible_entries().rev().find_map(|(_, entry)| match entry.view() {
            EntryView::Ended { ending, .. } => Some(Some(ending)),
            EntryView::Began(_) | EntryView::Resumed(_) => Some(None),
            EntryView::Message(message) if !message.is_note() => Some(None),
            _ => None,
        });
        let conversation = log.into_conversation();
        let Some((ending, call)) = ending.flatten().zip(conversation.last_call()) else {
            return Ok(Self::Stays);
        };
        let reply = last_message(&conversation).and_then(Message::as_reply);
        Ok(match ending {
            Ending::Completed if reply.is_some_and(|it| *it.finish() == Finish::Refused) => {
                Self::Refused(Refused::of(call))
            }
            Ending::Failed(InvokeErrorKind::Refused) => Self::Refused(Refused::of(call)),
            Ending::Failed(InvokeErrorKind::Model) if ends_with_attachment(&conversation) => {
                Self::Doubtful(Refused::of(call))
            }
            _ => Self::Stays,
        })
    }
}

pub(crate) fn ends_with_attachment(conversation: &Conversation) -> bool {
    let last = last_message(conversation);
    matches!(last, Some(Message::User { content, .. }) if *content != content.text().into())
}

pub(crate) fn last_message(conversation: &Conversation) -> Option<&Message> {
    conversation.messages().iter().rfind(|message| !message.is_note())
}
