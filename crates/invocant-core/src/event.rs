//! What a call tells its listener.

use invocant_context::{CallId, InvokeStatus};
use serde::{Deserialize, Serialize};

use crate::error::ToolError;
use crate::log::{Answer, Pending};
use crate::message::{Citation, Content, Finish, ProviderToolCall, ToolCall, Usage};

/// Something that happened in a call. Its serde form is one flat object with a `type`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Event {
    #[serde(flatten)]
    pub(crate) kind: EventKind,
    pub(crate) call_id: CallId,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) parent_id: Option<CallId>,
}

impl Event {
    /// What happened.
    pub fn kind(&self) -> &EventKind {
        &self.kind
    }

    /// The call that it happened in: the listener's own, unless that asked for
    /// [`child_events`](crate::Invocation::child_events).
    pub fn call_id(&self) -> CallId {
        self.call_id
    }

    /// That call's parent, if it is a child.
    pub fn parent_id(&self) -> Option<CallId> {
        self.parent_id
    }
}

/// The kinds of [`Event`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
#[non_exhaustive]
pub enum EventKind {
    /// A piece of a reply's text. A model that does not stream gives its text as one piece.
    #[non_exhaustive]
    Text {
        /// The piece.
        text: String,
    },
    /// A piece of the model's reasoning, which is not part of the answer.
    #[non_exhaustive]
    Reasoning {
        /// The piece.
        text: String,
    },
    /// A piece of a tool call's arguments, if the call asked for
    /// [`partial_events`](crate::Invocation::partial_events). The whole reply may have others: go
    /// by [`ModelReply`](Self::ModelReply) once it has come.
    #[non_exhaustive]
    ToolArguments {
        /// The tool call's place among those of the reply.
        index: usize,
        /// Its id, which is empty if the model gave none.
        id: String,
        /// The tool's name.
        name: String,
        /// The piece, which may be empty.
        text: String,
    },
    /// A structured answer as far as it has streamed, if the call asked for
    /// [`partial_events`](crate::Invocation::partial_events). It has not been checked, and its last
    /// string may be unfinished.
    ///
    /// A key or a number appears only when it is complete. Beyond 2 KiB, an event comes each time that the
    /// text has grown by a 32nd.
    #[non_exhaustive]
    PartialValue {
        /// The whole value so far.
        value: serde_json::Value,
    },
    /// What has streamed of the current reply no longer counts, with its reasoning, tool arguments
    /// and partial values: the request is being sent again, or a middleware changed or refused the
    /// reply. It also follows a structured answer that the model is asked to repair.
    #[non_exhaustive]
    Discard {
        /// The text to take off the end of what is shown.
        text: String,
    },
    /// A request failed and will be sent again.
    #[non_exhaustive]
    Retry {
        /// Which retry this is, from 1.
        attempt: u32,
        /// The wait before it, in milliseconds.
        delay_ms: u64,
        /// Why the request failed.
        error: String,
    },
    /// A request has failed for good, and goes to another model.
    #[non_exhaustive]
    Fallback {
        /// The name of the model that failed.
        from: String,
        /// The name of the model that is asked next.
        to: String,
        /// Why the request failed.
        error: String,
    },
    /// A request goes without a part that the model cannot take. The conversation keeps it. Or a
    /// reply goes without an image, audio or video that the model sent.
    #[non_exhaustive]
    LeftOut {
        /// The name of a setting or a tool, or a kind of content, such as "an image".
        what: String,
        /// Why it is left out.
        why: String,
    },
    /// The provider has run one of its own tools, such as a web search.
    #[non_exhaustive]
    ProviderToolCall {
        /// The tool's name, its arguments and its sources.
        #[serde(flatten)]
        call: ProviderToolCall,
    },
    /// A whole reply has entered the conversation.
    #[non_exhaustive]
    ModelReply {
        /// Its text.
        text: String,
        /// Its reasoning, which a middleware may have changed since it streamed.
        #[serde(default, skip_serializing_if = "String::is_empty")]
        reasoning: String,
        /// The tools that the provider ran for it.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        provider_tool_calls: Vec<ProviderToolCall>,
        /// Its tool calls.
        tool_calls: Vec<ToolCall>,
        /// Why the model stopped.
        finish: Finish,
        /// The tokens used, where the provider said.
        usage: Option<Usage>,
        /// The provider's id for the response.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        response_id: Option<String>,
        /// The model that answered, where the provider said.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        model: Option<String>,
        /// The sources of its claims.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        citations: Vec<Citation>,
        /// The size of the request and this reply together: the provider's count, or else an
        /// estimate. There is none if a middleware replied and asked no model.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        context_tokens: Option<u64>,
        /// The context window of the model that answered, where it is known.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        context_window: Option<u64>,
    },
    /// The loop has taken up a tool call. Its hooks run next.
    #[non_exhaustive]
    ToolCall {
        /// The tool call's id.
        id: String,
        /// The tool's name.
        name: String,
        /// The arguments as the model wrote them.
        arguments: String,
    },
    /// A tool call of this call, or of a child at any depth, waits for an answer. Give that to
    /// [`InvokeControl::answer`](crate::InvokeControl::answer). A call that resumes sends this again for
    /// each request that is still open.
    #[non_exhaustive]
    Request {
        /// What it waits for.
        request: Pending,
    },
    /// A request has been answered while the call runs, or its child was stopped.
    #[non_exhaustive]
    RequestEnded {
        /// The request's id.
        id: String,
        /// The answer, if there was one.
        answer: Option<Answer>,
    },
    /// A running tool has [reported](crate::InvokeContext::report_progress) how far it has come, or
    /// a child that it started has had a reply. That of a background child follows the tool's result.
    #[non_exhaustive]
    ToolProgress {
        /// The tool call's id.
        id: String,
        /// The tool's name.
        name: String,
        /// What the tool reported. For a child at any depth it is
        /// `{"child": {"agent": ID, "requests": COUNT, "tools": [NAMES]}}`.
        progress: serde_json::Value,
    },
    /// A tool call has its result. Every call of a reply gets one, even if it never ran. One that
    /// waits for an answer gets it in the call that resumes it.
    #[non_exhaustive]
    ToolResult {
        /// The tool call's id.
        id: String,
        /// The tool's name.
        name: String,
        /// Whether it failed, was blocked or was interrupted.
        is_error: bool,
        /// What the model reads.
        content: Content,
        /// The whole error, with what the model is not told. Think before showing it to a user.
        error: Option<ToolError>,
        /// The approver's reason, if the tool was denied.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        denial: Option<String>,
        /// The arguments that took the place of the model's, if a hook or an approver changed them.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        changed_arguments: Option<String>,
    },
    /// A steering or follow-up message has entered the conversation.
    #[non_exhaustive]
    Delivered {
        /// The message.
        content: Content,
    },
    /// A [guardrail](crate::guardrail::Guardrail) has refused a steering or follow-up message, or
    /// an answer or its reason. The call goes on without it.
    #[non_exhaustive]
    Refused {
        /// The guardrail's reason, for the user.
        reason: String,
    },
    /// Another agent has taken over.
    #[non_exhaustive]
    Handoff {
        /// The id of the agent that leaves.
        from: String,
        /// The id of the agent that goes on.
        to: String,
    },
    /// A summary is being written, which can take a while. [`Compacted`](Self::Compacted) follows for
    /// each part of it that is saved.
    #[non_exhaustive]
    Summarizing {
        /// How many messages it takes in.
        messages: u64,
    },
    /// The conversation has been cut, so the model sees less of its start from now on. What is
    /// stored and returned is still whole.
    #[non_exhaustive]
    Compacted {
        /// How many more messages the model no longer sees.
        dropped: u64,
        /// How many of the remaining tool results it sees less of.
        shortened: u64,
        /// The summary that stands in for all that was dropped, if there is one.
        summary: Option<String>,
        /// An estimate of the request that is left, with its system prompt and tools.
        #[serde(default)]
        context_tokens: u64,
        /// The context window of the model that it was cut for, where it is known.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        context_window: Option<u64>,
    },
    /// Another call holds the session, and this one waits for it.
    #[non_exhaustive]
    WaitingForSession {},
    /// The log has the command of an invocation with a [`request_id`](crate::Invocation::request_id), and
    /// its call goes to work. One that is refused or only repeats a result does not send this.
    #[non_exhaustive]
    Accepted {},
    /// The history store has confirmed a step.
    #[non_exhaustive]
    Saved {
        /// How many messages the session now has.
        messages: u64,
    },
    /// The call has ended. This is its last event.
    #[non_exhaustive]
    End {
        /// How it ended.
        status: InvokeStatus,
        /// The answer, or what had streamed of it.
        text: String,
        /// The error's message, unless it completed.
        error: Option<String>,
        /// What the conversation waits for.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pending: Vec<Pending>,
    },
}

/// A change to a call's streamed text, for [`on_chunk`](crate::Invocation::on_chunk).
///
/// ```
/// # use invocant_core::Chunk;
/// fn show(shown: &mut String, chunk: Chunk<'_>) {
///     shown.truncate(shown.len() - chunk.discarded().len());
///     shown.push_str(chunk.text());
/// }
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Chunk<'a> {
    pub(crate) text: &'a str,
    pub(crate) discarded: &'a str,
}

impl<'a> Chunk<'a> {
    /// The new text.
    pub fn text(&self) -> &'a str {
        self.text
    }

    /// The text to take off the end first, as in [`EventKind::Discard`]. Usually empty.
    pub fn discarded(&self) -> &'a str {
        self.discarded
    }
}
