//! All that a call has done so far. Whatever is here survives a cancellation.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::Step;
use super::session::OpenSession;
use crate::context::{InvokeContext, Reporter};
use crate::error::{InvokeErrorKind, ModelError, ModelErrorKind, ToolError};
use crate::event::EventKind;
use crate::log::Conversation;
use crate::message::{Content, Finish, Message, Reply, ToolCall, ToolResult};
use crate::sync::Mutex;

const MAX_TOOL_CALLS: usize = 1024;

pub(crate) struct Record {
    pub(crate) reporter: Reporter,
    pub(super) conversation: Conversation,
    /// One for each call of the last reply, until their results are in the conversation.
    pub(super) open_calls: Vec<OpenCall>,
    pub(super) session: Option<Box<OpenSession>>,
    /// How many of the messages the store has confirmed, if the call uses stored history.
    pub(super) saved: Option<usize>,
    /// The index of this call's last reply, unless another has begun.
    pub(super) last_reply: Option<usize>,
    /// The parts of a long answer before that reply.
    pub(super) earlier_text: String,
}

#[derive(Default)]
pub(super) struct OpenCall {
    pub(super) started: AtomicBool,
    pub(super) result: Mutex<Option<ToolResult>>,
}

impl Record {
    /// The record of a call that starts with `message` after `conversation`.
    #[inline]
    pub(crate) fn new(
        reporter: Reporter,
        mut conversation: Conversation,
        message: Content,
        uses_history: bool,
    ) -> Self {
        if !message.is_blank() {
            if conversation.messages.is_empty() {
                conversation.messages = Vec::with_capacity(2);
            }
            conversation.push(Message::user(message));
        }
        let (open_calls, earlier_text) = Default::default();
        Self {
            reporter,
            conversation,
            open_calls,
            session: None,
            saved: uses_history.then_some(0),
            last_reply: None,
            earlier_text,
        }
    }

    pub(crate) fn context(&self) -> &InvokeContext {
        &self.reporter.context
    }

    pub(super) fn messages(&self) -> &[Message] {
        self.conversation.messages()
    }

    #[inline]
    pub(super) fn push(&mut self, message: Message) {
        self.conversation.push(message);
    }

    pub(super) fn check_input(&self) -> Step {
        match self.messages().last() {
            Some(Message::User { .. } | Message::Tool { .. }) => Ok(()),
            _ => Err(InvokeErrorKind::InvalidInput
                .because("the message is blank, and the conversation has nothing left to answer")),
        }
    }

    /// Whether [`end_step`](Self::end_step) can have anything to do.
    pub(super) fn is_followed(&self) -> bool {
        self.session.is_some() || self.reporter.is_heard()
    }

    /// Saves what is new, and waits for a stream's reader to catch up.
    pub(super) async fn end_step(&mut self) -> Step {
        if self.session.is_some() {
            Box::pin(self.save()).await?;
        }
        self.reporter.read().await;
        Ok(())
    }

    pub(super) fn reply(&self) -> Option<&Reply> {
        self.messages().get(self.last_reply?)?.as_reply()
    }

    pub(super) fn finish(&self) -> &Finish {
        self.reply().map_or(&Finish::Stop, Reply::finish)
    }

    pub(super) fn begin_reply(&mut self) {
        if self.finish() == &Finish::Paused {
            self.keep_text();
        }
        self.last_reply = None;
    }

    /// Makes the last reply's text the start of the answer that follows.
    pub(super) fn keep_text(&mut self) {
        if let Some(index) = self.last_reply.take() {
            self.earlier_text.push_str(self.conversation.messages[index].text());
        }
    }

    #[inline]
    pub(super) fn accept(&mut self, mut reply: Reply) -> Step {
        let calls = reply.tool_calls().len();
        if calls > MAX_TOOL_CALLS {
            let message =
                format!("the reply has {calls} tool calls, and the limit is {MAX_TOOL_CALLS}");
            return Err(ModelError::new(ModelErrorKind::TooLarge, message).into());
        }
        if calls > 0 {
            self.complete_calls(&mut reply);
            self.earlier_text.clear();
            self.open_calls.resize_with(calls, OpenCall::default);
        }
        self.reporter.finish_reply(&reply);
        self.last_reply = Some(self.messages().len());
        self.push(reply.into());
        Ok(())
    }

