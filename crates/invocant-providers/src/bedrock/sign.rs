//! AWS Signature Version 4.

use std::fmt;
use std::time::SystemTime;

use aws_credential_types::Credentials;
use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings, sign};
use aws_sigv4::sign::v4::SigningParams;
use bytes::Bytes;
use http::{HeaderValue, Request};
use invocant_core::{BoxFuture, ModelError, ModelErrorKind};

use crate::SetupError;
use crate::endpoint::{Signer, variable};
use crate::wire::Result;

/// An AWS access key, with the session token that a role's temporary one has. `Debug` shows none of it.
#[derive(Clone)]
pub struct AwsCredentials {
    access_key_id: String,
    secret_access_key: String,
    session_token: Option<String>,
}

impl AwsCredentials {
    /// The credentials of an access key.
    pub fn new(access_key_id: impl Into<String>, secret_access_key: impl Into<String>) -> Self {
        Self {
            access_key_id: access_key_id.into(),
            secret_access_key: secret_access_key.into(),
            session_token: None,
        }
    }

    /// Adds the token of temporary credentials.
    #[must_use]
    pub fn with_session_token(self, token: impl Into<String>) -> Self {
        Self { session_token: Some(token.into()), ..self }
    }

    /// Signs `request`, and gives the headers' values that are secret.
    pub(super) fn sign(
        &self,
        request: &mut Request<Bytes>,
        region: Option<&str>,
    ) -> Result<Vec<HeaderValue>> {
        add_signature(request, self, region).ok_or_else(|| {
            let why = "the request cannot be signed: the AWS credentials are empty, or they or a header are not printable ASCII";
            ModelError::new(ModelErrorKind::Authentication, why).without_fallback()
        })
    }

    pub(super) fn from_env() -> Result<Option<Self>, SetupError> {
        let (key, session_token) = (
            variable("AWS_ACCESS_KEY_ID")?.zip(variable("AWS_SECRET_ACCESS_KEY")?),
            variable("AWS_SESSION_TOKEN")?,
        );
        Ok(key.map(|(id, secret)| Self { session_token, ..Self::new(id, secret) }))
    }
}

impl fmt::Debug for AwsCredentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AwsCredentials").finish_non_exhaustive()
    }
}

type Fetch = dyn Fn() -> BoxFuture<'static, Result<AwsCredentials>> + Send + Sync;

pub(super) struct SigV4(pub(super) Box<Fetch>);

impl Signer for SigV4 {
    fn sign<'a>(
        &'a self,
        request: &'a mut Request<Bytes>,
        region: Option<&'a str>,
    ) -> BoxFuture<'a, Result<Vec<HeaderValue>>> {
        Box::pin(async move { (self.0)().await?.sign(request, region) })
    }
}

/// The signer's own errors may quote those, and are dropped.
fn add_signature(
    request: &mut Request<Bytes>,
    credentials: &AwsCredentials,
    region: Option<&str>,
) -> Option<Vec<HeaderValue>> {
    let (id, secret) = (credentials.access_key_id.trim(), credentials.secret_access_key.trim());
    let token =
        credentials.session_token.as_deref().map(str::trim).filter(|token| !token.is_empty());
    let is_printable =
        |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic());
    [id, secret].into_iter().chain(token).all(is_printable).then_some(())?;
    let identity = Credentials::new(id, secret, token.map(str::to_owned), None, "invocant").into();

    // AWS's own hosts name their region, also those of FIPS and of private endpoints.
    let mut labels =
        request.uri().host()?.split('.').skip_while(|label| !label.starts_with("bedrock-runtime"));
    let is_aws = request.uri().host()?.contains(".amazonaws.com");
    let region = labels.nth(1).filter(|_| is_aws).or(region).unwrap_or("us-east-1");
    let parameters =
        SigningParams::builder().identity(&identity).region(region).name("bedrock").time(now());
    let parameters = parameters.settings(SigningSettings::default()).build().ok()?.into();

    let headers =
        request.headers().iter().map(|(name, value)| Some((name.as_str(), value.to_str().ok()?)));
    let headers: Vec<_> = headers.collect::<Option<_>>()?;
    let body = SignableBody::Bytes(request.body());
    let signable = SignableRequest::new(
        request.method().as_str(),
        request.uri().to_string(),
        headers.into_iter(),
        body,
    )
    .ok()?;
    let (added, _) = sign(signable, &parameters).ok()?.into_parts().0.into_parts();

    let mut secrets = Vec::new();
    for header in added {
        let mut value = HeaderValue::from_str(header.value()).ok()?;
        if header.name() != "x-amz-date" {
            value.set_sensitive(true);
            secrets.push(value.clone());
        }
        request.headers_mut().insert(header.name(), value);
    }
    Some(secrets)
}

/// The server checks a signature against its own clock, so this cannot be the executor's time.
fn now() -> SystemTime {
    #[cfg(all(target_family = "wasm", target_os = "unknown"))]
    return SystemTime::UNIX_EPOCH + std::time::Duration::from_millis(js_sys::Date::now() as u64);
    #[cfg(not(all(target_family = "wasm", target_os = "unknown")))]
    SystemTime::now()
}
