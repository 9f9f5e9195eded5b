//! What the loop asks of a model.
//!
//! Each provider has its own protocol, and an agent should not depend on which one serves it. So the
//! loop knows only the [`Model`] trait, which takes a [`ModelRequest`] and gives a [`Reply`].
//! `invocant-providers` implements it for the common protocols, and you can implement it for another.
//!
//! A request also says how the model is to answer, in the same terms for every provider.
//! [`ModelSettings`] has the temperature, the token limit and the like. [`ToolChoice`] says whether
//! the model must call a tool. A [`ProviderTool`], such as a web search, is one that the provider runs.
//! What the model streams goes to the request's [`OutputSink`].
//!
//! ```
//! use invocant_core::model::ModelSettings;
//! use invocant_core::{Agent, Invocation, Reply, Runtime};
//! use invocant_testing::ScriptedModel;
//!
//! # futures::executor::block_on(async {
//! let model = ScriptedModel::new([Reply::text("Hello.")]).recording();
//! let brief = ModelSettings::new().with_max_output_tokens(200);
//! let agent = Agent::builder("support", model.clone()).settings(brief).build()?;
//! let runtime = Runtime::builder().agent(agent).build()?;
//!
//! // A call's own settings are merged with its agent's.
//! let exact = ModelSettings::new().with_temperature(0.0);
//! runtime.invoke(Invocation::new("support", "Hi.").settings(exact)).await?;
//!
//! let sent = model.requests()[0].settings().clone();
//! assert_eq!((sent.max_output_tokens(), sent.temperature()), (Some(200), Some(0.0)));
//! # Ok::<_, Box<dyn std::error::Error>>(()) }).unwrap();
//! ```

mod catalog;
pub(crate) mod estimate;
mod owned_request;
mod provider_tool;
mod request;
mod settings;
mod sink;
mod tool_choice;

use std::sync::Arc;

pub use catalog::ModelCatalog;
pub(crate) use catalog::limits_in;
pub use owned_request::OwnedRequest;
pub use provider_tool::{ProviderTool, ProviderToolKind};
pub use request::ModelRequest;
pub(crate) use request::{Purpose, ResendNote};
pub use settings::{ModelSettings, ReasoningEffort};
pub use sink::{Output, OutputSink};
pub use tool_choice::ToolChoice;

use crate::BoxFuture;
use crate::error::ModelError;
use crate::message::{File, Message, Reply};
pub use crate::model_limits::ModelLimits;
use crate::tool::Tool;

