//! What a call leaves behind, whether it completed or not.

use std::error::Error;
use std::{fmt, mem};

use smol_str::SmolStr;

use super::goal::AnyValue;
use super::{Outcome, Record};
use crate::error::{Failure, InvokeErrorKind, ModelError};
use crate::id::CallId;
use crate::log::Conversation;
use crate::message::{Content, Finish, Message, Reply};
use crate::metrics::Metrics;
use crate::queue::MessageQueue;
use crate::sync::Mutex;

struct Remains {
    call_id: CallId,
    conversation: Conversation,
    metrics: Metrics,
    undelivered: Vec<Content>,
    saved: Option<usize>,
    last_reply: Option<usize>,
    /// `None` where it is the last reply's.
    text: Option<String>,
    agent_id: Option<SmolStr>,
    /// A structured call's value, until its future has given it a type.
    value: Mutex<Option<AnyValue>>,
}

impl Remains {
    fn reply(&self) -> Option<&Reply> {
        self.conversation.messages().get(self.last_reply?).and_then(Message::as_reply)
    }

    fn text(&self) -> &str {
        self.text.as_deref().or_else(|| Some(self.reply()?.content().text())).unwrap_or_default()
    }
}

#[inline]
pub(super) fn make(
    record: &mut Record,
    answer: Option<(SmolStr, Option<AnyValue>)>,
    failure: Option<Box<Failure>>,
) -> Outcome {
    let (agent_id, value) = answer.unzip();
    let remains = Box::write(
        Box::new_uninit(),
        Remains {
            call_id: record.context().call_id().unwrap_or(CallId(0)),
            metrics: record.context().metrics(),
            undelivered: Vec::new(),
            saved: record.saved,
            text: record.take_text(),
            last_reply: record.last_reply,
            conversation: mem::take(&mut record.conversation),
            agent_id,
            value: Mutex::new(value.flatten()),
        },
    );
    match failure {
        None => Ok(InvokeOutput { remains, value: () }),
        Some(failure) => Err(InvokeError { remains, failure }),
    }
}

/// Moves the waiting messages into a result that is being handed over. Until then they stay in the
/// queues, where a control finds them if the result is never taken.
#[inline]
pub(crate) fn claim(mut outcome: Outcome, queues: &MessageQueue) -> Outcome {
    let (Ok(InvokeOutput { remains, .. }) | Err(InvokeError { remains, .. })) = &mut outcome;
    remains.undelivered = queues.take_undelivered();
    outcome
}

macro_rules! remains_methods {
    () => {
        /// The call's id.
        pub fn call_id(&self) -> CallId {
            self.remains.call_id
        }

        /// The whole conversation, with any that the call started from. Every tool call in it has
        /// a result, so it can be sent again.
        pub fn conversation(&self) -> &Conversation {
            &self.remains.conversation
        }

        /// Takes the conversation, to go on with it and not copy it.
        pub fn into_conversation(self) -> Conversation {
            self.remains.conversation
        }

        /// What the call and its children used.
        pub fn metrics(&self) -> Metrics {
            self.remains.metrics
        }

        /// The messages that the call's own queues accepted and that are not in the conversation:
        /// steering first, then follow-ups.
        pub fn undelivered(&self) -> &[Content] {
            &self.remains.undelivered
        }
    };
}

/// The result of a call that completed. `T` is the value of a structured call.
pub struct InvokeOutput<T = ()> {
    remains: Box<Remains>,
    value: T,
}

impl<T> InvokeOutput<T> {
    /// The answer.
    pub fn text(&self) -> &str {
        self.remains.text()
    }

    /// Why the model stopped. An answer that was cut short or refused is still an answer.
    pub fn finish(&self) -> &Finish {
        self.remains.reply().map_or(&Finish::Stop, Reply::finish)
    }

    /// The id of the agent that answered: another than the one called, after a handoff.
    pub fn agent_id(&self) -> &str {
        self.remains.agent_id.as_deref().unwrap_or_default()
    }

    /// The value of a structured call.
    pub fn value(&self) -> &T {
        &self.value
    }

    /// Takes the value of a structured call.
    pub fn into_value(self) -> T {
        self.value
    }

    remains_methods!();
}

impl InvokeOutput {
    /// Gives the value its type, which is `()` for a call that is not structured.
    #[inline]
    pub(crate) fn typed<T: 'static>(mut self) -> InvokeOutput<T> {
        let value = self.remains.value.get_mut().take().unwrap_or_else(|| Box::new(()));
        let value = *value.downcast().expect("a call's goal and its future have the same type");
        InvokeOutput { remains: self.remains, value }
    }
}

/// Leaves out the messages, which do not belong in a log.
impl<T> fmt::Debug for InvokeOutput<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("InvokeOutput")
            .field("call_id", &self.call_id())
            .field("agent_id", &self.agent_id())
            .field("finish", self.finish())
            .field("metrics", &self.metrics())
            .finish_non_exhaustive()
    }
}

/// Why a call did not complete, and all the work that it had finished.
///
/// In its conversation each tool call has its real result, "interrupted, may have taken effect" or
/// "not run". To go on, call its stored session again, or pass the conversation to
/// [`Invocation::conversation`](crate::Invocation::conversation).
pub struct InvokeError {
    remains: Box<Remains>,
    failure: Box<Failure>,
}

impl InvokeError {
    /// What went wrong.
    pub fn kind(&self) -> InvokeErrorKind {
        self.failure.kind
    }

    /// The model's error, for the kind [`Model`](InvokeErrorKind::Model).
    pub fn model_error(&self) -> Option<&ModelError> {
        self.failure.source.as_ref()?.downcast_ref()
    }

    /// The id of the agent that had the call, to resume with after a handoff. `None` if the call
    /// was refused before it had one.
    pub fn agent_id(&self) -> Option<&str> {
        self.remains.agent_id.as_deref()
    }

    /// The end of the conversation that the history store has not confirmed: the store failed, or
    /// the call ended while it waited for its session. Empty for a call with no stored history.
    pub fn unsaved(&self) -> &[Message] {
        self.remains.saved.map_or(&[], |saved| &self.conversation().messages()[saved..])
    }

    /// The text of the last reply, or what had streamed of it. An unfinished reply is only here,
    /// and not in the conversation.
    pub fn text(&self) -> &str {
        self.remains.text()
    }

    remains_methods!();
}

impl fmt::Display for InvokeError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.failure.message)
    }
}

/// Leaves out the messages, which do not belong in a log.
impl fmt::Debug for InvokeError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("InvokeError")
            .field("kind", &self.kind())
            .field("message", &self.failure.message)
            .field("call_id", &self.call_id())
            .finish_non_exhaustive()
    }
}

impl Error for InvokeError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(self.failure.source.as_deref()?)
    }
}
