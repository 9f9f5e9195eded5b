//! What passes between the workflow, its activity and its clients.
//!
//! Running calls have these in their histories, so a later release must still read them.

use invocant_core::{Answer, Metrics, Pending};
use serde::{Deserialize, Deserializer, Serialize, Serializer, ser};
use serde_json::Value;

use crate::call::{Call, Message, Progress};
use crate::outcome::Outcome;

/// The `error_kind` of a failure that the loop did not report.
pub(crate) const WORKER: &str = "Worker";

/// The workflow's input: a [`Call`], or why it is none. Any JSON reads as this, since Temporal tries
/// a workflow whose input does not decode again for ever, and does not say why.
#[derive(Debug)]
pub struct Input(pub(crate) Result<Call, String>);

impl From<Call> for Input {
    fn from(call: Call) -> Self {
        Self(Ok(call))
    }
}

impl Serialize for Input {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.as_ref().map_err(ser::Error::custom)?.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Input {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let call = serde_json::from_value(Value::deserialize(deserializer)?);
        Ok(Self(call.map_err(|error| format!("the workflow's input is not a call: {error}"))))
    }
}

/// The input of the update `answer`: a pending id, beside the fields of an [`Answer`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AnswerTo {
    pub(crate) id: String,
    #[serde(flatten)]
    pub(crate) answer: Answer,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct TurnInput {
    /// With no message, once the log is known to have it.
    pub(crate) call: Call,
    pub(crate) progress: Progress,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) answer: Option<AnswerTo>,
    /// For the turn that closes the log of a call which has failed or was cancelled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) stop: Option<Outcome>,
}

/// Names the call whose running turn is to stop.
#[derive(Serialize, Deserialize)]
pub(crate) struct Interrupt {
    pub(crate) session: String,
    pub(crate) key: String,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct TurnOutput {
    pub(crate) then: Then,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) steered: Option<u64>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) pending: Vec<Pending>,
    /// The messages that a guardrail refused, and any that tools queued too late.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) left_over: Vec<Message>,
    /// The turn's span, if the call was in no trace before.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) traceparent: Option<String>,
}

/// What follows a turn.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Then {
    GoOn,
    Wait,
    /// The turn's answer was refused, for this reason. The call goes on.
    Refuse(String),
    End(Box<Outcome>),
}

impl TurnOutput {
    pub(crate) fn new(then: Then) -> Self {
        Self { then, steered: None, pending: Vec::new(), left_over: Vec::new(), traceparent: None }
    }
}

impl Then {
    pub(crate) fn end(mut outcome: Outcome, usage: Metrics) -> Self {
        outcome.usage = usage;
        Self::End(Box::new(outcome))
    }
}
