//! The entries that are not messages.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use invocant_context::{CallId, Metrics};
use serde::{Deserialize, Serialize, Serializer, ser};
use serde_json::Value;

use super::{AgentRecord, Answer, CallRecord, Cut, Pending, Verdict};
use crate::error::InvokeErrorKind;
use crate::message::{Content, Message, ToolResult, is_default};

/// What an entry holds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum Kind {
    Message(Message),
    Fact(Fact),
}

/// Something that happened in a call. An `index` is a tool call's place in the open batch.
///
/// Large fields are behind an `Arc`, since a fact is cloned for the store.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "fact", rename_all = "snake_case")]
pub(crate) enum Fact {
    /// A new call took up the messages before this. It comes after them, so that a log that is
    /// rewound to a user's message keeps nothing of the call that answered it.
    Began(CallRecord),
    /// The last call goes on, with these agents, limits and counts.
    Resumed(CallRecord),
    /// The reply before this opened a batch. From here on, a tool that has no `ToolStarted` has
    /// not started, which nobody can know of a reply from anywhere else.
    ToolsCalled {
        batch: BatchId,
        used: Arc<Metrics>,
    },
    ToolStarted {
        index: usize,
        /// The tool's name, if the model called it through `call_tool`.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        deferred: Option<String>,
        #[serde(default, skip_serializing_if = "is_default")]
        is_read_only: bool,
        /// The arguments, if they are not the model's.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        changed_arguments: Option<Arc<str>>,
        /// Whether it can run again for the sake of its children, whose steps are in this log. Format 2
        /// lost those steps.
        #[serde(default, skip_serializing_if = "is_default")]
        keeps_children: bool,
    },
    /// The call was handed over before the tool, whose first start was being saved, could run.
    ToolPutBack {
        index: usize,
    },
    ToolWaits {
        index: usize,
        pending: Arc<Pending>,
        /// The arguments, if they are not the model's.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        changed_arguments: Option<Arc<str>>,
    },
    /// A run of the tool has ended with a question. The tool gets `state` back with the answer.
    ToolAsks {
        index: usize,
        pending: Arc<Pending>,
        state: Arc<Value>,
    },
    /// The tool can do nothing until a child can.
    ChildrenWait {
        index: usize,
        /// Only format 2 has the children's logs here.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        children: Vec<ChildLog>,
    },
    /// The tool's child has taken its step of an engine's turn, and has more to do.
    ChildrenYield {
        index: usize,
    },
    Answered {
        id: String,
        answer: Arc<Verdict>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        by: Option<String>,
        #[serde(default, skip_serializing_if = "is_default")]
        always: bool,
    },
    /// A result that cannot be a message yet, because an earlier tool call has none.
    ToolFinished {
        index: usize,
        result: Arc<ToolResult>,
    },
    /// This agent takes over when the batch closes.
    Handoff {
        to: AgentRecord,
    },
    /// This skill is active from when the batch closes.
    SkillLoaded(Arc<LoadedSkill>),
    /// This tool's result is the call's answer.
    FinalResult {
        index: usize,
    },
    /// The loop wrote the message before this.
    Prompted {
        reason: Prompted,
    },
    Cut(Arc<Checkpoint>),
    Suspended {
        used: Arc<Metrics>,
    },
    /// The call has let go of the session and has more to do: an engine's turn is over, or a
    /// shutdown has handed the call over.
    Yielded {
        used: Arc<Metrics>,
    },
    Ended {
        is_completed: bool,
        /// Why it did not complete. Format 2 does not say.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        error: Option<InvokeErrorKind>,
        /// What had streamed of a reply that was never finished.
        #[serde(default, skip_serializing_if = "is_default")]
        text: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        used: Option<Arc<Metrics>>,
    },
    /// The call has taken the next steering message of its engine, or of its parent.
    Steered {
        #[serde(default, skip_serializing_if = "is_default")]
        is_refused: bool,
    },
    /// A follow-up waits with the suspended call.
    Queued {
        message: Content,
    },
    /// The oldest follow-up that waited has entered the conversation, or was handed back.
    Dequeued,
    /// Follow-ups wait, and a message comes next in the same append. A log that ends here was rewound.
    Proceeds,
    /// A conversation has lost the entries with these [keys](super::Entry::key) to an edit or a
    /// regenerate. A store needs no such fact, since it keeps them.
    Edited {
        keys: Vec<String>,
    },
    ChildStarted(Arc<ChildRecord>),
    /// One step of the log of the child with this id.
    Child {
        id: u64,
        entries: Arc<[Kind]>,
        /// What this call and all its children have used, if the step has changed that.
        #[serde(
            default,
            skip_serializing_if = "Option::is_none",
            serialize_with = "without_zeros"
        )]
        used: Option<Arc<Metrics>>,
    },
    /// The model has a message for a background child.
    ChildSteered {
        id: u64,
        message: Arc<str>,
    },
    /// A background child is to do nothing more.
    ChildStopped {
        id: u64,
    },
    /// A background child has ended, and its result waits for the next request to the model.
    ChildEnded {
        id: u64,
        result: Arc<Content>,
    },
    /// The message before this is the oldest result that waited.
    ResultEntered {
        /// Whether the model's last reply only waited for it, and so does not count as a turn.
        #[serde(default, skip_serializing_if = "is_default")]
        is_free: bool,
    },
    /// What the call has used: after a reply that neither ends it nor calls tools, and for a reader that
    /// skips the steps of a child that has ended.
    Used {
        used: Arc<Metrics>,
    },
    ValueSet {
        key: Arc<str>,
        value: Arc<Value>,
    },
    /// A fork starts with no values, since one may stand for an approval.
    ValuesCleared,
    /// This item has left the session's inbox.
    Took {
        item: u64,
    },
    /// So many entries of children were not read. It is in no store.
    Skipped {
        entries: u64,
    },
    /// So many of the entries just before this one are hidden. Only a store has such a fact: a
    /// conversation has neither it nor what it hides.
    TakenBack {
        entries: u64,
    },
}

