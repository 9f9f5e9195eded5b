//! A reply that met its token limit before it said anything.

use crate::error::{ModelError, ModelErrorKind};
use crate::message::{Finish, Reply};
use crate::model::ModelRequest;

/// Fails for such a reply. It is not retried, since the same limit would be spent in the same way.
/// A continuation passes: its call has a text, and a limit of its own.
pub(super) fn check(reply: &Reply, request: &ModelRequest<'_>) -> Result<(), ModelError> {
    let is_empty = || reply.tool_calls().is_empty() && reply.content().is_blank();
    if reply.finish() != &Finish::Length || !is_empty() || request.continues_a_reply() {
        return Ok(());
    }
    let message = "the model reached its token limit before it wrote any answer, as when it spends \
                   all its tokens on reasoning: raise max_output_tokens, or lower the reasoning effort";
    Err(ModelError::new(ModelErrorKind::InvalidReply, message))
}
