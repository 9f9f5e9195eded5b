use std::any::Any;
use std::borrow::Cow;
use std::fmt;

use serde_json::Value;

use super::attempts::ResendNote;
use super::relay::{Piece, Relay};
use super::{History, ModelSettings, Progress, ProviderTool, Rewriting, ToolChoice};
use crate::event::EventKind;
use crate::message::{Finish, Message, ProviderToolCall, Usage};
use crate::reporter::Reporter;
use crate::tool::{Tool, schema};

static NO_SETTINGS: ModelSettings = ModelSettings::new();

/// One request to a [`Model`](crate::Model). It borrows everything, so copying it is free.
#[derive(Clone, Copy)]
pub struct ModelRequest<'a> {
    pub(crate) system_prompt: &'a str,
    /// Where the appendix starts, with the blank line before it.
    pub(crate) appendix_at: usize,
    pub(crate) messages: &'a [Message],
    /// False if no message has a document or audio, which saves reading them all at each turn.
    pub(crate) may_have_attachments: bool,
    pub(crate) tools: &'a [Tool],
    pub(crate) tool_choice: &'a ToolChoice,
    pub(crate) output_schema: Option<&'a Value>,
    /// The output schema in its declared order, where a type declares one.
    pub(crate) output_schema_json: Option<&'a str>,
    pub(crate) settings: &'a ModelSettings,
    pub(crate) provider_tools: &'a [ProviderTool],
    pub(crate) retries: u32,
    /// Set for each attempt, after the middleware.
    pub(crate) resend_notes: &'a [ResendNote],
    /// Where the reply streams to.
    pub(crate) reporter: Option<&'a Reporter>,
    /// What rewrites it on the way there.
    pub(crate) rewriting: Option<&'a Rewriting<'a>>,
    /// The way to cut the call's conversation, while the messages still stand for all of it.
    pub(crate) history: Option<&'a History>,
    /// Set for each attempt, after the middleware.
    pub(crate) progress: Option<&'a Progress<'a>>,
    /// Set in a copy that has left its call's task, in place of the reporter and the progress.
    pub(crate) relay: Option<&'a Relay>,
    pub(crate) relays_stream: bool,
}

impl<'a> ModelRequest<'a> {
    /// A request with no prompt and no tools, whose text streams to nobody.
    pub fn new(messages: &'a [Message]) -> Self {
        Self {
            system_prompt: "",
            appendix_at: 0,
            messages,
            may_have_attachments: true,
            tools: &[],
            tool_choice: &ToolChoice::Auto,
            output_schema: None,
            output_schema_json: None,
            settings: &NO_SETTINGS,
            provider_tools: &[],
            retries: 0,
            resend_notes: &[],
            reporter: None,
            rewriting: None,
            history: None,
            progress: None,
            relay: None,
            relays_stream: true,
        }
    }

