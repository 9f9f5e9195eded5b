//! yoagent's loop with its default compaction. That rewrites the messages, and they are kept as JSON.

use std::sync::Arc;

use async_trait::async_trait;
use invocant_benches::bill::{Client, LIMIT_TOKENS, Turn};
use invocant_benches::script::{DESCRIPTION, SYSTEM_PROMPT, TOOLS, schema};
use invocant_benches::wire::{KEY, MODEL};
use serde_json::Value;
use tokio::sync::mpsc::unbounded_channel;
use tokio_util::sync::CancellationToken;
use yoagent::agent_loop::{AgentLoopConfig, agent_loop};
use yoagent::context::ContextConfig;
use yoagent::provider::{ModelConfig, OpenAiCompatProvider};
use yoagent::{
    AgentContext, AgentMessage, AgentTool, Content, Message, ToolContext, ToolError, ToolResult,
};

struct Lookup(String);

#[async_trait]
impl AgentTool for Lookup {
    fn name(&self) -> &str {
        TOOLS[0]
    }

    fn label(&self) -> &str {
        TOOLS[0]
    }

    fn description(&self) -> &str {
        DESCRIPTION
    }

    fn parameters_schema(&self) -> Value {
        schema()
    }

    async fn execute(&self, _: Value, _: ToolContext) -> Result<ToolResult, ToolError> {
        Ok(ToolResult {
            content: vec![Content::Text { text: self.0.clone() }],
            details: Value::Null,
        })
    }
}

pub(super) struct Session {
    url: String,
    saved: String,
}

impl Session {
    pub(super) fn new(url: String) -> Self {
        crate::install_tls();
        Self { url, saved: "[]".into() }
    }
}

impl Client for Session {
    async fn restart_and_ask(&mut self, turn: &Turn) -> String {
        let mut config = AgentLoopConfig::new(Arc::new(OpenAiCompatProvider), MODEL);
        config.api_key = KEY.into();
        config.model_config = Some(ModelConfig::local(&self.url, MODEL));
        // It takes a reserve for the system prompt off its limit, and this prompt is one line.
        config.context_config = Some(ContextConfig {
            max_context_tokens: LIMIT_TOKENS,
            system_prompt_tokens: 100,
            ..ContextConfig::default()
        });
        let mut context = AgentContext {
            system_prompt: SYSTEM_PROMPT.into(),
            messages: serde_json::from_str(&self.saved).unwrap(),
            tools: vec![Box::new(Lookup(turn.result.clone().unwrap_or_default()))],
        };
        let question = vec![AgentMessage::Llm(Message::user(&turn.question))];
        let (events, _) = unbounded_channel();
        agent_loop(question, &mut context, &config, events, CancellationToken::new()).await;
        self.saved = serde_json::to_string(&context.messages).unwrap();
        match context.messages.last() {
            Some(AgentMessage::Llm(Message::Assistant { content, .. }))
                if let [Content::Text { text }] = &content[..] =>
            {
                text.clone()
            }
            other => panic!("the call ended with {other:?}"),
        }
    }
}
