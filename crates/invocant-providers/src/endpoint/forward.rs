/// Gives a struct around an [`HttpModel`](super::HttpModel) that type's settings and traits.
///
/// Nothing is decided here. Each method calls the one of the same name in `model.rs`.
macro_rules! forward_to_http_model {
    ($model:ident) => {
        const _: () = {
            use std::error::Error;
            use std::fmt;
            use std::time::Duration;

            use invocant_core::{BoxFuture, InvokeContext, Model, ModelError, ModelRequest, Reply, Tool};
            use serde_json::Value;
            use $crate::{Dialect, HttpModel, SetupError};

            impl $model {
                forward_to_http_model!(@fallible
                    base_url(url: impl AsRef<str>);
                    api_key_header(name: &str);
                    header(name: &str, value: impl AsRef<str>);
                    query(name: &str, value: impl AsRef<str>);
                );
                forward_to_http_model!(@infallible
                    api_key(key: impl Into<String>);
                    api_key_from(choose: impl Fn(&InvokeContext) -> Option<String> + Send + Sync + 'static);
                    body_field(name: impl Into<String>, value: impl Into<Value>);
                    dialect(correct: impl Fn(Dialect) -> Dialect + Send + Sync + 'static);
                    max_output_tokens(tokens: u32);
                    streaming(streaming: bool);
                    schema_mode(is_on: bool);
                    idle_timeout(timeout: Duration);
                    content_timeout(timeout: Duration);
                    max_event_bytes(bytes: usize);
                    max_reply_bytes(bytes: usize);
                    max_tool_calls(calls: usize);
                );

                /// See [`HttpModel::fetch_api_key`](crate::HttpModel::fetch_api_key).
                #[must_use]
                pub fn fetch_api_key<F, E>(self, fetch: impl Fn() -> F + Send + Sync + 'static) -> Self
                where
                    F: Future<Output = Result<String, E>> + Send + 'static,
                    E: Into<Box<dyn Error + Send + Sync>>,
                {
                    Self(self.0.fetch_api_key(fetch))
                }
            }

            impl From<$model> for HttpModel {
                fn from(model: $model) -> Self {
                    model.0
                }
            }

            impl Model for $model {
                fn reply<'a>(&'a self, request: ModelRequest<'a>) -> BoxFuture<'a, Result<Reply, ModelError>> {
                    self.0.reply(request)
                }

                forward_to_http_model!(@model
                    name() -> &str;
                    provider() -> &str;
                    server_address() -> Option<(&str, u16)>;
                    streams() -> bool;
                    supports_output_schema() -> bool;
                    supports_attachments() -> bool;
                    supports_settings() -> bool;
                    supports_provider_tools() -> bool;
                    check_tool(tool: &Tool) -> Result<(), ModelError>;
                );
            }

            impl fmt::Debug for $model {
                fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                    self.0.describe(stringify!($model), f)
                }
            }
        };
    };
    (@fallible $($name:ident($($argument:ident: $type:ty),*);)*) => {$(
        #[doc = concat!("See [`HttpModel::", stringify!($name), "`](crate::HttpModel::", stringify!($name), ").")]
        pub fn $name(self, $($argument: $type),*) -> Result<Self, SetupError> {
            self.0.$name($($argument),*).map(Self)
        }
    )*};
    (@infallible $($name:ident($($argument:ident: $type:ty),*);)*) => {$(
        #[doc = concat!("See [`HttpModel::", stringify!($name), "`](crate::HttpModel::", stringify!($name), ").")]
        #[must_use]
        pub fn $name(self, $($argument: $type),*) -> Self {
            Self(self.0.$name($($argument),*))
        }
    )*};
    (@model $($name:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {$(
        fn $name(&self, $($argument: $type),*) -> $result {
            self.0.$name($($argument),*)
        }
    )*};
}

pub(crate) use forward_to_http_model;
