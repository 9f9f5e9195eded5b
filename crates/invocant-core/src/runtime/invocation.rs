use std::fmt;
use std::time::Duration;

use invocant_context::{Budget, CancellationToken, Extensions, InvokeContext};
use minijinja::value::Serde;
use serde::Serialize;

use crate::agent::AgentRef;
use crate::agent::prompt::Variables;
use crate::call::{Input, Overrides};
use crate::event::{Chunk, Event};
use crate::listener::Listener;
use crate::log::{Answer, Conversation};
use crate::message::Content;

/// One call's agent, message and options, for any entry point of a [`Runtime`](crate::Runtime).
///
/// An option wins over the context that the call takes, and does not change that context.
///
/// ```
/// # use std::time::Duration;
/// let invocation = invocant_core::Invocation::new("support", "Where is order 7?")
///     .session_id("alice")
///     .system_prompt_appendix("It is 09:00 UTC.")
///     .timeout(Duration::from_secs(60));
/// ```
#[must_use = "an invocation does nothing until it is given to a runtime"]
pub struct Invocation(pub(super) Options);

pub(super) struct Options {
    pub(super) agent: AgentRef,
    pub(super) input: Input,
    pub(super) origin: Origin,
    pub(super) session_id: Option<String>,
    pub(super) appendix: Option<String>,
    pub(super) skills: Option<Vec<String>>,
    pub(super) extensions: Extensions,
    pub(super) conversation: Option<Conversation>,
    pub(super) token: Option<CancellationToken>,
    pub(super) timeout: Option<Duration>,
    pub(super) answer_wait: Duration,
    pub(super) budget: Budget,
    pub(super) variables: Variables,
    pub(super) overrides: Option<Box<Overrides>>,
    pub(super) listener: Listener,
    pub(super) hears_children: bool,
    pub(super) handoff_enabled: bool,
    pub(super) resumes_agent: bool,
    pub(super) has_two_commands: bool,
}

/// Where the call's context comes from.
pub(super) enum Origin {
    Runtime,
    Supplied(InvokeContext),
    Parent(InvokeContext),
}

impl Invocation {
    /// A call to a registered agent by id, or to an [`Agent`](crate::Agent) value.
    ///
    /// A blank message is refused, unless the invocation brings [answers](Self::answer) or is for
    /// [`compact`](crate::Runtime::compact). To go on with a call, use [`resume`](Self::resume).
    pub fn new(agent: impl Into<AgentRef>, message: impl Into<Content>) -> Self {
        Self(Options {
            agent: agent.into(),
            input: Input {
                message: Some(message.into()).filter(|it| !it.is_blank()),
                ..Input::default()
            },
            origin: Origin::Runtime,
            session_id: None,
            appendix: None,
            skills: None,
            extensions: Extensions::default(),
            conversation: None,
            token: None,
            timeout: None,
            answer_wait: Duration::ZERO,
            budget: Budget::new(),
            variables: Variables::new(),
            overrides: None,
            listener: Listener::default(),
            hears_children: false,
            handoff_enabled: false,
            resumes_agent: false,
            has_two_commands: false,
        })
    }

    /// Sets the scope of history and memory. A call that would be stored under `""` or `"unknown"`
    /// fails with [`InvalidInput`](crate::InvokeErrorKind::InvalidInput).
    pub fn session_id(mut self, id: impl AsRef<str>) -> Self {
        self.0.session_id = Some(id.as_ref().into());
        self
    }

    /// Goes on from `conversation`. The call then neither loads nor saves stored history.
    ///
    /// The result of a stored call is refused while its tool calls are open: go on in its session.
    /// In any other, a tool call with no result is answered as interrupted. A result with no call fails the call.
    ///
    /// A stored call's result that went through JSON is not refused, since it looks like any other.
    pub fn conversation(mut self, conversation: Conversation) -> Self {
        self.0.conversation = Some(conversation);
        self
    }

    /// Sets text for the end of the system prompt. It is never rendered as a template, and never
    /// enters the conversation. For what changes with each call, use a [`note`](Self::note).
    pub fn system_prompt_appendix(mut self, appendix: impl AsRef<str>) -> Self {
        self.0.appendix = Some(appendix.as_ref().into());
        self
    }

    /// Tells the model something that changes with each call, such as the time.
    ///
    /// The note follows the message into the conversation and stays there, marked as not the user's.
    /// Unlike an appendix that changes, it leaves the start of the request as it was, so providers'
    /// caches still hit. A blank note adds nothing.
    ///
    /// It is added just before the call's next model request, so a call that makes none drops it.
    pub fn note(mut self, text: impl Into<String>) -> Self {
        self.0.input.notes.extend(Some(text.into()).filter(|text| !text.trim().is_empty()));
        self
    }

    /// Answers one of the requests that a suspended conversation has [pending](crate::Pending).
    ///
    /// With a blank message the suspended call goes on. With any other, the answers take effect and
    /// that message then starts a new call. If requests are left, the call suspends again.
    /// A stored call that still runs, in any process, is given the answer at once.
    ///
    /// The answer is saved before it is acted on, and the first one wins. The same one again runs
    /// nothing twice, and does not undo a cancel or a limit. Another, or one for an unknown id, fails the call as
    /// [`InvalidAnswer`](crate::InvokeErrorKind::InvalidAnswer) and changes nothing.
    ///
    /// A call that still runs applies its own hooks and extensions to the answer, and this invocation then
    /// gives that call's result. Answers that come with a message wait for the session instead. With a
    /// message, a denial ends the child that asked, and an approval lets it finish first. If the tool is
    /// gone, or a child's tool cannot take the changed arguments, the model that called it reads an error.
    ///
    /// ```
    /// # use invocant_core::{Answer, Invocation};
    /// # let id = "";
    /// let resume = Invocation::new("support", "").session_id("ada").answer(id, Answer::approve());
    /// ```
    pub fn answer(mut self, id: impl Into<String>, answer: Answer) -> Self {
        self.0.input.answers.push((id.into(), answer));
        self
    }

