/// Gives a model, which is a struct around an `Arc<Endpoint>`, its constructors, its settings and
/// its `Model` implementation.
macro_rules! model_methods {
    ($model:ident, $protocol:expr, $encode:path, $decoder:ty) => {
        impl $model {
            /// The model of this name at the vendor's own URL, with no key yet.
            pub fn new(transport: impl $crate::Transport, model: impl Into<String>) -> Self {
                let transport = ::std::sync::Arc::new(transport);
                Self($crate::endpoint::Endpoint::new(&$protocol, transport, model.into()).into())
            }

            /// Like [`new`](Self::new), with the key and the base URL that the environment has
            /// now. Neither has to be set: a local server needs no key, and a request for the
            /// vendor's URL with no key fails before it is sent.
            ///
            /// # Errors
            ///
            /// If the base URL is set and is not one.
            pub fn from_env(
                transport: impl $crate::Transport,
                model: impl Into<String>,
            ) -> Result<Self, $crate::SetupError> {
                Self::new(transport, model).try_change($crate::endpoint::Endpoint::read_environment)
            }

            /// Sets the server, as in `http://localhost:11434/v1`. A query in it is kept. The key,
            /// also one from the environment, goes to this server.
            ///
            /// # Errors
            ///
            /// Unless it is an `http` or `https` URL with no password in it.
            pub fn base_url(self, url: impl AsRef<str>) -> Result<Self, $crate::SetupError> {
                self.try_change(|endpoint| endpoint.set_base_url(url.as_ref()))
            }

            /// Sets one key for every call, in place of any other. An empty one means none.
            #[must_use]
            pub fn api_key(self, key: impl Into<String>) -> Self {
                self.change(|endpoint| endpoint.key = $crate::endpoint::Key::Fixed(key.into()))
            }

            /// Chooses the key for each request from the call's context, in place of any other.
            ///
            /// If `choose` finds none, or there is no context, the request fails as
            /// `Authentication` and is not sent. To fall back to a shared key, return it from `choose`.
            #[must_use]
            pub fn api_key_from(
                self,
                choose: impl Fn(&::invocant_core::InvokeContext) -> Option<String> + Send + Sync + 'static,
            ) -> Self {
                let key = $crate::endpoint::Key::PerCall(::std::sync::Arc::new(choose));
                self.change(|endpoint| endpoint.key = key)
            }

            /// Sets the header that carries the key, such as Azure's `api-key`. In `authorization`
            /// the key follows `Bearer`.
            ///
            /// # Errors
            ///
            /// If `name` cannot be a header's name.
            pub fn api_key_header(self, name: &str) -> Result<Self, $crate::SetupError> {
                self.try_change(|endpoint| endpoint.set_key_header(name))
            }

            /// Sets a header of every request, in place of an earlier one of that name.
            ///
            /// # Errors
            ///
            /// If the name or the value cannot be in a header.
            pub fn header(
                self,
                name: &str,
                value: impl AsRef<str>,
            ) -> Result<Self, $crate::SetupError> {
                self.try_change(|endpoint| endpoint.set_header(name, value.as_ref()))
            }

            /// Adds a query parameter to every request. Both parts are escaped.
            ///
            /// # Errors
            ///
            /// If the URL would be over 64 KiB.
            pub fn query(
                self,
                name: &str,
                value: impl AsRef<str>,
            ) -> Result<Self, $crate::SetupError> {
                self.try_change(|endpoint| endpoint.add_query(name, value.as_ref()))
            }

            /// Sets a top-level field of every request's JSON, such as `temperature`.
            ///
            /// Where the request has that field already, null removes it, an object is merged into
            /// it, an array is added to its end, and anything else replaces it.
            #[must_use]
            pub fn body_field(
                self,
                name: impl Into<String>,
                value: impl Into<::serde_json::Value>,
            ) -> Self {
                self.change(|endpoint| endpoint.set_extra(name.into(), value.into()))
            }

            /// Limits the tokens of each reply, reasoning included. By default the server decides,
            /// except that Anthropic needs a number and gets 8,192.
            #[must_use]
            pub fn max_output_tokens(self, tokens: u32) -> Self {
                self.change(|endpoint| endpoint.max_output_tokens = Some(tokens))
            }

            /// Whether to ask for a stream, which is the default. Either kind of reply is read.
            #[must_use]
            pub fn streaming(self, streaming: bool) -> Self {
                self.change(|endpoint| endpoint.streams = streaming)
            }

            /// Whether a structured call uses the server's own schema mode, which is the default.
            /// Switch it off for a server that has none, and the schema goes in a message.
            #[must_use]
            pub fn schema_mode(self, is_on: bool) -> Self {
                self.change(|endpoint| endpoint.has_schema_mode = is_on)
            }

            /// How long a streaming server may send nothing at all, not even a keep-alive:
            /// 5 minutes by default. The error is a `Timeout`, which is retried.
            #[must_use]
            pub fn idle_timeout(self, timeout: ::std::time::Duration) -> Self {
                self.change(|endpoint| endpoint.idle_timeout = timeout)
            }

            /// How long a server may add nothing to the reply, keep-alives or not: 15 minutes by
            /// default. Without streaming it is the only timer, since silence is normal there.
            #[must_use]
            pub fn content_timeout(self, timeout: ::std::time::Duration) -> Self {
                self.change(|endpoint| endpoint.content_timeout = timeout)
            }

            /// Limits one event of a stream: 32 MiB by default. The last event of Responses
            /// repeats the whole reply. Past any limit the request ends as `TooLarge`.
            #[must_use]
            pub fn max_event_bytes(self, bytes: usize) -> Self {
                self.change(|endpoint| endpoint.limits.event_bytes = bytes)
            }

            /// Limits a reply's text, reasoning, tool calls and opaque data together, or a body that
            /// is not a stream: 32 MiB by default.
            #[must_use]
            pub fn max_reply_bytes(self, bytes: usize) -> Self {
                self.change(|endpoint| endpoint.limits.reply_bytes = bytes)
            }

            /// Limits the tool calls in one reply: 1,024 by default, which is all that the loop takes.
            #[must_use]
            pub fn max_tool_calls(self, calls: usize) -> Self {
                self.change(|endpoint| endpoint.limits.tool_calls = calls)
            }

            fn change(mut self, edit: impl FnOnce(&mut $crate::endpoint::Endpoint)) -> Self {
                edit(::std::sync::Arc::make_mut(&mut self.0));
                self
            }

            fn try_change(
                mut self,
                edit: impl FnOnce(&mut $crate::endpoint::Endpoint) -> Result<(), $crate::SetupError>,
            ) -> Result<Self, $crate::SetupError> {
                edit(::std::sync::Arc::make_mut(&mut self.0))?;
                Ok(self)
            }
        }

        impl ::invocant_core::Model for $model {
            fn reply<'a>(
                &'a self,
                request: ::invocant_core::ModelRequest<'a>,
            ) -> ::invocant_core::BoxFuture<
                'a,
                Result<::invocant_core::Reply, ::invocant_core::ModelError>,
            > {
                Box::pin(self.0.exchange::<$decoder>(request, $encode))
            }

            fn name(&self) -> &str {
                &self.0.model
            }

            fn provider(&self) -> &str {
                self.0.protocol.provider
            }

            fn supports_output_schema(&self) -> bool {
                self.0.has_schema_mode
            }
        }

        impl ::std::fmt::Debug for $model {
            fn fmt(&self, f: &mut ::std::fmt::Formatter<'_>) -> ::std::fmt::Result {
                self.0.describe(stringify!($model), f)
            }
        }
    };
}

pub(crate) use model_methods;
