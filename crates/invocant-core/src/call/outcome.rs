//! What a call leaves behind, whether it completed or not.

use std::error::Error;
use std::fmt;
use std::sync::Arc;

use invocant_context::{CallId, Metrics};

use super::output::AnyValue;
use crate::agent::AgentRef;
use crate::error::{Failure, InvokeErrorKind, ModelError, Refusal};
use crate::log::{Conversation, Pending};
use crate::message::{Content, Finish, Message, Reply};
use crate::sync::Mutex;

type Outcome = Result<InvokeOutput, InvokeError>;

/// What an output and an error have in common.
pub(super) struct Report {
    pub(super) call_id: CallId,
    pub(super) conversation: Conversation,
    pub(super) metrics: Metrics,
    pub(super) total_metrics: Metrics,
    pub(super) undelivered: Vec<Content>,
    pub(super) unsaved: Vec<Message>,
    pub(super) pending: Vec<Pending>,
    pub(super) steered: Option<u64>,
    /// The index of the message that ends the answer.
    pub(super) last_reply: Option<usize>,
    /// The answer, if it is more than the text of that message.
    pub(super) text: Option<String>,
    pub(super) agent_id: Option<Arc<str>>,
    /// A structured call's value, until its future has given it a type. The mutex makes it `Sync`.
    pub(super) value: Mutex<Option<AnyValue>>,
}

/// What an invocation needs in order to go on with a call.
pub(crate) struct Origin {
    pub(crate) agent: AgentRef,
    pub(crate) session: Option<String>,
    pub(crate) is_stored: bool,
    /// The id that the log knows the call by.
    pub(crate) call: Option<String>,
}

impl Report {
    pub(super) fn into_outcome(
        self: Box<Self>,
        failure: Option<(Failure, Box<Origin>)>,
    ) -> Outcome {
        match failure {
            None => Ok(InvokeOutput { report: self, value: () }),
            Some((failure, origin)) => Err(InvokeError { report: self, failure, origin }),
        }
    }

    fn last_message(&self) -> Option<&Message> {
        self.conversation.messages().get(self.last_reply?)
    }

    fn text(&self) -> &str {
        self.text.as_deref().or_else(|| self.last_message().map(Message::text)).unwrap_or_default()
    }
}

/// Puts the undelivered messages into a result. Take them from the queues only as the result is
/// handed over, so that a control still finds them there if it never is.
pub(crate) fn claim(mut outcome: Outcome, waiting: Vec<Content>) -> Outcome {
    let (Ok(InvokeOutput { report, .. }) | Err(InvokeError { report, .. })) = &mut outcome;
    report.undelivered = waiting;
    outcome
}

/// The result of a call that completed. `T` is the value of a structured call.
pub struct InvokeOutput<T = ()> {
    report: Box<Report>,
    value: T,
}

impl<T> InvokeOutput<T> {
    /// The answer.
    pub fn text(&self) -> &str {
        self.report.text()
    }

    /// Why the model stopped. An answer that was cut short or refused is still an answer.
    pub fn finish(&self) -> &Finish {
        self.report.last_message().and_then(Message::as_reply).map_or(&Finish::Stop, Reply::finish)
    }

    /// The id of the agent that answered: another than the one called, after a handoff.
    pub fn agent_id(&self) -> &str {
        self.report.agent_id.as_deref().unwrap_or_default()
    }

    /// The value of a structured call.
    pub fn value(&self) -> &T {
        &self.value
    }

    /// Takes the value of a structured call.
    pub fn into_value(self) -> T {
        self.value
    }

    /// The call's id. That of a repeat is the id of the call whose result it gives.
    pub fn call_id(&self) -> CallId {
        self.report.call_id
    }

    /// The conversation, with any that the call started from. Every tool call in it has a result, so
    /// it can be sent again. That of a stored session [starts at its last cut](Conversation::is_whole).
    pub fn conversation(&self) -> &Conversation {
        &self.report.conversation
    }

    /// Takes the conversation, to go on with it and not copy it.
    pub fn into_conversation(self) -> Conversation {
        self.report.conversation
    }

    /// What the call and its children have used since its last result. So the results of a call and
    /// of its resumptions add up to the bill, also after a kill.
    pub fn metrics(&self) -> Metrics {
        self.report.metrics
    }

