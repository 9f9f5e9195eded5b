//! yoagent's bare `agent_loop`, with no compaction, limits or listener. Its `Agent` serves one
//! conversation at a time, and would have to be built for each call.

use std::sync::Arc;

use async_trait::async_trait;
use invocant_benches::calls::Side;
use invocant_benches::script::{
    ANSWER, ARGUMENTS, DESCRIPTION, QUESTION, SYSTEM_PROMPT, Said, Script, TOOLS, USAGE, schema,
};
use serde_json::Value;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio_util::sync::CancellationToken;
use yoagent::agent_loop::{AgentLoopConfig, agent_loop};
use yoagent::provider::{ProviderError, StreamConfig, StreamEvent, StreamProvider};
use yoagent::{
    AgentContext, AgentMessage, AgentTool, Content, Message, StopReason, ToolContext, ToolError,
    ToolResult, Usage,
};

const NAME: &str = "in-process";

struct InProcess(&'static Script);

#[async_trait]
impl StreamProvider for InProcess {
    async fn stream(
        &self,
        request: StreamConfig,
        _: UnboundedSender<StreamEvent>,
        _: CancellationToken,
    ) -> Result<Message, ProviderError> {
        self.0.latency().await;
        let calls = self.0.calls(request.messages.len(), request.tools.len());
        let call = |(id, name)| Content::tool_call(id, name, ARGUMENTS.parse().unwrap());
        let (content, reason) = match calls.len() {
            0 => (vec![Content::Text { text: ANSWER.into() }], StopReason::Stop),
            _ => (calls.map(call).collect(), StopReason::ToolUse),
        };
        let usage = Usage { input: USAGE.0, output: USAGE.1, ..Usage::default() };
        Ok(Message::assistant(content, reason, NAME, NAME, usage))
    }
}

struct Lookup(&'static str, &'static Script);

#[async_trait]
impl AgentTool for Lookup {
    fn name(&self) -> &str {
        self.0
    }

    fn label(&self) -> &str {
        self.0
    }

    fn description(&self) -> &str {
        DESCRIPTION
    }

    fn parameters_schema(&self) -> Value {
        schema()
    }

    async fn execute(&self, arguments: Value, _: ToolContext) -> Result<ToolResult, ToolError> {
        let text = self.1.result(serde_json::from_value(arguments).unwrap());
        Ok(ToolResult { content: vec![Content::Text { text }], details: Value::Null })
    }
}

pub(crate) struct Yoagent {
    config: AgentLoopConfig,
    script: &'static Script,
}

impl Side for Yoagent {
    type Output = Vec<AgentMessage>;

    fn build(script: &'static Script) -> Self {
        Self { config: AgentLoopConfig::new(Arc::new(InProcess(script)), NAME), script }
    }

    async fn call(&self) -> Self::Output {
        let tool = |&name| Box::new(Lookup(name, self.script)) as Box<dyn AgentTool>;
        let mut context = AgentContext {
            system_prompt: SYSTEM_PROMPT.into(),
            messages: Vec::new(),
            tools: TOOLS[..self.script.tools].iter().map(tool).collect(),
        };
        let question = vec![AgentMessage::Llm(Message::user(QUESTION))];
        let (events, _) = unbounded_channel();
        agent_loop(question, &mut context, &self.config, events, CancellationToken::new()).await
    }

    fn transcript(messages: Self::Output) -> Vec<Said> {
        let text = |content: Vec<Content>| match &content[..] {
            [Content::Text { text }] => text.clone(),
            other => panic!("nobody said {other:?}"),
        };
        let call = |content| match content {
            Content::ToolCall { id, name, arguments, .. } => (id, name, arguments),
            other => panic!("nobody said {other:?}"),
        };
        Vec::from_iter(messages.into_iter().map(|message| match message {
            AgentMessage::Llm(Message::User { content, .. }) => Said::User(text(content)),
            AgentMessage::Llm(Message::Assistant { content, stop_reason, .. }) => match stop_reason
            {
                StopReason::ToolUse => Said::Calls(content.into_iter().map(call).collect()),
                _ => Said::Answer(text(content)),
            },
            AgentMessage::Llm(Message::ToolResult { tool_call_id, content, .. }) => {
                Said::Result(tool_call_id, text(content))
            }
            other => panic!("nobody said {other:?}"),
        }))
    }
}
