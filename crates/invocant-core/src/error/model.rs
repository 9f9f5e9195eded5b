use std::any::Any;
use std::error::Error;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::model_limits::ModelLimits;

use super::BoxError;

/// Why a model gave no reply.
#[derive(Clone)]
pub struct ModelError(Box<Details>);

#[derive(Clone, Debug)]
struct Details {
    kind: ModelErrorKind,
    message: String,
    status: Option<u16>,
    request_id: Option<String>,
    retry_after: Option<Duration>,
    retryable: bool,
    allows_fallback: bool,
    fallback_limits: Option<ModelLimits>,
    resend_note: Option<Arc<dyn Any + Send + Sync>>,
    source: Option<Arc<dyn Error + Send + Sync>>,
}

/// The kinds of [`ModelError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ModelErrorKind {
    /// The key is missing, wrong, or not allowed to do this.
    Authentication,
    /// Too many requests for now. Retried.
    RateLimit,
    /// The account's credit or quota is used up.
    Quota,
    /// The request is longer than the model's context window.
    ContextOverflow,
    /// The server is overloaded or has failed. Retried.
    Overloaded,
    /// The server refused the request as it stands.
    InvalidRequest,
    /// The server could not be reached. Retried.
    Network,
    /// The server was silent for too long. Retried.
    Timeout,
    /// The reply ended before it was complete. Retried.
    CutOff,
    /// The reply is not what the protocol says, or has no answer in it.
    InvalidReply,
    /// The reply is over a stated limit.
    TooLarge,
    /// The call's budget is spent, so no request was sent. Middleware sees this; the call fails
    /// with [`InvokeErrorKind::Budget`](crate::InvokeErrorKind::Budget).
    Budget,
    /// Anything else.
    Other,
    /// A middleware has [refused](crate::guardrail::Refusal) the request or the reply. The call fails with
    /// [`InvokeErrorKind::Refused`](crate::InvokeErrorKind::Refused).
    Refused,
}

impl ModelError {
    /// An error that is retried if its kind says so.
    pub fn new(kind: ModelErrorKind, message: impl Into<String>) -> Self {
        use ModelErrorKind::{CutOff, Network, Overloaded, RateLimit, Timeout};
        Self(Box::new(Details {
            kind,
            message: message.into(),
            status: None,
            request_id: None,
            retry_after: None,
            retryable: matches!(kind, RateLimit | Overloaded | Network | Timeout | CutOff),
            allows_fallback: true,
            fallback_limits: None,
            resend_note: None,
            source: None,
        }))
    }

    /// Any other error, as the source of one of kind `Other`: `.map_err(ModelError::other)?`.
    pub fn other(error: impl Into<BoxError>) -> Self {
        let error = error.into();
        Self::new(ModelErrorKind::Other, error.to_string()).with_source(error)
    }

    /// Sets the HTTP status.
    #[must_use]
    pub fn with_status(mut self, status: u16) -> Self {
        self.0.status = Some(status);
        self
    }

    /// Sets the provider's id for the request.
    #[must_use]
    pub fn with_request_id(mut self, id: impl Into<String>) -> Self {
        self.0.request_id = Some(id.into());
        self
    }

    /// Sets how long the provider asked to wait.
    #[must_use]
    pub fn with_retry_after(mut self, delay: Duration) -> Self {
        self.0.retry_after = Some(delay);
        self
    }

    /// Overrules the kind on whether another try can help.
    #[must_use]
    pub fn with_retryable(mut self, retryable: bool) -> Self {
        self.0.retryable = retryable;
        self
    }

    /// Has the loop send the request again at once, because the model can do something differently,
    /// such as leave out what its server refused. Later attempts at this request get `note` from
    /// [`ModelRequest::resend_note`](crate::ModelRequest::resend_note).
    ///
    /// A resend is an attempt like any other to budgets, limits and metrics, but it does not count
    /// against `max_retries`. A request gets at most 8. After that this is an ordinary error.
    ///
    /// ```
    /// # use invocant_core::{ModelError, ModelRequest, Reply};
    /// # async fn send(_: ModelRequest<'_>, _: bool) -> Result<Reply, ModelError> { Ok(Reply::text("Hi.")) }
    /// struct TokenExpired;
    ///
    /// async fn reply(request: ModelRequest<'_>) -> Result<Reply, ModelError> {
    ///     let renews_token = request.resend_note::<TokenExpired>().is_some();
    ///     send(request, renews_token).await.map_err(|error| match error.status() {
    ///         Some(401) if !renews_token => error.with_resend(TokenExpired),
    ///         _ => error,
    ///     })
    /// }
    /// ```
    #[must_use]
    pub fn with_resend(mut self, note: impl Any + Send + Sync) -> Self {
        self.0.resend_note = Some(Arc::new(note));
        self
    }

    pub(crate) fn take_resend_note(&mut self) -> Option<Arc<dyn Any + Send + Sync>> {
        self.0.resend_note.take()
    }

    /// Keeps a `Fallback` from sending the request elsewhere. A call
    /// that lacks a key of its own fails so, since another model would run it on someone else's.
    #[must_use]
    pub fn without_fallback(mut self) -> Self {
        self.0.allows_fallback = false;
        self
    }

    /// Sets the error underneath.
    #[must_use]
    pub fn with_source(mut self, source: impl Into<BoxError>) -> Self {
        self.0.source = Some(source.into().into());
        self
    }

    /// What went wrong.
    pub fn kind(&self) -> ModelErrorKind {
        self.0.kind
    }

    /// The HTTP status, if there was one.
    pub fn status(&self) -> Option<u16> {
        self.0.status
    }

    /// The provider's id for the request, for its support.
    pub fn request_id(&self) -> Option<&str> {
        self.0.request_id.as_deref()
    }

    /// How long the provider asked to wait.
    pub fn retry_after(&self) -> Option<Duration> {
        self.0.retry_after
    }

    /// Whether another try can help.
    pub fn is_retryable(&self) -> bool {
        self.0.retryable
    }

    pub(crate) fn at_fallback(mut self, limits: ModelLimits) -> Self {
        self.0.fallback_limits = Some(limits);
        self
    }

    /// If this is the error of a [fallback](crate::middleware::NextModel::fall_back_to), that model's
    /// limits. An overflow then says nothing of what the usual model has room for. It is `None` if
    /// the usual model overflowed too.
    pub fn fallback_limits(&self) -> Option<ModelLimits> {
        self.0.fallback_limits
    }

    /// Whether another model may be asked instead: not after a spent budget, a refusal or
    /// [`without_fallback`](Self::without_fallback).
    pub fn allows_fallback(&self) -> bool {
        self.0.allows_fallback
            && !matches!(self.0.kind, ModelErrorKind::Budget | ModelErrorKind::Refused)
    }
}

impl fmt::Display for ModelError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)?;
        match (self.status(), self.request_id()) {
            (Some(status), Some(id)) => write!(f, " (HTTP {status}, request {id})"),
            (Some(status), None) => write!(f, " (HTTP {status})"),
            (None, Some(id)) => write!(f, " (request {id})"),
            (None, None) => Ok(()),
        }
    }
}

impl fmt::Debug for ModelError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ModelError").field(&self.0).finish()
    }
}

impl Error for ModelError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(self.0.source.as_deref()?)
    }
}
