use std::error::Error;
use std::fmt;

use super::{ModelError, ModelErrorKind};

/// The application's decision not to take a message, or not to give a reply.
///
/// A [`Guardrail`](crate::guardrail::Guardrail) returns one. A middleware returns `Err(refusal.into())`, and
/// the listener is then told to discard what has streamed. Either way the call fails as
/// [`Refused`](crate::InvokeErrorKind::Refused), with no retry and no fallback.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    reason: String,
}

impl Refusal {
    /// A refusal with a reason for the user, to whom a front end shows it.
    pub fn new(reason: impl Into<String>) -> Self {
        Self { reason: reason.into() }
    }

    /// The reason.
    pub fn reason(&self) -> &str {
        &self.reason
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.reason)
    }
}

impl Error for Refusal {}

impl From<Refusal> for ModelError {
    fn from(refusal: Refusal) -> Self {
        Self::new(ModelErrorKind::Refused, refusal.reason)
    }
}
