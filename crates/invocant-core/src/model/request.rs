use std::any::Any;
use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use serde_json::Value;

use super::{ModelSettings, Output, OutputSink, ProviderTool, ToolChoice, estimate};
use crate::BoxFuture;
use crate::message::{Finish, Message, ProviderToolCall, Usage};
use crate::tool::{Tool, schema};

static NO_SETTINGS: ModelSettings = ModelSettings::new();

/// One request to a [`Model`](crate::Model): what to ask, and an [`OutputSink`] for what the model
/// streams. It borrows everything, so copying it is free.
#[derive(Clone, Copy)]
pub struct ModelRequest<'a> {
    pub(crate) system_prompt: &'a str,
    /// Where the appendix starts, with the blank line before it.
    pub(crate) appendix_at: usize,
    pub(crate) messages: &'a [Message],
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
    pub(crate) purpose: Purpose,
    /// Whether the sink gets the output itself, and not only its size.
    pub(crate) streams: bool,
    pub(crate) sink: Option<&'a dyn OutputSink>,
}

/// What a model gave to [`ModelError::with_resend`](crate::ModelError::with_resend).
pub(crate) type ResendNote = Arc<dyn Any + Send + Sync>;

/// What a request is to its call.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    /// It asks for the next reply, and its messages stand for the whole conversation.
    Turn,
    /// Its messages do too, but the application wants a cut and no reply.
    Compact,
    /// A middleware's own request, as for a summary. No cut that is made of it is recorded.
    Aside,
}

impl<'a> ModelRequest<'a> {
    /// A request with no prompt and no tools, whose text streams to nobody.
    pub fn new(messages: &'a [Message]) -> Self {
        Self {
            system_prompt: "",
            appendix_at: 0,
            messages,
            tools: &[],
            tool_choice: &ToolChoice::Auto,
            output_schema: None,
            output_schema_json: None,
            settings: &NO_SETTINGS,
            provider_tools: &[],
            retries: 0,
            resend_notes: &[],
            purpose: Purpose::Aside,
            streams: true,
            sink: None,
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

    /// A guess at its input tokens: one for every four bytes, four for each message, and 1,000 for
    /// each image. Any other file that is not text counts as 1,000 to 200,000, by its size.
    pub fn estimated_tokens(&self) -> u64 {
        estimate::of_request(self.system_prompt, self.tools, self.messages)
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
        let is_whole = replies(messages) >= replies(self.messages);
        Self { messages, purpose: if is_whole { self.purpose } else { Purpose::Aside }, ..self }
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

    /// Sends the output to `sink`, which usually wraps this request.
    #[must_use]
    pub fn with_sink(self, sink: &'a dyn OutputSink) -> Self {
        Self { sink: Some(sink), streams: true, ..self }
    }

    /// Keeps the reply from streaming, for a middleware that must see all of it before anyone
    /// else does. The listener then gets the final text as one piece.
    #[must_use]
    pub fn without_streaming(self) -> Self {
        Self { streams: false, ..self }
    }

    /// Passes on a piece of the answer, and waits while the call's reader is behind.
    pub async fn stream_text(&self, text: &str) {
        self.stream(Output::Text(text)).await;
    }

    /// Passes on a piece of the model's reasoning, and waits while the call's reader is behind.
    pub async fn stream_reasoning(&self, text: &str) {
        self.stream(Output::Reasoning(text)).await;
    }

    /// Passes on a piece of a tool call's arguments, and waits while the call's reader is behind.
    ///
    /// `index` is the call's place among the reply's tool calls. Give `id` and `name` with each
    /// piece; the id may be empty. An empty piece announces the call. The bytes count as in
    /// [`report_output`](Self::report_output).
    pub async fn stream_tool_arguments(&self, index: usize, id: &str, name: &str, text: &str) {
        self.stream(Output::ToolArguments { index, id, name, text }).await;
    }

    /// Passes on a finished use of a provider's tool ahead of the reply, and waits while the call's
    /// reader is behind. Keep to the reply's order: those that remain are passed on with it.
    pub async fn stream_provider_tool_call(&self, call: &ProviderToolCall) {
        self.stream(Output::ProviderToolCall(call)).await;
    }

    async fn stream(&self, output: Output<'_>) {
        self.write(output);
        if let Some(pause) = self.pause() {
            pause.await;
        }
    }

    /// Notes the provider's count so far, in place of any earlier one. If the attempt is then
    /// cancelled or fails, this is counted and the rest is estimated.
    ///
    /// `Usage::default()` says that the server has taken up the request and given no count yet.
    pub fn report_usage(&self, usage: Usage) {
        self.write(Output::Usage(usage));
    }

    /// Notes further bytes of output that are not streamed, for the estimate of an attempt that does
    /// not finish.
    pub fn report_output(&self, bytes: usize) {
        self.write(Output::Unstreamed(bytes));
    }

    /// Tells the listener and the log that a part of this request is not sent, such as `"an image"`
    /// or `"temperature"`. Neither text may quote a message. Each is told once for a request,
    /// whichever of its attempts report it.
    pub fn report_left_out(&self, what: &str, why: &str) {
        self.write(Output::LeftOut { what, why });
    }
}

impl OutputSink for ModelRequest<'_> {
    fn write(&self, output: Output<'_>) {
        let Some(sink) = self.sink else { return };
        match output {
            _ if self.streams => sink.write(output),
            Output::Usage(_) | Output::LeftOut { .. } => sink.write(output),
            // What does not stream is paid for all the same.
            _ => sink.write(Output::Unstreamed(output.bytes())),
        }
    }

    fn wrapped(&self) -> Option<&dyn OutputSink> {
        self.sink
    }

    fn pause(&self) -> Option<BoxFuture<'_, ()>> {
        self.sink.filter(|_| self.streams)?.pause()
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
