//! What the loop asks of a model.

mod request;

use std::sync::Arc;

pub use request::{ModelRequest, ToolChoice};

use crate::BoxFuture;
use crate::error::ModelError;
use crate::message::Reply;

/// A language model. One value serves many calls at once.
///
/// [`reply`](Self::reply) runs inside the call's context. To stream, it passes each piece to
/// [`ModelRequest::stream_text`] and still returns the whole reply. It makes one attempt: the loop
/// retries an error that [is retryable](ModelError::is_retryable). Cancelling the call drops the
/// future, which should close the connection.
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

    /// The model's name, for traces.
    fn name(&self) -> &str {
        "unknown"
    }

    /// Who serves it, for traces: OpenTelemetry's `gen_ai.provider.name`.
    fn provider(&self) -> &str {
        "unknown"
    }

    /// Whether it acts on [`ModelRequest::output_schema`]. If not, a structured call puts the
    /// schema in a user message.
    fn supports_output_schema(&self) -> bool {
        false
    }
}

impl<M: Model + ?Sized> Model for Arc<M> {
    fn reply<'a>(&'a self, request: ModelRequest<'a>) -> BoxFuture<'a, Result<Reply, ModelError>> {
        (**self).reply(request)
    }

    fn name(&self) -> &str {
        (**self).name()
    }

    fn provider(&self) -> &str {
        (**self).provider()
    }

    fn supports_output_schema(&self) -> bool {
        (**self).supports_output_schema()
    }
}
