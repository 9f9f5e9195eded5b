//! A session of several calls with the strict mock's own model, under a real model's name and URL.

use std::sync::Arc;

use futures::StreamExt;
use futures::executor::block_on;
use invocant_core::middleware::{Middleware, NextModel};
use invocant_core::model::{ModelSettings, ProviderTool};
use invocant_core::*;
use invocant_providers::{Anthropic, Bedrock, HttpModel, OpenAiChat, OpenAiResponses};
use serde_json::{Value, json};

use super::{Canned, Chat, Converse, Gemini, Messages, Mock, Protocol, Responses};

pub(crate) const CLAUDE: &str = "claude-sonnet-5-6";

/// A current model of each protocol's own vendor that can run a tool loop on it.
pub(crate) fn current(protocol: Protocol) -> &'static str {
    match protocol {
        Chat => "gpt-5.5",
        Responses => "gpt-6.2-sol",
        Messages => CLAUDE,
        Gemini => "gemini-3.8-flash",
        Converse => "global.anthropic.claude-sonnet-5-6",
    }
}

/// The mock answers from memory, so the vendor's URL is only ever read.
pub(crate) fn at_vendor(protocol: Protocol, mock: &Mock, name: &str) -> HttpModel {
    let model: HttpModel = match protocol {
        Chat => OpenAiChat::new(mock.clone(), name).into(),
        Responses => OpenAiResponses::new(mock.clone(), name).into(),
        Messages => Anthropic::new(mock.clone(), name).into(),
        Gemini => invocant_providers::Gemini::new(mock.clone(), name).into(),
        Converse => Bedrock::new(mock.clone(), name).into(),
    };
    model.api_key("key")
}

/// A tool that takes these arguments, and gives them back.
pub(crate) fn echo(name: &str, schema: Value) -> Tool {
    Tool::with_schema(name, "A tool", schema, |arguments: Value| async move {
        Ok(arguments.to_string())
    })
}

/// The start of a PNG of this size, which is all that anyone here reads of it.
pub(crate) fn png(width: u32, height: u32) -> Vec<u8> {
    [
        &b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"[..],
        &width.to_be_bytes(),
        &height.to_be_bytes(),
        &[8, 2, 0, 0, 0],
    ]
    .concat()
}

pub(crate) fn refusal(status: u16, message: &str) -> Canned {
    Canned::ok(json!({"error": {"message": message}}).to_string()).status(status)
}

#[derive(Clone, Default)]
pub(crate) struct Extras {
    pub(crate) settings: ModelSettings,
    pub(crate) provider_tools: Vec<ProviderTool>,
}

impl Middleware for Extras {
    fn model<'a>(
        &'a self,
        request: ModelRequest<'a>,
        next: NextModel<'a>,
    ) -> BoxFuture<'a, Result<Reply, ModelError>> {
        next.run(request.with_settings(&self.settings).with_provider_tools(&self.provider_tools))
    }
}

pub(crate) struct Talk {
    pub(crate) protocol: Protocol,
    pub(crate) mock: Mock,
    pub(crate) model: HttpModel,
    pub(crate) prompt: &'static str,
    pub(crate) tools: Vec<Tool>,
    pub(crate) choice: ToolChoice,
    pub(crate) extras: Extras,
    pub(crate) conversation: Conversation,
    /// Those of the last call.
    pub(crate) events: Vec<EventKind>,
}

impl Talk {
    pub(crate) fn new(protocol: Protocol) -> Self {
        Self::with(protocol, current(protocol))
    }

    pub(crate) fn with(protocol: Protocol, name: &str) -> Self {
        let mock = Mock::scripted(protocol);
        let schema = json!({"properties": {"n": {"type": "integer"}}, "required": ["n"]});
        Self {
            protocol,
            model: at_vendor(protocol, &mock, name),
            mock,
            prompt: "Be kind.",
            tools: vec![echo("f", schema)],
            choice: ToolChoice::Auto,
            extras: Extras::default(),
            conversation: Conversation::default(),
            events: Vec::new(),
        }
    }

    pub(crate) fn changed(self, change: impl FnOnce(HttpModel) -> HttpModel) -> Self {
        Self { model: change(self.model), ..self }
    }

    pub(crate) fn at(self, url: &str) -> Self {
        self.changed(|model| model.base_url(url).unwrap())
    }

    pub(crate) fn after(self, messages: impl IntoIterator<Item = Message>) -> Self {
        Self { conversation: messages.into_iter().collect(), ..self }
    }

    pub(crate) fn agent(&self) -> AgentBuilder {
        let agent = Agent::builder("a", Arc::new(self.model.clone()))
            .system_prompt(self.prompt)
            .max_retries(0);
        agent
            .tools(self.tools.clone())
            .tool_choice(self.choice.clone())
            .middleware(self.extras.clone())
    }

    /// Each call starts from the stored form of the conversation, as after a restart.
    pub(crate) fn call(
        &mut self,
        content: impl Into<Content>,
        change: impl FnOnce(Invocation) -> Invocation,
    ) -> Result<InvokeOutput, InvokeError> {
        let stored =
            serde_json::from_str(&serde_json::to_string(&self.conversation).unwrap()).unwrap();
        let (agent, content) = (self.agent().build().unwrap(), content.into());
        // A test that has written the whole conversation itself has nothing more to say.
        let call = match content == Content::from("") {
            true => Invocation::resume(agent),
            false => Invocation::new(agent, content),
        };
        let call = change(call.conversation(stored));
        let mut stream = Runtime::builder().build().unwrap().invoke_stream(call);
        self.events = block_on(stream.by_ref().map(|event| event.kind().clone()).collect());
        let result = block_on(stream.output());
        assert_ne!(
            result.as_ref().err().map(InvokeError::kind),
            Some(InvokeErrorKind::Panicked),
            "{result:?}"
        );
        self.conversation = result
            .as_ref()
            .map_or_else(InvokeError::conversation, InvokeOutput::conversation)
            .clone();
        result
    }

    #[track_caller]
    pub(crate) fn say(&mut self, content: impl Into<Content>) -> String {
        self.call(content, |call| call).unwrap().text().to_owned()
    }

    #[track_caller]
    pub(crate) fn fail(&mut self, content: impl Into<Content>) -> ModelError {
        self.call(content, |call| call)
            .expect_err("the call should fail")
            .model_error()
            .unwrap()
            .clone()
    }

    /// The body of the last request.
    pub(crate) fn sent(&self) -> Value {
        self.mock.bodies().pop().unwrap()
    }

    /// The last request as it was written.
    pub(crate) fn sent_text(&self) -> String {
        String::from_utf8(self.mock.requests().pop().unwrap().body().to_vec()).unwrap()
    }

    pub(crate) fn replies(&self) -> Vec<&Reply> {
        self.conversation.messages().iter().filter_map(Message::as_reply).collect()
    }

    /// What the last call's requests went without, each named once.
    pub(crate) fn left_out(&self) -> Vec<&str> {
        let names = self.events.iter().filter_map(|event| match event {
            EventKind::LeftOut { what, .. } => Some(what.as_str()),
            _ => None,
        });
        std::collections::BTreeSet::from_iter(names).into_iter().collect()
    }

    /// Fails unless each request, from the one at `first` on, starts with all of the one before it.
    #[track_caller]
    pub(crate) fn assert_only_grew(&self, first: usize) {
        let prompts =
            Vec::from_iter(self.mock.parsed()[first..].iter().map(|request| request.prompt()));
        assert!(prompts.len() > 1);
        for pair in prompts.windows(2) {
            assert_eq!(pair[0], pair[1][..pair[0].len()]);
        }
    }
}
