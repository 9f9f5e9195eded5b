//! A middleware, and the rest of the chain that it is given. Each calls the other.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use invocant_context::InvokeContext;
use invocant_context::unwind::Contained;

use super::compaction::Compaction;
use super::files::{self, LoadFiles};
use super::gate::{Gate, Gates};
use super::history::History;
use super::retry::Retrying;
use crate::BoxFuture;
use crate::error::{ModelError, ModelErrorKind, ToolError};
use crate::event::EventKind;
use crate::log::files_of;
use crate::message::{Content, File, Message, Reply, ToolCall};
use crate::model::{Model, ModelLimits, ModelRequest, Purpose, limits_in};
use crate::reporter::Reporter;
use crate::stopwatch::within_own_time;
use crate::tool::Tool;

/// Wraps an agent's model requests and tool calls, and may change, replace or repeat them.
///
/// The first one added is outermost. It runs inside the call's context, after the hooks, and
/// around the retries. Cancelling the call drops its future. After a handoff the new agent's
/// middleware takes over.
///
/// ```
/// use invocant_core::middleware::{Middleware, NextTool};
/// use invocant_core::{BoxFuture, Content, ToolCall, ToolError};
///
/// struct Redact;
///
/// impl Middleware for Redact {
///     fn tool<'a>(&'a self, call: ToolCall, next: NextTool<'a>) -> BoxFuture<'a, Result<Content, ToolError>> {
///         Box::pin(async move { Ok(next.run(call).await?.text().replace("hunter2", "***").into()) })
///     }
/// }
/// ```
pub trait Middleware: Send + Sync + 'static {
    /// Wraps one turn's request. If it returns other text than has streamed, the listener is told
    /// to discard that.
    fn model<'a>(
        &'a self,
        request: ModelRequest<'a>,
        next: NextModel<'a>,
    ) -> BoxFuture<'a, Result<Reply, ModelError>> {
        next.run(request)
    }

    /// Wraps one tool call.
    fn tool<'a>(
        &'a self,
        call: ToolCall,
        next: NextTool<'a>,
    ) -> BoxFuture<'a, Result<Content, ToolError>> {
        next.run(call)
    }
}

impl<M: Middleware + ?Sized> Middleware for Arc<M> {
    fn model<'a>(
        &'a self,
        request: ModelRequest<'a>,
        next: NextModel<'a>,
    ) -> BoxFuture<'a, Result<Reply, ModelError>> {
        (**self).model(request, next)
    }

    fn tool<'a>(
        &'a self,
        call: ToolCall,
        next: NextTool<'a>,
    ) -> BoxFuture<'a, Result<Content, ToolError>> {
        (**self).tool(call, next)
    }
}

/// The middleware after this one, and then the model. Copy it to send more than one request.
#[derive(Clone, Copy)]
pub struct NextModel<'a> {
    rest: &'a [Box<dyn Middleware>],
    model: &'a dyn Model,
    max_retries: u32,
    /// Whether `model` stands in for one that failed with something other than an overflow.
    stands_in: bool,
    reporter: &'a Reporter,
    history: &'a History,
    load: LoadFiles,
    gates: Option<&'a Gates<'a>>,
}

impl<'a> NextModel<'a> {
    /// The whole chain of an agent.
    pub(crate) fn new(
        middleware: &'a [Box<dyn Middleware>],
        model: &'a dyn Model,
        max_retries: u32,
        reporter: &'a Reporter,
        history: &'a History,
        load: LoadFiles,
    ) -> Self {
        Self {
            rest: middleware,
            model,
            max_retries,
            reporter,
            history,
            load,
            gates: None,
            stands_in: false,
        }
    }

    /// Sends the request on. Each attempt is checked against the budget and counted in the metrics.
    pub fn run(self, request: ModelRequest<'a>) -> BoxFuture<'a, Result<Reply, ModelError>> {
        match self.rest.split_first() {
            Some((first, rest)) => first.model(request, Self { rest, ..self }),
            None if files_of(request.messages).all(File::is_loaded) => {
                Box::pin(self.retrying().ask(request))
            }
            None => Box::pin(self.load_and_ask(request)),
        }
    }

    fn retrying(self) -> Retrying<'a> {
        let Self { model, max_retries, stands_in, reporter, gates, .. } = self;
        Retrying { model, max_retries, stands_in, reporter, gates }
    }

