//! How middleware cuts a conversation. Whatever it asks for, the cut leaves a valid request.

use std::borrow::Cow;
use std::{fmt, mem, slice};

use super::history::History;
use crate::event::EventKind;
use crate::log::{Cut, Shortened};
use crate::message::Message;
use crate::model::{Model, ModelRequest, OutputSink, Purpose, limits_in};
use crate::reporter::Reporter;
use crate::skill::LOAD_SKILL;

/// One request's conversation as it is being cut, from [`NextModel::compaction`](super::NextModel::compaction).
///
/// A *cut* changes what the model sees from then on, and deletes nothing. Make one with
/// [`drop_oldest`](Self::drop_oldest) and [`shorten_result`](Self::shorten_result),
/// [`commit`](Self::commit) it, and send the [`messages`](Self::messages) that are left.
///
/// ```
/// use invocant_core::middleware::NextModel;
/// use invocant_core::{ModelError, ModelRequest, Reply};
///
/// async fn keep_ten(request: ModelRequest<'_>, next: NextModel<'_>) -> Result<Reply, ModelError> {
///     let mut compaction = next.compaction(request);
///     if compaction.kept().len() > 40 {
///         compaction.drop_oldest(compaction.kept().len() - 10, None);
///         compaction.commit();
///     }
///     next.run(request.with_messages(&compaction.messages())).await
/// }
/// ```
pub struct Compaction<'a> {
    request: ModelRequest<'a>,
    /// Where cuts are recorded, if the request stands for the call's whole conversation.
    history: Option<&'a History>,
    reporter: &'a Reporter,
    model: &'a dyn Model,
    saving: Saving,
    /// The request's messages, without those that stand in for an earlier cut.
    rest: &'a [Message],
    cut: Cut,
    /// How many messages the last committed cut kept.
    committed_keeps: usize,
    /// How many results have been shortened since that cut.
    newly_shortened: u64,
    /// Whether `cut` is newer than the request's messages.
    is_changed: bool,
    room_for_questions: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Saving {
    On,
    Off { is_announced: bool },
}

impl<'a> Compaction<'a> {
    pub(super) fn new(
        request: ModelRequest<'a>,
        history: Option<&'a History>,
        reporter: &'a Reporter,
        model: &'a dyn Model,
    ) -> Self {
        let (messages, none) = (request.messages(), History::default());
        let (mut cut, is_changed) = history.unwrap_or(&none).current_cut();
        // Middleware further out may have changed the messages, so the head is not taken on trust.
        let head = messages.iter().take(history.map_or(0, |history| history.head));
        let rest = &messages[head.take_while(|message| is_user(message)).count()..];
        cut.keeps = if is_changed { cut.keeps.min(rest.len()) } else { rest.len() };
        let (committed_keeps, room_for_questions) = (cut.keeps, usize::MAX);
        Self {
            request,
            history,
            reporter,
            model,
            saving: Saving::On,
            rest,
            cut,
            committed_keeps,
            newly_shortened: 0,
            is_changed,
            room_for_questions,
        }
    }

    /// Whether [`Runtime::compact`](crate::Runtime::compact) asks for a cut now. Make one and return
    /// `Reply::default()`. No model answers such a request, so passing it on fails unless a later
    /// middleware does that.
    pub fn is_forced(&self) -> bool {
        self.request.purpose == Purpose::Compact
    }

