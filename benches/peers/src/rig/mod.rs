//! Rig's agent, with typed tools that run concurrently.

mod chat;
mod model;

use std::convert::Infallible;

use invocant_benches::calls::Side;
use invocant_benches::script::{
    Arguments, DESCRIPTION, MAX_TURNS, QUESTION, SYSTEM_PROMPT, Said, Script, TOOLS, schema,
};
use rig::agent::PromptResponse;
use rig::message::{Message, ToolCall, UserContent};
use rig::operation::Completion;
use rig::tool::{Tool, ToolContext};
use rig::{Agent, AgentBuilder, AgentRunner, DynModel, Model};
use serde_json::Value;

pub(crate) use chat::{Chat, chat_model, text_of};

struct Lookup<const NUMBER: usize>(&'static Script);

impl<const NUMBER: usize> Tool for Lookup<NUMBER> {
    const NAME: &'static str = TOOLS[NUMBER];
    type Args = Arguments;
    type Output = String;
    type Error = Infallible;

    fn description(&self) -> String {
        DESCRIPTION.into()
    }

    fn parameters(&self) -> Value {
        schema()
    }

    async fn call(&self, _: &mut ToolContext, arguments: Arguments) -> Result<String, Infallible> {
        Ok(self.0.result(arguments))
    }
}

pub(crate) struct Rig(Agent);

impl Rig {
    pub(crate) fn new(model: impl Into<DynModel<Completion>>, script: &'static Script) -> Self {
        let adders: [fn(AgentBuilder, &'static Script) -> AgentBuilder; TOOLS.len()] = [
            |agent, script| agent.tool(Lookup::<0>(script)),
            |agent, script| agent.tool(Lookup::<1>(script)),
            |agent, script| agent.tool(Lookup::<2>(script)),
            |agent, script| agent.tool(Lookup::<3>(script)),
        ];
        let agent = AgentBuilder::new(model).preamble(SYSTEM_PROMPT).default_max_turns(MAX_TURNS);
        Self(adders[..script.tools].iter().fold(agent, |agent, add| add(agent, script)).build())
    }

    pub(crate) fn ask(&self) -> AgentRunner {
        self.0.prompt(QUESTION).tool_concurrency(TOOLS.len())
    }
}

impl Side for Rig {
    type Output = PromptResponse;

    fn build(script: &'static Script) -> Self {
        Self::new(Model::new(model::Direct, model::InProcess(script)), script)
    }

    fn call(&self) -> impl Future<Output = PromptResponse> + Send {
        futures::FutureExt::map(self.ask().run(), Result::unwrap)
    }

    fn transcript(response: PromptResponse) -> Vec<Said> {
        let call = |call: &ToolCall| {
            (call.id.wire().into(), call.function.name.to_string(), call.function.arguments_value())
        };
        let part = |part: &UserContent| match part {
            UserContent::Text(text) => Said::User(text.text.clone()),
            UserContent::ToolResult(result) => {
                let text = result.content.iter().map(|part| part.as_text().unwrap()).collect();
                Said::Result(result.call.wire().into(), text)
            }
            other => panic!("nobody said {other:?}"),
        };
        Vec::from_iter(response.messages().iter().flat_map(|message| match message {
            Message::System { content } => vec![Said::System(content.clone())],
            Message::User { content } => content.iter().map(part).collect(),
            Message::Assistant(reply) => match Vec::from_iter(reply.tool_calls().map(call)) {
                calls if calls.is_empty() => vec![Said::Answer(reply.text())],
                calls => vec![Said::Calls(calls)],
            },
        }))
    }
}
