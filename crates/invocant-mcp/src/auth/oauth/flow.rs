//! One session's way from a refusal to a token: a refresh if it can, or else a sign-in.

use std::sync::Arc;
use std::time::Duration;

use invocant_core::BoxFuture;
use reqwest::Url;
use rmcp::transport::auth::{
    AuthError, AuthorizationCallback, AuthorizationManager, AuthorizationRequest,
    AuthorizationSession, ClientCredentialsConfig, CredentialStore, InMemoryCredentialStore,
    OAuthClientConfig, WWWAuthenticateParams,
};
use tokio::time::sleep;

use super::http::{Client, Registration};
use super::saved::{Saved, Shelf};
use super::settings::{Browser, OAuth, SignIn};
use crate::auth::bearer::{Credentials, Refusal, Source};
use crate::error::BoxError;
use crate::net::{self, Network};

/// After a refresh has failed, the pauses in milliseconds before each look for another process's.
const LOOKS_FOR_WINNER: [u64; 5] = [0, 100, 200, 400, 800];

impl Credentials for OAuth {
    fn source(
        self: Arc<Self>,
        server: &Url,
        network: &Network,
        tenant: Option<String>,
    ) -> Box<dyn Source> {
        Box::new(Flow {
            shelf: Shelf::new(self.clone(), tenant.clone()),
            oauth: self,
            server: server.clone(),
            network: network.clone(),
            tenant,
            tokens: InMemoryCredentialStore::new(),
            registration: None,
            manager: None,
            origin: Origin::SignIn,
        })
    }

    fn default_timeout(&self) -> Option<Duration> {
        self.browser.as_ref().map(|_| Duration::from_secs(600))
    }
}

struct Flow {
    oauth: Arc<OAuth>,
    server: Url,
    network: Network,
    tenant: Option<String>,
    shelf: Shelf,
    tokens: InMemoryCredentialStore,
    registration: Option<Registration>,
    /// It knows the authorization server and the client, once there has been a token.
    manager: Option<AuthorizationManager>,
    origin: Origin,
}

/// Where the latest token came from, which says what is left to try if it is refused at once.
#[derive(Clone, Copy, PartialEq)]
enum Origin {
    Store,
    Refresh,
    SignIn,
}

impl Source for Flow {
    fn next(
        &mut self,
        refusal: Option<Refusal>,
    ) -> BoxFuture<'_, Result<Option<String>, BoxError>> {
        Box::pin(async move {
            let Some(refusal) = refusal else {
                let _guard = self.shelf.lock().await?;
                let saved = self.shelf.load().await?;
                return Ok(if self.restore(saved).await? { self.token().await } else { None });
            };
            if refusal.status != 401 {
                return Ok(if self.widen(&refusal).await? { self.token().await } else { None });
            }
            if refusal.earlier > 0 && self.origin == Origin::SignIn {
                return Ok(None);
            }
            if let Some(token) = self.renew(&refusal).await? {
                return Ok(Some(token));
            }
            if self.oauth.browser.is_some() && !refusal.is_awaited {
                return Ok(None);
            }
            self.authorize(&refusal).await?;
            Ok(self.token().await)
        })
    }
}

impl Flow {
    /// Getting the token refreshes it if it has expired, so the save comes afterwards.
    async fn token(&mut self) -> Option<String> {
        let token = self.manager.as_ref()?.get_access_token().await.ok();
        let tokens = self.tokens.load().await.ok()??;
        // A failure is only logged, since the token is good and the old one is spent.
        if self.shelf.save(Saved { tokens, registration: self.registration.clone() }).await.is_err()
        {
            let server = self.server.origin().ascii_serialization();
            tracing::warn!(server, "cannot save an MCP sign-in: it lasts until its session ends");
        }
        token
    }

    /// Takes up a saved sign-in. One that cannot be used costs the user another, and no more.
    async fn restore(&mut self, saved: Option<Saved>) -> Result<bool, BoxError> {
        let (Some(saved), Some(browser)) = (saved, &self.oauth.browser) else { return Ok(false) };
        let (id, tokens) = (saved.tokens.client_id.clone(), InMemoryCredentialStore::new());
        tokens.save(saved.tokens).await?;
        let (mut manager, _) = self.new_manager(&tokens).await?;
        if !manager.initialize_from_store().await.unwrap_or(false) {
            // The authorization server may only be down, so the next refusal tries it again.
            self.shelf.forget();
            return Ok(false);
        }
        let mut client = OAuthClientConfig::new(&id, &browser.redirect_uri);
        client.client_secret = match &saved.registration {
            Some(registration) => Some(registration.client_secret.clone()),
            None => self.oauth.client_secret.clone(),
        };
        manager.configure_client(client)?;
        (self.tokens, self.registration) = (tokens, saved.registration);
        (self.manager, self.origin) = (Some(manager), Origin::Store);
        Ok(true)
    }

    /// The token that another process has saved since this one last looked, if any.
    async fn token_of_another(&mut self) -> Result<Option<String>, BoxError> {
        // While the store is down, this session's own tokens are the best that there are.
        let saved = self.shelf.load().await.unwrap_or_default();
        Ok(if self.restore(saved).await? { self.token().await } else { None })
    }

