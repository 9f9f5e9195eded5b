//! A child's way to its parent's log, which is to it what a store is to a topmost call.

use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use invocant_context::InvokeContext;

use crate::call_state::CallState;
use crate::children::{Children, EarlierChild, Pause, Terms};
use crate::error::{Failure, InvokeErrorKind};
use crate::log::{ChildRecord, Fact, Kind, PlacedFact, in_order, key};
use crate::mail::Mail;
use crate::message::{Content, Message};
use crate::tool_state;

pub(super) struct Uplink {
    /// The context of the tool call that started the child.
    tool: InvokeContext,
    record: Arc<ChildRecord>,
    /// Whether the parent's log has that record.
    is_named: bool,
    pub(super) terms: Terms,
    /// Whether the child's command has been taken. Until then it sends nothing.
    pub(super) is_open: bool,
    /// How many of the child's messages and facts the parent has.
    sent: (usize, usize),
    /// The number of the last step that was sent, until it is known to be saved.
    unconfirmed: Option<u64>,
    answers_heard: usize,
}

/// A child's log so far.
pub(super) type Entries<'a> = (&'a [Message], &'a [PlacedFact]);

impl Uplink {
    /// Links a child to the running tool that started it, if one did, and gives the child's earlier entries.
    pub(super) fn new(
        child: &InvokeContext,
        agent: &str,
        message: Option<&Content>,
    ) -> Option<(Box<Self>, Vec<Kind>)> {
        let tool = CallState::of(child)?.parent.as_ref()?;
        let (index, mail) = (tool_state::index(tool)?, &CallState::of(tool)?.mail);
        let input = key::fingerprint(message.unwrap_or(&Content::default()));
        let (terms, earlier) = tool_state::children(tool)?.join(agent, input)?;
        let is_named = earlier.is_some();
        let EarlierChild { record, entries } = earlier.unwrap_or_else(|| {
            let record = ChildRecord {
                id: mail.next_id(),
                index,
                agent: agent.into(),
                input,
                background: None,
            };
            EarlierChild { record: Arc::new(record), entries: Vec::new() }
        });
        let messages = entries.iter().filter(|entry| matches!(entry, Kind::Message(_))).count();
        let uplink = Self {
            tool: tool.clone(),
            record,
            is_named,
            terms,
            is_open: false,
            sent: (messages, entries.len() - messages),
            unconfirmed: None,
            answers_heard: 0,
        };
        Some((Box::new(uplink), entries))
    }

    pub(super) fn is_saved(&self, log: Entries<'_>) -> bool {
        !self.has_unsent(log) && self.unconfirmed.is_none()
    }

    fn has_unsent(&self, (messages, facts): Entries<'_>) -> bool {
        self.is_open && self.sent != (messages.len(), facts.len())
    }

    /// Sends all that is new as one step.
    pub(super) fn send(&mut self, log @ (messages, facts): Entries<'_>) {
        let Some((mail, children)) = self.parent().filter(|_| self.has_unsent(log)) else { return };
        let entries = in_order(messages, self.sent.0, facts.get(self.sent.1..).unwrap_or_default());
        let step = Fact::Child { id: self.record.id, entries: entries.into(), used: None };
        let named = (!self.is_named).then(|| Fact::ChildStarted(self.record.clone()));
        let sent = children.while_running(|| mail.send(named.into_iter().chain([step])));
        (self.is_named, self.sent) = (true, (messages.len(), facts.len()));
        if let Some((number, parent)) = sent {
            self.unconfirmed = self.terms.is_durable.then_some(number);
            parent.into_iter().for_each(Waker::wake);
        }
    }

    /// Says that the parent has the last fact already, since it came from there.
    pub(super) fn skip_fact(&mut self) {
        self.sent.1 += 1;
    }

    pub(super) fn poll_save(
        &mut self,
        log: Entries<'_>,
        cx: &Context<'_>,
    ) -> Poll<Result<(), Failure>> {
        self.send(log);
        let Some((mail, children)) = self.parent() else { return Poll::Ready(Ok(())) };
        if children.is_left() {
            let why = "the tool that started this child has been left, and will start it again";
            return Poll::Ready(Err(InvokeErrorKind::Cancelled.because(why)));
        }
        if let Some(step) = self.unconfirmed {
            if !ready!(mail.poll_saved(self.record.id, step, cx.waker())) {
                return Poll::Ready(
                    Err(InvokeErrorKind::Store.because("the history store failed")),
                );
            }
            self.unconfirmed = None;
        }
        Poll::Ready(Ok(()))
    }

    /// The answers that the parent has taken since the last time, for any of its children.
    pub(super) fn new_answers(&mut self, waker: &Waker) -> Vec<Fact> {
        let Some((mail, _)) = self.parent() else { return Vec::new() };
        let answers = mail.answers(self.record.id, self.answers_heard, waker);
        self.answers_heard += answers.len();
        answers
    }

    /// The message with this number among those that the parent's model has sent.
    pub(super) fn steering(&self, number: usize) -> Option<Arc<str>> {
        self.parent()?.0.steering(self.record.id, number)
    }

    /// Tells the tool that it has to run again for this child.
    pub(super) fn pause(&self, (messages, facts): Entries<'_>, why: Pause) {
        let child =
            EarlierChild { record: self.record.clone(), entries: in_order(messages, 0, facts) };
        if let Some((_, children)) = self.parent() {
            children.pause(child, why);
        }
    }

    fn parent(&self) -> Option<(&Mail, &Children)> {
        Some((&CallState::of(&self.tool)?.mail, tool_state::children(&self.tool)?))
    }
}

impl Drop for Uplink {
    fn drop(&mut self) {
        self.parent().inspect(|(mail, _)| mail.leave(self.record.id));
    }
}
