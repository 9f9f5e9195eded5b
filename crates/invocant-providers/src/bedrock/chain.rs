//! AWS's default credential chain, through AWS's own library.

use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, SystemTime};

use async_compat::Compat;
use aws_config::meta::region::ProvideRegion;
use aws_config::profile::ProfileFileRegionProvider;
use aws_config::{BehaviorVersion, Region};
use aws_credential_types::provider::ProvideCredentials;
use aws_credential_types::provider::error::CredentialsError;
use aws_smithy_runtime_api::client::http::{
    HttpConnector, HttpConnectorFuture, HttpConnectorSettings, SharedHttpConnector, http_client_fn,
};
use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};
use aws_smithy_runtime_api::client::result::ConnectorError;
use aws_smithy_types::body::SdkBody;
use bytes::Bytes;
use futures_core::Stream;
use http::header::AUTHORIZATION;
use http::{HeaderValue, Request, Response};
use invocant_core::{BoxFuture, ModelErrorKind};
use tokio::sync::Mutex;

use super::sign::AwsCredentials;
use crate::endpoint::{Signer, lookup_error};
use crate::wire::Result;
use crate::{TokioTransport, Transport};

/// Credentials are renewed so long before they expire.
const MARGIN: Duration = Duration::from_secs(5 * 60);
/// How often those that never expire are read again, since their file may change.
const REREAD_AFTER: Duration = Duration::from_secs(15 * 60);
/// While the old ones still hold, a source that had no better ones is left alone for so long.
const PAUSE: Duration = Duration::from_secs(10);
/// The library names shorter times for the sources that may not be there at all.
const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_RESPONSE_BYTES: usize = 1 << 20;

const ADVICE: &str = "AWS's credential chain gave nothing, so set AWS_PROFILE, run `aws sso login` \
                      or give this process a role";

/// The region of the profile in use, if it has one.
pub(super) fn profiles_region() -> Option<String> {
    let provider = ProfileFileRegionProvider::new();
    // It only reads files, and blocks to do so. So it is done at once, unless tokio makes it yield.
    let region = pin!(tokio::task::coop::unconstrained(ProvideRegion::region(&provider)));
    match region.poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(region) => region.map(|region| region.to_string()),
        Poll::Pending => None,
    }
}

/// It is asked at the first request. Requests that come meanwhile wait for that one's answer.
#[derive(Default)]
pub(super) struct Chain(Mutex<Option<Kept>>);

struct Kept {
    credentials: AwsCredentials,
    renew_at: SystemTime,
    expires_at: Option<SystemTime>,
}

impl Signer for Chain {
    fn sign<'a>(
        &'a self,
        request: &'a mut Request<Bytes>,
        region: Option<&'a str>,
    ) -> BoxFuture<'a, Result<Vec<HeaderValue>>> {
        Box::pin(async move {
            // A header that the user has set for a gateway stays.
            if request.headers().contains_key(AUTHORIZATION) {
                return Ok(Vec::new());
            }
            self.credentials(region.unwrap_or("us-east-1")).await?.sign(request, region)
        })
    }
}

impl Chain {
    async fn credentials(&self, region: &str) -> Result<AwsCredentials> {
        let mut kept = self.0.lock().await;
        if let Some(kept) = kept.as_ref().filter(|kept| SystemTime::now() < kept.renew_at) {
            return Ok(kept.credentials.clone());
        }
        // The library needs tokio, and gets a thread for that under another executor.
        match Box::pin(Compat::new(fetch(region))).await {
            Ok(new) => Ok(kept.insert(new).credentials.clone()),
            Err(error) => {
                let now = SystemTime::now();
                let Some(old) =
                    kept.as_mut().filter(|old| old.expires_at.is_some_and(|end| now + PAUSE < end))
                else {
                    let is_slow = matches!(error, CredentialsError::ProviderTimedOut(_));
                    let kind = if is_slow {
                        ModelErrorKind::Timeout
                    } else {
                        ModelErrorKind::Authentication
                    };
                    return Err(lookup_error(kind, ADVICE, &error));
                };
                old.renew_at = now + PAUSE;
                Ok(old.credentials.clone())
            }
        }
    }
}

async fn fetch(region: &str) -> Result<Kept, CredentialsError> {
    // The model's own transport may record or redirect its requests, and must not see these.
    let transport = TokioTransport::new().map_err(CredentialsError::unhandled)?;
    let client = http_client_fn(move |settings: &HttpConnectorSettings, _| {
        let timeout = settings.connect_timeout().zip(settings.read_timeout());
        let timeout = timeout.map_or(TIMEOUT, |(connect, read)| connect + read);
        SharedHttpConnector::new(Connector { transport: transport.clone(), timeout })
    });
    let loader =
        aws_config::defaults(BehaviorVersion::latest()).region(Region::new(region.to_owned()));
    let chain = loader.http_client(client).load().await.credentials_provider();
    let found =
        chain.ok_or_else(CredentialsError::not_loaded_no_source)?.provide_credentials().await?;

    let credentials = AwsCredentials::new(found.access_key_id(), found.secret_access_key());
    let credentials =
        found.session_token().into_iter().fold(credentials, AwsCredentials::with_session_token);
    let (now, expires_at) = (SystemTime::now(), found.expiry());
    let left = expires_at.map(|end| end.duration_since(now).unwrap_or_default());
    let renew_after =
        left.map_or(REREAD_AFTER, |left| left.saturating_sub(MARGIN).max(PAUSE.min(left / 2)));
    Ok(Kept { credentials, renew_at: now + renew_after, expires_at })
}

/// The library's own HTTP client would bring a second library for TLS.
#[derive(Clone, Debug)]
struct Connector {
    transport: TokioTransport,
    timeout: Duration,
}

impl HttpConnector for Connector {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let Self { transport, timeout } = self.clone();
        HttpConnectorFuture::new(async move {
            let answer = tokio::time::timeout(timeout, exchange(transport, request)).await;
            answer.map_err(|late| ConnectorError::timeout(late.into()))?
        })
    }
}

async fn exchange(
    transport: TokioTransport,
    request: HttpRequest,
) -> Result<HttpResponse, ConnectorError> {
    let request = request.try_into_http1x().map_err(|why| ConnectorError::user(why.into()))?;
    let request = request.map(|body| Bytes::copy_from_slice(body.bytes().unwrap_or_default()));
    let response = transport.send(request).await.map_err(|why| ConnectorError::io(why.into()))?;
    let (head, body) = response.into_parts();
    let (mut body, mut bytes) = (pin!(body), Vec::new());
    while let Some(piece) = std::future::poll_fn(|cx| body.as_mut().poll_next(cx)).await {
        bytes.extend(piece.map_err(|why| ConnectorError::io(why.into()))?);
        if bytes.len() > MAX_RESPONSE_BYTES {
            let why = format!("the response is over the limit of {MAX_RESPONSE_BYTES} bytes");
            return Err(ConnectorError::other(why.into(), None));
        }
    }
    let response = HttpResponse::try_from(Response::from_parts(head, SdkBody::from(bytes)));
    response.map_err(|why| ConnectorError::other(why.into(), None))
}
