use std::error::Error;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use http::HeaderName;
use invocant_core::message::File;
use invocant_core::model::ModelLimits;
use invocant_core::{
    BoxFuture, InvokeContext, Message, Model, ModelError, ModelRequest, Reply, Tool,
};
use serde_json::Value;

use super::Endpoint;
use super::key::{Key, credential_error, secret};
use super::protocol::Protocol;
use crate::prompt::Unsent;
use crate::{Dialect, SetupError, Transport, protocols, schema};

/// A model on whichever protocol was chosen at run time.
///
/// [`model`](crate::model) makes one from a name, and each protocol's own type converts into one.
///
/// ```
/// # use invocant_providers::{HttpModel, SetupError, Transport};
/// fn local(transport: impl Transport) -> Result<HttpModel, SetupError> {
///     let model = invocant_providers::model(transport, "ollama/qwen3")?;
///     model.max_output_tokens(2000).base_url("http://gpu-box:11434/v1")
/// }
/// ```
pub type HttpModel = ProtocolModel<protocols::Any>;

/// A model at a server that speaks `P`, one of the [`protocols`]. All the settings are here.
///
/// Name it by an alias, such as `Anthropic` or [`HttpModel`]. Cloning it is cheap, and cancelling a
/// call closes its request.
#[derive(Clone)]
pub struct ProtocolModel<P>(Arc<Endpoint>, PhantomData<fn() -> P>);

impl<P> ProtocolModel<P> {
    pub(crate) fn on(
        protocol: &'static Protocol,
        transport: impl Transport,
        model: String,
    ) -> Self {
        Self(Endpoint::new(protocol, Arc::new(transport), model).into(), PhantomData)
    }

    pub(crate) fn into_http_model(self) -> HttpModel {
        ProtocolModel(self.0, PhantomData)
    }

    /// Sets the server, as in `http://localhost:11434/v1`. A query in it is kept. The key, also one
    /// from the environment, goes to this server.
    ///
    /// # Errors
    ///
    /// Unless it is an `http` or `https` URL with no password in it.
    pub fn base_url(self, url: impl AsRef<str>) -> Result<Self, SetupError> {
        self.try_change(|endpoint| endpoint.set_base_url(url.as_ref()))
    }

    /// Sets one key for every call, in place of any other. An empty one means none.
    #[must_use]
    pub fn api_key(self, key: impl Into<String>) -> Self {
        self.change(|endpoint| endpoint.key = Key::Fixed(key.into()))
    }

    /// Chooses the key for each request from the call's context, in place of any other.
    ///
    /// If `choose` finds none, or there is no context, the request fails as `Authentication`. It is
    /// not sent, here or to a fallback. To allow a shared key, return it from `choose`. Nor
    /// is there a fallback if the server refuses the key, or says that it is over a quota or a rate.
    #[must_use]
    pub fn api_key_from(
        self,
        choose: impl Fn(&InvokeContext) -> Option<String> + Send + Sync + 'static,
    ) -> Self {
        self.change(|endpoint| endpoint.key = Key::PerCall(Arc::new(choose)))
    }

    /// Fetches the key for each request, in place of any other: for a token that expires.
    ///
    /// `fetch` runs in the call's context, and is dropped if the call is cancelled. Nothing is kept
    /// between requests, so any cache is yours. An error or an empty key fails the request as
    /// `Authentication`, with no fallback. Return a [`ModelError`] to choose the kind yourself.
    /// Nor is there a fallback if the server refuses the key, or says that its quota is spent.
    ///
    /// `fetch` may take as long as [`idle_timeout`](Self::idle_timeout), or as
    /// [`content_timeout`](Self::content_timeout) if streaming is off.
    #[must_use]
    pub fn fetch_api_key<F, E>(self, fetch: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<String, E>> + Send + 'static,
        E: Into<Box<dyn Error + Send + Sync>>,
    {
        let fetch = move || -> BoxFuture<'static, _> {
            let key = fetch();
            Box::pin(async { key.await.map_err(credential_error) })
        };
        self.change(|endpoint| endpoint.key = Key::Fetched(Arc::new(fetch)))
    }

