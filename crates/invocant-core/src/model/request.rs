use std::fmt;

use serde_json::Value;

use crate::context::Reporter;
use crate::message::Message;
use crate::tool::Tool;

/// One request to a [`Model`](crate::Model). It borrows everything, so copying it is free.
#[derive(Clone, Copy)]
pub struct ModelRequest<'a> {
    pub(crate) system_prompt: &'a str,
    /// Where the appendix starts, with the blank line before it.
    pub(crate) appendix_at: usize,
    pub(crate) messages: &'a [Message],
    pub(crate) tools: &'a [Tool],
    pub(crate) tool_choice: &'a ToolChoice,
    pub(crate) output_schema: Option<&'a Value>,
    pub(crate) retries: u32,
    pub(crate) reporter: Option<&'a Reporter>,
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
            retries: 0,
            reporter: None,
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

    /// How often this request has failed and been sent again: 0 the first time.
    pub fn retries(&self) -> u32 {
        self.retries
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
        Self { messages, ..self }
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
        Self { output_schema: Some(schema), ..self }
    }

    /// Keeps the reply from streaming, for a middleware that must see all of it before anyone
    /// else does. The listener then gets the final text as one piece.
    #[must_use]
    pub fn without_streaming(self) -> Self {
        Self { reporter: None, ..self }
    }

    /// Passes on a piece of the answer, and waits while the call's reader is behind.
    pub async fn stream_text(&self, text: &str) {
        if let Some(reporter) = self.reporter {
            reporter.stream(text, false).await;
        }
    }

    /// Passes on a piece of the model's reasoning, and waits while the call's reader is behind.
    pub async fn stream_reasoning(&self, text: &str) {
        if let Some(reporter) = self.reporter {
            reporter.stream(text, true).await;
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

/// Whether a model must call a tool.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ToolChoice {
    /// The model decides.
    #[default]
    Auto,
    /// It must not.
    None,
    /// It must call at least one.
    Required,
    /// It must call this one. Made by [`ToolChoice::named`].
    #[non_exhaustive]
    Named {
        /// The tool's name.
        name: String,
    },
}

impl ToolChoice {
    /// The model must call the tool of this name.
    pub fn named(name: impl Into<String>) -> Self {
        Self::Named { name: name.into() }
    }
}
