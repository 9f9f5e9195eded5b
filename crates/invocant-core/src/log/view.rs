//! What an entry says, for code that shows or audits a session.

use std::fmt;

use invocant_context::{CallId, Metrics};
use serde_json::Value;

use super::{Answer, CallRecord, Cause, Conversation, Entry, Fact, Kind, Pending};
use crate::error::InvokeErrorKind;
use crate::message::{Content, Message, ToolResult};

/// What an [`Entry`] says. An `index` is a tool call's place in the last reply.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum EntryView<'a> {
    /// A message.
    Message(&'a Message),
    /// A new call has taken up the messages before this.
    Began(CallInfo<'a>),
    /// The last call goes on.
    Resumed(CallInfo<'a>),
    /// A tool is about to run.
    #[non_exhaustive]
    ToolStarted {
        /// Which one.
        index: usize,
    },
    /// A tool that was about to run has not, and is left to whoever goes on with the call.
    #[non_exhaustive]
    ToolPutBack {
        /// Which one.
        index: usize,
    },
    /// A result that is ready before those of earlier tool calls. It comes again as a message.
    ToolFinished(&'a ToolResult),
    /// A tool call waits for these. A child's requests are among that child's entries, but in format 2.
    Waits(Vec<&'a Pending>),
    /// A tool call has started a child.
    #[non_exhaustive]
    ChildStarted {
        /// Names the child in this log.
        id: u64,
        /// The tool call.
        index: usize,
        /// The child's agent.
        agent_id: &'a str,
        /// Whether it goes on after the tool call has its result. Any other child ends with that.
        is_background: bool,
    },
    /// One step of a child.
    #[non_exhaustive]
    Child {
        /// Which child.
        id: u64,
        /// The entries of its own log.
        entries: Vec<Entry>,
    },
    /// A background child has ended. Its result comes as a message before the next request.
    #[non_exhaustive]
    ChildEnded {
        /// Which child.
        id: u64,
    },
    /// A request has its answer.
    #[non_exhaustive]
    Answered {
        /// The request's id.
        id: &'a str,
        /// The answer, with who gave it.
        answer: Answer,
    },
    /// A follow-up waits with the call. It comes again as a message if it is delivered.
    Queued(&'a Content),
    /// The call can do nothing until an answer comes.
    #[non_exhaustive]
    Suspended {
        /// What the call and its children have used so far.
        used: Metrics,
    },
    /// The call has ended. It may still be resumed, or take a follow-up.
    #[non_exhaustive]
    Ended {
        /// How.
        ending: Ending,
        /// What had streamed of a reply that was never finished. The model is not sent it.
        text: &'a str,
        /// What the call and its children have used, where the log says.
        used: Option<Metrics>,
    },
    /// From here on the model sees less of the conversation's start.
    #[non_exhaustive]
    Cut {
        /// What it sees instead.
        summary: Option<&'a str>,
    },
    /// An edit or a regenerate has hidden what came just before.
    #[non_exhaustive]
    TakenBack {
        /// How many entries.
        entries: u64,
    },
    /// A fact that only the loop needs.
    Other,
}

/// How a call ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Ending {
    /// It had its answer.
    Completed,
    /// It was cancelled.
    Cancelled,
    /// It failed with an error of this kind.
    Failed(InvokeErrorKind),
    /// It was cancelled or it failed. Format 2 does not say which.
    Stopped,
}

/// What the log knows of a call.
#[derive(Clone, Copy)]
pub struct CallInfo<'a>(&'a CallRecord);

impl<'a> CallInfo<'a> {
    /// The id of the invocation that began it, which stays the same when it is resumed.
    pub fn id(&self) -> CallId {
        self.0.setup.lasting_id()
    }

    /// The [id](crate::Invocation::client_message_id) of the message that it answers. If the
    /// application gave none, that is the id of the message's first call.
    pub fn message_id(&self) -> String {
        self.0.setup.message_name()
    }

    /// The id of the agent that had the call when it began or was resumed.
    pub fn agent_id(&self) -> &'a str {
        &self.0.setup.agent.id
    }

    /// What was given to [`Invocation::data`](crate::Invocation::data).
    pub fn data(&self) -> Option<Value> {
        serde_json::from_str(self.0.setup.data.as_ref()?).ok()
    }

    /// The [id](crate::Invocation::request_id) of the last request that began or resumed it.
    pub fn request_id(&self) -> Option<&'a str> {
        self.0.setup.request_id.as_deref()
    }

    /// Whether it answers its message again, after an earlier call had.
    pub fn is_regenerate(&self) -> bool {
        matches!(self.0.setup.cause, Cause::Regenerate(_))
    }

    /// The engine that owns it.
    pub fn engine(&self) -> Option<&'a str> {
        self.0.engine()
    }
}

