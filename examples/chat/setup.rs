//! From the flags to a runtime.

use std::fs;
use std::io::{self, IsTerminal};
use std::path::{self, Path};
use std::process::Command;

use futures::future::join_all;
use invocant::executor::SmolExecutor;
use invocant::fs::{Workspace, WorkspaceExt, load_instructions, load_skills};
use invocant::mcp::{McpConfig, McpConnection, McpServer};
use invocant::middleware::{Summarize, Window};
use invocant::model::ModelCatalog;
use invocant::providers::SmolTransport;
use invocant::store::SqliteStore;
use invocant::{Agent, Content, Decision, Hook, Invocation, Runtime};
use invocant_examples::{Error, ModelFlags, add};

use crate::attach::attach;
use crate::flags::Flags;
use crate::screen::{DOLLAR, Screen};

/// How much the summarizer is given at once by `/compact`, unless `--summarize` says.
const SUMMARY_PART_TOKENS: usize = 32_000;

pub struct Chat {
    pub flags: &'static Flags,
    pub runtime: Runtime,
    pub store: Option<SqliteStore>,
    pub agent: Agent,
    /// The agent for `/compact`. Its summary is in the log, so it serves the chat's agent too.
    pub summarizer: Agent,
    /// Dropping a connection stops its server.
    pub servers: Vec<McpConnection>,
    /// The files that are yet to be sent, with no text.
    pub attached: Content,
}

pub async fn chat(flags: &'static Flags, screen: &mut Screen) -> Result<Chat, Error> {
    let mut runtime = Runtime::builder().executor(SmolExecutor::global());
    let attached =
        flags.attach.iter().try_fold(Content::default(), |all, file| attach(all, file))?;
    if let Some(file) = &flags.models {
        let json = fs::read_to_string(file).map_err(|error| format!("{}: {error}", file.display()));
        let catalog = ModelCatalog::from_models_dev(&json?)?;
        runtime = runtime.prices(catalog.prices(DOLLAR)).models(catalog);
    }
    if let Some(directory) = flags.directory() {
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
        if !flags.is_stored() && !flags.acp {
            screen.note("nothing is saved without --session");
        }
    }
    let mut servers = Vec::new();
    for (program, arguments) in &flags.mcp {
        let mut command = Command::new(program);
        command.args(arguments);
        servers.push(connect(flags, McpServer::stdio(command)).await?);
    }
    let folder = path::absolute(flags.directory().unwrap_or(Path::new(".")))?.display().to_string();
    let config = flags.mcp_config.as_ref().map(McpConfig::read).transpose()?;
    let listed =
        config.into_iter().flat_map(|it| it.variable("workspaceFolder", &folder).servers());
    for connected in join_all(listed.map(|server| connect(flags, server))).await {
        servers.extend(connected.map_err(|error| screen.note(format_args!("skipped {error}"))));
    }
    let (agent, summarizer) = agents(flags, &flags.model, &servers)?;
    Ok(Chat { flags, runtime: runtime.build()?, store, agent, summarizer, servers, attached })
}

async fn connect(flags: &Flags, server: McpServer) -> Result<McpConnection, Error> {
    let can_ask = flags.acp || io::stdin().is_terminal();
    Ok(if can_ask { server.allow_questions() } else { server }.connect().await?)
}

/// The chat's agent, and its summarizer.
pub fn agents(
    flags: &Flags,
    model: &ModelFlags,
    servers: &[McpConnection],
) -> Result<(Agent, Agent), Error> {
    let model = model.build(SmolTransport::new)?;
    let mut agent = Agent::builder("chat", model.clone())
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
    if flags.workspace.is_some() || flags.acp {
        agent = agent.tools(invocant::fs::tools());
    }
    #[cfg(unix)]
    if flags.shell {
        agent = agent.tool(invocant::shell::Shell::new().into_tool());
    }
    let agent = servers.iter().fold(agent, |agent, server| agent.toolset(server.toolset()));
    let tokens = flags.summarize.or(flags.window).map_or(SUMMARY_PART_TOKENS, Into::into);
    let summarizer =
        Agent::builder("chat", model.clone()).middleware(Summarize::new(model, tokens));
    Ok((agent.build()?, summarizer.build()?))
}

/// A hook and not `needs_approval`, so that it also covers an MCP server's tools.
fn ask_about(tools: Vec<String>) -> Hook {
    Hook::new(move |call| {
        let asks = tools.iter().any(|tool| tool == call.name());
        async move { Ok(if asks { Decision::ask("--ask names this tool") } else { Decision::allow() }) }
    })
}

/// Adds what the flags say of every call, and the instructions of the directory that it works in.
pub async fn configure(
    flags: &Flags,
    directory: Option<&Path>,
    invocation: Invocation,
) -> io::Result<Invocation> {
    let (mut invocation, mut appendix) = (invocation.skills(&flags.skill), String::new());
    if let Some(directory) = directory {
        appendix = load_instructions(directory).await?;
    }
    if let Some(text) = &flags.appendix {
        appendix += if appendix.is_empty() { "" } else { "\n\n" };
        appendix += text;
    }
    if let Some(session) = &flags.session {
        invocation = invocation.session_id(session);
    }
    if let Some(note) = &flags.note {
        invocation = invocation.note(note);
    }
    if let Some(timeout) = flags.timeout {
        invocation = invocation.timeout(timeout);
    }
    Ok(invocation.system_prompt_appendix(appendix))
}
