//! The entries that are not messages.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use invocant_context::{Budget, CallId, Metrics};
use serde::{Deserialize, Serialize};

use super::{Cut, Pending, ToolFilter, Verdict};
use crate::message::{Content, Message, ToolResult, is_default};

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
        /// The arguments, if they are not the model's.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        changed_arguments: Option<Arc<str>>,
    },
    ToolWaits {
        index: usize,
        pending: Arc<Pending>,
        /// The arguments, if they are not the model's.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        changed_arguments: Option<Arc<str>>,
    },
    /// The tool's children have suspended, or were stopped while they had something to answer.
    ChildrenWait {
        index: usize,
        children: Vec<ChildLog>,
    },
    Answered {
        id: String,
        answer: Arc<Verdict>,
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
    Ended {
        is_completed: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct PlacedFact {
    /// How many messages come before it.
    pub(crate) at: usize,
    #[serde(flatten)]
    pub(crate) fact: Fact,
}

/// All that the log knows of a call, apart from its open batch: how it is set up, and how far it
/// has come.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct CallRecord {
    #[serde(flatten)]
    pub(crate) setup: Arc<CallSetup>,
    /// `None` until the call has used anything.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) used: Option<Arc<Metrics>>,
    /// The part of `used` that the results of earlier invocations have told.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) told: Option<Arc<Metrics>>,
    pub(crate) turns_left: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) repairs: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) continuations: u32,
    /// Whether the active agent has replied, after which its tool choice no longer binds it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) has_replied: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) is_past_last_turn: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) turn: Option<Box<TurnRecord>>,
}

/// The part of a call's record that its turns leave alone, so that the log and the state share it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct CallSetup {
    pub(crate) id: CallId,
    pub(crate) agent: AgentRecord,
    /// The application's id for the message that began the call.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) message_id: Option<Arc<str>>,
    /// The agents that handed off, whose hooks still run.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) earlier_agents: Vec<AgentRecord>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) handoffs: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) hooks: HookSource,
    /// For how many of the runtime's extensions the call had a value of its own.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) replaced_extensions: usize,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) handoff_enabled: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) tools: Option<Arc<ToolFilter>>,
    /// Whether the invocation gave a model in place of the agents' own.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) has_own_model: bool,
    /// The skills that the application switched on.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) skills: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) output: OutputRecord,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) budget: Budget,
}

/// What lets any turn of a call that runs turn by turn be tried again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct TurnRecord {
    pub(crate) key: String,
    /// How many of the engine's steering messages the call has taken.
    pub(crate) steered: u64,
    /// The numbers of those that a guardrail refused, until the engine has heard of them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) refused: Vec<u64>,
}

/// Enough to find an agent again. The agent itself, with its keys and hooks, is never stored.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct AgentRecord {
    pub(crate) id: Arc<str>,
    /// Whether it was a value and not the runtime's, so that a registered agent that happens to
    /// have its id is not taken for it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) is_unregistered: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) has_hooks: bool,
}

/// Where the hooks of a call's context came from. A resuming call may not be lower on this list.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum HookSource {
    #[default]
    None,
    Runtime,
    Own,
}

/// What counts as the call's answer.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum OutputRecord {
    #[default]
    Text,
    LongText,
    /// With its schema as JSON text, which keeps the order of the properties.
    Structured(Arc<str>),
}

/// Names a batch among those of all sessions. Positions alone would not do, since a rewind or a
/// fork uses them again.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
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

/// A child call, kept inside its parent's log while one of the tool's children waits.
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
    /// Whether it was stopped between taking an answer and acting on it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) has_unused_answer: bool,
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

/// A cut, with the whole state at that point, so that a reader can start there.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Checkpoint {
    pub(crate) cut: Cut,
    pub(crate) status: Status,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) call: Option<CallRecord>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) skills: Vec<Arc<LoadedSkill>>,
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
