use std::error::Error;
use std::fmt;

use super::BoxError;

/// Why a history or memory store could not do what it was asked.
#[derive(Debug)]
pub struct StoreError {
    kind: StoreErrorKind,
    message: String,
    source: Option<BoxError>,
}

/// The kinds of [`StoreError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum StoreErrorKind {
    /// The hold on the session was lost, or its log does not end at the expected position.
    Conflict,
    /// The data was written by a newer release or by another program. It is left untouched.
    Incompatible,
    /// Stored data cannot be read.
    Damaged,
    /// An id, a text or a setting is over a limit or is not valid.
    InvalidInput,
    /// The database could not be reached, or failed.
    Unavailable,
    /// The store does not implement what was asked of it.
    Unsupported,
    /// There is no such session, or no such message in it.
    NotFound,
}

impl StoreError {
    /// An error with a message that names the thing and the cause.
    pub fn new(kind: StoreErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), source: None }
    }

    /// Sets the error underneath.
    #[must_use]
    pub fn with_source(mut self, source: impl Into<BoxError>) -> Self {
        self.source = Some(source.into());
        self
    }

    /// Names the thing that it is about, among many.
    pub(crate) fn about(self, thing: fmt::Arguments<'_>) -> Self {
        Self { message: format!("{thing}: {}", self.message), ..self }
    }

    /// What went wrong.
    pub fn kind(&self) -> StoreErrorKind {
        self.kind
    }
}

impl fmt::Display for StoreError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl Error for StoreError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(self.source.as_deref()?)
    }
}
