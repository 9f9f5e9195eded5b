use std::future::pending;
use std::time::Duration;

use invocant_core::executor::sleep;
use invocant_core::{ModelError, ModelRequest, Reply};

/// What a [`ScriptedModel`](crate::ScriptedModel) does with one request. A [`Reply`] converts to a
/// step that answers, and a [`ModelError`] to one that fails.
///
/// ```
/// # use invocant_core::{ModelError, ModelErrorKind, Reply};
/// # use invocant_testing::Step;
/// let dropped = ModelError::new(ModelErrorKind::CutOff, "the connection dropped");
/// let flaky = Step::from(Reply::text("On its way.")).after_failure(Step::from(dropped).after_text("On i"));
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Step {
    /// What the first attempts do, in turn.
    failures: Vec<Step>,
    delay: Duration,
    text: String,
    /// `None` never ends.
    end: Option<Result<Reply, ModelError>>,
}

impl Step {
    /// Never answers.
    pub fn stall() -> Self {
        Self { failures: Vec::new(), delay: Duration::ZERO, text: String::new(), end: None }
    }

    /// Waits first, on the call's executor.
    pub fn after(self, delay: Duration) -> Self {
        Self { delay, ..self }
    }

    /// Streams `text` before it fails or stalls. A reply streams its own text.
    pub fn after_text(self, text: impl Into<String>) -> Self {
        Self { text: text.into(), ..self }
    }

    /// Does `failure` at the first attempt, and this step at the retry. Use it again for more attempts.
    pub fn after_failure(mut self, failure: impl Into<Self>) -> Self {
        self.failures.push(failure.into());
        self
    }

    pub(crate) async fn play(&self, request: ModelRequest<'_>) -> Result<Reply, ModelError> {
        let step = self.failures.get(request.retries() as usize).unwrap_or(self);
        if !step.delay.is_zero() {
            sleep(step.delay).await;
        }
        let mut text = step.text.as_str();
        if let Some(Ok(reply)) = &step.end {
            request.stream_reasoning(reply.reasoning()).await;
            text = reply.content().text();
        }
        for word in text.split_inclusive(' ') {
            request.stream_text(word).await;
        }
        match &step.end {
            Some(end) => end.clone(),
            None => pending().await,
        }
    }
}

impl From<Reply> for Step {
    fn from(reply: Reply) -> Self {
        Self { end: Some(Ok(reply)), ..Self::stall() }
    }
}

impl From<ModelError> for Step {
    fn from(error: ModelError) -> Self {
        Self { end: Some(Err(error)), ..Self::stall() }
    }
}
