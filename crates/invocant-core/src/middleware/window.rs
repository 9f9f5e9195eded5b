use super::compaction::{Compaction, Room};
use crate::BoxFuture;
use crate::error::{ModelError, ModelErrorKind};
use crate::message::Reply;
use crate::middleware::{Middleware, NextModel};
use crate::model::ModelRequest;

/// Keeps a long conversation within a number of tokens by sending only its newest part. What is
/// stored and returned does not change.
///
/// ```
/// # use invocant_core::middleware::Window;
/// // At 100,000 tokens, drop the oldest half in one go.
/// let window = Window::new(100_000);
/// ```
///
/// Between cuts each request extends the one before it, so caches hit. A cut drops old tool results
/// first, and old steps only if that is not enough. It is saved in the log and announced by
/// [`Compacted`](crate::EventKind::Compacted).
///
/// A reply and its tool results stay or go together, and are never sent without the user message
/// that they answer. If the provider still reports an overflow, less is sent, once.
#[derive(Clone, Debug)]
pub struct Window {
    max_tokens: usize,
    trim_to: usize,
}

impl Window {
    /// Cuts a request that would pass `max_tokens` down to half of that. The limit is for the whole
    /// request, with its prompt, tools and reasoning, as the provider last counted it.
    pub fn new(max_tokens: usize) -> Self {
        Self { max_tokens, trim_to: max_tokens / 2 }
    }

    /// Cuts down to `tokens` in place of half the limit. More than nine tenths counts as that.
    #[must_use]
    pub fn trim_to(self, tokens: usize) -> Self {
        Self { trim_to: tokens.min(self.max_tokens - self.max_tokens / 10), ..self }
    }
}

impl Middleware for Window {
    fn model<'a>(
        &'a self,
        request: ModelRequest<'a>,
        next: NextModel<'a>,
    ) -> BoxFuture<'a, Result<Reply, ModelError>> {
        Box::pin(trim(self.max_tokens, self.trim_to, request, next))
    }
}

async fn trim(
    max_tokens: usize,
    trim_to: usize,
    request: ModelRequest<'_>,
    next: NextModel<'_>,
) -> Result<Reply, ModelError> {
    let mut compaction = Compaction::new(request);
    let limit = if compaction.is_forced() { trim_to } else { max_tokens };
    if let Some(room) = compaction.room_if_full(limit, trim_to) {
        cut(&mut compaction, room);
    }
    if compaction.is_forced() {
        return Ok(Reply::default());
    }
    let result = next.run(request.with_messages(&compaction.messages())).await;
    if is_overflow(&result) {
        let room = compaction.room_after_overflow();
        if cut(&mut compaction, room) {
            return next.run(request.with_messages(&compaction.messages())).await;
        }
    }
    result
}

/// Says whether anything could be cut.
fn cut(compaction: &mut Compaction<'_>, room: Room) -> bool {
    if !compaction.drop_old_output(room.target, false) {
        let edge = compaction.edge(room.target);
        if edge > 0 {
            compaction.drop_steps(edge, None, room.target);
        }
        compaction.fit_results(room);
    }
    compaction.commit()
}

pub(super) fn is_overflow(result: &Result<Reply, ModelError>) -> bool {
    result.as_ref().is_err_and(|error| error.kind() == ModelErrorKind::ContextOverflow)
}
