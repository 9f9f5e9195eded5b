use std::fmt::{self, Display};

pub(crate) type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Why a client or a worker could not do what it was asked. A call that fails is no such error,
/// but an [`Outcome`](crate::Outcome).
#[derive(Debug)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    source: Option<BoxError>,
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
    /// The call did not take an answer or a steering message. Nothing has changed.
    Rejected,
    /// Temporal could not be reached or failed, or the workflow was ended from outside. An answer or
    /// a steering message may have arrived all the same.
    Temporal,
}

impl Error {
    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(crate) fn temporal(doing: impl Display, source: impl Into<BoxError>) -> Self {
        let source = source.into();
        let message = format!("could not {doing}: {source}");
        Self { kind: ErrorKind::Temporal, message, source: Some(source) }
    }
}

impl ErrorKind {
    pub(crate) fn because(self, message: impl Display) -> Error {
        Error { kind: self, message: message.to_string(), source: None }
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
