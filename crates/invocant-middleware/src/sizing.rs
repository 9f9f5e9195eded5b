//! What [`Window`](crate::Window) and [`Summarize`](crate::Summarize) share: when a conversation is
//! too long, and how much of it must go. Sizes are in estimated tokens.
//!
//! A *step* is a user's message, or a reply with its tool results. Steps stay or go whole. The
//! *edge* is the index of the first message that stays.

use std::slice;

use invocant_core::middleware::Compaction;
use invocant_core::{Finish, Message, ModelRequest, Reply};

/// What [`ModelRequest::estimated_tokens`] assumes.
pub(crate) const BYTES_PER_TOKEN: usize = 4;
/// Dropping a smaller result would save little more than its marker takes.
const SMALL_RESULT_TOKENS: usize = 128;
const DROPPED_RESULT_TOKENS: usize = 14;
/// A result that is cut to fit keeps at least this much.
const LEAST_RESULT_BYTES: usize = 1024;
/// Added to both sides of a ratio, so that a short request's fixed overhead does not skew it.
const SMOOTHING_TOKENS: f64 = 1000.0;
/// The least that [`ModelRequest::estimated_tokens`] gives a document that is not text.
const LEAST_DOCUMENT_TOKENS: usize = 1000;

/// How long the messages may be, and how long they should be after a cut.
#[derive(Clone, Copy)]
pub(crate) struct Room {
    pub(crate) limit: usize,
    pub(crate) target: usize,
}

/// The room for messages in a request of `max_tokens`, if they no longer fit.
///
/// Where the provider has said how long an earlier request was, that decides, and corrects the
/// estimate of the rest.
pub(crate) fn room_if_full(
    request: ModelRequest<'_>,
    compaction: &Compaction<'_>,
    max_tokens: usize,
    trim_to: usize,
) -> Option<Room> {
    let fixed = request.with_messages(&[]).estimated_tokens() as usize;
    let estimated = fixed + tokens(&compaction.messages());
    let (total, ratio) = match reported(compaction, fixed) {
        Some(Count { reported, guessed, added }) => {
            let ratio = (reported as f64 + SMOOTHING_TOKENS) / (guessed as f64 + SMOOTHING_TOKENS);
            let ratio = ratio.clamp(0.5, BYTES_PER_TOKEN as f64);
            (reported + (added as f64 * ratio) as usize, ratio)
        }
        None => (estimated, 1.0),
    };
    // The messages get at least a quarter of the room. Otherwise a large system prompt would
    // leave so little that every turn needed another cut.
    let for_messages = |tokens: usize| {
        let tokens = (tokens as f64 / ratio) as usize;
        tokens.saturating_sub(fixed).max(tokens / 4)
    };
    let room = Room { limit: for_messages(max_tokens), target: for_messages(trim_to) };
    // If even a cut leaves the request too long, the messages fill their room before the next one.
    let can_fit = (fixed + room.target) as f64 * ratio <= max_tokens as f64;
    let allowed = if can_fit { room.target } else { room.limit };
    (total > max_tokens && estimated - fixed > allowed).then_some(room)
}

/// The size of an earlier request, by the provider's count and by our estimate.
struct Count {
    reported: usize,
    guessed: usize,
    /// The estimate of what has been added since.
    added: usize,
}

/// The last count since the last cut that is the size of one request.
fn reported(compaction: &Compaction<'_>, fixed: usize) -> Option<Count> {
    let messages = compaction.messages();
    let mut fresh = messages.iter().enumerate().rev().take(compaction.since_last_cut());
    let (index, usage) = fresh.find_map(|(index, message)| {
        Some((index, message.as_reply().filter(|reply| !took_steps(reply))?.usage()?))
    })?;
    let (earlier, later) = messages.split_at(index);
    let (reported, guessed) = (usage.context_tokens() as usize, fixed + tokens(earlier));
    // Some servers report only what they had not cached. No tokenizer fits this much in a token.
    let least = earlier.iter().map(|message| message.text().len()).sum::<usize>() / 16;
    // Others search and do not say so. No text takes more than a token for each byte.
    let most = (guessed + SMOOTHING_TOKENS as usize).saturating_mul(BYTES_PER_TOKEN);
    let is_credible =
        reported >= least && (reported <= most || earlier.iter().any(is_not_all_text));
    is_credible.then(|| Count { reported, guessed, added: later.iter().map(least_size).sum() })
}

/// Whether the provider ran tools of its own. Its model then read the conversation once for each
/// step, and the usage is the sum.
fn took_steps(reply: &Reply) -> bool {
    !reply.provider_tool_calls().is_empty() || *reply.finish() == Finish::Paused
}

/// Whether a model may read far more in `message` than its text: files, search results or thoughts.
fn is_not_all_text(message: &Message) -> bool {
    let content = message.content();
    let has_thought = |reply: &Reply| reply.usage().is_some_and(|it| it.reasoning_tokens() > 0);
    content.images().len() + content.documents().len() + content.audio().len() > 0
        || message.as_reply().is_some_and(|reply| took_steps(reply) || has_thought(reply))
}

