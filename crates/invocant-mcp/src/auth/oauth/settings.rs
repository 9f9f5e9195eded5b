//! What the application says about its OAuth client.

use std::fmt;

use invocant_core::BoxFuture;

use crate::error::BoxError;

type Callback<A, T> = Box<dyn Fn(A) -> BoxFuture<'static, Result<T, BoxError>> + Send + Sync>;

/// How to get tokens for a server by OAuth. Give it to [`McpServer::oauth`](crate::McpServer::oauth).
///
/// The authorization server is found from the MCP server's first refusal. Tokens are refreshed when
/// they are refused, and the user is asked again only if that fails or a request needs a wider scope.
///
/// ```no_run
/// # use invocant_mcp::{McpServer, OAuth};
/// # async fn wait_for_redirect() -> std::io::Result<String> { Ok(String::new()) }
/// # async fn example() -> Result<(), invocant_mcp::McpError> {
/// let oauth = OAuth::sign_in("http://127.0.0.1:8976/callback", |sign_in| async move {
///     println!("Open {}", sign_in.url());
///     Ok(wait_for_redirect().await?)
/// });
/// let tickets = McpServer::http("https://example.com/mcp").oauth(oauth).connect().await?;
/// # Ok(()) }
/// ```
#[must_use]
pub struct OAuth {
    /// `None` for a client that acts for itself.
    pub(super) browser: Option<Browser>,
    pub(super) client_id: Option<String>,
    pub(super) client_secret: Option<String>,
    pub(super) client_name: String,
    pub(super) client_metadata_url: Option<String>,
    pub(super) scopes: Vec<String>,
    pub(super) store: Option<Store>,
    pub(super) lock: Option<Callback<Option<String>, Box<dyn Send>>>,
}

pub(super) struct Browser {
    pub(super) redirect_uri: String,
    pub(super) open: Callback<SignIn, String>,
}

pub(super) struct Store {
    pub(super) load: Callback<Option<String>, Option<String>>,
    pub(super) save: Callback<(Option<String>, String), ()>,
}

impl OAuth {
    /// Acts for a user, who signs in with a browser.
    ///
    /// `browser` shows the user [`SignIn::url`], waits until the browser arrives at `redirect_uri`,
    /// and returns that whole URL with its query. It runs on the server's background thread, outside
    /// any call, and must not block.
    pub fn sign_in<F, Fut>(redirect_uri: impl Into<String>, browser: F) -> Self
    where
        F: Fn(SignIn) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<String, BoxError>> + Send + 'static,
    {
        let open: Callback<_, _> = Box::new(move |sign_in| Box::pin(browser(sign_in)));
        Self::new(Some(Browser { redirect_uri: redirect_uri.into(), open }))
    }

    /// Acts for the application itself, by the client credentials grant. No user is involved.
    pub fn client_credentials(id: impl Into<String>, secret: impl Into<String>) -> Self {
        Self::new(None).client_id(id).client_secret(secret)
    }

    fn new(browser: Option<Browser>) -> Self {
        Self {
            browser,
            client_id: None,
            client_secret: None,
            client_name: "Invocant".to_owned(),
            client_metadata_url: None,
            scopes: Vec::new(),
            store: None,
            lock: None,
        }
    }

    /// Uses a client that is registered already. Without this, one is registered at each sign-in.
    pub fn client_id(mut self, id: impl Into<String>) -> Self {
        self.client_id = Some(id.into());
        self
    }

    /// The secret that goes with [`client_id`](Self::client_id).
    pub fn client_secret(mut self, secret: impl Into<String>) -> Self {
        self.client_secret = Some(secret.into());
        self
    }

    /// The name that a newly registered client shows the user. It is "Invocant" by default.
    pub fn client_name(mut self, name: impl Into<String>) -> Self {
        self.client_name = name.into();
        self
    }

    /// The `https` URL of your client's metadata document. It takes the place of registration where
    /// the authorization server supports that.
    pub fn client_metadata_url(mut self, url: impl Into<String>) -> Self {
        self.client_metadata_url = Some(url.into());
        self
    }

    /// The scopes to ask for, in place of those that the server names.
    pub fn scopes(mut self, scopes: impl IntoIterator<Item: Into<String>>) -> Self {
        self.scopes = scopes.into_iter().map(Into::into).collect();
        self
    }

    /// Keeps a sign-in beyond its session, so that a restart or another replica does not ask the
    /// user again.
    ///
    /// `save` gets the tenant and a text after every change, and `load` gets the tenant and returns the
    /// latest text. It is loaded again before each refresh, in case another process has refreshed.
    /// The text holds tokens: keep it as you would a password, and apart for each server.
    pub fn store<L, LoadFut, S, SaveFut>(mut self, load: L, save: S) -> Self
    where
        L: Fn(Option<String>) -> LoadFut + Send + Sync + 'static,
        LoadFut: Future<Output = Result<Option<String>, BoxError>> + Send + 'static,
        S: Fn(Option<String>, String) -> SaveFut + Send + Sync + 'static,
        SaveFut: Future<Output = Result<(), BoxError>> + Send + 'static,
    {
        self.store = Some(Store {
            load: Box::new(move |tenant| Box::pin(load(tenant))),
            save: Box::new(move |(tenant, text)| Box::pin(save(tenant, text))),
        });
        self
    }

    /// Keeps processes that share a [`store`](Self::store) from refreshing at the same moment.
    /// `lock` gets the tenant and returns a guard, which is held from the load to the save.
    ///
    /// Without it, the loser of such a race takes up the winner's tokens. That is enough unless the
    /// authorization server revokes a sign-in whose refresh token comes twice.
    pub fn lock<F, Fut, Guard>(mut self, lock: F) -> Self
    where
        F: Fn(Option<String>) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<Guard, BoxError>> + Send + 'static,
        Guard: Send + 'static,
    {
        self.lock = Some(Box::new(move |tenant| {
            let locked = lock(tenant);
            Box::pin(async move { Ok(Box::new(locked.await?) as Box<dyn Send>) })
        }));
        self
    }
}

impl fmt::Debug for OAuth {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut debug = f.debug_struct("OAuth");
        debug.field("client_id", &self.client_id).field("scopes", &self.scopes);
        debug.finish_non_exhaustive()
    }
}

/// A request that a user sign in, for the function of [`OAuth::sign_in`].
#[derive(Clone)]
pub struct SignIn {
    pub(super) url: String,
    pub(super) tenant: Option<String>,
}

impl SignIn {
    /// The page to open. Its `state` parameter comes back in the redirect, and tells apart
    /// sign-ins that are under way at once.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Who is to sign in, with [`per_tenant`](crate::McpServer::per_tenant). It is `None` for the
    /// connection's own session.
    pub fn tenant(&self) -> Option<&str> {
        self.tenant.as_deref()
    }
}

impl fmt::Debug for SignIn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SignIn").field("tenant", &self.tenant).finish_non_exhaustive()
    }
}