    /// Has a call that can do nothing but wait for [answers](crate::InvokeControl::answer) wait this long
    /// before it suspends. It holds its session meanwhile. By default it suspends at once.
    ///
    /// If the call is cancelled, its open requests hold up no later message.
    pub fn wait_for_answers(mut self, duration: Duration) -> Self {
        self.0.answer_wait = duration;
        self
    }

    /// Starts with the agent that the conversation's last call ended with, and keeps the hooks of
    /// those that handed off to it. The agent that is named takes a conversation that has had no
    /// call. Off by default.
    pub fn resume_agent(mut self, resume: bool) -> Self {
        self.0.resumes_agent = resume;
        self
    }

    /// Sets the active skills, by id, in place of the context's.
    pub fn skills(mut self, ids: impl IntoIterator<Item: Into<String>>) -> Self {
        self.0.skills = Some(ids.into_iter().map(Into::into).collect());
        self
    }

    /// Sets a variable of the agent's prompt template. Its value is only ever data.
    pub fn variable(mut self, name: impl Into<String>, value: impl Serialize) -> Self {
        self.0.variables.push((name.into(), Serde(value).into()));
        self
    }

    /// Adds a value for [`InvokeContext::extension`], in place of any other of its type.
    pub fn extension<T: Send + Sync + 'static>(mut self, value: T) -> Self {
        self.0.extensions.insert(value);
        self
    }

    /// Takes session, skills and appendix from `context`, and not from the runtime. Its hooks and
    /// extensions are added to the runtime's.
    ///
    /// The call adds its usage to the context's metrics, and reads a built context's queues as well
    /// as its own. Of this and [`child_of`](Self::child_of), the later counts.
    pub fn context(mut self, context: InvokeContext) -> Self {
        self.0.origin = Origin::Supplied(context);
        self
    }

    /// Makes the call a child of the one that `parent` belongs to.
    ///
    /// It inherits session, hooks, [hidden tools](Self::hidden_tools), extensions, deadline and
    /// budget, adds its usage to the parent's, and is cancelled when the parent ends. It has its own
    /// conversation and queues, and no skills, appendix or stored history.
    ///
    /// If the tool that starts it is [idempotent](crate::Tool::idempotent), it can wait for an answer, and
    /// goes on after a kill. Otherwise a tool call of the child's that needs an answer is blocked.
    pub fn child_of(mut self, parent: &InvokeContext) -> Self {
        self.0.origin = Origin::Parent(parent.clone());
        self
    }

    /// Cancels the call when `token` is cancelled. Cancelling the call leaves `token` alone.
    pub fn cancellation_token(mut self, token: CancellationToken) -> Self {
        self.0.token = Some(token);
        self
    }

    /// Fails the call if it has not ended this long after the entry point was called.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.0.timeout = Some(timeout);
        self
    }

    /// Limits what the call and its children use together.
    pub fn budget(mut self, budget: Budget) -> Self {
        self.0.budget = budget;
        self
    }

    /// Lets the agent pass the call to those that it [lists](crate::AgentBuilder::handoff). Off by default.
    pub fn enable_handoff(mut self, enable: bool) -> Self {
        self.0.handoff_enabled = enable;
        self
    }

    /// Calls `callback` with each piece of this call's text, and never a child's.
    ///
    /// It runs inside the call's context and poll, so it should not block. If it panics the call goes on.
    pub fn on_chunk(mut self, callback: impl Fn(Chunk<'_>) + Send + Sync + 'static) -> Self {
        self.0.listener.on_chunk = Some(Box::new(callback));
        self
    }

    /// Calls `callback` with each [`ToolCall`](crate::EventKind::ToolCall) and
    /// [`ToolResult`](crate::EventKind::ToolResult) event, in the same way as [`on_chunk`](Self::on_chunk).
    pub fn on_tool_event(mut self, callback: impl Fn(&Event) + Send + Sync + 'static) -> Self {
        self.0.listener.on_tool_event = Some(Box::new(callback));
        self
    }

    /// Calls `callback` with every event, in the same way as [`on_chunk`](Self::on_chunk). The last
    /// is [`End`](crate::EventKind::End), unless the call's future is dropped.
    pub fn on_event(mut self, callback: impl Fn(&Event) + Send + Sync + 'static) -> Self {
        self.0.listener.on_event = Some(Box::new(callback));
        self
    }

    /// Adds [`ToolArguments`](crate::EventKind::ToolArguments) and
    /// [`PartialValue`](crate::EventKind::PartialValue) to the call's events. Off by default.
    pub fn partial_events(mut self, send: bool) -> Self {
        self.0.listener.wants_partial = send;
        self
    }

    /// Passes the events of this call's children, and of theirs, to its stream and its event
    /// callbacks. Each has the child's id and its parent's. Off by default.
    pub fn child_events(mut self, hear: bool) -> Self {
        self.0.hears_children = hear;
        self
    }
}

impl fmt::Debug for Invocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Invocation")
            .field("agent", &self.0.agent.id())
            .field("session_id", &self.0.session_id)
            .finish_non_exhaustive()
    }
}