    /// What the application has asked of a [forced](Self::is_forced) cut, such as what to keep.
    pub fn instructions(&self) -> Option<&'a str> {
        self.history?.instructions.as_deref()
    }

    /// Tells the listener that a summary of so many messages is being written.
    pub fn announce_summary(&self, messages: usize) {
        self.reporter.emit(|| EventKind::Summarizing { messages: messages as u64 });
    }

    /// Makes what is committed from now on hold for this request alone, and be announced as
    /// [`LeftOut`](EventKind::LeftOut). That suits a cut that only a fallback model needs.
    pub fn keep_unsaved(&mut self) {
        if self.saving == Saving::On {
            self.saving = Saving::Off { is_announced: false };
        }
    }

    /// The summary of all that has been dropped, if there is one.
    pub fn summary(&self) -> Option<&str> {
        self.cut.summary.as_deref()
    }

    /// The messages that no cut has dropped.
    pub fn kept(&self) -> &'a [Message] {
        &self.rest[self.rest.len() - self.cut.keeps..]
    }

    /// The messages to send: what stands in for those that were dropped, and then the
    /// [kept](Self::kept) ones with their results shortened.
    pub fn messages(&self) -> Cow<'a, [Message]> {
        match self.is_changed {
            true => self.cut.project(self.rest).into(),
            false => self.request.messages().into(),
        }
    }

    /// How many of the newest messages are known to have come after the last cut. The usage of any
    /// earlier reply may be that of a longer request.
    pub fn since_last_cut(&self) -> usize {
        // A fallback's last count may be of a request that was cut, and that left no trace.
        let history = self.history.filter(|_| !self.is_changed && self.saving == Saving::On);
        history.map_or(0, |history| history.fresh.min(self.request.messages().len()))
    }

    /// Drops the first `count` [kept](Self::kept) messages. A `summary` replaces the one before it,
    /// once the request's sink has [rewritten](OutputSink::rewrite_summary) it.
    ///
    /// It drops fewer where that keeps a reply with its tool results, and never drops the newest
    /// question or reply. If that leaves nothing to drop, nothing changes. With no summary it may
    /// drop more, so that the request starts with a question. The questions that are being worked
    /// on are still sent word for word, and so are the skills that the model has loaded.
    pub fn drop_oldest(&mut self, count: usize, summary: Option<String>) {
        let kept = self.kept();
        let newest = kept.iter().rposition(|it| it.is_from_user() || it.as_reply().is_some());
        let most = count.min(newest.unwrap_or(0));
        if let Some(edge) = (1..=most).rfind(|at| kept[*at].as_tool_result().is_none()) {
            self.drop_steps(edge, summary);
        }
    }

    /// Limits the [estimated](ModelRequest::estimated_tokens) tokens of the questions that
    /// [`drop_oldest`](Self::drop_oldest) still sends. The newest is sent whatever its size.
    pub fn limit_questions(&mut self, tokens: usize) {
        self.room_for_questions = tokens;
    }

    /// Whether the [kept](Self::kept) message at `index` is a tool's result, other than a skill.
    pub fn can_shorten(&self, index: usize) -> bool {
        let message = self.kept().get(index);
        message.is_some_and(|it| it.as_tool_result().is_some() && loaded_skill(it).is_none())
    }

    /// Leaves `bytes` of the two ends of the [kept](Self::kept) result at `index`, or with zero only
    /// a marker. It does nothing to a message that it [cannot shorten](Self::can_shorten).
    pub fn shorten_result(&mut self, index: usize, bytes: usize) {
        if !self.can_shorten(index) {
            return;
        }
        let back = self.kept()[index + 1..].iter().filter_map(Message::as_tool_result).count();
        match self.cut.shortened.iter_mut().find(|other| other.back == back) {
            Some(other) => other.bytes = other.bytes.min(bytes),
            None => self.cut.shortened.push(Shortened { back, bytes }),
        }
        self.newly_shortened += 1;
        self.is_changed = true;
    }

    /// Makes the changes so far last, and says whether there were any. The cut is saved in the log
    /// at once, however the request ends, and is announced by [`EventKind::Compacted`].
    ///
    /// Nothing is saved for a request that a middleware made itself, or that has lost replies on
    /// its way here, since that says nothing of the whole conversation.
    pub fn commit(&mut self) -> bool {
        let dropped = (self.committed_keeps - self.cut.keeps) as u64;
        let shortened = mem::take(&mut self.newly_shortened);
        self.committed_keeps = self.cut.keeps;
        match (self.history.filter(|_| dropped + shortened > 0), self.saving) {
            (Some(history), Saving::On) => {
                let window = limits_in(&self.reporter.context, self.model).context_window();
                let event = EventKind::Compacted {
                    dropped,
                    shortened,
                    summary: self.cut.summary.clone(),
                    context_tokens: self.request.with_messages(&self.messages()).estimated_tokens(),
                    context_window: window.map(u64::from),
                };
                history.add_cut(self.cut.clone(), event);
            }
            (Some(_), Saving::Off { is_announced: false }) => {
                self.saving = Saving::Off { is_announced: true };
                self.reporter.emit(|| EventKind::LeftOut {
                    what: "older messages".to_owned(),
                    why: "the model that stands in has no room for them".to_owned(),
                });
            }
            _ => {}
        }
        dropped + shortened > 0
    }

    /// Drops the kept messages before `edge`, which is where a question or a reply starts.
    ///
    /// Without a summary the kept steps must follow some question, so an old one may stay too.
    fn drop_steps(&mut self, mut edge: usize, summary: Option<String>) {
        let kept = self.kept();
        let is_answer = |message: &Message| {
            message.as_reply().is_some_and(|reply| reply.tool_calls().is_empty())
        };
        let mut request = mem::take(&mut self.cut.request);
        // A reply that is continued or repaired looks like an answer, so a request is over only when
        // the user says something after one.
        let mut is_answered = false;
        for message in &kept[..edge] {
            if message.is_from_user() && mem::take(&mut is_answered) {
                request.clear();
            }
            match is_user(message) {
                true => request.push(message.clone()),
                false => is_answered = is_answer(message),
            }
        }
        let next_question = kept[edge..].iter().position(Message::is_from_user);
        let is_old = next_question
            .is_some_and(|next| is_answered || kept[edge..edge + next].iter().any(is_answer));
        // The user's newest message is kept whatever its size. Earlier ones are kept only if they
        // fit.
        let last =
            request.iter().rposition(Message::is_from_user).filter(|_| next_question.is_none());
        let (mut room, mut index) = (self.room_for_questions, 0..);
        request.retain(|message| {
            let left = room.checked_sub(tokens(message));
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
        self.cut.summary =
            summary.map(|text| self.request.rewrite_summary(text)).or(self.cut.summary.take());
        let results = self.kept().iter().filter_map(Message::as_tool_result).count();
        self.cut.shortened.retain(|shortened| shortened.back < results);
        self.newly_shortened = self.newly_shortened.min(self.cut.shortened.len() as u64);
        self.is_changed = true;
    }

    fn last_question(&self, edge: usize) -> Option<Message> {
        let messages = self.request.messages();
        let before = &messages[..messages.len() - (self.cut.keeps - edge)];
        before.iter().rfind(|message| message.is_from_user()).cloned()
    }
}

impl fmt::Debug for Compaction<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Compaction").field("kept", &self.cut.keeps).finish_non_exhaustive()
    }
}

/// The instructions of a skill, if `message` is the result that loaded one.
fn loaded_skill(message: &Message) -> Option<&str> {
    let result = message.as_tool_result()?;
    (result.name() == LOAD_SKILL && !result.is_error()).then(|| message.text())
}

fn tokens(message: &Message) -> usize {
    ModelRequest::new(slice::from_ref(message)).estimated_tokens() as usize
}

fn is_user(message: &Message) -> bool {
    matches!(message, Message::User { .. })
}