    /// Sets the header that carries the key, such as Azure's `api-key`. In `authorization` the key
    /// follows `Bearer`.
    ///
    /// # Errors
    ///
    /// If `name` cannot be a header's name.
    pub fn api_key_header(self, name: &str) -> Result<Self, SetupError> {
        let name = header_name(name)?;
        Ok(self.change(|endpoint| endpoint.key_header = Some(name)))
    }

    /// Sets a header of every request, in place of an earlier one of that name.
    ///
    /// # Errors
    ///
    /// If the name or the value cannot be in a header.
    pub fn header(self, name: &str, value: impl AsRef<str>) -> Result<Self, SetupError> {
        let name = header_name(name)?;
        let value = secret(value.as_ref()).ok_or_else(|| {
            SetupError::new(format!("the value of the header {name} has a control character"))
        })?;
        self.try_change(|endpoint| {
            endpoint
                .headers
                .try_insert(name, value)
                .map(drop)
                .map_err(|_| SetupError::new("too many headers"))
        })
    }

    /// Adds a query parameter to every request. Both parts are escaped.
    ///
    /// # Errors
    ///
    /// If the URL would be over 64 KiB.
    pub fn query(self, name: &str, value: impl AsRef<str>) -> Result<Self, SetupError> {
        self.try_change(|endpoint| {
            endpoint.address.query.push((name.to_owned(), value.as_ref().to_owned()));
            Ok(())
        })
    }

    /// Sets a top-level field of every request's JSON, for what `ModelSettings` has no word for.
    ///
    /// Where the request has that field already, null removes it, an object is merged into it, an
    /// array is added to its end, and anything else replaces it.
    #[must_use]
    pub fn body_field(self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        let name = name.into();
        self.change(|endpoint| {
            endpoint.target.body_fields.retain(|(earlier, _)| *earlier != name);
            endpoint.target.body_fields.push((name, value.into()));
        })
    }

    /// Corrects what this model and its server are taken to accept.
    #[must_use]
    pub fn dialect(self, correct: impl Fn(Dialect) -> Dialect + Send + Sync + 'static) -> Self {
        self.change(|endpoint| endpoint.corrections.push(Arc::new(correct)))
    }

    /// Limits the tokens of each reply, reasoning included, unless a call's settings do. By default
    /// Claude gets as many as it can write, and other models' servers decide. Messages needs a
    /// number, so a model there that is not known gets 8,192.
    #[must_use]
    pub fn max_output_tokens(self, tokens: u32) -> Self {
        self.change(|endpoint| endpoint.target.max_output_tokens = Some(tokens))
    }

    /// Whether to ask for a stream, which is the default. Either kind of reply is read.
    ///
    /// At Bedrock some families, such as Llama and Mistral, give no stream in a request with tools.
    #[must_use]
    pub fn streaming(self, streaming: bool) -> Self {
        self.change(|endpoint| endpoint.target.streams = streaming)
    }

    /// Whether a structured call uses the server's own schema mode, as it does by default unless
    /// the server is known to have none. Without it the schema goes in a message, and no tool is strict.
    #[must_use]
    pub fn schema_mode(self, is_on: bool) -> Self {
        self.change(|endpoint| endpoint.target.schema_mode = Some(is_on))
    }

    /// Whether the tools, the system prompt and the conversation are marked for the server's cache,
    /// where that needs marks. They are by default.
    ///
    /// Marks from [`body_field`](Self::body_field) count against the servers' limit of four, so
    /// fewer are set beside them. A request from outside a call gets only the mark after its system
    /// prompt.
    #[must_use]
    pub fn prompt_caching(self, is_on: bool) -> Self {
        self.change(|endpoint| endpoint.target.marks_cache = is_on)
    }

