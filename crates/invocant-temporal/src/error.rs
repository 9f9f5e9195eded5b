use std::fmt::{self, Display};

use invocant_core::InvokeStatus;

use crate::outcome::Outcome;

pub(crate) type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Why a call has no answer, or why a client or a worker could not do what it was asked.
#[derive(Debug)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    source: Option<BoxError>,
    outcome: Option<Box<Outcome>>,
}

/// The kinds of [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The runtime has no history store that other workers can read.
    NotDurable,
    /// The session has a call that has not ended.
    Busy,
    /// Temporal has no such call, or it has ended and takes nothing more.
    NotFound,
    /// The call is too large to start, or did not take an answer or a message. Nothing has changed.
    Rejected,
    /// Temporal could not be reached or failed, or the workflow was ended from outside. An answer or
    /// a message may have arrived all the same.
    Temporal,
    /// The call failed, or ended with no text. [`Error::outcome`] says why.
    Failed,
    /// The call was cancelled. [`Error::outcome`] has what it used.
    Cancelled,
}

impl Error {
    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// How the call ended, if the kind is `Failed` or `Cancelled`: the cause, the usage and the
    /// undelivered messages.
    pub fn outcome(&self) -> Option<&Outcome> {
        self.outcome.as_deref()
    }

    pub(crate) fn unanswered(outcome: Outcome) -> Self {
        let kind = match outcome.status() {
            InvokeStatus::Cancelled => ErrorKind::Cancelled,
            _ => ErrorKind::Failed,
        };
        let error = kind.because(outcome.error().unwrap_or("the call has no answer"));
        Self { outcome: Some(outcome.into()), ..error }
    }

    pub(crate) fn temporal(doing: impl Display, source: impl Into<BoxError>) -> Self {
        let source = source.into();
        let message = format!("could not {doing}: {source}");
        Self { kind: ErrorKind::Temporal, message, source: Some(source), outcome: None }
    }
}

impl ErrorKind {
    pub(crate) fn because(self, message: impl Display) -> Error {
        Error { kind: self, message: message.to_string(), source: None, outcome: None }
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(self.source.as_deref()?)
    }
}
