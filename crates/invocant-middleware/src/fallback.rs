use std::fmt;

use invocant_core::middleware::{Middleware, NextModel};
use invocant_core::{BoxFuture, Model, ModelError, ModelRequest, Reply};

/// Sends a request to another model when the agent's has failed and its retries are used up.
///
/// Each turn starts with the agent's own model again. If both fail, the error is the fallback's.
/// Each use is announced by an [event](invocant_core::EventKind::Fallback). There is none after a spent budget, or for
/// a call that lacks the key that it was to bring: the fallback's key would pay for it.
///
/// If the fallback has less room, a [`Window`](crate::Window) or a [`Summarize`](crate::Summarize) sends
/// it less, and that cut is not saved. Add this before them, so that they know its size beforehand.
pub struct Fallback {
    model: Box<dyn Model>,
    when: Box<dyn Fn(&ModelError) -> bool + Send + Sync>,
}

impl Fallback {
    /// Falls back to `model` on any error.
    pub fn new(model: impl Model) -> Self {
        Self { model: Box::new(model), when: Box::new(|_| true) }
    }

    /// Falls back only on the errors that `when` accepts.
    #[must_use]
    pub fn when(self, when: impl Fn(&ModelError) -> bool + Send + Sync + 'static) -> Self {
        Self { when: Box::new(when), ..self }
    }
}

impl Middleware for Fallback {
    fn model<'a>(
        &'a self,
        request: ModelRequest<'a>,
        next: NextModel<'a>,
    ) -> BoxFuture<'a, Result<Reply, ModelError>> {
        Box::pin(async move {
            match next.run(request).await {
                Err(error) if error.allows_fallback() && (self.when)(&error) => {
                    next.fall_back_to(&*self.model, &error).run(request).await
                }
                result => result,
            }
        })
    }
}

impl fmt::Debug for Fallback {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Fallback").field("model", &self.model.name()).finish_non_exhaustive()
    }
}
