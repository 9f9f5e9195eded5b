use std::borrow::Cow;

use super::compaction::{Compaction, Room, edge, is_from_user, loaded_skill};
use crate::BoxFuture;
use crate::error::{ModelError, ModelErrorKind};
use crate::log::Cut;
use crate::message::{Message, Reply};
use crate::middleware::{Middleware, NextModel};
use crate::model::{ModelRequest, estimate};

/// Keeps a long conversation within a number of tokens by sending only its newest part. What is
/// stored and returned does not change.
///
/// ```
/// # use invocant_core::middleware::Window;
/// // At 100,000 tokens, drop the oldest half in one go.
/// let window = Window::new(100_000).trim_to(50_000);
/// ```
///
/// A reply and its tool results stay or go together, and are never sent without the user message
/// that they answer. If the provider still reports an overflow, less is sent, once.
#[derive(Clone, Debug)]
pub struct Window {
    max_tokens: usize,
    trim_to: Option<usize>,
}

impl Window {
    /// A window of `max_tokens`.
    ///
    /// Without [`trim_to`](Self::trim_to) it slides: once it is full it moves at every turn, and no
    /// provider's cache can serve the request. It then goes by an estimate of the messages alone, a
    /// token for four bytes of text, four for a message and 1,000 for an image, and sends the newest
    /// step even if that does not fit.
    pub fn new(max_tokens: usize) -> Self {
        Self { max_tokens, trim_to: None }
    }

    /// Makes the window stand still until the request would pass its limit, and then cut that down
    /// to `tokens`. Between cuts each request extends the one before it, so caches hit. Half the
    /// limit is a good start, and more than nine tenths counts as that.
    ///
    /// A cut drops old tool results first, and old steps only if that is not enough. It is saved in
    /// the log and announced by [`Compacted`](crate::EventKind::Compacted). The limit is for the whole
    /// request, with its prompt, tools and reasoning, as the provider last counted it.
    #[must_use]
    pub fn trim_to(self, tokens: usize) -> Self {
        Self { trim_to: Some(tokens.min(self.max_tokens - self.max_tokens / 10)), ..self }
    }
}

impl Middleware for Window {
    fn model<'a>(
        &'a self,
        request: ModelRequest<'a>,
        next: NextModel<'a>,
    ) -> BoxFuture<'a, Result<Reply, ModelError>> {
        match self.trim_to {
            Some(trim_to) => Box::pin(trim(self.max_tokens, trim_to, request, next)),
            None => Box::pin(slide(self.max_tokens, request, next)),
        }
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

async fn slide(
    max_tokens: usize,
    request: ModelRequest<'_>,
    next: NextModel<'_>,
) -> Result<Reply, ModelError> {
    let all = request.messages();
    let sent = newest(all, max_tokens);
    let result = next.run(request.with_messages(&with_skills(all, &sent))).await;
    if is_overflow(&result) {
        let fewer = newest(&sent, size_of_all(&sent) / 2);
        if fewer.len() < sent.len() {
            return next.run(request.with_messages(&with_skills(all, &fewer))).await;
        }
    }
    result
}

fn newest(messages: &[Message], max_tokens: usize) -> Cow<'_, [Message]> {
    let (older, mut newer) = messages.split_at(edge(messages, max_tokens, size));
    let Some(question) = older.iter().rfind(|message| is_from_user(message)) else {
        return newer.into();
    };
    let mut tokens = size(question) + size_of_all(newer);
    // The question takes room too, so steps go until it fits or is no longer needed.
    while let Some((_, rest)) = newer.split_first().filter(|(first, _)| !is_from_user(first)) {
        let results = rest.iter().map_while(Message::as_tool_result).count();
        let (step, later) = newer.split_at(1 + results);
        if tokens <= max_tokens || later.is_empty() {
            return [question].into_iter().chain(newer).cloned().collect();
        }
        (newer, tokens) = (later, tokens - size_of_all(step));
    }
    newer.into()
}

/// `sent`, after the instructions of the loaded skills that it has left behind.
fn with_skills<'a>(all: &[Message], sent: &'a [Message]) -> Cow<'a, [Message]> {
    let mut cut = Cut::default();
    for text in all.iter().filter_map(loaded_skill) {
        let is_shown = sent.iter().filter_map(loaded_skill).any(|shown| shown == text);
        if !is_shown && !cut.skills.iter().any(|skill| skill == text) {
            cut.skills.push(text.to_owned());
        }
    }
    if cut.skills.is_empty() {
        sent.into()
    } else {
        cut.head().chain(sent.iter().cloned()).collect()
    }
}

fn size_of_all(messages: &[Message]) -> usize {
    messages.iter().map(size).sum()
}

/// The sliding window's estimate, which leaves out reasoning.
fn size(message: &Message) -> usize {
    let calls = message.tool_calls().iter().map(|call| call.name().len() + call.arguments().len());
    let (content, text) = (message.content(), message.text().len());
    let beside_text = estimate::of_content(content) - estimate::of_bytes(text);
    (estimate::of_bytes(text + calls.sum::<usize>()) + beside_text + estimate::TOKENS_PER_MESSAGE)
        as usize
}
