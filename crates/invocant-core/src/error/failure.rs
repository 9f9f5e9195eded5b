use std::error::Error as _;
use std::fmt::Display;
use std::ops::{Deref, DerefMut};

use serde::{Deserialize, Serialize};

use super::{BoxError, ModelError, ModelErrorKind, Refusal, StoreError};

/// The kinds of [`InvokeError`](crate::InvokeError).
// A log stores the kind with which a call ended, so a new kind of ending needs a new format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum InvokeErrorKind {
    /// The call was cancelled. This kind alone goes with the status `Cancelled`.
    Cancelled,
    /// The call's deadline passed.
    Timeout,
    /// The call's budget, that of a call above it, or that of one of their accounts is spent.
    Budget,
    /// The agent had no answer within its turn limit, or kept repeating a tool call that is not
    /// [polling](crate::Tool::polling).
    MaxTurns,
    /// Calls are nested more than 16 deep.
    MaxDepth,
    /// The model failed. The source is a [`ModelError`].
    Model,
    /// The history store failed. The source is a [`StoreError`].
    Store,
    /// The runtime has no agent with that id.
    UnknownAgent,
    /// Neither the agent nor the runtime has a skill with that id.
    UnknownSkill,
    /// The prompt template could not be rendered, as when a variable is missing.
    Template,
    /// The message is blank, there is nothing to resume, or the conversation is one that no provider accepts.
    InvalidInput,
    /// The model's answer was not the structured value asked for, even after repairs.
    InvalidOutput,
    /// The runtime has no executor, or the executor dropped the call.
    NoExecutor,
    /// The runtime is shutting down. It takes no new calls, and has handed over a stored one that ran.
    ShuttingDown,
    /// A model, a middleware or a store panicked.
    Panicked,
    /// The call waits for an approval or for an external tool's result. It has ended for now, and
    /// goes on when a later one brings an [answer](crate::Invocation::answer) for what is
    /// [pending](crate::InvokeError::pending). This kind alone goes with the status `Suspended`.
    Suspended,
    /// An answer is for nothing that waits, or differs from an earlier one. Nothing has changed.
    InvalidAnswer,
    /// A guardrail or a middleware has refused. The source is a [`Refusal`].
    Refused,
    /// The conversation is no longer as the command takes it to be: its call is not the last or not
    /// abandoned, an engine owns it, or another message has its id. Nothing has changed.
    Conflict,
    /// Its process died three times in a row before the call got anything done, so it was not
    /// [recovered](crate::Invocation::recover) again.
    Crashed,
}

impl InvokeErrorKind {
    /// A word for the kind that is safe to log: it holds nothing of the conversation.
    pub(crate) fn label(self) -> String {
        format!("{self:?}")
    }

    pub(crate) fn because(self, message: impl Display) -> Failure {
        Failure(Box::new(Cause { kind: self, message: message.to_string(), source: None }))
    }
}

/// Why a call stops, before the exit adds the conversation to it.
///
/// Nearly every step of the loop returns one or nothing, and the box keeps that result to one word.
#[derive(Debug)]
pub(crate) struct Failure(Box<Cause>);

#[derive(Debug)]
pub(crate) struct Cause {
    pub(crate) kind: InvokeErrorKind,
    pub(crate) message: String,
    pub(crate) source: Option<BoxError>,
}

impl Deref for Failure {
    type Target = Cause;

    fn deref(&self) -> &Cause {
        &self.0
    }
}

impl DerefMut for Failure {
    fn deref_mut(&mut self) -> &mut Cause {
        &mut self.0
    }
}

impl From<ModelError> for Failure {
    fn from(error: ModelError) -> Self {
        if error.kind() == ModelErrorKind::Budget {
            return InvokeErrorKind::Budget.because(error);
        }
        if error.kind() == ModelErrorKind::Refused {
            return Refusal::new(error.to_string()).into();
        }
        let source = error.source().and_then(|source| source.downcast_ref::<StoreError>());
        if let Some(cause) = source.filter(|_| !error.allows_fallback()) {
            return StoreError::new(cause.kind(), cause.to_string()).with_source(error).into();
        }
        let mut failure = InvokeErrorKind::Model.because(format_args!("the model failed: {error}"));
        failure.source = Some(error.into());
        failure
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        let mut failure = InvokeErrorKind::Refused.because(format_args!("refused: {refusal}"));
        failure.source = Some(refusal.into());
        failure
    }
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        let mut failure =
            InvokeErrorKind::Store.because(format_args!("the history store failed: {error}"));
        failure.source = Some(error.into());
        failure
    }
}
