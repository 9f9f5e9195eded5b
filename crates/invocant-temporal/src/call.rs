//! The workflow's input.

use std::fmt;
use std::time::Duration;

use invocant_core::Content;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

use crate::schema;
use crate::size::{MAX_CALL, json_size};

const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(20);
const MAX_ATTEMPTS: u32 = 10;
/// Temporal refuses a timer that is very long, and a refused one would leave the call stuck.
const LONGEST_WAIT: Duration = Duration::from_hours(10 * 365 * 24);

/// What starts a call: the input of [`CallWorkflow`](crate::CallWorkflow).
///
/// Its serde form is `{"agent":..,"session":..,"message":..}`, with optional `data`,
/// `output_schema`, `expire_after_ms`, `heartbeat_timeout_ms`, `max_attempts` and `traceparent`. All of
/// it is kept in Temporal's history, and it can have at most 1,472 KiB.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[must_use = "a call does nothing until it is started"]
pub struct Call {
    agent: String,
    session: String,
    #[serde(default, skip_serializing_if = "Message::is_blank")]
    pub(crate) message: Message,
    #[serde(default, skip_serializing_if = "Value::is_null")]
    data: Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) output_schema: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    expire_after_ms: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    heartbeat_timeout_ms: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_attempts: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) traceparent: Option<String>,
    /// Set by a workflow that continues as new, for its next run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) progress: Option<Progress>,
}

/// All that the workflow knows of how far its call has come.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Progress {
    /// Names the call in its session's log.
    pub(crate) key: String,
    /// How many steering messages the log has. `None` until it is known to have the call.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) steered: Option<u64>,
    /// The steering messages after those.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) steering: Vec<Message>,
    /// The messages that turns have handed back. No turn is given these.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) returned: Vec<Message>,
    /// Each of these becomes a steering message when the call has completed. No turn is given these.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) follow_ups: Vec<Message>,
}

impl Call {
    /// A call to the registered agent `agent`, in a stored session.
    ///
    /// A blank message takes over the session's last call, if that has not completed.
    pub fn new(
        agent: impl Into<String>,
        session: impl Into<String>,
        message: impl Into<Content>,
    ) -> Self {
        Self {
            agent: agent.into(),
            session: session.into(),
            message: Message(message.into()),
            data: Value::Null,
            output_schema: None,
            expire_after_ms: None,
            heartbeat_timeout_ms: None,
            max_attempts: None,
            traceparent: None,
            progress: None,
        }
    }

    /// Sets what [`Worker::invocation`](crate::Worker::invocation) needs to build each turn, such as
    /// the user's id. Temporal's history has it once for each turn, so keep it small and not secret.
    pub fn with_data(self, data: impl Into<Value>) -> Self {
        Self { data: data.into(), ..self }
    }

    /// Asks for an answer of the type `T`, which [`Outcome::value`](crate::Outcome::value) then reads.
    ///
    /// Workers know only the type's JSON Schema, so they have the model repair what breaks that.
    pub fn structured<T: JsonSchema>(self) -> Self {
        Self { output_schema: Some(schema::of::<T>()), ..self }
    }

    /// Denies each request that has waited this long for its answer. By default none expires.
    pub fn expire_after(self, wait: Duration) -> Self {
        Self { expire_after_ms: Some(millis(wait)), ..self }
    }

    /// Sets how long a worker may be silent before its turn goes to another: 20 seconds by default,
    /// and at least one. It does not limit how long a turn takes.
    ///
    /// A [cancel](crate::CallHandle::cancel) reaches a running turn at once, through the session's
    /// inbox. If the store has none, or the call's message is not saved yet, it waits for the next
    /// heartbeat, which comes within four fifths of this time.
    pub fn heartbeat_timeout(self, timeout: Duration) -> Self {
        Self { heartbeat_timeout_ms: Some(millis(timeout)), ..self }
    }

    /// Sets how often one turn is tried before the call fails: 10 times by default, and at least
    /// once. The wait between attempts doubles from a second to a minute.
    pub fn max_attempts(self, attempts: u32) -> Self {
        Self { max_attempts: Some(attempts), ..self }
    }

    /// The id of the agent that is called.
    pub fn agent(&self) -> &str {
        &self.agent
    }

    /// The session's id.
    pub fn session(&self) -> &str {
        &self.session
    }

    /// Reads the call's [data](Self::with_data), which is `null` if it has none.
    ///
    /// # Errors
    ///
    /// If the data is not a `T`.
    pub fn data<T: DeserializeOwned>(&self) -> Result<T, serde_json::Error> {
        T::deserialize(&self.data)
    }

    pub(crate) fn check_size(&self) -> Result<(), String> {
        let size = json_size(self);
        if size <= MAX_CALL {
            return Ok(());
        }
        Err(format!(
            "the call has {size} bytes as JSON, and at most {MAX_CALL} fit Temporal's payload beside \
             steering messages: shorten the message, or give its attachments by URL"
        ))
    }

    pub(crate) fn expiry(&self) -> Option<Duration> {
        self.expire_after_ms.map(|ms| Duration::from_millis(ms).min(LONGEST_WAIT))
    }

    pub(crate) fn silence(&self) -> Duration {
        let timeout = self.heartbeat_timeout_ms.map_or(HEARTBEAT_TIMEOUT, Duration::from_millis);
        timeout.clamp(Duration::from_secs(1), LONGEST_WAIT)
    }

    /// Never 0, which to Temporal means no limit.
    pub(crate) fn attempts(&self) -> u32 {
        self.max_attempts.unwrap_or(MAX_ATTEMPTS).max(1)
    }
}

fn millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}

/// Leaves out the message and the data, which do not belong in a log.
impl fmt::Debug for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Call")
            .field("agent", &self.agent)
            .field("session", &self.session)
            .finish_non_exhaustive()
    }
}

/// A user's message. Its serde form is a string, or that of a [`Content`] if it has more than text.
#[derive(Clone, Default, PartialEq)]
pub struct Message(pub(crate) Content);

impl Message {
    pub(crate) fn is_blank(&self) -> bool {
        self.0.is_blank()
    }
}

impl<T: Into<Content>> From<T> for Message {
    fn from(content: T) -> Self {
        Self(content.into())
    }
}

impl fmt::Debug for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Message").finish_non_exhaustive()
    }
}

impl Serialize for Message {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.0 == Content::from(self.0.text()) {
            self.0.text().serialize(serializer)
        } else {
            self.0.serialize(serializer)
        }
    }
}

impl<'de> Deserialize<'de> for Message {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged, expecting = "a message is a string, or an object with `text`")]
        enum Form {
            Text(String),
            Content(Content),
        }

        Ok(match Form::deserialize(deserializer)? {
            Form::Text(text) => text.into(),
            Form::Content(content) => content.into(),
        })
    }
}
