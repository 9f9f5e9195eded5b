use invocant_core::middleware::{Compaction, Middleware, NextModel};
use invocant_core::{BoxFuture, ModelError, ModelRequest, Reply};

use crate::overflow::Tries;
use crate::size::Size;
use crate::sizing::{self, Room};

/// Keeps a long conversation within a number of tokens by sending only its newest part. What is
/// stored and returned does not change.
///
/// ```
/// # use invocant_middleware::Window;
/// // At 100,000 tokens, drop the oldest half in one go.
/// let window = Window::new(100_000);
/// // The same when the model's own window is nearly full, or at 200,000 tokens if that is sooner.
/// let window = Window::for_model().at_most(200_000);
/// ```
///
/// Between cuts each request extends the one before it, so caches hit. A cut drops old tool results
/// first, and old steps only if that is not enough. It is saved in the log and announced by
/// [`Compacted`](invocant_core::EventKind::Compacted).
///
/// A reply and its tool results stay or go together, and are never sent without the user message
/// that they answer. If the provider still reports an overflow, less is sent until it fits. That cut
/// is saved only if the model then answers.
#[derive(Clone, Debug)]
pub struct Window {
    size: Size,
    trim_to: Option<usize>,
}

impl Window {
    /// Cuts a request that would pass `max_tokens` down to half of that. The limit is for the whole
    /// request, with its prompt, tools and reasoning, as the provider last counted it.
    pub fn new(max_tokens: usize) -> Self {
        Self { size: Size::fixed(max_tokens), trim_to: None }
    }

    /// Takes its limit from the [limits](NextModel::limits) of the model that is asked, and leaves room
    /// for the reply. If those are not known, it cuts only when the provider reports an overflow.
    ///
    /// The limit is nine tenths of what the window leaves beside a reply. A reply counts as the request's
    /// `max_output_tokens`, up to half the window, or else as the model's longest, up to a quarter.
    pub fn for_model() -> Self {
        Self { size: Size::OF_MODEL, trim_to: None }
    }

    /// Keeps the limit to `max_tokens`, however much the model has room for.
    #[must_use]
    pub fn at_most(self, max_tokens: usize) -> Self {
        Self { size: self.size.at_most(max_tokens), ..self }
    }

    /// Cuts down to `tokens` in place of half the limit. More than nine tenths counts as that.
    #[must_use]
    pub fn trim_to(self, tokens: usize) -> Self {
        Self { trim_to: Some(tokens), ..self }
    }
}

impl Middleware for Window {
    fn model<'a>(
        &'a self,
        request: ModelRequest<'a>,
        next: NextModel<'a>,
    ) -> BoxFuture<'a, Result<Reply, ModelError>> {
        let limit = self.size.tokens(request, next.limits());
        let trim_to = self.trim_to.map_or(limit / 2, |tokens| tokens.min(limit - limit / 10));
        Box::pin(trim(limit, trim_to, request, next))
    }
}

async fn trim(
    max_tokens: usize,
    trim_to: usize,
    request: ModelRequest<'_>,
    next: NextModel<'_>,
) -> Result<Reply, ModelError> {
    let mut compaction = next.compaction(request);
    let limit = if compaction.is_forced() { trim_to } else { max_tokens };
    if let Some(room) = sizing::room_if_full(request, &compaction, limit, trim_to) {
        cut(&mut compaction, room);
        compaction.commit();
    }
    if compaction.is_forced() {
        return Ok(Reply::default());
    }
    let mut tries = Tries::default();
    loop {
        let result = next.run(request.with_messages(&compaction.messages())).await;
        let Some(room) = tries.room_after(request, &result, &mut compaction) else { return result };
        cut(&mut compaction, room);
        if !tries.has_gained(&compaction) {
            return result;
        }
    }
}

fn cut(compaction: &mut Compaction<'_>, room: Room) {
    if !sizing::drop_old_output(compaction, room.target, false) {
        compaction.limit_questions(room.target / 2);
        compaction.drop_oldest(sizing::edge(compaction, room.target), None);
        sizing::fit_results(compaction, room);
    }
}
