//! How long a request may be.

use invocant_core::ModelRequest;
use invocant_core::model::ModelLimits;

/// The limit of a [`Window`](crate::Window) or a [`Summarize`](crate::Summarize).
#[derive(Clone, Copy, Debug)]
pub(crate) struct Size {
    pub(crate) max_tokens: usize,
    follows_model: bool,
}

impl Size {
    pub(crate) const OF_MODEL: Self = Self { max_tokens: usize::MAX, follows_model: true };

    pub(crate) fn fixed(max_tokens: usize) -> Self {
        Self { max_tokens, follows_model: false }
    }

    pub(crate) fn at_most(self, max_tokens: usize) -> Self {
        Self { max_tokens: max_tokens.min(self.max_tokens), ..self }
    }

    pub(crate) fn tokens(self, request: ModelRequest<'_>, limits: ModelLimits) -> usize {
        let room = room_at(limits, request).filter(|_| self.follows_model);
        room.map_or(self.max_tokens, |room| room.min(self.max_tokens))
    }
}

/// How long a request to a model may be, with room for its reply and for error in the estimate.
pub(crate) fn room_at(limits: ModelLimits, request: ModelRequest<'_>) -> Option<usize> {
    let beside_reply = limits.context_window().map_or(u32::MAX, |window| {
        let most = limits.max_output_tokens().unwrap_or(u32::MAX);
        // Many models can fill their whole window with one reply, and hardly ever do.
        let asked = request.settings().max_output_tokens().map(|asked| asked.min(window / 2));
        window - asked.unwrap_or(window / 4).min(most)
    });
    let room = limits.max_input_tokens()?.min(beside_reply) as usize;
    Some(room - room / 10)
}