    /// How long a streaming server may send nothing at all, not even a keep-alive: 5 minutes by
    /// default. The error is a `Timeout`, which is retried.
    #[must_use]
    pub fn idle_timeout(self, timeout: Duration) -> Self {
        self.change(|endpoint| endpoint.idle_timeout = timeout)
    }

    /// How long a server may add nothing to the reply, keep-alives or not: 15 minutes by default.
    /// Without streaming it is the only timer, since silence is normal there.
    #[must_use]
    pub fn content_timeout(self, timeout: Duration) -> Self {
        self.change(|endpoint| endpoint.content_timeout = timeout)
    }

    /// Limits one event of a stream: 32 MiB by default. The last event of Responses repeats the
    /// whole reply. Past any limit the request ends as `TooLarge`.
    #[must_use]
    pub fn max_event_bytes(self, bytes: usize) -> Self {
        self.change(|endpoint| endpoint.limits.event_bytes = bytes)
    }

    /// Limits a reply's text, reasoning, tool calls and opaque data together, or a body that is not
    /// a stream: 32 MiB by default.
    #[must_use]
    pub fn max_reply_bytes(self, bytes: usize) -> Self {
        self.change(|endpoint| endpoint.limits.reply_bytes = bytes)
    }

    /// Limits the tool calls in one reply: 1,024 by default, which is all that the loop takes.
    #[must_use]
    pub fn max_tool_calls(self, calls: usize) -> Self {
        self.change(|endpoint| endpoint.limits.tool_calls = calls)
    }

    pub(crate) fn change(mut self, edit: impl FnOnce(&mut Endpoint)) -> Self {
        let endpoint = Arc::make_mut(&mut self.0);
        edit(endpoint);
        endpoint.refresh();
        self
    }

    pub(crate) fn try_change(
        self,
        edit: impl FnOnce(&mut Endpoint) -> Result<(), SetupError>,
    ) -> Result<Self, SetupError> {
        let mut result = Ok(());
        let changed = self.change(|endpoint| result = edit(endpoint));
        result.and(changed.0.uri.clone()).map(|_| changed)
    }
}

fn header_name(name: &str) -> Result<HeaderName, SetupError> {
    name.parse().map_err(|_| {
        SetupError::new("a header's name cannot be used: it must be one word, such as x-title")
    })
}

impl<P: 'static> Model for ProtocolModel<P> {
    fn reply<'a>(&'a self, request: ModelRequest<'a>) -> BoxFuture<'a, Result<Reply, ModelError>> {
        Box::pin(self.0.exchange(request))
    }

    fn name(&self) -> &str {
        &self.0.target.model
    }

    fn provider(&self) -> &str {
        self.0.target.dialect.provider
    }

    fn limits(&self) -> ModelLimits {
        self.0.target.limits()
    }

    fn server_address(&self) -> Option<(&str, u16)> {
        Some((self.0.address.host(), self.0.address.port()))
    }

    fn streams(&self) -> bool {
        self.0.target.streams
    }

    fn supports_output_schema(&self) -> bool {
        self.0.target.has_schema_mode()
    }

    fn supports_attachments(&self) -> bool {
        true
    }

    fn unsent_files<'a>(&self, messages: &'a [Message]) -> Vec<&'a File> {
        let Unsent { refused, crowded_out } = Unsent::of(messages, &self.0.target);
        [refused, crowded_out].concat()
    }

    fn supports_settings(&self) -> bool {
        true
    }

    fn default_max_output_tokens(&self) -> Option<u32> {
        self.0.target.max_output_tokens
    }

    fn supports_provider_tools(&self) -> bool {
        true
    }

    fn check_tool(&self, tool: &Tool) -> Result<(), ModelError> {
        schema::tool::fit(tool, &self.0.target.dialect).map(drop)
    }
}

impl<P> fmt::Debug for ProtocolModel<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ProtocolModel")
            .field("protocol", &self.0.protocol.name)
            .field("model", &self.0.target.model)
            .field("host", &self.0.address.host())
            .field("streaming", &self.0.target.streams)
            .finish_non_exhaustive()
    }
}
