//! What the workflow holds between turns: positions and what waits, and never the conversation.

use std::collections::{BTreeMap, VecDeque};
use std::mem;
use std::time::SystemTime;

use invocant_core::{Answer, InvokeStatus, Pending};

use crate::call::{Call, Message, Progress};
use crate::outcome::Outcome;
use crate::size::{MAX_TURN, MAX_UPDATES, json_size};
use crate::wire::{AnswerTo, Then, TurnInput, TurnOutput};

const MAX_MESSAGES: usize = 1024;
const EXPIRED: &str = "the request expired before anybody answered it";

pub(crate) struct State {
    pub(crate) call: Call,
    pub(crate) progress: Progress,
    /// Each request, and when it expires.
    pending: Vec<(Pending, Option<SystemTime>)>,
    /// The answers that the log does not have yet, each with the number of the update that waits
    /// for its receipt.
    answers: VecDeque<(AnswerTo, Option<u64>)>,
    updates: u64,
    pub(crate) receipts: BTreeMap<u64, Result<(), String>>,
    is_suspended: bool,
    /// Why this run takes no more updates.
    closed: Option<&'static str>,
}

/// What a turn was given.
pub(crate) struct Given {
    steering: usize,
    has_answer: bool,
}

impl Given {
    pub(crate) fn of(input: &TurnInput) -> Self {
        Self { steering: input.progress.steering.len(), has_answer: input.answer.is_some() }
    }
}

impl State {
    pub(crate) fn new(mut call: Call) -> Self {
        Self {
            progress: call.progress.take().unwrap_or_default(),
            call,
            pending: Vec::new(),
            answers: VecDeque::new(),
            updates: 0,
            receipts: BTreeMap::new(),
            is_suspended: false,
            closed: None,
        }
    }

    fn unanswered(&self) -> impl Iterator<Item = &(Pending, Option<SystemTime>)> {
        let is_answered = |id: &str| self.answers.iter().any(|(answer, _)| answer.id == id);
        self.pending.iter().filter(move |(request, _)| !is_answered(request.id()))
    }

    pub(crate) fn pending(&self) -> Vec<Pending> {
        self.unanswered().map(|(request, _)| request.clone()).collect()
    }

    pub(crate) fn check_message(&self, message: &Message) -> Result<(), String> {
        self.closed.map_or(Ok(()), Err)?;
        let Progress { steering, returned, follow_ups, .. } = &self.progress;
        if message.is_blank() {
            return Err("the message is blank".to_owned());
        }
        if steering.len() + returned.len() + follow_ups.len() >= MAX_MESSAGES
            || json_size(&(steering, returned, follow_ups, message)) > MAX_UPDATES
        {
            return Err(format!(
                "at most {MAX_MESSAGES} steering messages and follow-ups can be undelivered, of \
                 {MAX_UPDATES} bytes in all"
            ));
        }
        let answer = self.answers.iter().map(|(answer, _)| json_size(answer)).max();
        self.check_room(json_size(message) + answer.unwrap_or(0))
    }

    pub(crate) fn check_answer(&self, answer: &AnswerTo) -> Result<(), String> {
        self.closed.map_or(Ok(()), Err)?;
        if !self.unanswered().any(|(request, _)| request.id() == answer.id) {
            return Err(
                "nothing waits under that id: it is unknown, answered or expired".to_owned()
            );
        }
        if json_size(answer) > MAX_UPDATES {
            return Err(format!("an answer can have at most {MAX_UPDATES} bytes"));
        }
        self.check_room(json_size(answer))
    }

    /// Until the log has the call's own message, that goes into each turn too.
    fn check_room(&self, bytes: usize) -> Result<(), String> {
        if json_size(&(&self.call, &self.progress)) + bytes > MAX_TURN {
            return Err(format!(
                "with the call's message and those that wait, a turn would have more than \
                 {MAX_TURN} bytes: send something shorter"
            ));
        }
        Ok(())
    }

    /// Queues an answer, and gives the number under which its receipt will be.
    pub(crate) fn add_answer(&mut self, answer: AnswerTo, now: SystemTime) -> Result<u64, String> {
        // No timer runs during a turn, and one that has fired may not have been seen yet.
        self.expire(now);
        self.check_answer(&answer)?;
        self.updates += 1;
        self.answers.push_back((answer, Some(self.updates)));
        Ok(self.updates)
    }