    /// What the whole call has used: [`metrics`](Self::metrics), and that of its earlier results. Its
    /// budget is held against this.
    pub fn total_metrics(&self) -> Metrics {
        self.report.total_metrics
    }

    /// The messages that the call's own queues accepted and that are not in the conversation:
    /// steering first, then follow-ups.
    pub fn undelivered(&self) -> &[Content] {
        &self.report.undelivered
    }

    /// For a [`Turn`](crate::engine::Turn): how many of the steering messages of all turns the call has
    /// taken. `None` if the session's log does not have the call as its last.
    pub fn steering_taken(&self) -> Option<u64> {
        self.report.steered
    }
}

impl InvokeOutput {
    /// Gives the value its type, which is `()` for a call that is not structured.
    pub(crate) fn typed<T: 'static>(mut self) -> InvokeOutput<T> {
        let value = self.report.value.get_mut().take().unwrap_or_else(|| Box::new(()));
        let value =
            *value.downcast().expect("a call's output mode and its future have the same type");
        InvokeOutput { report: self.report, value }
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
/// In its conversation each tool call has its real result, "interrupted, may have taken effect",
/// "not run" or "waiting for an answer". To go on, use [`resume`](Self::resume).
pub struct InvokeError {
    report: Box<Report>,
    failure: Failure,
    origin: Box<Origin>,
}

impl InvokeError {
    pub(crate) fn origin(&self) -> &Origin {
        &self.origin
    }

    /// What went wrong.
    pub fn kind(&self) -> InvokeErrorKind {
        self.failure.kind
    }

    /// The model's error, for the kind [`Model`](InvokeErrorKind::Model).
    pub fn model_error(&self) -> Option<&ModelError> {
        self.failure.source.as_ref()?.downcast_ref()
    }

    /// The refusal, for the kind [`Refused`](InvokeErrorKind::Refused).
    pub fn refusal(&self) -> Option<&Refusal> {
        self.failure.source.as_ref()?.downcast_ref()
    }

    /// The id of the agent that had the call, to resume with after a handoff. `None` if the call
    /// was refused before it had one.
    pub fn agent_id(&self) -> Option<&str> {
        self.report.agent_id.as_deref()
    }

    /// The end of the conversation that the history store has not confirmed: the store failed, or
    /// the call ended while it waited for its session. With no stored history it is empty.
    ///
    /// A message that a suspended conversation could not take is here in either case, and is not
    /// in the conversation. So is one that the agent's guardrails had not yet passed.
    ///
    /// If the call never began, any other message with no id is also left at the end of the conversation.
    pub fn unsaved(&self) -> &[Message] {
        &self.report.unsaved
    }

    /// What the conversation waits for. It is not empty for the kind
    /// [`Suspended`](InvokeErrorKind::Suspended), and may not be for a call that was stopped or
    /// refused while something waited.
    pub fn pending(&self) -> &[Pending] {
        &self.report.pending
    }

    /// The text of the last reply, or what had streamed of it. An unfinished reply is only here,
    /// and not in the conversation.
    pub fn text(&self) -> &str {
        self.report.text()
    }

    /// The call's id. That of a repeat is the id of the call whose result it gives.
    pub fn call_id(&self) -> CallId {
        self.report.call_id
    }

    /// The conversation, with any that the call started from. Every tool call in it has a result, so
    /// it can be sent again. That of a stored session [starts at its last cut](Conversation::is_whole).
    pub fn conversation(&self) -> &Conversation {
        &self.report.conversation
    }

    /// Takes the conversation, to go on with it and not copy it.
    pub fn into_conversation(self) -> Conversation {
        self.report.conversation
    }

    /// What the call and its children have used since its last result. So the results of a call and
    /// of its resumptions add up to the bill, also after a kill.
    pub fn metrics(&self) -> Metrics {
        self.report.metrics
    }

    /// What the whole call has used: [`metrics`](Self::metrics), and that of its earlier results. Its
    /// budget is held against this.
    pub fn total_metrics(&self) -> Metrics {
        self.report.total_metrics
    }

    /// The messages that the call's own queues accepted and that are not in the conversation:
    /// steering first, then follow-ups.
    pub fn undelivered(&self) -> &[Content] {
        &self.report.undelivered
    }

    /// For a [`Turn`](crate::engine::Turn): how many of the steering messages of all turns the call has
    /// taken. `None` if the session's log does not have the call as its last.
    pub fn steering_taken(&self) -> Option<u64> {
        self.report.steered
    }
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
