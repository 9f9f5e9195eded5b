//! A worker for the agent `chat` on the task queue `invocant`. Start as many as you like.
//!
//! ```text
//! temporal server start-dev
//! cargo run -p invocant-temporal-example -- --temporal localhost:7233 --db chat.db --ask add
//! temporal workflow execute --task-queue invocant --type invocant.call.v1 --workflow-id ada \
//!     --input '{"agent":"chat","session":"ada","message":"Hello."}'
//! ```

use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use clap::Parser;
use invocant::executor::TokioExecutor;
use invocant::mcp::{McpConnection, McpServer};
use invocant::model::{ModelSettings, ReasoningEffort};
use invocant::providers::TokioTransport;
use invocant::store::SqliteStore;
use invocant::{Agent, Decision, Hook, Runtime};
use invocant_examples::{Error, ModelFlags, add};
use invocant_temporal::{Client, Worker};
use serde_json::json;

/// A Temporal worker for the agent `chat`. It prints each call's events, one a line.
#[derive(Parser)]
struct Flags {
    /// Temporal's address
    #[arg(long, value_name = "HOST:PORT", default_value = "localhost:7233")]
    temporal: String,
    /// The SQLite file that all workers share
    #[arg(long, value_name = "FILE")]
    db: Option<PathBuf>,
    #[command(flatten)]
    model: ModelFlags,
    /// How random the answers are, from 0 up
    #[arg(long, value_name = "N")]
    temperature: Option<f64>,
    /// How much the model reasons: off, low, medium, high or max
    #[arg(long, value_name = "EFFORT")]
    reasoning: Option<ReasoningEffort>,
    /// Start this MCP server and add its tools (repeatable)
    #[arg(long, value_name = "'COMMAND ARGS'")]
    mcp: Vec<String>,
    /// Wait for an approval before this tool runs (repeatable)
    #[arg(long, value_name = "TOOL")]
    ask: Vec<String>,
}

#[tokio::main]
async fn main() -> ExitCode {
    match work(Flags::parse()).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

async fn work(flags: Flags) -> Result<(), Error> {
    // Dropping a connection stops its server.
    let (runtime, _servers) = runtime(&flags).await?;
    let worker = Worker::new(runtime)?.on_event(|call, event| {
        let mut line = json!(event);
        line["session"] = call.session().into();
        // Nobody may be reading, and that is no reason to stop.
        let _ = writeln!(std::io::stdout(), "{line}");
    });
    let client = Client::connect(&flags.temporal, "invocant").await?;
    eprintln!("working on the task queue invocant at {}", flags.temporal);
    Ok(worker.run(&client, told_to_stop()).await?)
}

/// Nothing here knows of Temporal.
async fn runtime(flags: &Flags) -> Result<(Runtime, Vec<McpConnection>), Error> {
    let mut runtime = Runtime::builder().executor(TokioExecutor::current());
    if let Some(file) = &flags.db {
        runtime = runtime.history(SqliteStore::open(file).await?);
    }
    let mut agent = Agent::builder("chat", flags.model.build(TokioTransport::new)?).tool(add());
    let settings =
        flags.temperature.into_iter().fold(ModelSettings::new(), ModelSettings::with_temperature);
    agent =
        agent.settings(flags.reasoning.into_iter().fold(settings, ModelSettings::with_reasoning));
    let asked = flags.ask.clone();
    agent = agent.hook(Hook::new(move |call| {
        let asks = asked.iter().any(|tool| tool == call.name());
        async move { Ok(if asks { Decision::ask("--ask names it") } else { Decision::allow() }) }
    }));
    let mut servers = Vec::new();
    for line in &flags.mcp {
        let words = shlex::split(line).ok_or("--mcp: a quote is not closed")?;
        let (program, arguments) = words.split_first().ok_or("--mcp: the command is empty")?;
        let mut command = Command::new(program);
        command.args(arguments);
        let server = McpServer::stdio(command).connect().await?;
        agent = agent.toolset(server.toolset());
        servers.push(server);
    }
    Ok((runtime.agent(agent.build()?).build()?, servers))
}

/// Ctrl-C, or the signal that a supervisor sends.
async fn told_to_stop() {
    #[cfg(unix)]
    if let Ok(mut term) = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate())
    {
        return tokio::select! {
            _ = term.recv() => {}
            _ = tokio::signal::ctrl_c() => {}
        };
    }
    let _ = tokio::signal::ctrl_c().await;
}