/// The size of a message that the provider is about to count. One scanned page can have as many
/// bytes as a book, so a document's size is no reason for a cut when the truth is a request away.
fn least_size(message: &Message) -> usize {
    let files = message.content().documents().iter().filter(|it| it.text().is_none());
    let guessed = files.map(|file| size(&Message::user(file.clone())) - size(&Message::user("")));
    size(message) - guessed.map(|it| it.saturating_sub(LEAST_DOCUMENT_TOKENS)).sum::<usize>()
}

/// Drops the oldest tool results until the rest fits `target`, and says whether it does.
/// If it would not and `only_if_enough` is set, nothing is dropped.
pub(crate) fn drop_old_output(
    compaction: &mut Compaction<'_>,
    target: usize,
    only_if_enough: bool,
) -> bool {
    let shown = compaction.messages();
    let kept = &shown[shown.len() - compaction.kept().len()..];
    let mut total = tokens(&shown);
    // The model has not yet read the results that follow its last reply, so they must stay.
    let seen = kept.iter().rposition(|message| message.as_reply().is_some()).unwrap_or(0);
    let mut dropped = Vec::new();
    for index in (0..seen).filter(|index| compaction.can_shorten(*index)) {
        let size = size(&kept[index]);
        if total > target && size > SMALL_RESULT_TOKENS {
            total -= size - DROPPED_RESULT_TOKENS;
            dropped.push(index);
        }
    }
    if total <= target || !only_if_enough {
        dropped.into_iter().for_each(|index| compaction.shorten_result(index, 0));
    }
    total <= target
}

/// How many of the kept messages have to go for the others to fit `target`.
pub(crate) fn edge(compaction: &Compaction<'_>, target: usize) -> usize {
    let shown = compaction.messages();
    let (head, kept) = shown.split_at(shown.len() - compaction.kept().len());
    // The newest user message or reply is never dropped, nor is anything after it, because the
    // model has yet to respond to that part.
    let newest =
        kept.iter().rposition(|message| message.is_from_user() || message.as_reply().is_some());
    // The summary and the user's question are still sent after a cut, so they count against the
    // target. Otherwise the cut would be too small, and the next turn would cut again.
    let question = kept
        .iter()
        .rposition(Message::is_from_user)
        .filter(|at| *at < start_of_newest(kept, target));
    let stays = tokens(head) + question.map_or(0, |at| size(&kept[at]));
    let edge = start_of_newest(kept, target.saturating_sub(stays).max(target / 4));
    let (older, newer) = kept.split_at(edge.min(newest.unwrap_or(0)));
    // The request that is being worked on would stay anyway, so dropping only that gains nothing.
    let is_only_the_request = older.iter().all(is_user) && !newer.iter().any(Message::is_from_user);
    if is_only_the_request { 0 } else { older.len() }
}

/// If even the newest step is too long, cuts the middle out of its longest results.
pub(crate) fn fit_results(compaction: &mut Compaction<'_>, room: Room) {
    let shown = compaction.messages();
    if tokens(&shown) <= room.limit {
        return;
    }
    let kept = &shown[shown.len() - compaction.kept().len()..];
    let results =
        Vec::from_iter((0..kept.len()).rev().filter(|index| compaction.can_shorten(*index)));
    let mut sizes = Vec::from_iter(results.iter().map(|index| kept[*index].text().len()));
    let others = tokens(&shown).saturating_sub(sizes.iter().sum::<usize>() / BYTES_PER_TOKEN);
    let mut bytes = room.target.saturating_sub(others).saturating_mul(BYTES_PER_TOKEN);
    // The short ones stay whole, and the long ones share what is left.
    sizes.sort_unstable();
    let mut share = usize::MAX;
    for (done, size) in sizes.iter().enumerate() {
        share = bytes / (sizes.len() - done);
        if *size > share {
            break;
        }
        bytes -= size;
    }
    let bytes = share.max(LEAST_RESULT_BYTES);
    for index in results {
        if kept[index].text().len() > bytes + LEAST_RESULT_BYTES {
            compaction.shorten_result(index, bytes);
        }
    }
}

/// Where the newest steps that fit `max_tokens` start: at the last step, if not even that fits.
fn start_of_newest(messages: &[Message], max_tokens: usize) -> usize {
    let (mut tokens, mut edge) = (0, None);
    for (index, message) in messages.iter().enumerate().rev() {
        tokens += size(message);
        if tokens > max_tokens && edge.is_some() {
            break;
        }
        if message.as_tool_result().is_none() {
            edge = Some(index);
        }
    }
    edge.unwrap_or(0)
}

pub(crate) fn tokens(messages: &[Message]) -> usize {
    ModelRequest::new(messages).estimated_tokens() as usize
}

fn size(message: &Message) -> usize {
    tokens(slice::from_ref(message))
}

fn is_user(message: &Message) -> bool {
    matches!(message, Message::User { .. })
}