    /// Answers a 401 without the user. A refresh token is often good only once, so what another
    /// process has saved comes first.
    async fn renew(&mut self, refusal: &Refusal) -> Result<Option<String>, BoxError> {
        let guard = self.shelf.lock().await?;
        if let Some(token) = self.token_of_another().await? {
            return Ok(Some(token));
        }
        let may_refresh = refusal.earlier == 0 || self.origin == Origin::Store;
        let Some(manager) = self.manager.as_ref().filter(|_| may_refresh) else { return Ok(None) };
        match manager.refresh_token().await {
            Ok(_) => {
                self.origin = Origin::Refresh;
                return Ok(self.token().await);
            }
            // There is no refresh token.
            Err(AuthError::AuthorizationRequired) => return Ok(None),
            Err(_) if guard.is_some() || self.oauth.store.is_none() => return Ok(None),
            Err(_) => {}
        }
        for pause in LOOKS_FOR_WINNER {
            sleep(Duration::from_millis(pause)).await;
            if let Some(token) = self.token_of_another().await? {
                return Ok(Some(token));
            }
        }
        Ok(None)
    }

    /// Answers a 401 by starting afresh.
    async fn authorize(&mut self, refusal: &Refusal) -> Result<(), BoxError> {
        let (mut manager, http) = self.new_manager(&self.tokens).await?;
        let found = manager.resolve_metadata_from_challenge(refusal.challenge.as_deref()).await?;
        manager.set_metadata(found.metadata);
        let manager = match &self.oauth.browser {
            Some(browser) => self.sign_in(manager, browser).await?,
            None => self.authenticate_client(manager).await?,
        };
        let (id, _) = manager.get_credentials().await?;
        self.registration = http.registration().filter(|it| it.client_id == id);
        (self.manager, self.origin) = (Some(manager), Origin::SignIn);
        Ok(())
    }

    /// Answers a 403 that names a scope which the user has not granted yet.
    async fn widen(&mut self, refusal: &Refusal) -> Result<bool, BoxError> {
        let (Some(manager), Some(browser), Some(challenge), true) =
            (&self.manager, &self.oauth.browser, &refusal.challenge, refusal.is_awaited)
        else {
            return Ok(false);
        };
        let challenge = WWWAuthenticateParams::parse(challenge, &self.server);
        let needed = challenge.scope.as_deref().filter(|_| challenge.is_insufficient_scope());
        let granted = manager.get_current_scopes().await;
        let is_new = |scope: &str| !granted.iter().any(|granted| granted == scope);
        let Some(needed) = needed.filter(|needed| needed.split_whitespace().any(is_new)) else {
            return Ok(false);
        };
        // rmcp counts attempts over the manager's whole life. They are limited for each request.
        manager.reset_scope_upgrade_attempts().await;
        self.ask_user(manager, browser, manager.request_scope_upgrade(needed).await?).await?;
        self.origin = Origin::SignIn;
        Ok(true)
    }

    async fn sign_in(
        &self,
        manager: AuthorizationManager,
        browser: &Browser,
    ) -> Result<AuthorizationManager, BoxError> {
        let mut request = AuthorizationRequest::new(&browser.redirect_uri)
            .with_initial_scope_selection()
            .with_application_type(application_type(&browser.redirect_uri))
            .with_scopes(&self.oauth.scopes)
            .with_client_name(&self.oauth.client_name);
        request.client_id = self.oauth.client_id.clone();
        request.client_secret = self.oauth.client_secret.clone();
        request.client_metadata_url = self.oauth.client_metadata_url.clone();
        let session = AuthorizationSession::new(manager, request).await.map_err(|(_, why)| why)?;
        self.ask_user(&session.auth_manager, browser, session.auth_url).await?;
        Ok(session.auth_manager)
    }

    async fn ask_user(
        &self,
        manager: &AuthorizationManager,
        browser: &Browser,
        url: String,
    ) -> Result<(), BoxError> {
        // The application may hand this to the system, which opens more than web pages.
        Client::new(&self.server, self.network.clone()).await.check(&url.parse()?).await?;
        let redirect = (browser.open)(SignIn { url, tenant: self.tenant.clone() }).await?;
        let parameters = Url::parse(&redirect).map_err(|_| "the redirect is not a whole URL")?;
        if let Some((_, why)) = parameters.query_pairs().find(|(name, _)| name == "error") {
            return Err(format!("the sign-in ended with {why:?}").into());
        }
        let AuthorizationCallback { code, csrf_token, issuer, .. } =
            AuthorizationCallback::from_redirect_url(&redirect)?;
        manager.exchange_code_for_token_with_issuer(&code, &csrf_token, issuer.as_deref()).await?;
        Ok(())
    }

    async fn authenticate_client(
        &self,
        mut manager: AuthorizationManager,
    ) -> Result<AuthorizationManager, BoxError> {
        let client = ClientCredentialsConfig::ClientSecret {
            client_id: self.oauth.client_id.clone().unwrap_or_default(),
            client_secret: self.oauth.client_secret.clone().unwrap_or_default(),
            scopes: self.oauth.scopes.clone(),
            resource: Some(self.server.to_string()),
        };
        manager.validate_client_credentials_metadata(&client)?;
        manager.configure_client_credentials(&client)?;
        manager.exchange_client_credentials(&client).await?;
        Ok(manager)
    }

    async fn new_manager(
        &self,
        tokens: &InMemoryCredentialStore,
    ) -> Result<(AuthorizationManager, Arc<Client>), BoxError> {
        let http = Arc::new(Client::new(&self.server, self.network.clone()).await);
        let manager =
            AuthorizationManager::new_with_oauth_http_client(self.server.clone(), http.clone());
        let mut manager = manager.await?;
        manager.set_credential_store(tokens.clone());
        Ok((manager, http))
    }
}

/// An OpenID provider refuses to register a redirect that does not fit the type.
fn application_type(redirect_uri: &str) -> &'static str {
    let is_web = |url: Url| matches!(url.scheme(), "http" | "https") && !net::is_loopback(&url);
    if Url::parse(redirect_uri).is_ok_and(is_web) { "web" } else { "native" }
}
