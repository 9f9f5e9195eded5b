//! Invocant, through its public API.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytes::Bytes;
use futures_util::StreamExt;
use http::{Request, Response};
use invocant_core::{
    Agent, BoxFuture, Invocation, InvokeOutput, Message, Model, ModelError, ModelRequest, Reply,
    Runtime, Tool, ToolCall, ToolError, ToolResult, Usage,
};
use invocant_providers::{OpenAiChat, ResponseBody, Transport};
use invocant_tokio::TokioExecutor;
use serde_json::Value;

use crate::calls::{Side, joined};
use crate::script::{
    ANSWER, ARGUMENTS, DESCRIPTION, MAX_TURNS, QUESTION, SYSTEM_PROMPT, Said, Script, TOOLS, USAGE,
    schema,
};
use crate::wire::{self, BASE_URL, Client, Heard, KEY, MODEL, Server};

const AGENT: &str = "shop";

struct InProcess(&'static Script);

impl Model for InProcess {
    fn reply<'a>(&'a self, request: ModelRequest<'a>) -> BoxFuture<'a, Result<Reply, ModelError>> {
        let (messages, tools) = (request.messages(), request.tools());
        Box::pin(async move {
            self.0.latency().await;
            let calls = self.0.calls(messages.len(), tools.len());
            let reply = match calls.len() {
                0 => Reply::text(ANSWER),
                _ => Reply::default()
                    .with_tool_calls(calls.map(|(id, name)| ToolCall::new(id, name, ARGUMENTS))),
            };
            Ok(reply.with_usage(Usage::new(USAGE.0, USAGE.1)))
        })
    }
}

/// An agent on `model`, with the script's tools.
pub fn agent(model: impl Model, script: &'static Script) -> Agent {
    let tool = |&name: &&str| {
        let run = move |arguments| async move { Ok::<_, ToolError>(script.result(arguments)) };
        // The script makes the same calls in every turn.
        Tool::with_schema(name, DESCRIPTION, schema(), run).polling()
    };
    // No other side lists the tools in the prompt, and all must send the same one.
    let agent = Agent::builder(AGENT, model).system_prompt(SYSTEM_PROMPT).list_tools(false);
    let tools = TOOLS[..script.tools].iter().map(tool);
    agent.max_turns(MAX_TURNS as u32).tools(tools).build().unwrap()
}

/// The question, put to [`agent`].
pub fn invocation() -> Invocation {
    Invocation::new(AGENT, QUESTION)
}

fn runtime(agent: Agent) -> Runtime {
    Runtime::builder().executor(TokioExecutor::current()).agent(agent).build().unwrap()
}

/// The agent loop.
pub struct Invocant(Runtime);

impl Side for Invocant {
    type Output = InvokeOutput;

    fn build(script: &'static Script) -> Self {
        Self(runtime(agent(InProcess(script), script)))
    }

    async fn call(&self) -> InvokeOutput {
        self.0.invoke(invocation()).await.unwrap()
    }

    fn start(&'static self) -> impl Future<Output = InvokeOutput> {
        joined(self.0.invoke_async(invocation()))
    }

    fn transcript(output: InvokeOutput) -> Vec<Said> {
        let call = |call: &ToolCall| {
            (call.id().into(), call.name().into(), call.arguments().parse().unwrap())
        };
        Vec::from_iter(output.conversation().messages().iter().map(|message| {
            let text = message.text().to_owned();
            match (message.as_reply().map(Reply::tool_calls), message.as_tool_result()) {
                (Some([]), _) => Said::Answer(text),
                (Some(calls), _) => Said::Calls(calls.iter().map(call).collect()),
                (_, Some(result)) => Said::Result(result.id().into(), text),
                (None, None) => Said::User(text),
            }
        }))
    }
}

impl Transport for &'static Server {
    fn send(
        &self,
        request: Request<Bytes>,
    ) -> BoxFuture<'_, Result<Response<ResponseBody>, ModelError>> {
        let response = self.answer(request.into_body());
        Box::pin(async { Ok(response.map(|events| ResponseBody::from_stream(events.map(Ok)))) })
    }
}

/// The client for OpenAI Chat Completions.
pub struct Chat {
    model: Arc<OpenAiChat>,
    runtime: Runtime,
    heard: &'static AtomicUsize,
    history: Vec<Message>,
    tools: Vec<Tool>,
}

impl Client for Chat {
    fn build(server: &'static Server) -> Self {
        let model = OpenAiChat::new(server, MODEL).api_key(KEY).base_url(BASE_URL).unwrap();
        let model = Arc::new(model);
        let message = |said| match said {
            Said::System(_) => None,
            Said::User(text) => Some(Message::user(text)),
            Said::Answer(text) => Some(Reply::text(text).into()),
            Said::Calls(calls) => {
                let call = |(id, name, arguments): &(String, String, Value)| {
                    ToolCall::new(id, name, &arguments.to_string())
                };
                Some(Reply::default().with_tool_calls(calls.iter().map(call)).into())
            }
            Said::Result(id, text) => {
                Some(ToolResult::new(&ToolCall::new(&id, wire::CALLED, "{}"), text).into())
            }
        };
        let tool = |(name, description, schema)| {
            Tool::with_schema(name, description, schema, |_: Value| async { Ok(()) })
        };
        Self {
            runtime: runtime(agent(model.clone(), Script::new(1, 0, 0).leak())),
            model,
            heard: Box::leak(Box::default()),
            history: wire::history().into_iter().filter_map(message).collect(),
            tools: wire::tools().into_iter().map(tool).collect(),
        }
    }

    // Pieces reach a listener only inside a call, so Invocant alone pays for a whole call here.
    async fn ask(&mut self) -> Heard {
        let heard = self.heard;
        let call = invocation().on_chunk(move |chunk| {
            heard.store(heard.load(Relaxed) + chunk.text().len(), Relaxed);
        });
        let text = self.runtime.invoke(call).await.unwrap().text().to_owned();
        Heard { streamed_bytes: heard.swap(0, Relaxed), text }
    }

    async fn send_history(&mut self) -> String {
        let request = ModelRequest::new(&self.history).with_system_prompt(SYSTEM_PROMPT);
        let reply = self.model.reply(request.with_tools(&self.tools)).await.unwrap();
        reply.content().text().to_owned()
    }
}