/// Leaves out the application's data, which does not belong in a log.
impl fmt::Debug for CallInfo<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CallInfo")
            .field("id", &self.id())
            .field("agent_id", &self.agent_id())
            .finish_non_exhaustive()
    }
}

impl Entry {
    /// What the entry says.
    pub fn view(&self) -> EntryView<'_> {
        let fact = match &self.0 {
            Kind::Message(message) => return EntryView::Message(message),
            Kind::Fact(fact) => fact,
        };
        match fact {
            Fact::Began(call) => EntryView::Began(CallInfo(call)),
            Fact::Resumed(call) => EntryView::Resumed(CallInfo(call)),
            Fact::ToolStarted { index, .. } => EntryView::ToolStarted { index: *index },
            Fact::ToolPutBack { index } => EntryView::ToolPutBack { index: *index },
            Fact::ToolFinished { result, .. } => EntryView::ToolFinished(result),
            Fact::ToolWaits { pending, .. } | Fact::ToolAsks { pending, .. } => {
                EntryView::Waits(vec![pending])
            }
            Fact::ChildStarted(child) => EntryView::ChildStarted {
                id: child.id,
                index: child.index,
                agent_id: &child.agent,
                is_background: child.background.is_some(),
            },
            Fact::Child { id, entries, .. } => {
                EntryView::Child { id: *id, entries: entries.iter().cloned().map(Entry).collect() }
            }
            Fact::ChildEnded { id, .. } => EntryView::ChildEnded { id: *id },
            Fact::ChildrenWait { children, .. } if !children.is_empty() => {
                EntryView::Waits(children.iter().flat_map(|child| &child.pending).collect())
            }
            Fact::Answered { id, answer, by, always } => EntryView::Answered {
                id,
                answer: Answer { verdict: (**answer).clone(), by: by.clone(), always: *always },
            },
            Fact::Queued { message } => EntryView::Queued(message),
            Fact::Suspended { used } => EntryView::Suspended { used: **used },
            Fact::Ended { is_completed, error, text, used } => {
                let ending = match error {
                    None if *is_completed => Ending::Completed,
                    None => Ending::Stopped,
                    Some(InvokeErrorKind::Cancelled) => Ending::Cancelled,
                    Some(kind) => Ending::Failed(*kind),
                };
                EntryView::Ended { ending, text, used: used.as_deref().copied() }
            }
            Fact::Cut(checkpoint) => EntryView::Cut { summary: checkpoint.cut.summary.as_deref() },
            Fact::TakenBack { entries } => EntryView::TakenBack { entries: *entries },
            _ => EntryView::Other,
        }
    }
}

impl Conversation {
    /// The last call, as from a store to find the [data](CallInfo::data) of one that has to go on.
    pub fn last_call(&self) -> Option<CallInfo<'_>> {
        let call = self.facts.iter().rev().find_map(|placed| match &placed.fact {
            Fact::Began(call) | Fact::Resumed(call) => Some(call),
            Fact::Cut(checkpoint) => checkpoint.call.as_ref(),
            _ => None,
        });
        call.map(CallInfo)
    }
}