/// A child's every request writes this, and most of its counts are zero.
fn without_zeros<S: Serializer>(
    used: &Option<Arc<Metrics>>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    let mut counts = serde_json::to_value(used).map_err(ser::Error::custom)?;
    counts.as_object_mut().into_iter().for_each(|counts| counts.retain(|_, count| *count != 0));
    counts.serialize(serializer)
}

impl Fact {
    /// The fact by which a call goes on in the process that has brought it this far.
    pub(crate) fn reopened(call: CallRecord) -> Self {
        Self::Resumed(CallRecord { deaths: 0, ..call })
    }

    /// The end of a call that nobody was running.
    pub(crate) fn given_up(kind: InvokeErrorKind) -> Self {
        Self::Ended { is_completed: false, error: Some(kind), text: String::new(), used: None }
    }

    pub(crate) fn answered(id: String, Answer { verdict, by, always }: Answer) -> Self {
        Self::Answered { id, answer: Arc::new(verdict), by, always }
    }

    /// Whether other requests may be open after it than before, at any depth.
    pub(crate) fn touches_requests(&self) -> bool {
        match self {
            Self::Child { entries, .. } => entries.iter().any(|entry| {
                matches!(entry, Kind::Fact(fact) if fact.touches_requests() || matches!(fact, Self::Ended { .. }))
            }),
            _ => matches!(
                self,
                Self::Resumed(_)
                    | Self::ToolWaits { .. }
                    | Self::ToolAsks { .. }
                    | Self::ChildStopped { .. }
                    | Self::ChildEnded { .. }
                    | Self::Used { .. }
            ),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct PlacedFact {
    /// How many messages come before it.
    pub(crate) at: usize,
    #[serde(flatten)]
    pub(crate) fact: Fact,
}

/// Names a batch among those of all sessions. Positions alone would not do, since a rewind or a
/// fork uses them again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct BatchId {
    pub(crate) call: CallId,
    pub(crate) reply: usize,
}

impl fmt::Display for BatchId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.call, self.reply)
    }
}

/// A skill that the model loaded. Its filter is stored, so that it holds where the skill is unknown.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct LoadedSkill {
    pub(crate) id: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) allowed_tools: Option<Vec<String>>,
}

/// Why the loop wrote a message of its own.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Prompted {
    Repair,
    Continuation,
    LastTurn,
}

/// Names a child in its parent's log.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ChildRecord {
    /// Counts the children of one log, from 1.
    pub(crate) id: u64,
    /// The tool call that started it.
    pub(crate) index: usize,
    /// The agent and the [fingerprint](super::key::fingerprint) of the message that started it, by
    /// which it is known when its tool runs again.
    pub(crate) agent: Arc<str>,
    pub(crate) input: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) background: Option<BackgroundRecord>,
}

/// What starts a background child again once its tool call has had its result.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct BackgroundRecord {
    pub(crate) tool: String,
    pub(crate) tool_call_id: String,
    pub(crate) task: String,
}

/// A child as format 2 kept it: whole, each time that one of its tool's children waited.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ChildLog {
    /// The agent and the message that started it, by which it is known when its tool runs again.
    pub(crate) agent: Arc<str>,
    pub(crate) input: Content,
    pub(crate) conversation: ChildEntries,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) pending: Vec<Pending>,
    /// The answers that the child has not been given yet.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) answers: Vec<(String, Verdict)>,
    /// Whether it was stopped between taking an answer and acting on it, which its entries also say.
    #[serde(default, skip_serializing_if = "is_default")]
    has_unused_answer: bool,
}

/// A child's entries, in the serde form of a conversation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ChildEntries {
    pub(super) version: u32,
    pub(super) messages: Vec<Message>,
    #[serde(default)]
    pub(crate) facts: Vec<PlacedFact>,
    #[serde(default, skip_serializing_if = "Range::is_empty")]
    pub(super) stand_ins: Range<usize>,
}

/// The entries in order, of `messages` from the index `first` on and of `facts`.
pub(crate) fn in_order(messages: &[Message], first: usize, facts: &[PlacedFact]) -> Vec<Kind> {
    let (mut entries, mut facts) = (Vec::new(), facts.iter().peekable());
    for at in first..=messages.len() {
        while let Some(placed) = facts.next_if(|placed| placed.at <= at) {
            entries.push(Kind::Fact(placed.fact.clone()));
        }
        entries.extend(messages.get(at).cloned().map(Kind::Message));
    }
    entries
}

/// A cut, with the whole state at that point, so that a reader can start there.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Checkpoint {
    pub(crate) cut: Cut,
    pub(crate) status: Status,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) call: Option<CallRecord>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) skills: Vec<Arc<LoadedSkill>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) error: Option<InvokeErrorKind>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) queued: Vec<Content>,
    /// Whether the answer under way has parts from before the cut.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) has_answer_parts: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) last_child: u64,
    /// The background children that have not ended.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) children: Vec<Arc<ChildRecord>>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) results: Vec<Arc<Content>>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) values: Vec<(Arc<str>, Arc<Value>)>,
}

/// Where the last call stands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Status {
    /// There is no call to go on with.
    #[default]
    None,
    /// It has not ended. If nobody holds the session, it was killed or dropped.
    Running,
    Suspended,
    Completed,
    /// It was cancelled, or it failed.
    Stopped,
}
