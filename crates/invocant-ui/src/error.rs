//! What a client is told when something fails. None of it quotes a provider, a store or a panic.

use std::fmt;

use http::{Response, StatusCode};
use invocant_core::session::{SessionError, SessionErrorKind};
use invocant_core::{InvokeError, InvokeErrorKind, ModelError, ModelErrorKind};

use crate::body::Body;

/// Why a request was not served. Its text is a sentence for the user, with nothing internal in it.
#[derive(Clone, Debug)]
pub struct Error {
    status: StatusCode,
    pub(crate) code: &'static str,
    message: String,
}

impl Error {
    pub(crate) fn new(status: StatusCode, code: &'static str, message: impl Into<String>) -> Self {
        Self { status, code, message: message.into() }
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "invalid_request", message)
    }

    pub(crate) fn unavailable(code: &'static str, message: &str) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, code, message)
    }

    pub(crate) fn stale() -> Self {
        let message = "This conversation has changed elsewhere. Reload it.";
        Self::new(StatusCode::CONFLICT, "stale", message)
    }

    pub(crate) fn store() -> Self {
        Self::unavailable("store", "The conversation could not be loaded or saved. Try again.")
    }

    pub(crate) fn interrupted() -> Self {
        Self::unavailable("interrupted", "The server stopped during this answer. Try again.")
    }

    pub(crate) fn busy(message: &str) -> Self {
        Self::new(StatusCode::TOO_MANY_REQUESTS, "busy", message)
    }

    pub(crate) fn full() -> Self {
        Self::busy("This answer can take no more. Wait for its end.")
    }

    fn refused(reason: &str) -> Self {
        Self::new(StatusCode::UNPROCESSABLE_ENTITY, "refused", reason)
    }

    pub(crate) fn of_call(error: &InvokeError) -> Self {
        match error.refusal() {
            Some(refusal) => Self::refused(refusal.reason()),
            None => Self::of_kind(error.kind(), error.model_error().map(ModelError::kind)),
        }
    }

    pub(crate) fn of_session(error: &SessionError) -> Self {
        match (error.refusal(), error.kind()) {
            (Some(refusal), _) => Self::refused(refusal.reason()),
            (_, SessionErrorKind::NoCall) => {
                let message = "The answer has ended. Send this as a new message.";
                Self::new(StatusCode::CONFLICT, "ended", message)
            }
            (_, SessionErrorKind::Full) => Self::full(),
            (_, SessionErrorKind::Invalid) => {
                Self::invalid("The message is blank, or its id is too long.")
            }
            (_, SessionErrorKind::Store) => Self::store(),
            _ => Self::of_kind(InvokeErrorKind::Panicked, None),
        }
    }

    pub(crate) fn of_kind(kind: InvokeErrorKind, model: Option<ModelErrorKind>) -> Self {
        use {InvokeErrorKind as Call, ModelErrorKind as Model};
        let (code, message) = match (kind, model) {
            (Call::Store, _) => return Self::store(),
            (Call::InvalidAnswer | Call::Conflict, _) => return Self::stale(),
            (Call::ShuttingDown | Call::NoExecutor, _) => {
                ("shutting_down", "The server is shutting down. Try again in a moment.")
            }
            (Call::Refused, _) => return Self::refused("The answer was withheld."),
            (Call::Suspended, _) => {
                let message =
                    "An earlier request waits for an answer. Reload, and answer it first.";
                return Self::new(StatusCode::CONFLICT, "waiting", message);
            }
            (Call::Timeout, _) => ("timeout", "The answer took too long. Try again."),
            (Call::Budget, _) => ("limit", "The assistant reached its limit on spending."),
            (Call::MaxTurns, _) => {
                ("limit", "The assistant reached its limit. Ask for less at a time.")
            }
            (_, Some(Model::RateLimit | Model::Overloaded)) => {
                ("model_busy", "The model is busy. Try again in a moment.")
            }
            (_, Some(Model::ContextOverflow)) => {
                ("too_long", "This conversation is too long for the model. Start a new one.")
            }
            (Call::Model, _) => ("model", "The model could not answer. Try again."),
            _ => ("internal", "Something went wrong on the server. Try again."),
        };
        Self::unavailable(code, message)
    }

    /// The HTTP status to answer with.
    pub fn status(&self) -> StatusCode {
        self.status
    }

    /// A response with the status and the sentence, which both clients show as their error.
    pub fn into_response(self) -> Response<Body> {
        let mut response = Body::whole(self.message).into_response("text/plain; charset=utf-8");
        *response.status_mut() = self.status;
        response
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}
