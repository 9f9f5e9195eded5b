//! Where a request's credentials come from.

use std::env::{self, VarError};
use std::error::Error;
use std::sync::Arc;

use bytes::Bytes;
use http::header::AUTHORIZATION;
use http::{HeaderName, HeaderValue, Request};
use invocant_core::{BoxFuture, InvokeContext, ModelError, ModelErrorKind};

use crate::SetupError;
use crate::wire::Result;

type ChooseKey = dyn Fn(&InvokeContext) -> Option<String> + Send + Sync;
type FetchKey = dyn Fn() -> BoxFuture<'static, Result<String>> + Send + Sync;

/// Proves who sends a request by something other than a key.
pub(crate) trait Signer: Send + Sync {
    /// Adds headers to `request`, and gives the values among them that are secret. `region` is the
    /// one that the user named, if any.
    fn sign<'a>(
        &'a self,
        request: &'a mut Request<Bytes>,
        region: Option<&'a str>,
    ) -> BoxFuture<'a, Result<Vec<HeaderValue>>>;
}

#[derive(Clone)]
pub(crate) enum Key {
    None,
    /// The environment was asked for `variable`, and had none. A request for `url` would be refused.
    Unset {
        variable: &'static str,
        url: String,
    },
    Fixed(String),
    PerCall(Arc<ChooseKey>),
    Fetched(Arc<FetchKey>),
    Signed {
        signer: Arc<dyn Signer>,
        /// Whether a user's function gives the credentials for each request.
        is_fetched: bool,
    },
}

impl Key {
    /// Keeps a server's `error` from a fallback if it is a verdict on a key that the call brought.
    /// Otherwise a tenant could run on the operator's key by bringing a bad one.
    pub(super) fn confine(&self, error: ModelError) -> ModelError {
        let is_of_key =
            matches!(error.kind(), ModelErrorKind::Authentication | ModelErrorKind::Quota);
        let is_the_calls_fault = match self {
            Self::None | Self::Unset { .. } | Self::Fixed(_) => false,
            // Some servers report a day's spent quota as a rate limit.
            Self::PerCall(_) => is_of_key || error.kind() == ModelErrorKind::RateLimit,
            // This may be a tenant's token or the operator's, whose rate limit is what fallbacks are for.
            Self::Fetched(_) => is_of_key,
            Self::Signed { is_fetched, .. } => *is_fetched && is_of_key,
        };
        if is_the_calls_fault { error.without_fallback() } else { error }
    }

    /// Adds the credentials to `request`, and gives those that an error must not show.
    pub(super) async fn authorize(
        &self,
        request: &mut Request<Bytes>,
        header: &HeaderName,
        region: Option<&str>,
    ) -> Result<Vec<HeaderValue>> {
        let for_call = |key: Option<String>, function: &str| {
            key.filter(|key| !key.trim().is_empty()).ok_or_else(|| {
                let why = format!("this call has no API key: the function given to {function} found none in its context");
                ModelError::new(ModelErrorKind::Authentication, why).without_fallback()
            })
        };
        let key = match self {
            Self::None | Self::Unset { .. } => return Ok(Vec::new()),
            Self::Signed { signer, .. } => return signer.sign(request, region).await,
            Self::Fixed(key) => key,
            Self::PerCall(choose) => &for_call(
                InvokeContext::try_current().and_then(|context| choose(&context)),
                "api_key_from",
            )?,
            Self::Fetched(fetch) => &for_call(Some(fetch().await?), "fetch_api_key")?,
        };
        let value = match key.trim() {
            "" => return Ok(Vec::new()),
            key if header == AUTHORIZATION => secret(&["Bearer ", key].concat()),
            key => secret(key),
        };
        let why = "the API key has a control character in it";
        let value = value.ok_or_else(|| {
            ModelError::new(ModelErrorKind::Authentication, why).without_fallback()
        })?;
        request.headers_mut().insert(header, value.clone());
        Ok(vec![value])
    }
}

/// The error for a user's function that gave no credentials. Its own `ModelError` stays as it is.
pub(crate) fn credential_error(error: impl Into<Box<dyn Error + Send + Sync>>) -> ModelError {
    match error.into().downcast::<ModelError>() {
        Ok(error) => *error,
        Err(error) => {
            let why = format!("the credentials for this call could not be fetched: {error}");
            ModelError::new(ModelErrorKind::Authentication, why)
                .with_source(error)
                .without_fallback()
        }
    }
}

/// The error for a vendor's own library that found no credentials. `advice` is the way out.
///
/// It has the words of each cause, and none of their `Debug` output, which may hold a response.
#[cfg(any(feature = "aws-credentials", feature = "google-credentials"))]
pub(crate) fn lookup_error(kind: ModelErrorKind, advice: &str, error: &dyn Error) -> ModelError {
    let causes = std::iter::successors(Some(error), |&error| error.source());
    let causes = Vec::from_iter(causes.map(ToString::to_string)).join(": ");
    ModelError::new(kind, format!("{advice}: {}", crate::wire::failure::one_line(&causes)))
}

/// An empty variable counts as not set.
pub(crate) fn variable(name: &str) -> Result<Option<String>, SetupError> {
    match env::var(name) {
        Ok(value) => Ok(Some(value).filter(|value| !value.trim().is_empty())),
        Err(VarError::NotPresent) => Ok(None),
        Err(VarError::NotUnicode(_)) => Err(SetupError::new(format!("{name} is not Unicode"))),
    }
}

pub(super) fn secret(value: &str) -> Option<HeaderValue> {
    let mut value = HeaderValue::from_str(value).ok()?;
    value.set_sensitive(true);
    Some(value)
}