    async fn load_and_ask(self, request: ModelRequest<'a>) -> Result<Reply, ModelError> {
        let mut needed = files::needed(self.model, &request);
        (self.load)(&self.reporter.context, needed.clone()).await.map_err(files::unread)?;
        needed.retain(|file| !file.is_loaded());
        let rest = (!needed.is_empty()).then(|| files::without(&needed, &request));
        let messages = rest.as_deref().unwrap_or(request.messages);
        self.retrying().ask(ModelRequest { messages, ..request }).await
    }

    /// Loads the files of `messages`, for a middleware that reads their bytes. Until the end of the chain,
    /// those of a stored session's earlier messages are not [loaded](File::is_loaded)
    /// unless they are text, so that one which is never sent is never read.
    ///
    /// # Errors
    ///
    /// If the store fails. A file that the session does not have stays as it is.
    pub async fn load_files(self, messages: &[Message]) -> Result<(), ModelError> {
        let named = Vec::from_iter(files_of(messages));
        (self.load)(&self.reporter.context, named).await.map_err(files::unread)
    }

    /// Sends the request on, and has each of its attempts pass `gate`.
    pub fn run_gated(
        self,
        request: ModelRequest<'a>,
        gate: &'a dyn Gate,
    ) -> BoxFuture<'a, Result<Reply, ModelError>> {
        Box::pin(async move {
            let gates = Gates { gate, outer: self.gates };
            NextModel { gates: Some(&gates), ..self }.run(request).await
        })
    }

    /// The limits of the model that the chain ends at, by its own word and the runtime's
    /// [catalog](crate::RuntimeBuilder::models). A later middleware may still choose another model.
    pub fn limits(self) -> ModelLimits {
        limits_in(&self.reporter.context, self.model)
    }

    /// Ends the chain at another model.
    #[must_use]
    pub fn with_model(self, model: &'a dyn Model) -> Self {
        Self { model, ..self }
    }

    /// Ends the chain at another model because of `error`, and announces that with an
    /// [`EventKind::Fallback`]. First ask whether the error [allows it](ModelError::allows_fallback).
    ///
    /// A cut that a later middleware makes for that model [is not saved](Compaction::keep_unsaved),
    /// unless `error` is an overflow too.
    #[must_use]
    pub fn fall_back_to(self, model: &'a dyn Model, error: &ModelError) -> Self {
        tracing::warn!(kind = ?error.kind(), model = model.name(), "falling back");
        self.reporter.emit(|| EventKind::Fallback {
            from: self.model.name().to_owned(),
            to: model.name().to_owned(),
            error: error.to_string(),
        });
        let stands_in = self.stands_in || error.kind() != ModelErrorKind::ContextOverflow;
        Self { model, stands_in, ..self }
    }

    /// The way to cut the conversation that `request` carries, starting from its last cut.
    pub fn compaction(self, request: ModelRequest<'a>) -> Compaction<'a> {
        let history = (request.purpose != Purpose::Aside).then_some(self.history);
        let mut compaction = Compaction::new(request, history, self.reporter, self.model);
        if self.stands_in && !compaction.is_forced() {
            compaction.keep_unsaved();
        }
        compaction
    }
}

impl fmt::Debug for NextModel<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("NextModel").field("model", &self.model.name()).finish_non_exhaustive()
    }
}

/// The middleware after this one, and then the tool. Copy it to run the tool more than once.
#[derive(Clone, Copy)]
pub struct NextTool<'a> {
    pub(crate) rest: &'a [Box<dyn Middleware>],
    pub(crate) tool: &'a Tool,
    pub(crate) timeout: Option<&'a Duration>,
}

impl<'a> NextTool<'a> {
    /// Runs the tool that the model named with the arguments of `call`. Each run has the whole timeout.
    pub fn run(self, call: ToolCall) -> BoxFuture<'a, Result<Content, ToolError>> {
        match self.rest.split_first() {
            Some((first, rest)) => first.tool(call, Self { rest, ..self }),
            None => Box::pin(self.run_with_timeout(call)),
        }
    }

    async fn run_with_timeout(self, call: ToolCall) -> Result<Content, ToolError> {
        let running = Contained::new(self.tool.start(call.arguments()));
        let Some(&limit) = self.timeout else { return running.await };
        // The tool is dropped first, so that its destructors can add to the partial output.
        let finished = within_own_time(limit, running).await;
        finished.unwrap_or_else(|| {
            let text = format!("timed out after {limit:?}, may have taken effect");
            let context = InvokeContext::try_current();
            Err(ToolError::message(
                context
                    .map(|it| crate::tool_state::with_partial_output(&it, &text))
                    .unwrap_or(text),
            ))
        })
    }
}

impl fmt::Debug for NextTool<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("NextTool").field("tool", &self.tool).finish_non_exhaustive()
    }
}