    /// Gives each call an id of its own, and `{}` for no arguments.
    fn complete_calls(&self, reply: &mut Reply) {
        let cut_off =
            (reply.finish() == &Finish::Length).then(|| reply.tool_calls.len().wrapping_sub(1));
        for index in 0..reply.tool_calls.len() {
            let (earlier, rest) = reply.tool_calls.split_at_mut(index);
            let call = &mut rest[0];
            if call.id.is_empty() || earlier.iter().any(|other| other.id == call.id) {
                let id = self.context().call_id().map_or(0, |id| id.0);
                call.id = Arc::from(format!("call_{id:016x}_{}_{index}", self.messages().len()));
            }
            if call.arguments().trim_ascii_start().is_empty() && cut_off != Some(index) {
                *call = call.clone().with_arguments("{}");
            }
        }
    }

    pub(super) fn has_open_calls(&self) -> bool {
        !self.open_calls.is_empty()
    }

    /// Moves the results into the conversation, in the model's order, and returns their number.
    /// Only at the exit can one be missing.
    #[inline]
    pub(super) fn answer_open_calls(&mut self) -> usize {
        if !self.has_open_calls() {
            return 0;
        }
        let messages = &mut self.conversation.messages;
        let (count, reply) = (self.open_calls.len(), messages.len() - 1);
        messages.reserve(count + 1);
        for (index, mut open) in self.open_calls.drain(..).enumerate() {
            let result = open.result.get_mut().take().unwrap_or_else(|| {
                let call = &messages[reply].tool_calls()[index];
                let missing = if open.started.into_inner() {
                    ToolResult::interrupted
                } else {
                    ToolResult::not_run
                };
                let result = missing(call);
                self.reporter.emit_tool(|| result_event(&result, None));
                result
            });
            messages.push(result.into());
        }
        count
    }

    pub(super) fn open_tool_calls(&self) -> &[ToolCall] {
        self.messages().last().map_or(&[], Message::tool_calls)
    }

    /// Lets in all steering messages, and says whether there were any.
    #[inline]
    pub(super) fn admit_steering(&mut self, supplied: Option<&InvokeContext>) -> bool {
        (supplied.is_some() || !self.context().steering().is_empty())
            && self.drain_steering(supplied)
    }

    fn drain_steering(&mut self, supplied: Option<&InvokeContext>) -> bool {
        let mut messages = self.context().steering().drain();
        if let Some(supplied) = supplied {
            messages.append(&mut supplied.steering().drain());
        }
        if messages.is_empty() {
            return false;
        }
        messages.into_iter().for_each(|message| self.deliver(message));
        true
    }

    /// Lets in the steering messages, or else one follow-up. With neither it closes the call's
    /// queues, in the same step as finding them empty, and returns false.
    #[inline]
    pub(super) fn admit_next_or_close(&mut self, supplied: Option<&InvokeContext>) -> bool {
        let is_empty = |context: &InvokeContext| {
            context.steering().is_empty() && context.followup().is_empty()
        };
        while !(supplied.is_none_or(is_empty) && self.context().steering().close_if_empty()) {
            if self.drain_steering(supplied) {
                return true;
            }
            if let Some(message) =
                self.context().followup().pop().or_else(|| supplied?.followup().pop())
            {
                self.deliver(message);
                return true;
            }
        }
        false
    }

    fn deliver(&mut self, content: Content) {
        if self.last_reply.is_some() {
            self.earlier_text.clear();
        }
        self.reporter.emit(|| EventKind::Delivered { content: content.clone() });
        self.push(Message::user(content));
    }

    /// The answer so far, unless that is just the text of the last reply.
    #[inline]
    pub(super) fn take_text(&mut self) -> Option<String> {
        if self.earlier_text.is_empty() && self.last_reply.is_some() {
            return None;
        }
        let streamed = self.reporter.take_streamed();
        let text = mem::take(&mut self.earlier_text);
        Some(text + self.reply().map_or(&streamed, |reply| reply.content().text()))
    }
}

pub(super) fn result_event(result: &ToolResult, error: Option<ToolError>) -> EventKind {
    EventKind::ToolResult {
        id: result.id().to_owned(),
        name: result.name().to_owned(),
        is_error: result.is_error(),
        content: result.content().clone(),
        error,
    }
}
