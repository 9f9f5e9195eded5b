//! What [`Window`](super::Window) and [`Summarize`](super::Summarize) share: when a conversation is
//! too long, and how to cut it.
//!
//! A *step* is a user's message, or a reply with its tool results. Steps stay or go whole. The
//! *edge* is the index of the first message that stays.

use std::borrow::Cow;

use crate::event::EventKind;
use crate::log::{Cut, Shortened};
use crate::message::Message;
use crate::model::{History, ModelRequest, estimate};
use crate::skill::LOAD_SKILL;

/// Dropping a smaller result would save little more than its marker takes.
const SMALL_RESULT_TOKENS: usize = 128;
const DROPPED_RESULT_TOKENS: usize = 14;
/// A result that is cut to fit keeps at least this much.
const LEAST_RESULT_BYTES: usize = 1024;
/// Added to both sides of a ratio, so that a short request's fixed overhead does not skew it.
const SMOOTHING_TOKENS: f64 = 1000.0;

/// One request's conversation, as it is being cut. Sizes are in estimated tokens.
pub(super) struct Compaction<'a> {
    request: ModelRequest<'a>,
    /// The request's messages, without those that stand in for an earlier cut.
    rest: &'a [Message],
    cut: Cut,
    /// How many messages the last committed cut kept.
    committed_keeps: usize,
    /// How many results have been shortened since that cut.
    newly_shortened: u64,
    /// Whether `cut` is newer than the request's messages.
    is_changed: bool,
}

/// How long the messages may be, and how long they should be after a cut.
#[derive(Clone, Copy)]
pub(super) struct Room {
    pub(super) limit: usize,
    pub(super) target: usize,
}

impl<'a> Compaction<'a> {
    pub(super) fn new(request: ModelRequest<'a>) -> Self {
        let (messages, none) = (request.messages(), History::default());
        let history = request.history.unwrap_or(&none);
        let (mut cut, is_changed) = history.current_cut();
        // Middleware further out may have changed the messages, so the head is not taken on trust.
        let head = messages.iter().take(history.head);
        let rest = &messages[head.take_while(|message| is_user(message)).count()..];
        cut.keeps = if is_changed { cut.keeps.min(rest.len()) } else { rest.len() };
        Self { request, rest, committed_keeps: cut.keeps, newly_shortened: 0, cut, is_changed }
    }

    pub(super) fn is_forced(&self) -> bool {
        self.request.history.is_some_and(|history| history.is_forced)
    }

    pub(super) fn summary(&self) -> Option<&str> {
        self.cut.summary.as_deref()
    }

    /// `text` as the middleware further out would have rewritten it in a reply.
    pub(super) fn rewritten(&self, text: String) -> String {
        self.request.rewriting.iter().fold(text, |text, rewriting| rewriting.whole(&text))
    }

