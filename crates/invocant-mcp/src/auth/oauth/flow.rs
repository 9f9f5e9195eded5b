//! One session's way from a refusal to a token: a refresh if it can, or else a sign-in.

use std::sync::Arc;
use std::time::Duration;

use invocant_core::BoxFuture;
use reqwest::Url;
use rmcp::transport::auth::{
    AuthorizationCallback, AuthorizationManager, AuthorizationRequest, AuthorizationSession,
    ClientCredentialsConfig, CredentialStore, InMemoryCredentialStore, OAuthClientConfig,
    WWWAuthenticateParams,
};

use super::http::Client;
use super::settings::{Browser, OAuth, SignIn};
use crate::auth::bearer::{Credentials, Refusal, Source};
use crate::error::BoxError;

impl Credentials for OAuth {
    fn source(self: Arc<Self>, server: &Url, tenant: Option<String>) -> Box<dyn Source> {
        let (server, tokens) = (server.clone(), InMemoryCredentialStore::new());
        Box::new(Flow { oauth: self, server, tenant, tokens, manager: None, refreshed: false })
    }

    fn default_timeout(&self) -> Option<Duration> {
        self.browser.as_ref().map(|_| Duration::from_secs(600))
    }
}

struct Flow {
    oauth: Arc<OAuth>,
    server: Url,
    tenant: Option<String>,
    tokens: InMemoryCredentialStore,
    /// It knows the authorization server and the client, once there has been a token.
    manager: Option<AuthorizationManager>,
    /// Whether the latest token came from a refresh, so that a sign-in is still worth trying.
    refreshed: bool,
}

impl Source for Flow {
    fn next(
        &mut self,
        refusal: Option<Refusal>,
    ) -> BoxFuture<'_, Result<Option<String>, BoxError>> {
        Box::pin(async move {
            let renewed = match refusal {
                None => self.restore().await?,
                Some(refusal) if refusal.status == 401 => self.replace(&refusal).await?,
                Some(refusal) => self.widen(&refusal).await?,
            };
            let Some(manager) = self.manager.as_ref().filter(|_| renewed) else { return Ok(None) };
            // Getting the token refreshes it if it has expired. Save afterwards, so that the
            // refreshed token is the one that is stored.
            let token = manager.get_access_token().await.ok();
            self.save().await;
            Ok(token)
        })
    }
}

impl Flow {
    /// Takes up a saved sign-in. One that cannot be used costs the user another, and no more.
    async fn restore(&mut self) -> Result<bool, BoxError> {
        let (Some(store), Some(browser)) = (&self.oauth.store, &self.oauth.browser) else {
            return Ok(false);
        };
        let saved = (store.load)(self.tenant.clone()).await?;
        let Some(saved) = saved.and_then(|text| serde_json::from_str(&text).ok()) else {
            return Ok(false);
        };
        self.tokens.save(saved).await?;
        let mut manager = self.new_manager().await?;
        if !manager.initialize_from_store().await.unwrap_or(false) {
            return Ok(false);
        }
        let (saved_id, _) = manager.get_credentials().await?;
        let mut client = OAuthClientConfig::new(saved_id, &browser.redirect_uri);
        client.client_secret = self.oauth.client_secret.clone();
        manager.configure_client(client)?;
        self.manager = Some(manager);
        Ok(true)
    }

    /// Answers a 401.
    async fn replace(&mut self, refusal: &Refusal) -> Result<bool, BoxError> {
        if refusal.earlier > 0 && !self.refreshed {
            return Ok(false);
        }
        self.refreshed = match &self.manager {
            Some(manager) if refusal.earlier == 0 => manager.refresh_token().await.is_ok(),
            _ => false,
        };
        if self.refreshed || (self.oauth.browser.is_some() && !refusal.is_awaited) {
            return Ok(self.refreshed);
        }
        let mut manager = self.new_manager().await?;
        let found = manager.resolve_metadata_from_challenge(refusal.challenge.as_deref()).await?;
        manager.set_metadata(found.metadata);
        self.manager = Some(match &self.oauth.browser {
            Some(browser) => self.sign_in(manager, browser).await?,
            None => self.authenticate_client(manager).await?,
        });
        Ok(true)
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
        self.refreshed = false;
        Ok(true)
    }

    async fn sign_in(
        &self,
        manager: AuthorizationManager,
        browser: &Browser,
    ) -> Result<AuthorizationManager, BoxError> {
        let mut request = AuthorizationRequest::new(&browser.redirect_uri)
            .with_initial_scope_selection()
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
        Client::new(&self.server).await.check(&url.parse()?).await?;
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

    async fn new_manager(&self) -> Result<AuthorizationManager, BoxError> {
        let client = Arc::new(Client::new(&self.server).await);
        let mut manager =
            AuthorizationManager::new_with_oauth_http_client(self.server.clone(), client).await?;
        manager.set_credential_store(self.tokens.clone());
        Ok(manager)
    }

    /// A failure is only logged, since the token is good and the old one is spent.
    async fn save(&self) {
        let (Some(store), Ok(Some(tokens))) = (&self.oauth.store, self.tokens.load().await) else {
            return;
        };
        let Ok(text) = serde_json::to_string(&tokens) else { return };
        if (store.save)((self.tenant.clone(), text)).await.is_err() {
            let server = self.server.origin().ascii_serialization();
            tracing::warn!(server, "cannot save an MCP sign-in: it lasts until its session ends");
        }
    }
}
