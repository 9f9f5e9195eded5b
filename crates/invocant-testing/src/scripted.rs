use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use invocant_core::model::ModelLimits;
use invocant_core::{BoxFuture, Model, ModelError, ModelErrorKind, ModelRequest, Reply};

use crate::strict::check_request;
use crate::{RecordedRequest, Step};

/// A model that follows a script, and streams its text a word at a time.
///
/// Like a real provider it refuses a conversation that [is not valid](crate::check_conversation).
/// Clones share their recording.
///
/// ```
/// # use invocant_core::Reply;
/// # use invocant_testing::{ScriptedModel, Step};
/// let answers = ScriptedModel::new([Reply::tool_call("lookup", r#"{"id":7}"#), Reply::text("On its way.")]);
/// let hangs = ScriptedModel::new([Reply::tool_call("lookup", "{}").into(), Step::stall()]);
/// let echoes = ScriptedModel::from_fn(|request| Reply::text(request.messages()[0].text()));
/// ```
#[derive(Clone)]
pub struct ScriptedModel {
    choose: Arc<dyn Fn(ModelRequest<'_>) -> Step + Send + Sync>,
    requests: Option<Arc<Mutex<Vec<RecordedRequest>>>>,
    limits: ModelLimits,
}

impl ScriptedModel {
    /// Answers a conversation that has *n* replies with step *n*, so one model serves concurrent
    /// calls. A request past the end of the script fails.
    pub fn new(script: impl IntoIterator<Item: Into<Step>>) -> Self {
        let script: Vec<Step> = script.into_iter().map(Into::into).collect();
        Self::from_fn(move |request| {
            let replies =
                request.messages().iter().filter(|message| message.as_reply().is_some()).count();
            script.get(replies).cloned().unwrap_or_else(|| {
                let message = format!(
                    "the script has {} steps, and the conversation needs more",
                    script.len()
                );
                ModelError::new(ModelErrorKind::Other, message).into()
            })
        })
    }

    /// Answers each request from a closure, which runs inside the call's context.
    pub fn from_fn<S: Into<Step>>(
        choose: impl Fn(ModelRequest<'_>) -> S + Send + Sync + 'static,
    ) -> Self {
        Self {
            choose: Arc::new(move |request| choose(request).into()),
            requests: None,
            limits: ModelLimits::new(),
        }
    }

    /// Keeps a copy of every request from now on, for [`requests`](Self::requests).
    #[must_use]
    pub fn recording(self) -> Self {
        Self { requests: Some(Arc::default()), ..self }
    }

    /// Gives it [limits](Model::limits) to tell of. The script alone decides whether a request overflows.
    #[must_use]
    pub fn with_limits(self, limits: ModelLimits) -> Self {
        Self { limits, ..self }
    }

    /// The requests so far, oldest first.
    ///
    /// # Panics
    ///
    /// If the model is not [recording](Self::recording), so that no test passes on an empty list.
    #[track_caller]
    pub fn requests(&self) -> Vec<RecordedRequest> {
        let requests =
            self.requests.as_ref().expect("the model keeps no requests: make it with .recording()");
        requests.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

impl Model for ScriptedModel {
    fn reply<'a>(&'a self, request: ModelRequest<'a>) -> BoxFuture<'a, Result<Reply, ModelError>> {
        Box::pin(async move {
            if let Some(requests) = &self.requests {
                requests
                    .lock()
                    .unwrap_or_else(PoisonError::into_inner)
                    .push(RecordedRequest::of(request));
            }
            check_request(request.messages()).map_err(|why| {
                ModelError::new(
                    ModelErrorKind::InvalidRequest,
                    format!("the conversation is not valid: {why}"),
                )
            })?;
            (self.choose)(request).play(request).await
        })
    }

    fn name(&self) -> &str {
        "scripted"
    }

    fn provider(&self) -> &str {
        "invocant"
    }

    fn limits(&self) -> ModelLimits {
        self.limits
    }

    fn supports_output_schema(&self) -> bool {
        true
    }

    fn supports_attachments(&self) -> bool {
        true
    }

    fn supports_settings(&self) -> bool {
        true
    }

    fn supports_provider_tools(&self) -> bool {
        true
    }
}

impl fmt::Debug for ScriptedModel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ScriptedModel")
            .field("recording", &self.requests.is_some())
            .finish_non_exhaustive()
    }
}
