//! Adds to an error what the response's head says, and takes the keys out of it.

use std::time::{Duration, SystemTime};

use http::{HeaderMap, HeaderValue, Response, StatusCode, Uri};
use invocant_core::{ModelError, ModelErrorKind};

use super::Endpoint;
use crate::ResponseBody;
use crate::transport::ViaProxy;
use crate::wire::failure::{self, one_line};

/// In a browser or a worker `SystemTime::now` panics.
const HAS_CLOCK: bool = !cfg!(all(target_family = "wasm", target_os = "unknown"));
const REQUEST_ID_HEADERS: [&str; 5] =
    ["x-request-id", "request-id", "apim-request-id", "x-amzn-requestid", "mistral-correlation-id"];
/// A header or a query parameter with one of these in its name is taken to be a secret.
const SECRET_NAMES: [&str; 7] = ["key", "auth", "token", "secret", "password", "cookie", "sig"];
/// Anything shorter is a placeholder, and hiding it would garble ordinary words.
const SHORTEST_SECRET: usize = 6;

/// What an error needs of a response. Its headers are not kept: they share the read buffer.
pub(super) struct Head {
    pub(super) status: StatusCode,
    request_id: Option<String>,
    retry_after: Option<Duration>,
    should_retry: Option<bool>,
    proxy: Option<ViaProxy>,
}

impl Head {
    pub(super) fn split(response: Response<ResponseBody>) -> (Self, ResponseBody) {
        let (status, headers) = (response.status(), response.headers());
        let request_id = REQUEST_ID_HEADERS.iter().find_map(|name| text(headers, name));
        let mut head = Self {
            status,
            request_id: request_id.map(str::to_owned),
            retry_after: None,
            should_retry: None,
            proxy: None,
        };
        if !status.is_success() {
            head.retry_after = retry_after(headers);
            head.proxy = response.extensions().get().cloned();
            head.should_retry = text(headers, "x-should-retry").and_then(|word| word.parse().ok());
        }
        (head, response.into_body())
    }

    /// The error for a status that is not a success.
    pub(super) fn refusal(&self, body: &str) -> ModelError {
        if self.status.is_redirection() {
            return ModelError::new(
                ModelErrorKind::InvalidRequest,
                "the server answered with a redirect, which is not followed since that could pass \
                 the key on: set the base URL to where the API is",
            );
        }
        failure::from_status(self.status.as_u16(), body)
    }

    pub(super) fn complete(
        &self,
        error: ModelError,
        endpoint: &Endpoint,
        secrets: &[HeaderValue],
    ) -> ModelError {
        // An error with a source is the transport's, and quotes nothing that the server said.
        let mut error = match std::error::Error::source(&error) {
            Some(_) => error,
            None => cleaned(&error, &self.hint(endpoint), endpoint, secrets),
        };
        if let Some(id) = &self.request_id {
            error = error.with_request_id(id);
        }
        if let Some(delay) = self.retry_after {
            error = error.with_retry_after(delay);
        }
        // A server that threw the model's output away calls that a bad request, but it is not one.
        if let Some(should_retry) =
            self.should_retry.filter(|_| error.kind() != ModelErrorKind::InvalidReply)
        {
            error = error.with_retryable(should_retry);
        }
        error.with_status(self.status.as_u16())
    }

    /// Where to look, for the statuses that often come from something other than the model's server.
    fn hint(&self, endpoint: &Endpoint) -> String {
        match (self.status.as_u16(), &self.proxy) {
            (403 | 407 | 500..=504, Some(ViaProxy(proxy))) => format!(
                "; this may be the answer of the proxy {proxy}: to reach {} directly, add it to NO_PROXY",
                endpoint.address.host()
            ),
            (404 | 405, _) => format!(
                "; the request went to {}: check the base URL and the model's name",
                endpoint
                    .address
                    .shown(&(endpoint.protocol.path)(&endpoint.target, endpoint.target.streams))
            ),
            _ => String::new(),
        }
    }
}

/// `error` as one short line, without the secrets that a server may have quoted back.
fn cleaned(
    error: &ModelError,
    hint: &str,
    endpoint: &Endpoint,
    secrets: &[HeaderValue],
) -> ModelError {
    let is_secret = |name: &str| SECRET_NAMES.iter().any(|word| name.to_lowercase().contains(word));
    let headers = endpoint.headers.iter().filter(|(name, _)| is_secret(name.as_str()));
    let headers = headers.map(|(_, value)| value).chain(secrets);
    // A scheme such as `Bearer` comes first.
    let headers =
        headers.filter_map(|value| str::from_utf8(value.as_bytes()).ok()?.rsplit(' ').next());
    let sent = endpoint.uri.as_ref().ok().and_then(Uri::query).unwrap_or_default().split('&');
    let given = endpoint.address.query.iter().map(|(name, value)| (&**name, &**value));
    let query = sent.filter_map(|pair| pair.split_once('=')).chain(given);
    let query = query.filter(|(name, _)| is_secret(name)).map(|(_, value)| value);

    let shown = error.to_string();
    let suffix = error.request_id().map(|id| format!(" (request {id})")).unwrap_or_default();
    let mut message = shown.strip_suffix(&suffix).unwrap_or(&shown).to_owned();
    for secret in headers.chain(query).filter(|secret| secret.len() >= SHORTEST_SECRET) {
        message = message.replace(secret, "[hidden]");
    }
    let cleaned = ModelError::new(error.kind(), one_line(&message) + hint)
        .with_retryable(error.is_retryable());
    let cleaned = error.retry_after().into_iter().fold(cleaned, ModelError::with_retry_after);
    error.request_id().map(one_line).into_iter().fold(cleaned, ModelError::with_request_id)
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok().map(str::trim).filter(|value| !value.is_empty())
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let number = |name, per_second: f64| {
        Duration::try_from_secs_f64(text(headers, name)?.parse::<f64>().ok()? / per_second).ok()
    };
    let date = |name| httpdate::parse_http_date(text(headers, name)?).ok();
    number("retry-after-ms", 1000.0).or_else(|| number("retry-after", 1.0)).or_else(|| {
        // The server's own clock is the one that its date is on.
        let now = date("date").or_else(|| HAS_CLOCK.then(SystemTime::now))?;
        date("retry-after")?.duration_since(now).ok()
    })
}
