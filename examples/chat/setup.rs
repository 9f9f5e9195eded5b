//! From the flags to a runtime.

use std::process::Command;

use invocant::executor::SmolExecutor;
use invocant::fs::{Workspace, WorkspaceExt, load_skills};
use invocant::mcp::{McpConnection, McpServer};
use invocant::middleware::{Summarize, Window};
use invocant::providers::SmolTransport;
use invocant::store::SqliteStore;
use invocant::{Agent, Content, Decision, Hook, Invocation, Runtime};
use invocant_examples::{Error, add};

use crate::attach::attach;
use crate::flags::Flags;
use crate::screen::Screen;

pub const AGENT: &str = "chat";
/// How much the summarizer is given at once by `/compact`, unless `--summarize` says.
const SUMMARY_PART_TOKENS: usize = 32_000;

pub struct Chat {
    pub runtime: Runtime,
    pub store: Option<SqliteStore>,
    /// The agent for `/compact`. Its summary is in the log, so it serves the chat's agent too.
    pub summarizer: Agent,
    /// The files that are yet to be sent, with no text.
    pub attached: Content,
}

/// The chat, and the servers that its tools need: dropping a connection stops its server.
pub async fn chat(flags: &Flags, screen: &mut Screen) -> Result<(Chat, Vec<McpConnection>), Error> {
    let mut runtime = Runtime::builder().executor(SmolExecutor::global());
    let attached =
        flags.attach.iter().try_fold(Content::default(), |all, file| attach(all, file))?;
    let model = flags.model.build(SmolTransport::new)?;
    let mut agent = Agent::builder(AGENT, model.clone())
        .settings(flags.settings())
        .tool(add())
        .offer_skills(flags.offer_skills);
    if let Some(tokens) = flags.window {
        agent = agent.middleware(Window::new(tokens.get()));
    }
    if let Some(tokens) = flags.summarize {
        agent = agent.middleware(Summarize::new(model.clone(), tokens.get()));
    }
    if !flags.ask.is_empty() {
        agent = agent.hook(ask_about(flags.ask.clone()));
    }
    if let Some(prompt) = &flags.system {
        agent = agent.system_prompt(prompt);
    }
    if let Some(turns) = flags.max_turns {
        agent = agent.max_turns(turns);
    }
    if let Some(retries) = flags.max_retries {
        agent = agent.max_retries(retries);
    }
    if let Some(directory) = &flags.workspace {
        agent = agent.tools(invocant::fs::tools());
        runtime = runtime.workspace(Workspace::open(directory)?);
    }
    for directory in &flags.skills {
        let loaded = load_skills(directory).await?;
        for problem in loaded.problems() {
            screen.note(format_args!("skipped {problem}"));
        }
        runtime = runtime.skills(loaded.into_skills());
    }
    let mut store = None;
    if let Some(file) = &flags.db {
        runtime = runtime.history(store.insert(SqliteStore::open(file).await?).clone());
        if !flags.is_stored() {
            screen.note("nothing is saved without --session");
        }
    }
    let mut servers = Vec::new();
    for line in &flags.mcp {
        let mut command = Command::new(&line.program);
        command.args(&line.arguments);
        let server = McpServer::stdio(command).connect().await?;
        agent = agent.toolset(server.toolset());
        servers.push(server);
    }
    let tokens = flags.summarize.or(flags.window).map_or(SUMMARY_PART_TOKENS, Into::into);
    let summarizer = Agent::builder(AGENT, model.clone()).middleware(Summarize::new(model, tokens));
    let runtime = runtime.agent(agent.build()?).build()?;
    Ok((Chat { runtime, store, summarizer: summarizer.build()?, attached }, servers))
}

/// A hook and not `needs_approval`, so that it also covers an MCP server's tools.
fn ask_about(tools: Vec<String>) -> Hook {
    Hook::new(move |call| {
        let asks = tools.iter().any(|tool| tool == call.name());
        async move { Ok(if asks { Decision::ask("--ask names this tool") } else { Decision::allow() }) }
    })
}

/// Adds what the flags say of every call.
pub fn configure(flags: &Flags, invocation: Invocation) -> Invocation {
    let mut invocation = invocation.skills(&flags.skill);
    if let Some(session) = &flags.session {
        invocation = invocation.session_id(session);
    }
    if let Some(appendix) = &flags.appendix {
        invocation = invocation.system_prompt_appendix(appendix);
    }
    if let Some(note) = &flags.note {
        invocation = invocation.note(note);
    }
    if let Some(timeout) = flags.timeout {
        invocation = invocation.timeout(timeout);
    }
    invocation
}
