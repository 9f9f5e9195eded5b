//! Two researchers work in the background. One asks for approval, and the process is killed.
//!
//! ```text
//! cargo run --example subagents -- research.db    # kill it when it asks, and run it again
//! ```
//!
//! With no arguments it runs those two processes for you. The models are scripted.

use std::error::Error;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, io};

use futures::StreamExt;
use invocant::executor::SmolExecutor;
use invocant::store::SqliteStore;
use invocant::testing::ScriptedModel;
use invocant::{Agent, Answer, BuildError, EventKind, Invocation, Reply, Runtime, Tool, ToolCall};

fn main() -> Result<(), Box<dyn Error>> {
    match env::args().nth(1) {
        Some(file) => smol::block_on(research(&file)),
        None => kill_and_start_again(),
    }
}

async fn research(file: &str) -> Result<(), Box<dyn Error>> {
    let search = source("search", "The night train runs daily.");
    let forecast = source("forecast", "It will rain.");
    let timetable = source("timetable", "It leaves at 23:03.").needs_approval();
    let travel = researcher("travel", &[search, timetable])?.as_background_tool();
    let weather = researcher("weather", &[forecast])?.as_background_tool();
    let planner = Agent::builder("planner", planner_model()).tools([travel, weather]).build()?;
    let runtime = Runtime::builder().executor(SmolExecutor::global()).agent(planner);
    let runtime = runtime.history(SqliteStore::open(file).await?).build()?;

    // Under one id, a repeat of the message goes on with its call, and each child where it stopped.
    let mut call = runtime.invoke_stream(
        Invocation::new("planner", "Plan my trip to Bergen.")
            .session_id("ada")
            .client_message_id("trip")
            .wait_for_answers(Duration::from_secs(3600)),
    );
    while let Some(event) = call.next().await {
        if let EventKind::Request { request, .. } = event.kind() {
            // A task of its own asks, so that the other researcher works on meanwhile.
            let (request, control) = (request.clone(), call.control());
            let ask = smol::unblock(move || {
                println!("Allow {}? [y/N]", request.tool());
                let answer = match io::stdin().lines().next() {
                    Some(Ok(word)) if word.trim() == "y" => Answer::approve(),
                    _ => Answer::deny("the user said no"),
                };
                control.answer(request.id(), answer)
            });
            ask.detach();
        }
    }
    let output = call.output().await?;
    println!("the planner answers: {}", output.text());
    println!("{} model calls, with the children's", output.total_metrics().llm_calls());
    Ok(())
}

fn source(name: &'static str, finding: &'static str) -> Tool {
    let run = move |(): ()| async move {
        println!("{name} runs");
        Ok(finding)
    };
    Tool::new(name, "Look it up", run).idempotent()
}

/// Its model calls each tool in turn, and answers with their results.
fn researcher(id: &str, tools: &[Tool]) -> Result<Agent, BuildError> {
    let model = ScriptedModel::from_fn(|request| {
        let results = request.messages().iter().filter_map(|message| message.as_tool_result());
        let found = Vec::from_iter(results.map(|result| result.content().text()));
        match request.tools().get(found.len()) {
            Some(tool) => Reply::tool_call(tool.name(), "{}"),
            None => Reply::text(found.join(" ")),
        }
    });
    Agent::builder(id, model).description(format!("Researches {id}.")).tools(tools.to_vec()).build()
}

/// It starts both researchers, waits for them, and answers with what they have sent.
fn planner_model() -> ScriptedModel {
    ScriptedModel::from_fn(|request| {
        match request.messages().iter().filter(|message| message.as_reply().is_some()).count() {
            0 => Reply::tool_call("travel", r#"{"input":"From Oslo to Bergen"}"#)
                .with_tool_call(ToolCall::new("", "weather", r#"{"input":"Bergen in March"}"#)),
            1 => Reply::tool_call("wait_for_agents", "{}"),
            _ => {
                // Each answer comes in a message of its own, inside a tag that marks it as data.
                let sent = request.messages().iter().filter_map(|message| {
                    message.text().split_once("\n</agent_result>")?.0.lines().last()
                });
                Reply::text(Vec::from_iter(sent).join(" "))
            }
        }
    })
}

/// Stands in for a crash.
fn kill_and_start_again() -> Result<(), Box<dyn Error>> {
    let directory = tempfile::tempdir()?;
    let (program, file) = (env::current_exe()?, directory.path().join("research.db"));
    let mut first =
        Command::new(&program).arg(&file).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let mut printed = BufReader::new(first.stdout.take().ok_or("no output")?).lines();
    let work = printed.by_ref().map_while(Result::ok).take_while(|it| !it.starts_with("Allow"));
    work.for_each(|line| println!("{line}"));
    first.kill()?;
    first.wait()?;

    println!("A researcher has asked for approval, and the process is killed. Another starts.");
    let status = Command::new(&program).arg(&file).status()?;
    if status.success() { Ok(()) } else { Err("the second process failed".into()) }
}
