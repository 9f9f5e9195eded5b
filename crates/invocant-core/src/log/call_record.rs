//! What the log knows of a call. Its serde form is a stored format.

use std::sync::Arc;

use invocant_context::{Budget, CallId, Metrics};
use serde::{Deserialize, Serialize};

use super::ToolFilter;
use crate::message::is_default;
use crate::telemetry::TraceParent;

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
    /// How often in a row its process has died before it got anything done.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) deaths: u8,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) turn: Option<Box<TurnRecord>>,
}

impl CallRecord {
    pub(crate) fn engine(&self) -> Option<&str> {
        self.turn.as_ref()?.engine.as_deref()
    }
}

/// The part of a call's record that its turns leave alone, so that the log and the state share it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct CallSetup {
    /// The id of the invocation that runs it, or ran it last.
    pub(crate) id: CallId,
    /// The id of the invocation that began it, once another has resumed it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) first_id: Option<CallId>,
    /// How often it was tried again after it had been stopped or had failed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) retries: u32,
    pub(crate) agent: AgentRecord,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) cause: Cause,
    /// The application's own data, as JSON text.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) data: Option<Arc<str>>,
    /// The application's id for the request that began or resumed it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) request_id: Option<Arc<str>>,
    /// The tools that may have had an effect in what this call took back.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) hidden_effects: Vec<String>,
    /// The application's id for the message that the call answers.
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
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) traceparent: TraceParent,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) accounts: Option<AccountList>,
}

/// The accounts that an invocation names, each by its key and with its budget.
pub(crate) type AccountList = Arc<Vec<(String, Budget)>>;

impl CallSetup {
    /// The id that names the call however often it is resumed.
    pub(crate) fn lasting_id(&self) -> CallId {
        self.first_id.unwrap_or(self.id)
    }

    /// Whether `name` is one of its ids, or its message's.
    pub(crate) fn is_called(&self, name: &str) -> bool {
        [self.id.to_string(), self.lasting_id().to_string(), self.message_name()]
            .iter()
            .any(|id| id == name)
    }

    /// The id of the message that it answers, which is the call's own unless the application gave one.
    pub(crate) fn message_name(&self) -> String {
        self.message_id.as_deref().map_or_else(|| self.lasting_id().to_string(), str::to_owned)
    }
}

/// Which command began a call.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Cause {
    #[default]
    Message,
    /// Its message took the place of the one with this id.
    Edit(String),
    /// It answers the last message again. The key tells a repeat of that command.
    Regenerate(Option<Arc<str>>),
}

/// What lets any turn of a call that runs turn by turn be tried again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct TurnRecord {
    /// `None` while a plain invocation has taken the call over, after a turn had failed.
    #[serde(default = "unnamed_engine")]
    pub(crate) engine: Option<String>,
    pub(crate) key: String,
    /// Whether the engine has stopped the call, so that no late attempt goes on with it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) is_stopped: bool,
    /// How many of the engine's steering messages the call has taken.
    pub(crate) steered: u64,
    /// The numbers of those that a guardrail refused, until the engine has heard of them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) refused: Vec<u64>,
}

/// Format 2 does not name the engine.
fn unnamed_engine() -> Option<String> {
    Some("an engine".to_owned())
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