/// A language model. One value serves many calls at once.
///
/// [`reply`](Self::reply) runs inside the call's context. To stream, it passes each piece to
/// [`ModelRequest::stream_text`] and still returns the whole reply. It sends one request, so that
/// budgets and limits see each: the loop sends it again after an error that
/// [is retryable](ModelError::is_retryable) or [asks for a resend](ModelError::with_resend).
/// Cancelling the call drops the future, which should close the connection.
///
/// A model that wraps another should forward every method, since the defaults support nothing.
///
/// ```
/// use invocant_core::{BoxFuture, Model, ModelError, ModelRequest, Reply};
///
/// struct Echo;
///
/// impl Model for Echo {
///     fn reply<'a>(&'a self, request: ModelRequest<'a>) -> BoxFuture<'a, Result<Reply, ModelError>> {
///         Box::pin(async move {
///             let text = request.messages().last().map_or("", |message| message.text());
///             request.stream_text(text).await;
///             Ok(Reply::text(text))
///         })
///     }
/// }
/// ```
pub trait Model: Send + Sync + 'static {
    /// Answers one request.
    fn reply<'a>(&'a self, request: ModelRequest<'a>) -> BoxFuture<'a, Result<Reply, ModelError>>;

    /// The model's name, for traces and prices.
    fn name(&self) -> &str {
        "unknown"
    }

    /// Who serves it, for traces: OpenTelemetry's `gen_ai.provider.name`.
    fn provider(&self) -> &str {
        "unknown"
    }

    /// Its context window and its output limit, as far as it knows them. A runtime's
    /// [`ModelCatalog`] supplies the rest.
    fn limits(&self) -> ModelLimits {
        ModelLimits::new()
    }

    /// The host and port of its server, for traces.
    fn server_address(&self) -> Option<(&str, u16)> {
        None
    }

    /// Whether it asks its server for a stream. If not, a request that is stopped before any output costs
    /// an [account](crate::Invocation::account) all that it had reserved for its reply.
    fn streams(&self) -> bool {
        false
    }

    /// Whether it acts on [`ModelRequest::output_schema`]. If not, a structured call puts the
    /// schema in a user message.
    fn supports_output_schema(&self) -> bool {
        false
    }

    /// Whether it deals with the documents and audio in a message. If not, it gets text in their
    /// place: a text document's own, and for any other a line that says what is missing.
    fn supports_attachments(&self) -> bool {
        false
    }

    /// Those [files](crate::Content::files) of `messages` that it leaves out whatever their bytes are, such
    /// as the oldest past its server's limit. No store is asked for them, so they may come not
    /// [loaded](File::is_loaded).
    fn unsent_files<'a>(&self, messages: &'a [Message]) -> Vec<&'a File> {
        let _ = messages;
        Vec::new()
    }

    /// Whether it acts on [`ModelRequest::settings`], and [reports](ModelRequest::report_left_out)
    /// those that it cannot send. If not, the loop reports each as left out.
    fn supports_settings(&self) -> bool {
        false
    }

    /// The limit on a reply that it was given, for requests whose [settings](ModelRequest::settings) have
    /// none. An [account](crate::Invocation::account) then reserves that, and not its own allowance.
    fn default_max_output_tokens(&self) -> Option<u32> {
        None
    }

    /// Whether it acts on [`ModelRequest::provider_tools`], and reports those that it cannot run.
    /// If not, the loop reports each as left out.
    fn supports_provider_tools(&self) -> bool {
        false
    }

    /// Fails if the server would refuse every request that lists `tool`.
    ///
    /// Building an agent with such a tool fails. One from a [`Toolset`](crate::Toolset) is left
    /// out with a warning, so that the others can still be used.
    ///
    /// # Errors
    ///
    /// With a message that says which part of the tool's schema cannot be sent.
    fn check_tool(&self, tool: &Tool) -> Result<(), ModelError> {
        let _ = tool;
        Ok(())
    }
}

macro_rules! forward_to_inner {
    () => {
        fn reply<'a>(
            &'a self,
            request: ModelRequest<'a>,
        ) -> BoxFuture<'a, Result<Reply, ModelError>> {
            (**self).reply(request)
        }

        fn name(&self) -> &str {
            (**self).name()
        }

        fn provider(&self) -> &str {
            (**self).provider()
        }

        fn limits(&self) -> ModelLimits {
            (**self).limits()
        }

        fn supports_output_schema(&self) -> bool {
            (**self).supports_output_schema()
        }

        fn server_address(&self) -> Option<(&str, u16)> {
            (**self).server_address()
        }

        fn streams(&self) -> bool {
            (**self).streams()
        }

        fn supports_attachments(&self) -> bool {
            (**self).supports_attachments()
        }

        fn unsent_files<'a>(&self, messages: &'a [Message]) -> Vec<&'a File> {
            (**self).unsent_files(messages)
        }

        fn supports_settings(&self) -> bool {
            (**self).supports_settings()
        }

        fn default_max_output_tokens(&self) -> Option<u32> {
            (**self).default_max_output_tokens()
        }

        fn supports_provider_tools(&self) -> bool {
            (**self).supports_provider_tools()
        }

        fn check_tool(&self, tool: &Tool) -> Result<(), ModelError> {
            (**self).check_tool(tool)
        }
    };
}

impl<M: Model + ?Sized> Model for Arc<M> {
    forward_to_inner!();
}

impl<M: Model + ?Sized> Model for Box<M> {
    forward_to_inner!();
}
