use std::error::Error;
use std::fmt;

use super::{BoxError, Failure, InvokeErrorKind, Refusal, StoreError, StoreErrorKind};

/// Why a session did not take something. Nothing was stored, unless the store itself failed.
#[derive(Debug)]
pub struct SessionError {
    kind: SessionErrorKind,
    message: String,
    source: Option<BoxError>,
}

/// The kinds of [`SessionError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum SessionErrorKind {
    /// There is no such session, its call has ended, or that is not the call that was meant.
    NoCall,
    /// An engine such as Temporal owns the call, so use its handle.
    Engine,
    /// A guardrail has refused the text.
    Refused,
    /// The message is blank, the key is too long, or the answer is for nothing that waits.
    Invalid,
    /// Too many messages wait.
    Full,
    /// The call's agent has guardrails, and this runtime cannot find it.
    UnknownAgent,
    /// The runtime has no store, or its store lacks an ability.
    Unsupported,
    /// The store failed.
    Store,
}

impl SessionErrorKind {
    pub(crate) fn because(self, message: impl fmt::Display) -> SessionError {
        SessionError { kind: self, message: message.to_string(), source: None }
    }
}

impl SessionError {
    /// What went wrong.
    pub fn kind(&self) -> SessionErrorKind {
        self.kind
    }

    /// The refusal, for the kind [`Refused`](SessionErrorKind::Refused).
    pub fn refusal(&self) -> Option<&Refusal> {
        self.source.as_ref()?.downcast_ref()
    }
}

impl From<Failure> for SessionError {
    fn from(mut failure: Failure) -> Self {
        let source = failure.source.take();
        let of_store =
            source.as_ref().and_then(|it| it.downcast_ref::<StoreError>()).map(StoreError::kind);
        let kind = match (failure.kind, of_store) {
            (_, Some(StoreErrorKind::NotFound)) => SessionErrorKind::NoCall,
            (_, Some(StoreErrorKind::Unsupported)) => SessionErrorKind::Unsupported,
            (_, Some(StoreErrorKind::InvalidInput)) => SessionErrorKind::Invalid,
            (InvokeErrorKind::Store, _) => SessionErrorKind::Store,
            (InvokeErrorKind::Refused, _) => SessionErrorKind::Refused,
            (InvokeErrorKind::UnknownAgent, _) => SessionErrorKind::UnknownAgent,
            _ => SessionErrorKind::Invalid,
        };
        Self { source, ..kind.because(&failure.message) }
    }
}

impl From<StoreError> for SessionError {
    fn from(error: StoreError) -> Self {
        Failure::from(error).into()
    }
}

impl From<Refusal> for SessionError {
    fn from(refusal: Refusal) -> Self {
        Failure::from(refusal).into()
    }
}

impl fmt::Display for SessionError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl Error for SessionError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(self.source.as_deref()?)
    }
}
