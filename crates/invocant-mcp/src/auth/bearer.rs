//! One session's token, and its renewal.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use invocant_core::BoxFuture;
use reqwest::Url;
use reqwest::header::HeaderValue;
use tokio::time::timeout;

use crate::error::{BoxError, McpError, McpErrorKind};
use crate::link::{Link, lock};
use crate::net::Network;

/// The application's setting, from which each session gets a source of its own.
pub(crate) trait Credentials: Send + Sync {
    fn source(
        self: Arc<Self>,
        server: &Url,
        network: &Network,
        tenant: Option<String>,
    ) -> Box<dyn Source>;

    /// The limit on connecting and on each renewal, unless the application sets one.
    fn default_timeout(&self) -> Option<Duration> {
        None
    }
}

pub(crate) trait Source: Send {
    /// The first token, or after a refusal the next. `None` if there is no other to try.
    fn next(&mut self, refusal: Option<Refusal>)
    -> BoxFuture<'_, Result<Option<String>, BoxError>>;
}

/// A 401 or a 403.
#[cfg_attr(not(feature = "oauth"), expect(dead_code))]
pub(crate) struct Refusal {
    pub(crate) status: u16,
    /// The `WWW-Authenticate` header.
    pub(crate) challenge: Option<String>,
    /// How often the same request was refused before.
    pub(crate) earlier: u32,
    /// Whether a caller waits for the request. A person is never asked to sign in for a request
    /// that runs in the background.
    pub(crate) is_awaited: bool,
}

#[derive(Clone, Default)]
pub(crate) struct Token {
    pub(crate) value: Option<String>,
    /// How often the token has been renewed. Requests that were refused with the same token compare
    /// this, so that only one of them renews it.
    renewals: u64,
    failure: Option<McpError>,
}

pub(crate) struct Bearer {
    /// Apart from the source, so that requests go on while a renewal waits for a person.
    token: Mutex<Token>,
    source: tokio::sync::Mutex<Box<dyn Source>>,
    link: Arc<Link>,
    limit: Duration,
}

/// However its source behaves, a request is not sent more often than this after a refusal.
const MAX_RESENDS: u32 = 3;

impl Bearer {
    /// Gets the first token.
    pub(crate) async fn start(
        source: Box<dyn Source>,
        link: Arc<Link>,
        limit: Duration,
    ) -> Result<Arc<Self>, McpError> {
        let bearer = Arc::new(Self { token: Mutex::default(), source: source.into(), link, limit });
        bearer.renew(&Token::default(), None).await?;
        Ok(bearer)
    }

    pub(crate) fn token(&self) -> Token {
        lock(&self.token).clone()
    }

    /// Says whether there now is a newer token than `used`.
    ///
    /// The renewal goes on if this future is dropped, since other requests may wait for it and a
    /// refresh token is often good only once.
    pub(crate) async fn renew(
        self: &Arc<Self>,
        used: &Token,
        refusal: Option<Refusal>,
    ) -> Result<bool, McpError> {
        if refusal.as_ref().is_some_and(|refusal| refusal.earlier >= MAX_RESENDS) {
            return Ok(false);
        }
        let (bearer, seen) = (self.clone(), used.renewals);
        let renewal = tokio::spawn(async move {
            tokio::select! {
                renewed = bearer.renew_once(seen, refusal) => renewed,
                () = bearer.link.stopped.cancelled() => Err(McpError::stopped()),
            }
        });
        renewal.await.unwrap_or_else(|_| Err(no_token("the function that gives it panicked")))
    }

    async fn renew_once(&self, seen: u64, refusal: Option<Refusal>) -> Result<bool, McpError> {
        let mut source = self.source.lock().await;
        if self.token().renewals == seen {
            let next = match timeout(self.limit, source.next(refusal)).await {
                Ok(Ok(None)) => return Ok(false),
                Ok(Ok(Some(token))) => self.accept(token.trim()),
                Ok(Err(error)) => Err(no_token(&error.to_string())),
                Err(_) => Err(no_token(&format!("none came in {:?}", self.limit))),
            };
            let mut token = lock(&self.token);
            token.renewals += 1;
            token.failure = next.map(|next| token.value = Some(next)).err();
        }
        self.token().failure.map_or(Ok(true), Err)
    }

    fn accept(&self, token: &str) -> Result<String, McpError> {
        self.link.hide_token(token);
        match HeaderValue::from_str(token) {
            Ok(_) if !token.is_empty() => Ok(token.to_owned()),
            _ => Err(no_token("it is empty or has a control character")),
        }
    }
}

fn no_token(why: &str) -> McpError {
    McpError::new(McpErrorKind::Unauthorized, format!("cannot get a token: {why}"))
}
