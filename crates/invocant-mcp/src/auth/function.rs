//! Tokens from the application's own function.

use std::fmt;
use std::sync::Arc;

use invocant_core::BoxFuture;
use reqwest::Url;

use super::bearer::{Credentials, Refusal, Source};
use crate::error::BoxError;
use crate::net::Network;

/// What the function of [`McpServer::fetch_token`](crate::McpServer::fetch_token) is asked for.
#[derive(Clone)]
pub struct TokenRequest {
    tenant: Option<String>,
    refused: Option<String>,
}

impl TokenRequest {
    /// Whose token is wanted, with [`per_tenant`](crate::McpServer::per_tenant). It is `None` for
    /// the connection's own session.
    pub fn tenant(&self) -> Option<&str> {
        self.tenant.as_deref()
    }

    /// The token that the server answered with a 401, which a cache must not give again. It is
    /// `None` for a session's first token.
    pub fn refused(&self) -> Option<&str> {
        self.refused.as_deref()
    }
}

impl fmt::Debug for TokenRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TokenRequest").field("tenant", &self.tenant).finish_non_exhaustive()
    }
}

type Function = dyn Fn(TokenRequest) -> BoxFuture<'static, Result<String, BoxError>> + Send + Sync;

pub(crate) struct TokenFunction(pub(crate) Box<Function>);

impl Credentials for TokenFunction {
    fn source(self: Arc<Self>, _: &Url, _: &Network, tenant: Option<String>) -> Box<dyn Source> {
        Box::new(Tokens { function: self, tenant, last: None })
    }
}

struct Tokens {
    function: Arc<TokenFunction>,
    tenant: Option<String>,
    last: Option<String>,
}

impl Source for Tokens {
    fn next(
        &mut self,
        refusal: Option<Refusal>,
    ) -> BoxFuture<'_, Result<Option<String>, BoxError>> {
        Box::pin(async move {
            // A 403 says that the token is good and its owner lacks the right.
            if refusal.is_some_and(|refusal| refusal.status != 401 || refusal.earlier > 0) {
                return Ok(None);
            }
            let request = TokenRequest { tenant: self.tenant.clone(), refused: self.last.clone() };
            self.last = Some((self.function.0)(request).await?);
            Ok(self.last.clone())
        })
    }
}
