use std::time::Duration;

use invocant_core::{
    Agent, AgentBuilder, Answer, Content, Invocation, InvokeContext, InvokeOutput, Reply, Runtime,
    ToolError, ToolResult, with_context,
};
use invocant_mcp::{McpConnection, McpError, McpErrorKind, McpServer};
use invocant_smol::SmolExecutor;
use invocant_testing::ScriptedModel;
use invocant_tokio::TokioExecutor;
use serde_json::Value;

use crate::serve::{Http, command};

#[derive(Clone, Copy)]
pub(crate) enum Host {
    Tokio,
    Smol,
    Bare,
}

impl Host {
    pub(crate) fn runtime(self) -> Runtime {
        let builder = match self {
            Self::Tokio => Runtime::builder().executor(TokioExecutor::current()),
            Self::Smol => Runtime::builder().executor(SmolExecutor::global()),
            Self::Bare => Runtime::builder(),
        };
        builder.build().unwrap()
    }

    /// What the model reads when it calls `tool`.
    pub(crate) async fn ask(self, mcp: &McpConnection, tool: &str, arguments: Value) -> ToolResult {
        result(&self.runtime().invoke(go(agent(mcp, tool, arguments))).await.unwrap())
    }
}

/// Runs the agent's call to its end, with `answer` for each question that suspends it. It gives what
/// the model read, and the questions.
pub(crate) async fn answering(
    runtime: &Runtime,
    agent: AgentBuilder,
    answer: Answer,
) -> (ToolResult, Vec<Value>) {
    let (mut invocation, mut questions) = (go(agent), Vec::new());
    loop {
        let error = match runtime.invoke(invocation).await {
            Ok(output) => return (result(&output), questions),
            Err(error) => error,
        };
        let [request] = error.pending() else { panic!("{error}") };
        questions.push(request.question().unwrap().clone());
        invocation = error.resume().answer(request.id(), answer.clone());
    }
}

/// The mock on each transport. The HTTP one runs while its second part is kept.
pub(crate) fn both(settings: Value) -> [(McpServer, Option<Http>); 2] {
    let http = Http::start(settings.clone());
    [(McpServer::stdio(command(settings)), None), (McpServer::http(&http.url), Some(http))]
}

/// As [`both`], and also over HTTP with plain JSON answers.
pub(crate) fn all_three(mut settings: Value) -> Vec<(McpServer, Option<Http>)> {
    let mut servers = Vec::from(both(settings.clone()));
    settings["json"] = true.into();
    let http = Http::start(settings);
    servers.push((McpServer::http(&http.url), Some(http)));
    servers
}

pub(crate) struct Tenant(pub(crate) &'static str);

pub(crate) fn per_tenant(server: McpServer) -> McpServer {
    server.per_tenant(|context| Some(context.extension::<Tenant>()?.0.to_owned()))
}

pub(crate) async fn as_tenant<F: Future>(tenant: &'static str, future: F) -> F::Output {
    with_context(InvokeContext::builder().extension(Tenant(tenant)).build(), future).await
}

/// A variable that `.ci/mcp` sets.
pub(crate) fn variable(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("set {name}"))
}

/// An agent that calls `tool` once.
pub(crate) fn agent(mcp: &McpConnection, tool: &str, arguments: Value) -> AgentBuilder {
    let script = [Reply::tool_call(tool, &arguments.to_string()), Reply::text("Done.")];
    Agent::builder("helper", ScriptedModel::new(script)).toolset(mcp.toolset())
}

pub(crate) fn go(agent: AgentBuilder) -> Invocation {
    Invocation::new(agent.build().unwrap(), "Go")
}

pub(crate) fn result(output: &InvokeOutput) -> ToolResult {
    output.conversation().messages()[2].as_tool_result().unwrap().clone()
}

pub(crate) fn names(mcp: &McpConnection) -> Vec<String> {
    mcp.toolset().tools().iter().map(|tool| tool.name().to_owned()).collect()
}

pub(crate) async fn call(
    mcp: &McpConnection,
    name: &str,
    arguments: Value,
) -> Result<Content, ToolError> {
    let tool = mcp.toolset().tools().into_iter().find(|tool| tool.name() == name);
    tool.unwrap().call(&arguments.to_string()).await
}

pub(crate) fn kind(error: &ToolError) -> McpErrorKind {
    error.source().unwrap().downcast_ref::<McpError>().unwrap().kind()
}

/// For a change that has no event to wait on.
pub(crate) async fn until(mut happened: impl FnMut() -> bool) {
    for _ in 0..20_000 {
        if happened() {
            return;
        }
        futures_timer::Delay::new(Duration::from_millis(5)).await;
    }
    panic!("it never happened");
}