    /// The messages to send.
    pub(super) fn messages(&self) -> Cow<'a, [Message]> {
        match self.is_changed {
            true => self.cut.project(self.rest).into(),
            false => self.request.messages().into(),
        }
    }

    /// The messages that no cut has dropped.
    pub(super) fn kept(&self) -> &'a [Message] {
        &self.rest[self.rest.len() - self.cut.keeps..]
    }

    /// The room for messages in a request of `max_tokens`, if they no longer fit.
    ///
    /// Where the provider has said how long an earlier request was, that decides, and corrects the
    /// estimate of the rest.
    pub(super) fn room_if_full(&self, max_tokens: usize, trim_to: usize) -> Option<Room> {
        let fixed = estimate::of_request(&self.request.with_messages(&[])) as usize;
        let estimated = fixed + tokens(&self.messages());
        let (total, ratio) = match self.reported(fixed) {
            Some((reported, guessed)) => {
                let ratio =
                    (reported as f64 + SMOOTHING_TOKENS) / (guessed as f64 + SMOOTHING_TOKENS);
                let ratio = ratio.clamp(0.5, 4.0);
                (reported + ((estimated - guessed) as f64 * ratio) as usize, ratio)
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
        (total > max_tokens && estimated - fixed > room.target).then_some(room)
    }

    /// The room after the provider has refused the request as too long.
    pub(super) fn room_after_overflow(&self) -> Room {
        let half = tokens(&self.messages()) / 2;
        Room { limit: half, target: half / 2 }
    }

    /// The input tokens of the last request since the last cut: as reported, and as estimated.
    fn reported(&self, fixed: usize) -> Option<(usize, usize)> {
        let (messages, history) = (self.request.messages(), self.request.history?);
        let mut fresh = messages.iter().enumerate().rev().take(history.fresh);
        let (index, usage) =
            fresh.find_map(|(index, message)| Some((index, message.as_reply()?.usage()?)))?;
        let (reported, earlier) = (usage.input_tokens() as usize, &messages[..index]);
        // Some servers report only what they had not cached. No tokenizer fits this much in a token.
        let is_credible =
            reported >= earlier.iter().map(|message| message.text().len()).sum::<usize>() / 16;
        (is_credible && !self.is_changed).then(|| (reported, fixed + tokens(earlier)))
    }

    /// Drops the oldest tool results until the rest fits `target`, and says whether it does.
    /// If it would not and `only_if_enough` is set, nothing is dropped.
    pub(super) fn drop_old_output(&mut self, target: usize, only_if_enough: bool) -> bool {
        let shown = self.cut.project(self.rest);
        let mut total = tokens(&shown);
        // The model has not yet read the results that follow its last reply, so they must stay.
        let seen = shown.iter().rposition(|message| message.as_reply().is_some()).unwrap_or(0);
        let mut dropped = Vec::new();
        for (index, back) in results(&shown).into_iter().rev() {
            let size = tokens(&shown[index..=index]);
            if total > target && index < seen && size > SMALL_RESULT_TOKENS {
                total -= size - DROPPED_RESULT_TOKENS;
                dropped.push(Shortened { back, bytes: 0 });
            }
        }
        if total <= target || !only_if_enough {
            dropped.into_iter().for_each(|shortened| self.shorten(shortened));
        }
        total <= target
    }

    /// How many of the kept messages have to go for the others to fit `target`.
    pub(super) fn edge(&self, target: usize) -> usize {
        let shown = self.cut.project(self.rest);
        let kept = &shown[self.cut.head_len()..];
        // The newest user message or reply is never dropped, nor is anything after it, because the
        // model has yet to respond to that part.
        let newest =
            kept.iter().rposition(|message| is_from_user(message) || message.as_reply().is_some());
        let size = |message: &Message| tokens(std::slice::from_ref(message));
        // The summary and the user's question are still sent after a cut, so they count against the
        // target. Otherwise the cut would be too small, and the next turn would cut again.
        let question =
            kept.iter().rposition(is_from_user).filter(|at| *at < edge(kept, target, size));
        let stays =
            tokens(&shown[..self.cut.head_len()]) + question.map_or(0, |at| size(&kept[at]));
        let edge = edge(kept, target.saturating_sub(stays).max(target / 4), size);
        let (older, newer) = kept.split_at(edge.min(newest.unwrap_or(0)));
        // The request that is being worked on would stay anyway, so dropping only that gains nothing.
        let is_only_the_request = older.iter().all(is_user) && !newer.iter().any(is_from_user);
        if is_only_the_request { 0 } else { older.len() }
    }

    /// Drops the first `edge` kept messages. The user's request stays word for word while it is being
    /// worked on, and so do the skills that the model has loaded.
    ///
    /// Without a summary the kept steps must follow some question, so an old one may stay too.
    pub(super) fn drop_steps(&mut self, mut edge: usize, summary: Option<String>, target: usize) {
        let kept = self.kept();
        let is_answer = |message: &Message| {
            message.as_reply().is_some_and(|reply| reply.tool_calls().is_empty())
        };
        let mut request = std::mem::take(&mut self.cut.request);
        // A reply that is continued or repaired looks like an answer, so a request is over only when
        // the user says something after one.
        let mut is_answered = false;
        for message in &kept[..edge] {
            if is_from_user(message) && std::mem::take(&mut is_answered) {
                request.clear();
            }
            match is_user(message) {
                true => request.push(message.clone()),
                false => is_answered = is_answer(message),
            }
        }
        let next_question = kept[edge..].iter().position(is_from_user);
        let is_old = next_question
            .is_some_and(|next| is_answered || kept[edge..edge + next].iter().any(is_answer));
        // The user's newest message is kept whatever its size. Earlier ones are kept only if they
        // fit.
        let last = request.iter().rposition(is_from_user).filter(|_| next_question.is_none());
        let (mut room, mut index) = (target / 2, 0..);
        request.retain(|message| {
            let left = room.checked_sub(tokens(std::slice::from_ref(message)));
            room = left.unwrap_or(room);
            index.next() == last || left.is_some()
        });
        if is_old && (summary.is_some() || next_question == Some(0)) {
            request.clear();
        }
        if summary.is_none() && self.cut.summary.is_none() && request.is_empty() && edge > 0 {
            // A request cannot start with a reply.
            match next_question {
                Some(next) => edge += next,
                None => request.extend(self.last_question(edge)),
            }
        }

        for text in kept[..edge].iter().filter_map(loaded_skill) {
            if !self.cut.skills.iter().any(|skill| skill == text) {
                self.cut.skills.push(text.to_owned());
            }
        }
        (self.cut.request, self.cut.keeps) = (request, kept.len() - edge);
        self.cut.summary = summary.or(self.cut.summary.take());
        let results = self.kept().iter().filter_map(Message::as_tool_result).count();
        self.cut.shortened.retain(|shortened| shortened.back < results);
        self.newly_shortened = self.newly_shortened.min(self.cut.shortened.len() as u64);
        self.is_changed = true;
    }

    fn last_question(&self, edge: usize) -> Option<Message> {
        let messages = self.request.messages();
        let before = &messages[..messages.len() - (self.cut.keeps - edge)];
        before.iter().rfind(|message| is_from_user(message)).cloned()
    }

    /// If even the newest step is too long, cuts the middle out of its longest results.
    pub(super) fn fit_results(&mut self, room: Room) {
        let shown = self.cut.project(self.rest);
        if tokens(&shown) <= room.limit {
            return;
        }
        let results = results(&shown);
        let mut sizes = Vec::from_iter(results.iter().map(|(index, _)| shown[*index].text().len()));
        let others =
            tokens(&shown).saturating_sub(sizes.iter().sum::<usize>() / estimate::BYTES_PER_TOKEN);
        let mut bytes =
            room.target.saturating_sub(others).saturating_mul(estimate::BYTES_PER_TOKEN);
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
        for (index, back) in results {
            if shown[index].text().len() > bytes + LEAST_RESULT_BYTES {
                self.shorten(Shortened { back, bytes });
            }
        }
    }

    fn shorten(&mut self, shortened: Shortened) {
        match self.cut.shortened.iter_mut().find(|other| other.back == shortened.back) {
            Some(other) => other.bytes = other.bytes.min(shortened.bytes),
            None => self.cut.shortened.push(shortened),
        }
        self.newly_shortened += 1;
        self.is_changed = true;
    }

    /// Puts the cut into the log, if it differs from the last one there, and says whether it did.
    pub(super) fn commit(&mut self) -> bool {
        let dropped = (self.committed_keeps - self.cut.keeps) as u64;
        let shortened = std::mem::take(&mut self.newly_shortened);
        self.committed_keeps = self.cut.keeps;
        if let Some(history) = self.request.history.filter(|_| dropped + shortened > 0) {
            let summary = self.cut.summary.clone();
            history.add_cut(self.cut.clone(), EventKind::Compacted { dropped, shortened, summary });
        }
        dropped + shortened > 0
    }
}

/// Where the newest steps that fit `max_tokens` start: at the last step, if not even that fits.
fn edge(messages: &[Message], max_tokens: usize, size: impl Fn(&Message) -> usize) -> usize {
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

/// The instructions of a skill, if `message` is the result that loaded one.
fn loaded_skill(message: &Message) -> Option<&str> {
    let result = message.as_tool_result()?;
    (result.name() == LOAD_SKILL && !result.is_error()).then(|| message.text())
}

/// Each tool result that may be shortened, newest first: its index, and how many results follow it.
fn results(messages: &[Message]) -> Vec<(usize, usize)> {
    let all =
        messages.iter().enumerate().rev().filter(|(_, message)| message.as_tool_result().is_some());
    let all = all.enumerate().filter(|(_, (_, message))| loaded_skill(message).is_none());
    all.map(|(back, (index, _))| (index, back)).collect()
}

fn tokens(messages: &[Message]) -> usize {
    estimate::of_request(&ModelRequest::new(messages)) as usize
}

fn is_user(message: &Message) -> bool {
    matches!(message, Message::User { .. })
}

fn is_from_user(message: &Message) -> bool {
    matches!(message, Message::User { is_from_loop: false, .. })
}
