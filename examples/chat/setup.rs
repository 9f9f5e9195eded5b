//! From the flags to a runtime.

use std::process::Command;

use invocant::executor::SmolExecutor;
use invocant::fs::{Workspace, WorkspaceExt, load_skills};
use invocant::mcp::{McpConnection, McpServer};
use invocant::providers::SmolTransport;
use invocant::store::SqliteStore;
use invocant::{Agent, Content, Invocation, Runtime};
use invocant_examples::{Error, add};

use crate::flags::Flags;
use crate::screen::Screen;

/// The runtime, and the servers that its tools need: dropping a connection stops its server.
pub async fn runtime(
    flags: &Flags,
    screen: &mut Screen,
) -> Result<(Runtime, Vec<McpConnection>), Error> {
    let mut runtime = Runtime::builder().executor(SmolExecutor::global());
    let mut agent = Agent::builder("chat", flags.model.build(SmolTransport::new)?).tool(add());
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
    if let Some(file) = &flags.db {
        runtime = runtime.history(SqliteStore::open(file).await?);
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
    Ok((runtime.agent(agent.build()?).build()?, servers))
}

pub fn invocation(flags: &Flags, message: Content) -> Invocation {
    let mut invocation = Invocation::new("chat", message).skills(&flags.skill);
    if let Some(session) = &flags.session {
        invocation = invocation.session_id(session);
    }
    if let Some(appendix) = &flags.appendix {
        invocation = invocation.system_prompt_appendix(appendix);
    }
    if let Some(timeout) = flags.timeout {
        invocation = invocation.timeout(timeout);
    }
    invocation
}