    pub(crate) fn expire(&mut self, now: SystemTime) {
        let expired = self.unanswered().filter(|(_, expiry)| expiry.is_some_and(|at| at <= now));
        let denials = Vec::from_iter(expired.map(|(request, _)| {
            (AnswerTo { id: request.id().to_owned(), answer: Answer::deny(EXPIRED) }, None)
        }));
        self.answers.extend(denials);
    }

    pub(crate) fn next_expiry(&self) -> Option<SystemTime> {
        self.unanswered().filter_map(|(_, expiry)| *expiry).min()
    }

    pub(crate) fn is_waiting(&self) -> bool {
        self.is_suspended && self.answers.is_empty()
    }

    /// Whether [`Progress`] is all that a next run would need.
    pub(crate) fn is_portable(&self) -> bool {
        self.pending.is_empty() && self.answers.is_empty()
    }

    /// The input of the next turn. It has at most one answer, so that if the turn refuses it, the
    /// workflow knows which answer was refused.
    pub(crate) fn next_turn(&self) -> TurnInput {
        TurnInput {
            call: self.call.clone(),
            progress: Progress {
                key: self.progress.key.clone(),
                steered: self.progress.steered,
                steering: self.progress.steering.clone(),
                ..Progress::default()
            },
            answer: self.answers.front().map(|(answer, _)| answer.clone()),
            stop: None,
        }
    }

    /// Takes a turn's output, and gives the call's outcome if that was its end.
    pub(crate) fn take(
        &mut self,
        given: &Given,
        mut output: TurnOutput,
        now: SystemTime,
    ) -> Option<Outcome> {
        self.call.traceparent = self.call.traceparent.take().or(output.traceparent);
        self.is_suspended = matches!(output.then, Then::Wait);
        let has_new_steering = self.progress.steering.len() > given.steering;
        let (receipt, outcome) = match output.then {
            // A failed turn may not have saved the steering messages that it took, so its count is
            // ignored. The closing turn reads the true count from the log.
            Then::End(outcome) if outcome.status() != InvokeStatus::Completed => {
                output.left_over.retain(|message| !self.progress.steering.contains(message));
                self.advance(None, output.left_over);
                return Some(*outcome);
            }
            Then::End(outcome) => (Ok(()), Some(*outcome).filter(|_| !has_new_steering)),
            Then::Refuse(why) => (Err(why), None),
            Then::GoOn | Then::Wait => (Ok(()), None),
        };
        if given.has_answer
            && let Some((_, Some(update))) = self.answers.pop_front()
        {
            self.receipts.insert(update, receipt);
        }
        self.advance(output.steered, output.left_over);

        let (known, new_expiry) =
            (mem::take(&mut self.pending), self.call.expiry().map(|wait| now + wait));
        for request in output.pending {
            let before = known.iter().find(|(other, _)| other.id() == request.id());
            self.pending.push((request, before.map_or(new_expiry, |(_, expiry)| *expiry)));
        }

        // A completed call that has left steering messages untaken has no turns for a follow-up.
        let Progress { steering, follow_ups, .. } = &mut self.progress;
        if outcome.is_some() && steering.is_empty() && !follow_ups.is_empty() {
            steering.push(follow_ups.remove(0));
            return None;
        }
        outcome
    }

    /// Forgets the messages that the log has now counted, but for those that came back.
    pub(crate) fn advance(&mut self, steered: Option<u64>, left_over: Vec<Message>) {
        self.progress.returned.extend(left_over);
        let Some(steered) = steered else { return };
        let taken = steered.saturating_sub(self.progress.steered.unwrap_or(0));
        let waiting = &mut self.progress.steering;
        waiting.drain(..usize::try_from(taken).unwrap_or(usize::MAX).min(waiting.len()));
        (self.progress.steered, self.call.message) = (Some(steered), Message::default());
    }

    pub(crate) fn close(&mut self) {
        let why = "the call has ended";
        self.closed = Some(why);
        self.pending.clear();
        for update in mem::take(&mut self.answers).into_iter().filter_map(|(_, update)| update) {
            self.receipts.insert(update, Err(why.to_owned()));
        }
    }

    /// The input of the next run.
    pub(crate) fn hand_over(&mut self) -> Call {
        self.closed = Some("the workflow is continuing as new: send this again");
        let mut call = self.call.clone();
        call.progress = Some(self.progress.clone());
        call
    }

    pub(crate) fn undelivered(&self) -> Vec<Message> {
        let own = Some(&self.call.message).filter(|message| !message.is_blank());
        own.into_iter()
            .chain(&self.progress.returned)
            .chain(&self.progress.steering)
            .chain(&self.progress.follow_ups)
            .cloned()
            .collect()
    }
}
