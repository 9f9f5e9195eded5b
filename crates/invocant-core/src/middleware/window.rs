use std::borrow::Cow;

use crate::middleware::{Middleware, NextModel};
use crate::{BoxFuture, Message, ModelError, ModelErrorKind, ModelRequest, Reply};

pub(super) const BYTES_PER_TOKEN: usize = 4;
const TOKENS_PER_IMAGE: usize = 1000;
const TOKENS_PER_MESSAGE: usize = 4;

/// Sends only the newest messages that fit a number of estimated tokens. What is stored and
/// returned does not change.
///
/// A reply and its tool results stay or go together, and are never sent without the user message
/// that they answer. The newest step is sent even if it does not fit. If the provider still reports
/// an overflow, half as much is sent, once. The estimate is a token for four bytes of text, four
/// for a message and 1,000 for an image; the system prompt, tools and reasoning are not counted.
#[derive(Clone, Debug)]
pub struct Window {
    max_tokens: usize,
}

impl Window {
    /// A window of `max_tokens`.
    pub fn new(max_tokens: usize) -> Self {
        Self { max_tokens }
    }
}

impl Middleware for Window {
    fn model<'a>(
        &'a self,
        request: ModelRequest<'a>,
        next: NextModel<'a>,
    ) -> BoxFuture<'a, Result<Reply, ModelError>> {
        Box::pin(async move {
            let sent = window(request.messages(), self.max_tokens);
            match next.run(request.with_messages(&sent)).await {
                Err(error) if error.kind() == ModelErrorKind::ContextOverflow => {
                    let fewer = window(&sent, estimate(&sent) / 2);
                    if fewer.len() == sent.len() {
                        return Err(error);
                    }
                    next.run(request.with_messages(&fewer)).await
                }
                result => result,
            }
        })
    }
}

fn window(messages: &[Message], max_tokens: usize) -> Cow<'_, [Message]> {
    let is_user = |message: &&Message| matches!(message, Message::User { is_from_loop: false, .. });
    let (older, mut newer) = messages.split_at(edge(messages, max_tokens));
    let Some(question) = older.iter().rfind(is_user) else { return newer.into() };
    let mut tokens = estimate_one(question) + estimate(newer);
    // The question takes room too, so steps go until it fits or is no longer needed.
    while let Some((_, rest)) = newer.split_first().filter(|(first, _)| !is_user(first)) {
        let results = rest.iter().map_while(Message::as_tool_result).count();
        let (step, later) = newer.split_at(1 + results);
        if tokens <= max_tokens || later.is_empty() {
            return [question].into_iter().chain(newer).cloned().collect();
        }
        (newer, tokens) = (later, tokens - estimate(step));
    }
    newer.into()
}

/// Where the newest steps that fit `max_tokens` start: at the last step, if not even that fits.
pub(super) fn edge(messages: &[Message], max_tokens: usize) -> usize {
    let (mut tokens, mut edge) = (0, None);
    for (index, message) in messages.iter().enumerate().rev() {
        tokens += estimate_one(message);
        if tokens > max_tokens && edge.is_some() {
            break;
        }
        if message.as_tool_result().is_none() {
            edge = Some(index);
        }
    }
    edge.unwrap_or(0)
}

pub(super) fn estimate(messages: &[Message]) -> usize {
    messages.iter().map(estimate_one).sum()
}

fn estimate_one(message: &Message) -> usize {
    let calls = message.tool_calls().iter().map(|call| call.name().len() + call.arguments().len());
    let bytes = message.text().len() + calls.sum::<usize>();
    let images = message.content().images().len();
    bytes.div_ceil(BYTES_PER_TOKEN) + images * TOKENS_PER_IMAGE + TOKENS_PER_MESSAGE
}