    /// The whole system prompt, appendix included. It may be empty.
    pub fn system_prompt(&self) -> &'a str {
        self.system_prompt
    }

    /// The system prompt cut in two where a cache mark belongs: what calls share, and the appendix
    /// with the blank line before it. Either may be empty.
    pub fn system_prompt_parts(&self) -> (&'a str, &'a str) {
        self.system_prompt.split_at(self.appendix_at)
    }

    /// The conversation. Each tool call in it is followed by its result.
    pub fn messages(&self) -> &'a [Message] {
        self.messages
    }

    /// Whether the loop is asking for more after a reply that met its token limit. The answer may
    /// then be empty, since there may have been nothing left to say.
    pub fn continues_a_reply(&self) -> bool {
        let mut messages = self.messages.iter();
        let last =
            messages.rfind(|message| !matches!(message, Message::User { is_from_loop: true, .. }));
        last.and_then(Message::as_reply).is_some_and(|reply| reply.finish() == &Finish::Length)
    }

    /// The tools that the model may call. The conversation may hold calls to others.
    pub fn tools(&self) -> &'a [Tool] {
        self.tools
    }

    /// Whether the model must call a tool.
    pub fn tool_choice(&self) -> &'a ToolChoice {
        self.tool_choice
    }

    /// In a structured call, the JSON Schema of the answer. It always describes an object.
    pub fn output_schema(&self) -> Option<&'a Value> {
        self.output_schema
    }

    /// [`output_schema`](Self::output_schema) as JSON text, with its properties in their declared
    /// order, which a `Value` does not keep. Send this: a model answers in the order that it reads.
    pub fn output_schema_json(&self) -> Option<Cow<'a, str>> {
        let declared = self.output_schema_json.map(Cow::Borrowed);
        declared.or_else(|| Some(schema::text(self.output_schema?).into()))
    }

    /// How the model is to answer. A model that acts on this
    /// [says so](crate::Model::supports_settings).
    pub fn settings(&self) -> &'a ModelSettings {
        self.settings
    }

    /// The tools that the provider is to run itself. A model that acts on this
    /// [says so](crate::Model::supports_provider_tools).
    pub fn provider_tools(&self) -> &'a [ProviderTool] {
        self.provider_tools
    }

    /// How often this request has failed and been sent again, resends included: 0 the first time.
    pub fn retries(&self) -> u32 {
        self.retries
    }

    /// The latest note of this type that an earlier attempt at this request gave to
    /// [`ModelError::with_resend`](crate::ModelError::with_resend).
    pub fn resend_note<T: Any>(&self) -> Option<&'a T> {
        self.resend_notes.iter().rev().find_map(|note| note.downcast_ref())
    }

    /// Replaces the system prompt. If it still ends in the appendix, the cache mark stays before that.
    #[must_use]
    pub fn with_system_prompt(self, system_prompt: &'a str) -> Self {
        let shared = system_prompt.strip_suffix(self.system_prompt_parts().1);
        Self { system_prompt, appendix_at: shared.unwrap_or(system_prompt).len(), ..self }
    }

    /// Replaces the messages that are sent. The call's conversation does not change.
    #[must_use]
    pub fn with_messages(self, messages: &'a [Message]) -> Self {
        // With fewer replies this is another request, or a part that says nothing of the whole.
        let replies = |messages: &[Message]| messages.iter().filter_map(Message::as_reply).count();
        let history = self.history.filter(|_| replies(messages) >= replies(self.messages));
        Self { messages, may_have_attachments: true, history, ..self }
    }

    /// Replaces the tools that the model is shown. What the loop will run does not change.
    #[must_use]
    pub fn with_tools(self, tools: &'a [Tool]) -> Self {
        Self { tools, ..self }
    }

    /// Replaces the tool choice.
    #[must_use]
    pub fn with_tool_choice(self, tool_choice: &'a ToolChoice) -> Self {
        Self { tool_choice, ..self }
    }

    /// Asks for an answer that fits a JSON Schema.
    #[must_use]
    pub fn with_output_schema(self, schema: &'a Value) -> Self {
        Self { output_schema: Some(schema), output_schema_json: None, ..self }
    }

    /// Replaces the settings.
    #[must_use]
    pub fn with_settings(self, settings: &'a ModelSettings) -> Self {
        Self { settings, ..self }
    }

    /// Replaces the tools that the provider is to run itself.
    #[must_use]
    pub fn with_provider_tools(self, provider_tools: &'a [ProviderTool]) -> Self {
        Self { provider_tools, ..self }
    }

    /// Keeps the reply from streaming, for a middleware that must see all of it before anyone
    /// else does. The listener then gets the final text as one piece.
    #[must_use]
    pub fn without_streaming(self) -> Self {
        Self { reporter: None, relays_stream: false, ..self }
    }

    /// Passes on a piece of the answer, and waits while the call's reader is behind.
    pub async fn stream_text(&self, text: &str) {
        self.stream("", text).await;
    }

    /// Passes on a piece of the model's reasoning, and waits while the call's reader is behind.
    pub async fn stream_reasoning(&self, text: &str) {
        self.stream(text, "").await;
    }

    pub(super) async fn stream(&self, reasoning: &str, text: &str) {
        if let Some(relay) = self.relay.filter(|_| self.relays_stream) {
            return relay
                .stream(Piece::Text { reasoning: reasoning.into(), text: text.into() })
                .await;
        }
        self.report_output(reasoning.len() + text.len());
        let Some(reporter) = self.reporter else { return };
        match self.rewriting {
            None => reporter.stream(reasoning, text),
            Some(rewriting) => {
                let ready = rewriting.pass(reasoning, text);
                reporter.stream(&ready.reasoning, &ready.text);
            }
        }
        reporter.pause().await;
    }

    /// Passes on a piece of a tool call's arguments, and waits while the call's reader is behind.
    ///
    /// `index` is the call's place among the reply's tool calls. Give `id` and `name` with each
    /// piece; the id may be empty. An empty piece announces the call. The bytes count as in
    /// [`report_output`](Self::report_output).
    pub async fn stream_tool_arguments(&self, index: usize, id: &str, name: &str, text: &str) {
        if let Some(relay) = self.relay.filter(|_| self.relays_stream) {
            let (id, name, text) = (id.into(), name.into(), text.into());
            return relay.stream(Piece::ToolArguments { index, id, name, text }).await;
        }
        self.report_output(text.len());
        // Arguments can be rewritten only when they are whole.
        if let Some(reporter) = self.reporter.filter(|_| self.rewriting.is_none()) {
            reporter.stream_partial(|| EventKind::ToolArguments {
                index,
                id: id.to_owned(),
                name: name.to_owned(),
                text: text.to_owned(),
            });
            reporter.pause().await;
        }
    }

    /// Passes on a finished use of a provider's tool ahead of the reply, and waits while the call's
    /// reader is behind. Keep to the reply's order: those that remain are passed on with it.
    pub async fn stream_provider_tool_call(&self, call: &ProviderToolCall) {
        if let Some(relay) = self.relay.filter(|_| self.relays_stream) {
            return relay.stream(Piece::ProviderToolCall(Box::new(call.clone()))).await;
        }
        if let Some(progress) = self.progress {
            progress.note_provider_tool_call(call);
        }
        self.announce(call);
        if let Some(reporter) = self.reporter {
            reporter.read().await;
        }
    }

    pub(crate) fn announce(&self, call: &ProviderToolCall) {
        if let Some(reporter) = self.reporter {
            reporter.emit(|| EventKind::ProviderToolCall { call: call.clone() });
        }
    }

    /// Notes the provider's count so far, in place of any earlier one. If the attempt is then
    /// cancelled or fails, this is counted and the rest is estimated.
    ///
    /// `Usage::default()` says that the server has taken up the request and given no count yet.
    pub fn report_usage(&self, usage: Usage) {
        if let Some(progress) = self.progress {
            progress.seen().usage = Some(usage);
        } else if let Some(relay) = self.relay {
            relay.note(|notes| notes.usage = Some(usage));
        }
    }

    /// Notes further bytes of output that are not streamed, for the estimate of an attempt that does
    /// not finish.
    pub fn report_output(&self, bytes: usize) {
        if let Some(progress) = self.progress {
            progress.note_output(bytes);
        } else if let Some(relay) = self.relay {
            relay.note(|notes| notes.output_bytes = notes.output_bytes.saturating_add(bytes));
        }
    }

    /// Tells the listener and the log that a part of this request is not sent, such as `"an image"`
    /// or `"temperature"`. Neither text may quote a message. Each is told once for a request,
    /// whichever of its attempts report it.
    pub fn report_left_out(&self, what: &str, why: &str) {
        if let Some(progress) = self.progress {
            progress.left_out(what, why);
        } else if let Some(relay) = self.relay {
            relay.note(|notes| notes.left_out.push((what.to_owned(), why.to_owned())));
        }
    }
}

impl fmt::Debug for ModelRequest<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ModelRequest")
            .field("messages", &self.messages.len())
            .field("tools", &self.tools)
            .field("tool_choice", &self.tool_choice)
            .finish_non_exhaustive()
    }
}
